//! Where to start reading a topic.

use std::collections::{BTreeMap, VecDeque};
use std::ops::ControlFlow;
use std::time::SystemTime;

use rdkafka::consumer::Consumer;
use rdkafka::{Message, Offset, Timestamp, TopicPartitionList};

use crate::kafka::cluster::TIMEOUT;
use crate::scan::{COMMITTED, RangeReader, with_reader};
use crate::wire::names::check_topic_name;
use crate::{Cluster, Error, Result};

/// Where to start reading each partition.
///
/// ```no_run
/// use kafka_claim_check::operator::Start;
///
/// # async fn example(cluster: kafka_claim_check::Cluster) -> kafka_claim_check::Result<()> {
/// let partitions = cluster.partitions("videos").await?;
/// let assignment = Start::Last(10).assignment(&cluster, "videos", &partitions).await?;
/// // Pass `assignment` to a consumer's `assign`.
/// # Ok(()) }
/// ```
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Start {
    /// At its first record.
    #[default]
    Beginning,
    /// After its last record.
    End,
    /// At this offset.
    Offset(i64),
    /// This many committed records before its end. Transaction markers and compacted offsets do not count.
    Last(u64),
    /// At its first record with this timestamp or a later one.
    Time(SystemTime),
}

impl Start {
    /// Returns an assignment that starts each of these partitions at this position.
    ///
    /// # Errors
    ///
    /// - [`InvalidInput`](crate::ErrorKind::InvalidInput) for a negative offset or an illegal topic name.
    /// - [`Missing`](crate::ErrorKind::Missing), [`Denied`](crate::ErrorKind::Denied),
    ///   [`Unavailable`](crate::ErrorKind::Unavailable) or [`Kafka`](crate::ErrorKind::Kafka) if the topic cannot be
    ///   read. Only [`Last`](Self::Last) and [`Time`](Self::Time) contact the cluster.
    pub async fn assignment(&self, cluster: &Cluster, topic: &str, partitions: &[i32]) -> Result<TopicPartitionList> {
        check_topic_name(topic)?;
        let all_at = |offset: Offset| BTreeMap::from_iter(partitions.iter().map(|partition| (*partition, offset)));
        let wanted = all_at(Offset::End);
        if matches!(self, Self::Last(_) | Self::Time(_)) {
            // This fails at once for a topic that does not exist, where a reader would keep asking.
            cluster.partitions(topic).await?;
        }
        let offsets = match *self {
            Self::Beginning => all_at(Offset::Beginning),
            Self::End => wanted,
            Self::Offset(offset) => all_at(Offset::Offset(offset)),
            Self::Last(count) => {
                with_reader(cluster, topic, &[COMMITTED], move |reader, topic| last(reader, topic, wanted, count))
                    .await?
            }
            Self::Time(time) => {
                let times = list(topic, all_at(Offset::Offset(Timestamp::from(time).to_millis().unwrap_or(0))))?;
                with_reader(cluster, topic, &[], move |reader, topic| at_times(reader, topic, times)).await?
            }
        };
        list(topic, offsets)
    }
}

/// Finds where the last `count` records of each partition start. It reads further back each round until it has enough.
fn last(
    reader: &mut RangeReader,
    topic: &str,
    mut starts: BTreeMap<i32, Offset>,
    count: u64,
) -> Result<BTreeMap<i32, Offset>> {
    if count == 0 {
        return Ok(starts);
    }
    let mut logs = reader.spans(topic, &Vec::from_iter(starts.keys().copied()))?;
    let mut reach = i64::try_from(count).unwrap_or(i64::MAX);
    while !logs.is_empty() {
        let ranges =
            BTreeMap::from_iter(logs.iter().map(|(number, log)| (*number, log.start.max(log.end - reach)..log.end)));
        let mut found = BTreeMap::<i32, VecDeque<i64>>::new();
        reader.read(topic, &ranges, |record| {
            let offsets = found.entry(record.partition()).or_default();
            offsets.push_front(record.offset());
            offsets.truncate(count as usize);
            ControlFlow::Continue(())
        })?;
        logs.retain(|number, log| {
            let enough = found.get(number).filter(|offsets| offsets.len() as u64 == count).and_then(VecDeque::back);
            starts.insert(*number, enough.map_or(Offset::Beginning, |offset| Offset::Offset(*offset)));
            enough.is_none() && ranges[number].start > log.start
        });
        reach = reach.saturating_mul(8);
    }
    Ok(starts)
}

fn at_times(reader: &RangeReader, topic: &str, times: TopicPartitionList) -> Result<BTreeMap<i32, Offset>> {
    let failed = |error| Error::kafka(format!("cannot read topic {topic}"), error);
    let found = reader.consumer().offsets_for_times(times, TIMEOUT).map_err(failed)?;
    let offsets = found.elements().into_iter().map(|it| it.error().map(|()| (it.partition(), it.offset())));
    offsets.collect::<Result<_, _>>().map_err(failed)
}

pub(super) fn list(topic: &str, offsets: BTreeMap<i32, Offset>) -> Result<TopicPartitionList> {
    let mut list = TopicPartitionList::new();
    for (partition, offset) in offsets {
        let added = list.add_partition(topic, partition).set_offset(offset);
        added.map_err(|_| Error::invalid(format!("{offset:?} is no place to start")))?;
    }
    Ok(list)
}
