//! The sweep phase: sorting a folder's files by the rule, and deleting the garbage.

use futures::TryStreamExt;
use object_store::path::Path;

use super::folder::{File, Folder};
use super::mark::Marker;
use super::progress::{Observer, Progress};
use super::rule::{Rule, Verdict};
use crate::Result;
use crate::store::name::ObjectId;

/// What S3 deletes in one request. It also keeps the time short between reading Kafka and acting on it.
const BATCH: usize = 1000;

/// What a [`Gc`](super::Gc) did or, in a dry run, would do.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Collected {
    /// The topics that were scanned, in order of name. A copy in any other was not seen.
    pub topics: Vec<String>,
    /// How many records were read.
    pub records: u64,
    /// Objects kept because a record names them.
    pub referenced: Tally,
    /// Objects that no record names, kept because they are within the grace period.
    pub young: Tally,
    /// Objects deleted.
    pub garbage: Tally,
    /// Temporary files of uploads that never finished, also deleted.
    pub unfinished: Tally,
    /// How many empty folders were removed. A dry run does not count them.
    pub folders: u64,
}

/// A number of files, and their size.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Tally {
    /// How many there are.
    pub count: u64,
    /// Their stored size in all.
    pub bytes: u64,
}

/// A folder's files, as the rule judged them after the first scan.
#[derive(Default)]
pub(super) struct Sweep {
    pub(super) report: Collected,
    pub(super) deleted: u64,
    garbage: Vec<(ObjectId, u64)>,
    unfinished: Vec<Path>,
}

impl Sweep {
    pub(super) async fn plan(folder: &Folder, rule: &Rule, observer: &Observer) -> Result<Self> {
        let (mut sweep, mut files, mut listed) = (Self::default(), folder.files(), 0);
        while let Some(file) = files.try_next().await? {
            observer.count(&mut listed, Progress::Listed);
            sweep.sort(file, rule);
        }
        Ok(sweep)
    }

    pub(super) fn is_empty(&self) -> bool {
        self.garbage.is_empty() && self.unfinished.is_empty()
    }

    pub(super) async fn run(
        &mut self,
        folder: &Folder,
        marker: &mut Marker,
        rule: &mut Rule,
        observer: &Observer,
    ) -> Result<()> {
        for batch in self.garbage.chunks(BATCH) {
            // A consumer that read a record before it went may have forwarded its reference since the scan.
            rule.keep(marker.catch_up().await?);
            let mut doomed = Vec::new();
            for &(id, size) in batch {
                if rule.judge(id) == Verdict::Garbage {
                    doomed.push(id.path(folder.path.as_ref())?);
                } else {
                    self.report.garbage.remove(size);
                    self.report.referenced.add(size);
                }
            }
            self.deleted += doomed.len() as u64;
            folder.delete(doomed).await?;
            observer.report(Progress::Deleted(self.deleted));
        }
        for batch in self.unfinished.chunks(BATCH) {
            folder.delete(batch.to_vec()).await?;
        }
        self.report.folders = folder.prune(|time| rule.is_old(time)).await?;
        Ok(())
    }

    fn sort(&mut self, File { id, size, temporary }: File, rule: &Rule) {
        match (temporary, rule.judge(id)) {
            (Some(path), _) if rule.is_old(id.created()) => {
                self.report.unfinished.add(size);
                self.unfinished.push(path);
            }
            (Some(_), _) => {}
            (None, Verdict::Referenced) => self.report.referenced.add(size),
            (None, Verdict::Young) => self.report.young.add(size),
            (None, Verdict::Garbage) => {
                self.report.garbage.add(size);
                self.garbage.push((id, size));
            }
        }
    }
}

impl Tally {
    fn add(&mut self, size: u64) {
        (self.count, self.bytes) = (self.count + 1, self.bytes + size);
    }

    fn remove(&mut self, size: u64) {
        (self.count, self.bytes) = (self.count - 1, self.bytes - size);
    }
}
