//! Converts the crate's errors to the exceptions of `_errors.py`.

use std::io;

use kafka_claim_check::{Error, ErrorKind, RecordBody, RecvError, SendError, internal};
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::PyDict;
use rdkafka::Message;
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};

use crate::convert::{HeaderList, to_python};

/// An error that can be made and moved without the GIL.
#[derive(Clone)]
pub(crate) struct Failure {
    error: Error,
    may_have_been_sent: bool,
    /// The topic, the partition and the offset, as far as they are known.
    place: Option<(String, Option<i32>, Option<i64>)>,
    unresolved: Option<RecvError>,
}

/// The record that blocks a partition, as Kafka carried it.
#[pyclass(frozen, module = "kafka_claim_check._native")]
pub(crate) struct Unresolved(pub(crate) RecvError);

impl Failure {
    pub(crate) fn new(kind: ErrorKind, message: &str) -> Self {
        internal::error(kind, message).into()
    }

    pub(crate) fn of_client(what: &str, error: KafkaError) -> Self {
        internal::kafka_error(what, error).into()
    }

    /// Returns whether no broker answered.
    pub(crate) fn is_timeout(&self) -> bool {
        let is_silence = matches!(
            self.code(),
            Some(
                Code::OperationTimedOut
                    | Code::TimedOutQueue
                    | Code::BrokerTransportFailure
                    | Code::AllBrokersDown
                    | Code::WaitingForCoordinator
            )
        );
        is_silence || self.kind() == ErrorKind::Unavailable
    }

    fn code(&self) -> Option<Code> {
        self.error.kafka_error()?.rdkafka_error_code()
    }

    pub(crate) fn at(self, topic: &str, partition: Option<i32>, offset: Option<i64>) -> Self {
        Self { place: Some((topic.into(), partition, offset)), ..self }
    }

    pub(crate) fn kind(&self) -> ErrorKind {
        self.error.kind()
    }

    pub(crate) fn into_exception(self, py: Python<'_>) -> PyResult<Bound<'_, PyAny>> {
        let attributes = PyDict::new(py);
        attributes.set_item("retriable", self.error.is_retriable())?;
        attributes.set_item("txn_requires_abort", self.error.requires_abort())?;
        attributes.set_item("may_have_been_sent", self.may_have_been_sent)?;
        attributes.set_item("_code", self.code().map(|code| code as i32))?;
        attributes.set_item("record", self.unresolved.map(Unresolved))?;
        if let Some((topic, partition, offset)) = self.place {
            attributes.set_item("topic", topic)?;
            attributes.set_item("partition", partition)?;
            attributes.set_item("offset", offset)?;
        }
        let kind = format!("{:?}", self.error.kind());
        make(py)?.call1((kind, self.error.to_string(), attributes))
    }
}

/// Returns the function that makes an exception. It is kept, because nothing can be imported while Python is ending.
pub(crate) fn make(py: Python<'_>) -> PyResult<&Bound<'_, PyAny>> {
    static MAKE: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
    MAKE.import(py, "kafka_claim_check._errors", "make")
}

pub(crate) fn invalid(message: &str) -> PyErr {
    Failure::new(ErrorKind::InvalidInput, message).into()
}

pub(crate) fn raise(error: impl Into<Failure>) -> PyErr {
    error.into().into()
}

#[pymethods]
impl Unresolved {
    fn key(&self) -> Option<&[u8]> {
        self.0.record()?.key()
    }

    fn value(&self) -> Option<&[u8]> {
        self.0.record()?.payload()
    }

    fn headers(&self) -> Option<HeaderList> {
        Some(to_python(RecordBody::headers_from(self.0.record()?.headers()?)))
    }
}

impl From<Failure> for PyErr {
    fn from(failure: Failure) -> Self {
        Python::attach(|py| failure.into_exception(py).map_or_else(|error| error, Self::from_value))
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self { error, may_have_been_sent: false, place: None, unresolved: None }
    }
}

impl From<SendError> for Failure {
    fn from(error: SendError) -> Self {
        Self { may_have_been_sent: error.may_have_been_sent(), ..Error::from(error).into() }
    }
}

impl From<RecvError> for Failure {
    fn from(error: RecvError) -> Self {
        let failure = Self::from(Error::from(error.clone()));
        let Some(record) = error.record() else { return failure };
        let failure = failure.at(record.topic(), Some(record.partition()), Some(record.offset()));
        Self { unresolved: Some(error), ..failure }
    }
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        internal::from_io_error(error).into()
    }
}
