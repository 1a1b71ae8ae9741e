//! Erasing the payloads of chosen records.

use std::fmt;
use std::ops::ControlFlow;

use futures::{StreamExt, TryStreamExt, stream};
use rdkafka::Message;

use super::read::{record_at, with_reader};
use crate::cleanup::{Observer, Progress};
use crate::kafka::adapter::is_marked;
use crate::store::Object;
use crate::{Cluster, Error, PayloadStore, Reference, Result};

/// Deletes payloads, and leaves markers by which consumers pass over their records.
///
/// Stopped at any point and run again, it ends the same. It does not reach values that compaction has replaced and
/// cleanup has not yet collected, copies that were uploaded again, or a versioned bucket's old versions.
#[derive(Clone)]
#[must_use]
pub struct Erase {
    topic: String,
    selection: Selection,
    delete: bool,
    observer: Observer,
}

#[derive(Clone)]
enum Selection {
    Key(Vec<u8>),
    At(i32, i64),
}

/// What an [`Erase`] did, or would do.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Erased {
    /// The chosen records, by partition and offset. Tombstones are left out.
    pub records: Vec<ErasedRecord>,
    /// Whether the store has shown that it keeps old versions. A dry run cannot tell.
    pub is_versioned: bool,
}

/// One record of an [`Erase`].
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
}

impl Erase {
    /// For every record of the topic with this key, in any partition, those of aborted transactions included.
    pub fn key(topic: impl Into<String>, key: impl Into<Vec<u8>>) -> Self {
        Self::new(topic.into(), Selection::Key(key.into()))
    }

    /// For one record.
    pub fn at(topic: impl Into<String>, partition: i32, offset: i64) -> Self {
        Self::new(topic.into(), Selection::At(partition, offset))
    }

    /// Without this, it only reports.
    pub fn delete(self, delete: bool) -> Self {
        Self { delete, ..self }
    }

    /// Reports progress. The run waits for each call.
    pub fn on_progress(self, report: impl Fn(Progress) + Send + Sync + 'static) -> Self {
        Self { observer: Observer::new(report), ..self }
    }

    /// Finds the records, and erases what it can.
    ///
    /// # Errors
    ///
    /// A topic that cannot be read, a position without a record, or a failure of the store.
    ///
    /// # Cancel safety
    ///
    /// It can be dropped at any point.
    pub async fn run(&self, cluster: &Cluster, store: &PayloadStore) -> Result<Erased> {
        // In the wrong store, or one that is not mounted, the object would seem to be gone already.
        store.check_readable(&crate::store::name::topic_folder(&self.topic)?).await?;
        let mut found = self.find(cluster, store).await?;
        found.sort_by_key(|(record, _)| (record.partition, record.offset));
        let (records, objects): (_, Vec<_>) = found.into_iter().unzip();

        let erasures = stream::iter(objects.into_iter().flatten().filter(|_| self.delete)).map(Object::erase);
        let (mut erasures, mut erased, mut is_versioned) =
            (erasures.buffer_unordered(store.settings().concurrency).boxed(), 0, false);
        while let Some(has_version) = erasures.try_next().await? {
            is_versioned |= has_version;
            erased += 1;
            self.observer.report(Progress::Deleted(erased));
        }
        Ok(Erased { records, is_versioned })
    }

    fn new(topic: String, selection: Selection) -> Self {
        Self { topic, selection, delete: false, observer: Observer::default() }
    }

    async fn find(&self, cluster: &Cluster, store: &PayloadStore) -> Result<Vec<(ErasedRecord, Option<Object>)>> {
        let key = match self.selection.clone() {
            Selection::Key(key) => key,
            Selection::At(partition, offset) => {
                return Ok(judge(store, &record_at(cluster, &self.topic, partition, offset).await?)
                    .into_iter()
                    .collect());
            }
        };
        let (store, observer) = (store.clone(), self.observer.clone());
        let scan = with_reader(cluster, &self.topic, &[], move |reader| {
            let (mut found, mut scanned) = (Vec::new(), 0);
            reader.read(reader.spans()?, |record| {
                found.extend((record.key() == Some(&key)).then(|| judge(&store, record)).flatten());
                scanned += 1;
                if scanned % 1_000 == 0 {
                    observer.report(Progress::Scanned(scanned));
                }
                ControlFlow::Continue(())
            })?;
            Ok(found)
        });
        scan.await
    }
}

/// The record, and its object if that may be erased. `None` for a tombstone.
fn judge(store: &PayloadStore, record: &impl Message) -> Option<(ErasedRecord, Option<Object>)> {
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
    let (partition, offset, refusal) = (record.partition(), record.offset(), object.as_ref().err().cloned());
    Some((ErasedRecord { partition, offset, uri, refusal }, object.ok()))
}

/// Leaves the key out: it may name a person.
impl fmt::Debug for Erase {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Erase").field("topic", &self.topic).field("delete", &self.delete).finish_non_exhaustive()
    }
}
