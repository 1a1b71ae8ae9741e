//! The crate's one error type.

use std::error::Error as StdError;
use std::sync::Arc;
use std::{fmt, io};

use rdkafka::error::KafkaError;

/// A result whose error defaults to [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// The kind of an [`Error`]. Kinds differ where a caller would react differently.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The object, or the topic, does not exist.
    Missing,
    /// Kafka has deleted the record since it was fetched, and its object is gone too. Skip the record.
    Expired,
    /// The credentials are wrong, or lack a permission.
    Denied,
    /// A server failed or did not answer, or a queue stayed full until the timeout. Try again.
    Unavailable,
    /// The object is not what its reference describes.
    Corrupt,
    /// The record or payload exceeds a limit in this process: the Kafka client's or this crate's.
    TooLarge,
    /// The broker refused the record because it exceeds the topic's size limit.
    TooLargeForTopic,
    /// The reference points outside every configured base URL.
    OutsideStore,
    /// The record is marked as a reference, but its value is not one.
    Malformed,
    /// The operation needs a newer release of this crate, or a Cargo feature that is off.
    Unsupported,
    /// A URL, an option or an argument is wrong.
    InvalidInput,
    /// The transaction was aborted, or must be.
    Aborted,
    /// The consumer has been closed.
    Closed,
    /// A local file or a caller's reader failed.
    Io,
    /// Any other failure of the Kafka client: see [`Error::kafka_error`].
    Kafka,
    /// The payload has been erased on purpose. Skip the record.
    Erased,
}

/// The crate's error type, with a [kind](Self::kind) for programs and a message for people.
///
/// As in rdkafka and object_store, the message includes its cause. It never contains a secret.
///
/// ```
/// use kafka_claim_check::{ErrorKind, Reference};
///
/// let error = Reference::parse(b"not a reference").unwrap_err();
/// assert_eq!(error.kind(), ErrorKind::Malformed);
/// assert!(!error.is_retriable());
/// ```
#[derive(Clone)]
pub struct Error(Arc<Details>);

struct Details {
    kind: ErrorKind,
    message: String,
    /// The first cause that is not one of this crate's errors.
    source: Option<Arc<dyn StdError + Send + Sync>>,
}

impl Error {
    /// Returns the kind of error.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// Returns the Kafka client's own error, if that is the cause.
    pub fn kafka_error(&self) -> Option<&KafkaError> {
        causes(self).find_map(|cause| cause.downcast_ref())
    }

    /// Returns whether the same call may succeed if it is repeated.
    pub fn is_retriable(&self) -> bool {
        match self.kafka_error() {
            _ if self.requires_abort() => false,
            Some(KafkaError::Transaction(error)) => error.is_retriable(),
            // rdkafka flushes before it commits.
            Some(KafkaError::Flush(_)) => true,
            _ => self.kind() == ErrorKind::Unavailable,
        }
    }

    /// Returns whether the open transaction must now be aborted.
    pub fn requires_abort(&self) -> bool {
        self.kind() == ErrorKind::Aborted
            || matches!(self.kafka_error(), Some(KafkaError::Transaction(error)) if error.txn_requires_abort())
    }

    pub(crate) fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self(Arc::new(Details { kind, message: message.into(), source: None }))
    }

    pub(crate) fn caused_by(
        kind: ErrorKind,
        message: impl Into<String>,
        source: impl Into<Box<dyn StdError + Send + Sync>>,
    ) -> Self {
        let source = source.into();
        let message = format!("{}: {source}", message.into());
        let source =
            source.downcast::<Self>().map_or_else(|foreign| Some(foreign.into()), |ours| ours.0.source.clone());
        Self(Arc::new(Details { kind, message, source }))
    }

    pub(crate) fn invalid(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::InvalidInput, message)
    }

    pub(crate) fn kafka(message: impl Into<String>, source: KafkaError) -> Self {
        Self::caused_by(ErrorKind::Kafka, message, source)
    }

    pub(crate) fn io(message: impl Into<String>, source: io::Error) -> Self {
        Self::caused_by(ErrorKind::Io, message, source)
    }

    /// Returns the error that a payload's reader has wrapped, or else an [`Io`](ErrorKind::Io) error.
    pub(crate) fn from_io(error: io::Error) -> Self {
        error.downcast().unwrap_or_else(|error| Self::io("an I/O operation failed", error))
    }

    pub(crate) fn needs_feature(what: &str, feature: &str) -> Self {
        Self::new(ErrorKind::Unsupported, format!("{what} needs kafka-claim-check's Cargo feature `{feature}`"))
    }

    /// Returns the same error, with a remark after its message.
    pub(crate) fn remark(&self, remark: &str) -> Self {
        let Details { kind, message, source } = &*self.0;
        Self(Arc::new(Details { kind: *kind, message: format!("{message} ({remark})"), source: source.clone() }))
    }

    /// Returns the same error, with a prefix that says where it happened.
    pub(crate) fn context(self, message: impl Into<String>) -> Self {
        Self::caused_by(self.kind(), message, self)
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.message)
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}: {self}", self.kind())
    }
}

impl StdError for Error {
    fn source(&self) -> Option<&(dyn StdError + 'static)> {
        self.0.source.as_deref().map(|source| source as _)
    }
}

/// [`io::Error::downcast`] gives the original back.
impl From<Error> for io::Error {
    fn from(error: Error) -> Self {
        let kind = match error.kind() {
            ErrorKind::Missing | ErrorKind::Expired | ErrorKind::Erased => io::ErrorKind::NotFound,
            ErrorKind::Denied => io::ErrorKind::PermissionDenied,
            ErrorKind::Corrupt => io::ErrorKind::InvalidData,
            _ => io::ErrorKind::Other,
        };
        Self::new(kind, error)
    }
}

/// Iterates over the error itself and then each of its causes.
pub(crate) fn causes<'a>(error: &'a (dyn StdError + 'static)) -> impl Iterator<Item = &'a (dyn StdError + 'static)> {
    std::iter::successors(Some(error), |&error| error.source())
}
