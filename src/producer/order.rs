//! Decides which record may be sent next. It does no I/O.

use std::collections::BTreeSet;
use std::hash::{DefaultHasher, Hash, Hasher};

/// Which records a producer keeps in the order that they were sent.
///
/// ```no_run
/// # use kafka_claim_check::{ClaimCheckProducer, PayloadStore, SendOrder, rdkafka::producer::FutureProducer};
/// # fn example(client: FutureProducer, store: PayloadStore) -> kafka_claim_check::Result<()> {
/// // A large upload for one key does not delay the records of other keys.
/// let producer = ClaimCheckProducer::builder(client, store).order(SendOrder::PerKey).build()?;
/// # Ok(()) }
/// ```
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum SendOrder {
    /// All records of a topic stay in order. This keeps every partition in order, as the plain client does.
    #[default]
    PerTopic,
    /// Records with the same key stay in order, and so do records with the same explicit partition. Records with
    /// neither are sent as soon as they are ready. A long upload delays fewer records.
    PerKey,
}

/// Records that share an order key wait for one another. It is a hash, and a collision only adds some waiting.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct OrderKey(u64);

/// A record's position in the queue. Earlier records have lower numbers.
pub(super) type Sequence = u64;

impl OrderKey {
    /// The key of every record that has not been given to librdkafka yet.
    pub(super) const UNSENT: Self = Self(0);

    /// Returns the key of a topic's records that hold memory or wait for it.
    pub(super) fn memory(topic: &str) -> Self {
        Self::of(("memory", topic))
    }

    /// Returns the keys of a record's own key and of its explicit partition. They hold in every [`SendOrder`].
    pub(super) fn of_record(topic: &str, key: Option<&[u8]>, partition: Option<i32>) -> Vec<Self> {
        let by_key = key.map(|key| Self::of(("key", topic, key)));
        let partition = partition.filter(|partition| *partition >= 0);
        by_key.into_iter().chain(partition.map(|partition| Self::of(("partition", topic, partition)))).collect()
    }

    fn of(name: impl Hash) -> Self {
        let mut hasher = DefaultHasher::new();
        name.hash(&mut hasher);
        Self(hasher.finish())
    }
}

impl SendOrder {
    /// Returns the keys under which a record must be first before it is sent.
    pub(super) fn order_keys(self, topic: &str, key: Option<&[u8]>, partition: Option<i32>) -> Vec<OrderKey> {
        let mut order_keys = OrderKey::of_record(topic, key, partition);
        if self == Self::PerTopic {
            // The partition is chosen inside librdkafka, so nothing finer would keep its order.
            order_keys.push(OrderKey::of(("topic", topic)));
        }
        order_keys
    }
}

#[derive(Debug, Default)]
pub(super) struct Order {
    next: Sequence,
    waiting: BTreeSet<(OrderKey, Sequence)>,
}

impl Order {
    pub(super) fn join(&mut self, order_keys: impl IntoIterator<Item = OrderKey>) -> Sequence {
        self.next += 1;
        self.add_keys(self.next, order_keys);
        self.next
    }

    /// Puts a record under more keys, in the position that it has had since it joined.
    pub(super) fn add_keys(&mut self, sequence: Sequence, order_keys: impl IntoIterator<Item = OrderKey>) {
        self.waiting.extend(order_keys.into_iter().map(|order_key| (order_key, sequence)));
    }

    /// Removes a record from one key. Returns the record that has become first as a result, if any.
    pub(super) fn leave(&mut self, order_key: OrderKey, sequence: Sequence) -> Option<Sequence> {
        self.waiting.remove(&(order_key, sequence));
        self.first(order_key).filter(|first| *first > sequence)
    }

    /// Returns whether no record is ahead of `sequence` under any of these keys.
    pub(super) fn is_first(&self, order_keys: &[OrderKey], sequence: Sequence) -> bool {
        order_keys.iter().all(|order_key| self.first(*order_key).is_none_or(|first| first >= sequence))
    }

    pub(super) fn count(&self, order_key: OrderKey) -> usize {
        self.waiting.range((order_key, Sequence::MIN)..=(order_key, Sequence::MAX)).count()
    }

    pub(super) fn is_empty(&self) -> bool {
        self.waiting.is_empty()
    }

    pub(super) fn clear(&mut self) {
        self.waiting.clear();
    }

    fn first(&self, order_key: OrderKey) -> Option<Sequence> {
        self.waiting
            .range((order_key, Sequence::MIN)..=(order_key, Sequence::MAX))
            .next()
            .map(|(_, sequence)| *sequence)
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
            let order_keys = |record: &OwnedRecord| mode.order_keys(&record.topic.to_string(), record.key.as_ref().map(std::slice::from_ref), record.partition);
            let sequences: Vec<_> = records.iter().map(|record| order.join(order_keys(record))).collect();

            let mut gone = vec![false; records.len()];
            for now in 0..20 {
                let may_go = |i: usize, gone: &[bool]| (0..i).all(|j| gone[j] || !related(mode, &records[i], &records[j]));
                let mut woken: Vec<_> = (0..records.len()).filter(|i| records[*i].ready_at == now).collect();
                while let Some(i) = woken.pop() {
                    let record = &records[i];
                    if !gone[i] && record.ready_at <= now && (record.fails || order.is_first(&order_keys(record), sequences[i])) {
                        prop_assert!(record.fails || may_go(i, &gone), "{i} overtook a record");
                        gone[i] = true;
                        let next = order_keys(record).into_iter().filter_map(|order_key| order.leave(order_key, sequences[i]));
                        woken.extend(next.map(|sequence| sequences.binary_search(&sequence).unwrap()));
                    }
                }
                let stuck = (0..records.len()).find(|i| !gone[*i] && records[*i].ready_at <= now && may_go(*i, &gone));
                prop_assert_eq!(stuck, None);
            }
            prop_assert!(order.is_empty());
        }
    }
}
