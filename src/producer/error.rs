//! Why a record was not delivered.

use std::fmt;

use rdkafka::Message;
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::message::OwnedMessage;

use super::record::OwnedRecord;
use crate::kafka::framing::RECORD_OVERHEAD;
use crate::kafka::headers;
use crate::telemetry::{self, Direction};
use crate::{Error, ErrorKind};

/// A record that was not acknowledged, with the reason.
///
/// In a transaction, any such error means that the commit will fail, and that you must abort.
pub struct SendError(Box<Details>);

struct Details {
    error: Error,
    may_have_been_sent: bool,
    record: Option<OwnedRecord>,
    object_uri: Option<String>,
}

impl SendError {
    /// What went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.0.error.kind()
    }

    /// The Kafka client's own error, if that is the cause.
    pub fn kafka_error(&self) -> Option<&KafkaError> {
        self.0.error.kafka_error()
    }

    /// `false` if the record certainly is not in the topic, so that sending it again makes no duplicate.
    ///
    /// `true` for every failure after librdkafka took it, whose error describes only the last attempt.
    pub fn may_have_been_sent(&self) -> bool {
        self.0.may_have_been_sent
    }

    /// The object that was written for this record, if one was finished. It is left for cleanup.
    pub fn object_uri(&self) -> Option<&str> {
        self.0.object_uri.as_deref()
    }

    /// The record, with its original payload. `None` if the payload was not in memory.
    pub fn into_record(self) -> Option<OwnedMessage> {
        self.0.record.map(OwnedMessage::from)
    }

    pub(super) fn not_sent(topic: &str, cause: Error) -> Self {
        Self::new(cause.context(format!("a record for {topic:?} was not sent")), false)
    }

    pub(super) fn outcome_unknown(cause: Error) -> Self {
        Self::new(cause.context("a record may not have been delivered"), true)
    }

    /// From a delivery report, which has the record as Kafka was to carry it.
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
