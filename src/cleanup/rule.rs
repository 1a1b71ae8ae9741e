//! The rule that decides which objects may be deleted. It does no I/O and reads no clock.

use std::time::{Duration, SystemTime};

use crate::wire::names::ObjectId;

/// What one run knows: when its scan began, and which ids records have named since.
pub(super) struct Rule {
    scan_began: SystemTime,
    grace: Duration,
    /// The referenced ids, sorted. At 16 bytes each, this takes a third of the peak memory of a growing hash set.
    referenced: Vec<ObjectId>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Decision {
    Referenced,
    /// Its reference may still be on its way to Kafka.
    Young,
    Garbage,
}

impl Rule {
    pub(super) fn new(scan_began: SystemTime, grace: Duration) -> Self {
        Self { scan_began, grace, referenced: Vec::new() }
    }

    /// Marks ids as referenced for the rest of the run, even if their records are deleted meanwhile.
    pub(super) fn keep(&mut self, referenced: Vec<ObjectId>) {
        if referenced.is_empty() {
            return;
        }
        if self.referenced.is_empty() {
            self.referenced = referenced;
        } else {
            self.referenced.extend(referenced);
        }
        // The stable sort merges sorted runs, so adding a few ids takes linear time.
        self.referenced.sort();
        self.referenced.dedup();
    }

    pub(super) fn judge(&self, id: ObjectId) -> Decision {
        if self.referenced.binary_search(&id).is_ok() {
            Decision::Referenced
        } else if self.is_old(id.created()) {
            Decision::Garbage
        } else {
            Decision::Young
        }
    }

    /// Returns whether the grace period had passed when the scan began. With a later time, a long scan could outlast
    /// the grace period, and delete an object whose reference was sent after its partition was read.
    pub(super) fn is_old(&self, created: SystemTime) -> bool {
        self.scan_began.duration_since(created).is_ok_and(|age| age > self.grace)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const GRACE: u64 = 20;

    /// One object's life, in milliseconds.
    #[derive(Debug, Clone)]
    struct Life {
        created: u64,
        /// When Kafka takes its reference, within the grace period, and when it drops it. `None` for an orphan.
        held: Option<(u64, u64)>,
    }

    fn life() -> impl Strategy<Value = Life> {
        (0..100u64, prop::option::of((0..=GRACE, 1..100u64))).prop_map(|(created, record)| Life {
            created,
            held: record.map(|(delay, retention)| (created + delay, created + delay + retention)),
        })
    }

    fn id(millis: u64, serial: usize) -> ObjectId {
        let uuid = uuid::Builder::from_unix_timestamp_millis(millis, &[serial as u8; 10]).into_uuid();
        ObjectId::parse(uuid.to_string()).unwrap()
    }

    fn at(millis: u64) -> SystemTime {
        SystemTime::UNIX_EPOCH + Duration::from_millis(millis)
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        /// The first pass sees what Kafka holds when the scan begins, and each later one what it holds by then.
        #[test]
        fn garbage_is_exactly_what_is_old_and_will_never_be_needed_again(
            lives in prop::collection::vec(life(), 0..60),
            began in 0..150u64,
            later_passes in prop::collection::vec(0..100u64, 0..3),
        ) {
            let objects: Vec<_> = lives.iter().enumerate().map(|(n, life)| (id(life.created, n), life)).collect();
            let mut rule = Rule::new(at(began), Duration::from_millis(GRACE));
            for now in [0].iter().chain(&later_passes).map(|after| began + after) {
                let is_held = |life: &Life| life.held.is_some_and(|(from, to)| (from..to).contains(&now));
                rule.keep(objects.iter().filter(|(_, life)| is_held(life)).map(|(id, _)| *id).collect());

                for (id, life) in &objects {
                    let needed = life.held.is_some_and(|(_, dropped)| dropped > began);
                    let old = life.created + GRACE < began;
                    prop_assert_eq!(rule.judge(*id) == Decision::Garbage, old && !needed, "{:?}", life);
                    prop_assert!(!is_held(life) || rule.judge(*id) == Decision::Referenced);
                }
            }
        }
    }

    #[test]
    fn an_endless_grace_period_keeps_everything() {
        assert_eq!(Rule::new(SystemTime::now(), Duration::MAX).judge(id(0, 0)), Decision::Young);
    }
}
