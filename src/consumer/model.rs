//! The buffer against a model of the Kafka client and of a log that moves, under any order of events.

use std::collections::{BTreeSet, VecDeque};
use std::time::{Duration, Instant};

use proptest::prelude::*;
use proptest::sample::Index;

use super::buffer::{AckToken, Buffer, Delivery, Event, PartitionId};
use super::prefetch::{Arrival, Item, ItemId, Limits, Outcome, Usage};
use crate::kafka::offsets::{NO_LEADER_EPOCH, Position};

const TOPIC: &str = "t";
const PARTITIONS: usize = 4;
/// Its records need no download.
const INLINE: usize = 0;
/// In the end the store hangs on the objects of the partitions from this one on.
const FIRST_SICK: usize = 2;
const LIMITS: Limits = Limits { bytes: 200, items: 16, concurrency: 3 };
const POLL_PERIOD: Duration = Duration::from_secs(1);
const STALL_TIMEOUT: Duration = Duration::from_secs(20);

#[derive(Debug, Clone)]
enum Step {
    Poll(usize),
    Complete(Index, bool),
    Next,
    Ack(Index),
    Skip(usize),
    Seek(usize, Index),
    Reassign(usize),
    Pause(usize, bool),
    Wait(u64),
    Append(usize),
    /// An unclean election, or at zero a topic that is made anew.
    Truncate(usize, Index),
    Retention(usize, Index),
    Compact(usize, Index),
}

fn step() -> impl Strategy<Value = Step> {
    let partition = || 0..PARTITIONS;
    let place = || (partition(), any::<Index>());
    prop_oneof![
        30 => partition().prop_map(Step::Poll),
        12 => (any::<Index>(), prop::bool::weighted(0.8)).prop_map(|(index, ok)| Step::Complete(index, ok)),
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
struct Record {
    partition: usize,
    leader_epoch: i32,
    offset: i64,
}

impl Item for Record {
    fn cancel_download(&mut self) {}
}

impl Record {
    /// Every third record is inline, and some downloads are larger than the whole budget.
    fn download_bytes(self) -> Option<usize> {
        (self.partition != INLINE && self.offset % 3 != 0).then_some([10, 40, 90, 300][self.offset as usize % 4])
    }

    /// Whether a client at this position passes over the record. It checks the leader epoch, if it has one.
    fn is_before(self, Position { offset, leader_epoch }: Position) -> bool {
        self.offset < offset && (leader_epoch == NO_LEADER_EPOCH || self.leader_epoch <= leader_epoch)
    }
}

struct Partition {
    log: Vec<Record>,
    end: i64,
    leader_epoch: i32,
    client_at: Position,
    client_paused: bool,
    user_paused: bool,
    /// What a plain consumer would have got, and the application has not.
    polled: VecDeque<Record>,
    done: BTreeSet<Record>,
    stored: Position,
}

struct World {
    buffer: Buffer<Record, Record>,
    partitions: Vec<Partition>,
    downloads: Vec<(ItemId, Record, Instant)>,
    held: Vec<(Record, AckToken)>,
    now: Instant,
}

fn id(partition: usize) -> PartitionId {
    PartitionId { topic: TOPIC.into(), number: partition as i32 }
}

impl World {
    fn new() -> Self {
        let (mut buffer, now) = (Buffer::new(LIMITS, POLL_PERIOD), Instant::now());
        buffer.assign(&(0..PARTITIONS).map(id).collect(), now);
        let start = Position { offset: 0, leader_epoch: 0 };
        let partition = |partition| Partition {
            log: (0..30).map(|offset| Record { partition, leader_epoch: 0, offset }).collect(),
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
            Step::Poll(partition) => _ = self.poll(&[partition]),
            Step::Complete(index, ok) if !self.downloads.is_empty() => {
                self.complete(index.index(self.downloads.len()), ok)
            }
            Step::Next => self.next(),
            Step::Ack(index) if !self.held.is_empty() => self.ack(index.index(self.held.len())),
            Step::Skip(partition) => self.skip(partition),
            Step::Seek(number, index) => {
                let partition = &mut self.partitions[number];
                let offset = index.index(partition.end as usize + 1) as i64;
                partition.done.extend(partition.log.iter().filter(|record| record.offset < offset));
                partition.stored = Position { offset, leader_epoch: partition.leader_epoch };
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
            Step::Complete(..) | Step::Ack(_) => {}
            Step::Append(partition) | Step::Truncate(partition, _) => self.move_end(partition, step),
            Step::Retention(partition, index) | Step::Compact(partition, index) => {
                let log = &mut self.partitions[partition].log;
                let at = index.index(log.len() + 1);
                log.drain(if matches!(step, Step::Retention(..)) { 0 } else { at.saturating_sub(1) }..at);
            }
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
        log.push(Record { partition: number, leader_epoch: *leader_epoch, offset: *end });
        *end += 1;
    }

    /// The client gives a record of the first of these partitions that has one. Whether it did.
    fn poll(&mut self, partitions: &[usize]) -> bool {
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
        let (Record { offset, leader_epoch, .. }, partition) = (record, &mut self.partitions[record.partition]);
        partition.client_at = Position { offset: offset + 1, leader_epoch };
        partition.polled.push_back(record);
        let arrival = Arrival { item: record, bytes: 1, download: Ok(record.download_bytes()) };
        self.buffer.admit((TOPIC, record.partition as i32), (offset, leader_epoch), self.now, |_| arrival);
        true
    }

    /// Cleanup has taken the object of every record that has left the log.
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
            Some(Delivery::Record(record, token)) => {
                assert!(!self.partitions[record.partition].user_paused);
                self.hand_over(record, token);
            }
            Some(Delivery::Expired(token)) => {
                self.finish(self.buffer.at(token.epoch.lane).unwrap().id.number as usize, token);
            }
            Some(Delivery::Event(Event::Error(record))) => self.pass_to(record),
            Some(Delivery::Event(Event::EndOfPartition(_))) | None => {}
        }
    }

    fn skip(&mut self, partition: usize) {
        let lane = self.buffer.find(TOPIC, partition as i32).unwrap().epoch.lane;
        let Some(first) = self.buffer.prefetcher.first(lane).map(|first| first.record) else { return };
        let is_blocked = self.buffer.prefetcher.blocked_by(lane) == Some(&first);
        assert_eq!(self.buffer.skip(TOPIC, partition as i32, first.offset + 1, self.now), None);
        let skipped = self.buffer.skip(TOPIC, partition as i32, first.offset, self.now);
        assert_eq!(skipped.is_some(), is_blocked);
        skipped.into_iter().for_each(|token| self.hand_over(first, token));
    }

    /// Only records that have left the log may be passed over on the way to this one.
    fn pass_to(&mut self, record: Record) {
        let Partition { polled, log, .. } = &mut self.partitions[record.partition];
        while polled.pop_front_if(|first| *first != record && !log.contains(first)).is_some() {}
        assert_eq!(polled.front(), Some(&record), "a record was lost, repeated or reordered");
    }

    fn hand_over(&mut self, record: Record, token: AckToken) {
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

    /// Runs a diligent application until these partitions are done. The client always serves the sick ones first.
    fn drain(&mut self, partitions: std::ops::Range<usize>, within: Duration, sick_fail_after: Duration) {
        let deadline = self.now + within;
        while !self.partitions[partitions.clone()].iter().all(|it| it.log.iter().all(|r| r.is_before(it.stored))) {
            assert!(self.now < deadline, "partitions {partitions:?} were not served");
            while self.poll(&[3, 2, 1, 0]) {}
            let has_ended = |(_, record, since): &(ItemId, Record, Instant)| {
                record.partition < FIRST_SICK || self.now - *since >= sick_fail_after
            };
            if let Some(index) = self.downloads.iter().position(has_ended) {
                self.complete(index, self.downloads[index].1.partition < FIRST_SICK || sick_fail_after.is_zero());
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
        // Its downloads need the memory that the sick ones hold, and get it in turn.
        world.drain(0..FIRST_SICK, STALL_TIMEOUT * 100, STALL_TIMEOUT);
        world.drain(0..PARTITIONS, STALL_TIMEOUT * 10, Duration::ZERO);
        world.poll(&[]);
        prop_assert!(world.partitions.iter().all(|partition| !partition.client_paused));
        prop_assert_eq!(world.buffer.prefetcher.usage(), Usage::default());
    }
}
