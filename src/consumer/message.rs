//! A record with its payload in memory.

use std::fmt;

use bytes::Bytes;
use rdkafka::message::{OwnedHeaders, OwnedMessage};
use rdkafka::{Message, Timestamp};

use super::ack::Acker;
use super::client::pending::StoredValue;
use super::record::Record;
use crate::Reference;

/// A record with its payload in memory, whether the payload came inline or from the store.
///
/// Read it through [`rdkafka::Message`]. It borrows nothing, so it can move to another task.
/// To test a handler, make one [from](From) an [`OwnedMessage`].
///
/// ```
/// use kafka_claim_check::ClaimCheckMessage;
/// use kafka_claim_check::rdkafka::message::{Message, OwnedMessage, Timestamp};
///
/// fn handle(message: ClaimCheckMessage) -> usize {
///     let size = message.payload().map_or(0, <[u8]>::len);
///     message.ack();
///     size
/// }
///
/// let record = OwnedMessage::new(Some(vec![0; 5]), None, "videos".into(), Timestamp::NotAvailable, 0, 0, None);
/// assert_eq!(handle(record.into()), 5);
/// ```
pub struct ClaimCheckMessage {
    pub(super) record: Record,
    pub(super) stored: Option<Box<StoredValue>>,
    pub(super) acker: Option<Acker>,
}

impl ClaimCheckMessage {
    /// Marks this one record done, from any task and in any order.
    ///
    /// The stored offset advances up to the first record that is not done. After the partition has been revoked, or
    /// after a seek, this does nothing.
    pub fn ack(&self) {
        if let Some(acker) = &self.acker {
            acker.ack();
        }
    }

    /// Returns the reference that the record carried, if its payload came from the store.
    ///
    /// To forward the record, for example to a dead-letter topic, give a clone of the reference to
    /// [`send_payload`](crate::ClaimCheckProducer::send_payload). Sending the payload would store a second copy, which
    /// is encrypted only if that producer's store encrypts.
    pub fn reference(&self) -> Option<&Reference> {
        self.stored.as_ref()?.reference()
    }

    /// Copies the record and its payload into a message that is `Clone`. The copy cannot be acknowledged, and dropping
    /// it marks nothing done.
    pub fn detach(&self) -> OwnedMessage {
        self.record.to_message()
    }

    /// Returns the payload without copying it, or `None` for a tombstone.
    ///
    /// This drops the message, so it can no longer be acknowledged; [`into_parts`](Self::into_parts) avoids that. If
    /// dropping marks records done, as it does by default, finish with the payload before the next `recv`.
    pub fn into_payload(self) -> Option<Bytes> {
        self.into_parts().0
    }

    /// Returns the payload without copying it, and an [`Ack`] that marks the record done later.
    pub fn into_parts(self) -> (Option<Bytes>, Ack) {
        (self.record.contents.value.map(Bytes::from), Ack(self.acker))
    }
}

/// Acknowledges a record after [`ClaimCheckMessage::into_parts`]. Dropping it has the same effect as dropping the
/// message.
///
/// ```no_run
/// # async fn example(message: kafka_claim_check::ClaimCheckMessage) -> std::io::Result<()> {
/// let (payload, ack) = message.into_parts();
/// std::fs::write("payload.bin", payload.unwrap_or_default())?;
/// ack.ack();
/// # Ok(()) }
/// ```
#[must_use]
pub struct Ack(Option<Acker>);

impl Ack {
    /// Marks the record done, as [`ClaimCheckMessage::ack`] does.
    pub fn ack(&self) {
        if let Some(acker) = &self.0 {
            acker.ack();
        }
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

    // SAFETY: the message owns its payload, so the caller has nothing to uphold.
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
