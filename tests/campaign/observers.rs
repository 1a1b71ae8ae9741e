//! Plain clients that record what the brokers hold while a run goes on.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::JoinHandle;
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
pub struct Commits {
    latest: Arc<Mutex<BTreeMap<(Group, i32), i64>>>,
    is_stopped: Arc<AtomicBool>,
    watchers: Vec<JoinHandle<()>>,
}

impl Commits {
    pub fn watch(spec: &Spec, recorder: &Recorder) -> Self {
        let mut commits = Self { latest: Arc::default(), is_stopped: Arc::default(), watchers: Vec::new() };
        for group in Group::all().filter(|group| group.topic().is_durable()) {
            let mut config = kafka::direct();
            config.set("group.id", spec.group_id(group)).set("isolation.level", "read_uncommitted");
            let client: BaseConsumer = config.create().unwrap();
            let partitions = partitions(spec, group.topic(), Offset::Invalid);
            let (latest, is_stopped, recorder) = (commits.latest.clone(), commits.is_stopped.clone(), recorder.clone());
            commits.watchers.push(std::thread::spawn(move || {
                while !is_stopped.load(Ordering::Relaxed) {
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
            }));
        }
        commits
    }

    pub fn covers(&self, group: Group, log: &Log) -> bool {
        let latest = self.latest.lock();
        log.keys().all(|At(partition, offset)| latest.get(&(group, *partition)).is_some_and(|next| next > offset))
    }
}

impl Drop for Commits {
    /// A client that is still running when the process exits can crash in OpenSSL, which is shut down by then.
    fn drop(&mut self) {
        self.is_stopped.store(true, Ordering::Relaxed);
        self.watchers.drain(..).for_each(|watcher| watcher.join().unwrap());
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
