//! The producer's builder.

use std::fmt;
use std::sync::Arc;

use rdkafka::ClientContext;
use rdkafka::client::DefaultClientContext;
use rdkafka::producer::{FutureProducer, Producer};
use tokio::sync::Semaphore;

use super::queue::Queue;
use super::report::Reports;
use super::{ClaimCheckProducer, SendOrder, Shared};
use crate::claim::budget::{self, Budget};
use crate::claim::{Format, Native, Policy, Thresholds};
use crate::kafka::config;
use crate::store::note_schedule::NoteSchedule;
use crate::{Error, PayloadStore, Result};

/// Options for a [`ClaimCheckProducer`]. The defaults suit production.
///
/// ```no_run
/// # use kafka_claim_check::{ClaimCheckProducer, PayloadStore, SendOrder, rdkafka::producer::FutureProducer};
/// # fn example(client: FutureProducer, store: PayloadStore) -> kafka_claim_check::Result<()> {
/// let producer = ClaimCheckProducer::builder(client, store)
///     .threshold(256 << 10)
///     .never_offload("audit")
///     .order(SendOrder::PerKey)
///     .build()?;
/// # Ok(()) }
/// ```
#[must_use]
pub struct ProducerBuilder<C: ClientContext + 'static = DefaultClientContext> {
    client: FutureProducer<C>,
    store: PayloadStore,
    format: Box<dyn Format>,
    thresholds: Thresholds,
    order: SendOrder,
    memory_budget: usize,
}

impl<C: ClientContext + 'static> ProducerBuilder<C> {
    pub(super) fn new(client: FutureProducer<C>, store: PayloadStore) -> Self {
        Self {
            client,
            store,
            format: Box::new(Native),
            thresholds: Thresholds::default(),
            order: SendOrder::default(),
            memory_budget: budget::PRODUCER,
        }
    }

    /// Offloads payloads longer than this.
    ///
    /// A payload whose record would exceed the client's `message.max.bytes` is offloaded whatever the threshold.
    pub fn threshold(mut self, bytes: usize) -> Self {
        self.thresholds.default = Some(bytes);
        self
    }

    /// Gives one topic a [threshold](Self::threshold) of its own.
    pub fn topic_threshold(mut self, topic: impl Into<String>, bytes: usize) -> Self {
        self.thresholds.by_topic.insert(topic.into(), Some(bytes));
        self
    }

    /// Keeps a topic's payloads inline, so that plain consumers can read them. Sending one that is too large then
    /// fails, and so does one that is the text of a reference.
    pub fn never_offload(mut self, topic: impl Into<String>) -> Self {
        self.thresholds.by_topic.insert(topic.into(), None);
        self
    }

    /// Sets which records stay in order. The default is [`SendOrder::PerTopic`].
    pub fn order(mut self, order: SendOrder) -> Self {
        self.order = order;
        self
    }

    /// Sets the memory for payloads being uploaded and for the records queued behind them. Sends wait while it is used
    /// up.
    ///
    /// Each topic's first record, and one part of each streamed upload, may exceed the budget. The default is 256 MiB,
    /// which is a quarter of librdkafka's own queue, and enough for HDFS's many slow writes.
    pub fn memory_budget(mut self, bytes: usize) -> Self {
        self.memory_budget = bytes;
        self
    }

    /// Writes records that bakdata's Java serde reads, instead of this crate's references.
    #[cfg(feature = "bakdata")]
    pub fn bakdata(mut self, format: crate::Bakdata) -> Self {
        self.format = Box::new(format);
        self
    }

    /// Builds the producer.
    ///
    /// # Errors
    ///
    /// [`InvalidInput`](crate::ErrorKind::InvalidInput) if the client has `delivery.report.only.error` set, or the
    /// record format cannot describe the store's objects.
    pub fn build(self) -> Result<ClaimCheckProducer<C>> {
        let Self { client, store, format, thresholds, order, memory_budget } = self;
        if config::effective(client.client(), c"delivery.report.only.error")? {
            return Err(Error::invalid("with `delivery.report.only.error` no send would ever end: leave it off"));
        }
        format.check_store(&store)?;
        let is_idempotent: bool = config::effective(client.client(), c"enable.idempotence")?;
        let is_transactional = config::read(client.client(), c"transactional.id").is_some_and(|id| !id.is_empty());
        let record_limit: usize = config::effective(client.client(), c"message.max.bytes")?;
        // A record that is larger than the client's whole queue would wait for space for ever.
        let queue_kib: usize = config::effective(client.client(), c"queue.buffering.max.kbytes")?;
        let (limit, setting) =
            (record_limit, "message.max.bytes").min((queue_kib.saturating_mul(1024), "queue.buffering.max.kbytes"));
        let client_limit = (limit.saturating_sub(format.overhead()), setting);
        Ok(ClaimCheckProducer(Arc::new(Shared {
            policy: Policy { thresholds, client_limit },
            queue: Queue::default(),
            notes: NoteSchedule::new(),
            unawaited: Arc::default(),
            budget: Budget::new(memory_budget),
            upload_slots: Semaphore::new(store.options().concurrency),
            client,
            store,
            format,
            order,
            reports: Reports::new(is_idempotent, is_transactional),
        })))
    }
}

impl<C: ClientContext + 'static> fmt::Debug for ProducerBuilder<C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ProducerBuilder").field("store", &self.store).finish_non_exhaustive()
    }
}
