//! The message that a consumer returns, and the reader of its payload.

use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

use kafka_claim_check::bytes::Bytes;
use kafka_claim_check::{AnyMessage, ClaimCheckMessage, ErrorKind, LazyMessage, PayloadReader, RecordBody};
use pyo3::prelude::*;
use pyo3::types::PyBytes;
use tokio::io::AsyncBufReadExt;

use crate::convert::{Blob, HeaderList, from_timestamp, to_python};
use crate::errors::{self, Failure};
use crate::operation::Operation;
use crate::process::{Local, Process};

pub(crate) enum Record {
    Eager(ClaimCheckMessage),
    Lazy(LazyMessage),
}

pub(crate) struct Received {
    pub(crate) record: Record,
    /// The last read of the payload failed or was cancelled, so only `ack` marks the record done.
    pub(crate) read_failed: AtomicBool,
}

#[pyclass(frozen, module = "kafka_claim_check")]
pub(crate) struct Message {
    pub(crate) received: Local<Arc<Received>>,
    /// Making it never lets go of the GIL, so no other thread can wait for it while holding that.
    value: OnceLock<Option<Py<PyBytes>>>,
    /// The Python module that wraps its readers: the blocking or the asyncio one.
    readers: &'static str,
}

#[pyclass(frozen, eq, from_py_object, module = "kafka_claim_check")]
#[derive(Clone, PartialEq)]
pub(crate) struct Reference(pub(crate) kafka_claim_check::Reference);

#[pyclass(frozen, module = "kafka_claim_check._native")]
pub(crate) struct Reader(Local<Arc<Reading>>);

struct Reading {
    /// `None` once `save` has taken it.
    reader: tokio::sync::Mutex<Option<PayloadReader>>,
    of: Arc<Received>,
}

/// Evaluates one expression for either kind of message.
macro_rules! either {
    ($received:expr, $message:ident => $body:expr) => {
        match &$received.record {
            Record::Eager($message) => $body,
            Record::Lazy($message) => $body,
        }
    };
}

impl Received {
    pub(crate) fn ack(&self) {
        either!(self, message => message.ack());
    }

    fn envelope(&self) -> kafka_claim_check::Envelope<'_> {
        either!(self, message => message.envelope())
    }
}

impl Message {
    pub(crate) fn new(process: &'static Process, record: Record, readers: &'static str) -> Self {
        Self {
            received: process.keep(Arc::new(Received { record, read_failed: false.into() })),
            value: OnceLock::new(),
            readers,
        }
    }

    fn open(&self) -> PyResult<Option<Reader>> {
        let of = self.received.get()?.clone();
        let reader = either!(of, message => AnyMessage::reader(message));
        Ok(reader
            .map(|reader| Reader(self.received.process.keep(Arc::new(Reading { reader: Some(reader).into(), of })))))
    }

    fn envelope(&self) -> PyResult<kafka_claim_check::Envelope<'_>> {
        Ok(self.received.get()?.envelope())
    }
}

#[pymethods]
impl Message {
    fn value(&self, py: Python<'_>) -> PyResult<Option<&Py<PyBytes>>> {
        let Record::Eager(message) = &self.received.get()?.record else {
            return Err(errors::invalid("a lazy consumer's message has no value: use reader() or save()"));
        };
        let copy = || rdkafka::Message::payload(message).map(|payload| PyBytes::new(py, payload).unbind());
        Ok(self.value.get_or_init(copy).as_ref())
    }

    fn key(&self) -> PyResult<Option<&[u8]>> {
        Ok(self.envelope()?.key)
    }

    fn headers(&self) -> PyResult<Option<HeaderList>> {
        Ok(self.envelope()?.headers.map(RecordBody::headers_from).map(to_python))
    }

    fn topic(&self) -> PyResult<&str> {
        Ok(self.envelope()?.topic)
    }

    fn partition(&self) -> PyResult<i32> {
        Ok(self.envelope()?.partition)
    }

    fn offset(&self) -> PyResult<i64> {
        Ok(self.envelope()?.offset)
    }

    fn timestamp(&self) -> PyResult<(u8, i64)> {
        Ok(from_timestamp(self.envelope()?.timestamp))
    }

    fn error(&self) {}

    fn latency(&self) {}

    fn __len__(&self) -> PyResult<usize> {
        let received = self.received.get()?;
        Ok(match &received.record {
            Record::Eager(message) => rdkafka::Message::payload(message).map_or(0, <[u8]>::len),
            Record::Lazy(message) => message.reader().and_then(|reader| reader.size()).unwrap_or(0) as usize,
        })
    }

    fn __bool__(&self) -> bool {
        true
    }

    fn reference(&self) -> PyResult<Option<Reference>> {
        Ok(either!(self.received.get()?, message => message.reference()).cloned().map(Reference))
    }

    fn ack(&self) -> PyResult<()> {
        self.received.get().map(|received| received.ack())
    }

    fn reader<'py>(&self, py: Python<'py>) -> PyResult<Option<Bound<'py, PyAny>>> {
        self.open()?.map(|reader| py.import(self.readers)?.call_method1("_reader", (reader,))).transpose()
    }

    fn save<'py>(&self, py: Python<'py>, path: PathBuf) -> PyResult<Bound<'py, PyAny>> {
        let reader = self.open()?.ok_or_else(|| errors::invalid("a tombstone has no payload to save"))?;
        py.import(self.readers)?.call_method1("run", (reader.save(path)?,))
    }

    fn __repr__(&self) -> PyResult<String> {
        let record = self.envelope()?;
        Ok(format!("<Message {:?} [{}] at offset {}>", record.topic, record.partition, record.offset))
    }
}

#[pymethods]
impl Reference {
    #[new]
    fn new(value: &[u8]) -> PyResult<Self> {
        kafka_claim_check::Reference::parse(value).map(Self).map_err(errors::raise)
    }

    #[getter]
    fn uri(&self) -> &str {
        self.0.uri()
    }

    #[getter]
    fn size(&self) -> u64 {
        self.0.size()
    }

    fn to_json(&self) -> String {
        self.0.to_json()
    }

    fn __getnewargs__(&self) -> (Blob,) {
        (Blob(self.0.to_json().into()),)
    }

    fn __hash__(&self, py: Python<'_>) -> PyResult<isize> {
        pyo3::types::PyString::new(py, self.0.uri()).hash()
    }

    fn __repr__(&self) -> String {
        format!("<Reference to {}>", self.0.uri())
    }
}

#[pymethods]
impl Reader {
    fn read(&self, limit: usize) -> PyResult<Operation> {
        let reading = self.0.get()?.clone();
        Ok(Operation::new(self.0.process, async move {
            let read = async {
                let mut reader = reading.reader.lock().await;
                let reader = reader.as_mut().ok_or_else(already_saved)?;
                let available = reader.fill_buf().await?;
                let bytes = Bytes::copy_from_slice(&available[..limit.min(available.len())]);
                reader.consume(bytes.len());
                Ok(Blob(bytes))
            };
            reading.track(read).await
        }))
    }
}

impl Reader {
    fn save(&self, path: PathBuf) -> PyResult<Operation> {
        let reading = self.0.get()?.clone();
        Ok(Operation::new(self.0.process, async move {
            reading
                .track(async { Ok(reading.reader.lock().await.take().ok_or_else(already_saved)?.save(path).await?) })
                .await
        }))
    }
}

impl Reading {
    async fn track<T>(&self, read: impl Future<Output = Result<T, Failure>>) -> Result<T, Failure> {
        self.of.read_failed.store(true, Ordering::Relaxed);
        let result = read.await;
        let has_failed =
            result.as_ref().is_err_and(|error| !matches!(error.kind(), ErrorKind::Expired | ErrorKind::Erased));
        self.of.read_failed.store(has_failed, Ordering::Relaxed);
        let record = self.of.envelope();
        result.map_err(|error| error.at(record.topic, Some(record.partition), Some(record.offset)))
    }
}

fn already_saved() -> Failure {
    Failure::new(ErrorKind::Closed, "the payload has been saved")
}
