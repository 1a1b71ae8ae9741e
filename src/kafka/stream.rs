//! A consumer's stream that owns its consumer.

use std::mem;
use std::sync::Arc;
use std::task::{Context, Poll};

use futures::StreamExt;
use rdkafka::consumer::{ConsumerContext, MessageStream, StreamConsumer};
use rdkafka::error::KafkaResult;
use rdkafka::message::BorrowedMessage;

/// A stream that outlives every `recv`. rdkafka drops the registered waker when a stream is dropped.
pub(crate) struct OwnedStream<C: ConsumerContext + 'static> {
    /// Declared first, so that it is dropped before the consumer that it borrows. It is boxed because Rust assumes that
    /// references directly inside a function's argument stay valid for the whole call, even in `drop(stream)`.
    stream: Box<MessageStream<'static, C>>,
    _consumer: Arc<StreamConsumer<C>>,
}

impl<C: ConsumerContext + 'static> OwnedStream<C> {
    pub(crate) fn new(consumer: Arc<StreamConsumer<C>>) -> Self {
        // SAFETY: the transmute changes only the lifetime. The stream borrows the consumer behind the `Arc`, which does
        // not move, and which `Self` keeps alive until the stream is dropped. `poll_next` ties each message to a borrow
        // of `self`, so nothing escapes with the `'static` lifetime.
        let stream = unsafe { mem::transmute::<MessageStream<'_, C>, MessageStream<'static, C>>(consumer.stream()) };
        Self { stream: Box::new(stream), _consumer: consumer }
    }

    pub(crate) fn poll_next(&mut self, cx: &mut Context<'_>) -> Poll<Option<KafkaResult<BorrowedMessage<'_>>>> {
        self.stream.poll_next_unpin(cx)
    }
}
