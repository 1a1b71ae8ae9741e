//! A record with its payload in memory.

use std::fmt;

use bytes::Bytes;
use rdkafka::message::{OwnedHeaders, OwnedMessage};
use rdkafka::{Message, Timestamp};

use super::receipt::Receipt;
use super::record::Record;

/// A record as it was sent, whether it travelled inline or through the store.
///
/// Read it through [`rdkafka::Message`]. It borrows nothing, so it can move to another task.
/// To test a handler, make one [from](From) an [`OwnedMessage`].
pub struct ClaimCheckMessage {
    pub(super) record: Record,
    pub(super) receipt: Option<Receipt>,
}

impl ClaimCheckMessage {
    /// Marks this one record done, from any task and in any order.
    ///
    /// The stored offset moves to the end of the unbroken run of done records. Once the partition has
    /// been revoked or moved by a seek, this does nothing.
    pub fn ack(&self) {
        self.receipt.iter().for_each(Receipt::ack);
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
        (self.record.value.map(Bytes::from), Ack(self.receipt))
    }
}

/// Stands in for a message that has given its payload up. Dropping it is dropping the message.
#[must_use]
pub struct Ack(Option<Receipt>);

impl Ack {
    /// As [`ClaimCheckMessage::ack`].
    pub fn ack(&self) {
        self.0.iter().for_each(Receipt::ack);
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
        self.record.key.as_deref()
    }

    fn payload(&self) -> Option<&[u8]> {
        self.record.value.as_deref()
    }

    #[allow(unsafe_code, reason = "the trait declares it so, and the body is safe")]
    unsafe fn payload_mut(&mut self) -> Option<&mut [u8]> {
        self.record.value.as_deref_mut()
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
        self.record.headers.as_ref()
    }
}

/// A message that belongs to no consumer, for tests. Acknowledging it does nothing.
impl From<OwnedMessage> for ClaimCheckMessage {
    fn from(message: OwnedMessage) -> Self {
        Self { record: Record::copy(&message, message.topic().into()), receipt: None }
    }
}

impl fmt::Debug for ClaimCheckMessage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("ClaimCheckMessage").field(&self.record).finish()
    }
}
