//! What one connection remembers of its fetches, so that no partition starves another. Losing it loses no record.

use std::collections::HashMap;

use parking_lot::Mutex;
use tokio::time::Instant;

use crate::gateway::protocol::fetch::PartitionKey;

#[derive(Default)]
pub(crate) struct Turns(Mutex<State>);

#[derive(Default)]
struct State {
    /// Counts the events below.
    clock: u64,
    partitions: HashMap<PartitionKey, History>,
    /// Whether the last response left out some of the broker's records.
    was_cut: bool,
}

#[derive(Default)]
struct History {
    /// When the broker last returned records.
    offered: u64,
    /// When the client last got some, and the offset that it had asked for.
    served: Option<(u64, i64)>,
    /// Whether its batches last found no memory to be decompressed in.
    was_crowded_out: bool,
    stuck: Option<Stuck>,
}

/// A partition has had records at the broker, and none for the client.
#[derive(Clone, Copy)]
pub(super) struct Stuck {
    /// The offset that the client asks for.
    offset: i64,
    pub(super) since: Instant,
    /// The record that was found to be unreadable, if any was.
    pub(super) failed_at: Option<i64>,
}

impl Turns {
    /// Gives the order in which to ask the broker for partitions, or `None` if the client's own will do.
    ///
    /// A client moves a partition to the back when it gets records. One that is withheld would stay in front, and use
    /// up the broker's response.
    pub(super) fn with_rank<T>(&self, rewrite: impl FnOnce(Option<&dyn Fn(&PartitionKey) -> u64>) -> T) -> T {
        let state = self.0.lock();
        let rank = |key: &PartitionKey| state.partitions.get(key).map_or(0, |history| history.offered);
        rewrite(state.was_cut.then_some(&rank))
    }

    pub(super) fn note_response<'a>(&self, offered: impl Iterator<Item = &'a PartitionKey>, is_cut: bool) {
        let mut state = self.0.lock();
        state.was_cut = is_cut;
        for key in offered {
            let now = state.tick();
            state.history(key).offered = now;
        }
    }

    pub(super) fn note_served(&self, key: &PartitionKey, offset: i64) {
        let mut state = self.0.lock();
        let now = state.tick();
        let history = state.history(key);
        (history.served, history.stuck) = (Some((now, offset)), None);
    }

    pub(super) fn note_crowded_out(&self, key: &PartitionKey, is_crowded_out: bool) {
        self.0.lock().history(key).was_crowded_out = is_crowded_out;
    }

    /// The least recently served come first. Those may be withheld and hold memory, so one that found none precedes them.
    pub(super) fn place_in_line(&self, key: &PartitionKey) -> impl Ord + use<> {
        let mut state = self.0.lock();
        let history = state.history(key);
        (!history.was_crowded_out, history.served.map(|(when, _)| when))
    }

    pub(super) fn was_served_from(&self, key: &PartitionKey, offset: i64) -> bool {
        self.0.lock().history(key).served.is_some_and(|(_, from)| from == offset)
    }

    pub(super) fn has_failed_from(&self, key: &PartitionKey, offset: i64) -> bool {
        self.0.lock().history(key).stuck.is_some_and(|stuck| stuck.offset == offset && stuck.failed_at.is_some())
    }

    /// Notes that a fetch from this offset has delivered nothing. Returns what earlier fetches have found.
    pub(super) fn note_stuck(&self, key: &PartitionKey, offset: i64, failed_at: Option<i64>) -> Stuck {
        let mut state = self.0.lock();
        let stuck = &mut state.history(key).stuck;
        let earlier =
            stuck.filter(|it| it.offset == offset).unwrap_or(Stuck { offset, since: Instant::now(), failed_at: None });
        *stuck = Some(Stuck { failed_at: failed_at.or(earlier.failed_at), ..earlier });
        earlier
    }
}

impl State {
    fn tick(&mut self) -> u64 {
        self.clock += 1;
        self.clock
    }

    fn history(&mut self, key: &PartitionKey) -> &mut History {
        self.partitions.entry(key.clone()).or_default()
    }
}
