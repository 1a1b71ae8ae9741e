//! Keeps the place at which a group began to read.
//!
//! With `auto.offset.reset=latest`, a group without an offset starts at the end, and does so again after every restart
//! or rebalance. A plain client has handed its records over by then. This one may still be waiting for their payloads.
//! So the offset of a partition's first record is committed as soon as that record is fetched. If the group has an offset
//! already, that changes nothing, because no record lies between the two.

use std::collections::BTreeMap;

use rdkafka::consumer::{CommitMode, Consumer, ConsumerContext, StreamConsumer};
use rdkafka::{Offset, TopicPartitionList};

use super::shared::{DoneWhen, State};
use crate::Result;
use crate::consumer::buffer::AssignmentEpoch;
use crate::kafka::config::{self, Reset};
use crate::kafka::offsets::{NO_LEADER_EPOCH, OffsetAndEpoch, add_position};

pub(super) struct Starts {
    is_needed: bool,
    auto_commits: bool,
    /// Not if the application stores its offsets itself. It may commit them in transactions instead, and a start that
    /// stayed stored would then move the group back.
    may_store: bool,
    /// What is stored for each lane until one of its records is done.
    stored: BTreeMap<usize, (AssignmentEpoch, OffsetAndEpoch)>,
    uncommitted: Vec<usize>,
}

impl Starts {
    pub(super) fn new<C: ConsumerContext>(client: &StreamConsumer<C>, done_when: DoneWhen) -> Result<Self> {
        Ok(Self {
            is_needed: Reset::of(client.client()) == Reset::Latest,
            auto_commits: config::effective(client.client(), c"enable.auto.commit")?,
            may_store: done_when != DoneWhen::Acknowledged,
            stored: BTreeMap::new(),
            uncommitted: Vec::new(),
        })
    }
}

impl<C: ConsumerContext + 'static> State<C> {
    pub(super) fn store_start(&mut self, epoch: AssignmentEpoch, start: OffsetAndEpoch) {
        if self.starts.is_needed {
            if self.starts.may_store {
                self.store(epoch, start);
            }
            self.starts.stored.insert(epoch.lane, (epoch, start));
            self.starts.uncommitted.extend(self.starts.auto_commits.then_some(epoch.lane));
        }
    }

    /// Commits the new starts now, because a program may exit at its first error, long before an automatic commit.
    ///
    /// The commit is only queued. Doing that under the lock puts it ahead of the commit of any later offset.
    pub(super) fn commit_starts(&mut self, client: &StreamConsumer<C>) {
        if self.starts.uncommitted.is_empty() {
            return;
        }
        let mut list = TopicPartitionList::new();
        for lane in std::mem::take(&mut self.starts.uncommitted) {
            if let Some(&(epoch, start)) = self.starts.stored.get(&lane)
                && let Some(partition) = self.buffer.partition_mut(epoch)
            {
                let position = partition.offsets.done().unwrap_or(start);
                _ = add_position(&mut list, &partition.id.topic, partition.id.number, position);
            }
        }
        // If this fails, the automatic commits still have those that were stored.
        if list.count() > 0 {
            _ = client.commit(&list, CommitMode::Async);
        }
    }

    /// Replaces a stored start with an offset that the application commits by itself. librdkafka commits whatever is
    /// stored when a partition is revoked, which would move the group back.
    pub(crate) fn supersede_start(&mut self, topic: &str, partition: i32, committed: Offset) {
        let (Some(partition), Offset::Offset(offset)) = (self.buffer.find(topic, partition), committed) else { return };
        let epoch = partition.epoch;
        let done = partition.offsets.done();
        if let Some((of, start)) = self.starts.stored.get_mut(&epoch.lane)
            && *of == epoch
            && self.starts.may_store
            && done.is_none_or(|done| done.offset <= start.offset)
        {
            *start = OffsetAndEpoch { offset, leader_epoch: NO_LEADER_EPOCH };
            let start = *start;
            self.starts.uncommitted.retain(|lane| *lane != epoch.lane);
            self.store(epoch, start);
        }
    }
}
