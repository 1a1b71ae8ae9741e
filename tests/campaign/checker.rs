//! Finds broken promises in a history.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound::{Excluded, Unbounded};

use crate::history::{At, Event, GROUPS, Group, History, Id};

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Anomaly {
    /// Acknowledged, and not in the log where the broker said.
    Lost(Id),
    NeverDelivered(Group, Id),
    WrongPayload(Group, At),
    Unresolved(At, String),
    ReferenceWithoutObject(String),
    ProducedOutOfOrder(At),
    DeliveredOutOfOrder(Group, At),
    CommittedBeforeDone(Group, At),
    NotSentYetArrived(Id),
    AbortedYetSeen(At),
    CopiedTwice(Id),
    NeverCopied(Id),
    Orphan(String),
    NeverResumed(Group, i32),
    Crashed(u32, String),
    MemoryGrew(u32),
}

pub fn check(history: &History) -> BTreeSet<Anomaly> {
    let checks: [fn(&History) -> Vec<Anomaly>; 6] = [sends, deliveries, commits, copies, objects, memory];
    checks.into_iter().flat_map(|check| check(history)).collect()
}

fn sends(history: &History) -> Vec<Anomaly> {
    let (mut found, mut latest, mut seen) = (Vec::new(), BTreeMap::new(), BTreeSet::new());
    // Once a delivery has timed out, librdkafka starts a new epoch, in which it may send later records again.
    let timed_out = history.entries.iter().filter(|entry| entry.event == Event::OutcomeUnknown);
    let may_repeat: BTreeSet<u32> = timed_out.map(|entry| entry.process).collect();
    for group in [Group::Pipeline, Group::Audit] {
        for (at, id @ Id(process, count)) in history.log(group) {
            let is_excused = !seen.insert((group, id)) && may_repeat.contains(process);
            if !is_excused && latest.insert((group, at.0, process), count) >= Some(count) {
                found.push(Anomaly::ProducedOutOfOrder(*at));
            }
        }
    }
    let arrived: BTreeSet<_> = history.input.values().collect();
    found.extend(history.entries.iter().filter_map(|entry| match &entry.event {
        // librdkafka does not always learn the offset.
        Event::Acknowledged(id, At(_, ..0)) if arrived.contains(id) => None,
        Event::Acknowledged(id, at) if history.input.get(at) != Some(id) => Some(Anomaly::Lost(*id)),
        Event::NotSent(id) if arrived.contains(id) => Some(Anomaly::NotSentYetArrived(*id)),
        Event::Crashed(how) => Some(Anomaly::Crashed(entry.process, how.clone())),
        _ => None,
    }));
    found
}

/// Between restarts, a process gets exactly the log's next record each time.
fn deliveries(history: &History) -> Vec<Anomaly> {
    let (mut found, mut previous, mut handed) = (Vec::new(), BTreeMap::new(), BTreeSet::new());
    let aborted =
        history.entries.iter().filter_map(|entry| if let Event::Aborted(id) = entry.event { Some(id) } else { None });
    let aborted: BTreeSet<Id> = aborted.collect();
    for entry in &history.entries {
        match entry.event {
            Event::Restarted(partition) => _ = previous.remove(&(entry.process, partition)),
            Event::Unresolved { at, ref kind } => {
                previous.insert((entry.process, at.0), at);
                found.push(Anomaly::Unresolved(at, kind.clone()));
            }
            Event::Handed { group, at, id, whole, transaction } => {
                let log = history.log(group);
                let follows =
                    |previous: At| log.range((Excluded(previous), Unbounded)).next().map(|(at, _)| *at) == Some(at);
                if !previous.insert((entry.process, at.0), at).is_none_or(follows) {
                    found.push(Anomaly::DeliveredOutOfOrder(group, at));
                }
                if !log.contains_key(&at) || transaction.is_some_and(|id| aborted.contains(&id)) {
                    found.push(Anomaly::AbortedYetSeen(at));
                } else if !whole || log[&at] != id {
                    found.push(Anomaly::WrongPayload(group, at));
                }
                handed.insert((group, at));
            }
            _ => {}
        }
    }
    for group in GROUPS {
        let missed = history.log(group).iter().filter(|(at, _)| !handed.contains(&(group, **at)));
        found.extend(missed.map(|(_, id)| Anomaly::NeverDelivered(group, *id)));
    }
    found
}

/// Each record was done before the first commit past it was seen, and each group got to the end.
fn commits(history: &History) -> Vec<Anomaly> {
    let mut entries: Vec<_> = history.entries.iter().collect();
    entries.sort_by_key(|entry| entry.micros);
    let (mut found, mut done, mut committed) = (Vec::new(), BTreeSet::new(), BTreeMap::new());
    for entry in entries {
        match entry.event {
            Event::Done(group, at) => _ = done.insert((group, at)),
            Event::Committed(group, At(partition, offset)) => {
                let highest: &mut i64 = committed.entry((group, partition)).or_default();
                let passed = history.log(group).range(At(partition, offset.min(*highest))..At(partition, offset));
                let early = passed.filter(|(at, _)| !done.contains(&(group, **at)));
                found.extend(early.map(|(at, _)| Anomaly::CommittedBeforeDone(group, *at)));
                *highest = offset.max(*highest);
            }
            _ => {}
        }
    }
    for group in GROUPS {
        let left =
            history.log(group).keys().filter(|at| committed.get(&(group, at.0)).is_none_or(|offset| *offset <= at.1));
        found.extend(left.map(|at| Anomaly::NeverResumed(group, at.0)));
    }
    found
}

/// The output has each record exactly as often as the input.
fn copies(history: &History) -> Vec<Anomaly> {
    let mut surplus: BTreeMap<Id, i32> = BTreeMap::new();
    history.output.values().for_each(|id| *surplus.entry(*id).or_default() += 1);
    history.input.values().for_each(|id| *surplus.entry(*id).or_default() -= 1);
    let uneven = surplus.into_iter().filter(|(_, surplus)| *surplus != 0);
    uneven.map(|(id, surplus)| if surplus > 0 { Anomaly::CopiedTwice(id) } else { Anomaly::NeverCopied(id) }).collect()
}

fn objects(History { referenced, stored, .. }: &History) -> Vec<Anomaly> {
    let dangling = referenced.difference(stored).cloned().map(Anomaly::ReferenceWithoutObject);
    dangling.chain(stored.difference(referenced).cloned().map(Anomaly::Orphan)).collect()
}

/// An outage fills the budgets, so this compares each half's lowest point once warm, which only a leak keeps raising.
fn memory(history: &History) -> Vec<Anomaly> {
    let grew = |(_, [early, late]): &(u32, [u64; 2])| *late > early + (48 << 10);
    memory_floors(history).into_iter().filter(grew).map(|(process, _)| Anomaly::MemoryGrew(process)).collect()
}

/// For each process that was sampled for long enough, its least resident KiB in its second and in its last quarter.
pub fn memory_floors(history: &History) -> Vec<(u32, [u64; 2])> {
    let mut samples: BTreeMap<u32, Vec<u64>> = BTreeMap::new();
    for entry in &history.entries {
        if let Event::ResidentKib(kib) = entry.event {
            samples.entry(entry.process).or_default().push(kib);
        }
    }
    let floor = |samples: &[u64], quarter: usize| {
        samples[samples.len() * quarter / 4..samples.len() * (quarter + 1) / 4].iter().min().copied()
    };
    let long_lived = samples.into_iter().filter(|(_, samples)| samples.len() >= 30);
    long_lived.filter_map(|(process, samples)| Some((process, [floor(&samples, 1)?, floor(&samples, 3)?]))).collect()
}

#[cfg(test)]
mod tests {
    use super::Anomaly::*;
    use super::*;
    use crate::history::Entry;

    const A: (At, Id) = (At(0, 0), Id(1, 0));
    const B: (At, Id) = (At(0, 2), Id(1, 1));
    const C: (At, Id) = (At(0, 3), Id(1, 2));
    const GROUP: Group = Group::Sequential;

    fn handed(group: Group, (at, id): (At, Id)) -> Event {
        Event::Handed { group, at, id, whole: true, transaction: (group == Group::Audit).then_some(Id(9, 0)) }
    }

    impl History {
        fn push(&mut self, process: u32, event: Event) {
            self.entries.push(Entry { micros: self.entries.len() as u64 + 1, process, event });
        }

        fn find(&mut self, event: Event) -> &mut Entry {
            self.entries.iter_mut().find(|entry| entry.event == event).unwrap()
        }
    }

    /// The anomalies of a clean history, once `spoil` has changed it.
    fn after(spoil: impl FnOnce(&mut History)) -> Vec<Anomaly> {
        let (log, objects) = (BTreeMap::from([A, B, C]), BTreeSet::from(["x".to_owned()]));
        let mut history = History {
            entries: Vec::new(),
            input: log.clone(),
            output: log,
            referenced: objects.clone(),
            stored: objects,
        };
        [A, B, C].into_iter().for_each(|(at, id)| history.push(1, Event::Acknowledged(id, at)));
        for (group, process) in GROUPS.into_iter().zip(2..) {
            for record in [A, B, C] {
                history.push(process, handed(group, record));
                history.push(process, Event::Done(group, record.0));
            }
            history.push(0, Event::Committed(group, At(0, 4)));
        }
        spoil(&mut history);
        check(&history).into_iter().collect()
    }

    #[test]
    fn a_clean_history_may_have_gaps_repeats_after_a_restart_and_unsent_records() {
        let allowed = [
            Event::Restarted(0),
            handed(GROUP, B),
            handed(GROUP, C),
            Event::NotSent(Id(1, 3)),
            Event::Aborted(Id(9, 1)),
        ];
        assert_eq!(after(|history| allowed.into_iter().for_each(|event| history.push(2, event))), []);
    }

    #[test]
    fn a_producers_anomalies_are_found() {
        assert_eq!(after(|history| history.push(1, Event::Acknowledged(Id(1, 3), At(0, 4)))), [Lost(Id(1, 3))]);
        assert_eq!(after(|history| history.push(1, Event::NotSent(B.1))), [NotSentYetArrived(B.1)]);
        assert!(after(|history| history.input.extend([(B.0, C.1), (C.0, B.1)])).contains(&ProducedOutOfOrder(C.0)));
        assert!(after(|history| history.output.extend([(B.0, C.1), (C.0, B.1)])).contains(&ProducedOutOfOrder(C.0)));
        assert_eq!(after(|history| history.push(1, Event::Crashed("panic".into()))), [Crashed(1, "panic".into())]);
    }

    #[test]
    fn a_repeat_in_the_input_is_excused_only_after_a_delivery_timed_out() {
        let repeat = |history: &mut History| history.input.extend([(At(0, 1), A.1)]);
        assert!(after(repeat).contains(&ProducedOutOfOrder(At(0, 1))));
        let excused = after(|history| (repeat(history), history.push(1, Event::OutcomeUnknown)).0);
        assert!(!excused.contains(&ProducedOutOfOrder(At(0, 1))) && excused.contains(&NeverCopied(A.1)));
        assert_eq!(after(|history| history.push(1, Event::Acknowledged(Id(1, 3), At(0, -1001)))), [Lost(Id(1, 3))]);
    }

    #[test]
    fn a_consumers_anomalies_are_found() {
        let skipped = after(|history| history.entries.retain(|entry| entry.event != handed(GROUP, B)));
        assert_eq!(skipped, [NeverDelivered(GROUP, B.1), DeliveredOutOfOrder(GROUP, C.0)]);
        assert_eq!(after(|history| history.push(2, handed(GROUP, C))), [DeliveredOutOfOrder(GROUP, C.0)]);
        let damaged = Event::Handed { group: GROUP, at: A.0, id: A.1, whole: false, transaction: None };
        assert_eq!(after(|history| history.push(7, damaged)), [WrongPayload(GROUP, A.0)]);
        assert_eq!(after(|history| history.push(7, handed(GROUP, (A.0, B.1)))), [WrongPayload(GROUP, A.0)]);
        assert_eq!(
            after(|history| history.push(7, Event::Unresolved { at: A.0, kind: "Missing".into() })),
            [Unresolved(A.0, "Missing".into())]
        );
    }

    #[test]
    fn a_commit_that_is_early_or_never_comes_is_found() {
        assert_eq!(
            after(|history| history.find(Event::Done(GROUP, B.0)).micros = 999),
            [CommittedBeforeDone(GROUP, B.0)]
        );
        let stuck =
            after(|history| history.find(Event::Committed(GROUP, At(0, 4))).event = Event::Committed(GROUP, C.0));
        assert_eq!(stuck, [NeverResumed(GROUP, 0)]);
    }

    #[test]
    fn a_pipelines_anomalies_are_found() {
        assert_eq!(after(|history| history.push(4, Event::Aborted(Id(9, 0)))), [A.0, B.0, C.0].map(AbortedYetSeen));
        assert_eq!(after(|history| history.push(7, handed(Group::Audit, (At(0, 1), A.1)))), [AbortedYetSeen(At(0, 1))]);
        let repeated = after(|history| _ = history.output.insert(C.0, B.1));
        assert!(repeated.contains(&CopiedTwice(B.1)) && repeated.contains(&NeverCopied(C.1)));
    }

    #[test]
    fn the_stores_anomalies_are_found() {
        assert_eq!(
            after(|history| history.stored = ["y".to_owned()].into()),
            [ReferenceWithoutObject("x".into()), Orphan("y".into())]
        );
    }

    #[test]
    fn a_leak_is_found_and_a_spike_is_not() {
        let sampled = |mib: fn(u64) -> u64| {
            after(|history| (0..60).for_each(|second| history.push(1, Event::ResidentKib(mib(second) << 10))))
        };
        assert_eq!(sampled(|second| 20 + 2 * second), [MemoryGrew(1)]);
        assert_eq!(sampled(|second| if second % 10 < 8 { 20 + 2 * second } else { 20 }), []);
    }
}
