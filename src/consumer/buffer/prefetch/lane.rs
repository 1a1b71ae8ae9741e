//! A lane: one queue of items that are handed over in order, and their share of the budget.

use std::collections::VecDeque;
use std::ops::{AddAssign, SubAssign};
use std::time::Instant;

use super::{Item, STALL};

pub(super) struct Lane<T, E> {
    pub(super) queue: VecDeque<Entry<T, E>>,
    /// The sequence numbers of the entries whose download has yet to start, in order.
    pub(super) waiting: VecDeque<u64>,
    pub(super) usage: Usage,
    /// When the lane began to wait for its first entry.
    pub(super) unready_since: Option<Instant>,
    /// Set while the first entry is one whose failure has been reported.
    pub(super) blocked: Option<Blocked<E>>,
    pub(super) is_suspended: bool,
    /// Its last download was slow or failed, so it may not overtake a lane that waits for capacity.
    pub(super) is_slow: bool,
    /// Its later downloads were cancelled to free memory. Until the first entry leaves, only that entry may download.
    pub(super) is_evicted: bool,
    /// Which of the prefetcher's lists it is in.
    pub(super) is_listed_as_ready: bool,
    pub(super) is_listed_for_read_ahead: bool,
}

pub(super) struct Blocked<E> {
    pub(super) error: E,
    pub(super) failures: u32,
    pub(super) retry_at: Instant,
}

pub(super) struct Entry<T, E> {
    pub(super) sequence: u64,
    pub(super) item: T,
    pub(super) status: Status<E>,
    pub(super) item_bytes: usize,
    /// The bytes charged to the budget for its download, if it needs one.
    pub(super) download_bytes: Option<usize>,
}

pub(super) enum Status<E> {
    WaitingForCapacity,
    Downloading,
    Ready,
    /// The item is to be skipped.
    Expired,
    /// The entry keeps its memory reserved until the failure is reported. That limits the requests to a store that is
    /// down.
    Failed(E),
    Reported,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Usage {
    pub(crate) items: usize,
    pub(crate) item_bytes: usize,
    /// How many entries have memory reserved for a payload, and how many bytes that is.
    pub(crate) downloads: usize,
    pub(crate) download_bytes: usize,
    pub(crate) running: usize,
}

impl<T: Item, E> Lane<T, E> {
    pub(super) fn new() -> Self {
        Self {
            queue: VecDeque::new(),
            waiting: VecDeque::new(),
            usage: Usage::default(),
            unready_since: None,
            blocked: None,
            is_suspended: false,
            is_slow: false,
            is_evicted: false,
            is_listed_as_ready: false,
            is_listed_for_read_ahead: false,
        }
    }

    pub(super) fn index_of(&self, sequence: u64) -> Option<usize> {
        self.queue.binary_search_by_key(&sequence, |entry| entry.sequence).ok()
    }

    pub(super) fn index_of_running(&self, sequence: u64) -> Option<usize> {
        self.index_of(sequence).filter(|index| matches!(self.queue[*index].status, Status::Downloading))
    }

    /// Returns whether the first entry can be handed over, or its failure reported.
    pub(super) fn has_output(&self) -> bool {
        let is_output =
            |entry: &Entry<T, E>| matches!(entry.status, Status::Ready | Status::Expired | Status::Failed(_));
        !self.is_suspended && self.queue.front().is_some_and(is_output)
    }

    pub(super) fn first_needs_capacity(&self) -> bool {
        !self.is_suspended && self.queue.front().is_some_and(|entry| matches!(entry.status, Status::WaitingForCapacity))
    }

    pub(super) fn may_read_ahead(&self) -> bool {
        !(self.is_suspended || self.is_evicted || self.blocked.is_some() || self.first_needs_capacity())
    }

    pub(super) fn is_stalled(&self, now: Instant) -> bool {
        self.blocked.is_some() || self.unready_since.is_some_and(|since| now.saturating_duration_since(since) >= STALL)
    }

    pub(super) fn set(&mut self, index: usize, status: Status<E>, total: &mut Usage) {
        self.change(index, total, |entry| entry.status = status);
    }

    /// Changes an entry, and keeps this lane's usage and the `total` in step.
    pub(super) fn change(&mut self, index: usize, total: &mut Usage, change: impl FnOnce(&mut Entry<T, E>)) {
        let entry = &mut self.queue[index];
        let before = entry.usage();
        change(entry);
        for usage in [&mut self.usage, total] {
            *usage -= before;
            *usage += entry.usage();
        }
    }

    /// Cancels the downloads of the entries from index `from` on, newest first, until `is_enough` returns true.
    pub(super) fn cancel_downloads(&mut self, from: usize, total: &mut Usage, is_enough: impl Fn(&Usage) -> bool) {
        let started = self.waiting.iter().find_map(|sequence| self.index_of(*sequence).filter(|index| *index >= from));
        for index in (from..started.unwrap_or(self.queue.len())).rev() {
            if is_enough(total) {
                return;
            }
            if self.queue[index].usage().downloads > 0 {
                self.queue[index].item.cancel_download();
                self.wait_for_capacity(index, total);
            }
        }
    }

    pub(super) fn wait_for_capacity(&mut self, index: usize, total: &mut Usage) {
        let sequence = self.queue[index].sequence;
        self.waiting.insert(self.waiting.partition_point(|earlier| *earlier < sequence), sequence);
        self.set(index, Status::WaitingForCapacity, total);
    }
}

impl<T, E> Entry<T, E> {
    pub(super) fn usage(&self) -> Usage {
        let holds_memory = matches!(self.status, Status::Downloading | Status::Ready | Status::Failed(_));
        let reserved = if holds_memory { self.download_bytes } else { None };
        Usage {
            items: 1,
            item_bytes: self.item_bytes,
            downloads: reserved.is_some().into(),
            download_bytes: reserved.unwrap_or(0),
            running: matches!(self.status, Status::Downloading).into(),
        }
    }
}

impl Usage {
    pub(crate) fn bytes(&self) -> usize {
        self.item_bytes + self.download_bytes
    }
}

impl AddAssign for Usage {
    fn add_assign(&mut self, other: Self) {
        self.items += other.items;
        self.item_bytes += other.item_bytes;
        self.downloads += other.downloads;
        self.download_bytes += other.download_bytes;
        self.running += other.running;
    }
}

impl SubAssign for Usage {
    fn sub_assign(&mut self, other: Self) {
        self.items -= other.items;
        self.item_bytes -= other.item_bytes;
        self.downloads -= other.downloads;
        self.download_bytes -= other.download_bytes;
        self.running -= other.running;
    }
}
