//! Reading stretches of a topic, without joining a group.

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

/// What a consumer with the default settings sees. Without it, aborted and open transactions show too.
pub(super) const COMMITTED: (&str, &str) = ("isolation.level", "read_committed");

/// By partition.
pub(super) type Stretches = BTreeMap<i32, Range<i64>>;

/// Its calls block.
pub(super) struct TopicReader {
    pub(super) client: Reader,
    pub(super) topic: String,
    partitions: Vec<i32>,
    cancelled: CancellationToken,
}

/// Does the work on a blocking thread. Dropping the future ends its reads.
pub(super) async fn with_reader<T: Send + 'static>(
    cluster: &Cluster,
    topic: &str,
    settings: &[(&str, &str)],
    work: impl FnOnce(&TopicReader) -> Result<T> + Send + 'static,
) -> Result<T> {
    let (partitions, cancelled) = (cluster.partitions(topic).await?, CancellationToken::new());
    let _cancels = cancelled.clone().drop_guard();
    let reader = TopicReader { client: cluster.reader(settings)?, topic: topic.into(), partitions, cancelled };
    task::blocking(move || work(&reader)).await?
}

pub(super) async fn record_at(cluster: &Cluster, topic: &str, partition: i32, offset: i64) -> Result<OwnedMessage> {
    let found = with_reader(cluster, topic, &[], move |reader| {
        let stretch =
            reader.spans()?.remove(&partition).filter(|log| log.contains(&offset)).map(|_| offset..offset + 1);
        Ok(reader.firsts(stretch.into_iter().map(|stretch| (partition, stretch)).collect())?.remove(&partition))
    });
    let absent = || Error::new(ErrorKind::Missing, format!("{topic} [{partition}] has no record at offset {offset}"));
    found.await?.ok_or_else(absent)
}

impl TopicReader {
    pub(super) fn spans(&self) -> Result<Stretches> {
        let partitions = Vec::from_iter(self.partitions.iter().map(|number| (&*self.topic, *number)));
        let spans = reader::spans(&self.client, &partitions).map_err(|error| self.failed(error))?;
        Ok(self.partitions.iter().copied().zip(spans).collect())
    }

    /// The first record of each stretch that has one.
    pub(super) fn firsts(&self, stretches: Stretches) -> Result<BTreeMap<i32, OwnedMessage>> {
        let mut firsts = BTreeMap::new();
        self.read(stretches, |record| ControlFlow::Break(_ = firsts.insert(record.partition(), record.detach())))?;
        Ok(firsts)
    }

    /// A break ends the stretch of that record's partition.
    pub(super) fn read(
        &self,
        mut left: Stretches,
        mut visit: impl FnMut(&BorrowedMessage<'_>) -> ControlFlow<()>,
    ) -> Result<()> {
        left.retain(|_, stretch| !stretch.is_empty());
        let starts = left.iter().map(|(partition, stretch)| (&*self.topic, *partition, stretch.start));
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
                    let Some(end) = left.get(&record.partition()).map(|stretch| stretch.end) else { continue };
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
