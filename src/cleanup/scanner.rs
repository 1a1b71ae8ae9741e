//! Reading every record that a topic holds, or failing. It blocks, so it runs off the async threads.

use std::collections::HashMap;
use std::ops::Range;
use std::time::{Duration, Instant};

use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode as Code};
use rdkafka::message::BorrowedMessage;
use rdkafka::{Message, Offset, TopicPartitionList};
use tokio_util::sync::CancellationToken;

use super::cursor::{Cursor, Truncated};
use crate::kafka::cluster::TIMEOUT;
use crate::kafka::context::SharedContext;
use crate::{Cluster, Error, ErrorKind, Result};

/// How long a scan may get nowhere. It outlasts the election that follows a broker's crash.
const STALL_TIMEOUT: Duration = Duration::from_secs(30);
const TICK: Duration = Duration::from_millis(100);

/// These override the user's properties.
const SETTINGS: [(&str, &str); 11] = [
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
    // A scan never waits for new records, nor for a second once its queue has been full.
    ("fetch.min.bytes", "1"),
    ("fetch.wait.max.ms", "20"),
    ("fetch.queue.backoff.ms", "10"),
];

pub(super) struct Scanner {
    client: Client,
    /// By topic, then by partition.
    cursors: HashMap<String, Vec<Cursor>>,
    /// A partition that is overtaken may report an offset out of range, even once the next fetch has begun.
    explained_errors: usize,
}

/// Whether records went from the start of the log before they could be read.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Coverage {
    Whole,
    Overtaken,
}

struct Client {
    consumer: BaseConsumer<SharedContext>,
    cancelled: CancellationToken,
}

#[derive(PartialEq, Eq)]
enum Stop {
    /// Each partition is complete, or has run dry.
    Drained,
    /// Some partition was overtaken or truncated. rdkafka says neither which partition nor which of the two.
    OutOfRange,
}

impl Scanner {
    pub(super) fn new(cluster: &Cluster, cancelled: CancellationToken) -> Result<Self> {
        Ok(Self {
            client: Client { consumer: cluster.consumer(&SETTINGS)?, cancelled },
            cursors: HashMap::new(),
            explained_errors: 0,
        })
    }

    /// Visits a topic's records, from where the last call left off up to its present end offsets.
    ///
    /// It takes one topic at a time, because rdkafka names no topic when a partition runs dry.
    pub(super) fn read(
        &mut self,
        topic: &str,
        partitions: usize,
        mut visit: impl FnMut(&BorrowedMessage<'_>) -> Result<()>,
    ) -> Result<Coverage> {
        let cursors = self.cursors.entry(topic.to_owned()).or_default();
        let known = cursors.len();
        if partitions < known {
            return Err(truncated(topic));
        }
        cursors.resize_with(partitions, Cursor::default);
        let logs = self.client.logs(topic, partitions)?;
        cursors.iter_mut().zip(&logs).for_each(|(cursor, log)| cursor.aim_at(log.end));

        let mut overtaken = follow(topic, &mut cursors[..known], &logs)?;
        self.explained_errors += overtaken;
        // Nothing has been fetched for a new cursor, so it explains no error.
        overtaken += follow(topic, &mut cursors[known..], &logs[known..])?;
        while !cursors.iter().all(Cursor::is_complete) {
            let stop = self.client.fetch(topic, cursors, &mut visit)?;
            let moved = follow(topic, cursors, &self.client.logs(topic, partitions)?)?;
            let errors = usize::from(stop == Stop::OutOfRange);
            self.explained_errors =
                (self.explained_errors + moved).checked_sub(errors).ok_or_else(|| truncated(topic))?;
            overtaken += moved;
        }
        Ok(if overtaken > 0 { Coverage::Overtaken } else { Coverage::Whole })
    }
}

impl Client {
    /// The offsets that each partition spans.
    fn logs(&self, topic: &str, partitions: usize) -> Result<Vec<Range<i64>>> {
        let began = Instant::now();
        loop {
            self.check_cancelled()?;
            self.serve_events();
            let ask = |which| self.offsets(topic, partitions, which);
            match ask(Offset::Beginning).and_then(|starts| Ok((starts, ask(Offset::End)?))) {
                Ok((starts, ends)) => return Ok(starts.into_iter().zip(ends).map(|(start, end)| start..end).collect()),
                Err(error) if is_denied(&error) => return Err(failed(topic, error)),
                Err(error) if began.elapsed() >= STALL_TIMEOUT => {
                    let message = format!("cannot learn the end offsets of topic {topic}");
                    return Err(Error::caused_by(ErrorKind::Unavailable, message, error));
                }
                Err(_) => {
                    // The client does not look for new partitions by itself.
                    _ = self.consumer.fetch_metadata(Some(topic), TIMEOUT);
                    std::thread::sleep(TICK);
                }
            }
        }
    }

    /// Unlike `fetch_watermarks`, this asks each broker once, whatever the number of partitions.
    fn offsets(&self, topic: &str, partitions: usize, which: Offset) -> KafkaResult<Vec<i64>> {
        let answers = self.consumer.offsets_for_times(list(topic, (0..partitions).map(|p| (p, which)))?, TIMEOUT)?;
        let offset = |partition| {
            let answer = answers.find_partition(topic, partition as i32);
            match answer.map(|answer| answer.error().map(|()| answer.offset())).transpose()? {
                Some(Offset::Offset(offset)) => Ok(offset),
                _ => Err(KafkaError::OffsetFetch(Code::LeaderNotAvailable)),
            }
        };
        (0..partitions).map(offset).collect()
    }

    fn fetch(
        &self,
        topic: &str,
        cursors: &mut [Cursor],
        visit: &mut impl FnMut(&BorrowedMessage<'_>) -> Result<()>,
    ) -> Result<Stop> {
        let open = cursors.iter().enumerate().filter(|(_, cursor)| !cursor.is_complete());
        let open = list(topic, open.map(|(partition, cursor)| (partition, Offset::Offset(cursor.next))));
        self.serve_events();
        open.and_then(|open| self.consumer.assign(&open)).map_err(|error| failed(topic, error))?;
        let stop = self.drain(topic, cursors, visit)?;
        self.consumer.unassign().map_err(|error| failed(topic, error))?;
        Ok(stop)
    }

    fn drain(
        &self,
        topic: &str,
        cursors: &mut [Cursor],
        visit: &mut impl FnMut(&BorrowedMessage<'_>) -> Result<()>,
    ) -> Result<Stop> {
        let mut awaited: Vec<bool> = cursors.iter().map(|cursor| !cursor.is_complete()).collect();
        let (mut first_awaited, mut quiet_since) = (0, None);
        while let Some(further) = awaited[first_awaited..].iter().position(|awaited| *awaited) {
            first_awaited += further;
            self.check_cancelled()?;
            match self.consumer.poll(TICK) {
                Some(Ok(record)) => {
                    let partition = record.partition() as usize;
                    // Newer records wait for the next call: the time to visit them would pass for a stall.
                    if awaited[partition] {
                        visit(&record)?;
                        cursors[partition].next = record.offset() + 1;
                        (awaited[partition], quiet_since) = (!cursors[partition].is_complete(), None);
                        continue;
                    }
                }
                Some(Err(KafkaError::PartitionEOF(partition))) => {
                    if awaited.get_mut(partition as usize).is_some_and(std::mem::take) {
                        cursors[partition as usize].ran_dry();
                    }
                }
                Some(Err(KafkaError::MessageConsumption(Code::AutoOffsetReset))) => return Ok(Stop::OutOfRange),
                Some(Err(error)) if !is_harmless(&error) => return Err(failed(topic, error)),
                Some(Err(_)) | None => {}
            }
            if quiet_since.get_or_insert_with(Instant::now).elapsed() >= STALL_TIMEOUT {
                return Err(stalled(topic, first_awaited, &cursors[first_awaited]));
            }
        }
        Ok(Stop::Drained)
    }

    /// With nothing assigned: serves a token refresh, and drops the errors of an earlier assignment.
    fn serve_events(&self) {
        while self.consumer.poll(Duration::from_millis(1)).is_some() {}
    }

    fn check_cancelled(&self) -> Result<()> {
        if self.cancelled.is_cancelled() { Err(cancelled()) } else { Ok(()) }
    }
}

/// Ends a scan whose caller has gone. Nobody sees it.
pub(super) fn cancelled() -> Error {
    Error::new(ErrorKind::Closed, "the scan was cancelled")
}

/// How many cursors were overtaken.
fn follow(topic: &str, cursors: &mut [Cursor], logs: &[Range<i64>]) -> Result<usize> {
    let overtaken = cursors.iter_mut().zip(logs).map(|(cursor, log)| cursor.follow(log).map(usize::from));
    overtaken.sum::<Result<_, _>>().map_err(|Truncated| truncated(topic))
}

fn list(topic: &str, offsets: impl Iterator<Item = (usize, Offset)>) -> KafkaResult<TopicPartitionList> {
    let mut list = TopicPartitionList::new();
    for (partition, offset) in offsets {
        list.add_partition_offset(topic, partition as i32, offset)?;
    }
    Ok(list)
}

/// The client reconnects by itself, and needs no group. After other errors it may pass over a batch of records.
fn is_harmless(error: &KafkaError) -> bool {
    use Code::{AllBrokersDown, BrokerTransportFailure, GroupAuthorizationFailed, OperationTimedOut, Resolve};
    matches!(
        error.rdkafka_error_code(),
        Some(AllBrokersDown | BrokerTransportFailure | Resolve | OperationTimedOut | GroupAuthorizationFailed)
    )
}

fn is_denied(error: &KafkaError) -> bool {
    matches!(error.rdkafka_error_code(), Some(Code::TopicAuthorizationFailed | Code::Authentication))
}

fn failed(topic: &str, error: KafkaError) -> Error {
    let kind = if is_denied(&error) { ErrorKind::Denied } else { ErrorKind::Kafka };
    Error::caused_by(kind, format!("cannot read topic {topic}"), error)
}

pub(super) fn truncated(topic: &str) -> Error {
    Error::new(ErrorKind::Unavailable, format!("topic {topic} was truncated, or made anew, during the scan"))
}

fn stalled(topic: &str, partition: usize, Cursor { next, end, .. }: &Cursor) -> Error {
    let why = format!("it ends at offset {end}, and nothing past {next} came for {STALL_TIMEOUT:?}");
    Error::new(ErrorKind::Unavailable, format!("cannot read partition {partition} of topic {topic} to its end: {why}"))
}
