//! A scan's consumers, which read from given offsets and never commit.

use std::time::Duration;

use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode as Code};
use rdkafka::topic_partition_list::TopicPartitionListElem;
use rdkafka::{ClientConfig, Offset, TopicPartitionList};

use super::log::Span;
use crate::Result;
use crate::kafka::cluster::{TIMEOUT, inherit};
use crate::kafka::config::rejected;
use crate::kafka::context::SharedContext;
use crate::kafka::offsets::{OffsetAndEpoch, leader_epochs};

pub(crate) type ScanConsumer = BaseConsumer<SharedContext>;

/// These override the user's properties. `fetch.wait.max.ms` is left alone, because tiered storage needs that time for
/// a read.
const SETTINGS: [(&str, &str); 10] = [
    // librdkafka assigns nothing without a group. This one is never joined, and nothing is committed for it.
    ("group.id", "claim-check-scanner"),
    ("enable.auto.commit", "false"),
    ("enable.auto.offset.store", "false"),
    // An open transaction may yet commit, and would hide every record behind it.
    ("isolation.level", "read_uncommitted"),
    // Any other policy would skip records silently.
    ("auto.offset.reset", "error"),
    ("enable.partition.eof", "true"),
    // A follower's log can end before the leader's.
    ("client.rack", ""),
    ("receive.message.max.bytes", "2147483647"),
    // Do not wait for more records to arrive, or back off for a second after the queue has been full.
    ("fetch.min.bytes", "1"),
    ("fetch.queue.backoff.ms", "10"),
];

/// Creates a reader from `config`, overridden by `settings`. Its OAuth token is refreshed only while it is polled.
pub(super) fn create(config: &ClientConfig, context: SharedContext, settings: &[(&str, &str)]) -> Result<ScanConsumer> {
    let mut config = inherit(config);
    for &(name, value) in SETTINGS.iter().chain(settings) {
        // librdkafka accepts some properties under two names, and which of them wins is unpredictable.
        if name == "max.partition.fetch.bytes" {
            config.remove("fetch.message.max.bytes");
        }
        config.remove(&format!("topic.{name}")).set(name, value);
    }
    config.create_with_context(context).map_err(rejected)
}

/// Starts to fetch each partition from its offset.
pub(super) fn assign<'a>(reader: &ScanConsumer, from: impl Iterator<Item = (&'a str, i32, i64)>) -> KafkaResult<()> {
    serve_events(reader);
    reader.assign(&list(from.map(|(topic, partition, offset)| (topic, partition, Offset::Offset(offset))))?)
}

/// Fetches each partition's low and high watermarks. The reader must have nothing assigned.
///
/// Unlike `fetch_watermarks`, this asks each broker once for each end, whatever the number of partitions.
pub(super) fn spans(reader: &ScanConsumer, partitions: &[(&str, i32)]) -> KafkaResult<Vec<Span>> {
    serve_events(reader);
    let starts = offsets(reader, partitions, Offset::Beginning)?;
    let ends = offsets(reader, partitions, Offset::End)?;
    Ok(starts
        .into_iter()
        .zip(ends)
        .map(|(start, end)| Span { offsets: start.offset..end.offset, leader_epoch: end.leader_epoch })
        .collect())
}

/// Returns whether an error can be ignored, because the client reconnects by itself and needs no group. After any other
/// error, the client may skip a batch of records.
///
/// The credentials have worked before a scan begins. So a failure to authenticate comes from a token that has expired
/// or been replaced, and the next connection mends it.
pub(super) fn is_harmless(error: &KafkaError) -> bool {
    use Code::{
        AllBrokersDown, Authentication, BrokerTransportFailure, GroupAuthorizationFailed, OperationTimedOut, Resolve,
    };
    matches!(
        error.rdkafka_error_code(),
        Some(
            AllBrokersDown
                | Authentication
                | BrokerTransportFailure
                | Resolve
                | OperationTimedOut
                | GroupAuthorizationFailed
        )
    )
}

fn offsets(reader: &ScanConsumer, partitions: &[(&str, i32)], which: Offset) -> KafkaResult<Vec<OffsetAndEpoch>> {
    let asked = list(partitions.iter().map(|&(topic, partition)| (topic, partition, which)))?;
    let answers = reader.offsets_for_times(asked, TIMEOUT)?;
    // The answers are written into the list that was asked, so they keep its order.
    let offset =
        |(answer, leader_epoch): (TopicPartitionListElem<'_>, _)| match answer.error().map(|()| answer.offset())? {
            Offset::Offset(offset) => Ok(OffsetAndEpoch { offset, leader_epoch }),
            _ => Err(KafkaError::OffsetFetch(Code::LeaderNotAvailable)),
        };
    answers.elements().into_iter().zip(leader_epochs(&answers)).map(offset).collect()
}

/// Serves a pending token refresh, and discards the errors of an earlier assignment. Nothing may be assigned.
fn serve_events(reader: &ScanConsumer) {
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
