//! The erasure marker, which distinguishes an object that was erased on purpose from one that is lost.

use object_store::path::Path;
use object_store::{ObjectStoreExt, PutPayload};

use super::address::Address;
use super::name::{ObjectId, is_collectable};
use super::{Object, PayloadStore};
use crate::telemetry::Direction;
use crate::{Error, ErrorKind, Reference, Result};

/// A marker's name is its object's name plus this suffix.
pub(super) const SUFFIX: &str = ".erased";

impl PayloadStore {
    /// Returns the reference's object, if it was offloaded to this topic's folder under the base that this store writes
    /// to.
    pub(crate) fn offloaded_to(&self, topic: &str, reference: &Reference) -> Result<Object> {
        let relative = self.home().base.relative(&reference.uri);
        match relative.as_ref().and_then(ObjectId::from_path).map(|id| id.path(topic)).transpose()? {
            Some(path) if Some(&path) == relative.as_ref() => Ok(self.object(&path)),
            _ if is_collectable(Address::parse(reference.uri())?.path()) => Err(Error::invalid(format!(
                "{} is outside the topic's folder: erase it through its own topic and store",
                reference.uri
            ))),
            _ => Err(Error::invalid(format!(
                "{} is a permanent object or another program's file: delete it in the store, once every group has \
                 passed its record",
                reference.uri
            ))),
        }
    }
}

impl Object {
    /// Writes the marker, and only then deletes the object. Returns whether the store keeps old versions.
    pub(crate) async fn erase(self) -> Result<bool> {
        let timeouts = &self.settings.timeouts;
        let action = format!("cannot erase {}", self.uri);
        let marker = self.marker().ok_or_else(|| Error::invalid(format!("{action}: its name allows no marker")))?;
        let mark = || timeouts.answer(&action, self.client.put(&marker, PutPayload::new()));
        let version = timeouts.retrying(Direction::Produce, mark).await?.version;
        match timeouts.retrying(Direction::Produce, || timeouts.answer(&action, self.client.delete(&self.path))).await {
            Err(error) if error.kind() != ErrorKind::Missing => Err(error),
            _ => Ok(version.is_some_and(|version| version != "null")),
        }
    }

    /// Returns whether the store has neither the object nor its marker.
    pub(crate) async fn is_missing(&self) -> Result<bool> {
        let Err(error) = self.size().await else { return Ok(false) };
        let error = self.clone().unless_erased(error).await;
        match error.kind() {
            ErrorKind::Unavailable => Err(error),
            // An object that may not be read can still be deleted.
            kind => Ok(kind == ErrorKind::Missing),
        }
    }

    /// Turns a `Missing` or `Corrupt` error into [`Erased`](ErrorKind::Erased), if the object has a marker.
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
