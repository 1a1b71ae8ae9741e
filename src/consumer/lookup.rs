//! Asking Kafka whether it still holds a record.
//!
//! Compaction moves no watermark, so only reading the offset again shows it. A second client does that, on a thread of
//! its own, and the consumer's stays where it is. Both are made when the first object is found missing.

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
/// How long one read answers for the records around the one asked about. It is far below cleanup's `settle`.
const FRESH_FOR: Duration = Duration::from_secs(1);
const TICK: Duration = Duration::from_millis(1);
const RETRY_PAUSE: Duration = Duration::from_millis(200);

/// Which record is meant. Its timestamp tells it from another at that offset, in a log that was truncated or made anew.
#[derive(Clone)]
pub(super) struct Question {
    topic: Arc<str>,
    partition: i32,
    offset: i64,
    timestamp: Timestamp,
}

pub(super) enum Answer {
    Held,
    Gone { log_start: i64 },
}

pub(super) struct Lookups(Mutex<Phase>);

enum Phase {
    Unused(ClientConfig, SharedContext),
    Serving(mpsc::Sender<Asked>),
    Closed,
}

type Asked = (Question, oneshot::Sender<Answer>);

/// What one read of a partition found.
struct Run {
    began: Instant,
    log: Range<i64>,
    /// The offsets that have been read, and the records at them.
    read: Range<i64>,
    records: HashMap<i64, Timestamp>,
}

impl Question {
    pub(super) fn about(record: &Record) -> Self {
        let Record { topic, partition, offset, timestamp, .. } = record;
        Self { topic: topic.clone(), partition: *partition, offset: *offset, timestamp: *timestamp }
    }
}

impl std::fmt::Display for Question {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} [{}] at offset {}", self.topic.escape_debug(), self.partition, self.offset)
    }
}

impl Lookups {
    pub(super) fn new(config: ClientConfig, context: SharedContext) -> Self {
        Self(Mutex::new(Phase::Unused(config, context)))
    }

    /// `None` if Kafka does not tell in time.
    pub(super) async fn ask(&self, question: Question) -> Option<Answer> {
        let (answer, answered) = oneshot::channel();
        self.sender()?.send((question, answer)).ok()?;
        tokio::time::timeout(ANSWER_WITHIN, answered).await.ok()?.ok()
    }

    pub(super) fn close(&self) {
        *self.0.lock() = Phase::Closed;
    }

    fn sender(&self) -> Option<mpsc::Sender<Asked>> {
        let mut phase = self.0.lock();
        if let Phase::Unused(config, context) = &*phase {
            let ((sender, questions), config, context) = (mpsc::channel(), config.clone(), context.clone());
            thread::Builder::new()
                .name("claim-check".into())
                .spawn(move || serve(&questions, &config, context))
                .ok()?;
            *phase = Phase::Serving(sender);
        }
        if let Phase::Serving(sender) = &*phase { Some(sender.clone()) } else { None }
    }
}

fn serve(questions: &mpsc::Receiver<Asked>, config: &ClientConfig, context: SharedContext) {
    let settings = [
        // The user may describe that group. It is neither joined nor committed to.
        ("group.id", config.get("group.id").unwrap_or("claim-check")),
        ("statistics.interval.ms", "0"),
        // It fetches no more while records wait. A fetch at the end of a log would hold up the next request.
        ("queued.min.messages", "1"),
    ];
    let client = match reader::create(config, context, &settings) {
        Ok(client) => client,
        Err(error) => return tracing::warn!(%error, "cannot ask Kafka about the records of missing objects"),
    };
    let (mut waiting, mut runs) = (Vec::new(), BTreeMap::<Arc<str>, BTreeMap<i32, Run>>::new());
    loop {
        if waiting.is_empty() {
            let Ok(first) = questions.recv() else { return };
            waiting.push(first);
        }
        waiting.extend(questions.try_iter());
        waiting.retain(|(_, answer)| !answer.is_closed());

        // One topic at a time, because rdkafka names no topic at the end of a partition.
        let Some(topic) = waiting.first().map(|(question, _)| question.topic.clone()) else { continue };
        let mut asked: Vec<_> = waiting.extract_if(.., |(question, _)| question.topic == topic).collect();
        runs.retain(|_, runs| runs.values().all(|run| run.began.elapsed() < FRESH_FOR));
        let runs = runs.entry(topic.clone()).or_default();
        answer(&mut asked, runs, false);
        if let Err(error) = read(&client, &topic, &mut asked, runs) {
            tracing::debug!(%error, %topic, "cannot read the records of missing objects, and will try again");
            thread::sleep(RETRY_PAUSE);
        }
        waiting.append(&mut asked);
    }
}

/// Reads each partition on from its lowest offset in question, and answers what that shows.
fn read(client: &Reader, topic: &str, asked: &mut Vec<Asked>, runs: &mut BTreeMap<i32, Run>) -> KafkaResult<()> {
    let mut lowest = BTreeMap::new();
    for (Question { partition, offset, .. }, _) in &*asked {
        lowest.entry(*partition).and_modify(|lowest: &mut i64| *lowest = (*offset).min(*lowest)).or_insert(*offset);
    }
    if lowest.is_empty() {
        return Ok(());
    }
    let (began, partitions) = (Instant::now(), Vec::from_iter(lowest.keys().map(|partition| (topic, *partition))));
    for (log, (partition, offset)) in reader::spans(client, &partitions)?.into_iter().zip(&lowest) {
        let from = log.start.max(*offset);
        runs.insert(*partition, Run { began, log, read: from..from, records: HashMap::new() });
    }
    answer(asked, runs, true);
    lowest.retain(|partition, _| asked.iter().any(|(question, _)| question.partition == *partition));

    reader::assign(client, lowest.keys().map(|partition| (topic, *partition, runs[partition].read.start)))?;
    let fetched = fetch(client, asked, runs);
    client.unassign().and(fetched)
}

fn fetch(client: &Reader, asked: &mut Vec<Asked>, runs: &mut BTreeMap<i32, Run>) -> KafkaResult<()> {
    while asked.iter().any(|(_, answer)| !answer.is_closed()) {
        thread::sleep(TICK);
        // All that has come is taken, since the next question is likely about the next record.
        while let Some(event) = client.poll(Duration::ZERO) {
            match event {
                Ok(record) => runs.get_mut(&record.partition()).into_iter().for_each(|run| {
                    run.records.insert(record.offset(), record.timestamp());
                    run.read.end = record.offset() + 1;
                }),
                Err(KafkaError::PartitionEOF(partition)) => {
                    runs.get_mut(&partition).into_iter().for_each(|run| run.read.end = run.read.end.max(run.log.end));
                }
                Err(error) if reader::is_harmless(&error) => {}
                Err(error) => return Err(error),
            }
        }
        answer(asked, runs, true);
    }
    Ok(())
}

/// Only a run that began after a question was asked can show that the log has gone back.
fn answer(asked: &mut Vec<Asked>, runs: &BTreeMap<i32, Run>, is_newer: bool) {
    let find = |Question { partition, offset, timestamp, .. }: &Question| {
        let run = runs.get(partition)?;
        let is_gone = match run.records.get(offset) {
            Some(found) if found == timestamp => return Some(Answer::Held),
            Some(_) => is_newer,
            None => *offset < run.log.start || run.read.contains(offset) || (is_newer && *offset >= run.log.end),
        };
        is_gone.then_some(Answer::Gone { log_start: run.log.start })
    };
    for (question, sender) in std::mem::take(asked) {
        match find(&question) {
            Some(answer) => _ = sender.send(answer),
            None => asked.push((question, sender)),
        }
    }
}
