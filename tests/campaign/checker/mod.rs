//! Finds broken promises in a history.

mod consumers;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};

use crate::history::{At, Entry, Event, History, Id};
use crate::topics::{Group, Topic};

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Anomaly {
    /// Acknowledged, and not in the log where the broker said.
    Lost(Topic, Id),
    /// Kafka held the record at the end, or after the group had gone past it.
    NeverDelivered(Group, Id),
    WrongPayload(Group, At),
    Unresolved(Group, At, String),
    ReferenceWithoutObject(Topic, Id),
    ProducedOutOfOrder(Topic, At),
    DeliveredOutOfOrder(Group, At),
    CommittedBeforeDone(Group, At),
    NotSentYetArrived(Topic, Id),
    AbortedYetSeen(At),
    CopiedTwice(Id),
    NeverCopied(Topic, Id),
    Orphan(String),
    ErasedYetStored(String),
    NeverResumed(Group, i32),
    /// A partition that needs no store kept getting records, and its consumer got none of them for this many seconds.
    Starved(usize),
    Crashed(u32, String),
    MemoryGrew(u32),
}

pub fn check(history: &History) -> BTreeSet<Anomaly> {
    use consumers::{commits, deliveries, order, payloads, progress};
    let checks: [fn(&History) -> Vec<Anomaly>; 10] =
        [sends, produced_order, deliveries, order, payloads, commits, progress, copies, objects, memory];
    checks.into_iter().flat_map(|check| check(history)).collect()
}

/// Whether waiting longer could change no verdict.
pub fn is_finished(history: &History) -> bool {
    let found = [consumers::deliveries, consumers::commits, copies].into_iter().flat_map(|check| check(history));
    !found
        .into_iter()
        .any(|it| matches!(it, Anomaly::NeverDelivered(..) | Anomaly::NeverResumed(..) | Anomaly::NeverCopied(..)))
}

/// The records that consumers may pass over: `erase` was run on them, and got as far as its marker.
fn erased(history: &History) -> BTreeSet<(Topic, Id)> {
    let erasing = |event: &Event| if let Event::Erasing(topic, id) = *event { Some((topic, id)) } else { None };
    let mut records: BTreeSet<_> = history.entries.iter().filter_map(|entry| erasing(&entry.event)).collect();
    let objects = &history.before_cleanup;
    for (_, record) in objects.referenced.iter().filter(|(name, _)| !objects.erased.contains(*name)) {
        records.remove(record);
    }
    records
}

fn sends(history: &History) -> Vec<Anomaly> {
    let logged = history.logs.iter().flat_map(|(topic, log)| log.values().map(|id| (*topic, *id)));
    let arrived: BTreeSet<_> = logged.collect();
    let judge = |process: u32, event: &Event| match *event {
        Event::Acknowledged(topic, ..) if !topic.is_durable() => None,
        // librdkafka does not always learn the offset.
        Event::Acknowledged(topic, At(_, ..0), id) if arrived.contains(&(topic, id)) => None,
        Event::Acknowledged(topic, at, id) if history.logs[&topic].get(&at) != Some(&id) => {
            Some(Anomaly::Lost(topic, id))
        }
        Event::NotSent(topic, id) if arrived.contains(&(topic, id)) => Some(Anomaly::NotSentYetArrived(topic, id)),
        Event::Unresolved(group, at, ref kind) => Some(Anomaly::Unresolved(group, at, kind.clone())),
        Event::Crashed(ref how) => Some(Anomaly::Crashed(process, how.clone())),
        _ => None,
    };
    history.entries.iter().filter_map(|entry| judge(entry.process, &entry.event)).collect()
}

/// In each partition, one producer's records are in the order that it sent them.
fn produced_order(history: &History) -> Vec<Anomaly> {
    // Once a delivery has timed out, librdkafka starts a new epoch, in which it may send later records again.
    let timed_out = |entry: &Entry| {
        if let Event::OutcomeUnknown(topic) = entry.event { Some((topic, entry.process)) } else { None }
    };
    let may_repeat: BTreeSet<_> = history.entries.iter().filter_map(timed_out).collect();
    let mut found = Vec::new();
    for (topic, log) in history.logs.iter().filter(|(topic, _)| topic.is_durable()) {
        // The pipeline copies the repeats of its input too.
        let sent_to = if *topic == Topic::Output { Topic::Input } else { *topic };
        let mut latest = BTreeMap::new();
        let mut seen = BTreeSet::new();
        for (at, id @ Id(process, count)) in log {
            // `copy` promises each record at least once.
            let is_excused = !seen.insert(id) && (may_repeat.contains(&(sent_to, *process)) || *topic == Topic::Copy);
            if !is_excused && latest.insert((at.0, process), count) >= Some(count) {
                found.push(Anomaly::ProducedOutOfOrder(*topic, *at));
            }
        }
    }
    found
}

/// The pipeline copies each record to its partition exactly once, and `copy` at least once.
fn copies(history: &History) -> Vec<Anomaly> {
    let erased = erased(history);
    let mut found = Vec::new();
    for (from, to) in [(Topic::Input, Topic::Output), (Topic::Mixed, Topic::Copy)] {
        let mut counts: BTreeMap<(i32, Id), [usize; 2]> = BTreeMap::new();
        for (side, topic) in [from, to].iter().enumerate() {
            history.logs[topic].iter().for_each(|(at, id)| counts.entry((at.0, *id)).or_default()[side] += 1);
        }
        for ((_, id), [originals, copies]) in counts {
            if copies < originals && !erased.contains(&(from, id)) {
                found.push(Anomaly::NeverCopied(from, id));
            } else if copies > originals && (to == Topic::Output || originals == 0) {
                found.push(Anomaly::CopiedTwice(id));
            }
        }
    }
    found
}

/// The last cleanup left exactly the objects that records name.
///
/// Kafka goes on dropping records meanwhile, and a store can finish an upload long after its client gave up. So an
/// orphan counts only if it was one before that cleanup too.
fn objects(history: &History) -> Vec<Anomaly> {
    let History { before_cleanup: before, after_cleanup: after, .. } = history;
    let erased = erased(history);
    let is_dangling =
        |(name, record): &(&String, &(Topic, Id))| !after.stored.contains(*name) && !erased.contains(record);
    let dangling = after.referenced.iter().filter(is_dangling);
    let orphans = after.stored.intersection(&before.stored).filter(|name| !before.referenced.contains_key(*name));
    let mut found = Vec::from_iter(dangling.map(|(_, (topic, id))| Anomaly::ReferenceWithoutObject(*topic, *id)));
    found.extend(orphans.cloned().map(Anomaly::Orphan));
    found.extend(history.entries.iter().filter_map(|entry| match &entry.event {
        Event::Erased(name) if before.stored.contains(name) => Some(Anomaly::ErasedYetStored(name.clone())),
        _ => None,
    }));
    found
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
