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
use super::lookup::Question;
use super::record::Record;
use super::resolver::Stored;
use crate::store::{Chunks, ReadObserver};
use crate::{PayloadReader, Reference};

/// How often a read in progress polls the Kafka client.
const HEARTBEAT: Duration = Duration::from_millis(200);

/// A record from a [`LazyConsumer`](crate::LazyConsumer): stream its payload, save it, or ignore it.
///
/// It is not an [`rdkafka::Message`], whose `payload` would have to pass for a tombstone.
/// To test a handler, make one [from](From) an [`OwnedMessage`].
pub struct LazyMessage {
    pub(super) record: Record,
    pub(super) stored: Option<Stored>,
    pub(super) acker: Option<Arc<Acker>>,
}

impl LazyMessage {
    /// Reads the payload from its start, wherever it is. `None` for a tombstone.
    ///
    /// While the reader is being polled it keeps the consumer in its group, and the record counts as dropped
    /// only once its readers are. After a read or save that failed, or was given up as it waited, dropping does not mark the record
    /// done, and its partition's offset stays behind it: read it again, or [`ack`](Self::ack) it to pass over it.
    /// [`Expired`](crate::ErrorKind::Expired) and [`Erased`](crate::ErrorKind::Erased) are no such failures.
    pub fn reader(&self) -> Option<PayloadReader> {
        let stored = self.stored.as_ref().and_then(|stored| Some((stored.chunks()?, stored.size())));
        let (chunks, size) = stored.or_else(|| self.record.value_as_chunks())?;
        let chunks = match &self.acker {
            Some(acker) => explain_failure(acker.clone(), Question::about(&self.record), chunks),
            None => chunks,
        };
        let heartbeat = self.acker.clone().map(|acker| Box::new(Heartbeat { acker, timer: None }) as _);
        Some(PayloadReader::new(chunks, size, heartbeat))
    }

    /// The reference that the record carried, if it carried one.
    ///
    /// Give a clone to [`send_payload`](crate::ClaimCheckProducer::send_payload) to pass the payload on unread.
    pub fn reference(&self) -> Option<&Reference> {
        self.stored.as_ref()?.reference()
    }

    /// Marks this one record done, as [`ClaimCheckMessage::ack`](crate::ClaimCheckMessage::ack) does.
    pub fn ack(&self) {
        self.acker.iter().for_each(|acker| acker.ack());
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

    /// Whether its value is in a store, in any format.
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

/// It beats only when the reader is polled, so a stuck application still trips `max.poll.interval.ms`.
struct Heartbeat {
    acker: Arc<Acker>,
    timer: Option<Interval>,
}

impl ReadObserver for Heartbeat {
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
        if is_due {
            self.acker.consumer.clone().keep_alive();
        }
    }

    fn owes_payload(&mut self, owes: bool) {
        self.acker.read_failed.store(owes, Ordering::Relaxed);
    }
}

fn explain_failure(acker: Arc<Acker>, question: Question, chunks: Chunks) -> Chunks {
    let explained = chunks
        .or_else(move |error| acker.consumer.clone().explain(acker.token.epoch, question.clone(), error).map(Err));
    explained.boxed()
}
