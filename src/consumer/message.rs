//! A record with its payload in memory.

use std::fmt;

use bytes::Bytes;
use rdkafka::message::{OwnedHeaders, OwnedMessage};
use rdkafka::{Message, Timestamp};

use super::ack::Acker;
use super::record::Record;
use super::resolver::Stored;
use crate::Reference;

/// A record as it was sent, whether it travelled inline or through the store.
///
/// Read it through [`rdkafka::Message`]. It borrows nothing, so it can move to another task.
/// To test a handler, make one [from](From) an [`OwnedMessage`].
pub struct ClaimCheckMessage {
    pub(super) record: Record,
    pub(super) stored: Option<Box<Stored>>,
    pub(super) acker: Option<Acker>,
}

impl ClaimCheckMessage {
    /// Marks this one record done, from any task and in any order.
    ///
    /// The stored offset moves to the end of the unbroken run of done records. Once the partition has
    /// been revoked or moved by a seek, this does nothing.
    pub fn ack(&self) {
        self.acker.iter().for_each(Acker::ack);
    }

    /// The reference that the record carried, if its payload came through the store.
    ///
    /// To forward the record, as to a dead-letter topic, give a clone of this to
    /// [`send_payload`](crate::ClaimCheckProducer::send_payload). Sending the payload would store a second copy, which is
    /// encrypted only if that producer's store encrypts.
    pub fn reference(&self) -> Option<&Reference> {
        self.stored.as_ref()?.reference()
    }

    /// A copy that is `Clone`, with the payload in it. It cannot be acknowledged, and dropping it marks nothing done.
    pub fn detach(&self) -> OwnedMessage {
        self.record.to_message()
    }

    /// The payload, without a copy. `None` for a tombstone.
    ///
    /// This drops the message, and with it the way to acknowledge: see [`into_parts`](Self::into_parts).
    /// If dropping marks records done, finish with the payload before the next `recv`.
    pub fn into_payload(self) -> Option<Bytes> {
        self.into_parts().0
    }

    /// The payload, without a copy, and the means to mark the record done later.
    pub fn into_parts(self) -> (Option<Bytes>, Ack) {
        (self.record.contents.value.map(Bytes::from), Ack(self.acker))
    }
}

/// Stands in for a message that has given its payload up. Dropping it is dropping the message.
#[must_use]
pub struct Ack(Option<Acker>);

impl Ack {
    /// As [`ClaimCheckMessage::ack`].
    pub fn ack(&self) {
        self.0.iter().for_each(Acker::ack);
    }
}

impl fmt::Debug for Ack {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Ack").finish_non_exhaustive()
    }
}

impl Message for ClaimCheckMessage {
    type Headers = OwnedHeaders;

    fn key(&self) -> Option<&[u8]> {
        self.record.contents.key.as_deref()
    }

    fn payload(&self) -> Option<&[u8]> {
        self.record.contents.value.as_deref()
    }

    #[allow(unsafe_code, reason = "the trait declares it so, and the body is safe")]
    unsafe fn payload_mut(&mut self) -> Option<&mut [u8]> {
        self.record.contents.value.as_deref_mut()
    }

    fn topic(&self) -> &str {
        &self.record.topic
    }

    fn partition(&self) -> i32 {
        self.record.partition
    }

    fn offset(&self) -> i64 {
        self.record.offset
    }

    fn timestamp(&self) -> Timestamp {
        self.record.timestamp
    }

    fn headers(&self) -> Option<&OwnedHeaders> {
        self.record.contents.headers.as_ref()
    }
}

/// A message that belongs to no consumer, for tests. Acknowledging it does nothing.
impl From<OwnedMessage> for ClaimCheckMessage {
    fn from(message: OwnedMessage) -> Self {
        Self { record: Record::copy(&message, message.topic().into()), stored: None, acker: None }
    }
}

impl fmt::Debug for ClaimCheckMessage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("ClaimCheckMessage").field(&self.record).finish()
    }
}
