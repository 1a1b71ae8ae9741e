//! Lists and deletes files in a store on a filesystem. It does not use object_store, which follows symbolic links and
//! hides temporary files.

use std::io::ErrorKind::{DirectoryNotEmpty, NotFound, PermissionDenied, ReadOnlyFilesystem};
use std::path::PathBuf;
use std::{fs, io};

use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use object_store::path::Path;
use walkdir::{DirEntry, WalkDir};

use crate::{Error, ErrorKind, Result, task};

const ENTRIES_PER_TRIP: usize = 1000;

#[derive(Clone)]
pub(super) struct Disk {
    /// The canonical base path. The user chose it, so symbolic links within it are followed.
    base: PathBuf,
}

impl Disk {
    pub(super) async fn open(base: PathBuf, folder: &Path) -> Result<Self> {
        let unmounted = |error| Error::caused_by(ErrorKind::InvalidInput, format!("cannot open {base:?}"), error);
        let disk = Self { base: tokio::fs::canonicalize(&base).await.map_err(unmounted)? };
        let folder = disk.locate(folder);
        task::blocking(move || refuse_links(&folder)).await??;
        Ok(disk)
    }

    /// Lists the regular files and their sizes, in `folder` and in the subfolders that `enter` accepts.
    pub(super) fn list(&self, folder: &Path, enter: fn(&Path) -> bool) -> BoxStream<'static, Result<(Path, u64)>> {
        let disk = self.clone();
        let also_disk = self.clone();
        let may_enter = move |entry: &DirEntry| also_disk.relative(entry).is_some_and(|folder| enter(&folder));
        let entries = self.walk(folder).into_iter().filter_entry(move |e| !e.file_type().is_dir() || may_enter(e));
        let files = entries.filter_map(move |entry| {
            let file = entry.and_then(|entry| Ok((entry.metadata()?, disk.relative(&entry))));
            match unless_gone(file) {
                Ok(Some((metadata, Some(path)))) if metadata.is_file() => Some(Ok((path, metadata.len()))),
                other => other.err().map(Err),
            }
        });
        let trips = stream::try_unfold(files, |mut files| async {
            let trip = move || (files.by_ref().take(ENTRIES_PER_TRIP).collect::<Vec<_>>(), files);
            let (some, files) = task::blocking(trip).await?;
            Ok::<_, Error>((!some.is_empty()).then(|| (stream::iter(some), files)))
        });
        trips.try_flatten().boxed()
    }

    pub(super) async fn subfolders(&self, folder: &Path) -> Result<Vec<Path>> {
        let disk = self.clone();
        let entries = self.walk(folder).max_depth(1);
        let is_base = folder.is_root();
        task::blocking(move || {
            let entries = entries.into_iter().map(unless_gone).collect::<Result<Vec<_>>>()?;
            // A symbolic link in place of a topic's folder is listed, so that opening it reports why it is refused.
            let is_folder = |entry: &&DirEntry| entry.file_type().is_dir() || (is_base && entry.path().is_dir());
            let folders = entries.iter().flatten().filter(is_folder);
            Ok(folders.filter_map(|entry| disk.relative(entry)).collect())
        })
        .await?
    }

    pub(super) async fn remove_files(&self, files: Vec<Path>) -> Result<()> {
        let disk = self.clone();
        task::blocking(move || files.iter().try_for_each(|file| disk.remove(file, fs::remove_file).map(drop))).await?
    }

    pub(super) async fn remove_if_empty(&self, folder: Path) -> Result<bool> {
        let disk = self.clone();
        task::blocking(move || disk.remove(&folder, fs::remove_dir)).await?
    }

    /// Removes a file or an empty folder, and returns whether it did.
    fn remove(&self, path: &Path, remove: fn(PathBuf) -> io::Result<()>) -> Result<bool> {
        let path = self.locate(path);
        // Since the listing, which may be minutes old, a folder may have been moved and replaced by a link.
        path.parent().map_or(Ok(()), refuse_links)?;
        match remove(path.clone()) {
            Ok(()) => Ok(true),
            Err(error) if matches!(error.kind(), NotFound | DirectoryNotEmpty) => Ok(false),
            Err(error) => Err(failed(format!("cannot delete {path:?}"), error)),
        }
    }

    fn walk(&self, folder: &Path) -> WalkDir {
        WalkDir::new(self.locate(folder)).min_depth(1).follow_root_links(false)
    }

    fn locate(&self, path: &Path) -> PathBuf {
        path.parts().fold(self.base.clone(), |folder, part| folder.join(part.as_ref()))
    }

    /// Returns the entry's path relative to the base, or `None` for a name that no object can have.
    fn relative(&self, entry: &DirEntry) -> Option<Path> {
        let relative = entry.path().strip_prefix(&self.base).ok()?.to_str()?;
        Path::parse(relative.replace(std::path::MAIN_SEPARATOR, "/")).ok()
    }
}

fn refuse_links(folder: &std::path::Path) -> Result<()> {
    match folder.canonicalize() {
        Ok(real) if real != folder => {
            Err(Error::invalid(format!("{folder:?} leads to {real:?} by a link, and cleanup follows none")))
        }
        Err(error) if error.kind() != NotFound => Err(failed(format!("cannot open {folder:?}"), error)),
        _ => Ok(()),
    }
}

/// Ignores an entry that has disappeared, because producers rename their files during the walk.
fn unless_gone<T>(step: walkdir::Result<T>) -> Result<Option<T>> {
    match step.map_err(io::Error::from) {
        Ok(found) => Ok(Some(found)),
        Err(error) if error.kind() == NotFound => Ok(None),
        Err(error) => Err(failed("cannot list the store".into(), error)),
    }
}

fn failed(message: String, error: io::Error) -> Error {
    match error.kind() {
        PermissionDenied | ReadOnlyFilesystem => Error::caused_by(ErrorKind::Denied, message, error),
        _ => Error::io(message, error),
    }
}
