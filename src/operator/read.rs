//! Reads ranges of offsets from a topic, without joining a consumer group.

use std::collections::BTreeMap;
use std::ops::{ControlFlow, Range};
use std::time::{Duration, Instant};

use rdkafka::Message;
use rdkafka::consumer::Consumer;
use rdkafka::error::KafkaError;
use rdkafka::message::{BorrowedMessage, OwnedMessage};
use tokio_util::sync::CancellationToken;

use crate::kafka::reader::{self, Reader};
use crate::{Cluster, Error, ErrorKind, Result, task};

const TICK: Duration = Duration::from_millis(100);
const STALL_TIMEOUT: Duration = Duration::from_secs(30);

/// Reads what a consumer with default settings sees. Without it, aborted and open transactions are read too.
pub(super) const COMMITTED: (&str, &str) = ("isolation.level", "read_committed");

/// A range of offsets for each partition.
pub(super) type OffsetRanges = BTreeMap<i32, Range<i64>>;

/// Reads one topic. All methods block.
pub(super) struct TopicReader {
    pub(super) client: Reader,
    pub(super) topic: String,
    partitions: Vec<i32>,
    cancelled: CancellationToken,
}

/// Runs `work` on a blocking thread. Dropping the future cancels its reads.
pub(super) async fn with_reader<T: Send + 'static>(
    cluster: &Cluster,
    topic: &str,
    settings: &[(&str, &str)],
    work: impl FnOnce(&TopicReader) -> Result<T> + Send + 'static,
) -> Result<T> {
    let partitions = cluster.partitions(topic).await?;
    let cancelled = CancellationToken::new();
    let _cancels = cancelled.clone().drop_guard();
    let reader = TopicReader { client: cluster.reader(settings)?, topic: topic.into(), partitions, cancelled };
    task::blocking(move || work(&reader)).await?
}

pub(super) async fn record_at(cluster: &Cluster, topic: &str, partition: i32, offset: i64) -> Result<OwnedMessage> {
    let found = with_reader(cluster, topic, &[], move |reader| {
        let range = reader.spans()?.remove(&partition).filter(|log| log.contains(&offset)).map(|_| offset..offset + 1);
        Ok(reader.first_records(range.into_iter().map(|range| (partition, range)).collect())?.remove(&partition))
    });
    let absent = || Error::new(ErrorKind::Missing, format!("{topic} [{partition}] has no record at offset {offset}"));
    found.await?.ok_or_else(absent)
}

impl TopicReader {
    pub(super) fn spans(&self) -> Result<OffsetRanges> {
        let partitions = Vec::from_iter(self.partitions.iter().map(|number| (&*self.topic, *number)));
        let spans = reader::spans(&self.client, &partitions).map_err(|error| self.failed(error))?;
        Ok(self.partitions.iter().copied().zip(spans).collect())
    }

    /// Returns the first record of each range that has one.
    pub(super) fn first_records(&self, ranges: OffsetRanges) -> Result<BTreeMap<i32, OwnedMessage>> {
        let mut first_records = BTreeMap::new();
        self.read(ranges, |record| ControlFlow::Break(_ = first_records.insert(record.partition(), record.detach())))?;
        Ok(first_records)
    }

    /// Visits the records in the ranges. If `visit` returns `Break`, the rest of that partition's range is skipped.
    pub(super) fn read(
        &self,
        mut left: OffsetRanges,
        mut visit: impl FnMut(&BorrowedMessage<'_>) -> ControlFlow<()>,
    ) -> Result<()> {
        left.retain(|_, range| !range.is_empty());
        let starts = left.iter().map(|(partition, range)| (&*self.topic, *partition, range.start));
        reader::assign(&self.client, starts).map_err(|error| self.failed(error))?;
        let mut progressed = Instant::now();
        while !left.is_empty() {
            if self.cancelled.is_cancelled() || progressed.elapsed() > STALL_TIMEOUT {
                return Err(Error::new(
                    ErrorKind::Unavailable,
                    format!("nothing came from {} for {STALL_TIMEOUT:?}", self.topic),
                ));
            }
            match self.client.poll(TICK) {
                Some(Ok(record)) => {
                    let Some(end) = left.get(&record.partition()).map(|range| range.end) else { continue };
                    if record.offset() >= end || visit(&record).is_break() || record.offset() + 1 == end {
                        left.remove(&record.partition());
                    }
                    progressed = Instant::now();
                }
                Some(Err(KafkaError::PartitionEOF(partition))) => _ = left.remove(&partition),
                Some(Err(error)) if !reader::is_harmless(&error) => return Err(self.failed(error)),
                Some(Err(_)) | None => {}
            }
        }
        self.client.unassign().map_err(|error| self.failed(error))
    }

    pub(super) fn failed(&self, error: KafkaError) -> Error {
        Error::kafka(format!("cannot read topic {}", self.topic), error)
    }
}
