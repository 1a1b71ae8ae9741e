//! Decides which days of a topic's folder this cluster may collect. It does no I/O.
//!
//! Two clusters can each have a topic of the same name. To the wrong one, live objects look like garbage.

use std::collections::{BTreeMap, BTreeSet};

use crate::store::Writer;
use crate::store::name::Day;
use crate::{Error, Result};

pub(super) type WriterNotes = BTreeMap<Day, BTreeSet<Writer>>;

/// A folder's notes, and the identity of the cluster and topic that this run is for.
pub(super) struct Ownership {
    pub(super) us: Writer,
    /// Whether `_cluster-id` holds this cluster's id.
    pub(super) is_noted: bool,
    pub(super) adopt: bool,
    pub(super) notes: WriterNotes,
    /// Whether every day is ours, even one without a note.
    pub(super) owns_all: bool,
    /// Whether a day is ours if it has our note and no other.
    trusts_notes: bool,
}

impl Ownership {
    /// Fails if `_cluster-id` names another cluster. This check needs no scan.
    pub(super) fn new(cluster_id: &str, cluster_note: Option<String>, adopt: bool) -> Result<Self> {
        let is_noted = cluster_note.as_deref() == Some(cluster_id);
        if let Some(other) = cluster_note.filter(|_| !is_noted && !adopt) {
            let whose = format!("belongs to cluster {other:?}, and this is {cluster_id:?}");
            return Err(Error::invalid(format!("{whose}: if the topic has moved here for good, use `adopt`")));
        }
        let us = Writer { cluster_id: cluster_id.into(), topic_id: 0 };
        Ok(Self { us, is_noted, adopt, notes: BTreeMap::new(), owns_all: false, trusts_notes: false })
    }

    /// Decides ownership from the topic's id, the writer notes, and whether any record refers to an object in the
    /// folder.
    ///
    /// Fails if all the writer notes belong to other clusters or topics.
    pub(super) fn learn(&mut self, topic_id: Option<u128>, notes: WriterNotes, is_named: bool) -> Result<()> {
        let writers: BTreeSet<_> = notes.values().flatten().collect();
        // A deleted topic's id cannot be looked up. If only one topic wrote here, assume that it was this one.
        let only_writer = writers.first().filter(|_| writers.len() == 1 && !self.adopt);
        self.us.topic_id = topic_id.or(only_writer.map(|writer| writer.topic_id)).unwrap_or_default();

        if let Some(other) = writers.first().filter(|_| !writers.contains(&self.us) && !self.adopt) {
            let us = topic_id.map_or_else(|| "a deleted topic".to_owned(), |_| self.us.to_string());
            let advice = "if no other cluster's records name its objects any more, use `adopt`";
            return Err(Error::invalid(format!("was written for {other}, and this is {us}: {advice}")));
        }
        self.owns_all = self.adopt || (writers.len() <= 1 && (self.is_noted || is_named));
        self.trusts_notes = topic_id.is_some() && !writers.is_empty();
        self.notes = notes;
        Ok(())
    }

    pub(super) fn owns_any(&self) -> bool {
        self.owns_all || self.trusts_notes
    }

    /// Returns whether this cluster may collect a day. A note covers only its own day, so that one stray record cannot
    /// claim the days that others wrote without notes.
    pub(super) fn owns(&self, day: Day) -> bool {
        self.owns_all
            || (self.trusts_notes && self.notes.get(&day).is_some_and(|writers| writers.iter().eq([&self.us])))
    }

    pub(super) fn others_notes(&self) -> impl Iterator<Item = (Day, &Writer)> {
        let notes = self.notes.iter().flat_map(|(day, writers)| writers.iter().map(|writer| (*day, writer)));
        notes.filter(|(_, writer)| **writer != self.us)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Whether any day is this cluster's, in a folder with these topics' notes where no record names an object.
    fn owns_any(topic_id: Option<u128>, writers: &[u128]) -> Result<bool> {
        let writers = writers.iter().map(|&topic_id| Writer { cluster_id: "us".into(), topic_id });
        let mut ownership = Ownership::new("us", None, false)?;
        ownership.learn(topic_id, [(Day::parse("2026-12-25").unwrap(), writers.collect())].into(), false)?;
        Ok(ownership.owns_any())
    }

    #[test]
    fn without_other_evidence_only_the_note_of_a_topic_that_exists_counts() {
        assert!(owns_any(Some(1), &[1]).unwrap());
        assert!(!owns_any(Some(1), &[]).unwrap());
        assert!(!owns_any(None, &[1]).unwrap());
        assert!(owns_any(None, &[1, 2]).is_err(), "either writer may be another cluster's topic");
    }
}
