//! Fetches one record by its position.

use rdkafka::message::OwnedMessage;

use crate::scan::with_reader;
use crate::{Cluster, Error, ErrorKind, Result};

pub(super) async fn record_at(cluster: &Cluster, topic: &str, partition: i32, offset: i64) -> Result<OwnedMessage> {
    let absent = || Error::new(ErrorKind::Missing, format!("{topic} [{partition}] has no record at offset {offset}"));
    if !cluster.partitions(topic).await?.contains(&partition) {
        return Err(absent());
    }
    let found = with_reader(cluster, topic, &[], move |reader, topic| {
        if !reader.spans(topic, &[partition])?[&partition].contains(&offset) {
            return Ok(None);
        }
        Ok(reader.first_records(topic, &[(partition, offset..offset + 1)].into())?.remove(&partition))
    });
    found.await?.ok_or_else(absent)
}
