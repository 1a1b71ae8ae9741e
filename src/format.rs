//! What the producer and the consumer need of a record format: this crate's own, or a foreign one.

use std::sync::Arc;

use futures::FutureExt;
use futures::future::BoxFuture;
use object_store::path::Path;
use rdkafka::message::OwnedHeaders;

use crate::budget::{Budget, Permit};
use crate::kafka::adapter::MARKER;
use crate::kafka::headers;
use crate::store::name::ObjectId;
use crate::store::{Chunks, Download};
use crate::{PayloadStore, Reference, Result};

/// The parts of a record that a format may change.
#[derive(Clone)]
pub(crate) struct Contents {
    pub(crate) key: Option<Vec<u8>>,
    pub(crate) value: Option<Vec<u8>>,
    pub(crate) headers: Option<OwnedHeaders>,
}

/// Writes records.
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

    /// Builds the record to give to librdkafka. `reference` is set if the value has been stored.
    fn wrap(
        &self,
        key: Option<&[u8]>,
        value: Option<&[u8]>,
        headers: Option<OwnedHeaders>,
        reference: Option<&Reference>,
    ) -> Contents;
}

/// Reads a foreign format. It is given every record that lacks this crate's header.
pub(crate) trait ForeignReader: Send + Sync {
    fn claim(&self, contents: &Contents) -> Result<Arc<dyn Claim>>;
}

/// The steps that turn a record as it is in Kafka back into the record that the application sent.
///
/// For a `lazy` consumer, a stored value is not downloaded before the record is handed over.
pub(crate) trait Claim: Send + Sync {
    /// Returns the memory needed for the download that precedes the handover, or `None` if there is no such download.
    fn download_bytes(&self, lazy: bool) -> Result<Option<usize>>;

    fn download(self: Arc<Self>, lazy: bool) -> BoxFuture<'static, Result<Downloaded>>;

    /// Removes what the format added. A stored value becomes `None`.
    fn unwrap(&self, contents: &mut Contents);

    /// Streams the value, if it is stored.
    fn chunks(&self, budget: Budget) -> Option<Chunks>;

    fn is_stored(&self) -> bool;

    fn reference(&self) -> Option<&Reference>;
}

#[derive(Default)]
pub(crate) struct Downloaded {
    pub(crate) key: Option<Vec<u8>>,
    pub(crate) value: Option<Vec<u8>>,
    pub(crate) _permit: Permit,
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
        _: Option<&[u8]>,
        headers: Option<OwnedHeaders>,
        reference: Option<&Reference>,
    ) -> Contents {
        Contents {
            key: key.map(Vec::from),
            value: reference.map(|reference| reference.to_json().into()),
            headers: Some(headers.unwrap_or_default().insert(Reference::HEADER)),
        }
    }
}

impl Claim for Download {
    fn download_bytes(&self, lazy: bool) -> Result<Option<usize>> {
        (!lazy).then(|| self.memory()).transpose()
    }

    fn download(self: Arc<Self>, _: bool) -> BoxFuture<'static, Result<Downloaded>> {
        async move { Ok(Downloaded { value: Some(self.to_vec().await?), ..Downloaded::default() }) }.boxed()
    }

    fn unwrap(&self, contents: &mut Contents) {
        contents.value = None;
        contents.headers = headers::without(contents.headers.take(), MARKER);
    }

    fn chunks(&self, budget: Budget) -> Option<Chunks> {
        Some(Download::chunks(self, budget))
    }

    fn is_stored(&self) -> bool {
        true
    }

    fn reference(&self) -> Option<&Reference> {
        Some(&self.reference)
    }
}
