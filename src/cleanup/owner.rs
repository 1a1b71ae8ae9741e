//! The note in a topic's folder that says whose it is.
//!
//! Two clusters can each have a topic of the same name. To the wrong one, every object looks like garbage.

use object_store::ObjectStoreExt;
use object_store::path::Path;

use super::folder::Folder;
use crate::telemetry::Direction;
use crate::{ErrorKind, Result};

const NOTE: &str = "_cluster-id";

impl Folder {
    /// The id of the cluster that the folder has been noted to belong to.
    pub(super) async fn owner(&self) -> Result<Option<String>> {
        let (patience, action) = (&self.store.settings().patience, format!("cannot read {self}/{NOTE}"));
        let read =
            || patience.answer(&action, async { self.store.home().client.get(&self.note()).await?.bytes().await });
        match patience.retrying(Direction::Consume, read).await {
            Ok(note) => Ok(Some(String::from_utf8_lossy(&note).trim().to_owned())),
            Err(error) if error.kind() == ErrorKind::Missing => Ok(None),
            Err(error) => Err(error),
        }
    }

    pub(super) async fn set_owner(&self, cluster_id: &str) -> Result<()> {
        let (patience, action) = (&self.store.settings().patience, format!("cannot write {self}/{NOTE}"));
        let (client, note) = (&self.store.home().client, self.note());
        let write = || patience.answer(&action, client.put(&note, format!("{cluster_id}\n").into()));
        patience.retrying(Direction::Produce, write).await.map(drop)
    }

    fn note(&self) -> Path {
        self.in_client(&self.path).join(NOTE)
    }
}
