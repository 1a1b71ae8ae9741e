//! Keeps a store on a filesystem from taking an unmounted share for its base.
//!
//! object_store creates every missing folder. Below a mount point with nothing mounted, that would put the payloads on
//! the producer's own disk, where no consumer finds them. A reader there would take every object for lost.

use std::path::{Path as LocalPath, PathBuf};
use std::sync::Arc;
use std::{fmt, fs, io};

use async_trait::async_trait;
use futures::stream::BoxStream;
use object_store::path::Path;
use object_store::{
    CopyOptions, GetOptions, GetResult, ListResult, MultipartUpload, ObjectMeta, ObjectStore, PutMultipartOptions,
    PutOptions, PutPayload, PutResult,
};
use parking_lot::Mutex;

use crate::{Error, ErrorKind, Result, task};

/// A client that looks at its base before each write, and before it reports an object as missing.
#[derive(Debug)]
pub(super) struct Mounted {
    files: Arc<dyn ObjectStore>,
    base: Arc<Base>,
}

#[derive(Debug)]
struct Base {
    path: PathBuf,
    /// The filesystem on which the base was last seen.
    seen_on: Mutex<Option<Mount>>,
    creating: Mutex<()>,
}

#[derive(Debug, Clone)]
struct Mount {
    device: u64,
    point: PathBuf,
}

impl Mounted {
    pub(super) fn new(files: Arc<dyn ObjectStore>, path: PathBuf) -> Self {
        let seen_on = Mutex::new(Mount::of(&path).ok());
        Self { files, base: Arc::new(Base { path, seen_on, creating: Mutex::default() }) }
    }

    async fn check(&self, check: fn(&Base) -> Result<()>) -> object_store::Result<()> {
        let base = self.base.clone();
        let checked = task::blocking(move || check(&base)).await.flatten();
        checked.map_err(super::failure::wrap)
    }
}

impl Base {
    fn require(&self) -> Result<()> {
        if self.exists()? { Ok(()) } else { Err(self.absent("does not exist")) }
    }

    fn require_or_create(&self) -> Result<()> {
        if self.exists()? {
            return Ok(());
        }
        // Otherwise one upload could see a folder that another has only just created, and take it for a mount point.
        let _creating = self.creating.lock();
        if self.exists()? {
            return Ok(());
        }
        let nearest = self.path.ancestors().find(|folder| folder.exists()).unwrap_or(&self.path);
        if fs::read_dir(nearest).is_ok_and(|mut entries| entries.next().is_none()) {
            return Err(self.absent("would be created in an empty folder, which may be a mount point"));
        }
        let create = || {
            fs::create_dir_all(&self.path)?;
            // Windows cannot open a folder, and needs no such step.
            let mut changed = self.path.ancestors().take_while(|folder| cfg!(unix) && folder.starts_with(nearest));
            changed.try_for_each(|folder| fs::File::open(folder)?.sync_all())
        };
        create().map_err(|error| self.failed("cannot create", error))?;
        self.require()
    }

    /// Fails if the base has been seen, and has since gone or lost its filesystem.
    fn exists(&self) -> Result<bool> {
        let seen_on = self.seen_on.lock().clone();
        let now = fs::metadata(&self.path).and_then(|base| match &seen_on {
            Some(mount) if mount.device == device(&base) => Ok(mount.clone()),
            _ => Mount::of(&self.path),
        });
        match (now, seen_on) {
            // A share that is mounted again may get another device number, but it keeps its mount point.
            (Ok(now), Some(before)) if now.point != before.point && before.point.starts_with(&now.point) => {
                Err(Error::invalid(format!("{:?} is no longer mounted: mount it again", before.point)))
            }
            (Ok(now), _) => {
                *self.seen_on.lock() = Some(now);
                Ok(true)
            }
            (Err(error), Some(_)) if error.kind() == io::ErrorKind::NotFound => Err(self.absent("has disappeared")),
            (Err(error), None) if error.kind() == io::ErrorKind::NotFound => Ok(false),
            (Err(error), _) => Err(self.failed("cannot open", error)),
        }
    }

    fn failed(&self, action: &str, error: io::Error) -> Error {
        let kind = match error.kind() {
            io::ErrorKind::PermissionDenied | io::ErrorKind::ReadOnlyFilesystem => ErrorKind::Denied,
            io::ErrorKind::NotADirectory | io::ErrorKind::InvalidFilename => ErrorKind::InvalidInput,
            _ => ErrorKind::Unavailable,
        };
        Error::caused_by(kind, format!("{action} {:?}", self.path), error)
    }

    fn absent(&self, how: &str) -> Error {
        Error::invalid(format!("the store's folder {:?} {how}: mount it or create it", self.path))
    }
}

impl Mount {
    fn of(path: &LocalPath) -> io::Result<Self> {
        let path = path.canonicalize()?;
        let own = device(&fs::metadata(&path)?);
        let is_on_own = |folder: &&LocalPath| fs::metadata(folder).is_ok_and(|folder| device(&folder) == own);
        Ok(Self { device: own, point: path.ancestors().take_while(is_on_own).last().unwrap_or(&path).into() })
    }
}

#[cfg(unix)]
fn device(file: &fs::Metadata) -> u64 {
    std::os::unix::fs::MetadataExt::dev(file)
}

#[cfg(not(unix))]
fn device(_: &fs::Metadata) -> u64 {
    0
}

#[async_trait]
impl ObjectStore for Mounted {
    async fn put_opts(&self, path: &Path, payload: PutPayload, options: PutOptions) -> object_store::Result<PutResult> {
        self.check(Base::require_or_create).await?;
        self.files.put_opts(path, payload, options).await
    }

    async fn put_multipart_opts(
        &self,
        path: &Path,
        options: PutMultipartOptions,
    ) -> object_store::Result<Box<dyn MultipartUpload>> {
        self.check(Base::require_or_create).await?;
        self.files.put_multipart_opts(path, options).await
    }

    async fn get_opts(&self, path: &Path, options: GetOptions) -> object_store::Result<GetResult> {
        let result = self.files.get_opts(path, options).await;
        if let Err(object_store::Error::NotFound { .. }) = result {
            self.check(Base::require).await?;
        }
        result
    }

    fn delete_stream(
        &self,
        paths: BoxStream<'static, object_store::Result<Path>>,
    ) -> BoxStream<'static, object_store::Result<Path>> {
        self.files.delete_stream(paths)
    }

    fn list(&self, prefix: Option<&Path>) -> BoxStream<'static, object_store::Result<ObjectMeta>> {
        self.files.list(prefix)
    }

    async fn list_with_delimiter(&self, prefix: Option<&Path>) -> object_store::Result<ListResult> {
        self.files.list_with_delimiter(prefix).await
    }

    async fn copy_opts(&self, from: &Path, to: &Path, options: CopyOptions) -> object_store::Result<()> {
        self.files.copy_opts(from, to, options).await
    }
}

impl fmt::Display for Mounted {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&self.files, f)
    }
}
