//! Checks that detect a misconfigured store at startup.

use futures::future::join_all;
use object_store::ObjectStoreExt;
use object_store::path::Path;

use super::PayloadStore;
use crate::transfer::start_multipart;
use crate::{ErrorKind, Result};

impl PayloadStore {
    /// Checks that new objects can be written, by starting an upload and aborting it.
    ///
    /// It needs only a producer's permissions, and leaves no object behind. On a filesystem, it creates the base as a write would.
    ///
    /// # Errors
    ///
    /// The error that the first large payload would get: [`Denied`](ErrorKind::Denied),
    /// [`Unavailable`](ErrorKind::Unavailable), or [`InvalidInput`](ErrorKind::InvalidInput) for a missing bucket
    /// or a share that is not mounted.
    pub async fn check(&self) -> Result<()> {
        let object = self.object(&probe());
        let timeouts = self.timeouts();
        let action = format!("cannot write to {}", self.home().found_at);
        let mut upload = start_multipart(&object, &action).await?;
        // Azure is first contacted for a part.
        let written = timeouts.response(&action, upload.put_part("?".into())).await;
        let aborted = timeouts.response(&action, upload.abort()).await;
        written.and(aborted)
    }

    /// Checks that every base URL can be read, by requesting an object that does not exist from each.
    ///
    /// It needs only a consumer's permissions.
    ///
    /// # Errors
    ///
    /// [`Denied`](ErrorKind::Denied) or [`Unavailable`](ErrorKind::Unavailable) if the store fails.
    /// [`InvalidInput`](ErrorKind::InvalidInput) for a missing bucket, or for a local folder that does not exist, since
    /// it may not be mounted.
    pub async fn check_read_only(&self) -> Result<()> {
        self.check_readable(&Path::ROOT).await
    }

    /// Like [`check_read_only`](Self::check_read_only), for a role that may read only one folder.
    pub(crate) async fn check_readable(&self, folder: &Path) -> Result<()> {
        for location in self.locations() {
            let action = format!("cannot read from {}", location.found_at);
            let path = location.found_at.join(folder).join(&probe());
            // Unlike HEAD, the response to GET distinguishes a missing bucket from a missing object.
            match self.timeouts().response(&action, location.client.get(path.path())).await {
                Err(error) if error.kind() != ErrorKind::Missing => return Err(error),
                _ => {}
            }
        }
        Ok(())
    }

    /// Returns whether this store reads the same folder that `other` writes. One place can have several URLs, so it
    /// writes a probe object and looks for it.
    pub(crate) async fn shares_folder(&self, other: &Self, folder: &Path) -> Result<bool> {
        let path = folder.parts().chain(probe().parts()).collect();
        let timeouts = self.timeouts();
        let written = other.object(&path);
        let action = format!("cannot write to {}", other.home().found_at);
        timeouts.response(&action, written.client.put(&written.path, "?".into())).await?;
        let seen = join_all(self.locations().map(async |location| self.object_at(location, &path).size().await)).await;
        // A producer's role may lack permission to delete. The probe then stays, and cleanup ignores it.
        _ = timeouts.response(&action, written.client.delete(&written.path)).await;
        match seen.iter().find_map(|size| size.as_ref().err().filter(|error| error.kind() == ErrorKind::Unavailable)) {
            Some(error) => Err(error.clone()),
            None => Ok(seen.iter().any(Result::is_ok)),
        }
    }
}

fn probe() -> Path {
    Path::from(format!(".claim-check-probe-{}", uuid::Uuid::new_v4()))
}
