//! Decides which days of a topic's folder this cluster may collect. It does no I/O.
//!
//! Two clusters can each have a topic of the same name. To the wrong one, live objects look like garbage. A record that
//! refers to an object proves nothing, because a mirror has such records too. Only a note or an adoption does.

use std::collections::{BTreeMap, BTreeSet};

use crate::store::{TopicIdentity, Writer};
use crate::wire::names::Day;
use crate::{Error, Result};

pub(super) type WriterNotes = BTreeMap<Day, BTreeSet<Writer>>;

/// Which days the user declares to be this cluster's in this run.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Adoption {
    None,
    /// Those for which no note names another cluster or topic.
    Unclaimed,
    Everything,
}

/// A folder's notes, and the identity of the cluster and topic that this run is for.
pub(super) struct Ownership {
    pub(super) us: TopicIdentity,
    /// Whether `_cluster-id` holds this cluster's id.
    pub(super) is_noted: bool,
    pub(super) adoption: Adoption,
    pub(super) notes: WriterNotes,
    /// `None` for a deleted topic.
    topic_id: Option<u128>,
    /// Whether the folder is adopted, in this run or by an earlier one.
    is_adopted: bool,
}

impl Ownership {
    /// Fails if `_cluster-id` names another cluster. This check needs no scan.
    pub(super) fn new(cluster_id: &str, cluster_note: Option<String>, adoption: Adoption) -> Result<Self> {
        let is_noted = cluster_note.as_deref() == Some(cluster_id);
        if let Some(other) = cluster_note
            && !is_noted
            && adoption != Adoption::Everything
        {
            let whose = format!("belongs to cluster {other:?}, and this is {cluster_id:?}");
            return Err(Error::invalid(format!(
                "{whose}: if the topic has moved here for good, name it and use `adopt`"
            )));
        }
        let us = TopicIdentity { cluster_id: cluster_id.into(), topic_id: 0 };
        Ok(Self { us, is_noted, adoption, notes: BTreeMap::new(), topic_id: None, is_adopted: false })
    }

    pub(super) fn identify(&mut self, topic_id: Option<u128>) {
        self.topic_id = topic_id;
    }

    /// Adds notes to those that are known. Fails if they name other clusters or topics, and never this one.
    pub(super) fn learn(&mut self, notes: WriterNotes) -> Result<()> {
        for (day, writers) in notes {
            self.notes.entry(day).or_default().extend(writers);
        }
        let writers = BTreeSet::from_iter(self.notes.values().flatten().filter_map(|writer| match writer {
            Writer::Topic(identity) => Some(identity),
            Writer::Unknown => None,
        }));
        let takes_everything = self.adoption == Adoption::Everything;
        // A deleted topic's id cannot be looked up. If only one topic wrote here, assume that it was this one.
        let only_writer = if writers.len() == 1 && !takes_everything { writers.first() } else { None };
        self.us.topic_id = self.topic_id.or(only_writer.map(|writer| writer.topic_id)).unwrap_or_default();

        if let Some(other) = writers.first()
            && !writers.contains(&self.us)
            && !takes_everything
        {
            let us = self.topic_id.map_or_else(|| "a deleted topic".to_owned(), |_| self.us.to_string());
            let advice = "if no other cluster's records name its objects any more, name the topic and use `adopt`";
            return Err(Error::invalid(format!("was written for {other}, and this is {us}: {advice}")));
        }
        // Of two clusters with one id, `_cluster-id` does not say which has adopted the folder.
        let has_twin = writers.iter().any(|writer| writer.cluster_id == self.us.cluster_id && **writer != self.us);
        self.is_adopted = self.adoption != Adoption::None || (self.is_noted && !has_twin);
        Ok(())
    }

    /// Returns whether anything shows that this cluster has a part in the folder.
    pub(super) fn has_a_part(&self) -> bool {
        let us = Writer::Topic(self.us.clone());
        self.is_adopted || (self.topic_id.is_some() && self.all_notes().any(|(_, writer)| *writer == us))
    }

    /// Returns whether this cluster may collect a day. A note covers only its own day.
    pub(super) fn owns(&self, day: Day) -> bool {
        let writers = self.notes.get(&day).into_iter().flatten();
        if writers.clone().any(|writer| self.is_another(writer)) {
            return self.adoption == Adoption::Everything;
        }
        self.is_adopted || (self.topic_id.is_some() && writers.eq([&Writer::Topic(self.us.clone())]))
    }

    pub(super) fn others_notes(&self) -> impl Iterator<Item = (Day, &Writer)> {
        self.all_notes().filter(|(_, writer)| self.is_another(writer))
    }

    /// Returns this topic's notes, and those that name no cluster.
    pub(super) fn own_notes(&self) -> impl Iterator<Item = (Day, &Writer)> {
        self.all_notes().filter(|(_, writer)| !self.is_another(writer))
    }

    fn all_notes(&self) -> impl Iterator<Item = (Day, &Writer)> {
        self.notes.iter().flat_map(|(day, writers)| writers.iter().map(|writer| (*day, writer)))
    }

    fn is_another(&self, writer: &Writer) -> bool {
        matches!(writer, Writer::Topic(identity) if *identity != self.us)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each day's notes: `u` for us, `?` for an unknown writer, `o` for another cluster, `t` for one with our cluster id.
    /// Returns a character for each day that says whether it is ours, or `None` if the folder is refused.
    fn owned(topic_id: Option<u128>, cluster_note: Option<&str>, adoption: Adoption, days: &[&str]) -> Option<String> {
        let topic =
            |cluster_id: &str, topic_id| Writer::Topic(TopicIdentity { cluster_id: cluster_id.into(), topic_id });
        let writer = |note| match note {
            'u' => topic("us", 1),
            'o' => topic("other", 2),
            't' => topic("us", 3),
            _ => Writer::Unknown,
        };
        let day = |index: usize| Day::parse(&format!("2026-12-1{index}")).unwrap();
        let notes = days.iter().enumerate().map(|(index, notes)| (day(index), notes.chars().map(writer).collect()));
        let mut ownership = Ownership::new("us", cluster_note.map(str::to_owned), adoption).ok()?;
        ownership.identify(topic_id);
        ownership.learn(notes.collect()).ok()?;
        Some((0..days.len()).map(|index| if ownership.owns(day(index)) { 'y' } else { '-' }).collect())
    }

    #[test]
    fn a_day_is_ours_by_our_note_alone_or_by_adoption() {
        let days = ["u", "", "?", "u?", "o", "uo", "?o"];
        for (cluster_note, adoption, expected) in [
            (None, Adoption::None, Some("y------")),
            (None, Adoption::Unclaimed, Some("yyyy---")),
            (Some("us"), Adoption::None, Some("yyyy---")),
            (Some("other"), Adoption::None, None),
            (Some("other"), Adoption::Unclaimed, None),
            (Some("other"), Adoption::Everything, Some("yyyyyyy")),
        ] {
            assert_eq!(
                owned(Some(1), cluster_note, adoption, &days).as_deref(),
                expected,
                "{cluster_note:?} {adoption:?}"
            );
        }
    }

    #[test]
    fn a_folder_that_only_others_wrote_is_not_adopted_in_passing() {
        assert_eq!(owned(Some(1), None, Adoption::Unclaimed, &["o", "?"]), None);
        assert_eq!(owned(Some(1), Some("us"), Adoption::None, &["t", "?"]), None);
    }

    #[test]
    fn an_adoption_does_not_count_for_either_of_two_clusters_with_one_id() {
        assert_eq!(owned(Some(1), Some("us"), Adoption::None, &["u", "t", "?"]).unwrap(), "y--");
    }

    #[test]
    fn a_note_does_not_vouch_for_a_deleted_topic() {
        assert_eq!(owned(None, None, Adoption::None, &["u"]).unwrap(), "-");
        assert_eq!(owned(None, Some("us"), Adoption::None, &["u"]).unwrap(), "y");
        assert_eq!(owned(None, Some("us"), Adoption::None, &["u", "t"]), None, "either may be another cluster's");
    }
}
