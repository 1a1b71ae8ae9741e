//! A record whose payload has not been downloaded.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::task::Context;
use std::time::Duration;

use futures::{StreamExt, TryStreamExt, future, stream};
use rdkafka::message::{OwnedHeaders, OwnedMessage};
use rdkafka::{Message, Timestamp};
use tokio::time::{Interval, MissedTickBehavior};

use super::buffer::{Address, PartitionId};
use super::claim::Unread;
use super::receipt::Receipt;
use super::record::Record;
use crate::store::{Chunks, Watcher};
use crate::{Error, ErrorKind, PayloadReader, Reference};

/// How often a read in progress polls the Kafka client.
const HEARTBEAT: Duration = Duration::from_millis(200);

/// How long a read waits for Kafka to say whether it still holds a record whose object is missing.
const EXPLAIN_WITHIN: Duration = Duration::from_secs(30);

/// A record from a [`LazyConsumer`](crate::LazyConsumer): stream its payload, save it, or ignore it.
///
/// It is not an [`rdkafka::Message`], whose `payload` would have to pass for a tombstone.
/// To test a handler, make one [from](From) an [`OwnedMessage`].
pub struct LazyMessage {
    pub(super) record: Record,
    pub(super) unread: Option<Unread>,
    pub(super) receipt: Option<Arc<Receipt>>,
}

impl LazyMessage {
    /// Reads the payload from its start, wherever it is. `None` for a tombstone.
    ///
    /// While the reader is being polled it keeps the consumer in its group, and the record counts as dropped
    /// only once its readers are. After a read or save that failed, or was given up as it waited, dropping does not mark the record
    /// done, and its partition's offset stays behind it: read it again, or [`ack`](Self::ack) it to pass over it.
    /// [`Expired`](ErrorKind::Expired) is no such failure.
    pub fn reader(&self) -> Option<PayloadReader> {
        let (chunks, size) = match (&self.unread, &self.record.value) {
            (Some(unread), _) => (unread.chunks(), unread.size()),
            (None, Some(value)) => (stream::once(future::ok(value.clone().into())).boxed(), Some(value.len() as u64)),
            (None, None) => return None,
        };
        let chunks = match &self.receipt {
            Some(receipt) => explain_if_missing(receipt.clone(), self.partition_id(), chunks),
            None => chunks,
        };
        let heartbeat = self.receipt.clone().map(|receipt| Box::new(Heartbeat { receipt, timer: None }) as _);
        Some(PayloadReader::new(chunks, size, heartbeat))
    }

    /// The reference that the record carried, if it carried one.
    ///
    /// Give a clone to [`send_payload`](crate::ClaimCheckProducer::send_payload) to pass the payload on unread.
    pub fn reference(&self) -> Option<&Reference> {
        self.unread.as_ref()?.reference()
    }

    /// Marks this one record done, as [`ClaimCheckMessage::ack`](crate::ClaimCheckMessage::ack) does.
    pub fn ack(&self) {
        self.receipt.iter().for_each(|receipt| receipt.ack());
    }

    /// The record's key.
    pub fn key(&self) -> Option<&[u8]> {
        self.record.key.as_deref()
    }

    /// The record's topic.
    pub fn topic(&self) -> &str {
        &self.record.topic
    }

    /// The record's partition.
    pub fn partition(&self) -> i32 {
        self.record.partition
    }

    /// The record's offset.
    pub fn offset(&self) -> i64 {
        self.record.offset
    }

    /// The record's timestamp.
    pub fn timestamp(&self) -> Timestamp {
        self.record.timestamp
    }

    /// The record's headers, without the one that marks a reference.
    pub fn headers(&self) -> Option<&OwnedHeaders> {
        self.record.headers.as_ref()
    }

    fn partition_id(&self) -> PartitionId {
        PartitionId { topic: self.record.topic.clone(), number: self.record.partition }
    }
}

/// An inline message that belongs to no consumer, for tests.
impl From<OwnedMessage> for LazyMessage {
    fn from(message: OwnedMessage) -> Self {
        Self { record: Record::copy(&message, message.topic().into()), unread: None, receipt: None }
    }
}

impl fmt::Debug for LazyMessage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("LazyMessage").field(&self.record).finish()
    }
}

/// It beats only when the reader is polled, so a stuck application still trips `max.poll.interval.ms`.
struct Heartbeat {
    receipt: Arc<Receipt>,
    timer: Option<Interval>,
}

impl Watcher for Heartbeat {
    fn polled(&mut self, cx: &mut Context<'_>) {
        // The first poll beats too, or a long run of short reads never would.
        let mut is_due = self.timer.is_none();
        let timer = self.timer.get_or_insert_with(|| {
            let mut timer = tokio::time::interval_at(tokio::time::Instant::now() + HEARTBEAT, HEARTBEAT);
            timer.set_missed_tick_behavior(MissedTickBehavior::Delay);
            timer
        });
        while timer.poll_tick(cx).is_ready() {
            is_due = true;
        }
        if is_due && let Some(origin) = self.receipt.origin.upgrade() {
            origin.keep_alive();
        }
    }

    fn owes_payload(&mut self, owes: bool) {
        self.receipt.read_failed.store(owes, Ordering::Relaxed);
    }
}

fn explain_if_missing(receipt: Arc<Receipt>, partition: PartitionId, chunks: Chunks) -> Chunks {
    let explained = chunks.or_else(move |error| {
        let (receipt, partition) = (receipt.clone(), partition.clone());
        async move {
            Err(if error.kind() == ErrorKind::Missing { explain(&receipt, partition, error).await } else { error })
        }
    });
    explained.boxed()
}

async fn explain(receipt: &Receipt, partition: PartitionId, missing: Error) -> Error {
    let Some(origin) = receipt.origin.upgrade() else { return missing };
    let address = Address { tenure: receipt.stub.tenure, offset: receipt.stub.span.end - 1 };
    let explained = tokio::time::timeout(EXPLAIN_WITHIN, origin.explain_missing(partition, address, missing.clone()));
    explained.await.unwrap_or_else(|_| super::expiry::undecided(missing))
}
