//! Which days of a topic's folder are this cluster's to collect. No I/O.
//!
//! Two clusters can each have a topic of the same name. To the wrong one, live objects look like garbage.

use std::collections::{BTreeMap, BTreeSet};

use crate::store::Writer;
use crate::store::name::Day;
use crate::{Error, Result};

pub(super) type WriterNotes = BTreeMap<Day, BTreeSet<Writer>>;

/// What a folder's notes say, and who is asking.
pub(super) struct Ownership {
    pub(super) us: Writer,
    /// Whether `_cluster-id` holds this cluster's id.
    pub(super) is_noted: bool,
    pub(super) adopt: bool,
    pub(super) notes: WriterNotes,
}

impl Ownership {
    /// Refuses a folder that is noted as another cluster's. This needs no scan.
    pub(super) fn new(cluster_id: &str, cluster_note: Option<String>, adopt: bool) -> Result<Self> {
        let is_noted = cluster_note.as_deref() == Some(cluster_id);
        if let Some(other) = cluster_note.filter(|_| !is_noted && !adopt) {
            let whose = format!("it belongs to cluster {other:?}, and this is {cluster_id:?}");
            return Err(Error::invalid(format!("{whose}: if the topic has moved here for good, use `adopt`")));
        }
        Ok(Self { us: Writer { cluster_id: cluster_id.into(), topic_id: 0 }, is_noted, adopt, notes: BTreeMap::new() })
    }

    /// Takes in the topic's id, and the notes that the listing found. Refuses a folder that only others wrote to.
    pub(super) fn learn(&mut self, topic_id: Option<u128>, notes: WriterNotes) -> Result<()> {
        let writers: BTreeSet<_> = notes.values().flatten().collect();
        // Nobody can tell a deleted topic's id. If just one topic wrote here, from this cluster, it was that one.
        let only_writer = writers.first().filter(|_| writers.len() == 1 && self.is_noted && !self.adopt);
        self.us.topic_id = topic_id.or(only_writer.map(|writer| writer.topic_id)).unwrap_or_default();

        if let Some(other) = writers.first().filter(|_| !writers.contains(&self.us) && !self.adopt) {
            let whose = format!("it was written for {other}, and this is {}", self.us);
            let advice = "if the topic was made anew, or has moved here for good, use `adopt`";
            return Err(Error::invalid(format!("{whose}: {advice}")));
        }
        self.notes = notes;
        Ok(())
    }

    /// Whether the notes or the user vouch for the folder. Otherwise a record has to name an object in it.
    pub(super) fn is_vouched_for(&self) -> bool {
        self.adopt || self.is_noted || !self.notes.is_empty()
    }

    pub(super) fn others_notes(&self) -> impl Iterator<Item = (Day, &Writer)> {
        let notes = self.notes.iter().flat_map(|(day, writers)| writers.iter().map(|writer| (*day, writer)));
        notes.filter(|(_, writer)| **writer != self.us)
    }

    /// Whether others' days have to be kept.
    pub(super) fn is_shared(&self) -> bool {
        !self.adopt && self.others_notes().next().is_some()
    }

    /// Tells which days may be collected. In a shared folder, a day without a note could be anyone's.
    pub(super) fn our_days(&self) -> impl Fn(Day) -> bool {
        let is_shared = self.is_shared();
        move |day| !is_shared || self.notes.get(&day).is_some_and(|writers| writers.iter().eq([&self.us]))
    }
}
