//! Tests the buffer against a model of the Kafka client and of a changing log, with events in any order.

use std::collections::{BTreeSet, VecDeque};
use std::time::{Duration, Instant};

use proptest::prelude::*;
use proptest::sample::Index;

use super::prefetch::{Arrival, Item, ItemId, Limits, Outcome, Usage};
use super::{AckToken, Admitted, Buffer, Event, Output, PartitionId};
use crate::kafka::offsets::{NO_LEADER_EPOCH, OffsetAndEpoch};

const TOPIC: &str = "t";
const PARTITIONS: usize = 4;
/// Its records need no download.
const INLINE: usize = 0;
/// In the test's last phase, the store hangs on the objects of this partition and later ones.
const FIRST_HANGING: usize = 2;
const LIMITS: Limits = Limits { bytes: 200, items: 16, concurrency: 3 };
const POLL_PERIOD: Duration = Duration::from_secs(1);
const STALL_TIMEOUT: Duration = Duration::from_secs(20);

#[derive(Debug, Clone)]
enum Step {
    /// A poll, and whether the application is asking for a record.
    Poll(usize, bool),
    Complete(Index, bool),
    /// A download learns that it needs this many bytes.
    Grow(Index, usize),
    Next,
    Ack(Index),
    Skip(usize),
    Seek(usize, Index),
    Reassign(usize),
    Pause(usize, bool),
    Wait(u64),
    Append(usize),
    /// An unclean leader election or, at offset zero, a recreated topic.
    Truncate(usize, Index),
    Retention(usize, Index),
    Compact(usize, Index),
}

fn step() -> impl Strategy<Value = Step> {
    let partition = || 0..PARTITIONS;
    let place = || (partition(), any::<Index>());
    prop_oneof![
        30 => (partition(), any::<bool>()).prop_map(|(partition, is_asking)| Step::Poll(partition, is_asking)),
        12 => (any::<Index>(), prop::bool::weighted(0.8)).prop_map(|(index, ok)| Step::Complete(index, ok)),
        4 => (any::<Index>(), 0..300usize).prop_map(|(index, bytes)| Step::Grow(index, bytes)),
        16 => Just(Step::Next),
        10 => any::<Index>().prop_map(Step::Ack),
        2 => partition().prop_map(Step::Skip),
        1 => place().prop_map(|(partition, index)| Step::Seek(partition, index)),
        2 => partition().prop_map(Step::Reassign),
        3 => (partition(), any::<bool>()).prop_map(|(partition, paused)| Step::Pause(partition, paused)),
        6 => (0..2_000u64).prop_map(Step::Wait),
        8 => partition().prop_map(Step::Append),
        3 => place().prop_map(|(partition, index)| Step::Truncate(partition, index)),
        1 => place().prop_map(|(partition, index)| Step::Retention(partition, index)),
        2 => place().prop_map(|(partition, index)| Step::Compact(partition, index)),
    ]
}

/// No two records have the same offset and leader epoch.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct LogRecord {
    partition: usize,
    leader_epoch: i32,
    offset: i64,
}

impl Item for LogRecord {
    fn cancel_download(&mut self) {}
}

impl LogRecord {
    /// Every third record is inline, and some downloads are larger than the whole budget.
    fn download_bytes(self) -> Option<usize> {
        (self.partition != INLINE && self.offset % 3 != 0).then_some([10, 40, 90, 300][self.offset as usize % 4])
    }

    /// Returns whether a client at this position skips the record. The client checks the leader epoch, if it has one.
    fn is_before(self, OffsetAndEpoch { offset, leader_epoch }: OffsetAndEpoch) -> bool {
        self.offset < offset && (leader_epoch == NO_LEADER_EPOCH || self.leader_epoch <= leader_epoch)
    }
}

struct Partition {
    log: Vec<LogRecord>,
    end: i64,
    leader_epoch: i32,
    client_at: OffsetAndEpoch,
    client_paused: bool,
    user_paused: bool,
    /// The records that a plain consumer would have received, and that the application has not.
    polled: VecDeque<LogRecord>,
    done: BTreeSet<LogRecord>,
    stored: OffsetAndEpoch,
}

struct World {
    buffer: Buffer<LogRecord, LogRecord>,
    partitions: Vec<Partition>,
    downloads: Vec<(ItemId, LogRecord, Instant)>,
    held: Vec<(LogRecord, AckToken)>,
    now: Instant,
}

fn id(partition: usize) -> PartitionId {
    PartitionId { topic: TOPIC.into(), number: partition as i32 }
}

impl World {
    fn new() -> Self {
        let mut buffer = Buffer::new(LIMITS, POLL_PERIOD);
        let now = Instant::now();
        buffer.assign(&(0..PARTITIONS).map(id).collect(), now);
        let start = OffsetAndEpoch { offset: 0, leader_epoch: 0 };
        let partition = |partition| Partition {
            log: (0..30).map(|offset| LogRecord { partition, leader_epoch: 0, offset }).collect(),
            end: 30,
            leader_epoch: 0,
            client_at: start,
            client_paused: false,
            user_paused: false,
            polled: VecDeque::new(),
            done: BTreeSet::new(),
            stored: start,
        };
        Self { buffer, partitions: (0..PARTITIONS).map(partition).collect(), downloads: vec![], held: vec![], now }
    }

    fn take(&mut self, step: Step) {
        let now = self.now;
        match step {
            Step::Poll(partition, is_asking) => _ = self.poll(&[partition], is_asking),
            Step::Complete(index, ok) if !self.downloads.is_empty() => {
                self.complete(index.index(self.downloads.len()), ok)
            }
            Step::Grow(index, bytes) if !self.downloads.is_empty() => {
                let index = index.index(self.downloads.len());
                if !self.buffer.prefetcher.grow(self.downloads[index].0, bytes) {
                    self.downloads.swap_remove(index);
                }
            }
            Step::Next => self.next(),
            Step::Ack(index) if !self.held.is_empty() => self.ack(index.index(self.held.len())),
            Step::Skip(partition) => self.skip(partition),
            Step::Seek(number, index) => {
                let partition = &mut self.partitions[number];
                let offset = index.index(partition.end as usize + 1) as i64;
                partition.done.extend(partition.log.iter().filter(|record| record.offset < offset));
                partition.stored = OffsetAndEpoch { offset, leader_epoch: partition.leader_epoch };
                self.buffer.restart(TOPIC, number as i32, now);
                self.restart(number);
            }
            Step::Reassign(partition) => {
                self.buffer.assign(&(0..PARTITIONS).filter(|other| *other != partition).map(id).collect(), now);
                self.buffer.assign(&(0..PARTITIONS).map(id).collect(), now);
                self.restart(partition);
            }
            Step::Pause(partition, paused) => {
                self.partitions[partition].user_paused = paused;
                self.buffer.set_paused(id(partition), paused, now);
            }
            Step::Wait(millis) => self.now += Duration::from_millis(millis),
            Step::Complete(..) | Step::Grow(..) | Step::Ack(_) => {}
            Step::Append(partition) | Step::Truncate(partition, _) => self.move_end(partition, step),
            Step::Retention(partition, index) | Step::Compact(partition, index) => {
                let log = &mut self.partitions[partition].log;
                let at = index.index(log.len() + 1);
                log.drain(if matches!(step, Step::Retention(..)) { 0 } else { at.saturating_sub(1) }..at);
            }
        }
        for query in self.buffer.topic_id_queries() {
            self.buffer.learn_topic_id(&query, 0);
        }
        let now = self.now;
        self.buffer.start_downloads(now, |id, _, record| self.downloads.push((id, *record, now)));
        let usage = self.buffer.prefetcher.usage();
        // A record's own byte is taken before it is known what its download needs.
        assert!(usage.downloads <= 1 || usage.bytes() <= LIMITS.bytes + usage.items, "{usage:?}");
        assert!(usage.items <= LIMITS.items + PARTITIONS, "{usage:?}");
    }

    fn move_end(&mut self, number: usize, step: Step) {
        let Partition { log, end, leader_epoch, client_at, stored, .. } = &mut self.partitions[number];
        if let Step::Truncate(_, index) = step {
            *end = index.index(*end as usize + 1) as i64;
            log.retain(|record| record.offset < *end);
            // A position without a leader epoch cannot be checked, on a plain client either.
            for position in [client_at, stored].into_iter().filter(|it| it.leader_epoch == NO_LEADER_EPOCH) {
                position.leader_epoch = *leader_epoch;
            }
            *leader_epoch += 1;
        }
        log.push(LogRecord { partition: number, leader_epoch: *leader_epoch, offset: *end });
        *end += 1;
    }

    /// Polls a record from the first of these partitions that has one. Returns whether there was any.
    fn poll(&mut self, partitions: &[usize], is_asking: bool) -> bool {
        let is_overdue = self.buffer.is_due_a_poll(self.now - POLL_PERIOD);
        let should_poll = self.buffer.should_poll(self.now);
        assert!(should_poll || !is_overdue, "the client would be thrown out of its group");
        if let Some(changes) = self.buffer.pauses.take_changes() {
            changes.pause.iter().for_each(|id| self.partitions[id.number as usize].client_paused = true);
            changes.resume.iter().for_each(|id| self.partitions[id.number as usize].client_paused = false);
        }
        if !should_poll {
            return false;
        }
        let fetched = partitions.iter().map(|number| &self.partitions[*number]).filter(|it| !it.client_paused);
        let Some(&record) = { fetched }.find_map(|it| it.log.iter().find(|record| !record.is_before(it.client_at)))
        else {
            self.buffer.polled(self.now);
            return false;
        };
        let LogRecord { offset, leader_epoch, .. } = record;
        let partition = &mut self.partitions[record.partition];
        partition.client_at = OffsetAndEpoch { offset: offset + 1, leader_epoch };
        partition.polled.push_back(record);
        let arrival = Arrival { item: record, bytes: 1, download: Ok(record.download_bytes()) };
        let (id, position) = ((TOPIC, record.partition as i32), (offset, leader_epoch));
        if let Admitted::Direct(record, token) = self.buffer.admit(id, position, is_asking, self.now, |_| arrival) {
            assert!(!self.partitions[record.partition].user_paused && record.download_bytes().is_none());
            self.hand_over(record, token);
        }
        true
    }

    /// Ends a download. The model assumes that cleanup has deleted the object of every record that has left the log.
    fn complete(&mut self, index: usize, ok: bool) {
        let (id, record, _) = self.downloads.swap_remove(index);
        let outcome = match self.partitions[record.partition].log.contains(&record) {
            false => Outcome::Expired,
            true if ok => Outcome::Resolved,
            true => Outcome::Failed(record),
        };
        self.buffer.prefetcher.complete(id, |_| outcome);
    }

    fn next(&mut self) {
        match self.buffer.next(self.now) {
            Some(Output::Record(record, token)) => {
                assert!(!self.partitions[record.partition].user_paused);
                self.hand_over(record, token);
            }
            Some(Output::Expired(token)) => {
                self.finish(self.buffer.at(token.epoch.lane).unwrap().id.number as usize, token);
            }
            Some(Output::Event(Event::Error(record))) => self.pass_to(record),
            Some(Output::Event(Event::EndOfPartition(_))) | None => {}
        }
    }

    fn skip(&mut self, partition: usize) {
        let lane = self.buffer.find(TOPIC, partition as i32).unwrap().epoch.lane;
        let Some(first) = self.buffer.prefetcher.first(lane).map(|first| first.record) else { return };
        let is_blocked = self.buffer.prefetcher.blocked_by(lane) == Some(&first);
        assert_eq!(self.buffer.skip(TOPIC, partition as i32, first.offset + 1, self.now), None);
        let skipped = self.buffer.skip(TOPIC, partition as i32, first.offset, self.now);
        assert_eq!(skipped.is_some(), is_blocked);
        if let Some(token) = skipped {
            self.hand_over(first, token);
        }
    }

    /// Asserts that this record is next, apart from records that have left the log.
    fn pass_to(&mut self, record: LogRecord) {
        let Partition { polled, log, .. } = &mut self.partitions[record.partition];
        while polled.pop_front_if(|first| *first != record && !log.contains(first)).is_some() {}
        assert_eq!(polled.front(), Some(&record), "a record was lost, repeated or reordered");
    }

    fn hand_over(&mut self, record: LogRecord, token: AckToken) {
        self.pass_to(record);
        self.partitions[record.partition].polled.pop_front();
        self.held.push((record, token));
    }

    fn ack(&mut self, index: usize) {
        let (record, token) = self.held.swap_remove(index);
        self.partitions[record.partition].done.insert(record);
        self.finish(record.partition, token);
    }

    fn finish(&mut self, partition: usize, token: AckToken) {
        let Partition { log, done, stored, .. } = &mut self.partitions[partition];
        *stored = self.buffer.finish(token, self.now).unwrap_or(*stored);
        let lost = log.iter().find(|record| record.is_before(*stored) && !done.contains(record));
        assert_eq!(lost, None, "{stored:?} is past a record that is not done");
    }

    fn restart(&mut self, partition: usize) {
        let partition = &mut self.partitions[partition];
        partition.client_at = partition.stored;
        partition.polled.clear();
    }

    /// Runs an application that acknowledges every record, until these partitions are done. The client always serves
    /// the partitions with hanging downloads first.
    fn drain(&mut self, partitions: std::ops::Range<usize>, within: Duration, hangs_fail_after: Duration) {
        let deadline = self.now + within;
        while !self.partitions[partitions.clone()].iter().all(|it| it.log.iter().all(|r| r.is_before(it.stored))) {
            assert!(self.now < deadline, "partitions {partitions:?} were not served");
            while self.poll(&[3, 2, 1, 0], true) {}
            let has_ended = |(_, record, since): &(ItemId, LogRecord, Instant)| {
                record.partition < FIRST_HANGING || self.now - *since >= hangs_fail_after
            };
            if let Some(index) = self.downloads.iter().position(has_ended) {
                self.complete(index, self.downloads[index].1.partition < FIRST_HANGING || hangs_fail_after.is_zero());
            }
            self.take(Step::Next);
            (0..self.held.len()).for_each(|_| self.ack(0));
            self.take(Step::Wait(50));
        }
    }
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn no_record_that_kafka_holds_is_lost_and_a_healthy_partition_is_always_served(
        steps in prop::collection::vec(step(), 0..400),
    ) {
        let mut world = World::new();
        steps.into_iter().for_each(|step| world.take(step));
        for partition in 0..PARTITIONS {
            world.take(Step::Pause(partition, false));
            world.take(Step::Append(partition));
        }

        world.drain(INLINE..INLINE + 1, STALL_TIMEOUT, Duration::MAX);
        // Partition 1 needs memory that the hanging downloads hold, and gets it when they time out.
        world.drain(0..FIRST_HANGING, STALL_TIMEOUT * 100, STALL_TIMEOUT);
        world.drain(0..PARTITIONS, STALL_TIMEOUT * 10, Duration::ZERO);
        world.poll(&[], false);
        prop_assert!(world.partitions.iter().all(|partition| !partition.client_paused));
        prop_assert_eq!(world.buffer.prefetcher.usage(), Usage::default());
    }
}
