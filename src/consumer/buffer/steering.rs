//! Keeping the Kafka client in step with the buffer: assignments, pauses and seeks.
//!
//! librdkafka has one pause flag for each partition, and it outlives a revoke. So the buffer works out
//! the whole set that should be paused, and commands the difference.

use std::collections::BTreeSet;
use std::mem;
use std::time::Instant;

use tokio::sync::oneshot;

use super::partition::{Partition, Status};
use super::{Address, Buffer, Event, FIRST_BACKOFF, PartitionId, Tenure, list};

/// To be carried out in this order, and before the client is polled again.
#[derive(Debug, Default)]
pub(crate) struct Commands {
    pub(crate) pause: Vec<PartitionId>,
    pub(crate) seek: Vec<(PartitionId, i64)>,
    pub(crate) resume: Vec<PartitionId>,
}

impl<R, E: Clone> Buffer<R, E> {
    /// Whether to poll the client, once the [commands](Self::commands) have been carried out.
    ///
    /// A full buffer first just stops polling, since a pause throws away what the client has fetched.
    /// When a poll is `overdue` for the group's sake, it pauses everything until it is half empty.
    pub(crate) fn should_poll(&mut self, overdue: bool) -> bool {
        let (usage, limits) = (self.usage, self.limits);
        let is_over = |share: usize| {
            let records = usage.records + self.events.len();
            !self.waiting.is_empty()
                || (records > 0 && (records >= limits.records / share || usage.bytes >= limits.bytes / share))
        };
        let is_full = is_over(if self.throttled { 2 } else { 1 });
        let throttled = is_full && (self.throttled || overdue || self.partitions.values().any(Partition::is_probing));
        self.unsettled |= mem::replace(&mut self.throttled, throttled) != throttled;
        !is_full || throttled
    }

    /// What the client must be told. Blocked partitions give up their read-ahead here, and are retried when due.
    ///
    /// That is later than their error is reported, so an application that skips at once loses no downloads.
    pub(crate) fn commands(&mut self, now: Instant) -> Option<Commands> {
        if !mem::take(&mut self.unsettled) && self.next_retry.is_none_or(|due| now < due) {
            return None;
        }
        let (mut commands, mut paused) = (Commands::default(), self.paused_by_user.clone());
        self.next_retry = None;
        for (&tenure, partition) in &mut self.partitions {
            let (by_user, is_blocked) = (paused.contains(&partition.id), partition.blocked.is_some());
            if by_user || is_blocked {
                partition.give_up(usize::from(is_blocked), &mut self.usage);
            }
            if let (Some(blocked), Some(first)) = (&partition.blocked, partition.queue.front_mut()) {
                match first.status {
                    _ if by_user => _ = first.set(Status::Parked, &mut self.usage),
                    Status::Parked if now < blocked.retry_at => retry_by(&mut self.next_retry, blocked.retry_at),
                    Status::Parked if first.download_bytes.is_some() => {
                        first.set(Status::WaitingForRoom, &mut self.usage);
                        self.waiting.push_back(Address { tenure, offset: first.offset });
                    }
                    Status::Parked => _ = first.set(Status::Failed(blocked.error.clone()), &mut self.usage),
                    _ => {}
                }
            }
            list(&mut self.listed, tenure, partition);

            if partition.is_probing() {
                paused.remove(&partition.id);
            } else if is_blocked || self.throttled {
                paused.insert(partition.id.clone());
            }
            if mem::take(&mut partition.must_seek) {
                commands.seek.extend(partition.seek_target().map(|offset| (partition.id.clone(), offset)));
            }
        }
        commands.pause = paused.difference(&self.paused_in_client).cloned().collect();
        commands.resume = self.paused_in_client.difference(&paused).cloned().collect();
        self.paused_in_client = paused;
        Some(commands)
    }

    pub(crate) fn next_retry(&self) -> Option<Instant> {
        self.next_retry
    }

    /// Until the seek works, nothing is taken from that partition.
    pub(crate) fn seek_failed(&mut self, id: &PartitionId, now: Instant) {
        if let Some(partition) = self.tenure(&id.topic, id.number).and_then(|tenure| self.partitions.get_mut(&tenure)) {
            partition.must_seek = true;
            retry_by(&mut self.next_retry, now + FIRST_BACKOFF);
        }
    }

    /// Drops the partitions that are no longer assigned, and only those: the others will not be fetched again.
    pub(crate) fn assign(&mut self, assigned: &BTreeSet<PartitionId>) {
        let revoked = self.partitions.iter().filter(|(_, partition)| !assigned.contains(&partition.id));
        for tenure in revoked.map(|(tenure, _)| *tenure).collect::<Vec<_>>() {
            self.end_tenure(tenure);
        }
        for id in assigned {
            if self.tenure(&id.topic, id.number).is_none() {
                self.begin_tenure(&id.topic, id.number);
                // A pause does not take on a partition that the client has not heard of yet.
                if self.paused_by_user.contains(id) {
                    self.paused_in_client.remove(id);
                }
            }
        }
    }

    /// The application has moved the partition, so all that was read of it is void.
    pub(crate) fn restart(&mut self, topic: &str, number: i32) {
        if self.tenure(topic, number).is_some() {
            self.begin_tenure(topic, number);
        }
    }

    /// Gives up all read-ahead, and keeps the acknowledgements.
    pub(crate) fn rewind_all(&mut self) {
        for partition in self.partitions.values_mut() {
            partition.give_up(0, &mut self.usage);
            partition.blocked = None;
        }
        self.unsettled = true;
    }

    pub(crate) fn set_paused(&mut self, id: PartitionId, paused: bool) {
        if paused {
            self.paused_by_user.insert(id);
        } else if !self.paused_by_user.remove(&id) {
            // A rebalance callback may have paused it behind our back.
            self.paused_in_client.insert(id);
        }
        self.unsettled = true;
    }

    /// Reads an offset again, to learn whether Kafka still holds it. No answer comes if the tenure ends.
    pub(crate) fn probe(&mut self, Address { tenure, offset }: Address) -> oneshot::Receiver<bool> {
        let (answer, receiver) = oneshot::channel();
        if let Some(partition) = self.partitions.get_mut(&tenure) {
            partition.probes.push((offset, answer));
            (partition.must_seek, self.unsettled) = (true, true);
        }
        receiver
    }

    /// A paused partition fetches afresh when resumed. If its place has been deleted by then,
    /// `auto.offset.reset` could jump over records that a plain consumer would have had in hand.
    pub(crate) fn log_starts_at(&mut self, tenure: Tenure, start: i64) {
        let Some(partition) = self.partitions.get_mut(&tenure) else { return };
        if self.paused_in_client.contains(&partition.id) && partition.next.is_some_and(|next| next < start) {
            (partition.next, partition.must_seek, self.unsettled) = (Some(start), true, true);
        }
    }

    pub(super) fn begin_tenure(&mut self, topic: &str, number: i32) -> Tenure {
        if let Some(old) = self.tenure(topic, number) {
            self.end_tenure(old);
        }
        let (id, tenure) = (PartitionId { topic: topic.into(), number }, Tenure::new());
        self.tenures.entry(id.topic.clone()).or_default().insert(number, tenure);
        self.partitions.insert(tenure, Partition::new(id));
        self.unsettled = true;
        tenure
    }

    fn end_tenure(&mut self, tenure: Tenure) {
        let Some(Partition { id, queue, .. }) = self.partitions.remove(&tenure) else { return };
        queue.iter().for_each(|entry| self.usage.remove(entry));
        if self
            .tenures
            .get_mut(&id.topic)
            .is_some_and(|numbers| numbers.remove(&id.number).is_some() && numbers.is_empty())
        {
            self.tenures.remove(&id.topic);
        }
        // With another topic's partition of that number, the event could be that one's.
        if !self.tenures.values().any(|numbers| numbers.contains_key(&id.number)) {
            self.events.retain(|event| !matches!(event, Event::EndOfPartition(number) if *number == id.number));
        }
        self.unsettled = true;
    }
}

fn retry_by(next_retry: &mut Option<Instant>, due: Instant) {
    *next_retry = Some(next_retry.map_or(due, |earlier| earlier.min(due)));
}
