//! What a record format does: this crate's own, or a foreign one.

use object_store::path::Path;

use super::{Claim, RecordHeaders};
use crate::wire::names::ObjectId;
use crate::{PayloadStore, Reference, Result};

pub(crate) trait Format: Send + Sync {
    /// Refuses a store whose objects the format cannot describe.
    fn check_store(&self, store: &PayloadStore) -> Result<()>;

    /// Refuses a reference that the format cannot pass on.
    fn check_reference(&self, reference: &Reference) -> Result<()>;

    /// Returns the most bytes that the format adds to an inline record.
    fn overhead(&self) -> usize;

    fn object_path(&self, topic: &str, id: ObjectId) -> Result<Path>;

    /// Returns whether cleanup deletes this format's unreferenced objects.
    fn is_collected(&self) -> bool;

    /// Puts a record in the form that Kafka is to hold. `reference` is set if the value has been stored.
    fn wrap(
        &self,
        key: Option<&[u8]>,
        value: Option<&[u8]>,
        headers: &mut dyn RecordHeaders,
        reference: Option<&Reference>,
    ) -> Wrapped;

    /// Returns what it takes to restore a record from Kafka, or `None` if its key and value are as they were sent.
    fn claim(
        &self,
        store: &PayloadStore,
        key: Option<&[u8]>,
        value: Option<&[u8]>,
        headers: &dyn RecordHeaders,
    ) -> Result<Option<Claim>>;

    /// Removes the format's headers, so that a restored record is safe to forward.
    fn remove_headers(&self, headers: &mut dyn RecordHeaders);
}

/// A record's key and value as Kafka holds them.
pub(crate) struct Wrapped {
    pub(crate) key: Option<Vec<u8>>,
    pub(crate) value: Option<Vec<u8>>,
}

/// This crate's own format, which `docs/format.md` specifies.
pub(crate) struct Native;

impl Format for Native {
    fn check_store(&self, _: &PayloadStore) -> Result<()> {
        Ok(())
    }

    fn check_reference(&self, _: &Reference) -> Result<()> {
        Ok(())
    }

    fn overhead(&self) -> usize {
        0
    }

    fn object_path(&self, topic: &str, id: ObjectId) -> Result<Path> {
        id.path(topic)
    }

    fn is_collected(&self) -> bool {
        true
    }

    fn wrap(
        &self,
        key: Option<&[u8]>,
        value: Option<&[u8]>,
        headers: &mut dyn RecordHeaders,
        reference: Option<&Reference>,
    ) -> Wrapped {
        let key = key.map(Vec::from);
        let Some(reference) = reference else { return Wrapped { key, value: value.map(Vec::from) } };
        headers.mark();
        Wrapped { key, value: Some(reference.to_json().into()) }
    }

    fn claim(
        &self,
        store: &PayloadStore,
        _: Option<&[u8]>,
        value: Option<&[u8]>,
        headers: &dyn RecordHeaders,
    ) -> Result<Option<Claim>> {
        let Some(reference) = store.reference_in(value, headers.is_marked())? else { return Ok(None) };
        Ok(Some(store.download(reference)?.into()))
    }

    fn remove_headers(&self, headers: &mut dyn RecordHeaders) {
        headers.unmark();
    }
}
