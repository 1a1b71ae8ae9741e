//! How much happened in a run.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::time::Duration;

use crate::checker::memory_floors;
use crate::history::{Event, History};
use crate::schedule::Strike;
use crate::topics::Topic;
use crate::traffic::Traffic;

const ERASED: &str = "erased payloads";
const COLLECTED: &str = "objects that gc deleted beside the clients";
const KILLS: &str = "kills of the gateway";
const FREEZES: &str = "freezes of the gateway";

#[derive(Default)]
pub struct Totals {
    counts: BTreeMap<&'static str, usize>,
    memory_growth_mib: u64,
    pub anomalies: usize,
    /// What happened too seldom. Such a run finds nothing, and shows nothing.
    pub shortfalls: Vec<String>,
}

impl Totals {
    pub fn of(history: &History, duration: Duration, faults: usize, anomalies: usize) -> Self {
        let offloaded = history.before_cleanup.referenced.values().filter(|(topic, _)| *topic == Topic::Input).count();
        let traffic = Traffic::of(history);
        // The library must reach its floor without the gateway.
        let offloaded = offloaded - traffic.offloaded;
        let mut totals = Self { anomalies, ..Self::default() };
        totals.count("faults", faults);
        for (name, count, each_second) in [
            ("records that the library offloaded in the main topic", offloaded, 5),
            ("records that the gateway offloaded in the main topic", traffic.offloaded, 1),
            ("records that the gateway resolved", traffic.resolved, 5),
            ("records of the library that the gateway resolved in the main topic", traffic.resolved_from_library, 1),
            ("records that the plain pipeline committed", traffic.copied, 5),
        ] {
            if (count as u64) < each_second * duration.as_secs() {
                totals.shortfalls.push(format!("there were only {count} {name}"));
            }
            totals.count(name, count);
        }

        let survivors = BTreeSet::from_iter(history.logs[&Topic::Unclean].values());
        for entry in &history.entries {
            match &entry.event {
                Event::Acknowledged(topic, _, id) => {
                    totals.count("acknowledged records", 1);
                    let is_lost = *topic == Topic::Unclean && !survivors.contains(id);
                    totals.count("records lost in unclean elections", is_lost.into());
                }
                Event::NotSent(..) => totals.count("records not sent", 1),
                Event::Aborted(_) => totals.count("aborted transactions", 1),
                Event::Erased(_) => totals.count(ERASED, 1),
                Event::Collected(objects) => totals.count(COLLECTED, *objects as usize),
                Event::Struck(Strike::Kill) => totals.count(KILLS, 1),
                Event::Struck(Strike::Freeze) => totals.count(FREEZES, 1),
                Event::Drained => totals.count("orderly stops of the gateway", 1),
                _ => {}
            }
        }
        for work in [ERASED, COLLECTED, KILLS, FREEZES] {
            if totals.counts.get(work).is_none_or(|count| *count == 0) {
                totals.shortfalls.push(format!("there were no {work}"));
            }
        }
        let floors = memory_floors(history);
        let mut gateways = history.entries.iter().filter(|entry| entry.event == Event::IsGateway);
        if !gateways.any(|entry| floors.iter().any(|(process, _)| *process == entry.process)) {
            totals.shortfalls.push("no process of the gateway lived long enough to show a leak".into());
        }
        let growth = floors.into_iter().map(|(_, [early, late])| late.saturating_sub(early) >> 10);
        totals.memory_growth_mib = growth.max().unwrap_or(0);
        totals
    }

    pub fn add(&mut self, other: &Self) {
        other.counts.iter().for_each(|(name, count)| self.count(name, *count));
        self.memory_growth_mib = self.memory_growth_mib.max(other.memory_growth_mib);
        self.anomalies += other.anomalies;
    }

    fn count(&mut self, name: &'static str, count: usize) {
        *self.counts.entry(name).or_default() += count;
    }
}

impl fmt::Display for Totals {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.counts.iter().try_for_each(|(name, count)| write!(f, "{count} {name}, "))?;
        write!(f, "memory up by at most {} MiB, {} anomalies", self.memory_growth_mib, self.anomalies)
    }
}
