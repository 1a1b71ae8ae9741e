//! The producer. Its uploads overlap, and its records still reach Kafka in order.
//!
//! `claim` decides what to offload and `order` what goes next, both without I/O. A send has two halves. The caller's half (`submit`, or
//! `stream` for a payload that is not in memory) queues the record and reserves its memory. A task (`background`) does
//! the rest.

mod background;
mod builder;
mod delivery;
mod error;
mod notes;
mod order;
mod queue;
mod record;
mod report;
mod stream;
mod submit;
mod transaction;
mod unawaited;

use std::fmt;
use std::sync::Arc;

use rdkafka::ClientContext;
use rdkafka::client::DefaultClientContext;
use rdkafka::message::ToBytes;
use rdkafka::producer::future_producer::Delivery;
use rdkafka::producer::{FutureProducer, FutureRecord, Producer};
use rdkafka::util::Timeout;
use tokio::sync::Semaphore;

pub use builder::ProducerBuilder;
pub use delivery::DeliveryFuture;
pub use error::SendError;
pub use order::SendOrder;

use crate::claim::budget::Budget;
use crate::claim::{Format, Policy};
use crate::store::note_schedule::NoteSchedule;
use crate::{Payload, PayloadStore, Result};
use queue::Queue;
use record::as_bytes;
use report::Reports;
use submit::OwnedPayload;
use unawaited::Unawaited;

/// A [`FutureProducer`] that sends payloads of any size. Clones share one order and one memory budget.
///
/// A payload too large for Kafka goes to the store, and a [`Reference`](crate::Reference) goes in its place.
/// Uploads overlap, yet each topic gets its records in the order that their sends were first polled.
///
/// To keep many uploads going from one task, [`enqueue`](Self::enqueue) records and await them later:
///
/// ```no_run
/// # use kafka_claim_check::ClaimCheckProducer;
/// # use rdkafka::producer::FutureRecord;
/// # async fn example(producer: ClaimCheckProducer, frames: Vec<Vec<u8>>) -> Result<(), Box<dyn std::error::Error>> {
/// let mut deliveries = Vec::new();
/// for frame in &frames {
///     deliveries.push(producer.enqueue(FutureRecord::to("frames").key("cam-1").payload(frame)).await?);
/// }
/// futures::future::try_join_all(deliveries).await?;
/// # Ok(()) }
/// ```
pub struct ClaimCheckProducer<C: ClientContext + 'static = DefaultClientContext>(Arc<Shared<C>>);

struct Shared<C: ClientContext + 'static> {
    client: FutureProducer<C>,
    store: PayloadStore,
    format: Box<dyn Format>,
    policy: Policy,
    order: SendOrder,
    queue: Queue,
    notes: NoteSchedule,
    budget: Budget,
    upload_slots: Semaphore,
    reports: Reports,
    unawaited: Arc<Unawaited>,
}

impl<C: ClientContext + 'static> ClaimCheckProducer<C> {
    /// Wraps a producer, with the default options. From then on, send and run transactions only through the wrapper.
    ///
    /// # Errors
    ///
    /// [`InvalidInput`](crate::ErrorKind::InvalidInput), as for [`ProducerBuilder::build`].
    pub fn new(producer: FutureProducer<C>, store: PayloadStore) -> Result<Self> {
        Self::builder(producer, store).build()
    }

    /// Like [`new`](Self::new), with options.
    pub fn builder(producer: FutureProducer<C>, store: PayloadStore) -> ProducerBuilder<C> {
        ProducerBuilder::new(producer, store)
    }

    /// Sends a record, and waits for the broker's acknowledgement.
    ///
    /// As in rdkafka, `queue_timeout` limits only the wait for space, in the memory budget or in librdkafka's queue.
    ///
    /// # Errors
    ///
    /// - [`TooLarge`](crate::ErrorKind::TooLarge) if the record exceeds the client's limit and offloading cannot help,
    ///   or [`TooLargeForTopic`](crate::ErrorKind::TooLargeForTopic) if the broker refuses its size.
    /// - [`Unavailable`](crate::ErrorKind::Unavailable) if `queue_timeout` runs out, or the store fails. Other errors
    ///   of the store, such as [`Denied`](crate::ErrorKind::Denied), keep their kind.
    /// - [`InvalidInput`](crate::ErrorKind::InvalidInput) if the payload must be offloaded and the topic's name is
    ///   illegal, or if the payload is the text of a reference and its topic is never offloaded.
    /// - [`Aborted`](crate::ErrorKind::Aborted) if the record's transaction ends before it is sent.
    /// - [`Kafka`](crate::ErrorKind::Kafka) for any other error of the Kafka client.
    ///
    /// A failure affects only this record. The error says [whether it may have been
    /// sent](SendError::may_have_been_sent), and [returns the record](SendError::into_record).
    ///
    /// # Cancel safety
    ///
    /// If the future is dropped while it waits for space, the record is not sent. Once the record is queued and its
    /// memory is reserved, it is sent even if the future is dropped.
    pub async fn send<K, P>(
        &self,
        record: FutureRecord<'_, K, P>,
        queue_timeout: impl Into<Timeout>,
    ) -> Result<Delivery, SendError>
    where
        K: ToBytes + ?Sized,
        P: ToBytes + ?Sized,
    {
        self.0.submit(as_bytes(record), OwnedPayload::default(), queue_timeout.into()).await?.await
    }

    /// Queues a record and reserves its memory, which is the first half of [`send`](Self::send). Await the result for
    /// the delivery report.
    ///
    /// # Errors
    ///
    /// Those of [`send`](Self::send) that come before the upload. A record that fails here was not sent.
    ///
    /// # Cancel safety
    ///
    /// If the future is dropped before it completes, the record is not sent.
    pub async fn enqueue<K, P>(&self, record: FutureRecord<'_, K, P>) -> Result<DeliveryFuture, SendError>
    where
        K: ToBytes + ?Sized,
        P: ToBytes + ?Sized,
    {
        self.0.submit(as_bytes(record), OwnedPayload::default(), Timeout::Never).await
    }

    /// Like [`send`](Self::send), for owned bytes, a file, a reader, an existing object or a reference: see [`Payload`].
    ///
    /// A file or reader is uploaded as it is read, in constant memory, and a short one still goes inline. Later sends
    /// with the same key or the same explicit partition wait for it. Others may pass it until the source has been read
    /// to its end. `queue_timeout` does not end an upload that has begun.
    ///
    /// # Errors
    ///
    /// Those of [`send`](Self::send), and [`Io`](crate::ErrorKind::Io) if the source fails.
    ///
    /// # Cancel safety
    ///
    /// If the future is dropped before the payload is read and its memory is reserved, the upload is aborted and the
    /// record is not sent. After that, the record is sent even if the future is dropped.
    pub async fn send_payload<'a, K>(
        &self,
        record: FutureRecord<'_, K, ()>,
        payload: impl Into<Payload<'a>>,
        queue_timeout: impl Into<Timeout>,
    ) -> Result<Delivery, SendError>
    where
        K: ToBytes + ?Sized,
    {
        self.0.submit_payload(as_bytes(record), payload.into(), queue_timeout.into()).await?.await
    }

    /// Reads the payload, queues the record and reserves its memory, which is the first half of
    /// [`send_payload`](Self::send_payload). Await the result for the delivery report.
    ///
    /// # Errors
    ///
    /// Those of [`send_payload`](Self::send_payload), except the broker's. A record that fails here was not sent.
    ///
    /// # Cancel safety
    ///
    /// If the future is dropped before it completes, the upload is aborted and the record is not sent.
    pub async fn enqueue_payload<'a, K>(
        &self,
        record: FutureRecord<'_, K, ()>,
        payload: impl Into<Payload<'a>>,
    ) -> Result<DeliveryFuture, SendError>
    where
        K: ToBytes + ?Sized,
    {
        self.0.submit_payload(as_bytes(record), payload.into(), Timeout::Never).await
    }

    /// Counts the records that have been accepted and not yet delivered, including those being uploaded.
    ///
    /// As in rdkafka, it also counts the client's outstanding requests and events.
    pub fn in_flight_count(&self) -> i32 {
        self.0.client.in_flight_count().saturating_add(self.0.queue.unsent().try_into().unwrap_or(i32::MAX))
    }

    /// Returns the store that payloads are written to.
    pub fn store(&self) -> &PayloadStore {
        &self.0.store
    }
}

impl<C: ClientContext + 'static> Clone for ClaimCheckProducer<C> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<C: ClientContext + 'static> fmt::Debug for ClaimCheckProducer<C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ClaimCheckProducer").field("store", &self.0.store).finish_non_exhaustive()
    }
}
