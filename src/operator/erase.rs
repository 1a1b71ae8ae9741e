//! Erasing the payloads of chosen records.

use std::fmt;
use std::ops::ControlFlow;

use futures::{StreamExt, TryStreamExt, stream};
use rdkafka::Message;

use super::read::{record_at, with_reader};
use crate::cleanup::{Progress, ProgressCallback};
use crate::kafka::adapter::is_marked;
use crate::store::Object;
use crate::{Cluster, Error, PayloadStore, Reference, Result};

/// Deletes the payloads of chosen records, and leaves markers that tell consumers to skip those records. It is a dry
/// run unless [`delete`](Self::delete) is set.
///
/// It is safe to interrupt and run again. It does not erase values that compaction has replaced and cleanup has not yet
/// collected, copies that were uploaded again, or old versions in a versioned bucket.
///
/// ```no_run
/// use kafka_claim_check::operator::Erase;
/// # use kafka_claim_check::{Cluster, PayloadStore};
///
/// # async fn example(cluster: Cluster, store: PayloadStore) -> kafka_claim_check::Result<()> {
/// let erased = Erase::key("videos", "user-7").delete(true).run(&cluster, &store).await?;
/// for record in erased.records {
///     if let Some(error) = record.refusal {
///         println!("offset {} was not erased: {error}", record.offset);
///     }
/// }
/// # Ok(()) }
/// ```
#[derive(Clone)]
#[must_use]
pub struct Erase {
    topic: String,
    selection: RecordSelection,
    delete: bool,
    on_progress: ProgressCallback,
}

#[derive(Clone)]
enum RecordSelection {
    Key(Vec<u8>),
    At(i32, i64),
}

/// What an [`Erase`] did, or would do.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Erased {
    /// The selected records, sorted by partition and offset. Tombstones are left out.
    pub records: Vec<ErasedRecord>,
    /// Whether the store reported that it keeps old versions. It is always `false` in a dry run.
    pub is_versioned: bool,
}

/// One record that an [`Erase`] selected.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct ErasedRecord {
    /// The record's partition.
    pub partition: i32,
    /// The record's offset.
    pub offset: i64,
    /// The URL of its object, if it has one.
    pub uri: Option<String>,
    /// Why its payload cannot be erased, if it cannot.
    pub refusal: Option<Error>,
    /// Whether the store had neither its object nor a marker. The object is lost, or this is the wrong store, such as
    /// an empty mount point. The marker is written all the same.
    pub is_missing: bool,
}

impl Erase {
    /// Selects every record with this key, in any partition of the topic, including those of aborted transactions.
    pub fn key(topic: impl Into<String>, key: impl Into<Vec<u8>>) -> Self {
        Self::new(topic.into(), RecordSelection::Key(key.into()))
    }

    /// Selects the record at this partition and offset.
    pub fn at(topic: impl Into<String>, partition: i32, offset: i64) -> Self {
        Self::new(topic.into(), RecordSelection::At(partition, offset))
    }

    /// Erases the payloads instead of only reporting them. Off by default.
    pub fn delete(self, delete: bool) -> Self {
        Self { delete, ..self }
    }

    /// Sets a callback for progress reports. The run waits for each call to return.
    pub fn on_progress(self, report: impl Fn(Progress) + Send + Sync + 'static) -> Self {
        Self { on_progress: ProgressCallback::new(report), ..self }
    }

    /// Finds the records and erases their payloads. One that cannot be erased gets a
    /// [`refusal`](ErasedRecord::refusal), and does not stop the others.
    ///
    /// # Errors
    ///
    /// - [`Missing`](crate::ErrorKind::Missing) if the topic does not exist, or there is no record at the given offset.
    /// - [`Denied`](crate::ErrorKind::Denied), [`Unavailable`](crate::ErrorKind::Unavailable) or
    ///   [`Kafka`](crate::ErrorKind::Kafka) if the topic cannot be read or the store fails.
    /// - [`InvalidInput`](crate::ErrorKind::InvalidInput) for an illegal topic name, or a bucket or folder that does
    ///   not exist.
    ///
    /// # Cancel safety
    ///
    /// It can be dropped at any point.
    pub async fn run(&self, cluster: &Cluster, store: &PayloadStore) -> Result<Erased> {
        // In a store that does not exist or is not mounted, the object would seem to be deleted already.
        store.check_readable(&crate::store::name::topic_folder(&self.topic)?).await?;
        let mut found = self.find(cluster, store).await?;
        found.sort_by_key(|(record, _)| (record.partition, record.offset));
        let looked_up = stream::iter(found).map(look_up).buffered(store.settings().concurrency).boxed();
        let (records, objects): (_, Vec<_>) = looked_up.try_collect().await?;

        let erasures = stream::iter(objects.into_iter().flatten().filter(|_| self.delete)).map(Object::erase);
        let mut erasures = erasures.buffer_unordered(store.settings().concurrency).boxed();
        let mut erased = 0;
        let mut is_versioned = false;
        while let Some(has_version) = erasures.try_next().await? {
            is_versioned |= has_version;
            erased += 1;
            self.on_progress.report(Progress::Deleted(erased));
        }
        Ok(Erased { records, is_versioned })
    }

    fn new(topic: String, selection: RecordSelection) -> Self {
        Self { topic, selection, delete: false, on_progress: ProgressCallback::default() }
    }

    async fn find(&self, cluster: &Cluster, store: &PayloadStore) -> Result<Vec<(ErasedRecord, Option<Object>)>> {
        let key = match self.selection.clone() {
            RecordSelection::Key(key) => key,
            RecordSelection::At(partition, offset) => {
                return Ok(classify(store, &record_at(cluster, &self.topic, partition, offset).await?)
                    .into_iter()
                    .collect());
            }
        };
        let store = store.clone();
        let on_progress = self.on_progress.clone();
        let scan = with_reader(cluster, &self.topic, &[], move |reader| {
            let mut found = Vec::new();
            let mut scanned = 0;
            reader.read(reader.spans()?, |record| {
                found.extend((record.key() == Some(&key)).then(|| classify(&store, record)).flatten());
                scanned += 1;
                if scanned % 1_000 == 0 {
                    on_progress.report(Progress::Scanned(scanned));
                }
                ControlFlow::Continue(())
            })?;
            Ok(found)
        });
        scan.await
    }
}

/// Describes a record, and returns its object if that may be erased. Returns `None` for a tombstone.
fn classify(store: &PayloadStore, record: &impl Message) -> Option<(ErasedRecord, Option<Object>)> {
    let value = record.payload()?;
    let reference = store.reference_in(Some(value), is_marked(record.headers())).transpose().unwrap_or_else(|| {
        Err(Error::invalid(if Reference::resembles(value) {
            "it looks like a reference that has lost its header: use `resolve_unmarked`"
        } else {
            "its value is in the record itself, which only Kafka's retention or compaction removes"
        }))
    });
    let uri = reference.as_ref().ok().map(|reference| reference.uri().to_owned());
    let object = reference.and_then(|reference| store.offloaded_to(record.topic(), &reference));
    let partition = record.partition();
    let offset = record.offset();
    let refusal = object.as_ref().err().cloned();
    Some((ErasedRecord { partition, offset, uri, refusal, is_missing: false }, object.ok()))
}

async fn look_up((mut record, object): (ErasedRecord, Option<Object>)) -> Result<(ErasedRecord, Option<Object>)> {
    if let Some(object) = &object {
        record.is_missing = object.is_missing().await?;
    }
    Ok((record, object))
}

/// Omits the key, which may identify a person.
impl fmt::Debug for Erase {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Erase").field("topic", &self.topic).field("delete", &self.delete).finish_non_exhaustive()
    }
}
