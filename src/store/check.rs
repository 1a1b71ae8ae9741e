//! Finding a bad set-up at start.

use futures::future::join_all;
use object_store::ObjectStoreExt;
use object_store::path::Path;

use super::writer::start_multipart;
use super::{Location, PayloadStore};
use crate::{Error, ErrorKind, Result};

impl PayloadStore {
    /// Shows that new objects can be written, by starting an upload and aborting it.
    ///
    /// It needs only a producer's rights, and leaves no object behind. It creates a missing folder.
    ///
    /// # Errors
    ///
    /// What the first large payload would have met: [`Denied`](ErrorKind::Denied),
    /// [`Unavailable`](ErrorKind::Unavailable), or [`InvalidInput`](ErrorKind::InvalidInput) for a missing bucket.
    pub async fn check(&self) -> Result<()> {
        let (object, timeouts) = (self.object(&probe()), &self.settings().timeouts);
        let action = format!("cannot write to {}", self.home().found_at);
        let mut upload = start_multipart(&object, &action).await?;
        // Azure is first contacted for a part.
        let written = timeouts.answer(&action, upload.put_part("?".into())).await;
        let aborted = timeouts.answer(&action, upload.abort()).await;
        written.and(aborted)
    }

    /// Shows that every base can be read, by asking each for an object that is not there.
    ///
    /// It needs only a consumer's rights.
    ///
    /// # Errors
    ///
    /// As [`check`](Self::check). A local folder that does not exist is an error too: it may not be mounted.
    pub async fn check_read_only(&self) -> Result<()> {
        self.check_readable(&Path::ROOT).await
    }

    /// Like [`check_read_only`](Self::check_read_only), for a role that may read only one folder.
    pub(crate) async fn check_readable(&self, folder: &Path) -> Result<()> {
        for location in self.locations() {
            let action = format!("cannot read from {}", location.found_at);
            let path = location.found_at.join(folder).join(&probe());
            // Unlike a HEAD, a GET's answer tells a missing bucket from a missing object.
            match self.settings().timeouts.answer(&action, location.client.get(path.path())).await {
                Err(error) if error.kind() != ErrorKind::Missing => return Err(error),
                _ => check_mounted(location, action).await?,
            }
        }
        Ok(())
    }

    /// Whether a folder of `other` is one that this store reads. One place can have many names, so a probe is written.
    pub(crate) async fn shares_folder(&self, other: &Self, folder: &Path) -> Result<bool> {
        let (path, timeouts) = (folder.parts().chain(probe().parts()).collect(), &self.settings().timeouts);
        let written = other.object(&path);
        let action = format!("cannot write to {}", other.home().found_at);
        timeouts.answer(&action, written.client.put(&written.path, "?".into())).await?;
        let seen = join_all(self.locations().map(async |location| self.object_at(location, &path).size().await)).await;
        // A producer's role may not delete. The probe is then left, and cleanup ignores it.
        _ = timeouts.answer(&action, written.client.delete(&written.path)).await;
        match seen.iter().find_map(|size| size.as_ref().err().filter(|error| error.kind() == ErrorKind::Unavailable)) {
            Some(error) => Err(error.clone()),
            None => Ok(seen.iter().any(Result::is_ok)),
        }
    }
}

fn probe() -> Path {
    Path::from(format!(".claim-check-probe-{}", uuid::Uuid::new_v4()))
}

async fn check_mounted(location: &Location, action: String) -> Result<()> {
    let Some(folder) = location.local_folder() else { return Ok(()) };
    let found = tokio::fs::metadata(folder).await;
    found.map(drop).map_err(|error| Error::caused_by(ErrorKind::InvalidInput, action, error))
}
