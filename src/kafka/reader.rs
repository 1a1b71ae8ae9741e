//! Consumers of this crate's own, which read at given offsets and change nothing.

use std::ops::Range;
use std::time::Duration;

use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode as Code};
use rdkafka::{ClientConfig, Offset, TopicPartitionList};

use super::cluster::{TIMEOUT, inherit};
use super::config::rejected;
use super::context::SharedContext;
use crate::Result;

pub(crate) type Reader = BaseConsumer<SharedContext>;

/// These override the user's properties. `fetch.wait.max.ms` is not one: tiered storage needs that time for a read.
const SETTINGS: [(&str, &str); 10] = [
    // librdkafka assigns nothing without a group. This one is never joined, and nothing is committed for it.
    ("group.id", "claim-check-scanner"),
    ("enable.auto.commit", "false"),
    ("enable.auto.offset.store", "false"),
    // An open transaction may yet commit, and would hide every record behind it.
    ("isolation.level", "read_uncommitted"),
    // Any other policy passes over records in silence.
    ("auto.offset.reset", "error"),
    ("enable.partition.eof", "true"),
    // A follower's log can end before the leader's.
    ("client.rack", ""),
    ("receive.message.max.bytes", "2147483647"),
    // It never waits for more records, nor for a second once its queue has been full.
    ("fetch.min.bytes", "1"),
    ("fetch.queue.backoff.ms", "10"),
];

/// It signs in as `config` says, with `settings` on top. Whoever polls it serves its token refreshes.
pub(crate) fn create(config: &ClientConfig, context: SharedContext, settings: &[(&str, &str)]) -> Result<Reader> {
    let mut config = inherit(config);
    for &(name, value) in SETTINGS.iter().chain(settings) {
        // librdkafka takes some properties under two names, and which one wins is chance.
        if name == "max.partition.fetch.bytes" {
            config.remove("fetch.message.max.bytes");
        }
        config.remove(&format!("topic.{name}")).set(name, value);
    }
    config.create_with_context(context).map_err(rejected)
}

/// Starts to fetch each partition from its offset.
pub(crate) fn assign<'a>(reader: &Reader, from: impl Iterator<Item = (&'a str, i32, i64)>) -> KafkaResult<()> {
    serve_events(reader);
    reader.assign(&list(from.map(|(topic, partition, offset)| (topic, partition, Offset::Offset(offset))))?)
}

/// The offsets that each partition spans, with nothing assigned.
///
/// Unlike `fetch_watermarks`, this asks each broker once for each end, whatever the number of partitions.
pub(crate) fn spans(reader: &Reader, partitions: &[(&str, i32)]) -> KafkaResult<Vec<Range<i64>>> {
    serve_events(reader);
    let (starts, ends) = (offsets(reader, partitions, Offset::Beginning)?, offsets(reader, partitions, Offset::End)?);
    Ok(starts.into_iter().zip(ends).map(|(start, end)| start..end).collect())
}

/// The client reconnects by itself, and needs no group. After other errors it may pass over a batch of records.
pub(crate) fn is_harmless(error: &KafkaError) -> bool {
    use Code::{AllBrokersDown, BrokerTransportFailure, GroupAuthorizationFailed, OperationTimedOut, Resolve};
    matches!(
        error.rdkafka_error_code(),
        Some(AllBrokersDown | BrokerTransportFailure | Resolve | OperationTimedOut | GroupAuthorizationFailed)
    )
}

fn offsets(reader: &Reader, partitions: &[(&str, i32)], which: Offset) -> KafkaResult<Vec<i64>> {
    let asked = list(partitions.iter().map(|&(topic, partition)| (topic, partition, which)))?;
    let answers = reader.offsets_for_times(asked, TIMEOUT)?;
    let offset = |&(topic, partition): &(&str, i32)| {
        let answer = answers.find_partition(topic, partition);
        match answer.map(|answer| answer.error().map(|()| answer.offset())).transpose()? {
            Some(Offset::Offset(offset)) => Ok(offset),
            _ => Err(KafkaError::OffsetFetch(Code::LeaderNotAvailable)),
        }
    };
    partitions.iter().map(offset).collect()
}

/// With nothing assigned: serves a token refresh, and drops the errors of an earlier assignment.
fn serve_events(reader: &Reader) {
    while reader.poll(Duration::from_millis(1)).is_some() {}
}

fn list<'a>(offsets: impl Iterator<Item = (&'a str, i32, Offset)>) -> KafkaResult<TopicPartitionList> {
    let mut list = TopicPartitionList::new();
    for (topic, partition, offset) in offsets {
        // `add_partition_offset` would search the list each time.
        list.add_partition(topic, partition).set_offset(offset)?;
    }
    Ok(list)
}
