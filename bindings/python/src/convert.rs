//! Converts settings, headers, partitions and timeouts between Python and rdkafka.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;

use kafka_claim_check::bytes::Bytes;
use kafka_claim_check::internal;
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;
use pyo3::types::PyBytes;
use rdkafka::error::KafkaError;
use rdkafka::topic_partition_list::TopicPartitionListElem;
use rdkafka::util::Timeout;
use rdkafka::{Offset, Timestamp, TopicPartitionList};

use crate::errors;

pub(crate) type GivenHeaders = Vec<(String, Option<PyBackedBytes>)>;
pub(crate) type HeaderList = Vec<(String, Option<Blob>)>;

/// Each topic, partition, offset and commit metadata.
pub(crate) type Partitions = Vec<(String, i32, i64, Option<String>)>;

/// Bytes that become Python's `bytes` with one copy.
pub(crate) struct Blob(pub(crate) Bytes);

impl<'py> IntoPyObject<'py> for Blob {
    type Target = PyBytes;
    type Output = Bound<'py, PyBytes>;
    type Error = std::convert::Infallible;

    fn into_pyobject(self, py: Python<'py>) -> Result<Self::Output, Self::Error> {
        Ok(PyBytes::new(py, &self.0))
    }
}

pub(crate) fn to_python(headers: impl IntoIterator<Item = (String, Option<Bytes>)>) -> HeaderList {
    headers.into_iter().map(|(name, value)| (name, value.map(Blob))).collect()
}

pub(crate) fn to_list(partitions: &Partitions) -> PyResult<TopicPartitionList> {
    let mut list = TopicPartitionList::new();
    for (topic, partition, offset, metadata) in partitions {
        let offset = Offset::from_raw(*offset);
        let invalid = || errors::invalid(&format!("{topic:?} [{partition}] at {offset:?} is not a valid position"));
        if topic.contains('\0') {
            return Err(invalid());
        }
        let mut element = list.add_partition(topic, *partition);
        element.set_offset(offset).map_err(|_| invalid())?;
        if let Some(metadata) = metadata {
            element.set_metadata(metadata);
        }
    }
    Ok(list)
}

pub(crate) fn from_list(list: &TopicPartitionList) -> Partitions {
    let convert = |it: &TopicPartitionListElem<'_>| {
        let offset = it.offset().to_raw().unwrap_or(rdkafka::bindings::RD_KAFKA_OFFSET_INVALID.into());
        // rdkafka panics on metadata that is not UTF-8, which any other client may have committed.
        let metadata = catch_unwind(AssertUnwindSafe(|| it.metadata().to_owned())).ok();
        (it.topic().to_owned(), it.partition(), offset, metadata.filter(|text| !text.is_empty()))
    };
    list.elements().iter().map(convert).collect()
}

/// Returns the timestamp's type, as confluent-kafka numbers them, and its milliseconds.
pub(crate) fn from_timestamp(timestamp: Timestamp) -> (u8, i64) {
    match timestamp {
        Timestamp::NotAvailable => (0, -1),
        Timestamp::CreateTime(millis) => (1, millis),
        Timestamp::LogAppendTime(millis) => (2, millis),
    }
}

/// As in confluent-kafka, a negative timeout means no limit.
pub(crate) fn duration(seconds: Option<f64>) -> Option<Duration> {
    Duration::try_from_secs_f64(seconds?).ok()
}

pub(crate) fn timeout(seconds: Option<f64>) -> Timeout {
    duration(seconds).into()
}

pub(crate) fn rejected(error: KafkaError) -> PyErr {
    errors::raise(internal::rejected_property(error))
}
