//! Shares the budget among the lanes, and chooses which downloads start.

use std::cmp::Reverse;
use std::collections::VecDeque;
use std::time::Instant;

use super::lane::{Status, Usage};
use super::{Item, ItemId, Limits, Prefetcher, STALL};
use crate::claim::budget::Budget;

impl<T: Item, E: Clone> Prefetcher<T, E> {
    /// Starts the downloads that fit the limits. Each lane's first item goes before any later item, and the lanes take
    /// turns.
    pub(crate) fn start_downloads(&mut self, now: Instant, mut start: impl FnMut(ItemId, &mut T)) {
        self.retry_due(now);
        if !std::mem::take(&mut self.needs_scheduling) && self.recheck_at.is_none_or(|due| now < due) {
            return;
        }
        let may_read_ahead = self.start_first_items(now, &mut start);
        self.recheck_at = (!self.first_items.is_empty()).then(|| now + STALL / 4);
        if may_read_ahead {
            self.start_later_items(&mut start);
        }
    }

    /// Raises the charge of a running download that has learnt more about its size. The lane's later downloads make
    /// room for it, if necessary.
    ///
    /// Returns `false` if it must stop. It then waits for capacity like any other, and holds nothing meanwhile.
    pub(crate) fn grow(&mut self, id: ItemId, bytes: usize) -> bool {
        let (bytes, limit) = (self.charge(bytes), self.limits.bytes);
        let lane = &mut self.lanes[id.lane];
        let Some(index) = lane.index_of_running(id.sequence) else { return false };
        let more = bytes.saturating_sub(lane.queue[index].download_bytes.unwrap_or(0));
        let fits = |usage: &Usage| more == 0 || usage.downloads == 1 || usage.bytes() + more <= limit;
        lane.cancel_downloads(index + 1, &mut self.usage, fits);
        let is_granted = fits(&self.usage);
        lane.change(index, &mut self.usage, |entry| entry.download_bytes = entry.download_bytes.max(Some(bytes)));
        if !is_granted {
            lane.queue[index].item.cancel_download();
            lane.wait_for_capacity(index, &mut self.usage);
            self.needs_scheduling = true;
        }
        if lane.first_needs_capacity() {
            self.list_first_item(id.lane);
        }
        self.list_for_read_ahead(id.lane);
        is_granted
    }

    /// Returns when [`start_downloads`](Self::start_downloads) next has work, if nothing else happens first.
    pub(crate) fn next_deadline(&self) -> Option<Instant> {
        self.retries.peek().map(|Reverse((due, _))| *due).into_iter().chain(self.recheck_at).min()
    }

    /// Returns whether a lane's items use more than `1 / divisor` of the item capacity that is still free.
    ///
    /// With a divisor of 1, a lane stops at half of what the other lanes leave free, so some is always left for another
    /// lane.
    #[inline]
    pub(crate) fn exceeds_share(&self, lane: usize, divisor: usize) -> bool {
        let own = self.lanes[lane].usage;
        let Limits { bytes, items, .. } = self.limits;
        // Half of the bytes are for downloads alone.
        let free_bytes =
            bytes.saturating_sub(self.usage.bytes()).min((bytes / 2).saturating_sub(self.usage.item_bytes));
        let free_items = items.saturating_sub(self.usage.items);
        own.items > 0 && (own.items * divisor >= free_items || own.item_bytes.saturating_mul(divisor) >= free_bytes)
    }

    pub(crate) fn is_full(&self) -> bool {
        self.usage.items >= self.limits.items || self.usage.bytes() >= self.limits.bytes
    }

    /// Returns the bytes to charge for a download. The cap leaves an eighth of the budget to other items, however large
    /// the payload is.
    pub(super) fn charge(&self, download_bytes: usize) -> usize {
        download_bytes.min(Budget::largest_charge(self.limits.bytes))
    }

    pub(super) fn list_first_item(&mut self, number: usize) {
        if !self.first_items.contains(&number) {
            self.first_items.push_back(number);
        }
        self.needs_scheduling = true;
    }

    #[inline]
    pub(super) fn list_for_read_ahead(&mut self, number: usize) {
        let lane = &mut self.lanes[number];
        if !lane.waiting.is_empty() && !lane.is_listed_for_read_ahead && lane.may_read_ahead() {
            lane.is_listed_for_read_ahead = true;
            self.read_ahead.push_back(number);
            self.needs_scheduling = true;
        }
    }

    /// Retries the failed items that are due. A blocked lane keeps its later downloads until its first retry, so an
    /// application that skips at once does not download them twice.
    fn retry_due(&mut self, now: Instant) {
        while let Some(&Reverse((due, number))) = self.retries.peek().filter(|Reverse((due, _))| *due <= now) {
            self.retries.pop();
            let lane = &mut self.lanes[number];
            let Some(blocked) = lane.blocked.as_ref().filter(|blocked| blocked.retry_at == due) else { continue };
            let error = blocked.error.clone();
            if !matches!(lane.queue[0].status, Status::Reported) {
                continue;
            }
            lane.cancel_downloads(1, &mut self.usage, |_| false);
            match lane.queue[0].download_bytes {
                Some(_) => lane.wait_for_capacity(0, &mut self.usage),
                None => lane.set(0, Status::Failed(error), &mut self.usage),
            }
            self.first_has_changed(number, now);
        }
    }

    /// Starts first items, oldest request first. If one does not fit, those behind it wait, unless a stalled lane has a
    /// download running.
    ///
    /// Returns whether later items may start too.
    fn start_first_items(&mut self, now: Instant, start: &mut impl FnMut(ItemId, &mut T)) -> bool {
        let mut overtaken = VecDeque::new();
        let mut stalled = None;
        let mut may_overtake = true;
        while may_overtake && let Some(number) = self.first_items.pop_front() {
            let lane = &self.lanes[number];
            if !lane.first_needs_capacity() {
                continue;
            }
            let bytes = lane.queue[0].download_bytes.unwrap_or(0);
            let has_to_wait = lane.is_slow && !overtaken.is_empty();
            if !has_to_wait && self.make_capacity(bytes, now, &mut stalled) {
                self.start_next(number, start);
                self.list_for_read_ahead(number);
            } else {
                overtaken.push_back(number);
                may_overtake = stalled.iter().flatten().any(|stalled| self.lanes[*stalled].usage.running > 0);
            }
        }
        overtaken.append(&mut self.first_items);
        self.first_items = overtaken;
        may_overtake
    }

    /// Returns whether a download fits, after cancelling later downloads of stalled lanes if necessary. `stalled`
    /// caches which lanes those are.
    fn make_capacity(&mut self, bytes: usize, now: Instant, stalled: &mut Option<Vec<usize>>) -> bool {
        let limits = self.limits;
        if limits.fits(&self.usage, bytes) {
            return true;
        }
        let holds_memory =
            |number: &usize| self.lanes[*number].usage.downloads > 0 && !self.lanes[*number].has_output();
        let stalled = stalled.get_or_insert_with(|| {
            (0..self.lanes.len()).filter(holds_memory).filter(|number| self.lanes[*number].is_stalled(now)).collect()
        });
        // A stalled request uses no bandwidth, so allow one more download for each stalled lane.
        let limits = Limits { concurrency: limits.concurrency + stalled.len(), ..limits };
        for &number in stalled.iter() {
            let lane = &mut self.lanes[number];
            if !limits.fits(&self.usage, bytes) && lane.usage.downloads > lane.queue[0].usage().downloads {
                lane.cancel_downloads(1, &mut self.usage, |usage| limits.fits(usage, bytes));
                lane.is_evicted = true;
            }
        }
        limits.fits(&self.usage, bytes)
    }

    fn start_later_items(&mut self, start: &mut impl FnMut(ItemId, &mut T)) {
        let mut passed_over = Vec::new();
        while let Some(number) = self.read_ahead.pop_front() {
            let lane = &mut self.lanes[number];
            let next = lane.waiting.front().and_then(|sequence| lane.index_of(*sequence));
            let (Some(next), true) = (next, lane.may_read_ahead()) else {
                lane.is_listed_for_read_ahead = false;
                continue;
            };
            if lane.is_slow && !self.first_items.is_empty() {
                passed_over.push(number);
            } else if self.limits.fits(&self.usage, lane.queue[next].download_bytes.unwrap_or(0)) {
                self.start_next(number, start);
                self.read_ahead.push_back(number);
            } else {
                self.read_ahead.push_front(number);
                break;
            }
        }
        self.read_ahead.extend(passed_over);
    }

    fn start_next(&mut self, number: usize, start: &mut impl FnMut(ItemId, &mut T)) {
        let lane = &mut self.lanes[number];
        let sequence = lane.waiting.pop_front().expect("an item waits");
        let index = lane.index_of(sequence).expect("an item that waits is in its lane");
        lane.set(index, Status::Downloading, &mut self.usage);
        start(ItemId { lane: number, sequence }, &mut lane.queue[index].item);
    }
}

impl Limits {
    /// Returns whether a download may start. If no other has memory reserved, it may exceed the budget.
    fn fits(&self, usage: &Usage, bytes: usize) -> bool {
        usage.downloads == 0 || (usage.bytes().saturating_add(bytes) <= self.bytes && usage.running < self.concurrency)
    }
}
