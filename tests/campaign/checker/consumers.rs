//! The checks of what the consumers got.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound::Excluded;

use super::{Anomaly, erased};
use crate::history::{At, Entry, Event, History, Id};
use crate::topics::{Group, INLINE_PARTITION, Topic};

/// A frozen consumer and a cut link together hold a partition up for less than this many seconds.
const STARVED_AFTER: usize = 20;

/// Each group finished every record, except those that Kafka dropped before the group got to them.
pub fn deliveries(history: &History) -> Vec<Anomaly> {
    let mut first_handed = BTreeMap::new();
    let mut done = BTreeSet::new();
    for entry in in_time_order(history) {
        match entry.event {
            Event::Handed(group, at, id) => _ = first_handed.entry((group, at, id)).or_insert(entry.micros),
            Event::Done(group, at, id, _) => _ = done.insert((group, at, id)),
            _ => {}
        }
    }
    let mut owed = BTreeSet::new();
    for group in Group::all() {
        owed.extend(history.logs[&group.topic()].iter().map(|(at, id)| (group, *at, *id)));
        for entry in &history.entries {
            let Event::Snapshot(topic, records) = &entry.event else { continue };
            for partition in records.chunk_by(|(a, _), (b, _)| a.0 == b.0).filter(|_| *topic == group.topic()) {
                let records = partition.iter().map(|(at, id)| (group, *at, *id));
                // Kafka still held these after the group had got a later record.
                let is_ahead = |record: &_| first_handed.get(record).is_none_or(|micros| *micros >= entry.micros);
                owed.extend(records.rev().skip_while(is_ahead).skip(1));
            }
        }
    }
    let erased = erased(history);
    let replacements = replacements(history);
    // A second unclean election can bring back a record that Kafka had lost. Kafka does not send a consumer back to it.
    let got_replacement = |&(group, at, id): &(Group, At, Id)| {
        replacements.get(&(group.topic(), at, id)).is_some_and(|newer| done.contains(&(group, at, *newer)))
    };
    let missed = owed.difference(&done).filter(|record| !got_replacement(record));
    let unvalidated = resumed_past(history);
    let missed = missed.filter(|(group, at, _)| *group != Group::Resuming || !unvalidated.contains(at));
    let missed = missed.filter(|(group, _, id)| !erased.contains(&(group.topic(), *id)));
    missed.map(|(group, _, id)| Anomaly::NeverDelivered(*group, *id)).collect()
}

/// The offsets of lost records that a member finished, and then lost the partition before it met the new leader.
/// librdkafka does not check the committed offset for truncation when the next member starts from it.
fn resumed_past(history: &History) -> BTreeSet<At> {
    let mut passed = BTreeSet::new();
    // For each partition, its reader, and the lost records that it has finished since its last lasting one.
    let mut readers: BTreeMap<i32, (u32, Vec<At>)> = BTreeMap::new();
    for entry in in_time_order(history) {
        match entry.event {
            Event::Restarted(partition) => {
                let restarted = readers.get_mut(&partition).filter(|(reader, _)| *reader == entry.process);
                passed.extend(restarted.into_iter().flat_map(|(_, lost)| lost.drain(..)));
            }
            Event::Done(Group::Resuming, at, id, _) => {
                let (reader, lost) = readers.entry(at.0).or_default();
                if std::mem::replace(reader, entry.process) != entry.process {
                    passed.extend(lost.drain(..));
                }
                if history.logs[&Topic::Unclean].get(&at) == Some(&id) { lost.clear() } else { lost.push(at) }
            }
            _ => {}
        }
    }
    passed
}

/// For each acknowledged record that an unclean election lost, the record that was next acknowledged at its offset.
fn replacements(history: &History) -> BTreeMap<(Topic, At, Id), Id> {
    let mut latest = BTreeMap::new();
    let mut replacements = BTreeMap::new();
    for entry in in_time_order(history) {
        if let Event::Acknowledged(topic @ Topic::Unclean, at, id) = entry.event
            && let Some(lost) = latest.insert(at, id)
        {
            replacements.insert((topic, at, lost), id);
        }
    }
    replacements
}

/// Between restarts, a process gets the log's next record each time.
pub fn order(history: &History) -> Vec<Anomaly> {
    let erased = erased(history);
    let mut previous = BTreeMap::new();
    let mut found = Vec::new();
    for entry in &history.entries {
        match entry.event {
            Event::Restarted(partition) => _ = previous.remove(&(entry.process, partition)),
            Event::Unresolved(_, at, _) => _ = previous.insert((entry.process, at.0), at),
            Event::Handed(group, at, _) if !group.topic().reuses_offsets() => {
                let Some(previous) = previous.insert((entry.process, at.0), at) else { continue };
                let is_erased = |(_, id): (&At, &Id)| erased.contains(&(group.topic(), *id));
                let log = &history.logs[&group.topic()];
                if previous >= at || !log.range((Excluded(previous), Excluded(at))).all(is_erased) {
                    found.push(Anomaly::DeliveredOutOfOrder(group, at));
                }
            }
            _ => {}
        }
    }
    found
}

/// Each record came with its own payload, and none came from an aborted transaction.
pub fn payloads(history: &History) -> Vec<Anomaly> {
    let aborted = |entry: &Entry| if let Event::Aborted(id) = entry.event { Some(id) } else { None };
    let aborted: BTreeSet<Id> = history.entries.iter().filter_map(aborted).collect();
    let mut checksums = BTreeMap::new();
    let mut judge = |event: &Event| match *event {
        Event::InTransaction(at, transaction) => aborted.contains(&transaction).then_some(Anomaly::AbortedYetSeen(at)),
        Event::Done(group, at, id, checksum) => {
            let is_whole = checksum == *checksums.entry(id).or_insert_with(|| crc32fast::hash(&id.payload()));
            match history.logs[&group.topic()].get(&at) {
                _ if !is_whole => Some(Anomaly::WrongPayload(group, at)),
                _ if !group.topic().is_durable() => None,
                None => Some(Anomaly::AbortedYetSeen(at)),
                Some(logged) => (*logged != id).then_some(Anomaly::WrongPayload(group, at)),
            }
        }
        _ => None,
    };
    history.entries.iter().filter_map(|entry| judge(&entry.event)).collect()
}

/// On a durable topic, each record was done before the first commit past it was seen, and each group got to the end.
pub fn commits(history: &History) -> Vec<Anomaly> {
    let erased = erased(history);
    let mut done = BTreeSet::new();
    let mut committed = BTreeMap::new();
    let mut found = Vec::new();
    for entry in in_time_order(history) {
        match entry.event {
            Event::Done(group, at, ..) => _ = done.insert((group, at)),
            Event::Committed(group, At(partition, offset)) => {
                let highest: &mut i64 = committed.entry((group, partition)).or_default();
                let log = &history.logs[&group.topic()];
                let passed = log.range(At(partition, offset.min(*highest))..At(partition, offset));
                let is_open =
                    |(at, id): &(&At, &Id)| !done.contains(&(group, **at)) && !erased.contains(&(group.topic(), **id));
                found.extend(passed.filter(is_open).map(|(at, _)| Anomaly::CommittedBeforeDone(group, *at)));
                *highest = offset.max(*highest);
            }
            _ => {}
        }
    }
    for group in Group::all().filter(|group| group.topic().is_durable()) {
        // The pipeline commits only when it has a record, so it may stop short of an erased one.
        let is_left = |(at, id): &(&At, &Id)| {
            committed.get(&(group, at.0)).is_none_or(|next| *next <= at.1) && !erased.contains(&(group.topic(), **id))
        };
        found.extend(
            history.logs[&group.topic()].iter().filter(is_left).map(|(at, _)| Anomaly::NeverResumed(group, at.0)),
        );
    }
    found
}

/// The partition that needs no store keeps flowing while the others hang.
///
/// Only the seconds in which Kafka took a record for it count, so an outage of the brokers is excused.
pub fn progress(history: &History) -> Vec<Anomaly> {
    let mut seconds_waited = BTreeSet::new();
    let mut longest = 0;
    for entry in in_time_order(history) {
        match entry.event {
            Event::Acknowledged(Topic::Mixed, At(INLINE_PARTITION, _), _) => {
                seconds_waited.insert(entry.micros / 1_000_000);
                longest = longest.max(seconds_waited.len());
            }
            Event::Handed(Group::Of(Topic::Mixed), At(INLINE_PARTITION, _), _) => seconds_waited.clear(),
            _ => {}
        }
    }
    Vec::from_iter((longest > STARVED_AFTER).then_some(Anomaly::Starved(longest)))
}

fn in_time_order(history: &History) -> Vec<&Entry> {
    let mut entries = Vec::from_iter(&history.entries);
    entries.sort_by_key(|entry| entry.micros);
    entries
}
