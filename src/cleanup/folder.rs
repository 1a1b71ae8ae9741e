//! One topic's folder in a store: the files in it that are ours, and removing them.

use std::time::{Duration, SystemTime};

use chrono::{NaiveDate, NaiveTime};
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use object_store::path::Path;

use super::disk::Disk;
use crate::store::name::{ObjectId, topic_folder};
use crate::telemetry::Direction;
use crate::{PayloadStore, Result};

const DAY: Duration = Duration::from_secs(24 * 60 * 60);

/// Every path here is relative to the store's base.
pub(super) struct Folder {
    pub(super) store: PayloadStore,
    pub(super) path: Path,
    backend: Backend,
}

enum Backend {
    Disk(Disk),
    Hdfs,
    /// It has neither folders nor temporary files.
    Bucket,
}

/// A file that a producer wrote.
pub(super) struct File {
    pub(super) id: ObjectId,
    pub(super) size: u64,
    /// Where it is, if its upload has not been renamed into place.
    pub(super) temporary: Option<Path>,
}

impl Folder {
    pub(super) async fn open(store: &PayloadStore, topic: &str) -> Result<Self> {
        let path = topic_folder(topic)?;
        let backend = match store.home().local_folder() {
            Some(base) => Backend::Disk(Disk::open(base, &path).await?),
            None if store.home().found_at.url().scheme() == "hdfs" => Backend::Hdfs,
            None => Backend::Bucket,
        };
        Ok(Self { store: store.clone(), path, backend })
    }

    pub(super) fn files(&self) -> BoxStream<'_, Result<File>> {
        let listing = match &self.backend {
            Backend::Disk(disk) => disk.list(&self.path, |folder| day_of(folder).is_some()),
            Backend::Hdfs | Backend::Bucket => self.list(&self.path),
        };
        listing.try_filter_map(|(path, size)| std::future::ready(Ok(self.recognize(path, size)))).boxed()
    }

    /// A file that has gone already counts as deleted.
    pub(super) async fn delete(&self, files: Vec<Path>) -> Result<()> {
        if let Backend::Disk(disk) = &self.backend {
            return disk.remove_files(files).await;
        }
        let (patience, action) = (&self.store.settings().patience, format!("cannot delete from {self}"));
        let attempt = || async {
            let paths: Vec<_> = files.iter().map(|file| Ok(self.in_client(file))).collect();
            let mut answers = self.store.home().client.delete_stream(stream::iter(paths).boxed());
            while let Some(answer) =
                patience.completion(&action, files.len() as u64, async { Ok(answers.next().await) }).await?
            {
                match answer {
                    Ok(_) | Err(object_store::Error::NotFound { .. }) => {}
                    Err(error) => return Err(crate::store::describe(&action, &error)),
                }
            }
            Ok(())
        };
        patience.retrying(Direction::Produce, attempt).await
    }

    /// Removes the empty folders of each day whose end `is_old`, and counts them.
    ///
    /// A later day's folder may be empty because a producer has just made it, and is about to write there.
    pub(super) async fn prune(&self, is_old: impl Fn(SystemTime) -> bool) -> Result<u64> {
        let is_past = |folder: &Path| day_of(folder).is_some_and(|day| is_old(day + DAY));
        let mut removed = 0;
        for day in self.subfolders(&self.path).await?.into_iter().filter(&is_past) {
            for folder in self.subfolders(&day).await?.into_iter().filter(&is_past).chain([day]) {
                removed += u64::from(self.remove_if_empty(folder).await?);
            }
        }
        Ok(removed)
    }

    /// The path that the store's client knows.
    pub(super) fn in_client(&self, path: &Path) -> Path {
        self.store.home().found_at.path().parts().chain(path.parts()).collect()
    }

    fn below_base(&self, in_client: &Path) -> Path {
        in_client.prefix_match(self.store.home().found_at.path()).into_iter().flatten().collect()
    }

    fn list(&self, folder: &Path) -> BoxStream<'_, Result<(Path, u64)>> {
        let listing = self.store.home().client.list(Some(&self.in_client(folder)));
        stream::try_unfold((listing, format!("cannot list {self}")), move |(mut listing, action)| async move {
            let next = self.store.settings().patience.answer(&action, listing.try_next()).await?;
            Ok(next.map(|file| ((self.below_base(&file.location), file.size), (listing, action))))
        })
        .boxed()
    }

    fn recognize(&self, path: Path, size: u64) -> Option<File> {
        if let Some(id) = ObjectId::from_path(&path) {
            return Some(File { id, size, temporary: None });
        }
        let (name, attempt) = match self.backend {
            Backend::Disk(_) => path.filename()?.split_once('#')?,
            Backend::Hdfs => path.filename()?.strip_prefix('.')?.split_once(".tmp.")?,
            Backend::Bucket => return None,
        };
        let id = ObjectId::from_path(&path.parent()?.join(name))?;
        attempt.parse::<u64>().is_ok().then_some(File { id, size, temporary: Some(path) })
    }

    async fn subfolders(&self, folder: &Path) -> Result<Vec<Path>> {
        match &self.backend {
            Backend::Disk(disk) => disk.subfolders(folder).await,
            Backend::Hdfs => {
                let (folder, action) = (self.in_client(folder), format!("cannot list {self}"));
                let listing = self.store.home().client.list_with_delimiter(Some(&folder));
                let listing = self.store.settings().patience.answer(&action, listing).await?;
                Ok(listing.common_prefixes.iter().map(|folder| self.below_base(folder)).collect())
            }
            Backend::Bucket => Ok(Vec::new()),
        }
    }

    async fn remove_if_empty(&self, folder: Path) -> Result<bool> {
        if let Backend::Disk(disk) = &self.backend {
            return disk.remove_if_empty(folder).await;
        }
        let is_empty = self.subfolders(&folder).await?.is_empty() && self.list(&folder).try_next().await?.is_none();
        if is_empty {
            // Not recursive: HDFS refuses if something has appeared in it since.
            self.delete(vec![folder]).await?;
        }
        Ok(is_empty)
    }
}

impl std::fmt::Display for Folder {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.store.home().found_at.join(&self.path).fmt(f)
    }
}

/// The start of the day, for a folder named `<topic>/<date>` or `<topic>/<date>/<two hex digits>`.
fn day_of(folder: &Path) -> Option<SystemTime> {
    let is_shard = |name: &str| name.len() == 2 && name.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'));
    let name = match folder.as_ref().split('/').collect::<Vec<_>>()[..] {
        [_, date] => date,
        [_, date, shard] if is_shard(shard) => date,
        _ => return None,
    };
    let date = name.parse::<NaiveDate>().ok().filter(|date| date.to_string() == name)?;
    Some(date.and_time(NaiveTime::MIN).and_utc().into())
}
