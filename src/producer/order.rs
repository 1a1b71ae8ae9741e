//! Which record may go next. No I/O.

use std::collections::BTreeSet;
use std::hash::{DefaultHasher, Hash, Hasher};

/// Which records a producer keeps in the order that they were sent.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum SendOrder {
    /// All of a topic's, which keeps every partition in order, as the plain client does.
    #[default]
    PerTopic,
    /// Those with the same key, and those with the same explicit partition. A long upload holds up
    /// less, and records with neither go as they are ready.
    PerKey,
}

/// A set of records that wait for one another. It is a hash, so a collision only adds some waiting.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Lane(u64);

/// A record's place: an earlier one is lower.
pub(super) type Place = u64;

impl Lane {
    /// Every record that librdkafka does not have yet.
    pub(super) const UNSENT: Self = Self(0);

    /// A topic's records that hold memory or wait for it.
    pub(super) fn memory(topic: &str) -> Self {
        Self::of(("memory", topic))
    }

    fn of(name: impl Hash) -> Self {
        let mut hasher = DefaultHasher::new();
        name.hash(&mut hasher);
        Self(hasher.finish())
    }
}

impl SendOrder {
    /// The lanes in which a record must be first before it goes.
    pub(super) fn lanes(self, topic: &str, key: Option<&[u8]>, partition: Option<i32>) -> Vec<Lane> {
        match self {
            // The partition is chosen inside librdkafka, so nothing finer would keep its order.
            Self::PerTopic => vec![Lane::of(("topic", topic))],
            Self::PerKey => {
                let partition = partition.filter(|partition| *partition >= 0);
                let by_key = key.map(|key| Lane::of(("key", topic, key)));
                by_key.into_iter().chain(partition.map(|partition| Lane::of(("partition", topic, partition)))).collect()
            }
        }
    }
}

#[derive(Debug, Default)]
pub(super) struct Order {
    next: Place,
    waiting: BTreeSet<(Lane, Place)>,
}

impl Order {
    pub(super) fn join(&mut self, lanes: impl IntoIterator<Item = Lane>) -> Place {
        self.next += 1;
        self.waiting.extend(lanes.into_iter().map(|lane| (lane, self.next)));
        self.next
    }

    /// The record that is first in the lane because this one has left, if any.
    pub(super) fn leave(&mut self, lane: Lane, place: Place) -> Option<Place> {
        self.waiting.remove(&(lane, place));
        self.first(lane).filter(|first| *first > place)
    }

    /// Whether nothing is ahead of `place` in these lanes.
    pub(super) fn is_first(&self, lanes: &[Lane], place: Place) -> bool {
        lanes.iter().all(|lane| self.first(*lane).is_none_or(|first| first >= place))
    }

    pub(super) fn count(&self, lane: Lane) -> usize {
        self.waiting.range((lane, Place::MIN)..=(lane, Place::MAX)).count()
    }

    pub(super) fn is_empty(&self) -> bool {
        self.waiting.is_empty()
    }

    pub(super) fn clear(&mut self) {
        self.waiting.clear();
    }

    fn first(&self, lane: Lane) -> Option<Place> {
        self.waiting.range((lane, Place::MIN)..=(lane, Place::MAX)).next().map(|(_, place)| *place)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[derive(Debug, Clone)]
    struct OwnedRecord {
        topic: bool,
        key: Option<u8>,
        partition: Option<i32>,
        ready_at: u8,
        fails: bool,
    }

    fn record() -> impl Strategy<Value = OwnedRecord> {
        let fields = (
            any::<bool>(),
            proptest::option::of(0..3u8),
            proptest::option::of(0..2),
            0..20u8,
            prop::bool::weighted(0.2),
        );
        fields.prop_map(|(topic, key, partition, ready_at, fails)| OwnedRecord {
            topic,
            key,
            partition,
            ready_at,
            fails,
        })
    }

    fn related(mode: SendOrder, a: &OwnedRecord, b: &OwnedRecord) -> bool {
        let shared = (a.key.is_some() && a.key == b.key) || (a.partition.is_some() && a.partition == b.partition);
        a.topic == b.topic && (mode == SendOrder::PerTopic || shared)
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        /// A record looks at the order only when its upload ends, or when `leave` names it.
        #[test]
        fn a_record_goes_as_soon_as_all_that_it_follows_have_gone(
            mode in prop_oneof![Just(SendOrder::PerTopic), Just(SendOrder::PerKey)],
            records in prop::collection::vec(record(), 0..40),
        ) {
            let mut order = Order::default();
            let lanes = |record: &OwnedRecord| mode.lanes(&record.topic.to_string(), record.key.as_ref().map(std::slice::from_ref), record.partition);
            let places: Vec<_> = records.iter().map(|record| order.join(lanes(record))).collect();

            let mut gone = vec![false; records.len()];
            for now in 0..20 {
                let may_go = |i: usize, gone: &[bool]| (0..i).all(|j| gone[j] || !related(mode, &records[i], &records[j]));
                let mut woken: Vec<_> = (0..records.len()).filter(|i| records[*i].ready_at == now).collect();
                while let Some(i) = woken.pop() {
                    let record = &records[i];
                    if !gone[i] && record.ready_at <= now && (record.fails || order.is_first(&lanes(record), places[i])) {
                        prop_assert!(record.fails || may_go(i, &gone), "{i} overtook a record");
                        gone[i] = true;
                        let next = lanes(record).into_iter().filter_map(|lane| order.leave(lane, places[i]));
                        woken.extend(next.map(|place| places.binary_search(&place).unwrap()));
                    }
                }
                let stuck = (0..records.len()).find(|i| !gone[*i] && records[*i].ready_at <= now && may_go(*i, &gone));
                prop_assert_eq!(stuck, None);
            }
            prop_assert!(order.is_empty());
        }
    }
}
