//! Back-pressure: when to poll, and when to pause a partition that has used up its share of the buffer.
//!
//! A paused client fetches nothing, so it misses the moment at which a recreated topic is shorter than its position.
//! So a partition resumes only once its topic's id is known to be the one that it had when it was paused.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::prefetch::{Item, STALL};
use super::{AssignmentEpoch, Buffer, PartitionId};

/// How many inline records are polled at a time, unless the application asks for more.
pub(super) const BATCH: usize = 64;
/// The longest time between polls while the buffer has space. It is short so that a rebalance is noticed soon.
pub(super) const MAX_POLL_GAP: Duration = Duration::from_millis(10);

/// The state of a partition that is paused because it has used up its share.
#[derive(Default)]
pub(super) struct Throttle {
    topic_id: Option<u128>,
    /// The partition has room again.
    may_end: bool,
}

/// A question for Kafka: which id does this partition's topic have?
pub(crate) struct TopicIdQuery {
    pub(crate) topic: Arc<str>,
    epoch: AssignmentEpoch,
    ends_throttle: bool,
}

impl<R: Item, E: Clone> Buffer<R, E> {
    /// Decides whether to poll the client. The caller must apply the [pauses](Self::pauses) before it polls.
    ///
    /// When a partition has used up its share of the buffer, polling stops at first, because a pause discards what the
    /// client has fetched. The partition is paused only if it stalls while others could make progress, or if
    /// `max.poll.interval.ms` requires a poll and the buffer is full.
    pub(crate) fn should_poll(&mut self, now: Instant) -> bool {
        let unpolled = self.polled_at.map_or(Duration::MAX, |at| now.saturating_duration_since(at));
        let is_overdue = unpolled >= self.poll_period;
        if let Some(lane) = self.over_share() {
            let has_stalled = self.throttle_at(lane).is_some_and(|due| due <= now);
            if !(has_stalled || (is_overdue && self.prefetcher.is_full())) {
                return is_overdue;
            }
            let partition = self.partitions[lane].as_mut().expect("it holds records");
            partition.throttle = Some(Throttle::default());
            self.wants_topic_ids = true;
            self.pauses.set_throttled(&partition.id, true);
        }
        // Polling ahead finds the next payloads to download. With no downloads, it gains nothing while records are
        // ready.
        let has_enough = self.has_ready(self.wanted) || !self.events.is_empty();
        !has_enough || self.prefetcher.has_downloads() || unpolled >= MAX_POLL_GAP
    }

    /// Decides whether to poll again straight after a record.
    #[inline]
    pub(crate) fn should_poll_again(&self) -> bool {
        self.over_share().is_none() && (self.prefetcher.has_downloads() || !self.has_ready(self.wanted.max(BATCH)))
    }

    pub(crate) fn want(&mut self, records: usize) {
        self.wanted = records;
    }

    /// Notes a poll that returned nothing.
    pub(crate) fn polled(&mut self, now: Instant) {
        self.polled_at = Some(now);
    }

    /// Forces a poll before the next record is handed over, because that poll may bring a revoke.
    pub(crate) fn require_poll(&mut self) {
        self.polled_at = None;
    }

    /// Decides whether a lazy read should poll. Such a read checks only now and then, so it polls well before the
    /// deadline.
    pub(crate) fn is_due_a_poll(&self, now: Instant) -> bool {
        self.polled_at.is_none_or(|at| now.saturating_duration_since(at) >= self.poll_period / 8)
    }

    /// Returns the next time at which there is work to do, if nothing else happens first.
    pub(crate) fn next_deadline(&self, now: Instant) -> Instant {
        let deadlines = [self.prefetcher.next_deadline(), self.over_share().and_then(|lane| self.throttle_at(lane))];
        deadlines.into_iter().flatten().fold(self.polled_at.unwrap_or(now) + self.poll_period, Instant::min)
    }

    /// Returns the partition if it must seek to `log_start`: it is throttled, and Kafka has deleted its next offset.
    ///
    /// Without the seek, `auto.offset.reset` could skip records that a plain consumer would already have fetched.
    pub(crate) fn resume_point(&mut self, epoch: AssignmentEpoch, log_start: i64) -> Option<PartitionId> {
        let partition = self.partition_mut(epoch).filter(|it| it.throttle.is_some() && it.next < Some(log_start))?;
        partition.next = Some(log_start);
        Some(partition.id.clone())
    }

    /// Returns whether there have been new [queries](Self::topic_id_queries) since the last call.
    pub(crate) fn take_wants_topic_ids(&mut self) -> bool {
        std::mem::take(&mut self.wants_topic_ids)
    }

    pub(crate) fn topic_id_queries(&self) -> Vec<TopicIdQuery> {
        let queries = self.partitions().filter_map(|partition| {
            let throttle = partition.throttle.as_ref().filter(|it| it.may_end || it.topic_id.is_none())?;
            Some(TopicIdQuery {
                topic: partition.id.topic.clone(),
                epoch: partition.epoch,
                ends_throttle: throttle.may_end,
            })
        });
        queries.collect()
    }

    /// Takes the answer to a query. Returns the partition if its topic was recreated while it was paused. It must then
    /// seek to offset zero before the pauses are applied.
    pub(crate) fn learn_topic_id(&mut self, query: &TopicIdQuery, topic_id: u128) -> Option<PartitionId> {
        let partition = self.partition_mut(query.epoch)?;
        let earlier_id = *partition.throttle.as_mut()?.topic_id.get_or_insert(topic_id);
        if !query.ends_throttle {
            return None;
        }
        partition.throttle = None;
        let id = partition.id.clone();
        self.pauses.set_throttled(&id, false);
        (earlier_id != topic_id).then_some(id)
    }

    /// Lets a paused partition resume at half of its share, so that it is not paused again at once.
    #[inline]
    pub(super) fn ease_throttle(&mut self, lane: usize) {
        if let Some(throttle) = self.partitions[lane].as_mut().and_then(|partition| partition.throttle.as_mut())
            && !throttle.may_end
            && !self.prefetcher.exceeds_share(lane, 2)
        {
            throttle.may_end = true;
            self.wants_topic_ids = true;
        }
    }

    #[inline]
    fn has_ready(&self, records: usize) -> bool {
        self.prefetcher.usage().items >= records && self.prefetcher.has_output()
    }

    /// Returns the last polled partition if it is over its share. Any other is checked when its next record arrives.
    #[inline]
    fn over_share(&self) -> Option<usize> {
        let is_fetched =
            |lane| self.at(lane).is_some_and(|it| it.throttle.is_none() && !self.pauses.is_by_user(&it.id));
        self.latest.filter(|lane| self.prefetcher.exceeds_share(*lane, 1) && is_fetched(*lane))
    }

    /// Returns when to pause a stalled partition that is over its share. The more partitions are already paused, the
    /// sooner that is.
    fn throttle_at(&self, lane: usize) -> Option<Instant> {
        let since = self.prefetcher.unready_since(lane)?;
        let throttled = self.pauses.throttled();
        self.partitions().nth(1).map(|_| since + STALL / (1 + throttled as u32))
    }
}
