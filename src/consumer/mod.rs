//! The consumer. It downloads payloads ahead of the application, but never stores or commits an offset ahead of it.
//!
//! `buffer` makes the decisions, without I/O: which download is next, which records are done, and when to poll or
//! pause. `client` carries them out. The other modules are the public types and their calls.

mod ack;
mod any;
mod buffer;
mod builder;
mod client;
mod commit;
mod error;
mod health;
mod lazy;
mod message;
mod partitions;
mod record;

use std::fmt;
use std::marker::PhantomData;
use std::ops::Deref;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use futures::stream::BoxStream;
use futures::{Stream, StreamExt, stream};
use rdkafka::consumer::{ConsumerContext, DefaultConsumerContext, StreamConsumer};
use rdkafka::{ClientConfig, Message};

pub use any::{AnyMessage, Envelope};
pub use builder::ConsumerBuilder;
pub use error::RecvError;
pub use health::{PartitionHealth, PartitionState};
pub use lazy::LazyMessage;
pub use message::{Ack, ClaimCheckMessage};

use crate::{ErrorKind, PayloadStore, Result};
use any::Received;
use builder::Source;
use client::shared::{Shared, wait_until_unshared};

/// How long a drop waits for another thread to finish with the Kafka client.
const RELEASED_WITHIN: Duration = Duration::from_secs(2);

/// A [`StreamConsumer`] that turns references back into payloads.
///
/// It downloads several payloads at once, ahead of the application, and still returns each partition's records in
/// order. It never stores or commits an offset past a record that [`recv`](Self::recv) has not returned.
///
/// ```no_run
/// use kafka_claim_check::rdkafka::{ClientConfig, Message};
/// use kafka_claim_check::{ClaimCheckConsumer, PayloadStore};
///
/// # async fn example(store: PayloadStore) -> kafka_claim_check::Result<()> {
/// let mut config = ClientConfig::new();
/// config.set("bootstrap.servers", "localhost:9092").set("group.id", "viewers");
/// let consumer = ClaimCheckConsumer::from_config(&config, store)?;
/// consumer.subscribe(&["videos"])?;
///
/// let message = consumer.recv().await?;
/// println!("{} bytes", message.payload().map_or(0, <[u8]>::len));
/// message.ack();
/// consumer.close().await?;
/// # Ok(()) }
/// ```
///
/// A record's offset may be committed once the record is *done*. The client's properties decide when that is:
///
/// | `enable.auto.offset.store` | `enable.auto.commit` | A record is done |
/// | --- | --- | --- |
/// | `true` (default) | `true` (default) | once it is [acknowledged](ClaimCheckMessage::ack), or at the first `recv` after it was dropped |
/// | `true` | `false` | when it is handed over |
/// | `false` | either | only once it is acknowledged: for concurrent handlers that can fail |
///
/// A message that is dropped in a panic is not done.
///
/// Rebalance callbacks work as in rdkafka, and may commit with `commit_consumer_state`. The `BaseConsumer` that they
/// get is ahead of the application, so do not poll it, commit its `position`, or seek a partition that stays assigned.
/// Callbacks run inside `recv`, or on a blocking thread during a lazy read.
///
/// Dropping the consumer blocks until it has left its group, as in rdkafka. [`close`](Self::close) does not.
pub struct ClaimCheckConsumer<C: ConsumerContext + 'static = DefaultConsumerContext, M = ClaimCheckMessage> {
    shared: Arc<Shared<C>>,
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
    /// [`InvalidInput`](crate::ErrorKind::InvalidInput), as for [`ConsumerBuilder::build`].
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
    /// [`InvalidInput`](crate::ErrorKind::InvalidInput), as for [`ConsumerBuilder::build`].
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
    /// [`InvalidInput`](crate::ErrorKind::InvalidInput), as for [`ConsumerBuilder::build`].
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
    /// Receives the next record. While it waits for a download, the consumer stays in its group.
    ///
    /// # Errors
    ///
    /// - An error with a [`record`](RecvError::record) whose payload cannot be fetched. The usual kinds are
    ///   [`Missing`](crate::ErrorKind::Missing), [`Denied`](crate::ErrorKind::Denied),
    ///   [`Unavailable`](crate::ErrorKind::Unavailable), [`Corrupt`](crate::ErrorKind::Corrupt),
    ///   [`TooLarge`](crate::ErrorKind::TooLarge), [`OutsideStore`](crate::ErrorKind::OutsideStore),
    ///   [`Malformed`](crate::ErrorKind::Malformed) and [`Unsupported`](crate::ErrorKind::Unsupported). The record
    ///   blocks its partition until a retry succeeds or you [`skip`](Self::skip) it.
    /// - [`Kafka`](crate::ErrorKind::Kafka) for an error or event of the Kafka client.
    /// - [`Closed`](crate::ErrorKind::Closed) after [`close`](Self::close). After any other error, keep calling `recv`.
    ///
    /// # Cancel safety
    ///
    /// It is cancel safe: no record is lost, and downloads go on.
    pub async fn recv(&self) -> Result<M, RecvError> {
        self.shared.recv(1).await.map(M::from_handover)
    }

    /// Waits for the next record, then appends it and any others that are ready to `batch`, up to `limit` records.
    ///
    /// Returns the number appended, which is zero only if `limit` is. Like one `recv`, it marks the messages dropped so
    /// far done.
    ///
    /// # Errors
    ///
    /// Those of [`recv`](Self::recv), in which case nothing is appended. An error that follows some records is returned
    /// by the next call.
    ///
    /// # Cancel safety
    ///
    /// It is cancel safe: if it is dropped before it completes, it has appended nothing.
    pub async fn recv_many(&self, batch: &mut Vec<M>, limit: usize) -> Result<usize, RecvError> {
        let before = batch.len();
        if limit > 0 {
            batch.push(M::from_handover(self.shared.recv(limit).await?));
            self.shared.recv_ready(limit - 1, |handover| batch.push(M::from_handover(handover)));
        }
        Ok(batch.len() - before)
    }

    /// Returns a stream of the results of [`recv`](Self::recv), which ends when the consumer is closed.
    pub fn stream(&self) -> impl Stream<Item = Result<M, RecvError>> + Send + Unpin + '_ {
        Self::until_closed(self)
    }

    /// Like [`stream`](Self::stream), but it owns the consumer, so it can be spawned. Keep a clone of the `Arc` to close it.
    pub fn stream_owned(self: Arc<Self>) -> impl Stream<Item = Result<M, RecvError>> + Send + Unpin + 'static {
        Self::until_closed(self)
    }

    fn until_closed<'a>(consumer: impl Deref<Target = Self> + Send + 'a) -> BoxStream<'a, Result<M, RecvError>> {
        let next = stream::unfold(consumer, |consumer| async move {
            let next = consumer.recv().await;
            (!next.as_ref().is_err_and(|error| error.kind() == ErrorKind::Closed)).then_some((next, consumer))
        });
        next.fuse().boxed()
    }
}

impl<C: ConsumerContext + 'static, M> ClaimCheckConsumer<C, M> {
    /// Skips the record in `error`, and no other, and marks it done. Its partition then continues.
    ///
    /// Returns `false` if that record no longer blocks a partition of this consumer, or the error has no record.
    pub fn skip(&self, error: &RecvError) -> bool {
        let Some(record) = error.record() else { return false };
        self.shared.change(|state, now| {
            let skipped = state.buffer.skip(record.topic(), record.partition(), record.offset(), now);
            skipped.map(|token| state.finish(token, now)).is_some()
        })
    }

    /// Returns the latest error of each partition that a record blocks. [`health`](Self::health) gives more detail.
    pub fn blocked(&self) -> Vec<RecvError> {
        let buffer = &self.shared.state.lock().buffer;
        buffer
            .partitions()
            .filter_map(|partition| buffer.prefetcher.blocked_by(partition.epoch.lane).cloned())
            .collect()
    }

    /// Returns the state and lag of each assigned partition, sorted by topic and partition. It contacts no broker, so a
    /// probe can call it often.
    ///
    /// # Errors
    ///
    /// [`Closed`](crate::ErrorKind::Closed) after [`close`](Self::close).
    pub fn health(&self) -> Result<Vec<PartitionHealth>> {
        self.shared.health()
    }

    /// Counts the records whose object was missing because Kafka had deleted the record after it was fetched.
    pub fn expired_records(&self) -> u64 {
        self.shared.expired.load(Ordering::Relaxed)
    }

    /// Counts the records whose payload had been [erased](crate::operator::Erase). An eager consumer skips such
    /// records.
    pub fn erased_records(&self) -> u64 {
        self.shared.erased.load(Ordering::Relaxed)
    }

    /// Returns the rdkafka context.
    pub fn context(&self) -> &Arc<C> {
        &self.context
    }

    /// Returns the store that payloads are read from.
    pub fn store(&self) -> &PayloadStore {
        &self.shared.claims.store
    }
}

/// Drops the Kafka client now, even if a download or a message keeps the shared state alive for longer.
impl<C: ConsumerContext + 'static, M> Drop for ClaimCheckConsumer<C, M> {
    fn drop(&mut self) {
        // Drop the client first, so that it ends at the same time as the one for lookups.
        if let Some(mut client) = self.shared.close() {
            // Whoever drops the client last leaves the group, and the process may exit as soon as this returns.
            wait_until_unshared(&mut client, RELEASED_WITHIN);
        }
        self.shared.lookups.join();
    }
}

impl<C: ConsumerContext + 'static, M> fmt::Debug for ClaimCheckConsumer<C, M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ClaimCheckConsumer").field("store", &self.shared.claims.store).finish_non_exhaustive()
    }
}
