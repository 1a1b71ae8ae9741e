//! Asking Kafka whether it still holds a record.
//!
//! Compaction moves no watermark, so the only way to find out is to fetch the offset again. A scan does that
//! with clients and a thread of its own, so that the consumer's position does not change. They are created when the
//! first object is found missing.

use std::collections::{BTreeMap, HashMap};
use std::ops::{ControlFlow, Range};
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rdkafka::{ClientConfig, Message, Timestamp};
use tokio::sync::oneshot;
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::Result;
use crate::consumer::record::Record;
use crate::kafka::context::SharedContext;
use crate::scan::{OffsetRanges, RangeReader};

const ANSWER_WITHIN: Duration = Duration::from_secs(30);
/// How long the result of one fetch is reused for neighbouring records. It is far below cleanup's `settle`.
const FRESH_FOR: Duration = Duration::from_secs(1);
/// How far a read goes past the last record asked about, because the next lookup is probably for the next record.
const OFFSETS_AHEAD: i64 = 1_000;
const BYTES_AHEAD: usize = 1 << 20;
/// Limits the wait for the client to end, because a request that no broker answers cannot be cancelled.
const END_WITHIN: Duration = Duration::from_secs(2);
const RETRY_PAUSE: Duration = Duration::from_millis(200);

/// Identifies a record. The timestamp tells it from another at the same offset after a truncation, or in a recreated
/// topic.
#[derive(Clone)]
pub(crate) struct RecordId {
    topic: Arc<str>,
    partition: i32,
    offset: i64,
    timestamp: Timestamp,
}

pub(crate) enum RecordStatus {
    Present,
    Gone { log_start: i64 },
}

pub(crate) struct Lookups {
    phase: Mutex<Phase>,
    /// Nothing is sent on this channel. It disconnects once there is no client, and there will be none.
    running: Mutex<mpsc::Receiver<()>>,
}

enum Phase {
    Unused(ClientConfig, SharedContext, mpsc::Sender<()>),
    Serving { lookups: mpsc::Sender<Lookup>, _cancels_reads: DropGuard },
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
    pub(crate) fn of(record: &Record) -> Self {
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
    pub(crate) fn new(config: ClientConfig, context: SharedContext) -> Self {
        let (sender, receiver) = mpsc::channel();
        Self { phase: Mutex::new(Phase::Unused(config, context, sender)), running: Mutex::new(receiver) }
    }

    /// Looks a record up. Returns `None` if Kafka does not answer in time.
    pub(crate) async fn ask(&self, record_id: RecordId) -> Option<RecordStatus> {
        let (answer, answered) = oneshot::channel();
        self.sender()?.send((record_id, answer)).ok()?;
        tokio::time::timeout(ANSWER_WITHIN, answered).await.ok()?.ok()
    }

    pub(crate) fn close(&self) {
        *self.phase.lock() = Phase::Closed;
    }

    /// Waits for the client to end after `close`. One that is still running when the process exits can crash in
    /// OpenSSL, which is shut down by then.
    pub(crate) fn join(&self) {
        _ = self.running.lock().recv_timeout(END_WITHIN);
    }

    fn sender(&self) -> Option<mpsc::Sender<Lookup>> {
        let mut phase = self.phase.lock();
        if let Phase::Unused(config, context, running) = &*phase {
            let (sender, requests) = mpsc::channel();
            let setup = (config.clone(), context.clone());
            let cancelled = CancellationToken::new();
            let guard = cancelled.clone().drop_guard();
            let running = running.clone();
            let run = move || {
                serve(&requests, setup, cancelled);
                drop(running);
            };
            thread::Builder::new().name("claim-check".into()).spawn(run).ok()?;
            *phase = Phase::Serving { lookups: sender, _cancels_reads: guard };
        }
        if let Phase::Serving { lookups, .. } = &*phase { Some(lookups.clone()) } else { None }
    }
}

fn serve(
    requests: &mpsc::Receiver<Lookup>,
    (config, context): (ClientConfig, SharedContext),
    cancelled: CancellationToken,
) {
    let settings = [
        // Use the consumer's group, which the ACLs let this user describe. This client never joins it or commits to it.
        ("group.id", config.get("group.id").unwrap_or("claim-check")),
        ("statistics.interval.ms", "0"),
        // Nobody would serve that queue, so this client would get no token.
        ("enable_sasl_queue", "false"),
        // Stop fetching while records are queued, because a fetch at the end of a log would delay the next request.
        ("queued.min.messages", "1"),
    ];
    let mut reader = match RangeReader::new((config.clone(), context), &settings, cancelled.clone()) {
        Ok(reader) => reader,
        Err(error) => return tracing::warn!(%error, "cannot ask Kafka about the records of missing objects"),
    };
    let mut waiting = Vec::new();
    let mut scans = ScansByTopic::new();
    while !cancelled.is_cancelled() {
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
        if let Err(error) = read(&mut reader, &topic, &mut lookups, scans) {
            tracing::debug!(%error, %topic, "cannot read the records of missing objects, and will try again");
            thread::sleep(RETRY_PAUSE);
        }
        waiting.append(&mut lookups);
    }
}

/// Reads each partition across the offsets asked about, and answers the lookups from what it finds.
fn read(
    reader: &mut RangeReader,
    topic: &str,
    lookups: &mut Vec<Lookup>,
    scans: &mut BTreeMap<i32, Scan>,
) -> Result<()> {
    let mut asked = OffsetRanges::new();
    for (RecordId { partition, offset, .. }, _) in &*lookups {
        let range = asked.entry(*partition).or_insert(*offset..offset + 1);
        *range = range.start.min(*offset)..range.end.max(offset + 1);
    }
    if asked.is_empty() {
        return Ok(());
    }
    let began = Instant::now();
    let partitions = Vec::from_iter(asked.keys().copied());
    let mut logs = reader.spans(topic, &partitions)?;
    // As with an EOF, an end that would cost a record is believed only the second time.
    if asked.iter().any(|(partition, offsets)| offsets.end > logs[partition].end) {
        thread::sleep(RETRY_PAUSE);
        logs = reader.spans(topic, &partitions)?;
    }

    let plan = |(partition, log): (i32, Range<i64>)| {
        let offsets = &asked[&partition];
        let end = if offsets.end <= log.start { log.start } else { log.end.min(offsets.end + OFFSETS_AHEAD) };
        (partition, Scan { began, read: log.start.max(offsets.start)..end, log, records: HashMap::new() })
    };
    let mut found = BTreeMap::from_iter(logs.into_iter().map(plan));
    let mut bytes_ahead = 0;
    reader.read(topic, &found.iter().map(|(partition, scan)| (*partition, scan.read.clone())).collect(), |record| {
        let scan = found.get_mut(&record.partition()).expect("only these partitions are read");
        scan.records.insert(record.offset(), record.timestamp());
        if record.offset() + 1 >= asked[&record.partition()].end {
            bytes_ahead += record.key_len() + record.payload_len();
            if bytes_ahead > BYTES_AHEAD {
                scan.read.end = record.offset() + 1;
                return ControlFlow::Break(());
            }
        }
        ControlFlow::Continue(())
    })?;
    scans.append(&mut found);
    answer(lookups, scans, true);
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
