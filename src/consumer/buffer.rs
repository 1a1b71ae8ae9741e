//! The assigned partitions: the records read ahead of each, which are done, and when to poll or pause. No I/O, no clock.
//!
//! A record that has been polled stays here until it is handed over, or Kafka has lost it. The client is never sent
//! back for one. So it is where a plain consumer would be, and notices a truncated or new log as that one would.

use std::collections::{BTreeSet, HashMap, VecDeque};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use super::offsets::{Offsets, Span};
use super::pauses::Pauses;
use super::prefetch::{Arrival, Item, ItemId, Limits, Next, Prefetcher, STALL};
use crate::kafka::offsets::Position;

/// How many records without downloads are read at a time, unless the application wants more.
const BATCH: usize = 64;
/// How long records are handed over without a poll while there is room, so that a rebalance is seen soon.
const BATCH_AGE: Duration = Duration::from_millis(10);

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct PartitionId {
    pub(super) topic: Arc<str>,
    pub(super) number: i32,
}

/// One unbroken stretch of reading a partition. A revoke or a seek ends it, and whatever names it is then stale.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct AssignmentEpoch {
    /// The partition's lane in the prefetcher.
    pub(super) lane: usize,
    /// Unique in the process, so that one consumer's message means nothing to another.
    id: u64,
}

/// Names a record that has been handed over.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct AckToken {
    pub(super) epoch: AssignmentEpoch,
    pub(super) span: Span,
}

pub(super) struct Buffer<R, E> {
    pub(super) prefetcher: Prefetcher<Queued<R>, E>,
    pub(super) pauses: Pauses,
    /// By lane.
    partitions: Vec<Option<Partition>>,
    lanes: HashMap<Arc<str>, HashMap<i32, usize>>,
    /// The lane of the latest record. The client delivers a partition's records in runs, so the next is likely its too.
    latest: Option<usize>,
    events: VecDeque<Event<E>>,
    /// How many records the latest call asked for.
    wanted: usize,
    polled_at: Option<Instant>,
    /// The longest that the client goes unpolled while the application waits.
    poll_period: Duration,
}

pub(super) struct Partition {
    pub(super) id: PartitionId,
    pub(super) epoch: AssignmentEpoch,
    pub(super) offsets: Offsets,
    /// Since when the first record that is not done has been with the application, or been the first such.
    pub(super) open_since: Instant,
    /// The last record that was dropped and will never count as done by itself.
    pub(super) abandoned: Option<i64>,
    /// The first offset that has not been taken from the client.
    next: Option<i64>,
    /// It is paused because it holds its share of the room.
    is_throttled: bool,
}

pub(super) struct Queued<R> {
    pub(super) record: R,
    pub(super) offset: i64,
    leader_epoch: i32,
    /// End-of-partition events that must not overtake it.
    ends_after: u32,
}

pub(super) enum Delivery<R, E> {
    Record(R, AckToken),
    /// Gone from Kafka and from the store.
    Expired(AckToken),
    Event(Event<E>),
}

pub(super) enum Event<E> {
    Error(E),
    EndOfPartition(i32),
}

impl<R: Item> Item for Queued<R> {
    fn cancel_download(&mut self) {
        self.record.cancel_download();
    }
}

/// Records in, and records out.
impl<R: Item, E: Clone> Buffer<R, E> {
    pub(super) fn new(limits: Limits, poll_period: Duration) -> Self {
        Self {
            prefetcher: Prefetcher::new(limits),
            pauses: Pauses::default(),
            partitions: Vec::new(),
            lanes: HashMap::new(),
            latest: None,
            events: VecDeque::new(),
            wanted: 1,
            polled_at: None,
            poll_period,
        }
    }

    /// Takes a record from the client.
    pub(super) fn admit(
        &mut self,
        (topic, number): (&str, i32),
        (offset, leader_epoch): (i64, i32),
        now: Instant,
        arrival: impl FnOnce(&PartitionId) -> Arrival<R, E>,
    ) {
        let is_latest =
            |lane: &usize| self.at(*lane).is_some_and(|it| it.id.number == number && *it.id.topic == *topic);
        let lane = self.latest.filter(is_latest).or_else(|| self.lane(topic, number));
        let lane = lane.unwrap_or_else(|| self.open(PartitionId { topic: topic.into(), number }, now));
        let partition = self.partitions[lane].as_mut().expect("it has a lane");
        // The client went back by itself: the log was truncated or made anew. The records below are still in it.
        if partition.next.replace(offset + 1).is_some_and(|next| offset < next) {
            self.prefetcher.truncate(lane, |queued| queued.offset >= offset);
        }
        let Arrival { item: record, bytes, download } = arrival(&partition.id);
        let item = Queued { record, offset, leader_epoch, ends_after: 0 };
        self.prefetcher.push(lane, Arrival { item, bytes, download }, now);
        (self.latest, self.polled_at) = (Some(lane), Some(now));
    }

    pub(super) fn admit_error(&mut self, error: E) {
        self.events.push_back(Event::Error(error));
    }

    /// rdkafka does not say of which topic, so the event waits for every partition of that number from `lane` on.
    pub(super) fn admit_end_of_partition(&mut self, number: i32, lane: usize) {
        let has_records = |it: &&Partition| it.id.number == number && self.prefetcher.first(it.epoch.lane).is_some();
        let holder = self.partitions.iter().skip(lane).flatten().find(has_records).map(|it| it.epoch.lane);
        match holder.and_then(|lane| self.prefetcher.last_mut(lane)) {
            Some(last) => last.ends_after += 1,
            None => self.events.push_back(Event::EndOfPartition(number)),
        }
    }

    pub(super) fn start_downloads(&mut self, now: Instant, mut start: impl FnMut(ItemId, AssignmentEpoch, &mut R)) {
        self.prefetcher.start_downloads(now, |id, queued| {
            let partition = self.partitions[id.lane].as_ref().expect("a lane with records has a partition");
            start(id, partition.epoch, &mut queued.record);
        });
    }

    /// What the application is to hear of next.
    pub(super) fn next(&mut self, now: Instant) -> Option<Delivery<R, E>> {
        if let Some(event) = self.events.pop_front() {
            return Some(Delivery::Event(event));
        }
        Some(match self.prefetcher.next(now)? {
            (_, Next::Failed(error)) => Delivery::Event(Event::Error(error)),
            (lane, Next::Expired(queued)) => Delivery::Expired(self.hand_over(lane, &queued, now)),
            (lane, Next::Ready(queued)) => {
                let token = self.hand_over(lane, &queued, now);
                Delivery::Record(queued.record, token)
            }
        })
    }

    /// Whether [`next`](Self::next) is sure to give a record.
    pub(super) fn is_record_next(&self) -> bool {
        self.events.is_empty() && self.prefetcher.is_ready_next()
    }

    /// Passes over a record if it is the one that blocks its partition.
    pub(super) fn skip(&mut self, topic: &str, number: i32, offset: i64, now: Instant) -> Option<AckToken> {
        let lane = self.lane(topic, number).filter(|lane| self.prefetcher.blocked_by(*lane).is_some())?;
        self.prefetcher.first(lane).filter(|first| first.offset == offset)?;
        let skipped = self.prefetcher.pop(lane, now)?;
        Some(self.hand_over(lane, &skipped, now))
    }

    /// Marks one record done. The position to store, if it has moved.
    pub(super) fn finish(&mut self, token: AckToken, now: Instant) -> Option<Position> {
        let partition = self.partition_mut(token.epoch)?;
        partition.offsets.finish(token.span).inspect(|_| partition.open_since = now)
    }

    fn hand_over(&mut self, lane: usize, queued: &Queued<R>, now: Instant) -> AckToken {
        let partition = self.partitions[lane].as_mut().expect("a lane with records has a partition");
        if !partition.offsets.has_open_records() {
            partition.open_since = now;
        }
        let token =
            AckToken { epoch: partition.epoch, span: partition.offsets.hand_over(queued.offset, queued.leader_epoch) };
        // At half of its share, so that it is not paused again at once.
        if partition.is_throttled && !self.prefetcher.exceeds_share(lane, 2) {
            partition.is_throttled = false;
            self.pauses.set_throttled(&partition.id, false);
        }
        let number = partition.id.number;
        (0..queued.ends_after).for_each(|_| self.admit_end_of_partition(number, lane + 1));
        token
    }
}

/// Back-pressure.
impl<R: Item, E: Clone> Buffer<R, E> {
    /// Whether to poll the client, once its [pauses](Self::pauses) are up to date.
    ///
    /// A partition that holds its share first just stops the polling, because a pause throws away what the client has
    /// fetched. It is paused only if it stalls while others could flow, or if the group needs a poll and there is no room.
    pub(super) fn should_poll(&mut self, now: Instant) -> bool {
        let unpolled = self.polled_at.map_or(Duration::MAX, |at| now.saturating_duration_since(at));
        let is_overdue = unpolled >= self.poll_period;
        if let Some(lane) = self.over_share() {
            let has_stalled = self.throttle_at(lane).is_some_and(|due| due <= now);
            if !(has_stalled || (is_overdue && self.prefetcher.is_full())) {
                return is_overdue;
            }
            let partition = self.partitions[lane].as_mut().expect("it holds records");
            partition.is_throttled = true;
            self.pauses.set_throttled(&partition.id, true);
        }
        // Reading further finds the next downloads. Without any, it gains nothing while there are records to hand over.
        let has_enough = self.has_ready(self.wanted) || !self.events.is_empty();
        !has_enough || self.prefetcher.has_downloads() || unpolled >= BATCH_AGE
    }

    /// Whether to poll again straight after a record.
    pub(super) fn should_read_on(&self) -> bool {
        self.over_share().is_none() && (self.prefetcher.has_downloads() || !self.has_ready(self.wanted.max(BATCH)))
    }

    pub(super) fn want(&mut self, records: usize) {
        self.wanted = records;
    }

    /// The client had nothing.
    pub(super) fn polled(&mut self, now: Instant) {
        self.polled_at = Some(now);
    }

    /// Nothing more is handed over before the next poll, which may bring a revoke.
    pub(super) fn require_poll(&mut self) {
        self.polled_at = None;
    }

    /// Whether a lazy read should poll. It looks only now and then, so it is early.
    pub(super) fn is_due_a_poll(&self, now: Instant) -> bool {
        self.polled_at.is_none_or(|at| now.saturating_duration_since(at) >= self.poll_period / 8)
    }

    /// When there is next something to do, if nothing else happens.
    pub(super) fn next_deadline(&self, now: Instant) -> Instant {
        let deadlines = [self.prefetcher.next_deadline(), self.over_share().and_then(|lane| self.throttle_at(lane))];
        deadlines.into_iter().flatten().fold(self.polled_at.unwrap_or(now) + self.poll_period, Instant::min)
    }

    /// The partition, if we have paused it and must move it to the start of the log, because its next offset has gone.
    ///
    /// Otherwise `auto.offset.reset` could jump over records that a plain consumer would have had in hand.
    pub(super) fn resume_point(&mut self, epoch: AssignmentEpoch, log_start: i64) -> Option<PartitionId> {
        let partition = self.partition_mut(epoch).filter(|it| it.is_throttled && it.next < Some(log_start))?;
        partition.next = Some(log_start);
        Some(partition.id.clone())
    }

    fn has_ready(&self, records: usize) -> bool {
        self.prefetcher.usage().items >= records && self.prefetcher.has_news()
    }

    /// Only the latest partition is looked at. Any other shows itself with its next record.
    fn over_share(&self) -> Option<usize> {
        let is_fetched = |lane| self.at(lane).is_some_and(|it| !it.is_throttled && !self.pauses.is_by_user(&it.id));
        self.latest.filter(|lane| self.prefetcher.exceeds_share(*lane, 1) && is_fetched(*lane))
    }

    /// When a partition that holds its share has waited long enough. The more have stalled already, the sooner.
    fn throttle_at(&self, lane: usize) -> Option<Instant> {
        let (since, throttled) = (self.prefetcher.unready_since(lane)?, self.pauses.throttled());
        self.partitions().nth(1).map(|_| since + STALL / (1 + throttled as u32))
    }
}

/// The assignment.
impl<R: Item, E: Clone> Buffer<R, E> {
    /// Drops the partitions that are no longer assigned, and only those: the others will not be fetched again.
    pub(super) fn assign(&mut self, assigned: &BTreeSet<PartitionId>, now: Instant) {
        let revoked = self.partitions().filter(|it| !assigned.contains(&it.id)).map(|it| it.epoch.lane);
        revoked.collect::<Vec<_>>().into_iter().for_each(|lane| self.close(lane));
        for id in assigned {
            if self.lane(&id.topic, id.number).is_none() {
                self.open(id.clone(), now);
            }
        }
    }

    /// The application has moved the partition, so all that was read of it is void.
    pub(super) fn restart(&mut self, topic: &str, number: i32, now: Instant) {
        if let Some(lane) = self.lane(topic, number) {
            self.close(lane);
            self.open(PartitionId { topic: topic.into(), number }, now);
        }
    }

    pub(super) fn set_paused(&mut self, id: PartitionId, is_paused: bool, now: Instant) {
        if let Some(lane) = self.lane(&id.topic, id.number) {
            self.prefetcher.set_suspended(lane, is_paused, now);
        }
        self.pauses.set_by_user(id, is_paused);
    }

    pub(super) fn partitions(&self) -> impl Iterator<Item = &Partition> {
        self.partitions.iter().flatten()
    }

    pub(super) fn find(&self, topic: &str, number: i32) -> Option<&Partition> {
        self.at(self.lane(topic, number)?)
    }

    /// The first record that has been read ahead and is yet to be handed over, unless the partition is paused.
    pub(super) fn first_buffered(&self, topic: &str, number: i32) -> Option<i64> {
        let partition = self.find(topic, number).filter(|partition| !self.pauses.is_by_user(&partition.id))?;
        Some(self.prefetcher.first(partition.epoch.lane)?.offset)
    }

    /// `None` once the epoch has ended.
    pub(super) fn partition_mut(&mut self, epoch: AssignmentEpoch) -> Option<&mut Partition> {
        self.partitions.get_mut(epoch.lane)?.as_mut().filter(|partition| partition.epoch == epoch)
    }

    pub(super) fn at(&self, lane: usize) -> Option<&Partition> {
        self.partitions[lane].as_ref()
    }

    fn lane(&self, topic: &str, number: i32) -> Option<usize> {
        self.lanes.get(topic)?.get(&number).copied()
    }

    fn open(&mut self, id: PartitionId, now: Instant) -> usize {
        static NEXT_EPOCH: AtomicU64 = AtomicU64::new(0);
        let lane = self.partitions.iter().position(Option::is_none).unwrap_or(self.partitions.len());
        self.partitions.resize_with(self.partitions.len().max(lane + 1), || None);
        self.lanes.entry(id.topic.clone()).or_default().insert(id.number, lane);
        self.prefetcher.reset(lane);
        self.prefetcher.set_suspended(lane, self.pauses.is_by_user(&id), now);
        self.pauses.assigned(&id);
        self.partitions[lane] = Some(Partition {
            id,
            epoch: AssignmentEpoch { lane, id: NEXT_EPOCH.fetch_add(1, Ordering::Relaxed) },
            offsets: Offsets::default(),
            open_since: now,
            abandoned: None,
            next: None,
            is_throttled: false,
        });
        lane
    }

    fn close(&mut self, lane: usize) {
        let Some(Partition { id, .. }) = self.partitions[lane].take() else { return };
        self.prefetcher.reset(lane);
        self.pauses.set_throttled(&id, false);
        if self.lanes.get_mut(&id.topic).is_some_and(|lanes| lanes.remove(&id.number).is_some() && lanes.is_empty()) {
            self.lanes.remove(&id.topic);
        }
        // With another topic's partition of that number, the event could be that one's.
        if !self.lanes.values().any(|lanes| lanes.contains_key(&id.number)) {
            self.events.retain(|event| !matches!(event, Event::EndOfPartition(number) if *number == id.number));
        }
    }
}
