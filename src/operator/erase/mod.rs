//! Erasing the payloads of chosen records.

mod found;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::sync::atomic::AtomicU64;

use futures::{StreamExt, TryStreamExt, stream};
use rdkafka::Message;
use rdkafka::message::BorrowedMessage;

use super::record::record_at;
use crate::cleanup::{Progress, ProgressCallback, topics_with_folders};
use crate::scan::{Catalog, Client, Scanner};
use crate::transfer::Object;
use crate::wire::names::topic_folder;
use crate::{Cluster, Error, PayloadStore, Reference, Result, task};
use found::Found;

/// Deletes the payloads of chosen records, and leaves markers that tell consumers to skip those records. It is a dry
/// run unless [`delete`](Self::delete) is set.
///
/// It is safe to interrupt and run again. It does not erase values that compaction has replaced and cleanup has not yet
/// collected, copies in topics that it does not read, or what a bucket keeps of deleted objects.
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
    topics: BTreeSet<String>,
    all_topics: bool,
    selection: RecordSelection,
    delete: bool,
    on_progress: ProgressCallback,
}

#[derive(Clone)]
enum RecordSelection {
    Key(Vec<u8>),
    At(String, i32, i64),
}

/// What an [`Erase`] did, or would do.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Erased {
    /// The selected records, sorted by topic, partition and offset. Tombstones are left out. A value that wraps
    /// references appears once for each, and once for its own bytes.
    pub records: Vec<ErasedRecord>,
    /// Whether the store may keep the objects, as old versions or by soft delete. It is always `false` in a dry run.
    pub is_versioned: bool,
    /// The topics that have a folder in the store and were not searched for the key. They may hold copies.
    pub other_topics: Vec<String>,
}

/// One record that an [`Erase`] selected.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct ErasedRecord {
    /// The record's topic.
    pub topic: String,
    /// The record's partition.
    pub partition: i32,
    /// The record's offset.
    pub offset: i64,
    /// The URL of its object, if it has one.
    pub uri: Option<String>,
    /// Why its payload cannot be erased, if it cannot.
    pub refusal: Option<Error>,
    /// Whether the refusal is only that the value is in the record itself, where Kafka alone can remove it.
    pub is_inline: bool,
    /// Whether the store had neither its object nor a marker. The object is lost, or this is the wrong store, such as
    /// an empty mount point. The marker is written all the same.
    pub is_missing: bool,
}

impl Erase {
    /// Selects every record with this key, in any partition of the topic, including those of aborted transactions.
    pub fn key(topic: impl Into<String>, key: impl Into<Vec<u8>>) -> Self {
        Self::new(RecordSelection::Key(key.into())).topic(topic)
    }

    /// Selects every record with this key in every topic of the cluster, and so the copies in dead-letter topics too.
    pub fn key_in_all_topics(key: impl Into<Vec<u8>>) -> Self {
        Self { all_topics: true, ..Self::new(RecordSelection::Key(key.into())) }
    }

    /// Selects the record at this partition and offset.
    pub fn at(topic: impl Into<String>, partition: i32, offset: i64) -> Self {
        let topic = topic.into();
        Self::new(RecordSelection::At(topic.clone(), partition, offset)).topic(topic)
    }

    /// Adds a topic in which to look for the key. Only objects in the folders of the run's topics are erased.
    pub fn topic(mut self, topic: impl Into<String>) -> Self {
        self.topics.insert(topic.into());
        self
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
    ///   [`Kafka`](crate::ErrorKind::Kafka) if a topic cannot be read or the store fails. `Denied` too if all topics
    ///   are selected, and this user may not describe them all.
    /// - [`InvalidInput`](crate::ErrorKind::InvalidInput) for an illegal topic name, or a bucket or folder that does
    ///   not exist.
    ///
    /// # Cancel safety
    ///
    /// It can be dropped at any point.
    pub async fn run(&self, cluster: &Cluster, store: &PayloadStore) -> Result<Erased> {
        // In a store that does not exist or is not mounted, the object would seem to be deleted already.
        for topic in &self.topics {
            store.check_readable(&topic_folder(topic)?).await?;
        }
        let other_topics = self.other_topics(cluster, store).await?;
        let mut found = self.find(cluster, store).await?;
        found.sort_by_cached_key(|Found { record, .. }| (record.topic.clone(), record.partition, record.offset));
        let looked_up = stream::iter(found).map(look_up).buffered(store.options().concurrency).boxed();
        let (records, objects): (_, Vec<_>) = looked_up.try_collect().await?;

        if !self.delete {
            return Ok(Erased { records, is_versioned: false, other_topics });
        }
        // Several records may refer to one object.
        let objects = BTreeMap::from_iter(objects.into_iter().flatten().map(|object| (object.uri.clone(), object)));
        let erasures = stream::iter(objects.into_values()).map(Object::erase);
        let mut erasures = erasures.buffer_unordered(store.options().concurrency).boxed();
        let mut erased = 0;
        let mut has_versions = false;
        while let Some(has_version) = erasures.try_next().await? {
            has_versions |= has_version;
            erased += 1;
            self.on_progress.report(Progress::Deleted(erased));
        }
        let is_versioned = erased > 0 && store.home().revealed.keeps_deleted(has_versions).await;
        Ok(Erased { records, is_versioned, other_topics })
    }

    fn new(selection: RecordSelection) -> Self {
        Self {
            topics: BTreeSet::new(),
            all_topics: false,
            selection,
            delete: false,
            on_progress: ProgressCallback::default(),
        }
    }

    async fn other_topics(&self, cluster: &Cluster, store: &PayloadStore) -> Result<Vec<String>> {
        if self.all_topics {
            return store.check_read_only().await.map(|()| Vec::new());
        }
        if let RecordSelection::At(..) = self.selection {
            return Ok(Vec::new());
        }
        // A role may be limited to some topics' folders.
        let mut topics = topics_with_folders(cluster, store).await.unwrap_or_default();
        topics.retain(|topic| !self.topics.contains(topic));
        Ok(topics)
    }

    async fn find(&self, cluster: &Cluster, store: &PayloadStore) -> Result<Vec<Found>> {
        let key = match &self.selection {
            RecordSelection::Key(key) => key.clone(),
            RecordSelection::At(topic, partition, offset) => {
                let mut found = self.classify(store, &record_at(cluster, topic, *partition, *offset).await?);
                for wrapped in found.iter_mut().filter(|it| it.is_wrapped) {
                    wrapped.refuse("its reference is inside the value, and may be another record's: select by key");
                }
                return Ok(found);
            }
        };
        let (client, _cancels_the_scan) = Client::new(cluster)?;
        let (erase, store) = (self.clone(), store.clone());
        task::blocking(move || erase.search(client, &key, &store)).await?
    }

    fn search(&self, client: Client, key: &[u8], store: &PayloadStore) -> Result<Vec<Found>> {
        let mut found = Vec::new();
        let client = self.scan(client, |record| {
            if record.key() == Some(key) {
                found.extend(self.classify(store, record));
            }
        })?;
        // A value may only quote a reference, as the result of a join does.
        let quoted =
            BTreeSet::from_iter(found.iter().filter(|it| it.is_wrapped).filter_map(|it| it.record.uri.clone()));
        if !quoted.is_empty() {
            let mut of_others = BTreeSet::new();
            self.scan(client, |record| {
                if let Ok(Some(reference)) = Reference::from_message(record)
                    && record.key() != Some(key)
                    && quoted.contains(reference.uri())
                {
                    of_others.insert(Some(reference.uri().to_owned()));
                }
            })?;
            for wrapped in found.iter_mut().filter(|it| it.is_wrapped && of_others.contains(&it.record.uri)) {
                wrapped.refuse("its value quotes the reference of a record with another key");
            }
        }
        Ok(found)
    }

    /// Visits every record of the run's topics, and gives the client back.
    fn scan(&self, client: Client, mut visit: impl FnMut(&BorrowedMessage<'_>)) -> Result<Client> {
        let mut unnamed = BTreeSet::new();
        if self.all_topics {
            client.require_full_listing()?;
            unnamed = &client.user_topics()? - &self.topics;
        }
        let (mut scanner, scanned) = (Scanner::new(client), AtomicU64::default());
        scanner.pass(&(&self.topics | &unnamed), &unnamed, 0, |record| {
            self.on_progress.count(&scanned, Progress::Scanned);
            visit(record);
            Ok(())
        })?;
        scanner.forget_replaced(&Vec::from_iter(unnamed.into_iter().filter(|it| scanner.failures.contains_key(it))))?;
        scanner.failures.into_values().next().map_or(Ok(scanner.log), Err)
    }

    fn classify(&self, store: &PayloadStore, record: &impl Message) -> Vec<Found> {
        Found::in_record(store, record, |topic| self.all_topics || self.topics.contains(topic))
    }
}

async fn look_up(Found { mut record, object, .. }: Found) -> Result<(ErasedRecord, Option<Object>)> {
    if let Some(object) = &object {
        record.is_missing = object.is_missing().await?;
    }
    Ok((record, object))
}

/// Omits the key, which may identify a person.
impl fmt::Debug for Erase {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Erase").field("topics", &self.topics).field("delete", &self.delete).finish_non_exhaustive()
    }
}
