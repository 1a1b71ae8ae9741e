//! The error of `recv`.

use std::fmt;
use std::sync::Arc;

use rdkafka::error::KafkaError;
use rdkafka::message::OwnedMessage;

use super::record::Record;
use crate::{Error, ErrorKind};

/// The error of [`recv`](crate::ClaimCheckConsumer::recv): a record's payload cannot be fetched, or the Kafka client
/// failed.
///
/// Such a [`record`](Self::record) blocks its partition and is retried, until it resolves or you
/// [`skip`](crate::ClaimCheckConsumer::skip) it. Keep calling `recv` after either kind of error.
///
/// ```no_run
/// # use kafka_claim_check::{ClaimCheckConsumer, ErrorKind};
/// # async fn example(consumer: ClaimCheckConsumer) {
/// match consumer.recv().await {
///     Ok(message) => message.ack(),
///     // Retrying cannot repair this record, so give it up.
///     Err(error) if error.kind() == ErrorKind::Malformed => _ = consumer.skip(&error),
///     Err(error) => eprintln!("{error}"),
/// }
/// # }
/// ```
#[derive(Clone)]
pub struct RecvError {
    error: Error,
    record: Option<Arc<OwnedMessage>>,
}

impl RecvError {
    /// Returns the kind of error.
    pub fn kind(&self) -> ErrorKind {
        self.error.kind()
    }

    /// Returns the Kafka client's own error or event, such as `PartitionEOF`.
    pub fn kafka_error(&self) -> Option<&KafkaError> {
        self.error.kafka_error()
    }

    /// Returns the record that cannot be resolved, as it is in Kafka.
    ///
    /// If you forward it with its headers, it remains a reference. One that had lost its marker has it back.
    /// [`Reference::from_message`](crate::Reference::from_message) parses it.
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
