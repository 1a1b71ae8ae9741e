//! Reads ranges of offsets, without joining a consumer group.

use std::collections::BTreeMap;
use std::ops::{ControlFlow, Range};

use rdkafka::consumer::Consumer;
use rdkafka::message::{BorrowedMessage, OwnedMessage};
use rdkafka::{ClientConfig, Message, TopicPartitionList};
use tokio_util::sync::CancellationToken;

use super::consumer::ScanConsumer;
use super::{Client, Log, Scanner};
use crate::kafka::cluster::TIMEOUT;
use crate::kafka::context::SharedContext;
use crate::{Cluster, Error, Result, task};

/// Reads what a consumer with default settings sees. Without it, aborted and open transactions are read too.
pub(crate) const COMMITTED: (&str, &str) = ("isolation.level", "read_committed");

/// A range of offsets for each partition.
pub(crate) type OffsetRanges = BTreeMap<i32, Range<i64>>;

/// All methods block.
pub(crate) struct RangeReader(Scanner<Client<()>>);

/// Runs `work` on a blocking thread, with the topic's name. Dropping the future cancels its reads.
pub(crate) async fn with_reader<T: Send + 'static>(
    cluster: &Cluster,
    topic: &str,
    settings: &[(&str, &str)],
    work: impl FnOnce(&mut RangeReader, &str) -> Result<T> + Send + 'static,
) -> Result<T> {
    let cancelled = CancellationToken::new();
    let _cancels = cancelled.clone().drop_guard();
    let mut reader = RangeReader::new(cluster.client_setup(), settings, cancelled)?;
    let topic = topic.to_owned();
    task::blocking(move || work(&mut reader, &topic)).await?
}

impl RangeReader {
    /// `settings` override the properties in `setup`. Once the token is cancelled, reads fail.
    pub(crate) fn new(
        setup: (ClientConfig, SharedContext),
        settings: &[(&str, &str)],
        cancelled: CancellationToken,
    ) -> Result<Self> {
        Ok(Self(Scanner::new(Client::create((), setup, settings, cancelled)?)))
    }

    /// Returns the start and end offsets of these partitions.
    pub(crate) fn spans(&self, topic: &str, partitions: &[i32]) -> Result<OffsetRanges> {
        let spans = self.0.log.spans(&[(topic, partitions.into())]).remove(0);
        let spans = spans.map_err(|error| error.context(format!("cannot read topic {topic}")))?;
        Ok(partitions.iter().copied().zip(spans.into_iter().map(|span| span.offsets)).collect())
    }

    /// Visits the records in the ranges. If `visit` returns `Break`, the rest of that partition's range is skipped.
    pub(crate) fn read(
        &mut self,
        topic: &str,
        ranges: &OffsetRanges,
        visit: impl FnMut(&BorrowedMessage<'_>) -> ControlFlow<()>,
    ) -> Result<()> {
        self.0.read_ranges(topic, ranges, visit)
    }

    /// Returns the first record of each range that has one.
    pub(crate) fn first_records(&mut self, topic: &str, ranges: &OffsetRanges) -> Result<BTreeMap<i32, OwnedMessage>> {
        let mut first_records = BTreeMap::new();
        self.read(topic, ranges, |record| {
            first_records.insert(record.partition(), record.detach());
            ControlFlow::Break(())
        })?;
        Ok(first_records)
    }

    /// Returns the offsets that the group in the reader's settings has committed, for the partitions that have one.
    pub(crate) fn committed(&self, topic: &str, partitions: &[i32]) -> Result<BTreeMap<i32, i64>> {
        let mut list = TopicPartitionList::new();
        for partition in partitions {
            list.add_partition(topic, *partition);
        }
        let unread = |error| Error::kafka("cannot read the group's offsets", error);
        let mut committed = BTreeMap::new();
        for element in self.consumer().committed_offsets(list, TIMEOUT).map_err(unread)?.elements() {
            element.error().map_err(unread)?;
            if let Some(offset @ 0..) = element.offset().to_raw() {
                committed.insert(element.partition(), offset);
            }
        }
        Ok(committed)
    }

    /// Returns a consumer for requests about offsets.
    pub(crate) fn consumer(&self) -> &ScanConsumer {
        self.0.log.idle_consumer()
    }
}
