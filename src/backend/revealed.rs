//! What a cloud store reveals about itself, and object_store does not pass on.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::SystemTime;

use futures::future::BoxFuture;
use parking_lot::Mutex;

type Question = Box<dyn Fn() -> BoxFuture<'static, bool> + Send + Sync>;

#[derive(Default)]
pub(crate) struct Revealed {
    /// When the latest temporary credentials expire.
    pub(crate) credentials_expire: Mutex<Option<SystemTime>>,
    /// Whether the response to a delete has said that it can be undone.
    pub(super) soft_deletes: AtomicBool,
    /// Asks whether the bucket keeps what is deleted, for a store whose responses do not show that.
    pub(super) ask_the_bucket: OnceLock<Question>,
}

impl Revealed {
    /// Returns whether the objects deleted so far may remain. `has_versions` says whether a write got a version id.
    pub(crate) async fn keeps_deleted(&self, has_versions: bool) -> bool {
        match self.ask_the_bucket.get() {
            Some(ask) => ask().await,
            None => has_versions || self.soft_deletes.load(Ordering::Relaxed),
        }
    }
}

impl std::fmt::Debug for Revealed {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Revealed").finish_non_exhaustive()
    }
}
