//! Schedules downloads ahead of the application within a budget, and returns the items in order. It does no I/O, reads
//! no clock, and knows nothing of Kafka.
//!
//! Items are queued in *lanes*, and the consumer uses one lane for each partition. Each lane keeps its order, and a
//! slow lane may not use up the others' capacity: their memory and their concurrent downloads. This file follows an
//! item through its lane, and `schedule` decides which download starts next.

mod lane;
mod schedule;

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};
use std::time::{Duration, Instant};

pub(crate) use lane::Usage;
use lane::{Blocked, Entry, Lane, Status};

/// A lane whose first item has not been ready for this long is stalled.
pub(crate) const STALL: Duration = Duration::from_secs(1);
const FIRST_BACKOFF: Duration = Duration::from_millis(500);
const MAX_BACKOFF: Duration = Duration::from_secs(30);

pub(crate) trait Item {
    /// Cancels the item's download, and frees what it has downloaded.
    fn cancel_download(&mut self);
}

/// The lanes and their shared budget. The caller numbers the lanes, from zero.
pub(crate) struct Prefetcher<T, E> {
    limits: Limits,
    usage: Usage,
    lanes: Vec<Lane<T, E>>,
    next_sequence: u64,
    /// Lanes that may have something to hand over. They are served round-robin.
    ready: VecDeque<usize>,
    /// Lanes whose first item waits for capacity, oldest first.
    first_items: VecDeque<usize>,
    /// Lanes with later items that wait for capacity. They are served round-robin.
    read_ahead: VecDeque<usize>,
    retries: BinaryHeap<Reverse<(Instant, usize)>>,
    /// Capacity has been freed or requested since downloads were last started.
    needs_scheduling: bool,
    /// When to check again for stalled lanes, while a first item waits for capacity.
    recheck_at: Option<Instant>,
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct Limits {
    pub(crate) bytes: usize,
    pub(crate) items: usize,
    pub(crate) concurrency: usize,
}

/// Identifies an item. Sequence numbers are never reused.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct ItemId {
    pub(crate) lane: usize,
    sequence: u64,
}

pub(crate) struct Arrival<T, E> {
    pub(crate) item: T,
    pub(crate) bytes: usize,
    /// The memory that its download will take if it needs one, or why it cannot be resolved.
    pub(crate) download: Result<Option<usize>, E>,
}

pub(crate) enum Outcome<E> {
    Resolved,
    Expired,
    Failed(E),
}

pub(crate) enum Next<T, E> {
    Ready(T),
    Expired(T),
    /// The item stays where it is, and blocks its lane.
    Failed(E),
}

impl<T: Item, E: Clone> Prefetcher<T, E> {
    pub(crate) fn new(limits: Limits) -> Self {
        Self {
            limits,
            usage: Usage::default(),
            lanes: Vec::new(),
            next_sequence: 0,
            ready: VecDeque::new(),
            first_items: VecDeque::new(),
            read_ahead: VecDeque::new(),
            retries: BinaryHeap::new(),
            needs_scheduling: false,
            recheck_at: None,
        }
    }

    /// Makes sure that the lane exists, and is empty.
    pub(crate) fn reset(&mut self, lane: usize) {
        self.lanes.resize_with(self.lanes.len().max(lane + 1), Lane::new);
        self.usage -= std::mem::replace(&mut self.lanes[lane], Lane::new()).usage;
        for list in [&mut self.ready, &mut self.first_items, &mut self.read_ahead] {
            list.retain(|listed| *listed != lane);
        }
        self.needs_scheduling = true;
    }

    #[inline]
    pub(crate) fn push(&mut self, number: usize, Arrival { item, bytes, download }: Arrival<T, E>, now: Instant) {
        let (status, download_bytes) = match download {
            Ok(None) => (Status::Ready, None),
            Ok(Some(bytes)) => (Status::WaitingForCapacity, Some(self.charge(bytes))),
            Err(error) => (Status::Failed(error), None),
        };
        let entry = Entry { sequence: self.next_sequence, item, status, item_bytes: bytes, download_bytes };
        self.next_sequence += 1;
        self.usage += entry.usage();
        let lane = &mut self.lanes[number];
        lane.usage += entry.usage();
        if download_bytes.is_some() {
            lane.waiting.push_back(entry.sequence);
        }
        lane.queue.push_back(entry);
        if lane.queue.len() == 1 {
            self.first_has_changed(number, now);
        }
        self.list_for_read_ahead(number);
    }

    /// Ends a download. `outcome` is not called if the item has been dropped, or its download cancelled.
    pub(crate) fn complete(&mut self, id: ItemId, outcome: impl FnOnce(&mut T) -> Outcome<E>) {
        let lane = &mut self.lanes[id.lane];
        let Some(index) = lane.index_of_running(id.sequence) else { return };
        let status = match outcome(&mut lane.queue[index].item) {
            Outcome::Resolved => Status::Ready,
            Outcome::Expired => Status::Expired,
            Outcome::Failed(error) => Status::Failed(error),
        };
        lane.set(index, status, &mut self.usage);
        self.needs_scheduling = true;
        self.list_as_ready(id.lane);
    }

    /// Takes the next item or failure for the application, with its lane's number.
    #[inline]
    pub(crate) fn next(&mut self, now: Instant) -> Option<(usize, Next<T, E>)> {
        loop {
            let number = self.ready.pop_front()?;
            let lane = &mut self.lanes[number];
            lane.is_listed_as_ready = false;
            if !lane.has_output() {
                continue;
            }
            let next = match &lane.queue.front()?.status {
                Status::Failed(error) => Next::Failed(error.clone()),
                Status::Expired => Next::Expired(self.pop(number, now)?),
                _ => Next::Ready(self.pop(number, now)?),
            };
            if let Next::Failed(error) = &next {
                self.block(number, error.clone(), now);
            }
            return Some((number, next));
        }
    }

    /// Takes the lane's first item out, whatever its status.
    #[inline]
    pub(crate) fn pop(&mut self, number: usize, now: Instant) -> Option<T> {
        let lane = &mut self.lanes[number];
        let entry = lane.queue.pop_front()?;
        lane.usage -= entry.usage();
        self.usage -= entry.usage();
        if entry.download_bytes.is_some() {
            lane.is_slow = lane.is_stalled(now);
            lane.waiting.pop_front_if(|sequence| *sequence == entry.sequence);
        }
        lane.blocked = None;
        lane.is_evicted = false;
        self.needs_scheduling |= entry.download_bytes.is_some() || !self.first_items.is_empty();
        self.first_has_changed(number, now);
        self.list_for_read_ahead(number);
        Some(entry.item)
    }

    /// Drops items from the back of the lane while `is_void` returns true.
    pub(crate) fn truncate(&mut self, number: usize, is_void: impl Fn(&T) -> bool) {
        let lane = &mut self.lanes[number];
        while let Some(entry) = lane.queue.pop_back_if(|entry| is_void(&entry.item)) {
            lane.usage -= entry.usage();
            self.usage -= entry.usage();
            lane.waiting.pop_back_if(|sequence| *sequence == entry.sequence);
        }
        if lane.queue.is_empty() {
            lane.blocked = None;
            lane.unready_since = None;
            lane.is_evicted = false;
        }
        self.needs_scheduling = true;
    }

    /// Suspends or resumes a lane. A suspended lane keeps its items, reserves no memory for payloads, and hands nothing
    /// over.
    pub(crate) fn set_suspended(&mut self, number: usize, is_suspended: bool, now: Instant) {
        let lane = &mut self.lanes[number];
        if std::mem::replace(&mut lane.is_suspended, is_suspended) == is_suspended {
            return;
        }
        if is_suspended {
            lane.cancel_downloads(0, &mut self.usage, |_| false);
        }
        self.needs_scheduling = true;
        self.first_has_changed(number, now);
        self.list_for_read_ahead(number);
    }

    pub(crate) fn usage(&self) -> Usage {
        self.usage
    }

    /// Returns whether any download has memory reserved or is waiting for it.
    pub(crate) fn has_downloads(&self) -> bool {
        self.usage.downloads > 0 || !self.first_items.is_empty() || !self.read_ahead.is_empty()
    }

    /// Returns whether the next lane to be served has something to hand over.
    pub(crate) fn has_output(&self) -> bool {
        self.ready.front().is_some_and(|lane| self.lanes[*lane].has_output())
    }

    /// Returns whether [`next`](Self::next) is certain to return an item that is ready.
    pub(crate) fn is_ready_next(&self) -> bool {
        self.has_output() && matches!(self.lanes[self.ready[0]].queue[0].status, Status::Ready)
    }

    pub(crate) fn first(&self, lane: usize) -> Option<&T> {
        Some(&self.lanes[lane].queue.front()?.item)
    }

    pub(crate) fn last_mut(&mut self, lane: usize) -> Option<&mut T> {
        Some(&mut self.lanes[lane].queue.back_mut()?.item)
    }

    /// Returns the latest error of the item that blocks the lane.
    pub(crate) fn blocked_by(&self, lane: usize) -> Option<&E> {
        Some(&self.lanes[lane].blocked.as_ref()?.error)
    }

    /// Returns when the lane began to wait for its first item, or `None` if that item is ready now.
    pub(crate) fn unready_since(&self, lane: usize) -> Option<Instant> {
        let lane = &self.lanes[lane];
        if lane.blocked.is_some() || !lane.has_output() { lane.unready_since } else { None }
    }

    fn block(&mut self, number: usize, error: E, now: Instant) {
        let lane = &mut self.lanes[number];
        let failures = lane.blocked.as_ref().map_or(0, |blocked| blocked.failures);
        let retry_at = now + MAX_BACKOFF.min(FIRST_BACKOFF * (1 << failures.min(10)));
        lane.blocked = Some(Blocked { error, failures: failures.saturating_add(1), retry_at });
        lane.is_slow = true;
        lane.unready_since.get_or_insert(now);
        lane.set(0, Status::Reported, &mut self.usage);
        self.retries.push(Reverse((retry_at, number)));
        self.needs_scheduling = true;
    }

    #[inline]
    fn first_has_changed(&mut self, number: usize, now: Instant) {
        let lane = &mut self.lanes[number];
        if lane.blocked.is_none() {
            lane.unready_since = (!lane.queue.is_empty() && !lane.has_output()).then_some(now);
        }
        if lane.first_needs_capacity() {
            self.list_first_item(number);
        }
        self.list_as_ready(number);
    }

    #[inline]
    fn list_as_ready(&mut self, number: usize) {
        let lane = &mut self.lanes[number];
        if !lane.is_listed_as_ready && lane.has_output() {
            lane.is_listed_as_ready = true;
            self.ready.push_back(number);
        }
    }
}
