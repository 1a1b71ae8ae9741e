//! Converts settings, headers, partitions and timeouts between Python and rdkafka.

use std::time::Duration;

use kafka_claim_check::ErrorKind;
use kafka_claim_check::bytes::Bytes;
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;
use pyo3::types::PyBytes;
use rdkafka::error::KafkaError;
use rdkafka::util::Timeout;
use rdkafka::{Offset, TopicPartitionList};

use crate::errors::{self, Failure};

pub(crate) type GivenHeaders = Vec<(String, Option<PyBackedBytes>)>;
pub(crate) type HeaderList = Vec<(String, Option<Blob>)>;

/// Each topic, partition and offset.
pub(crate) type Partitions = Vec<(String, i32, i64)>;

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
    for (topic, partition, offset) in partitions {
        let offset = Offset::from_raw(*offset);
        if topic.contains('\0') || list.add_partition(topic, *partition).set_offset(offset).is_err() {
            return Err(errors::invalid(&format!("{topic:?} [{partition}] at {offset:?} is not a valid position")));
        }
    }
    Ok(list)
}

pub(crate) fn from_list(list: TopicPartitionList) -> Partitions {
    let offset = |offset: Offset| offset.to_raw().unwrap_or(rdkafka::bindings::RD_KAFKA_OFFSET_INVALID.into());
    list.elements().iter().map(|it| (it.topic().to_owned(), it.partition(), offset(it.offset()))).collect()
}

/// As in confluent-kafka, a negative timeout means no limit.
pub(crate) fn duration(seconds: Option<f64>) -> Option<Duration> {
    Duration::try_from_secs_f64(seconds?).ok()
}

pub(crate) fn timeout(seconds: Option<f64>) -> Timeout {
    duration(seconds).into()
}

/// rdkafka's own message would show the property's value, which may be a password.
pub(crate) fn rejected(error: KafkaError) -> PyErr {
    let message = match error {
        KafkaError::ClientConfig(_, why, name, value) => {
            format!("bad Kafka client property {name:?}: {}", why.replace(&format!(" value \"{value}\""), " value"))
        }
        error => error.to_string(),
    };
    Failure::new(ErrorKind::InvalidInput, message).into()
}
