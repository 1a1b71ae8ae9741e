//! The producer.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;

use futures::FutureExt;
use kafka_claim_check::bytes::Bytes;
use kafka_claim_check::{ClaimCheckProducer, DeliveryFuture, Payload, ProducerBuilder};
use pyo3::prelude::*;
use pyo3::pybacked::{PyBackedBytes, PyBackedStr};
use rdkafka::ClientConfig;
use rdkafka::message::{Header, OwnedHeaders};
use rdkafka::producer::FutureRecord;

use crate::consumer::GroupMetadata;
use crate::convert::{GivenHeaders, Partitions, rejected, timeout, to_list};
use crate::errors::{self, Failure, raise};
use crate::message::Reference;
use crate::operation::{Feed, Operation};
use crate::process::{Local, Process};
use crate::store::Store;

#[pyclass(frozen, module = "kafka_claim_check._native")]
pub(crate) struct Producer(Local<ClaimCheckProducer>);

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
        threshold: Option<usize>,
        memory_budget: Option<usize>,
    ) -> PyResult<Self> {
        let client = ClientConfig::from_iter(config).create().map_err(rejected)?;
        let mut builder = ClaimCheckProducer::builder(client, store.0.get()?.clone());
        builder = threshold.into_iter().fold(builder, ProducerBuilder::threshold);
        builder = memory_budget.into_iter().fold(builder, ProducerBuilder::memory_budget);
        Ok(Self(store.0.process.keep(builder.build().map_err(raise)?)))
    }

    /// Returns `(true, delivery)` if the record was queued at once. Otherwise it returns `(false, operation)`, where
    /// the operation waits until the record is queued and then returns the delivery.
    fn produce(
        &self,
        topic: PyBackedStr,
        value: Option<Value>,
        key: Option<PyBackedBytes>,
        partition: i32,
        timestamp: i64,
        headers: GivenHeaders,
    ) -> PyResult<(bool, Operation)> {
        let (producer, process) = (self.0.get()?.clone(), self.0.process);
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
                Some(payload) => producer.enqueue_payload(record, payload).await,
                None => producer.enqueue(record).await,
            };
            let delivery = delivery.map_err(|error| Failure::from(error).at(&topic, partition, None))?;
            Ok::<_, Failure>(delivered(process, delivery, topic, partition))
        });
        let _within = process.runtime.enter();
        Ok(match accepted.as_mut().now_or_never() {
            Some(delivery) => (true, delivery?),
            None => (false, Operation::new(process, accepted).fed_by(feed)),
        })
    }

    fn in_flight_count(&self) -> PyResult<i32> {
        Ok(self.0.get()?.in_flight_count())
    }

    fn flush(&self, seconds: Option<f64>) -> PyResult<Operation> {
        self.call(move |producer| async move { producer.flush(timeout(seconds)).await })
    }

    fn init_transactions(&self, seconds: Option<f64>) -> PyResult<Operation> {
        self.call(move |producer| async move { producer.init_transactions(timeout(seconds)).await })
    }

    fn begin_transaction(&self, py: Python<'_>) -> PyResult<()> {
        let producer = self.0.get()?;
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
        self.call(move |producer| async move { producer.abort_transaction(timeout(seconds)).await })
    }
}

impl Producer {
    fn call<F>(&self, call: impl FnOnce(ClaimCheckProducer) -> F) -> PyResult<Operation>
    where
        F: Future<Output = kafka_claim_check::Result<()>> + Send + 'static,
    {
        Ok(Operation::new(self.0.process, call(self.0.get()?.clone()).map(|result| Ok(result?))))
    }
}

impl Drop for Producer {
    fn drop(&mut self) {
        self.0.drop_in_background();
    }
}

fn delivered(
    process: &'static Process,
    delivery: DeliveryFuture,
    topic: PyBackedStr,
    partition: Option<i32>,
) -> Operation {
    Operation::new(process, async move {
        let delivery = delivery.await.map_err(|error| Failure::from(error).at(&topic, partition, None))?;
        Ok((topic.to_string(), delivery.partition, delivery.offset))
    })
}
