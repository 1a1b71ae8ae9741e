//! Claim checks for any Kafka client. These methods work on a record's value and headers only.

use std::fmt;
use std::sync::Arc;

use bytes::Bytes;
use futures::StreamExt;
use futures::stream::{self, BoxStream};
use object_store::path::Path;
use tokio::sync::Semaphore;
use tokio_util::task::AbortOnDropHandle;

use super::address::Address;
use super::name::{ObjectId, is_collectable};
use super::{Download, PayloadStore};
use crate::budget::{Budget, Permit};
use crate::kafka::framing::header_size;
use crate::reference::{HEADER_NAME, HEADER_VALUE};
use crate::{Error, ErrorKind, Reference, Result, task};

/// How many inline records a batch looks past to find the next transfer.
const RECORDS_AHEAD: usize = 10_000;

/// The two parts of a record that a claim check changes: its value and its headers. A key is never offloaded.
///
/// ```
/// use kafka_claim_check::RecordBody;
///
/// let record = RecordBody::new(Some("hello".into()), vec![("trace".into(), Some("7".into()))]);
/// assert_eq!(record.value.as_deref(), Some(&b"hello"[..]));
/// ```
#[derive(Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct RecordBody {
    /// The value, or `None` for a tombstone.
    pub value: Option<Bytes>,
    /// The headers, in order. A name may occur more than once.
    pub headers: Vec<(String, Option<Bytes>)>,
}

type Naming = fn(ObjectId, &str) -> Result<Path>;

/// What is left to do for one record.
enum Work {
    Done(RecordBody),
    Upload { topic: String, value: Bytes, rest: RecordBody, name: Naming },
    Download(Box<Download>, RecordBody),
}

enum Started {
    Done(RecordBody),
    Transferring(AbortOnDropHandle<Result<(RecordBody, Option<ObjectId>)>>, Permit),
}

impl RecordBody {
    /// Creates a record body from a value and headers.
    pub fn new(value: Option<Bytes>, headers: Vec<(String, Option<Bytes>)>) -> Self {
        Self { value, headers }
    }

    fn is_marked(&self) -> bool {
        self.headers.iter().any(|(name, _)| name == HEADER_NAME)
    }

    fn unmarked(mut self) -> Self {
        self.headers.retain(|(name, _)| name != HEADER_NAME);
        self
    }

    fn size(&self) -> usize {
        let headers = self.headers.iter().map(|(name, value)| header_size(name.len(), value.as_ref().map(Bytes::len)));
        self.value.as_ref().map_or(0, Bytes::len) + headers.sum::<usize>()
    }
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
    /// A record that fits the [threshold](super::PayloadStoreBuilder::check_in_threshold) is returned unchanged, and so
    /// is a reference that has its `claim-check` header. Otherwise the value is stored and replaced by a reference, and
    /// the header is added. A value that only [looks like a reference](Reference::resembles) is stored too, whatever
    /// its size. A `claim-check` header on any other value is removed.
    ///
    /// # Errors
    ///
    /// [`Denied`](ErrorKind::Denied) or [`Unavailable`](ErrorKind::Unavailable) if the upload fails, and
    /// [`InvalidInput`](ErrorKind::InvalidInput) for an illegal topic name or a missing bucket.
    ///
    /// # Cancel safety
    ///
    /// As [`offload`](Self::offload).
    pub async fn check_in(&self, topic: &str, record: RecordBody) -> Result<RecordBody> {
        self.execute(self.plan_check_in(topic, record, ObjectId::path)).await.map(|(record, _)| record)
    }

    /// Like [`check_in`](Self::check_in), but cleanup never deletes the object.
    ///
    /// Use it for a reference that cleanup cannot see: one that is kept outside Kafka, or wrapped inside another value.
    ///
    /// # Errors
    ///
    /// [`Denied`](ErrorKind::Denied) or [`Unavailable`](ErrorKind::Unavailable) if the upload fails, and
    /// [`InvalidInput`](ErrorKind::InvalidInput) for an illegal topic name or a missing bucket. A record that already
    /// is a reference is `InvalidInput` too if cleanup could delete its object, and
    /// [`Unsupported`](ErrorKind::Unsupported) if it is in a newer format.
    pub async fn check_in_permanently(&self, topic: &str, record: RecordBody) -> Result<RecordBody> {
        let (record, _) = self.execute(self.plan_check_in(topic, record, ObjectId::permanent_path)).await?;
        if let Some(value) = record.value.as_deref().filter(|_| record.is_marked()) {
            require_permanent(&Reference::parse(value)?)?;
        }
        Ok(record)
    }

    /// Resolves a reference, and returns the record as it was before [`check_in`](Self::check_in). The `claim-check`
    /// header is removed.
    ///
    /// # Errors
    ///
    /// [`Malformed`](ErrorKind::Malformed) or [`Unsupported`](ErrorKind::Unsupported) if the reference cannot be
    /// [parsed](Reference::parse), and the errors of [`fetch`](Self::fetch).
    ///
    /// # Cancel safety
    ///
    /// It changes nothing, so it can be dropped at any point.
    pub async fn check_out(&self, record: RecordBody) -> Result<RecordBody> {
        self.execute(self.plan_check_out(record)?).await.map(|(record, _)| record)
    }

    /// [Checks in](Self::check_in) several records concurrently, each for its topic, and yields their results in order.
    ///
    /// It works ahead within the [budget](super::PayloadStoreBuilder::batch_memory_budget). Dropping it aborts the uploads.
    pub fn check_in_all<'a, T: AsRef<str>>(
        &self,
        records: impl IntoIterator<Item = (T, RecordBody), IntoIter: Send + 'a>,
    ) -> BoxStream<'a, Result<RecordBody>> {
        let store = self.clone();
        self.in_order(
            records
                .into_iter()
                .map(move |(topic, record)| Ok(store.plan_check_in(topic.as_ref(), record, ObjectId::path))),
        )
    }

    /// [Checks out](Self::check_out) several records concurrently, and yields their results in order.
    ///
    /// It works ahead within the [budget](super::PayloadStoreBuilder::batch_memory_budget). Dropping it ends the downloads.
    pub fn check_out_all<'a>(
        &self,
        records: impl IntoIterator<Item = RecordBody, IntoIter: Send + 'a>,
    ) -> BoxStream<'a, Result<RecordBody>> {
        let store = self.clone();
        self.in_order(records.into_iter().map(move |record| store.plan_check_out(record)))
    }

    fn plan_check_in(&self, topic: &str, record: RecordBody, name: Naming) -> Work {
        let Some(value) = record.value.clone().filter(|value| !value.is_empty()) else {
            return Work::Done(record.unmarked());
        };
        // A reference in a newer format is passed on too, because a reader downstream may understand it.
        if record.is_marked() && !Reference::parse(&value).is_err_and(|error| error.kind() == ErrorKind::Malformed) {
            return Work::Done(record);
        }
        let record = record.unmarked();
        if record.size() <= self.settings().check_in_threshold && !Reference::resembles(&value) {
            return Work::Done(record);
        }
        Work::Upload { topic: topic.to_owned(), value, rest: RecordBody { value: None, ..record }, name }
    }

    fn plan_check_out(&self, record: RecordBody) -> Result<Work> {
        Ok(match self.reference_in(record.value.as_deref(), record.is_marked())? {
            Some(reference) => Work::Download(Box::new(Download::new(self, reference)?), record.unmarked()),
            None => Work::Done(record.unmarked()),
        })
    }

    /// Does the work for one record. Returns the record, and the id of its object if one was uploaded.
    async fn execute(&self, work: Work) -> Result<(RecordBody, Option<ObjectId>)> {
        match work {
            Work::Done(record) => Ok((record, None)),
            Work::Download(download, rest) => {
                Ok((RecordBody { value: Some(Box::pin(download.to_vec()).await?.into()), ..rest }, None))
            }
            Work::Upload { topic, value, rest: RecordBody { mut headers, .. }, name } => {
                let id = ObjectId::new();
                let reference = Box::pin(self.upload(&name(id, &topic)?, id, value.into())).await?;
                headers.push((HEADER_NAME.into(), Some(HEADER_VALUE.into())));
                Ok((RecordBody { value: Some(reference.to_json().into()), headers }, Some(id)))
            }
        }
    }

    /// Runs the transfers concurrently and yields their results in order. Each transfer is spawned once its memory is
    /// reserved, and holds that memory until its result is taken.
    fn in_order<'a>(&self, work: impl Iterator<Item = Result<Work>> + Send + 'a) -> BoxStream<'a, Result<RecordBody>> {
        let store = self.clone();
        let settings = self.settings();
        let budget = Budget::new(settings.batch_memory_budget);
        let slots = Arc::new(Semaphore::new(settings.concurrency));
        let max_upload_age = settings.max_upload_age;
        let start = move |work: Result<Work>| {
            let store = store.clone();
            let budget = budget.clone();
            let slots = slots.clone();
            async move {
                let work = match work? {
                    Work::Done(record) => return Ok(Started::Done(record)),
                    transfer => transfer,
                };
                let permit = budget.take(work.memory(&store)?).await;
                let transfer = async move {
                    let _slot = slots.acquire().await;
                    store.execute(work).await
                };
                Ok(Started::Transferring(task::spawn(transfer), permit))
            }
        };
        let finish = |started: Result<Started>| async move {
            match started? {
                Started::Done(record) => Ok(((record, None), None)),
                Started::Transferring(task, permit) => {
                    Ok::<_, Error>((task.await.map_err(task::interrupted)??, Some(permit)))
                }
            }
        };
        let results = stream::iter(work).then(start).map(finish).buffered(RECORDS_AHEAD).map(move |result| {
            let ((record, id), _permit) = result?;
            id.map_or(Ok(()), |id| id.require_fresh(max_upload_age)).map(|()| record)
        });
        results.boxed()
    }
}

impl Work {
    fn memory(&self, store: &PayloadStore) -> Result<usize> {
        match self {
            Self::Done(_) => Ok(0),
            Self::Upload { value, .. } => Ok(store.settings().upload_memory(value.len())),
            Self::Download(download, _) => download.memory(),
        }
    }
}

/// Shows only sizes. The contents are user data, or a reference that may hold an encryption key.
impl fmt::Debug for RecordBody {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let value_len = self.value.as_ref().map(Bytes::len);
        f.debug_struct("RecordBody").field("value_len", &value_len).field("headers", &self.headers.len()).finish()
    }
}

fn require_permanent(reference: &Reference) -> Result<()> {
    let uri = reference.uri();
    if is_collectable(Address::parse(uri)?.path()) {
        return Err(Error::invalid(format!("cleanup deletes {uri} with its record: call `check_out` on it first")));
    }
    Ok(())
}
