//! How much went through the gateway.

use std::collections::BTreeSet;

use crate::history::{Event, History, Id};
use crate::topics::Topic;

/// Each record counts once, however often it was sent or read.
pub struct Traffic {
    /// The references that the gateway wrote to `Input`. The library's groups must read them all.
    pub offloaded: usize,
    pub resolved: usize,
    /// Those that the library wrote to `Input`.
    pub resolved_from_library: usize,
    /// The records in the plain pipeline's committed transactions.
    pub copied: usize,
}

impl Traffic {
    pub fn of(history: &History) -> Self {
        let plain = history.entries.iter().filter(|entry| entry.event == Event::BehindGateway);
        let plain = BTreeSet::from_iter(plain.map(|entry| entry.process));
        let references = BTreeSet::from_iter(history.before_cleanup.referenced.values().copied());
        let (mut resolved, mut copied) = (BTreeSet::new(), BTreeSet::new());
        for entry in &history.entries {
            match entry.event {
                Event::Done(group, _, id, _) if plain.contains(&entry.process) => {
                    resolved.extend(references.get(&(group.topic(), id)).copied());
                }
                Event::InTransaction(at, Id(process, _)) if plain.contains(&process) => _ = copied.insert(at),
                _ => {}
            }
        }
        let in_input = |records: &BTreeSet<(Topic, Id)>, is_plain: bool| {
            records.iter().filter(|(topic, id)| *topic == Topic::Input && plain.contains(&id.0) == is_plain).count()
        };
        Self {
            offloaded: in_input(&references, true),
            resolved: resolved.len(),
            resolved_from_library: in_input(&resolved, false),
            copied: copied.len(),
        }
    }
}
