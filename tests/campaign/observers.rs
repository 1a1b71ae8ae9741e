//! Plain clients that record what the brokers hold while a run goes on.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::{Offset, TopicPartitionList};

use crate::history::{At, Entry, Event, Log, Recorder, now};
use crate::servers::kafka;
use crate::spec::Spec;
use crate::survey::{partitions, try_scan};
use crate::topics::{Group, Topic};

/// Records each change of a group's offsets on a durable topic, until it is dropped.
pub struct Commits(Arc<Mutex<BTreeMap<(Group, i32), i64>>>);

impl Commits {
    pub fn watch(spec: &Spec, recorder: &Recorder) -> Self {
        let latest = Arc::<Mutex<BTreeMap<_, _>>>::default();
        for group in Group::all().filter(|group| group.topic().is_durable()) {
            let mut config = kafka::direct();
            config.set("group.id", spec.group_id(group)).set("isolation.level", "read_uncommitted");
            let client: BaseConsumer = config.create().unwrap();
            let partitions = partitions(spec, group.topic(), Offset::Invalid);
            let (watched, recorder) = (Arc::downgrade(&latest), recorder.clone());
            std::thread::spawn(move || {
                while let Some(latest) = watched.upgrade() {
                    let committed = client.committed_offsets(partitions.clone(), Duration::from_secs(1));
                    for element in committed.iter().flat_map(TopicPartitionList::elements) {
                        if let Offset::Offset(offset) = element.offset()
                            && latest.lock().insert((group, element.partition()), offset) != Some(offset)
                        {
                            recorder.record(Event::Committed(group, At(element.partition(), offset)));
                        }
                    }
                    std::thread::sleep(Duration::from_millis(300));
                }
            });
        }
        Self(latest)
    }

    pub fn covers(&self, group: Group, log: &Log) -> bool {
        let latest = self.0.lock();
        log.keys().all(|At(partition, offset)| latest.get(&(group, *partition)).is_some_and(|next| next > offset))
    }
}

/// Scans the topics that lose records, in turn and for ever. That shows the checker what Kafka still held, and when.
pub async fn take_snapshots(spec: Spec, recorder: Recorder) {
    for topic in Topic::ALL.into_iter().filter(|topic| !topic.is_durable()).cycle() {
        let micros = now();
        if let Some(scan) = try_scan(&spec, topic, "read_committed").await {
            let event = Event::Snapshot(topic, scan.log.into_iter().collect());
            recorder.write(&Entry { micros, process: spec.process, event });
        }
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
}
