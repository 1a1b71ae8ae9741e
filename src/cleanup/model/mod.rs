//! A model test of the scan and the deletion rule, against a log that changes between any two of their steps.

mod failures;

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::rc::Rc;
use std::time::{Duration, Instant, SystemTime};

use fastrand::Rng;
use rdkafka::Timestamp;
use rdkafka::message::OwnedMessage;

use super::log::{Event, Log, Position};
use super::mark::{MarkPhase, ScanScope};
use super::progress::ProgressCallback;
use super::rule::{Decision, Rule};
use crate::kafka::topics::Description;
use crate::store::name::ObjectId;
use crate::{Error, ErrorKind, Result};

const OBJECTS: u8 = 12;
const SEEDS: u64 = 500;
/// No run may make more than this many calls to Kafka.
const MAX_STEPS: u32 = 200_000;

#[derive(Clone, Copy, PartialEq)]
enum Entry {
    Record { key: u8, object: Option<u8> },
    TransactionMarker,
}

#[derive(Default)]
struct Partition {
    entries: BTreeMap<i64, Entry>,
    start: i64,
    end: i64,
}

/// The percentage of steps that are followed by each kind of change.
#[derive(Clone, Copy)]
struct Rates {
    append: u8,
    commit: u8,
    /// A copy of a reference, after which the original may be removed at once.
    copy: u8,
    compact: u8,
    trim: u8,
    /// How many records a fetch brings in one step.
    batch: u32,
}

struct Cluster {
    topics: BTreeMap<String, Vec<Partition>>,
    fetching: Vec<Position>,
    rates: Rates,
    rng: Rng,
    steps: u32,
    polls: u32,
    began: Instant,
    /// A topic that has a new id.
    recreated: Option<&'static str>,
    /// A topic that the client may describe and not read.
    unreadable: Option<&'static str>,
    /// How many fetches fail with "offset out of range" although their offset is in the log.
    unexplained_errors: u32,
}

type Model = Rc<RefCell<Cluster>>;

impl Partition {
    fn append(&mut self, entry: Entry) {
        self.entries.insert(self.end, entry);
        self.end += 1;
    }

    /// Removes each record that a later one with its key has replaced.
    fn compact(&mut self) {
        let mut newer = BTreeSet::new();
        let is_kept = |(_, entry): &(i64, Entry)| !matches!(entry, Entry::Record { key, .. } if !newer.insert(*key));
        self.entries = std::mem::take(&mut self.entries).into_iter().rev().filter(is_kept).collect();
    }

    fn trim(&mut self, start: i64) {
        self.entries = self.entries.split_off(&start);
        self.start = start;
    }
}

impl Cluster {
    /// The first object is garbage from the start, and each of the others has one reference.
    fn new(seed: u64, rates: Rates) -> Model {
        let mut rng = Rng::with_seed(seed);
        let topic = |name: &str| (name.to_owned(), (0..rng.usize(1..3)).map(|_| Partition::default()).collect());
        let topics = ["a", "b"].map(topic).into();
        let mut cluster = Self {
            topics,
            fetching: Vec::new(),
            rates,
            rng,
            steps: 0,
            polls: 0,
            began: Instant::now(),
            recreated: None,
            unreadable: None,
            unexplained_errors: 0,
        };
        for object in 1..OBJECTS {
            cluster.any_partition().append(Entry::Record { key: object, object: Some(object) });
        }
        Rc::new(RefCell::new(cluster))
    }

    fn step(&mut self) -> &mut Self {
        self.steps += 1;
        assert!(self.steps < MAX_STEPS, "the run does not end");
        let Rates { append, commit, copy, compact, trim, .. } = self.rates;
        if self.happens(append) {
            let key = self.rng.u8(OBJECTS..OBJECTS + 3);
            self.any_partition().append(Entry::Record { key, object: None });
        }
        if self.happens(commit) {
            self.any_partition().append(Entry::TransactionMarker);
        }
        if self.happens(copy) {
            self.copy();
        }
        if self.happens(compact) {
            self.any_partition().compact();
        }
        if self.happens(trim) {
            let count = self.rng.i64(1..4);
            let partition = self.any_partition();
            partition.trim((partition.start + count).min(partition.end));
        }
        self
    }

    /// Copies a reference to any partition, which may be new or in a new topic.
    fn copy(&mut self) {
        let live = self.live();
        let Some(object) = self.rng.choice(live) else { return };
        let reference = Entry::Record { key: object, object: Some(object) };
        let partitions = self.topics.entry(self.rng.choice(["a", "b", "copies"]).unwrap().into()).or_default();
        let target = self.rng.usize(0..=partitions.len().min(2));
        partitions.resize_with(partitions.len().max(target + 1), Partition::default);
        // The worst case: every older copy is replaced, and compacted away, in the same moment.
        let older = if self.rates.compact > 0 && self.rng.bool() { &mut self.topics } else { &mut BTreeMap::new() };
        for partition in older.values_mut().flatten().filter(|it| it.entries.values().any(|it| *it == reference)) {
            partition.append(Entry::Record { key: object, object: None });
            partition.compact();
        }
        let mut targets =
            self.topics.values_mut().filter_map(|partitions| partitions.get_mut(target)).collect::<Vec<_>>();
        let target = self.rng.usize(..targets.len());
        targets[target].append(reference);
    }

    /// The objects that some record names.
    fn live(&self) -> BTreeSet<u8> {
        let entries = self.topics.values().flatten().flat_map(|partition| partition.entries.values());
        entries.filter_map(|entry| if let Entry::Record { object, .. } = entry { *object } else { None }).collect()
    }

    fn happens(&mut self, rate: u8) -> bool {
        self.rng.u8(..100) < rate
    }

    fn any_partition(&mut self) -> &mut Partition {
        self.rng.choice(self.topics.values_mut().flatten().collect::<Vec<_>>()).unwrap()
    }

    fn fetch(&mut self) -> Event<OwnedMessage> {
        let at = self.rng.choice(&mut self.fetching).expect("something is assigned");
        let partition = &self.topics[&at.topic][at.partition as usize];
        if at.offset < partition.start {
            return Event::OutOfRange;
        }
        let Some((&offset, &entry)) = partition.entries.range(at.offset..).next() else {
            return Event::PartitionEof(at.partition);
        };
        at.offset = offset + 1;
        let Entry::Record { object, .. } = entry else { return Event::Idle };
        let value = object.map(|object| format!(r#"{{"v":1,"uri":"s3://b/{}"}}"#, id(object)).into_bytes());
        Event::Record(OwnedMessage::new(
            value,
            None,
            at.topic.clone(),
            Timestamp::NotAvailable,
            at.partition,
            offset,
            None,
        ))
    }
}

impl Log for Model {
    type Record<'a> = OwnedMessage;

    fn topic_names(&self) -> Result<Vec<String>> {
        Ok(self.borrow_mut().step().topics.keys().cloned().collect())
    }

    fn describe(&self, topics: &[String]) -> Result<Vec<Result<Description>>> {
        let describe = |topic: &String| {
            let mut cluster = self.borrow_mut();
            let partitions =
                cluster.step().topics.get(topic).ok_or(Error::new(ErrorKind::Missing, "no such topic"))?.len();
            Ok(Description { id: (cluster.recreated == Some(topic)).into(), partitions })
        };
        Ok(topics.iter().map(describe).collect())
    }

    fn spans(&self, topics: &[(&str, usize)]) -> Vec<Result<Vec<Range<i64>>>> {
        let span = |topic: &str, partition: usize| {
            let start = self.borrow_mut().step().topics[topic][partition].start;
            start..self.borrow_mut().step().topics[topic][partition].end
        };
        topics.iter().map(|&(topic, partitions)| Ok((0..partitions).map(|it| span(topic, it)).collect())).collect()
    }

    fn assign(&self, from: &[Position]) -> Result<()> {
        self.borrow_mut().step().fetching = from.into();
        Ok(())
    }

    fn unassign(&self) -> Result<()> {
        self.assign(&[])
    }

    fn poll(&self) -> Result<Event<OwnedMessage>> {
        let mut cluster = self.borrow_mut();
        if cluster.fetching.iter().any(|at| cluster.unreadable == Some(&at.topic)) {
            return Err(Error::new(ErrorKind::Denied, "some topic may not be read"));
        }
        if cluster.unexplained_errors > 0 {
            cluster.unexplained_errors -= 1;
            return Ok(Event::OutOfRange);
        }
        cluster.polls += 1;
        if cluster.polls.is_multiple_of(cluster.rates.batch) {
            cluster.step();
        }
        Ok(cluster.fetch())
    }

    fn is_transaction_marker(&self, at: &Position) -> bool {
        let mut cluster = self.borrow_mut();
        let partition = &cluster.step().topics[&at.topic][at.partition as usize];
        partition.entries.get(&at.offset) == Some(&Entry::TransactionMarker)
    }

    fn now(&self) -> Instant {
        let cluster = self.borrow();
        cluster.began + Duration::from_millis(30) * cluster.steps
    }
}

fn id(object: u8) -> ObjectId {
    ObjectId::parse(uuid::Builder::from_unix_timestamp_millis(0, &[object; 10]).into_uuid().to_string()).unwrap()
}

/// Catches up as a run does before each batch, and checks each decision against the log. Returns whether the run was
/// refused.
fn is_refused(seed: u64, rates: Rates) -> bool {
    let cluster = Cluster::new(seed, rates);
    let copies = regex::RegexSet::new(["^(b|copies)$"]).unwrap();
    let scope = ScanScope { topics: ["a".to_owned()].into(), copies, ..ScanScope::default() };
    let mut mark_phase = MarkPhase::new(cluster.clone(), scope, ProgressCallback::default());
    let mut rule = Rule::new(SystemTime::now(), Duration::ZERO);
    for _ in 0..2 {
        rule.keep(mark_phase.catch_up().unwrap());
        if let Some(doubt) = mark_phase.scan_error_for("a") {
            assert!(doubt.to_string().contains("keep being deleted"), "seed {seed}: {doubt}");
            return true;
        }
        for object in cluster.borrow_mut().step().live() {
            assert_eq!(rule.judge(id(object)), Decision::Referenced, "seed {seed}: object {object} is live");
        }
        assert_eq!(rule.judge(id(0)), Decision::Garbage);
    }
    false
}

#[test]
fn no_live_object_is_garbage_however_the_log_is_appended_to_compacted_trimmed_and_copied() {
    let refused = (0..SEEDS).filter(|&seed| {
        let mut rng = Rng::with_seed(!seed);
        let mut rate = |most| rng.u8(0..=most);
        let (append, commit, copy, compact, trim) = (rate(10), rate(10), rate(10), rate(4), rate(2));
        is_refused(seed, Rates { append, commit, copy, compact, trim, batch: 1 })
    });
    // A scan that always gave up would be safe too.
    let refused = refused.count() as u64;
    assert!(refused < SEEDS / 10, "{refused} runs were refused");
}

#[test]
fn a_log_that_gains_a_record_and_a_transaction_marker_at_every_step_is_collected() {
    let busy = Rates { append: 100, commit: 100, copy: 0, compact: 0, trim: 0, batch: 20 };
    for seed in 0..20 {
        assert!(!is_refused(seed, busy), "seed {seed}");
    }
}

#[test]
fn a_log_that_outruns_the_scan_is_refused_in_bounded_time() {
    assert!(is_refused(0, Rates { append: 100, commit: 100, copy: 0, compact: 0, trim: 0, batch: 1 }));
}
