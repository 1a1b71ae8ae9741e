//! The store, for any Kafka client.

use std::sync::Arc;

use futures::StreamExt;
use futures::stream::BoxStream;
use kafka_claim_check::bytes::Bytes;
use kafka_claim_check::{PayloadStore, RecordBody};
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;

use crate::convert::{Blob, GivenHeaders, duration, to_python};
use crate::errors::raise;
use crate::message::Reference;
use crate::operation::Operation;
use crate::process::{Local, Process};

type GivenBody = (Option<PyBackedBytes>, GivenHeaders);

#[pyclass(frozen, module = "kafka_claim_check._native")]
pub(crate) struct Store(pub(crate) Local<PayloadStore>);

#[pyclass(frozen, module = "kafka_claim_check._native")]
pub(crate) struct Batch(Local<Arc<tokio::sync::Mutex<BoxStream<'static, kafka_claim_check::Result<RecordBody>>>>>);

#[pymethods]
impl Store {
    #[new]
    fn new(
        py: Python<'_>,
        url: &str,
        options: Vec<(String, String)>,
        also_read: Vec<PyRef<'_, Self>>,
    ) -> PyResult<Self> {
        let process = Process::get(py)?;
        let _within = process.runtime.enter();
        let mut builder = PayloadStore::builder(url);
        for (name, value) in options {
            builder = builder.option(name, value);
        }
        for other in also_read {
            builder = builder.also_read(other.0.get()?.clone());
        }
        Ok(Self(process.keep(builder.build().map_err(raise)?)))
    }

    fn check(&self, read_only: bool) -> PyResult<Operation> {
        let store = self.0.get()?.clone();
        let check = async move { Ok(if read_only { store.check_read_only().await } else { store.check().await }?) };
        Ok(Operation::new(self.0.process, check))
    }

    fn link(&self, reference: Reference, seconds: f64) -> PyResult<Operation> {
        let (store, expires) = (self.0.get()?.clone(), duration(Some(seconds)).unwrap_or_default());
        Ok(Operation::new(self.0.process, async move { Ok(store.link(&reference.0, expires).await?) }))
    }

    fn check_in_all(&self, topic: String, records: Vec<GivenBody>) -> PyResult<Batch> {
        let records = records.into_iter().map(move |record| (topic.clone(), body(record)));
        Ok(Batch(self.0.process.keep(Arc::new(self.0.get()?.check_in_all(records).into()))))
    }

    fn check_out_all(&self, records: Vec<GivenBody>) -> PyResult<Batch> {
        Ok(Batch(self.0.process.keep(Arc::new(self.0.get()?.check_out_all(records.into_iter().map(body)).into()))))
    }
}

#[pymethods]
impl Batch {
    fn next(&self) -> PyResult<Operation> {
        let results = self.0.get()?.clone();
        Ok(Operation::new(self.0.process, async move {
            let Some(record) = results.lock().await.next().await.transpose()? else { return Ok(None) };
            Ok(Some((record.value.map(Blob), to_python(record.headers))))
        }))
    }
}

fn body((value, headers): GivenBody) -> RecordBody {
    let headers = headers.into_iter().map(|(name, value)| (name, value.map(Bytes::from_owner)));
    RecordBody::new(value.map(Bytes::from_owner), headers.collect())
}
