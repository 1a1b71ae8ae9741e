//! The producer.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use kafka_claim_check::bytes::Bytes;
use kafka_claim_check::{ClaimCheckProducer, Payload, SendOrder, internal};
use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use pyo3::pybacked::{PyBackedBytes, PyBackedStr};
use rdkafka::ClientConfig;
use rdkafka::message::{Header, OwnedHeaders};
use rdkafka::producer::{FutureProducer, FutureRecord, Producer as _};

use crate::callbacks::{Callbacks, Token, split};
use crate::consumer::GroupMetadata;
use crate::convert::{GivenHeaders, Partitions, duration, rejected, timeout, to_list};
use crate::errors::{self, Failure, raise};
use crate::ledger::Ledger;
use crate::message::Reference;
use crate::operation::{Feed, Operation};
use crate::process::Local;
use crate::questions::{self, Questions};
use crate::store::Store;

/// An upload's outcome is known a moment after the flush that waited for it.
const OUTCOMES_WITHIN: Duration = Duration::from_secs(1);

#[pyclass(frozen, module = "kafka_claim_check._native")]
pub(crate) struct Producer(Local<Parts>);

struct Parts {
    ledger: Arc<Ledger>,
    /// The same client as the ledger's, for questions.
    client: FutureProducer<Callbacks>,
    callbacks: Callbacks,
    questions: Questions,
}

/// The keyword arguments of Python's constructor.
#[derive(FromPyObject)]
#[pyo3(from_item_all)]
struct Options {
    threshold: Option<usize>,
    memory_budget: Option<usize>,
    per_key: bool,
    never_offload: Vec<String>,
}

/// `True` stands for a file object, which is fed to the operation.
#[derive(FromPyObject)]
enum Value {
    Bytes(PyBackedBytes),
    Stream(#[expect(dead_code)] bool),
    Reference(Reference),
    Path(PathBuf),
}

#[pymethods]
impl Producer {
    #[new]
    fn new(
        config: HashMap<String, String>,
        store: &Store,
        callbacks: Bound<'_, PyAny>,
        options: Options,
    ) -> PyResult<Self> {
        let (callbacks, process) = (Callbacks::new(callbacks)?, store.0.process);
        let client: FutureProducer<_> =
            ClientConfig::from_iter(config).create_with_context(callbacks.clone()).map_err(rejected)?;
        let mut builder = ClaimCheckProducer::builder(client.clone(), store.0.get()?.clone());
        if let Some(bytes) = options.threshold {
            builder = builder.threshold(bytes);
        }
        if let Some(bytes) = options.memory_budget {
            builder = builder.memory_budget(bytes);
        }
        if options.per_key {
            builder = builder.order(SendOrder::PerKey);
        }
        for topic in options.never_offload {
            builder = builder.never_offload(topic);
        }
        let producer = builder.build();
        let parts = producer.map(|producer| Parts {
            ledger: Arc::new(Ledger::new(process, producer)),
            client: client.clone(),
            callbacks,
            questions: Questions::new(process),
        });
        // The client's own thread may be waiting for the GIL in a callback, and the last drop joins that thread.
        process.keep(client).drop_in_background();
        Ok(Self(process.keep(parts.map_err(raise)?)))
    }

    /// Returns a `Sent` if the record was queued at once, and otherwise an operation that waits for that and returns one.
    #[allow(clippy::too_many_arguments, reason = "they are a record's parts")]
    fn produce(
        &self,
        py: Python<'_>,
        topic: PyBackedStr,
        value: Option<Value>,
        key: Option<PyBackedBytes>,
        partition: i32,
        timestamp: i64,
        headers: GivenHeaders,
    ) -> PyResult<Py<PyAny>> {
        let (ledger, process) = (self.0.get()?.ledger.clone(), self.0.process);
        if topic.contains('\0') {
            return Err(errors::invalid("a topic's name cannot hold a NUL"));
        }
        let mut feed = None;
        let payload = value.map(|value| match value {
            Value::Bytes(bytes) => Payload::from(Bytes::from_owner(bytes)),
            Value::Stream(_) => Payload::reader(feed.insert(Arc::<Feed>::default()).clone().reader()),
            Value::Reference(reference) => reference.0.into(),
            Value::Path(path) => Payload::file(path),
        });
        let add = |all: OwnedHeaders, (key, value): &(String, Option<PyBackedBytes>)| {
            all.insert(Header { key, value: value.as_deref() })
        };
        let headers = (!headers.is_empty()).then(|| headers.iter().fold(OwnedHeaders::new(), add));

        let mut accepted = Box::pin(async move {
            let (partition, timestamp) = (Some(partition).filter(|it| *it >= 0), Some(timestamp));
            let record =
                FutureRecord { key: key.as_deref(), partition, timestamp, headers, ..FutureRecord::to(&topic) };
            let delivery = match payload {
                Some(payload) => ledger.producer.enqueue_payload(record, payload).await,
                None => ledger.producer.enqueue(record).await,
            };
            let delivery = delivery.map_err(|error| Failure::from(error).at(&topic, partition, None))?;
            Ok::<_, Failure>(ledger.enter(delivery, topic, partition))
        });
        let _within = process.runtime.enter();
        match accepted.as_mut().now_or_never() {
            Some(sent) => sent?.into_py_any(py),
            None => Operation::new(process, accepted).fed_by(feed).into_py_any(py),
        }
    }

    fn in_flight_count(&self) -> PyResult<i32> {
        Ok(self.0.get()?.ledger.producer.in_flight_count())
    }

    /// Returns whether each record accepted so far has its outcome.
    fn flush(&self, seconds: Option<f64>) -> PyResult<Operation> {
        let ledger = self.0.get()?.ledger.clone();
        Ok(Operation::new(self.0.process, async move {
            let settled = ledger.settled();
            let flushed = ledger.producer.flush(timeout(seconds)).await;
            let grace = duration(seconds).map_or(Duration::MAX, |_| OUTCOMES_WITHIN);
            Ok(flushed.is_ok() && tokio::time::timeout(grace, settled).await.is_ok())
        }))
    }

    /// Returns the first failure that no future or callback has shown, and how many there are.
    fn take_unseen<'py>(&self, py: Python<'py>) -> PyResult<Option<(Bound<'py, PyAny>, usize)>> {
        let _within = self.0.process.runtime.enter();
        let Some((failure, count)) = self.0.get()?.ledger.take_unseen() else { return Ok(None) };
        Ok(Some((failure.into_exception(py)?, count)))
    }

    fn raise_callback_error(&self) -> PyResult<()> {
        self.0.get()?.callbacks.raise()
    }

    fn list_topics(&self, topic: Option<String>, seconds: Option<f64>) -> PyResult<Operation> {
        let Parts { client, questions, .. } = self.0.get()?;
        let client = client.clone();
        Ok(questions.ask(seconds, move |limit| questions::metadata(client.client(), topic.as_deref(), limit)))
    }

    fn cluster_id(&self, seconds: Option<f64>) -> PyResult<Operation> {
        let Parts { client, questions, .. } = self.0.get()?;
        let client = client.clone();
        Ok(questions.ask(seconds, move |limit| questions::cluster_id(client.client(), limit)))
    }

    fn set_sasl_credentials(&self, user: &str, password: &str) -> PyResult<()> {
        Ok(questions::set_credentials(self.0.get()?.client.client(), user, password)?)
    }

    fn set_token(&self, token: Token) -> PyResult<()> {
        let (token, extensions) = split(token);
        internal::set_token(self.0.get()?.client.client(), token, extensions).map_err(raise)
    }

    fn init_transactions(&self, seconds: Option<f64>) -> PyResult<Operation> {
        self.call(move |producer| async move { producer.init_transactions(timeout(seconds)).await })
    }

    fn begin_transaction(&self, py: Python<'_>) -> PyResult<()> {
        let producer = &self.0.get()?.ledger.producer;
        py.detach(|| producer.begin_transaction()).map_err(raise)
    }

    fn send_offsets_to_transaction(
        &self,
        offsets: Partitions,
        group: &GroupMetadata,
        seconds: Option<f64>,
    ) -> PyResult<Operation> {
        let group = group
            .0
            .lock()
            .take()
            .ok_or_else(|| errors::invalid("call consumer_group_metadata() for each transaction"))?;
        let offsets = to_list(&offsets)?;
        self.call(move |producer| async move {
            producer.send_offsets_to_transaction(&offsets, group, timeout(seconds)).await
        })
    }

    fn commit_transaction(&self, seconds: Option<f64>) -> PyResult<Operation> {
        self.call(move |producer| async move { producer.commit_transaction(timeout(seconds)).await })
    }

    fn abort_transaction(&self, seconds: Option<f64>) -> PyResult<Operation> {
        self.0.get()?.ledger.forgive();
        self.call(move |producer| async move { producer.abort_transaction(timeout(seconds)).await })
    }
}

impl Producer {
    fn call<F>(&self, call: impl FnOnce(ClaimCheckProducer<Callbacks>) -> F) -> PyResult<Operation>
    where
        F: Future<Output = kafka_claim_check::Result<()>> + Send + 'static,
    {
        Ok(Operation::new(self.0.process, call(self.0.get()?.ledger.producer.clone()).map(|result| Ok(result?))))
    }
}

impl Drop for Producer {
    fn drop(&mut self) {
        self.0.drop_in_background();
    }
}
