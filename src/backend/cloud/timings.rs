//! Decides when a request is late, and whether another hedge is allowed. It does no I/O and reads no clock.

use std::collections::{HashMap, VecDeque};
use std::time::{Duration, Instant};

const SAMPLES: usize = 64;
const MIN_SAMPLES: usize = 8;
/// A shorter delay is more likely due to this machine's scheduling than to the store.
const MIN_DELAY: Duration = Duration::from_millis(25);

/// One hedge is allowed per this many responses, which keeps hedges under 5% of the requests.
const ANSWERS_PER_HEDGE: u32 = 25;
const MAX_SAVED: u32 = 8 * ANSWERS_PER_HEDGE;

/// Requests that should take about as long as one another.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Class {
    pub(super) is_write: bool,
    /// The base-2 logarithm of the size. All sizes up to 128 KiB share one class.
    magnitude: u32,
}

#[derive(Debug, Default)]
pub(super) struct Timings {
    recent: HashMap<Class, Recent>,
    /// The number of responses that have not yet been spent on hedges.
    saved: u32,
    /// The send time of the latest request that was answered on time.
    healthy_at: Option<Instant>,
    /// The send time of a probe, until it helps or a later request is answered on time.
    unproven_at: Option<Instant>,
}

#[derive(Debug, Default)]
struct Recent {
    durations: VecDeque<Duration>,
    delay: Option<Duration>,
}

impl Class {
    pub(super) fn new(is_write: bool, bytes: usize) -> Self {
        Self { is_write, magnitude: (bytes >> 16).max(1).ilog2() }
    }
}

impl Timings {
    /// Returns the delay after which a request is late, or `None` until there are enough samples.
    fn delay(&self, class: Class) -> Option<Duration> {
        self.recent.get(&class)?.delay
    }

    /// Returns whether a request is late and may be hedged, and charges for that. A hedge helps only if the store is
    /// healthy. Unless a later request has shown that it is, only one hedge is sent, as a probe.
    pub(super) fn try_hedge(&mut self, class: Class, sent: Instant, now: Instant) -> bool {
        let is_late = self.delay(class).is_some_and(|delay| now - sent >= delay);
        let is_granted = is_late && self.unproven_at.is_none() && self.saved >= ANSWERS_PER_HEDGE;
        if is_granted {
            self.saved -= ANSWERS_PER_HEDGE;
            if self.healthy_at < Some(sent) {
                self.unproven_at = Some(now);
            }
        }
        is_granted
    }

    pub(super) fn hedge_won(&mut self) {
        self.unproven_at = None;
    }

    pub(super) fn answered(&mut self, class: Class, sent: Instant, now: Instant) {
        let recent = self.recent.entry(class).or_default();
        let took = now - sent;
        if recent.delay.is_some_and(|delay| took < delay) {
            self.healthy_at = self.healthy_at.max(Some(sent));
            self.unproven_at.take_if(|probe_sent| *probe_sent <= sent);
        }
        recent.add(took);
        self.saved = MAX_SAVED.min(self.saved + 1);
    }

    /// Suspends hedging, because more requests would make the throttling worse.
    pub(super) fn throttled(&mut self) {
        self.saved = 0;
    }
}

impl Recent {
    fn add(&mut self, took: Duration) {
        self.durations.truncate(SAMPLES - 1);
        self.durations.push_front(took);
        let mut sorted = Vec::from(self.durations.clone());
        sorted.sort_unstable();
        // The delay is 1.5 times the 87.5th percentile.
        self.delay = (sorted.len() >= MIN_SAMPLES).then(|| MIN_DELAY.max(sorted[sorted.len() * 7 / 8 - 1] * 3 / 2));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const USUAL: Duration = Duration::from_millis(40);

    fn class() -> Class {
        Class::new(false, 2 << 20)
    }

    fn warmed_up(start: Instant) -> Timings {
        let mut timings = Timings::default();
        (0..1_000).for_each(|_| timings.answered(class(), start, start + USUAL));
        timings
    }

    #[test]
    fn lateness_follows_the_recent_answers_of_that_size() {
        let start = Instant::now();
        let mut timings = warmed_up(start);
        timings.answered(class(), start, start + USUAL * 50);
        assert_eq!((timings.delay(class()), timings.delay(Class::new(false, 8 << 20))), (Some(USUAL * 3 / 2), None));
        (0..SAMPLES / 4).for_each(|_| timings.answered(class(), start, start + USUAL * 10));
        assert_eq!(timings.delay(class()), Some(USUAL * 15));
    }

    #[test]
    fn hedges_stay_under_a_twentieth_of_the_requests() {
        let (mut timings, mut now, mut hedges) = (Timings::default(), Instant::now(), 0);
        for _ in 0..1_000 {
            timings.answered(class(), now, now + USUAL);
            hedges += usize::from(timings.try_hedge(class(), now, now + USUAL * 2));
            now += USUAL;
        }
        assert_eq!(hedges, 40);
    }

    #[test]
    fn a_probe_that_did_not_help_is_forgotten_once_the_store_answers_on_time_again() {
        let start = Instant::now();
        let mut timings = warmed_up(start);
        assert!(!timings.try_hedge(class(), start + USUAL, start + USUAL * 2), "it is not late yet");
        assert!(timings.try_hedge(class(), start + USUAL, start + USUAL * 3));
        timings.answered(class(), start + USUAL * 4, start + USUAL * 5);
        assert!(timings.try_hedge(class(), start + USUAL * 6, start + USUAL * 8));
    }

    #[test]
    fn a_store_that_is_slow_for_everyone_gets_one_hedge_and_one_that_throttles_none() {
        let start = Instant::now();
        let (mut timings, sent) = (warmed_up(start), start + USUAL);
        assert_eq!((0..32).filter(|_| timings.try_hedge(class(), sent, sent + USUAL * 2)).count(), 1);
        timings.answered(class(), sent + USUAL * 3, sent + USUAL * 4);
        assert!(timings.try_hedge(class(), sent, sent + USUAL * 4), "a later request has shown that the store is well");
        timings.throttled();
        assert!(!timings.try_hedge(class(), sent, sent + USUAL * 4));
    }
}
