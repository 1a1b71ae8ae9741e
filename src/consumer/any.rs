//! What eager and lazy messages have in common.

use std::sync::Arc;

use rdkafka::Timestamp;
use rdkafka::message::OwnedHeaders;

use super::buffer::AckToken;
use super::client::receive::Handover;
use super::record::Record;
use super::{ClaimCheckMessage, LazyMessage};
use crate::{PayloadReader, Reference};

/// A [`ClaimCheckMessage`] or a [`LazyMessage`], for code that serves both kinds of consumer. It is sealed.
///
/// ```no_run
/// use kafka_claim_check::rdkafka::consumer::DefaultConsumerContext;
/// use kafka_claim_check::{AnyMessage, ClaimCheckConsumer, Result};
///
/// async fn save_next<M: AnyMessage>(consumer: &ClaimCheckConsumer<DefaultConsumerContext, M>) -> Result<()> {
///     let message = consumer.recv().await?;
///     if let Some(payload) = message.reader() {
///         payload.save(format!("{}.bin", message.envelope().offset)).await?;
///     }
///     message.ack();
///     Ok(())
/// }
/// ```
#[allow(private_bounds, reason = "that is the seal")]
pub trait AnyMessage: Received + Sync + std::fmt::Debug {
    /// Returns the record's position, timestamp, key and headers.
    fn envelope(&self) -> Envelope<'_>;

    /// Returns a reader from the start of the payload, or `None` for a tombstone. A payload that is in memory is
    /// copied.
    fn reader(&self) -> Option<PayloadReader>;

    /// Returns the reference that the record carried, if any.
    fn reference(&self) -> Option<&Reference>;

    /// Marks this one record done.
    fn ack(&self);
}

/// A record's position, timestamp, key and headers: everything except its payload.
///
/// ```
/// use kafka_claim_check::AnyMessage;
///
/// fn position(message: &impl AnyMessage) -> String {
///     let envelope = message.envelope();
///     format!("{} [{}] at {}", envelope.topic, envelope.partition, envelope.offset)
/// }
/// ```
#[derive(Clone, Copy)]
#[non_exhaustive]
pub struct Envelope<'a> {
    /// The record's topic.
    pub topic: &'a str,
    /// The record's partition.
    pub partition: i32,
    /// The record's offset.
    pub offset: i64,
    /// The record's timestamp.
    pub timestamp: Timestamp,
    /// The record's key.
    pub key: Option<&'a [u8]>,
    /// The record's headers, without the one that marks a reference.
    pub headers: Option<&'a OwnedHeaders>,
}

/// Lets the consumer create a message, and find the record that a message stands for.
pub(super) trait Received: Send + 'static {
    fn from_handover(handover: Handover) -> Self;
    fn ack_token(&self) -> Option<AckToken>;
}

/// Prints only the position, because the rest is the user's data.
impl std::fmt::Debug for Envelope<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Self { topic, partition, offset, .. } = self;
        f.debug_struct("Envelope")
            .field("topic", topic)
            .field("partition", partition)
            .field("offset", offset)
            .finish_non_exhaustive()
    }
}

impl<'a> Envelope<'a> {
    fn of(Record { topic, partition, offset, timestamp, contents }: &'a Record) -> Self {
        let key = contents.key.as_deref();
        let headers = contents.headers.as_ref();
        Self { topic, partition: *partition, offset: *offset, timestamp: *timestamp, key, headers }
    }
}

impl AnyMessage for ClaimCheckMessage {
    fn envelope(&self) -> Envelope<'_> {
        Envelope::of(&self.record)
    }

    fn reader(&self) -> Option<PayloadReader> {
        let (chunks, size) = self.record.value_as_chunks()?;
        Some(PayloadReader::new(chunks, size, None))
    }

    fn reference(&self) -> Option<&Reference> {
        self.reference()
    }

    fn ack(&self) {
        self.ack();
    }
}

impl AnyMessage for LazyMessage {
    fn envelope(&self) -> Envelope<'_> {
        Envelope::of(&self.record)
    }

    fn reader(&self) -> Option<PayloadReader> {
        self.reader()
    }

    fn reference(&self) -> Option<&Reference> {
        self.reference()
    }

    fn ack(&self) {
        self.ack();
    }
}

impl Received for ClaimCheckMessage {
    #[inline]
    fn from_handover(Handover { record, stored, acker }: Handover) -> Self {
        Self { record, stored: stored.map(Box::new), acker: Some(acker) }
    }

    fn ack_token(&self) -> Option<AckToken> {
        Some(self.acker.as_ref()?.token)
    }
}

impl Received for LazyMessage {
    #[inline]
    fn from_handover(Handover { record, stored, acker }: Handover) -> Self {
        Self { record, stored, acker: Some(Arc::new(acker)) }
    }

    fn ack_token(&self) -> Option<AckToken> {
        Some(self.acker.as_ref()?.token)
    }
}
