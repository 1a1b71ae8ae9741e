//! The sweep phase for one folder: it classifies the files by the deletion rule, and deletes the garbage.

use std::collections::BTreeSet;

use futures::{StreamExt, TryStreamExt, stream};
use object_store::path::Path;

use super::collected::Collected;
use super::folder::{Folder, FolderEntry};
use super::owner::{Adoption, Ownership, WriterNotes};
use super::rule::{Decision, Rule};
use crate::store::Writer;
use crate::wire::names::{Day, ObjectId};
use crate::{Error, ErrorKind, PayloadStore, Result};

/// The most objects that S3 deletes in one request. It also limits the time between reading Kafka and deleting.
pub(super) const BATCH: usize = 1000;

const DAYS_AT_ONCE: usize = 16;

pub(super) struct Sweep {
    pub(super) report: Collected,
    pub(super) deleted: u64,
    folder: Folder,
    ownership: Ownership,
    garbage: Vec<(ObjectId, u64)>,
    unfinished: Vec<(Day, Path, u64)>,
    /// The erasure markers to delete. A marker is deleted when its object would be.
    markers: Vec<(ObjectId, Path)>,
    /// The days in which a file is kept. Their writer notes are kept too.
    occupied: BTreeSet<Day>,
    /// Whether the notes still have to be updated to say that this cluster owns the folder.
    must_claim: bool,
}

impl Sweep {
    pub(super) async fn open(store: &PayloadStore, topic: &str, cluster_id: &str, adoption: Adoption) -> Result<Self> {
        let folder = Folder::open(store, topic).await?;
        let ownership = Ownership::new(cluster_id, store.cluster_note(topic).await?, adoption);
        let ownership = ownership.map_err(|error| not_ours(&folder, error))?;
        Ok(Self {
            report: Collected::default(),
            deleted: 0,
            folder,
            ownership,
            garbage: Vec::new(),
            unfinished: Vec::new(),
            markers: Vec::new(),
            occupied: BTreeSet::new(),
            must_claim: adoption != Adoption::None,
        })
    }

    /// Lists the folder, and classifies its files by the first scan. `topic_id` is `None` for a deleted topic.
    pub(super) async fn plan(&mut self, rule: &Rule, topic_id: Option<u128>, on_file: impl Fn()) -> Result<()> {
        let notes = self.sort_files(rule, on_file).await?;
        self.ownership.identify(topic_id);
        self.learn(notes)
    }

    /// Lists the notes of the days with garbage again. A store can leave a file out of a listing, and a writer may have
    /// left its note since.
    pub(super) async fn confirm_ownership(&mut self) -> Result<()> {
        let days = self.garbage.iter().map(|(id, _)| id.day()).chain(self.unfinished.iter().map(|(day, ..)| *day));
        let days = BTreeSet::from_iter(days.chain(self.markers.iter().map(|(id, _)| id.day())));
        let folder = &self.folder;
        let listings = stream::iter(days)
            .map(|day| async move { Ok::<_, Error>((day, BTreeSet::from_iter(folder.notes_of(day).await?))) });
        let notes = listings.buffer_unordered(DAYS_AT_ONCE).try_collect().await?;
        self.learn(notes)
    }

    pub(super) fn has_garbage(&self) -> bool {
        self.has_payloads_to_delete() || !self.markers.is_empty()
    }

    pub(super) fn marker_count(&self) -> usize {
        self.markers.len()
    }

    fn has_payloads_to_delete(&self) -> bool {
        !self.garbage.is_empty() || !self.unfinished.is_empty()
    }

    /// Tries to write the notes before the first delete. On a full disk, there is room for them only afterwards.
    pub(super) async fn try_to_claim(&mut self) -> Result<()> {
        match self.claim().await {
            Err(error) if error.kind() == ErrorKind::Unavailable => Ok(()),
            claimed => claimed,
        }
    }

    /// Returns how many objects the next call of [`delete_batch`](Self::delete_batch) handles.
    pub(super) fn next_batch_len(&self) -> usize {
        self.garbage.len().min(BATCH)
    }

    /// Deletes the objects of the next batch that are still garbage according to the rule.
    pub(super) async fn delete_batch(&mut self, rule: &Rule) -> Result<()> {
        let mut paths = Vec::new();
        for (id, size) in self.garbage.drain(self.garbage.len().saturating_sub(BATCH)..) {
            if rule.judge(id) == Decision::Garbage {
                paths.push(self.folder.path_of(id));
            } else {
                self.report.garbage.remove(size);
                self.report.referenced.add(size);
                self.occupied.insert(id.day());
            }
        }
        self.deleted += paths.len() as u64;
        self.folder.delete(paths).await
    }

    /// Removes what remains after the garbage: temporary files, erasure markers, and the notes and folders of empty
    /// days.
    pub(super) async fn tidy(&mut self, rule: &Rule) -> Result<()> {
        if !self.ownership.has_a_part() {
            return Ok(());
        }
        for batch in self.unfinished.chunks(BATCH) {
            self.folder.delete(batch.iter().map(|(_, path, _)| path.clone()).collect()).await?;
        }
        let is_spent = |id: ObjectId| rule.judge(id) == Decision::Garbage && self.ownership.owns(id.day());
        for batch in self.markers.chunks(BATCH) {
            self.folder
                .delete(batch.iter().filter(|(id, _)| is_spent(*id)).map(|(_, path)| path.clone()).collect())
                .await?;
        }
        self.claim().await?;
        let is_spent = |day: &Day| rule.is_old(day.end()) && !self.occupied.contains(day) && self.ownership.owns(*day);
        let spent = self.ownership.own_notes().filter(|(day, _)| is_spent(day));
        let notes = spent.map(|(day, writer)| self.folder.path_of_note(day, writer)).collect();
        self.folder.delete(notes).await?;
        self.report.folders = self.folder.prune(|time| rule.is_old(time)).await?;
        Ok(())
    }

    async fn sort_files(&mut self, rule: &Rule, on_file: impl Fn()) -> Result<WriterNotes> {
        let mut files = self.folder.files();
        let mut notes = WriterNotes::new();
        while let Some(file) = files.try_next().await? {
            match file {
                FolderEntry::Note(day, writer) => {
                    notes.entry(day).or_default().insert(writer);
                    continue;
                }
                FolderEntry::Temporary { id, size, path } if rule.is_old(id.created()) => {
                    self.report.unfinished.add(size);
                    self.unfinished.push((id.day(), path, size));
                }
                FolderEntry::Temporary { .. } => {}
                FolderEntry::ErasureMarker(id, path) if rule.judge(id) == Decision::Garbage => {
                    self.markers.push((id, path))
                }
                FolderEntry::ErasureMarker(id, _) => _ = self.occupied.insert(id.day()),
                FolderEntry::Object { id, size } => match rule.judge(id) {
                    Decision::Referenced => {
                        self.report.referenced.add(size);
                        self.occupied.insert(id.day());
                    }
                    Decision::Young => {
                        self.report.young.add(size);
                        self.occupied.insert(id.day());
                    }
                    Decision::Garbage => {
                        self.report.garbage.add(size);
                        self.garbage.push((id, size));
                    }
                },
            }
            on_file();
        }
        Ok(notes)
    }

    fn learn(&mut self, notes: WriterNotes) -> Result<()> {
        self.ownership.learn(notes).map_err(|error| not_ours(&self.folder, error))?;
        if !self.ownership.has_a_part() && self.has_payloads_to_delete() {
            let doubt = format!("no note shows that a topic of this cluster wrote the garbage in {}", self.folder);
            return Err(Error::invalid(format!("{doubt}: if no other cluster writes there, use `adopt`")));
        }
        self.keep_foreign_days();
        Ok(())
    }

    fn keep_foreign_days(&mut self) {
        let Self { ownership, report, .. } = self;
        let mut days: BTreeSet<_> =
            ownership.others_notes().map(|(day, _)| day).filter(|day| !ownership.owns(*day)).collect();
        for (id, size) in self.garbage.extract_if(.., |(id, _)| !ownership.owns(id.day())) {
            report.garbage.remove(size);
            report.foreign.add(size);
            days.insert(id.day());
        }
        for (_, _, size) in self.unfinished.extract_if(.., |(day, ..)| !ownership.owns(*day)) {
            report.unfinished.remove(size);
        }
        report.foreign_days.extend(days.iter().map(Day::to_string));
    }

    /// Records an adoption, so that later runs need no `adopt`. The adopted days get this topic's note in place of any
    /// other's.
    async fn claim(&mut self) -> Result<()> {
        if !self.must_claim {
            return Ok(());
        }
        let Self { folder, ownership, .. } = &*self;
        if !ownership.is_noted {
            folder.write_cluster_note(&ownership.us.cluster_id).await?;
        }
        let others = Vec::from_iter(ownership.others_notes().filter(|(day, _)| ownership.owns(*day)));
        let days = others.iter().map(|(day, _)| day).chain(&self.occupied).copied();
        let us = Writer::Topic(ownership.us.clone());
        for day in BTreeSet::from_iter(days.filter(|day| ownership.owns(*day))) {
            match folder.write_writer_note(day, &us).await {
                // The role may write only `_cluster-id`, which is enough unless two clusters share an id.
                Err(error) if error.kind() == ErrorKind::Denied => {
                    tracing::warn!(%error, "the adopted days are left without a note");
                    break;
                }
                written => written?,
            }
        }
        folder.delete(others.iter().map(|(day, writer)| folder.path_of_note(*day, writer)).collect()).await?;
        self.must_claim = false;
        Ok(())
    }
}

/// Puts the folder's URL in front of an error from [`Ownership`], whose messages have no subject.
fn not_ours(folder: &Folder, error: Error) -> Error {
    Error::new(error.kind(), format!("{folder} {error}"))
}
