//! Why a record was not delivered.

use std::fmt;

use rdkafka::Message;
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::message::OwnedMessage;

use super::record::OwnedRecord;
use crate::kafka::headers;
use crate::telemetry::{self, Direction};
use crate::wire::sizes::RECORD_OVERHEAD;
use crate::{Error, ErrorKind};

/// The error of a send: why a record was not acknowledged, and whether it may have been written anyway.
///
/// In a transaction, any such error means that the commit will fail, and that you must abort.
///
/// ```
/// use kafka_claim_check::rdkafka::message::OwnedMessage;
/// use kafka_claim_check::{ErrorKind, SendError};
///
/// /// Returns the record if sending it again may work and cannot make a duplicate.
/// fn record_to_retry(error: SendError) -> Option<OwnedMessage> {
///     if error.kind() == ErrorKind::Unavailable && !error.may_have_been_sent() { error.into_record() } else { None }
/// }
/// ```
pub struct SendError(Box<Details>);

struct Details {
    error: Error,
    may_have_been_sent: bool,
    record: Option<OwnedRecord>,
    object_uri: Option<String>,
}

impl SendError {
    /// Returns the kind of error.
    pub fn kind(&self) -> ErrorKind {
        self.0.error.kind()
    }

    /// Returns the Kafka client's own error, if that is the cause.
    pub fn kafka_error(&self) -> Option<&KafkaError> {
        self.0.error.kafka_error()
    }

    /// Returns `false` if the record is certainly not in the topic, so that sending it again makes no duplicate.
    ///
    /// It is `true` for every failure after librdkafka accepted the record, because librdkafka's error describes only
    /// the last attempt.
    pub fn may_have_been_sent(&self) -> bool {
        self.0.may_have_been_sent
    }

    /// Returns the URI of the object that was written for this record, if its upload finished. Cleanup deletes it
    /// later.
    pub fn object_uri(&self) -> Option<&str> {
        self.0.object_uri.as_deref()
    }

    /// Returns the record with its original payload, or `None` if the payload was not in memory.
    pub fn into_record(self) -> Option<OwnedMessage> {
        self.0.record.map(OwnedMessage::from)
    }

    pub(super) fn not_sent(topic: &str, cause: Error) -> Self {
        Self::new(cause.context(format!("a record for {topic:?} was not sent")), false)
    }

    pub(super) fn outcome_unknown(cause: Error) -> Self {
        Self::new(cause.context("a record may not have been delivered"), true)
    }

    /// Converts a failed delivery report. `carried` is the record as it was given to librdkafka.
    pub(super) fn undelivered(cause: KafkaError, carried: &OwnedMessage) -> Self {
        let topic = carried.topic();
        let setting = match cause.rdkafka_error_code() {
            Some(RDKafkaErrorCode::MessageSizeTooLarge) => "max.message.bytes",
            Some(RDKafkaErrorCode::MessageBatchTooLarge) => "segment.bytes",
            _ => return Self::new(Error::kafka(format!("a record for {topic:?} was not acknowledged"), cause), true),
        };
        let parts = [
            carried.key().map(<[u8]>::len),
            carried.payload().map(<[u8]>::len),
            carried.headers().map(headers::wire_size),
        ];
        let size = RECORD_OVERHEAD + parts.into_iter().flatten().sum::<usize>();
        let message = format!(
            "the broker refused a record of {size} bytes, or the batch that held it: raise `{setting}` of the topic \
             {topic:?}, or lower this producer's threshold and `batch.size`"
        );
        Self::new(Error::caused_by(ErrorKind::TooLargeForTopic, message, cause), true)
    }

    pub(super) fn with_record(mut self, record: Option<OwnedRecord>) -> Self {
        self.0.record = record;
        self
    }

    pub(super) fn with_object(mut self, uri: Option<String>) -> Self {
        if let Some(uri) = &uri {
            self.0.error = self.0.error.remark(&format!("its object {uri} is left for cleanup"));
        }
        self.0.object_uri = uri;
        self
    }

    fn new(error: Error, may_have_been_sent: bool) -> Self {
        telemetry::error(Direction::Produce, error.kind());
        Self(Box::new(Details { error, may_have_been_sent, record: None, object_uri: None }))
    }
}

impl fmt::Display for SendError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&self.0.error, f)
    }
}

impl fmt::Debug for SendError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(&self.0.error, f)
    }
}

impl std::error::Error for SendError {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        self.0.error.source()
    }
}

impl From<SendError> for Error {
    fn from(error: SendError) -> Self {
        error.0.error
    }
}
