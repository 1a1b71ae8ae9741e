//! The producer: overlapping uploads that keep the order.
//!
//! `policy` and `order` decide, without I/O. A send then has two halves. The caller's (`submit`, and
//! `stream` for a payload not in memory) takes a place and waits for room. A task (`carry`) does the rest.

mod builder;
mod carry;
mod delivery;
mod error;
mod notes;
mod order;
mod policy;
mod queue;
mod record;
mod stream;
mod submit;
mod transaction;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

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

use crate::budget::Budget;
use crate::format::Format;
use crate::{Payload, PayloadStore, Result};
use notes::Notes;
use policy::Policy;
use queue::Queue;
use record::as_bytes;
use submit::Owned;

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
    notes: Notes,
    budget: Budget,
    upload_slots: Semaphore,
    max_upload_age: Duration,
}

impl<C: ClientContext + 'static> ClaimCheckProducer<C> {
    /// Wraps a producer, with the default options. From here on, send and run transactions through the wrapper.
    ///
    /// # Errors
    ///
    /// As [`ProducerBuilder::build`].
    pub fn new(producer: FutureProducer<C>, store: PayloadStore) -> Result<Self> {
        Self::builder(producer, store).build()
    }

    /// Like [`new`](Self::new), with options.
    pub fn builder(producer: FutureProducer<C>, store: PayloadStore) -> ProducerBuilder<C> {
        ProducerBuilder::new(producer, store)
    }

    /// Sends a record, and waits for the broker. As in rdkafka, `queue_timeout` bounds only the wait for room.
    ///
    /// # Errors
    ///
    /// A failure affects this record alone. The error says [whether it may have been sent](SendError::may_have_been_sent),
    /// and [hands it back](SendError::into_record).
    ///
    /// # Cancel safety
    ///
    /// Dropped while it waits for room, the record is withdrawn. After that it goes on.
    pub async fn send<K, P>(
        &self,
        record: FutureRecord<'_, K, P>,
        queue_timeout: impl Into<Timeout>,
    ) -> Result<Delivery, SendError>
    where
        K: ToBytes + ?Sized,
        P: ToBytes + ?Sized,
    {
        self.0.submit(as_bytes(record), Owned::default(), queue_timeout.into()).await?.await
    }

    /// The first half of [`send`](Self::send): takes a place in the order, and waits for room.
    ///
    /// # Errors
    ///
    /// As [`send`](Self::send). A record that fails here was not sent.
    ///
    /// # Cancel safety
    ///
    /// Dropped before it returns, the record is withdrawn.
    pub async fn enqueue<K, P>(&self, record: FutureRecord<'_, K, P>) -> Result<DeliveryFuture, SendError>
    where
        K: ToBytes + ?Sized,
        P: ToBytes + ?Sized,
    {
        self.0.submit(as_bytes(record), Owned::default(), Timeout::Never).await
    }

    /// Like [`send`](Self::send), for owned bytes, a file, a reader, an existing object or a reference: see [`Payload`].
    ///
    /// A file or reader is uploaded as it is read, in constant memory, and a short one still goes inline.
    /// It takes its place in the order once it has been read to its end, so a slow source holds up nobody.
    /// `queue_timeout` does not end an upload that has begun.
    ///
    /// # Errors
    ///
    /// As [`send`](Self::send), and [`Io`](crate::ErrorKind::Io) if the source fails.
    ///
    /// # Cancel safety
    ///
    /// Dropped before it has read the payload and got room, the record is withdrawn and its upload aborted.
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

    /// The first half of [`send_payload`](Self::send_payload): reads the payload, takes a place, and waits for room.
    ///
    /// # Errors
    ///
    /// As [`send_payload`](Self::send_payload). A record that fails here was not sent.
    ///
    /// # Cancel safety
    ///
    /// Dropped before it returns, the record is withdrawn and its upload aborted.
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

    /// How many records have been accepted and are not yet delivered, uploads included.
    ///
    /// As in rdkafka, it also counts the client's outstanding requests and events.
    pub fn in_flight_count(&self) -> i32 {
        self.0.client.in_flight_count().saturating_add(self.0.queue.unsent().try_into().unwrap_or(i32::MAX))
    }

    /// The store that payloads go to.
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
