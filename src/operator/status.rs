//! Finds out why a consumer group is stuck.

use std::ops::Range;

use futures::{StreamExt, TryStreamExt, stream};
use rdkafka::Message;
use rdkafka::message::OwnedMessage;

use crate::claim::budget::Budget;
use crate::scan::{COMMITTED, RangeReader, with_reader};
use crate::{Cluster, Error, ErrorKind, PayloadStore, Result};

/// A consumer group's position in one partition.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct PartitionStatus {
    /// The partition's number.
    pub partition: i32,
    /// The group's committed offset. If there is none, the group is assumed to start at the beginning.
    pub committed: Option<i64>,
    /// The number of offsets from [`waits_at`](Self::waits_at) to the end of the log.
    pub lag: u64,
    /// The offset of the first record that the group has not committed, if there is one.
    pub waits_at: Option<i64>,
    /// The length of that record's payload, if it is in the store.
    pub stored_payload_size: Option<u64>,
    /// Whether [`Erase`](super::Erase) could erase that payload, which requires it to be in this topic's own folder.
    pub is_erasable: bool,
    /// Why that record cannot be resolved. An erased record has no error, because consumers skip it.
    pub error: Option<Error>,
}

/// Returns a consumer group's position in each partition, and whether its next record can be resolved.
///
/// It does not join the group or commit anything. It downloads the payload of each next record to verify it.
///
/// ```no_run
/// # use kafka_claim_check::{Cluster, PayloadStore, operator};
/// # async fn example(cluster: Cluster, store: PayloadStore) -> kafka_claim_check::Result<()> {
/// for status in operator::status(&cluster, &store, "videos", "viewers").await? {
///     println!("partition {}: lag {}, error {:?}", status.partition, status.lag, status.error);
/// }
/// # Ok(()) }
/// ```
///
/// # Errors
///
/// [`Missing`](ErrorKind::Missing), [`Denied`](ErrorKind::Denied), [`Unavailable`](ErrorKind::Unavailable) or
/// [`Kafka`](ErrorKind::Kafka) if the topic or the group's offsets cannot be read, and
/// [`InvalidInput`](ErrorKind::InvalidInput) for an illegal topic name. A failure of the store is reported in
/// [`PartitionStatus::error`].
///
/// # Cancel safety
///
/// It can be dropped at any point.
pub async fn status(cluster: &Cluster, store: &PayloadStore, topic: &str, group: &str) -> Result<Vec<PartitionStatus>> {
    let settings = [("group.id", group), COMMITTED, ("max.partition.fetch.bytes", "1"), ("fetch.wait.max.ms", "100")];
    let numbers = cluster.partitions(topic).await?;
    let partitions =
        with_reader(cluster, topic, &settings, move |reader, topic| next_records(reader, topic, &numbers)).await?;
    let check = async |(mut status, record): (PartitionStatus, Option<OwnedMessage>)| {
        if let Some(record) = record {
            status.error = resolve(store, &record, &mut status).await.err().filter(|it| it.kind() != ErrorKind::Erased);
        }
        status
    };
    Ok(stream::iter(partitions).map(check).buffered(store.options().concurrency).collect().await)
}

fn next_records(
    reader: &mut RangeReader,
    topic: &str,
    partitions: &[i32],
) -> Result<Vec<(PartitionStatus, Option<OwnedMessage>)>> {
    let logs = reader.spans(topic, partitions)?;
    let offsets = reader.committed(topic, partitions)?;
    let committed = |partition: &i32| offsets.get(partition).copied();

    let ahead =
        |(partition, log): (&i32, &Range<i64>)| (*partition, log.start.max(committed(partition).unwrap_or(0))..log.end);
    let mut records = reader.first_records(topic, &logs.iter().map(ahead).collect())?;
    let describe = |(partition, log): (i32, Range<i64>)| {
        let record = records.remove(&partition);
        let waits_at = record.as_ref().map(Message::offset);
        let lag = waits_at.map_or(0, |offset| log.end.abs_diff(offset));
        let committed = committed(&partition);
        (
            PartitionStatus {
                partition,
                committed,
                lag,
                waits_at,
                stored_payload_size: None,
                is_erasable: false,
                error: None,
            },
            record,
        )
    };
    Ok(logs.into_iter().map(describe).collect())
}

async fn resolve(store: &PayloadStore, record: &OwnedMessage, status: &mut PartitionStatus) -> Result<()> {
    let Some(reference) = store.reference_of(record)? else { return Ok(()) };
    status.stored_payload_size = Some(reference.size());
    status.is_erasable = store.erasable(&reference, |topic| topic == record.topic()).is_ok();
    store.download(reference)?.chunks(Budget::new(0)).try_for_each(|_| std::future::ready(Ok(()))).await
}
