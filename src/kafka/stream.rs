//! A consumer's stream that owns its consumer.

use std::mem;
use std::sync::Arc;
use std::task::{Context, Poll};

use futures::StreamExt;
use rdkafka::consumer::{ConsumerContext, MessageStream, StreamConsumer};
use rdkafka::error::KafkaResult;
use rdkafka::message::BorrowedMessage;

/// rdkafka forgets whom to wake when a stream is dropped, so one stream has to outlast every `recv`.
pub(crate) struct OwnedStream<C: ConsumerContext + 'static> {
    /// First, so that it is dropped before the consumer that it borrows.
    stream: MessageStream<'static, C>,
    _consumer: Arc<StreamConsumer<C>>,
}

impl<C: ConsumerContext + 'static> OwnedStream<C> {
    pub(crate) fn new(consumer: Arc<StreamConsumer<C>>) -> Self {
        // SAFETY: the stream borrows what is behind the `Arc`, which does not move and which `Self` keeps alive.
        // No borrow gets out with the longer lifetime.
        let stream = unsafe { mem::transmute::<MessageStream<'_, C>, MessageStream<'static, C>>(consumer.stream()) };
        Self { stream, _consumer: consumer }
    }

    pub(crate) fn poll_next(&mut self, cx: &mut Context<'_>) -> Poll<Option<KafkaResult<BorrowedMessage<'_>>>> {
        self.stream.poll_next_unpin(cx)
    }
}
