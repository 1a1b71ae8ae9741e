//! The consumer: downloads that run ahead, and offsets that never do.
//!
//! `buffer` decides, without I/O. `poll` feeds it from the Kafka client, `engine` runs its downloads and hands its
//! records over, and `partitions` and `offsets` are rdkafka's other calls, kept in step with it.

mod buffer;
mod builder;
mod claim;
mod engine;
mod error;
mod expiry;
mod lazy;
mod message;
mod offsets;
mod partitions;
mod poll;
mod receipt;
mod record;
mod waits;

use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use futures::{Stream, StreamExt, future, stream};
use rdkafka::consumer::{ConsumerContext, DefaultConsumerContext, StreamConsumer};
use rdkafka::{ClientConfig, Message};

pub use builder::ConsumerBuilder;
pub use error::RecvError;
pub use lazy::LazyMessage;
pub use message::{Ack, ClaimCheckMessage};

#[cfg(feature = "bakdata")]
pub(crate) use {claim::Fetched, record::Record};

use crate::{ErrorKind, PayloadStore, Result};
use buffer::Stub;
use builder::Source;
use engine::{Engine, Handover};

/// A [`StreamConsumer`] that turns references back into payloads.
///
/// Downloads run ahead, several at once, yet records come in partition order, and no offset is stored or
/// committed past a record that has not been handed over. When a record is *done*, and so may be committed,
/// follows from the client's properties:
///
/// | `enable.auto.offset.store` | `enable.auto.commit` | A record is done |
/// | --- | --- | --- |
/// | `true` (default) | `true` (default) | once it is [acknowledged](ClaimCheckMessage::ack), or at the first `recv` after it was dropped |
/// | `true` | `false` | when it is handed over |
/// | `false` | either | only once it is acknowledged: for concurrent handlers that can fail |
///
/// Rebalance callbacks work as before, and may commit with `commit_consumer_state`. The `BaseConsumer` that they
/// get is ahead of the application: do not poll it, commit its `position`, or move a partition that stays assigned.
/// They run within `recv`, or on a blocking thread during a lazy read.
///
/// Dropping the consumer blocks until it has left its group, as in rdkafka. [`close`](Self::close) does not.
pub struct ClaimCheckConsumer<C: ConsumerContext + 'static = DefaultConsumerContext, M = ClaimCheckMessage> {
    engine: Arc<Engine<C>>,
    context: Arc<C>,
    message: PhantomData<fn() -> M>,
}

/// A consumer whose records come without their payloads, which can then be of any size.
/// [`ConsumerBuilder::build_lazy`] makes one.
///
/// ```no_run
/// # use kafka_claim_check::{ClaimCheckConsumer, PayloadStore};
/// # async fn example(config: rdkafka::ClientConfig, store: PayloadStore) -> Result<(), Box<dyn std::error::Error>> {
/// let consumer = ClaimCheckConsumer::builder(&config, store).build_lazy()?;
/// consumer.subscribe(&["videos"])?;
/// let message = consumer.recv().await?;
/// if let Some(payload) = message.reader() {
///     payload.save(format!("{}-{}.mp4", message.partition(), message.offset())).await?;
/// }
/// message.ack();
/// # Ok(()) }
/// ```
pub type LazyConsumer<C = DefaultConsumerContext> = ClaimCheckConsumer<C, LazyMessage>;

impl ClaimCheckConsumer {
    /// Creates the Kafka client and wraps it, with the default options.
    ///
    /// # Errors
    ///
    /// As [`ConsumerBuilder::build`].
    pub fn from_config(config: &ClientConfig, store: PayloadStore) -> Result<Self> {
        Self::builder(config, store).build()
    }

    /// Like [`from_config`](Self::from_config), with options.
    pub fn builder(config: &ClientConfig, store: PayloadStore) -> ConsumerBuilder {
        Self::builder_with_context(config, DefaultConsumerContext, store)
    }
}

impl<C: ConsumerContext + 'static> ClaimCheckConsumer<C> {
    /// Like [`from_config`](ClaimCheckConsumer::from_config), with your rdkafka context.
    ///
    /// # Errors
    ///
    /// As [`ConsumerBuilder::build`].
    pub fn from_config_and_context(config: &ClientConfig, context: C, store: PayloadStore) -> Result<Self> {
        Self::builder_with_context(config, context, store).build()
    }

    /// Like [`from_config_and_context`](Self::from_config_and_context), with options.
    pub fn builder_with_context(config: &ClientConfig, context: C, store: PayloadStore) -> ConsumerBuilder<C> {
        ConsumerBuilder::new(Source::Config(config.clone(), context), store)
    }

    /// Wraps an existing consumer, which must have `enable.auto.offset.store=false`.
    /// Records are then done only once acknowledged.
    ///
    /// # Errors
    ///
    /// As [`ConsumerBuilder::build`].
    pub fn new(consumer: StreamConsumer<C>, store: PayloadStore) -> Result<Self> {
        Self::builder_from_consumer(consumer, store).build()
    }

    /// Like [`new`](Self::new), with options.
    pub fn builder_from_consumer(consumer: StreamConsumer<C>, store: PayloadStore) -> ConsumerBuilder<C> {
        ConsumerBuilder::new(Source::Existing(consumer), store)
    }
}

#[allow(private_bounds, reason = "only the two message types")]
impl<C: ConsumerContext + 'static, M: Received> ClaimCheckConsumer<C, M> {
    /// The next record. While this waits for a download, the consumer stays in its group.
    ///
    /// # Errors
    ///
    /// A record that cannot be resolved, or an error of the Kafka client. The consumer goes on after either.
    ///
    /// # Cancel safety
    ///
    /// It is cancel safe: no record is lost, and downloads go on.
    pub async fn recv(&self) -> Result<M, RecvError> {
        self.engine.recv().await.map(M::new)
    }

    /// What [`recv`](Self::recv) gives, until the consumer is closed.
    pub fn stream(&self) -> impl Stream<Item = Result<M, RecvError>> + Send + Unpin + '_ {
        let is_open =
            |next: &Result<M, RecvError>| !next.as_ref().is_err_and(|error| error.kind() == ErrorKind::Closed);
        stream::repeat(self).then(Self::recv).take_while(move |next| future::ready(is_open(next))).boxed()
    }
}

impl<C: ConsumerContext + 'static, M> ClaimCheckConsumer<C, M> {
    /// Passes over the record in `error`, and no other, and marks it done. Its partition then goes on.
    ///
    /// `false` if that record no longer blocks a partition of this consumer, or the error has none.
    pub fn skip(&self, error: &RecvError) -> bool {
        let (Some(record), Ok(client)) = (error.record(), self.engine.client()) else { return false };
        self.engine.change(|buffer| {
            let skipped = buffer.skip(record.topic(), record.partition(), record.offset());
            skipped.inspect(|stub| self.engine.store_offset(&client, buffer.finish(*stub))).is_some()
        })
    }

    /// The latest error of each partition that a record blocks: for a health check.
    pub fn blocked(&self) -> Vec<RecvError> {
        self.engine.state.lock().buffer.blocked().cloned().collect()
    }

    /// How often a record's object was missing because Kafka had dropped the record since it was fetched.
    pub fn expired_records(&self) -> u64 {
        self.engine.expired.load(Ordering::Relaxed)
    }

    /// The rdkafka context.
    pub fn context(&self) -> &Arc<C> {
        &self.context
    }

    /// The store that payloads come from.
    pub fn store(&self) -> &PayloadStore {
        &self.engine.resolver.store
    }

    /// Ends the downloads, and every `recv`.
    fn take_client(&self) -> Option<Arc<StreamConsumer<C>>> {
        self.engine.state.lock().is_closed = true;
        self.engine.debug_log.lock().take();
        let client = self.engine.client.write().take();
        self.engine.change(|buffer| buffer.assign(&Default::default()));
        client
    }
}

/// The client goes now, even if a download or an acknowledgement holds the engine for a moment longer.
impl<C: ConsumerContext + 'static, M> Drop for ClaimCheckConsumer<C, M> {
    fn drop(&mut self) {
        self.take_client();
    }
}

impl<C: ConsumerContext + 'static, M> fmt::Debug for ClaimCheckConsumer<C, M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ClaimCheckConsumer").field("store", &self.engine.resolver.store).finish_non_exhaustive()
    }
}

/// [`ClaimCheckMessage`] or [`LazyMessage`].
trait Received: Send + 'static {
    fn new(handover: Handover) -> Self;
    fn stub(&self) -> Option<Stub>;
}

impl Received for ClaimCheckMessage {
    fn new(Handover { record, receipt, .. }: Handover) -> Self {
        Self { record, receipt: Some(receipt) }
    }

    fn stub(&self) -> Option<Stub> {
        self.receipt.as_ref().map(|receipt| receipt.stub)
    }
}

impl Received for LazyMessage {
    fn new(Handover { record, unread, receipt }: Handover) -> Self {
        Self { record, unread, receipt: Some(Arc::new(receipt)) }
    }

    fn stub(&self) -> Option<Stub> {
        self.receipt.as_ref().map(|receipt| receipt.stub)
    }
}
