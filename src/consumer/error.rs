//! Why `recv` has no message.

use std::fmt;
use std::sync::Arc;

use rdkafka::error::KafkaError;
use rdkafka::message::OwnedMessage;

use super::record::Record;
use crate::{Error, ErrorKind};

/// A record that cannot be resolved, or a failure of the Kafka client.
///
/// A [`record`](Self::record) blocks its partition, and is retried, until it resolves or you
/// [`skip`](crate::ClaimCheckConsumer::skip) it. Either way, go on calling `recv`.
#[derive(Clone)]
pub struct RecvError {
    error: Error,
    record: Option<Arc<OwnedMessage>>,
}

impl RecvError {
    /// What went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.error.kind()
    }

    /// The Kafka client's own error or event, such as `PartitionEOF`.
    pub fn kafka_error(&self) -> Option<&KafkaError> {
        self.error.kafka_error()
    }

    /// The record that cannot be resolved, as Kafka carried it.
    ///
    /// Forward it with its headers and it stays a reference. [`Reference::from_message`](crate::Reference::from_message) reads it.
    pub fn record(&self) -> Option<&OwnedMessage> {
        self.record.as_deref()
    }

    pub(super) fn unresolved(record: &Record, cause: Error) -> Self {
        let message = format!("{record:?} blocks its partition until it resolves or is skipped");
        Self { error: cause.context(message), record: Some(Arc::new(record.to_message())) }
    }

    pub(super) fn kafka(cause: KafkaError) -> Self {
        Self::other(Error::kafka("the Kafka client has no record", cause))
    }

    pub(super) fn other(error: Error) -> Self {
        Self { error, record: None }
    }
}

impl fmt::Display for RecvError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&self.error, f)
    }
}

impl fmt::Debug for RecvError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(&self.error, f)
    }
}

impl std::error::Error for RecvError {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        self.error.source()
    }
}

impl From<RecvError> for Error {
    fn from(error: RecvError) -> Self {
        error.error
    }
}
