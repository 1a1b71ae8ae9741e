//! What the library's members and the plain ones share: their settings, and their ways around librdkafka's gaps.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};

use rdkafka::config::RDKafkaLogLevel;
use rdkafka::consumer::{BaseConsumer, ConsumerContext, Rebalance};
use rdkafka::{ClientConfig, ClientContext, Offset, TopicPartitionList};
use tokio::sync::Notify;

use crate::history::{Event, Recorder};
use crate::spec::Spec;
use crate::topics::{Group, Topic};

pub struct Watcher {
    recorder: Recorder,
    pub was_revoked: AtomicBool,
    /// For a KIP-848 member. librdkafka never asks again for an assignment whose reply timed out, so it must rejoin.
    missed_a_reply: Option<Notify>,
}

impl Watcher {
    pub fn new(spec: &Spec, group: Group, recorder: &Recorder) -> Self {
        let missed_a_reply = (spec.assignor(group).is_none() && !joins_no_group(group)).then(Notify::new);
        Self { recorder: recorder.clone(), was_revoked: false.into(), missed_a_reply }
    }

    pub async fn must_rejoin(&self) {
        match &self.missed_a_reply {
            Some(missed) => missed.notified().await,
            None => std::future::pending().await,
        }
    }
}

impl ClientContext for Watcher {
    fn log(&self, _: RDKafkaLogLevel, facility: &str, line: &str) {
        eprintln!("{facility}: {line}");
        if facility == "REQTMOUT" && line.contains("GroupCoordinator") {
            self.missed_a_reply.iter().for_each(Notify::notify_one);
        }
    }
}

impl ConsumerContext for Watcher {
    fn pre_rebalance(&self, _: &BaseConsumer<Self>, rebalance: &Rebalance<'_>) {
        match rebalance {
            Rebalance::Assign(list) => {
                list.elements().iter().for_each(|new| self.recorder.record(Event::Restarted(new.partition())))
            }
            _ => self.was_revoked.store(true, Ordering::Relaxed),
        }
    }
}

/// A rebalance would start these afresh, and hide what the campaign looks for.
pub fn joins_no_group(group: Group) -> bool {
    matches!(group, Group::Of(Topic::Mixed | Topic::Recreated | Topic::Unclean) | Group::Plain)
}

pub fn config(spec: &Spec, group: Group) -> ClientConfig {
    let mut config = ClientConfig::new();
    config.extend(spec.member_properties(group).into_iter().map(|(name, value)| (name.to_owned(), value)));
    spec.assignor(group).map(|name| config.set("partition.assignment.strategy", name));
    config.set("enable.auto.offset.store", (group != Group::Concurrent).to_string());
    config.set("enable.auto.commit", (group != Group::Pipeline).to_string());
    // Fewer and larger fetches leave the processors to the faults.
    config.set("fetch.wait.max.ms", "200").set("fetch.min.bytes", "100000");
    config.set_log_level(RDKafkaLogLevel::Warning);
    config
}

/// librdkafka can lose a new partition's offset while a transaction holds it open, and start from the beginning.
pub fn repeats(committed: &TopicPartitionList, starts: &BTreeMap<i32, i64>) -> bool {
    let is_ahead = |next: Offset, start: &i64| next.to_raw() > Some(*start);
    committed.elements().iter().any(|of| starts.get(&of.partition()).is_some_and(|at| is_ahead(of.offset(), at)))
}

/// The seeks back to the group's offsets. A partition may have been with another member since the batch began.
pub fn rewinds(position: &TopicPartitionList, committed: &TopicPartitionList) -> Vec<(i32, Offset)> {
    let mut seeks = Vec::new();
    for committed in committed.elements() {
        let (topic, partition) = (committed.topic(), committed.partition());
        if position.find_partition(topic, partition).is_some_and(|now| now.offset() != Offset::Invalid) {
            let offset = if committed.offset() == Offset::Invalid { Offset::Beginning } else { committed.offset() };
            seeks.push((partition, offset));
        }
    }
    seeks
}
