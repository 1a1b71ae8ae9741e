//! The erasure marker, which distinguishes an object that was erased on purpose from one that is lost.

use object_store::{ObjectStoreExt, PutPayload};

use super::PayloadStore;
use crate::backend::Address;
use crate::telemetry::Direction;
use crate::transfer::Object;
use crate::wire::names::{is_collectable, topic_of_payload};
use crate::{Error, ErrorKind, Reference, Result};

impl PayloadStore {
    /// Returns the object of a reference, if this crate wrote it for a topic that `may_erase` accepts.
    pub(crate) fn erasable(&self, reference: &Reference, may_erase: impl Fn(&str) -> bool) -> Result<Object> {
        let uri = &reference.uri;
        match self.home().base.relative(uri) {
            Some(path) if topic_of_payload(&path).is_some_and(&may_erase) => Ok(self.object(&path)),
            path if is_collectable(Address::parse(uri.as_str())?.path())
                || path.as_ref().and_then(topic_of_payload).is_some() =>
            {
                Err(Error::invalid(format!(
                    "{uri} is outside the topic's folder: erase it through its own topic and store"
                )))
            }
            _ => Err(Error::invalid(format!(
                "{uri} is another program's file: delete it in the store, once every group has passed its record"
            ))),
        }
    }
}

impl Object {
    /// Writes the marker, and only then deletes the object. Returns whether the store keeps old versions.
    pub(crate) async fn erase(self) -> Result<bool> {
        let timeouts = &self.options.timeouts;
        let action = format!("cannot erase {}", self.uri);
        let marker =
            self.erasure_marker().ok_or_else(|| Error::invalid(format!("{action}: its name allows no marker")))?;
        let mark = || timeouts.response(&action, self.client.put(&marker, PutPayload::new()));
        let version = timeouts.retrying(Direction::Produce, mark).await?.version;
        match timeouts.retrying(Direction::Produce, || timeouts.response(&action, self.client.delete(&self.path))).await
        {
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
}
