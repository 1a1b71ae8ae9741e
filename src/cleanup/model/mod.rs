//! A model test of the scan and the deletion rule, against logs that change between any two of their steps.

mod failures;

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Deref;
use std::rc::Rc;
use std::time::{Duration, Instant, SystemTime};

use base64::prelude::{BASE64_STANDARD, Engine};
use fastrand::Rng;
use rdkafka::Timestamp;
use rdkafka::message::OwnedMessage;

use super::cluster_scan::{ClusterScan, Copies, ScanScope};
use super::mark::MarkPhase;
use super::owner::{Adoption, Ownership};
use super::progress::ProgressCallback;
use super::rule::{Decision, Rule};
use crate::kafka::topics::Description;
use crate::scan::{Catalog, Event, Log, Position, Span};
use crate::store::{TopicIdentity, Writer};
use crate::wire::names::ObjectId;
use crate::{Error, ErrorKind, Result};

const OBJECTS: u8 = 12;
const MIRRORED: &str = "mirrored";
const MAX_ELECTIONS: i32 = 5;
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
    leader_epoch: i32,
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
    /// An unclean election, after which new records take the offsets of the lost ones.
    elect: u8,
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

/// One cluster's view of the topics. Both share one state, so that each step of a scan can change either. The topics of
/// the second cluster begin with [`MIRRORED`].
#[derive(Clone)]
struct Model {
    shared: Rc<RefCell<Cluster>>,
    is_mirror: bool,
}

impl Deref for Model {
    type Target = RefCell<Cluster>;

    fn deref(&self) -> &Self::Target {
        &self.shared
    }
}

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
    fn start(seed: u64, rates: Rates) -> Model {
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
        Model { shared: Rc::new(RefCell::new(cluster)), is_mirror: false }
    }

    fn step(&mut self) -> &mut Self {
        self.steps += 1;
        assert!(self.steps < MAX_STEPS, "the run does not end");
        let Rates { append, commit, copy, compact, trim, elect, .. } = self.rates;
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
        let elections: i32 = self.topics.values().flatten().map(|partition| partition.leader_epoch).sum();
        if elections < MAX_ELECTIONS && self.happens(elect) {
            self.elect();
        }
        self
    }

    /// The last record is lost, and a reference moves to its offset from wherever it was.
    fn elect(&mut self) {
        let live = self.live();
        let Some(object) = self.rng.choice(live) else { return };
        let reference = Entry::Record { key: object, object: Some(object) };
        for partition in self.topics.values_mut().flatten().filter(|it| it.entries.values().any(|it| *it == reference))
        {
            partition.append(Entry::Record { key: object, object: None });
            partition.compact();
        }
        let partition = self.any_partition();
        partition.end = partition.start.max(partition.end - 1);
        partition.leader_epoch += 1;
        partition.append(reference);
    }

    /// Copies a reference to any partition, which may be new, in a new topic, or in the second cluster.
    fn copy(&mut self) {
        let live = self.live();
        let Some(object) = self.rng.choice(live) else { return };
        let reference = Entry::Record { key: object, object: Some(object) };
        let partitions =
            self.topics.entry(self.rng.choice(["a", "b", "copies", MIRRORED]).unwrap().into()).or_default();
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
        // One fetch passes a whole run of markers, if compaction or an election may have made it long.
        let most = if self.rates.compact > 0 || self.rates.elect > 0 { usize::MAX } else { 1 };
        let mut ahead = partition.entries.range(at.offset..);
        let markers = ahead.clone().take_while(|(_, entry)| **entry == Entry::TransactionMarker);
        let Some((&offset, &entry)) = markers.take(most).last().or(ahead.next()) else {
            return Event::PartitionEof(at.partition);
        };
        at.offset = offset + 1;
        let Entry::Record { object, .. } = entry else { return Event::Idle };
        let value = object.map(|object| value(object, offset));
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

impl Catalog for Model {
    fn topic_names(&self) -> Result<Vec<String>> {
        let mut cluster = self.borrow_mut();
        Ok(cluster.step().topics.keys().filter(|name| name.starts_with(MIRRORED) == self.is_mirror).cloned().collect())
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
}

impl Log for Model {
    type Record<'a> = OwnedMessage;

    fn spans(&self, topics: &[(&str, Vec<i32>)]) -> Vec<Result<Vec<Span>>> {
        let span = |topic: &str, partition: usize| {
            let start = self.borrow_mut().step().topics[topic][partition].start;
            let mut cluster = self.borrow_mut();
            let Partition { end, leader_epoch, .. } = cluster.step().topics[topic][partition];
            Span { offsets: start..end, leader_epoch }
        };
        topics
            .iter()
            .map(|(topic, partitions)| Ok(partitions.iter().map(|it| span(topic, *it as usize)).collect()))
            .collect()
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

/// A reference as it is written, in a frame, escaped, or in base64.
fn value(object: u8, offset: i64) -> Vec<u8> {
    let path = id(object).path("a").unwrap();
    let json = format!(r#"{{"v":1,"uri":"s3://b/{path}","size":1,"checksum":"blake3:{:064}"}}"#, 0);
    match offset % 4 {
        0 => json.into(),
        1 => [b"\0\0\0\x01", json.as_bytes()].concat(),
        2 => serde_json::to_vec(&json).unwrap(),
        _ => BASE64_STANDARD.encode(json).into(),
    }
}

/// Catches up as a run does before each batch, and checks each decision against the log. Returns whether the run was
/// refused.
fn is_refused(seed: u64, rates: Rates) -> bool {
    let cluster = Cluster::start(seed, rates);
    let home = ClusterScan::new(cluster.clone(), ScanScope { topics: ["a".to_owned()].into(), ..ScanScope::default() });
    let mirror = ClusterScan::new(Model { is_mirror: true, ..cluster.clone() }, ScanScope::default());
    let mut mark_phase = MarkPhase::new(home, vec![("mirror".into(), mirror)], ProgressCallback::default());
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
fn no_live_object_is_garbage_however_the_log_is_appended_to_compacted_trimmed_truncated_and_copied() {
    let refused = (0..SEEDS).filter(|&seed| {
        let mut rng = Rng::with_seed(!seed);
        let mut rate = |most| rng.u8(0..=most);
        let (append, commit, copy, compact, trim, elect) = (rate(10), rate(10), rate(10), rate(4), rate(2), rate(1));
        is_refused(seed, Rates { append, commit, copy, compact, trim, elect, batch: 1 })
    });
    // A scan that always gave up would be safe too.
    let refused = refused.count() as u64;
    assert!(refused < SEEDS / 10, "{refused} runs were refused");
}

#[test]
fn a_log_that_gains_a_record_and_a_transaction_marker_at_every_step_is_collected() {
    let busy = Rates { append: 100, commit: 100, copy: 0, compact: 0, trim: 0, elect: 0, batch: 20 };
    for seed in 0..20 {
        assert!(!is_refused(seed, busy), "seed {seed}");
    }
}

#[test]
fn a_log_that_outruns_the_scan_is_refused_in_bounded_time() {
    assert!(is_refused(0, Rates { append: 100, commit: 100, copy: 0, compact: 0, trim: 0, elect: 0, batch: 1 }));
}

/// Writers of every kind share a folder, and the scan sees only this cluster's records.
#[test]
fn no_object_of_another_cluster_is_collected_without_an_adoption() {
    let topic = |cluster_id: &str, topic_id| Writer::Topic(TopicIdentity { cluster_id: cluster_id.into(), topic_id });
    // Each writer's note, and whether its records go to this cluster.
    let writers = [
        (topic("us", 1), true),
        (Writer::Unknown, true),
        (Writer::Unknown, false),
        (topic("us", 2), false),
        (topic("other", 3), false),
    ];
    let mut collected = 0;
    for seed in 0..SEEDS {
        let mut rng = Rng::with_seed(seed);
        let day = |number| crate::wire::names::Day::parse(&format!("2026-12-1{number}")).unwrap();
        let uploads = Vec::from_iter((0..rng.usize(1..8)).map(|_| (day(rng.u8(..4)), rng.choice(&writers).unwrap())));
        let mut ownership = Ownership::new("us", None, Adoption::None).unwrap();
        ownership.identify(Some(1));
        let mut notes = super::owner::WriterNotes::new();
        uploads.iter().for_each(|(day, (writer, _))| _ = notes.entry(*day).or_default().insert(writer.clone()));
        if ownership.learn(notes).is_ok() {
            for (_, (writer, is_ours)) in uploads.iter().filter(|(day, _)| ownership.owns(*day)) {
                assert!(is_ours, "seed {seed}: an object of {writer:?} would be deleted");
                collected += 1;
            }
        }
    }
    assert!(collected > SEEDS / 10, "only {collected} objects could be collected");
}
