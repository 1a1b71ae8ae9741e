//! Asking Kafka whether it still holds a record.
//!
//! Compaction moves no watermark, so the only way to find out is to fetch the offset again. A second client does that
//! on its own thread, so that the consumer's position does not change. The client and the thread are created when the
//! first object is found missing.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rdkafka::consumer::Consumer;
use rdkafka::error::{KafkaError, KafkaResult};
use rdkafka::{ClientConfig, Message, Timestamp};
use tokio::sync::oneshot;

use super::record::Record;
use crate::kafka::context::SharedContext;
use crate::kafka::reader::{self, Reader};

const ANSWER_WITHIN: Duration = Duration::from_secs(30);
/// How long the result of one fetch is reused for neighbouring records. It is far below cleanup's `settle`.
const FRESH_FOR: Duration = Duration::from_secs(1);
const TICK: Duration = Duration::from_millis(1);
/// Limits the wait for the client to end, because a request that no broker answers cannot be cancelled.
const END_WITHIN: Duration = Duration::from_secs(2);
const RETRY_PAUSE: Duration = Duration::from_millis(200);

/// Identifies a record. The timestamp tells it from another at the same offset after a truncation, or in a recreated
/// topic.
#[derive(Clone)]
pub(super) struct RecordId {
    topic: Arc<str>,
    partition: i32,
    offset: i64,
    timestamp: Timestamp,
}

pub(super) enum RecordStatus {
    Present,
    Gone { log_start: i64 },
}

pub(super) struct Lookups {
    phase: Mutex<Phase>,
    /// Nothing is sent on this channel. It disconnects once there is no client, and there will be none.
    running: Mutex<mpsc::Receiver<()>>,
}

enum Phase {
    Unused(ClientConfig, SharedContext, mpsc::Sender<()>),
    Serving(mpsc::Sender<Lookup>),
    Closed,
}

type ScansByTopic = BTreeMap<Arc<str>, BTreeMap<i32, Scan>>;

type Lookup = (RecordId, oneshot::Sender<RecordStatus>);

/// What one read of a partition found.
struct Scan {
    began: Instant,
    log: Range<i64>,
    /// The offsets that have been read, and the records at them.
    read: Range<i64>,
    records: HashMap<i64, Timestamp>,
}

impl RecordId {
    pub(super) fn of(record: &Record) -> Self {
        let Record { topic, partition, offset, timestamp, .. } = record;
        Self { topic: topic.clone(), partition: *partition, offset: *offset, timestamp: *timestamp }
    }
}

impl std::fmt::Display for RecordId {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} [{}] at offset {}", self.topic.escape_debug(), self.partition, self.offset)
    }
}

impl Lookups {
    pub(super) fn new(config: ClientConfig, context: SharedContext) -> Self {
        let (sender, receiver) = mpsc::channel();
        Self { phase: Mutex::new(Phase::Unused(config, context, sender)), running: Mutex::new(receiver) }
    }

    /// Looks a record up. Returns `None` if Kafka does not answer in time.
    pub(super) async fn ask(&self, record_id: RecordId) -> Option<RecordStatus> {
        let (answer, answered) = oneshot::channel();
        self.sender()?.send((record_id, answer)).ok()?;
        tokio::time::timeout(ANSWER_WITHIN, answered).await.ok()?.ok()
    }

    pub(super) fn close(&self) {
        *self.phase.lock() = Phase::Closed;
    }

    /// Waits for the client to end after `close`. One that is still running when the process exits can crash in
    /// OpenSSL, which is shut down by then.
    pub(super) fn join(&self) {
        _ = self.running.lock().recv_timeout(END_WITHIN);
    }

    fn sender(&self) -> Option<mpsc::Sender<Lookup>> {
        let mut phase = self.phase.lock();
        if let Phase::Unused(config, context, running) = &*phase {
            let (sender, requests) = mpsc::channel();
            let config = config.clone();
            let context = context.clone();
            let running = running.clone();
            let run = move || {
                serve(&requests, &config, context);
                drop(running);
            };
            thread::Builder::new().name("claim-check".into()).spawn(run).ok()?;
            *phase = Phase::Serving(sender);
        }
        if let Phase::Serving(sender) = &*phase { Some(sender.clone()) } else { None }
    }
}

fn serve(requests: &mpsc::Receiver<Lookup>, config: &ClientConfig, context: SharedContext) {
    let settings = [
        // Use the consumer's group, which the ACLs let this user describe. This client never joins it or commits to it.
        ("group.id", config.get("group.id").unwrap_or("claim-check")),
        ("statistics.interval.ms", "0"),
        // Stop fetching while records are queued, because a fetch at the end of a log would delay the next request.
        ("queued.min.messages", "1"),
    ];
    let client = match reader::create(config, context, &settings) {
        Ok(client) => client,
        Err(error) => return tracing::warn!(%error, "cannot ask Kafka about the records of missing objects"),
    };
    let mut waiting = Vec::new();
    let mut scans = ScansByTopic::new();
    loop {
        if waiting.is_empty() {
            let Ok(first) = requests.recv() else { return };
            waiting.push(first);
        }
        waiting.extend(requests.try_iter());
        waiting.retain(|(_, answer)| !answer.is_closed());

        // Read one topic at a time, because rdkafka's `PartitionEOF` does not name the topic.
        let Some(topic) = waiting.first().map(|(record_id, _)| record_id.topic.clone()) else { continue };
        let mut lookups: Vec<_> = waiting.extract_if(.., |(record_id, _)| record_id.topic == topic).collect();
        scans.retain(|_, scans| scans.values().all(|scan| scan.began.elapsed() < FRESH_FOR));
        let scans = scans.entry(topic.clone()).or_default();
        answer(&mut lookups, scans, false);
        if let Err(error) = read(&client, &topic, &mut lookups, scans) {
            tracing::debug!(%error, %topic, "cannot read the records of missing objects, and will try again");
            thread::sleep(RETRY_PAUSE);
        }
        waiting.append(&mut lookups);
    }
}

/// Reads each partition from the lowest offset asked about, and answers the lookups from what it finds.
fn read(client: &Reader, topic: &str, lookups: &mut Vec<Lookup>, scans: &mut BTreeMap<i32, Scan>) -> KafkaResult<()> {
    let mut lowest = BTreeMap::new();
    for (RecordId { partition, offset, .. }, _) in &*lookups {
        lowest.entry(*partition).and_modify(|lowest: &mut i64| *lowest = (*offset).min(*lowest)).or_insert(*offset);
    }
    if lowest.is_empty() {
        return Ok(());
    }
    let began = Instant::now();
    let partitions = Vec::from_iter(lowest.keys().map(|partition| (topic, *partition)));
    for (log, (partition, offset)) in reader::spans(client, &partitions)?.into_iter().zip(&lowest) {
        let from = log.start.max(*offset);
        scans.insert(*partition, Scan { began, log, read: from..from, records: HashMap::new() });
    }
    answer(lookups, scans, true);
    lowest.retain(|partition, _| lookups.iter().any(|(record_id, _)| record_id.partition == *partition));

    reader::assign(client, lowest.keys().map(|partition| (topic, *partition, scans[partition].read.start)))?;
    let fetched = fetch(client, lookups, scans);
    client.unassign().and(fetched)
}

fn fetch(client: &Reader, lookups: &mut Vec<Lookup>, scans: &mut BTreeMap<i32, Scan>) -> KafkaResult<()> {
    while lookups.iter().any(|(_, answer)| !answer.is_closed()) {
        thread::sleep(TICK);
        // Take everything that has arrived, because the next lookup is probably for the next record.
        while let Some(event) = client.poll(Duration::ZERO) {
            match event {
                Ok(record) => scans.get_mut(&record.partition()).into_iter().for_each(|scan| {
                    scan.records.insert(record.offset(), record.timestamp());
                    scan.read.end = record.offset() + 1;
                }),
                Err(KafkaError::PartitionEOF(partition)) => {
                    scans
                        .get_mut(&partition)
                        .into_iter()
                        .for_each(|scan| scan.read.end = scan.read.end.max(scan.log.end));
                }
                Err(error) if reader::is_harmless(&error) => {}
                Err(error) => return Err(error),
            }
        }
        answer(lookups, scans, true);
    }
    Ok(())
}

/// Answers the lookups that `scans` can decide. Only a scan that began after a lookup (`is_newer`) can prove that the
/// log was truncated.
fn answer(lookups: &mut Vec<Lookup>, scans: &BTreeMap<i32, Scan>, is_newer: bool) {
    let find = |RecordId { partition, offset, timestamp, .. }: &RecordId| {
        let scan = scans.get(partition)?;
        let is_gone = match scan.records.get(offset) {
            Some(found) if found == timestamp => return Some(RecordStatus::Present),
            Some(_) => is_newer,
            None => *offset < scan.log.start || scan.read.contains(offset) || (is_newer && *offset >= scan.log.end),
        };
        is_gone.then_some(RecordStatus::Gone { log_start: scan.log.start })
    };
    for (record_id, sender) in std::mem::take(lookups) {
        match find(&record_id) {
            Some(answer) => _ = sender.send(answer),
            None => lookups.push((record_id, sender)),
        }
    }
}
