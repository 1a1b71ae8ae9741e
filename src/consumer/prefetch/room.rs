//! Sharing the budget among the lanes.

use std::cmp::Reverse;
use std::collections::VecDeque;
use std::time::Instant;

use super::lane::{Status, Usage};
use super::{Item, ItemId, Limits, Prefetcher, STALL};

impl<T: Item, E: Clone> Prefetcher<T, E> {
    /// Starts the downloads that have room: each lane's first item before any later one, and the lanes in turn.
    pub(crate) fn start_downloads(&mut self, now: Instant, mut start: impl FnMut(ItemId, &mut T)) {
        self.retry_due(now);
        if !std::mem::take(&mut self.is_unsettled) && self.recheck_at.is_none_or(|due| now < due) {
            return;
        }
        let may_read_ahead = self.start_first_items(now, &mut start);
        self.recheck_at = (!self.first_items.is_empty()).then(|| now + STALL / 4);
        if may_read_ahead {
            self.start_later_items(&mut start);
        }
    }

    /// When [`start_downloads`](Self::start_downloads) next has work, if nothing else happens.
    pub(crate) fn next_deadline(&self) -> Option<Instant> {
        self.retries.peek().map(|Reverse((due, _))| *due).into_iter().chain(self.recheck_at).min()
    }

    /// Whether a lane's items take more than `1 / divisor` of the room for items that is still free.
    ///
    /// With a divisor of 1, a lane stops at half of what the others have left, so there is always some for the next.
    pub(crate) fn exceeds_share(&self, lane: usize, divisor: usize) -> bool {
        let (own, Limits { bytes, items, .. }) = (self.lanes[lane].usage, self.limits);
        // Half of the bytes are for downloads alone.
        let free_bytes =
            bytes.saturating_sub(self.usage.bytes()).min((bytes / 2).saturating_sub(self.usage.item_bytes));
        let free_items = items.saturating_sub(self.usage.items);
        own.items > 0 && (own.items * divisor >= free_items || own.item_bytes.saturating_mul(divisor) >= free_bytes)
    }

    pub(crate) fn is_full(&self) -> bool {
        self.usage.items >= self.limits.items || self.usage.bytes() >= self.limits.bytes
    }

    /// A payload that is larger than the budget still leaves an eighth of it to the others.
    pub(super) fn charge(&self, download_bytes: usize) -> usize {
        download_bytes.min(self.limits.bytes - self.limits.bytes / 8)
    }

    pub(super) fn list_for_room(&mut self, number: usize) {
        if !self.first_items.contains(&number) {
            self.first_items.push_back(number);
        }
        self.is_unsettled = true;
    }

    pub(super) fn list_for_read_ahead(&mut self, number: usize) {
        let lane = &mut self.lanes[number];
        if !lane.waiting.is_empty() && !lane.is_listed_for_room && lane.may_read_ahead() {
            lane.is_listed_for_room = true;
            self.read_ahead.push_back(number);
            self.is_unsettled = true;
        }
    }

    /// A blocked lane keeps its later downloads until its first retry, so an application that skips at once loses none.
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
                Some(_) => lane.wait_for_room(0, &mut self.usage),
                None => lane.set(0, Status::Failed(error), &mut self.usage),
            }
            self.first_has_changed(number, now);
        }
    }

    /// Room goes to the oldest request, and all behind it wait. Only while a stalled lane holds room may they overtake.
    ///
    /// Whether later items may start too.
    fn start_first_items(&mut self, now: Instant, start: &mut impl FnMut(ItemId, &mut T)) -> bool {
        let (mut overtaken, mut stalled, mut may_overtake) = (VecDeque::new(), None, true);
        while may_overtake && let Some(number) = self.first_items.pop_front() {
            let lane = &self.lanes[number];
            if !lane.first_needs_room() {
                continue;
            }
            let (bytes, has_to_wait) =
                (lane.queue[0].download_bytes.unwrap_or(0), lane.is_slow && !overtaken.is_empty());
            if !has_to_wait && self.make_room(bytes, now, &mut stalled) {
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

    /// Takes room from the later items of stalled lanes if it has to. `stalled` caches which lanes those are.
    fn make_room(&mut self, bytes: usize, now: Instant, stalled: &mut Option<Vec<usize>>) -> bool {
        let limits = self.limits;
        if limits.fits(&self.usage, bytes) {
            return true;
        }
        let holds_room = |number: &usize| self.lanes[*number].usage.downloads > 0 && !self.lanes[*number].has_news();
        let stalled = stalled.get_or_insert_with(|| {
            (0..self.lanes.len()).filter(holds_room).filter(|number| self.lanes[*number].is_stalled(now)).collect()
        });
        // A request that gets no answer uses no bandwidth.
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
            let Some(next) = next.filter(|_| lane.may_read_ahead()) else {
                lane.is_listed_for_room = false;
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
    /// With no other download under way, one may exceed the budget.
    fn fits(&self, usage: &Usage, bytes: usize) -> bool {
        usage.downloads == 0 || (usage.bytes().saturating_add(bytes) <= self.bytes && usage.running < self.concurrency)
    }
}
