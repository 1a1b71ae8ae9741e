//! Which fault comes when. It follows from the seed alone.

use std::time::Duration;

use crate::servers::{STORE, Weather};
use crate::workers::{SLOTS, STEADY};

/// A killed broker needs about this long to be back in sync, and losing a second one meanwhile would only stop all traffic.
const BROKER_RECOVERY: Duration = Duration::from_secs(15);
const SERVERS_ALONE: Duration = Duration::from_secs(12);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Fault {
    KillWorker(usize),
    FreezeWorker(usize),
    RemoveWorker(usize),
    KillServer(usize),
    Store(Weather),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Outage {
    pub fault: Fault,
    pub from: Duration,
    pub until: Duration,
}

impl Outage {
    /// Whether `next` would strike what this has not let go of yet.
    fn excludes(&self, next: &Self) -> bool {
        use Fault::*;
        match (self.fault, next.fault) {
            (KillWorker(a) | FreezeWorker(a) | RemoveWorker(a), KillWorker(b) | FreezeWorker(b) | RemoveWorker(b)) => {
                a == b && next.from <= self.until + Duration::from_secs(1)
            }
            (KillServer(a), KillServer(b)) => (a == STORE) == (b == STORE) && next.from <= self.until + BROKER_RECOVERY,
            (Store(_), Store(_)) => next.from <= self.until,
            _ => false,
        }
    }
}

pub fn schedule(seed: u64, duration: Duration) -> Vec<Outage> {
    let (mut random, mut outages, mut from) =
        (fastrand::Rng::with_seed(seed), Vec::<Outage>::new(), Duration::from_secs(3));
    while from < duration {
        // A rebalance would mend a partition that is stuck, so the end has faults of the servers alone.
        let first_kind = if from + SERVERS_ALONE < duration { 0 } else { 7 };
        let (fault, longest_ms) = match random.u8(first_kind..12) {
            0..3 => (Fault::KillWorker(random.usize(STEADY..SLOTS)), 2_000),
            // Up to longer than a group's session.
            3..5 => (Fault::FreezeWorker(random.usize(..SLOTS)), 8_000),
            5..7 => (Fault::RemoveWorker(random.usize(STEADY..SLOTS)), 6_000),
            7..9 => (Fault::KillServer(random.usize(..=STORE)), 3_000),
            _ => (Fault::Store([Weather::Slow, Weather::Refusing, Weather::Cutting][random.usize(..3)]), 4_000),
        };
        let next = Outage { fault, from, until: from + Duration::from_millis(random.u64(500..longest_ms)) };
        if !outages.iter().any(|earlier| earlier.excludes(&next)) {
            outages.push(next);
            from += Duration::from_millis(random.u64(500..2_500));
        } else {
            from += Duration::from_millis(50);
        }
    }
    outages
}
