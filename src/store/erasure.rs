//! The marker that tells an object which was erased on purpose from one that is lost.

use object_store::ObjectStoreExt;
use object_store::path::Path;

use super::Object;
use crate::{Error, ErrorKind};

/// What follows the object's name in its marker's.
pub(super) const SUFFIX: &str = ".erased";

impl Object {
    /// Turns the failure to find or to verify this object into [`Erased`](ErrorKind::Erased), if it has the marker.
    pub(crate) async fn unless_erased(self, failure: Error) -> Error {
        let (ErrorKind::Missing | ErrorKind::Corrupt, Some(marker)) = (failure.kind(), self.marker()) else {
            return failure;
        };
        let action = format!("cannot tell whether {} has been erased", self.uri);
        match self.settings.timeouts.answer(&action, self.client.head(&marker)).await {
            Ok(_) => Error::new(ErrorKind::Erased, format!("{} has been erased", self.uri)),
            Err(error) if error.kind() == ErrorKind::Unavailable => error,
            Err(_) => failure,
        }
    }

    fn marker(&self) -> Option<Path> {
        Path::parse(format!("{}{SUFFIX}", self.path)).ok()
    }
}
