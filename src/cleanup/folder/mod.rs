//! Lists and deletes the files that this crate wrote in one topic's folder.

mod disk;
mod pages;

use std::fmt;
use std::time::SystemTime;

use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use object_store::ListResult;
use object_store::path::Path;

use crate::backend::describe;
use crate::store::Writer;
use crate::telemetry::Direction;
use crate::wire::names::{Day, ERASED_SUFFIX, ObjectId, topic_folder};
use crate::{PayloadStore, Result};
use disk::Disk;
use pages::Depth;

/// One topic's folder. All paths are relative to the store's base.
pub(super) struct Folder {
    store: PayloadStore,
    path: Path,
    backend: Backend,
}

enum Backend {
    Disk(Disk),
    Hdfs,
    /// A bucket has neither folders nor temporary files.
    Bucket,
}

/// A file in a topic's folder that this crate wrote.
pub(super) enum FolderEntry {
    Object {
        id: ObjectId,
        size: u64,
    },
    /// An upload that has not been renamed into place.
    Temporary {
        id: ObjectId,
        size: u64,
        path: Path,
    },
    Note(Day, Writer),
    /// The marker of an erased object.
    ErasureMarker(ObjectId, Path),
}

impl Folder {
    /// Lists the folders below the base whose names are legal topic names.
    pub(super) async fn names_in(store: &PayloadStore) -> Result<Vec<String>> {
        let base = Self::at(store, Path::ROOT).await?;
        let folders = base.subfolders(&base.path).await?.into_iter().map(String::from);
        Ok(folders.filter(|name| topic_folder(name).is_ok()).collect())
    }

    pub(super) async fn open(store: &PayloadStore, topic: &str) -> Result<Self> {
        Self::at(store, topic_folder(topic)?).await
    }

    pub(super) fn files(&self) -> BoxStream<'_, Result<FolderEntry>> {
        let listing = match &self.backend {
            Backend::Disk(disk) => disk.list(&self.path, |folder| day_of(folder).is_some()),
            Backend::Hdfs | Backend::Bucket => self.list(&self.path),
        };
        listing.try_filter_map(|(path, size)| std::future::ready(Ok(self.recognize(path, size)))).boxed()
    }

    /// Lists one day's notes, by a request of another kind than [`files`](Self::files) makes.
    pub(super) async fn notes_of(&self, day: Day) -> Result<Vec<Writer>> {
        let folder = self.path.clone().join(day.to_string());
        let files: Vec<Path> = match &self.backend {
            Backend::Disk(disk) => disk.list(&folder, |_| false).map_ok(|(path, _)| path).try_collect().await?,
            _ => self.one_level(&folder).await?.objects.iter().map(|file| self.below_base(&file.location)).collect(),
        };
        Ok(files.iter().filter_map(Writer::from_note).map(|(_, writer)| writer).collect())
    }

    /// Returns whether the folder has a subfolder named after a date, as a topic's folder does.
    pub(super) async fn has_days(&self) -> Result<bool> {
        Ok(self.subfolders(&self.path).await?.iter().any(|folder| day_of(folder).is_some()))
    }

    pub(super) fn path_of(&self, id: ObjectId) -> Path {
        id.path_in(self.path.clone())
    }

    pub(super) fn path_of_note(&self, day: Day, writer: &Writer) -> Path {
        writer.note(&self.path, day)
    }

    pub(super) async fn write_cluster_note(&self, cluster_id: &str) -> Result<()> {
        self.store.write_cluster_note(self.path.as_ref(), cluster_id).await
    }

    pub(super) async fn write_writer_note(&self, day: Day, writer: &Writer) -> Result<()> {
        self.store.write_writer_note(self.path.as_ref(), day, writer).await
    }

    /// Deletes files. One that is already gone counts as deleted.
    pub(super) async fn delete(&self, files: Vec<Path>) -> Result<()> {
        if files.is_empty() {
            return Ok(());
        }
        if let Backend::Disk(disk) = &self.backend {
            return disk.remove_files(files).await;
        }
        let timeouts = self.store.timeouts();
        let action = format!("cannot delete from {self}");
        let attempt = || async {
            let paths: Vec<_> = files.iter().map(|file| Ok(self.in_client(file))).collect();
            let mut answers = self.store.home().client.delete_stream(stream::iter(paths).boxed());
            while let Some(answer) =
                timeouts.completion(&action, files.len() as u64, async { Ok(answers.next().await) }).await?
            {
                match answer {
                    Ok(_) | Err(object_store::Error::NotFound { .. }) => {}
                    Err(error) => return Err(describe(&action, &error)),
                }
            }
            Ok(())
        };
        timeouts.retrying(Direction::Produce, attempt).await
    }

    /// Removes the empty folders of each day whose end `is_old`, and counts them.
    ///
    /// A later day's folder may be empty because a producer has just made it, and is about to write there.
    pub(super) async fn prune(&self, is_old: impl Fn(SystemTime) -> bool) -> Result<u64> {
        if matches!(self.backend, Backend::Bucket) {
            return Ok(0);
        }
        let is_past = |folder: &Path| day_of(folder).is_some_and(|day| is_old(day.end()));
        let mut removed = 0;
        for day in self.subfolders(&self.path).await?.into_iter().filter(&is_past) {
            for folder in self.subfolders(&day).await?.into_iter().filter(&is_past).chain([day]) {
                removed += u64::from(self.remove_if_empty(folder).await?);
            }
        }
        Ok(removed)
    }

    async fn at(store: &PayloadStore, path: Path) -> Result<Self> {
        let backend = match store.home().found_at.local_folder() {
            Some(base) => Backend::Disk(Disk::open(base, &path).await?),
            None if store.home().found_at.url().scheme() == "hdfs" => Backend::Hdfs,
            None => Backend::Bucket,
        };
        Ok(Self { store: store.clone(), path, backend })
    }

    /// Converts a path relative to the base to the path that the store's client uses.
    fn in_client(&self, path: &Path) -> Path {
        self.store.home().found_at.path().parts().chain(path.parts()).collect()
    }

    fn below_base(&self, in_client: &Path) -> Path {
        in_client.prefix_match(self.store.home().found_at.path()).into_iter().flatten().collect()
    }

    fn list(&self, folder: &Path) -> BoxStream<'_, Result<(Path, u64)>> {
        let files = match self.pages(folder, Depth::Recursive) {
            Some(pages) => pages.map_ok(|page| stream::iter(page.objects).map(Ok)).try_flatten().boxed(),
            None => {
                let listing = self.store.home().client.list(Some(&self.in_client(folder)));
                stream::try_unfold((listing, self.listing()), move |(mut listing, action)| async move {
                    let next = self.store.timeouts().response(&action, listing.try_next()).await?;
                    Ok(next.map(|file| (file, (listing, action))))
                })
                .boxed()
            }
        };
        files.map_ok(|file| (self.below_base(&file.location), file.size)).boxed()
    }

    fn recognize(&self, path: Path, size: u64) -> Option<FolderEntry> {
        if let Some(id) = ObjectId::from_path(&path) {
            return Some(FolderEntry::Object { id, size });
        }
        let erased = path.as_ref().strip_suffix(ERASED_SUFFIX).and_then(|object| Path::parse(object).ok());
        if let Some(id) = erased.as_ref().and_then(ObjectId::from_path) {
            return Some(FolderEntry::ErasureMarker(id, path));
        }
        if let Some((day, writer)) = Writer::from_note(&path) {
            return Some(FolderEntry::Note(day, writer));
        }
        let (name, attempt) = match self.backend {
            Backend::Disk(_) => path.filename()?.split_once('#')?,
            Backend::Hdfs => path.filename()?.strip_prefix('.')?.split_once(".tmp.")?,
            Backend::Bucket => return None,
        };
        let id = ObjectId::from_path(&path.parent()?.join(name))?;
        attempt.parse::<u64>().is_ok().then_some(FolderEntry::Temporary { id, size, path })
    }

    async fn subfolders(&self, folder: &Path) -> Result<Vec<Path>> {
        if let Backend::Disk(disk) = &self.backend {
            return disk.subfolders(folder).await;
        }
        Ok(self.one_level(folder).await?.common_prefixes.iter().map(|folder| self.below_base(folder)).collect())
    }

    async fn one_level(&self, folder: &Path) -> Result<ListResult> {
        let Some(mut pages) = self.pages(folder, Depth::OneLevel) else {
            let folder = self.in_client(folder);
            let listing = self.store.home().client.list_with_delimiter(Some(&folder));
            return self.store.timeouts().response(&self.listing(), listing).await;
        };
        let mut all = pages.try_next().await?.expect("a listing has a first page");
        while let Some(page) = pages.try_next().await? {
            all.common_prefixes.extend(page.common_prefixes);
            all.objects.extend(page.objects);
        }
        Ok(all)
    }

    async fn remove_if_empty(&self, folder: Path) -> Result<bool> {
        if let Backend::Disk(disk) = &self.backend {
            return disk.remove_if_empty(folder).await;
        }
        let is_empty = self.subfolders(&folder).await?.is_empty() && self.list(&folder).try_next().await?.is_none();
        if is_empty {
            // The delete is not recursive, so HDFS refuses it if a file has appeared since the check.
            self.delete(vec![folder]).await?;
        }
        Ok(is_empty)
    }

    fn listing(&self) -> String {
        format!("cannot list {self}")
    }
}

impl fmt::Display for Folder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.store.home().found_at.join(&self.path).fmt(f)
    }
}

/// Returns the date of a folder named `<topic>/<date>` or `<topic>/<date>/<two hex digits>`.
fn day_of(folder: &Path) -> Option<Day> {
    let is_shard = |name: &str| name.len() == 2 && name.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'));
    match folder.as_ref().split('/').collect::<Vec<_>>()[..] {
        [_, date] => Day::parse(date),
        [_, date, shard] if is_shard(shard) => Day::parse(date),
        _ => None,
    }
}
