//! Tracks the assigned partitions: which records are read ahead, which are done, and when to poll or pause. It does no
//! I/O and reads no clock.
//!
//! A polled record stays here until it is handed over to the application, or Kafka has lost it. The client never seeks
//! back to fetch a record again. Its position is therefore that of a plain consumer, and it detects a truncated or
//! recreated log in the same way.

#[cfg(test)]
mod model;
pub(super) mod offsets;
pub(super) mod pauses;
pub(super) mod prefetch;
#[cfg(test)]
mod tests;
pub(super) mod throttle;

use std::collections::{BTreeSet, HashMap, VecDeque};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use crate::kafka::offsets::OffsetAndEpoch;
use offsets::{Offsets, Span};
use pauses::Pauses;
use prefetch::{Arrival, Item, ItemId, Limits, Next, Prefetcher};
use throttle::Throttle;

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct PartitionId {
    pub(crate) topic: Arc<str>,
    pub(crate) number: i32,
}

/// One uninterrupted period of reading a partition. A revoke or a seek ends it, which makes its tokens stale.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct AssignmentEpoch {
    /// The partition's lane in the prefetcher.
    pub(crate) lane: usize,
    /// Unique in the process, so that one consumer's message cannot be acknowledged on another consumer.
    id: u64,
}

/// Identifies a record that has been handed over to the application.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct AckToken {
    pub(crate) epoch: AssignmentEpoch,
    pub(crate) span: Span,
}

pub(crate) struct Buffer<R, E> {
    pub(crate) prefetcher: Prefetcher<Queued<R>, E>,
    pub(crate) pauses: Pauses,
    /// Indexed by the partition's lane in the prefetcher.
    partitions: Vec<Option<Partition>>,
    lanes: HashMap<Arc<str>, HashMap<i32, usize>>,
    /// The lane of the last polled record. The client delivers a partition's records in runs, so the next record
    /// probably belongs to it too.
    latest: Option<usize>,
    events: VecDeque<Event<E>>,
    /// How many records the latest call asked for.
    wanted: usize,
    polled_at: Option<Instant>,
    /// The longest time between polls while the application waits.
    poll_period: Duration,
    wants_topic_ids: bool,
}

pub(crate) struct Partition {
    pub(crate) id: PartitionId,
    pub(crate) epoch: AssignmentEpoch,
    pub(crate) offsets: Offsets,
    /// When the oldest record that is not done was handed over, or became the oldest.
    pub(crate) open_since: Instant,
    /// The offset of the last record that was dropped after a panic or a failed read, and so was not marked done.
    pub(crate) abandoned: Option<i64>,
    /// The first offset that has not been taken from the client.
    next: Option<i64>,
    throttle: Option<Throttle>,
    /// The application has said where to read from, by a seek or in its assignment.
    has_chosen_start: bool,
}

pub(crate) struct Queued<R> {
    pub(crate) record: R,
    pub(crate) offset: i64,
    leader_epoch: i32,
    /// How many `PartitionEOF` events are to be delivered after this record.
    eofs_after: u32,
}

/// What has become of a polled record.
pub(crate) enum Admitted<R> {
    Queued,
    /// It is queued, and is the first from where the group's offset or `auto.offset.reset` has put the client.
    First(AssignmentEpoch),
    /// It has been handed over at once.
    Direct(R, AckToken),
}

pub(crate) enum Output<R, E> {
    Record(R, AckToken),
    /// The record is skipped, because it is gone from both Kafka and the store, or its payload was erased.
    Expired(AckToken),
    Event(Event<E>),
}

pub(crate) enum Event<E> {
    Error(E),
    EndOfPartition(i32),
}

impl<R: Item> Item for Queued<R> {
    fn cancel_download(&mut self) {
        self.record.cancel_download();
    }
}

/// Adding records and handing them over.
impl<R: Item, E: Clone> Buffer<R, E> {
    pub(crate) fn new(limits: Limits, poll_period: Duration) -> Self {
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
            wants_topic_ids: false,
        }
    }

    /// Adds a record that the client has returned. If the application `is_asking` for one, and this one would be next
    /// anyway, it skips the queue. A partition's first record never does, because its start must be stored before.
    #[inline]
    pub(crate) fn admit(
        &mut self,
        (topic, number): (&str, i32),
        (offset, leader_epoch): (i64, i32),
        is_asking: bool,
        now: Instant,
        arrival: impl FnOnce(&PartitionId) -> Arrival<R, E>,
    ) -> Admitted<R> {
        let is_latest =
            |lane: &usize| self.at(*lane).is_some_and(|it| it.id.number == number && *it.id.topic == *topic);
        let lane = self.latest.filter(is_latest).or_else(|| self.lane(topic, number));
        let lane = lane.unwrap_or_else(|| self.open(PartitionId { topic: topic.into(), number }, now));
        let partition = self.partitions[lane].as_mut().expect("it has a lane");
        let begins = (partition.next.is_none() && !partition.has_chosen_start).then_some(partition.epoch);
        // The client moved back by itself, so the log was truncated or the topic recreated. Records at lower offsets
        // are still in the log.
        if partition.next.replace(offset + 1).is_some_and(|next| offset < next) {
            self.prefetcher.truncate(lane, |queued| queued.offset >= offset);
        }
        let Arrival { item: record, bytes, download } = arrival(&partition.id);
        let is_ready = matches!(download, Ok(None)) && !self.pauses.is_by_user(&partition.id);
        let item = Queued { record, offset, leader_epoch, eofs_after: 0 };
        self.latest = Some(lane);
        self.polled_at = Some(now);
        if is_asking && is_ready && begins.is_none() && self.is_empty() {
            let token = self.hand_over(lane, &item, now);
            return Admitted::Direct(item.record, token);
        }
        self.prefetcher.push(lane, Arrival { item, bytes, download }, now);
        begins.map_or(Admitted::Queued, Admitted::First)
    }

    pub(crate) fn admit_error(&mut self, error: E) {
        self.events.push_back(Event::Error(error));
    }

    /// Queues a `PartitionEOF` event. rdkafka does not name its topic, so the event waits behind the records of every
    /// partition with that number, from `lane` on.
    pub(crate) fn admit_end_of_partition(&mut self, number: i32, lane: usize) {
        let has_records = |it: &&Partition| it.id.number == number && self.prefetcher.first(it.epoch.lane).is_some();
        let holder = self.partitions.iter().skip(lane).flatten().find(has_records).map(|it| it.epoch.lane);
        match holder.and_then(|lane| self.prefetcher.last_mut(lane)) {
            Some(last) => last.eofs_after += 1,
            None => self.events.push_back(Event::EndOfPartition(number)),
        }
    }

    pub(crate) fn start_downloads(&mut self, now: Instant, mut start: impl FnMut(ItemId, AssignmentEpoch, &mut R)) {
        self.prefetcher.start_downloads(now, |id, queued| {
            let partition = self.partitions[id.lane].as_ref().expect("a lane with records has a partition");
            start(id, partition.epoch, &mut queued.record);
        });
    }

    /// Takes the next record or event for the application.
    #[inline]
    pub(crate) fn next(&mut self, now: Instant) -> Option<Output<R, E>> {
        if let Some(event) = self.events.pop_front() {
            return Some(Output::Event(event));
        }
        Some(match self.prefetcher.next(now)? {
            (_, Next::Failed(error)) => Output::Event(Event::Error(error)),
            (lane, Next::Expired(queued)) => Output::Expired(self.hand_over(lane, &queued, now)),
            (lane, Next::Ready(queued)) => {
                let token = self.hand_over(lane, &queued, now);
                Output::Record(queued.record, token)
            }
        })
    }

    /// Returns whether no record or event waits for the application.
    pub(crate) fn is_empty(&self) -> bool {
        self.prefetcher.usage().items == 0 && self.events.is_empty()
    }

    /// Returns whether [`next`](Self::next) is certain to return a record.
    pub(crate) fn is_record_next(&self) -> bool {
        self.events.is_empty() && self.prefetcher.is_ready_next()
    }

    /// Skips a record, if it is the one that blocks its partition.
    pub(crate) fn skip(&mut self, topic: &str, number: i32, offset: i64, now: Instant) -> Option<AckToken> {
        let lane = self.lane(topic, number).filter(|lane| self.prefetcher.blocked_by(*lane).is_some())?;
        self.prefetcher.first(lane).filter(|first| first.offset == offset)?;
        let skipped = self.prefetcher.pop(lane, now)?;
        Some(self.hand_over(lane, &skipped, now))
    }

    /// Marks one record done. Returns the position to store, if that has moved.
    pub(crate) fn finish(&mut self, token: AckToken, now: Instant) -> Option<OffsetAndEpoch> {
        let partition = self.partition_mut(token.epoch)?;
        partition.offsets.finish(token.span).inspect(|_| partition.open_since = now)
    }

    #[inline]
    fn hand_over(&mut self, lane: usize, queued: &Queued<R>, now: Instant) -> AckToken {
        let partition = self.partitions[lane].as_mut().expect("a lane with records has a partition");
        if !partition.offsets.has_open_records() {
            partition.open_since = now;
        }
        let token =
            AckToken { epoch: partition.epoch, span: partition.offsets.hand_over(queued.offset, queued.leader_epoch) };
        let number = partition.id.number;
        self.ease_throttle(lane);
        (0..queued.eofs_after).for_each(|_| self.admit_end_of_partition(number, lane + 1));
        token
    }
}

/// The assignment.
impl<R: Item, E: Clone> Buffer<R, E> {
    /// Updates the assignment. Partitions that stay assigned keep their records, which the client will not fetch again.
    pub(crate) fn assign(&mut self, assigned: &BTreeSet<PartitionId>, now: Instant) {
        let revoked = self.partitions().filter(|it| !assigned.contains(&it.id)).map(|it| it.epoch.lane);
        revoked.collect::<Vec<_>>().into_iter().for_each(|lane| self.close(lane));
        for id in assigned {
            if self.lane(&id.topic, id.number).is_none() {
                self.open(id.clone(), now);
            }
        }
    }

    /// Discards everything read from a partition, after a seek.
    pub(crate) fn restart(&mut self, topic: &str, number: i32, now: Instant) {
        if let Some(lane) = self.lane(topic, number) {
            self.close(lane);
            self.open(PartitionId { topic: topic.into(), number }, now);
            self.choose_start(topic, number);
        }
    }

    pub(crate) fn choose_start(&mut self, topic: &str, number: i32) {
        if let Some(partition) = self.lane(topic, number).and_then(|lane| self.partitions[lane].as_mut()) {
            partition.has_chosen_start = true;
        }
    }

    pub(crate) fn set_paused(&mut self, id: PartitionId, is_paused: bool, now: Instant) {
        if let Some(lane) = self.lane(&id.topic, id.number) {
            self.prefetcher.set_suspended(lane, is_paused, now);
        }
        self.pauses.set_by_user(id, is_paused);
    }

    pub(crate) fn partitions(&self) -> impl Iterator<Item = &Partition> {
        self.partitions.iter().flatten()
    }

    pub(crate) fn find(&self, topic: &str, number: i32) -> Option<&Partition> {
        self.at(self.lane(topic, number)?)
    }

    /// Returns the offset of the first record that is read ahead and not handed over, unless the application has paused
    /// the partition.
    pub(crate) fn first_buffered(&self, topic: &str, number: i32) -> Option<i64> {
        let partition = self.find(topic, number).filter(|partition| !self.pauses.is_by_user(&partition.id))?;
        Some(self.prefetcher.first(partition.epoch.lane)?.offset)
    }

    /// Returns `None` once the epoch has ended.
    pub(crate) fn partition_mut(&mut self, epoch: AssignmentEpoch) -> Option<&mut Partition> {
        self.partitions.get_mut(epoch.lane)?.as_mut().filter(|partition| partition.epoch == epoch)
    }

    pub(crate) fn at(&self, lane: usize) -> Option<&Partition> {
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
            throttle: None,
            has_chosen_start: false,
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
        // While another topic has a partition with this number, the event could belong to that one.
        if !self.lanes.values().any(|lanes| lanes.contains_key(&id.number)) {
            self.events.retain(|event| !matches!(event, Event::EndOfPartition(number) if *number == id.number));
        }
    }
}
