//! Claim checks for any Kafka client. These methods work on a record's value and headers only.

use bytes::Bytes;
use futures::StreamExt;
use futures::stream::BoxStream;
use object_store::path::Path;

use super::batch::Batch;
use super::{DEFAULT_CHECK_IN_THRESHOLD, Policy, RecordBody, RecordHeaders, Route};
use crate::backend::Address;
use crate::transfer::Download;
use crate::wire::names::{ObjectId, is_collectable};
use crate::{Error, PayloadStore, Reference, Result};

type ObjectPath = fn(ObjectId, &str) -> Result<Path>;

/// What is left to do for one record.
pub(super) enum Work {
    Done(RecordBody),
    Upload { topic: String, value: Bytes, rest: RecordBody, path: ObjectPath },
    Download(Box<Download>, RecordBody),
}

/// These methods are for a Kafka client that this crate does not wrap.
///
/// Finish each polled batch before you poll again, and that client keeps all its guarantees.
///
/// ```
/// use kafka_claim_check::{PayloadStore, RecordBody};
///
/// # #[tokio::main] async fn main() -> kafka_claim_check::Result<()> {
/// let store = PayloadStore::in_memory();
/// let video = RecordBody::new(Some(vec![7; 5 << 20].into()), Vec::new());
/// let small = store.check_in("videos", video.clone()).await?;
/// // Send `small.value` with `small.headers`. The reader then calls:
/// assert_eq!(store.check_out(small).await?, video);
/// # Ok(()) }
/// ```
impl PayloadStore {
    /// Offloads the value if the record is too large, and returns the record to send. Send it within `max_upload_age`.
    ///
    /// A record that fits the [threshold](crate::PayloadStoreBuilder::check_in_threshold) is returned unchanged, and so
    /// is a reference that has its `claim-check` header. Otherwise the value is stored and replaced by a reference, and
    /// the header is added. A value that only [looks like a reference](Reference::resembles) is stored too, whatever
    /// its size. A `claim-check` header on any other value is removed.
    ///
    /// # Errors
    ///
    /// [`Denied`](crate::ErrorKind::Denied) or [`Unavailable`](crate::ErrorKind::Unavailable) if the upload fails, and
    /// [`InvalidInput`](crate::ErrorKind::InvalidInput) for an illegal topic name or a missing bucket.
    ///
    /// # Cancel safety
    ///
    /// As [`offload`](Self::offload).
    pub async fn check_in(&self, topic: &str, record: RecordBody) -> Result<RecordBody> {
        self.plan_check_in(topic, record, ObjectId::path)?.run(self).await.map(|(record, _)| record)
    }

    /// Like [`check_in`](Self::check_in), but cleanup never deletes the object.
    ///
    /// Use it for a reference that cleanup cannot see: one that is kept outside Kafka, or wrapped inside another value.
    ///
    /// # Errors
    ///
    /// [`Denied`](crate::ErrorKind::Denied) or [`Unavailable`](crate::ErrorKind::Unavailable) if the upload fails, and
    /// [`InvalidInput`](crate::ErrorKind::InvalidInput) for an illegal topic name or a missing bucket. A record that already
    /// is a reference is `InvalidInput` too if cleanup could delete its object, and
    /// [`Unsupported`](crate::ErrorKind::Unsupported) if it is in a newer format.
    pub async fn check_in_permanently(&self, topic: &str, record: RecordBody) -> Result<RecordBody> {
        let (record, _) = self.plan_check_in(topic, record, ObjectId::permanent_path)?.run(self).await?;
        if let Some(reference) = self.reference_in(record.value.as_deref(), record.headers.is_marked())? {
            require_permanent(&reference)?;
        }
        Ok(record)
    }

    /// Resolves a reference, and returns the record as it was before [`check_in`](Self::check_in). The `claim-check`
    /// header is removed.
    ///
    /// # Errors
    ///
    /// [`Malformed`](crate::ErrorKind::Malformed) or [`Unsupported`](crate::ErrorKind::Unsupported) if the reference cannot be
    /// [parsed](Reference::parse), and the errors of [`fetch`](Self::fetch).
    ///
    /// # Cancel safety
    ///
    /// It changes nothing, so it can be dropped at any point.
    pub async fn check_out(&self, record: RecordBody) -> Result<RecordBody> {
        self.plan_check_out(record)?.run(self).await.map(|(record, _)| record)
    }

    /// [Checks in](Self::check_in) several records concurrently, each for its topic, and yields their results in order.
    ///
    /// It works ahead within the [budget](crate::PayloadStoreBuilder::batch_memory_budget). Dropping it aborts the uploads.
    pub fn check_in_all<'a, T: AsRef<str>>(
        &self,
        records: impl IntoIterator<Item = (T, RecordBody), IntoIter: Send + 'a>,
    ) -> BoxStream<'a, Result<RecordBody>> {
        let store = self.clone();
        let plan = move |(topic, record): (T, _)| store.plan_check_in(topic.as_ref(), record, ObjectId::path);
        Batch::new(self, records.into_iter().map(plan)).boxed()
    }

    /// [Checks out](Self::check_out) several records concurrently, and yields their results in order.
    ///
    /// It works ahead within the [budget](crate::PayloadStoreBuilder::batch_memory_budget). Dropping it ends the downloads.
    pub fn check_out_all<'a>(
        &self,
        records: impl IntoIterator<Item = RecordBody, IntoIter: Send + 'a>,
    ) -> BoxStream<'a, Result<RecordBody>> {
        let store = self.clone();
        Batch::new(self, records.into_iter().map(move |record| store.plan_check_out(record))).boxed()
    }

    fn check_in_policy(&self) -> Policy {
        Policy::without_client(self.options().check_in_threshold.unwrap_or(DEFAULT_CHECK_IN_THRESHOLD))
    }

    fn plan_check_in(&self, topic: &str, mut record: RecordBody, path: ObjectPath) -> Result<Work> {
        // Without a client's limit, a reference always fits.
        let route = self.check_in_policy().route(topic, 0, record.value.as_deref(), &mut record.headers, || Ok(0))?;
        Ok(match route {
            Route::Inline | Route::Forward => Work::Done(record),
            Route::Offload => Work::Upload {
                topic: topic.to_owned(),
                value: record.value.take().unwrap_or_default(),
                rest: record,
                path,
            },
        })
    }

    fn plan_check_out(&self, mut record: RecordBody) -> Result<Work> {
        let reference = self.reference_in(record.value.as_deref(), record.headers.is_marked())?;
        record.headers.unmark();
        Ok(match reference {
            Some(reference) => Work::Download(Box::new(self.download(reference)?), record),
            None => Work::Done(record),
        })
    }
}

impl Work {
    /// Returns the record, and the id of its object if one was uploaded.
    pub(super) async fn run(self, store: &PayloadStore) -> Result<(RecordBody, Option<ObjectId>)> {
        match self {
            Self::Done(record) => Ok((record, None)),
            Self::Download(download, rest) => {
                Ok((RecordBody { value: Some(Box::pin(download.to_vec()).await?.into()), ..rest }, None))
            }
            Self::Upload { topic, value, rest: RecordBody { mut headers, .. }, path } => {
                let id = ObjectId::new();
                let path = path(id, &topic)?;
                let reference = Box::pin(store.upload(&path, id, value.into())).await?;
                if is_collectable(&path) {
                    Box::pin(store.note_unknown_writer(&topic, id.day())).await?;
                }
                headers.mark();
                Ok((RecordBody { value: Some(reference.to_json().into()), headers }, Some(id)))
            }
        }
    }

    pub(super) fn memory(&self, store: &PayloadStore) -> Result<usize> {
        match self {
            Self::Done(_) => Ok(0),
            Self::Upload { value, .. } => Ok(store.transfers().upload_memory(value.len())),
            Self::Download(download, _) => download.memory(),
        }
    }
}

fn require_permanent(reference: &Reference) -> Result<()> {
    let uri = reference.uri();
    if is_collectable(Address::parse(uri)?.path()) {
        return Err(Error::invalid(format!("cleanup deletes {uri} with its record: call `check_out` on it first")));
    }
    Ok(())
}
