//! Which downloads run, and which payloads stay in memory. It does no I/O, and is told the time.
//!
//! A queue's first reference may take memory from read-ahead. Read-ahead takes only what nobody is waiting for.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::mem;
use std::time::Duration;

use bytes::Bytes;
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;

use super::Resolution;
use super::blame::Blame;
use crate::claim::budget::{Budget, Permit};
use crate::{Error, ErrorKind};

/// How long the store is left alone after it has failed a download.
pub(super) const RETRY_PAUSE: Duration = Duration::from_secs(1);
/// A caller that has not asked for this long has moved on, or is too busy to need the payload yet.
const WANTED_FOR: Duration = Duration::from_secs(5);
/// How long a payload is served again, as to a consumer that retries. It bounds how long an erasure goes unnoticed.
const KEPT_IF_TAKEN: Duration = Duration::from_secs(60);
/// Kafka's default `max.poll.interval.ms`, so that a slow consumer still finds what it asked for.
const KEPT_UNTIL_TAKEN: Duration = Duration::from_secs(5 * 60);
/// It bounds the number of entries, all of which an eviction looks at.
const SMALLEST_CHARGE: usize = 64 << 10;

pub(super) struct Cache {
    entries: HashMap<Bytes, Entry>,
    budget: Budget,
    concurrency: usize,
    /// A first reference that found no memory, and when. Nothing else starts before it, or a large one would starve.
    next_in_line: Option<(Bytes, Instant)>,
}

struct Entry {
    state: State,
    /// When the state began.
    since: Instant,
    /// Its place in a queue, or `None` once it has been taken.
    place: Option<usize>,
    asked: Instant,
}

enum State {
    Downloading {
        _task: AbortOnDropHandle<()>,
        memory: Permit,
        last_error: Option<Error>,
    },
    /// The store has failed. The download starts again after a pause.
    Delayed(Error),
    Ready(Bytes),
    Failed(Error),
}

impl Cache {
    pub(super) fn new(budget: Budget, concurrency: usize) -> Self {
        Self { entries: HashMap::new(), budget, concurrency, next_in_line: None }
    }

    /// Starts as many downloads as fit, taking the queues in turn.
    ///
    /// `plan` returns a download's memory and a way to start it, or `None` for a reference that cannot be downloaded.
    pub(super) fn admit<S: FnOnce() -> AbortOnDropHandle<()>>(
        &mut self,
        queues: &[Vec<Bytes>],
        now: Instant,
        plan: impl Fn(&Bytes) -> Option<(usize, S)>,
    ) {
        // The record behind an erased one is first in line.
        let is_live = |reference: &&Bytes| !self.entries.get(*reference).is_some_and(|entry| entry.state.is_erased());
        let queues = Vec::from_iter(queues.iter().map(|queue| Vec::from_iter(queue.iter().filter(is_live))));
        let longest = queues.iter().map(Vec::len).max().unwrap_or(0);
        let in_turn = (0..longest).flat_map(|place| queues.iter().filter_map(move |it| Some((place, *it.get(place)?))));
        let absent: Vec<_> = in_turn.filter(|(place, reference)| !self.ask(reference, *place, now)).collect();
        let mut running = self.entries.values().filter(|it| matches!(it.state, State::Downloading { .. })).count();
        self.next_in_line.take_if(|(_, since)| now - *since > RETRY_PAUSE);

        for (place, reference) in absent {
            // Stalled read-ahead must not keep another queue from starting.
            if running >= self.concurrency * if place == 0 { 2 } else { 1 } {
                return;
            }
            let is_behind = self.next_in_line.as_ref().is_some_and(|(first, _)| first != reference);
            if is_behind || self.ask(reference, place, now) {
                continue;
            }
            // A copy, because the caller's bytes may be a slice of a whole batch, which a download would then hold.
            let reference = Bytes::copy_from_slice(reference);
            let Some((memory, start)) = plan(&reference) else { continue };
            let Some(memory) = self.make_room(memory.max(SMALLEST_CHARGE), place, now) else {
                self.next_in_line = (place == 0).then_some((reference, now));
                return;
            };
            self.next_in_line = None;
            let last_error = self.entries.remove(&reference).and_then(|entry| entry.state.store_error());
            let state = State::Downloading { _task: start(), memory, last_error };
            self.entries.insert(reference, Entry { state, since: now, place: Some(place), asked: now });
            running += 1;
        }
    }

    pub(super) fn complete(&mut self, reference: &[u8], outcome: Result<Vec<u8>, (Blame, Error)>, now: Instant) {
        let Some(entry) = self.entries.get_mut(reference) else { return };
        let State::Downloading { memory, .. } = &mut entry.state else { return };
        entry.state = match outcome {
            Ok(payload) => State::Ready(mem::take(memory).attach(payload)),
            Err((Blame::Record, error)) => State::Failed(error),
            Err((Blame::Store, error)) => State::Delayed(error),
        };
        entry.since = now;
    }

    /// Returns `None` for a reference that is not in the cache, as does [`is_settled`](Self::is_settled).
    pub(super) fn take(&mut self, reference: &[u8], room: usize) -> Option<Resolution> {
        let entry = self.entries.get_mut(reference)?;
        Some(match &entry.state {
            State::Ready(payload) if payload.len() <= room => {
                entry.place = None;
                Resolution::Ready(payload.clone())
            }
            // An erasure is final, so it is kept like a payload.
            state @ State::Failed(error) if state.is_erased() => {
                entry.place = None;
                Resolution::Failed(error.clone())
            }
            State::Failed(error) => {
                let error = error.clone();
                self.entries.remove(reference);
                Resolution::Failed(error)
            }
            state => Resolution::Pending(state.store_error()),
        })
    }

    pub(super) fn is_settled(&self, reference: &[u8]) -> Option<bool> {
        Some(matches!(self.entries.get(reference)?.state, State::Ready(_) | State::Failed(_)))
    }

    pub(super) fn is_short_of_memory(&self, now: Instant) -> bool {
        self.next_in_line.as_ref().is_some_and(|(_, since)| now - *since <= RETRY_PAUSE)
    }

    pub(super) fn expire(&mut self, now: Instant) {
        self.entries.retain(|_, entry| match entry.state {
            State::Ready(_) | State::Failed(_) if entry.place.is_none() => now - entry.since < KEPT_IF_TAKEN,
            State::Ready(_) | State::Failed(_) => now - entry.since < KEPT_UNTIL_TAKEN,
            State::Downloading { .. } | State::Delayed(_) => now - entry.asked < KEPT_UNTIL_TAKEN,
        });
    }

    /// Notes that a caller wants the reference. Returns false if a download has to be started.
    fn ask(&mut self, reference: &[u8], place: usize, now: Instant) -> bool {
        let Some(entry) = self.entries.get_mut(reference) else { return false };
        entry.place = Some(entry.wanted_at(now).map_or(place, |other| other.min(place)));
        entry.asked = now;
        !matches!(entry.state, State::Delayed(_)) || now - entry.since < RETRY_PAUSE
    }

    /// Evicts what nobody wants, longest unasked first. For a first reference it goes on to read-ahead, furthest first.
    fn make_room(&mut self, bytes: usize, place: usize, now: Instant) -> Option<Permit> {
        loop {
            if let Some(memory) = self.budget.take_now(bytes) {
                return Some(memory);
            }
            let may_go = |entry: &Entry| {
                matches!(entry.state, State::Ready(_) | State::Downloading { .. })
                    && entry.wanted_at(now).is_none_or(|other| place == 0 && other > 0)
            };
            let candidates = self.entries.iter().filter(|(_, entry)| may_go(entry));
            let (victim, _) =
                candidates.max_by_key(|(_, it)| (it.wanted_at(now).unwrap_or(usize::MAX), Reverse(it.asked)))?;
            self.entries.remove(&victim.clone());
        }
    }
}

impl Entry {
    fn wanted_at(&self, now: Instant) -> Option<usize> {
        if now - self.asked < WANTED_FOR { self.place } else { None }
    }
}

impl State {
    fn is_erased(&self) -> bool {
        matches!(self, Self::Failed(error) if error.kind() == ErrorKind::Erased)
    }

    fn store_error(&self) -> Option<Error> {
        match self {
            Self::Downloading { last_error, .. } => last_error.clone(),
            Self::Delayed(error) => Some(error.clone()),
            Self::Ready(_) | Self::Failed(_) => None,
        }
    }
}
