//! Reads every record of some topics, and detects records that were deleted before they were read.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::{ControlFlow, Range};
use std::time::Duration;

use rdkafka::Message;

use super::cursor::{Cursor, Truncated};
use super::log::{Catalog, Event, Log, Position, Span};
use crate::kafka::topics::Description;
use crate::{Error, ErrorKind, Result};

/// How long a scan may make no progress. It is longer than the leader election after a broker crashes.
pub(crate) const STALL_TIMEOUT: Duration = Duration::from_secs(30);
/// When several topics are read together and some partition has reached EOF, the fetch ends after this long without a
/// record.
const QUIET_TIMEOUT: Duration = Duration::from_millis(300);
/// A partition that stops within this many offsets of its end is probed for transaction markers.
const MAX_TRAILING_MARKERS: i64 = 4;

pub(crate) struct Scanner<L> {
    pub(crate) log: L,
    /// The topics seen so far. Each must stay readable, because a topic that is denied looks the same as a deleted one.
    pub(crate) topics: BTreeMap<String, Topic>,
    /// The topics that could not be read completely. They are not read again.
    pub(crate) failures: BTreeMap<String, Error>,
    /// How many "offset out of range" errors are still expected. A partition whose log start offset has passed its
    /// cursor may report one, even after the next fetch has begun.
    explained_errors: usize,
    /// Whether to read a partition again when its leader changes. Its records are then visited twice.
    pub(crate) rereads: bool,
    gaps: Gaps,
}

pub(crate) struct Topic {
    pub(crate) id: u128,
    pub(crate) records: u64,
    cursors: BTreeMap<i32, Cursor>,
}

/// The offsets at which this pass found no record.
#[derive(Default)]
struct Gaps {
    /// The offsets to probe, since each may hold a transaction marker.
    to_probe: Vec<Position>,
    max_probes: usize,
    /// The topics in which a record may have been deleted before it was read.
    lossy_topics: BTreeSet<String>,
}

#[derive(PartialEq, Eq)]
enum Stop {
    /// Every partition has reached its end offset or EOF.
    Drained,
    OutOfRange,
    TopicFailed,
}

/// Reading whole topics, again and again.
impl<L: Log + Catalog> Scanner<L> {
    /// Visits the records of `wanted` and of the topics read before, from where the last pass left off up to their
    /// present end offsets. An error from `visit` fails the record's topic.
    ///
    /// Returns the topics in which a record may have been deleted before it was read. It probes up to `max_probes`
    /// offsets that had no record, to rule out those that hold a transaction marker.
    pub(crate) fn pass(
        &mut self,
        wanted: &BTreeSet<String>,
        may_be_absent: &BTreeSet<String>,
        max_probes: usize,
        mut visit: impl FnMut(&L::Record<'_>) -> Result<()>,
    ) -> Result<BTreeSet<String>> {
        self.gaps = Gaps { max_probes, ..Gaps::default() };
        let partitions = self.describe(wanted, may_be_absent)?;
        self.update_end_offsets(&partitions);

        self.read_to_ends(&mut |record| visit(record).map(ControlFlow::Continue))?;

        // Check the topic ids again. Offsets do not reveal a recreated topic once its log is as long as the old one.
        self.describe(&BTreeSet::new(), may_be_absent)?;
        let Gaps { to_probe, mut lossy_topics, .. } = std::mem::take(&mut self.gaps);
        for gap in to_probe {
            if !lossy_topics.contains(&gap.topic) && !self.log.is_transaction_marker(&gap) {
                lossy_topics.insert(gap.topic);
            }
        }
        lossy_topics.retain(|topic| !self.failures.contains_key(topic));
        Ok(lossy_topics)
    }

    /// Forgets those of these failed topics that have been deleted or recreated, and returns them. The next pass takes
    /// them as new.
    pub(crate) fn forget_replaced(&mut self, failed: &[String]) -> Result<Vec<String>> {
        let mut replaced = Vec::new();
        for (now, name) in self.log.describe(failed)?.into_iter().zip(failed) {
            let is_replaced = match now {
                Ok(now) => self.topics.get(name).is_some_and(|before| before.id != now.id),
                Err(error) => error.kind() == ErrorKind::Missing,
            };
            if is_replaced {
                self.topics.remove(name);
                self.failures.remove(name);
                replaced.push(name.clone());
            }
        }
        Ok(replaced)
    }

    /// Returns whether a topic that may be absent was absent in every pass.
    pub(crate) fn is_absent(&self, topic: &str) -> bool {
        !self.topics.contains_key(topic) && !self.failures.contains_key(topic)
    }

    /// Returns the partition count of each topic that exists and has not been recreated since it was last read.
    fn describe(
        &mut self,
        wanted: &BTreeSet<String>,
        may_be_absent: &BTreeSet<String>,
    ) -> Result<Vec<(String, usize)>> {
        let names: BTreeSet<_> = wanted.iter().chain(self.topics.keys()).collect();
        let names: Vec<_> = names.into_iter().filter(|name| !self.failures.contains_key(*name)).cloned().collect();
        let mut found = Vec::new();
        for (answer, name) in self.log.describe(&names)?.into_iter().zip(names) {
            match answer {
                Ok(Description { id, partitions }) => {
                    let topic =
                        self.topics.entry(name.clone()).or_insert(Topic { id, records: 0, cursors: BTreeMap::new() });
                    if topic.id == id && topic.cursors.len() <= partitions {
                        found.push((name, partitions));
                    } else {
                        self.fail(&name, truncated());
                    }
                }
                Err(error) => {
                    let is_absent = error.kind() == ErrorKind::Missing && !self.topics.contains_key(&name);
                    if !(is_absent && may_be_absent.contains(&name)) {
                        self.failures.insert(name, error);
                    }
                }
            }
        }
        Ok(found)
    }

    /// Sets each cursor's end to the current end offset of its partition.
    fn update_end_offsets(&mut self, partitions: &[(String, usize)]) {
        let partitions =
            Vec::from_iter(partitions.iter().map(|(name, count)| (&**name, Vec::from_iter(0..*count as i32))));
        for (spans, (name, numbers)) in self.log.spans(&partitions).into_iter().zip(partitions) {
            let updated = spans.and_then(|spans| {
                let cursors = &mut self.topic(name).cursors;
                let known = cursors.len();
                for (number, span) in numbers.into_iter().zip(&spans) {
                    cursors.entry(number).or_default().raise_end(span.offsets.end);
                }
                // Nothing has been fetched for a new cursor, so it explains no error.
                self.explained_errors += self.follow(name, &spans[..known])?;
                self.follow(name, &spans)
            });
            if let Err(error) = updated {
                self.fail(name, error);
            }
        }
    }
}

/// Reading up to the cursors' ends.
impl<L: Log> Scanner<L> {
    pub(crate) fn new(log: L) -> Self {
        Self {
            log,
            topics: BTreeMap::new(),
            failures: BTreeMap::new(),
            explained_errors: 0,
            rereads: false,
            gaps: Gaps::default(),
        }
    }

    /// Forgets what was read before, and visits the records in these ranges of one topic's partitions. If `visit`
    /// returns `Break`, the rest of that partition's range is skipped.
    pub(super) fn read_ranges(
        &mut self,
        topic: &str,
        ranges: &BTreeMap<i32, Range<i64>>,
        mut visit: impl FnMut(&L::Record<'_>) -> ControlFlow<()>,
    ) -> Result<()> {
        let cursors = ranges.iter().filter(|(_, range)| !range.is_empty());
        let cursors = cursors.map(|(number, range)| (*number, Cursor::over(range))).collect();
        self.topics = [(topic.to_owned(), Topic { id: 0, records: 0, cursors })].into();
        self.read_to_ends(&mut |record| {
            let is_within = record.offset() < ranges[&record.partition()].end;
            Ok(if is_within { visit(record) } else { ControlFlow::Break(()) })
        })?;
        self.failures.remove(topic).map_or(Ok(()), Err)
    }

    fn read_to_ends(&mut self, visit: &mut impl FnMut(&L::Record<'_>) -> Result<ControlFlow<()>>) -> Result<()> {
        // rdkafka does not name the topic in an error or a partition EOF. So if reading the topics together fails or
        // makes no progress, the rest are read one at a time.
        let mut is_together = true;
        while let open = self.open_topics()
            && !open.is_empty()
        {
            let group = if is_together { &open[..] } else { &open[..1] };
            let before = self.offsets_left();
            match self.round(group, visit) {
                Ok(()) => is_together &= self.offsets_left() < before,
                Err(error) if error.kind() == ErrorKind::Closed => return Err(error),
                Err(_) if group.len() > 1 => is_together = false,
                Err(error) => self.fail(&group[0], error),
            }
        }
        Ok(())
    }

    /// Fetches until the topics are drained or an error occurs, and then checks their start and end offsets.
    fn round(
        &mut self,
        group: &[String],
        visit: &mut impl FnMut(&L::Record<'_>) -> Result<ControlFlow<()>>,
    ) -> Result<()> {
        self.log.assign(&self.open_partitions(group))?;
        let stop = self.drain(group, visit);
        self.log.unassign()?;
        let stop = stop?;

        let mut explained_errors = self.explained_errors;
        let failures = self.failures.len();
        let partitions: Vec<_> =
            group.iter().map(|name| (name.as_str(), self.topics[name].cursors.keys().copied().collect())).collect();
        for (spans, name) in self.log.spans(&partitions).into_iter().zip(group) {
            match spans.and_then(|spans| self.follow(name, &spans)) {
                Ok(overtaken) => explained_errors += overtaken,
                Err(error) => self.fail(name, error),
            }
        }
        self.explained_errors = explained_errors.saturating_sub((stop == Stop::OutOfRange).into());
        match stop {
            // Some log was truncated and has grown again. The error does not say which, so all of them fail.
            Stop::OutOfRange if explained_errors == 0 && self.failures.len() == failures => {
                group.iter().for_each(|name| self.fail(name, truncated()));
            }
            Stop::Drained => self.skip_trailing_markers(group),
            Stop::OutOfRange | Stop::TopicFailed => {}
        }
        Ok(())
    }

    fn drain(
        &mut self,
        group: &[String],
        visit: &mut impl FnMut(&L::Record<'_>) -> Result<ControlFlow<()>>,
    ) -> Result<Stop> {
        let mut awaited = self.open_partitions(group).len();
        let mut at_eof = BTreeSet::new();
        let mut quiet_since = None;
        let mut quiet_timeout = STALL_TIMEOUT;
        while awaited > 0 {
            match self.log.poll()? {
                Event::Record(record) => {
                    let name = record.topic();
                    let partition = record.partition();
                    let topic = self.topics.get_mut(name).expect("only known topics are assigned");
                    let cursor = topic.cursors.get_mut(&partition).expect("only known partitions are assigned");
                    // Newer records wait for the next pass. The time spent visiting them would look like a stall.
                    if !cursor.is_complete() && !at_eof.contains(&partition) {
                        match visit(&record) {
                            Ok(ControlFlow::Continue(())) => {}
                            Ok(ControlFlow::Break(())) => cursor.end = record.offset(),
                            Err(error) => {
                                self.failures.insert(name.to_owned(), error);
                                return Ok(Stop::TopicFailed);
                            }
                        }
                        self.gaps.add(name, partition, cursor.read(record.offset()));
                        topic.records += 1;
                        awaited -= usize::from(cursor.is_complete());
                        quiet_since = None;
                        continue;
                    }
                }
                Event::PartitionEof(partition) if group.len() == 1 => {
                    let cursor = self.topics.get_mut(&group[0]).and_then(|it| it.cursors.get_mut(&partition));
                    if let Some(cursor) = cursor.filter(|cursor| !cursor.is_complete() && at_eof.insert(partition)) {
                        self.gaps.add(&group[0], partition, cursor.reach_eof());
                        awaited -= 1;
                        continue;
                    }
                }
                Event::PartitionEof(_) => quiet_timeout = QUIET_TIMEOUT,
                Event::OutOfRange => return Ok(Stop::OutOfRange),
                Event::Idle => {}
            }
            let now = self.log.now();
            if now - *quiet_since.get_or_insert(now) >= quiet_timeout {
                if quiet_timeout == QUIET_TIMEOUT {
                    break;
                }
                let stalled = self.open_partitions(group).into_iter().filter(|at| !at_eof.contains(&at.partition));
                stalled.for_each(|at| self.fail(&at.topic, stall(&at)));
                return Ok(Stop::TopicFailed);
            }
        }
        Ok(Stop::Drained)
    }

    /// Moves the cursors past transaction markers at the ends of their logs. Many logs end in one, and no record then
    /// shows that the end was reached, so each such topic would have to be read alone.
    fn skip_trailing_markers(&mut self, group: &[String]) {
        for mut at in self.open_partitions(group) {
            let topic = self.topics.get_mut(&at.topic);
            let cursor = topic.and_then(|topic| topic.cursors.get_mut(&at.partition)).expect("it is open");
            while (1..=MAX_TRAILING_MARKERS).contains(&(cursor.end - at.offset)) && self.log.is_transaction_marker(&at)
            {
                at.offset += 1;
                cursor.next = at.offset;
            }
        }
    }

    /// Updates the cursors from the logs' start and end offsets. Returns how many have lost their place.
    fn follow(&mut self, name: &str, spans: &[Span]) -> Result<usize> {
        let rereads = self.rereads;
        let overtaken = self.topic(name).cursors.values_mut().zip(spans).map(|(cursor, span)| {
            let is_rewound = rereads && cursor.rewind_for_new_leader(span);
            cursor.follow(&span.offsets).map(|is_overtaken| usize::from(is_overtaken || is_rewound))
        });
        let overtaken = overtaken.sum::<Result<_, _>>().map_err(|Truncated| truncated())?;
        if overtaken > 0 {
            self.gaps.lossy_topics.insert(name.to_owned());
        }
        Ok(overtaken)
    }

    fn open_topics(&self) -> Vec<String> {
        self.cursors()
            .filter(|(_, cursors)| !cursors.values().all(Cursor::is_complete))
            .map(|(name, _)| name.clone())
            .collect()
    }

    /// Returns the next position of each unfinished partition of the topics in `group`, which must be sorted.
    fn open_partitions(&self, group: &[String]) -> Vec<Position> {
        let in_group = self.cursors().filter(|(name, _)| group.binary_search(name).is_ok());
        let open = in_group.flat_map(|(name, cursors)| {
            let open = cursors.iter().filter(|(_, cursor)| !cursor.is_complete());
            open.map(|(&partition, cursor)| Position { topic: name.clone(), partition, offset: cursor.next })
        });
        open.collect()
    }

    fn offsets_left(&self) -> i64 {
        self.cursors().flat_map(|(_, cursors)| cursors.values()).map(|cursor| (cursor.end - cursor.next).max(0)).sum()
    }

    /// Returns the cursors of each topic that has not failed.
    fn cursors(&self) -> impl Iterator<Item = (&String, &BTreeMap<i32, Cursor>)> {
        let readable = self.topics.iter().filter(|(name, _)| !self.failures.contains_key(*name));
        readable.map(|(name, topic)| (name, &topic.cursors))
    }

    fn topic(&mut self, name: &str) -> &mut Topic {
        self.topics.get_mut(name).expect("it has been described")
    }

    fn fail(&mut self, name: &str, error: Error) {
        self.failures.entry(name.to_owned()).or_insert_with(|| error.context(format!("cannot read topic {name}")));
    }
}

impl Gaps {
    fn add(&mut self, topic: &str, partition: i32, offsets: Range<i64>) {
        if offsets.is_empty() || self.lossy_topics.contains(topic) {
            return;
        }
        if offsets.end - offsets.start > (self.max_probes - self.to_probe.len()) as i64 {
            self.lossy_topics.insert(topic.to_owned());
        } else {
            self.to_probe.extend(offsets.map(|offset| Position { topic: topic.to_owned(), partition, offset }));
        }
    }
}

fn truncated() -> Error {
    Error::new(ErrorKind::Unavailable, "it was truncated, or made anew, during the scan")
}

fn stall(Position { topic, partition, offset }: &Position) -> Error {
    let why = format!("partition {partition} of topic {topic} goes on past offset {offset}");
    Error::new(ErrorKind::Unavailable, format!("{why}, and nothing came for {STALL_TIMEOUT:?}"))
}
