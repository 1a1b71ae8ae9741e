//! Tracks which partitions the Kafka client should have paused. It does no I/O.
//!
//! librdkafka has one pause flag for each partition, which outlives a revoke. The application and the buffer share it.

use std::collections::BTreeSet;
use std::mem;

use super::PartitionId;

#[derive(Default)]
pub(crate) struct Pauses {
    by_user: BTreeSet<PartitionId>,
    throttled: BTreeSet<PartitionId>,
    /// The partitions whose flag in the client may be out of date.
    changed: BTreeSet<PartitionId>,
}

/// The pauses and resumes to apply before the client is polled again.
#[derive(Debug)]
pub(crate) struct Changes {
    pub(crate) pause: Vec<PartitionId>,
    pub(crate) resume: Vec<PartitionId>,
}

impl Pauses {
    /// Records the application's pause or resume. It is always passed on to the client, because a rebalance callback
    /// may have changed the client's flag directly.
    pub(crate) fn set_by_user(&mut self, id: PartitionId, is_paused: bool) {
        set(&mut self.by_user, &id, is_paused);
        self.changed.insert(id);
    }

    pub(crate) fn set_throttled(&mut self, id: &PartitionId, is_throttled: bool) {
        if set(&mut self.throttled, id, is_throttled) {
            self.changed.insert(id.clone());
        }
    }

    /// Repeats the application's pause for a newly assigned partition, because the client ignores a pause of a
    /// partition that it does not know yet.
    pub(crate) fn assigned(&mut self, id: &PartitionId) {
        self.changed.extend(self.by_user.get(id).cloned());
    }

    pub(crate) fn is_by_user(&self, id: &PartitionId) -> bool {
        self.by_user.contains(id)
    }

    pub(crate) fn throttled(&self) -> usize {
        self.throttled.len()
    }

    pub(crate) fn has_changes(&self) -> bool {
        !self.changed.is_empty()
    }

    pub(crate) fn take_changes(&mut self) -> Option<Changes> {
        let changed = self.has_changes().then(|| mem::take(&mut self.changed))?;
        let (pause, resume) =
            changed.into_iter().partition(|id| self.by_user.contains(id) || self.throttled.contains(id));
        Some(Changes { pause, resume })
    }
}

/// Inserts or removes `id`. Returns whether the set changed.
fn set(ids: &mut BTreeSet<PartitionId>, id: &PartitionId, is_member: bool) -> bool {
    if is_member { ids.insert(id.clone()) } else { ids.remove(id) }
}
