//! The sweep of one folder: sorting its files by the rule, and deleting the garbage.

use std::collections::BTreeSet;

use futures::TryStreamExt;
use object_store::path::Path;

use super::collected::Collected;
use super::owner::{Ownership, WriterNotes};
use super::rule::{Decision, Rule};
use crate::store::name::{Day, ObjectId};
use crate::store::{File, Folder};
use crate::{Error, ErrorKind, PayloadStore, Result};

/// What S3 deletes in one request. It also keeps the time short between reading Kafka and acting on it.
pub(super) const BATCH: usize = 1000;

pub(super) struct Sweep {
    pub(super) report: Collected,
    pub(super) deleted: u64,
    folder: Folder,
    ownership: Ownership,
    garbage: Vec<(ObjectId, u64)>,
    unfinished: Vec<(Day, Path, u64)>,
    /// The markers of erased objects, which go by the rule for those objects.
    markers: Vec<(ObjectId, Path)>,
    /// The days that keep a file, and so their notes.
    occupied: BTreeSet<Day>,
    /// Whether the notes have yet to be made to say that the folder is this cluster's.
    must_claim: bool,
}

impl Sweep {
    pub(super) async fn open(store: &PayloadStore, topic: &str, cluster_id: &str, adopt: bool) -> Result<Self> {
        let folder = Folder::open(store, topic).await?;
        let ownership = Ownership::new(cluster_id, folder.cluster_note().await?, adopt);
        let ownership = ownership.map_err(|error| not_ours(&folder, error))?;
        let (report, garbage, unfinished, markers, occupied) = Default::default();
        Ok(Self { report, deleted: 0, folder, ownership, garbage, unfinished, markers, occupied, must_claim: false })
    }

    /// Lists the folder, and judges its files by the first scan. `topic_id` is `None` for a deleted topic.
    pub(super) async fn plan(&mut self, rule: &Rule, topic_id: Option<u128>, on_file: impl Fn()) -> Result<()> {
        let notes = self.sort_files(rule, on_file).await?;
        let is_named = self.report.referenced.count > 0;
        self.ownership.learn(topic_id, notes, is_named).map_err(|error| not_ours(&self.folder, error))?;
        if !self.ownership.owns_any() && self.has_payloads_to_delete() {
            let doubt = format!("no record names an object in {}, so it may be another cluster's", self.folder);
            return Err(Error::invalid(format!("{doubt}: if it is this one's, use `adopt`")));
        }
        self.spare_others_days();
        self.must_claim = self.ownership.owns_all;
        Ok(())
    }

    pub(super) fn has_garbage(&self) -> bool {
        self.has_payloads_to_delete() || !self.markers.is_empty()
    }

    fn has_payloads_to_delete(&self) -> bool {
        !self.garbage.is_empty() || !self.unfinished.is_empty()
    }

    /// Writes the notes before the first delete if it can. A full disk has room for them only afterwards.
    pub(super) async fn try_to_claim(&mut self) -> Result<()> {
        match self.claim().await {
            Err(error) if error.kind() == ErrorKind::Unavailable => Ok(()),
            claimed => claimed,
        }
    }

    /// How many objects the next call of [`delete_batch`](Self::delete_batch) takes on.
    pub(super) fn next_batch_len(&self) -> usize {
        self.garbage.len().min(BATCH)
    }

    /// Deletes those of the next batch that the rule still takes for garbage.
    pub(super) async fn delete_batch(&mut self, rule: &Rule) -> Result<()> {
        let mut doomed = Vec::new();
        for (id, size) in self.garbage.drain(self.garbage.len().saturating_sub(BATCH)..) {
            if rule.judge(id) == Decision::Garbage {
                doomed.push(self.folder.path_of(id));
            } else {
                self.report.garbage.remove(size);
                self.report.referenced.add(size);
                self.occupied.insert(id.day());
            }
        }
        self.deleted += doomed.len() as u64;
        self.folder.delete(doomed).await
    }

    /// Removes what is left once the garbage has gone: temporary files, and the notes and folders of empty days.
    pub(super) async fn tidy(&mut self, rule: &Rule) -> Result<()> {
        if !self.ownership.owns_any() {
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
        let spent = self.ownership.notes.keys().copied().filter(is_spent);
        let notes = spent.map(|day| self.folder.path_of_note(day, &self.ownership.us)).collect();
        self.folder.delete(notes).await?;
        self.report.folders = self.folder.prune(|time| rule.is_old(time)).await?;
        Ok(())
    }

    async fn sort_files(&mut self, rule: &Rule, on_file: impl Fn()) -> Result<WriterNotes> {
        let (mut files, mut notes) = (self.folder.files(), WriterNotes::new());
        while let Some(file) = files.try_next().await? {
            match file {
                File::Note(day, writer) => {
                    notes.entry(day).or_default().insert(writer);
                    continue;
                }
                File::Temporary { id, size, path } if rule.is_old(id.created()) => {
                    self.report.unfinished.add(size);
                    self.unfinished.push((id.day(), path, size));
                }
                File::Temporary { .. } => {}
                File::Marker(id, path) if rule.judge(id) == Decision::Garbage => self.markers.push((id, path)),
                File::Marker(id, _) => _ = self.occupied.insert(id.day()),
                File::Object { id, size } => match rule.judge(id) {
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

    fn spare_others_days(&mut self) {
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
        report.foreign_days = days.iter().map(Day::to_string).collect();
    }

    /// Notes the folder as this cluster's. An adoption is remembered by leaving our notes, and no others.
    async fn claim(&mut self) -> Result<()> {
        if !self.must_claim {
            return Ok(());
        }
        let Self { folder, ownership, .. } = &*self;
        if !ownership.is_noted {
            folder.write_cluster_note(&ownership.us.cluster_id).await?;
        }
        let others: Vec<_> = ownership.others_notes().collect();
        let adopted = others.iter().map(|(day, _)| day).chain(&self.occupied).filter(|_| ownership.adopt);
        for day in adopted.copied().collect::<BTreeSet<_>>() {
            match folder.write_writer_note(day, &ownership.us).await {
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

/// [`Ownership`] leaves the subject of its sentence out.
fn not_ours(folder: &Folder, error: Error) -> Error {
    Error::new(error.kind(), format!("{folder} {error}"))
}
