//! A record whose payload has not been downloaded.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::task::Context;
use std::time::Duration;

use futures::{FutureExt, StreamExt, TryStreamExt};
use rdkafka::message::{OwnedHeaders, OwnedMessage};
use rdkafka::{Message, Timestamp};
use tokio::time::{Interval, MissedTickBehavior};

use super::ack::Acker;
use super::client::lookup::RecordId;
use super::client::pending::StoredValue;
use super::record::Record;
use crate::transfer::{Chunks, ReadObserver};
use crate::{PayloadReader, Reference};

/// How often a read in progress polls the Kafka client.
const KEEP_ALIVE_PERIOD: Duration = Duration::from_millis(200);

/// A record from a [`LazyConsumer`](crate::LazyConsumer): stream its payload, save it, or ignore it.
///
/// It does not implement [`rdkafka::Message`], because `payload` would return `None` as if it were a tombstone. To test
/// a handler, make one [from](From) an [`OwnedMessage`].
///
/// ```no_run
/// # async fn example(message: kafka_claim_check::LazyMessage) -> kafka_claim_check::Result<()> {
/// if let Some(payload) = message.reader() {
///     payload.save(format!("{}.bin", message.offset())).await?;
/// }
/// message.ack();
/// # Ok(()) }
/// ```
pub struct LazyMessage {
    pub(super) record: Record,
    pub(super) stored: Option<StoredValue>,
    pub(super) acker: Option<Arc<Acker>>,
}

impl LazyMessage {
    /// Returns a reader from the start of the payload, whether that is inline or stored. Returns `None` for a
    /// tombstone.
    ///
    /// While the reader is being polled, it keeps the consumer in its group. The record counts as dropped only once the
    /// message and all its readers are dropped.
    ///
    /// If a read or save fails, or is cancelled while it waits, dropping the message does not mark the record done, and
    /// the partition's offset stays before it. Read it again, or call [`ack`](Self::ack) to skip it. The errors
    /// [`Expired`](crate::ErrorKind::Expired) and [`Erased`](crate::ErrorKind::Erased) do not hold the offset back.
    pub fn reader(&self) -> Option<PayloadReader> {
        let stored = self.stored.as_ref().and_then(|stored| Some((stored.chunks()?, stored.size())));
        let (chunks, size) = stored.or_else(|| self.record.value_as_chunks())?;
        let chunks = match &self.acker {
            Some(acker) => explain_failure(acker.clone(), RecordId::of(&self.record), chunks),
            None => chunks,
        };
        let keep_alive = self.acker.clone().map(|acker| Box::new(KeepAlive { acker, timer: None }) as _);
        Some(PayloadReader::new(chunks, size, keep_alive))
    }

    /// Returns the reference that the record carried, if any.
    ///
    /// Give a clone to [`send_payload`](crate::ClaimCheckProducer::send_payload) to pass the payload on unread.
    pub fn reference(&self) -> Option<&Reference> {
        self.stored.as_ref()?.reference()
    }

    /// Marks this one record done, as [`ClaimCheckMessage::ack`](crate::ClaimCheckMessage::ack) does.
    pub fn ack(&self) {
        if let Some(acker) = &self.acker {
            acker.ack();
        }
    }

    /// The record's key.
    pub fn key(&self) -> Option<&[u8]> {
        self.record.contents.key.as_deref()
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
        self.record.contents.headers.as_ref()
    }

    /// Returns whether the value is in a store, in any format.
    pub(crate) fn is_stored(&self) -> bool {
        self.stored.is_some()
    }
}

/// An inline message that belongs to no consumer, for tests.
impl From<OwnedMessage> for LazyMessage {
    fn from(message: OwnedMessage) -> Self {
        Self { record: Record::copy(&message, message.topic().into()), stored: None, acker: None }
    }
}

impl fmt::Debug for LazyMessage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("LazyMessage").field(&self.record).finish()
    }
}

/// Polls the Kafka client during a read. It acts only when the reader is polled, so a stuck application still exceeds
/// `max.poll.interval.ms`.
struct KeepAlive {
    acker: Arc<Acker>,
    timer: Option<Interval>,
}

impl ReadObserver for KeepAlive {
    fn polled(&mut self, cx: &mut Context<'_>) {
        // The first poll counts as a tick. Otherwise a long series of short reads would never poll the client.
        let mut is_due = self.timer.is_none();
        let timer = self.timer.get_or_insert_with(|| {
            let mut timer =
                tokio::time::interval_at(tokio::time::Instant::now() + KEEP_ALIVE_PERIOD, KEEP_ALIVE_PERIOD);
            timer.set_missed_tick_behavior(MissedTickBehavior::Delay);
            timer
        });
        while timer.poll_tick(cx).is_ready() {
            is_due = true;
        }
        if is_due {
            self.acker.consumer.clone().keep_alive();
        }
    }

    fn owes_payload(&mut self, owes: bool) {
        self.acker.read_failed.store(owes, Ordering::Relaxed);
    }
}

fn explain_failure(acker: Arc<Acker>, record_id: RecordId, chunks: Chunks) -> Chunks {
    let explained = chunks
        .or_else(move |error| acker.consumer.clone().explain(acker.token.epoch, record_id.clone(), error).map(Err));
    explained.boxed()
}
