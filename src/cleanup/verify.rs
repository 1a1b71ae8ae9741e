//! Finding the records whose objects are lost.

use std::collections::BTreeSet;

use futures::{StreamExt, TryStreamExt, stream};
use rdkafka::Message;
use rdkafka::message::BorrowedMessage;
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use super::progress::{Observer, Progress};
use super::scanner::{Scanner, cancelled};
use crate::budget::Budget;
use crate::store::Download;
use crate::{Cluster, Error, ErrorKind, PayloadStore, Reference, Result, store, task};

/// References that wait between the scan and the store.
const QUEUE: usize = 1000;

/// Checks that each reference in a topic has its object, at the right size. It changes nothing.
#[derive(Debug, Clone)]
#[must_use]
pub struct Verify {
    topic: String,
    deep: bool,
    observer: Observer,
}

/// What a [`Verify`] found.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct Verified {
    /// How many records carry the header of a reference.
    pub references: u64,
    /// Those that a consumer could not resolve, by partition and offset.
    pub faults: Vec<Fault>,
}

/// A record that cannot be resolved.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Fault {
    /// The record's partition.
    pub partition: i32,
    /// The record's offset.
    pub offset: i64,
    /// Why not: [`Missing`](ErrorKind::Missing), [`Corrupt`](ErrorKind::Corrupt), [`Malformed`](ErrorKind::Malformed),
    /// [`OutsideStore`](ErrorKind::OutsideStore) or [`Unsupported`](ErrorKind::Unsupported).
    pub error: Error,
}

/// A marked record's partition, offset and value.
type Marked = (i32, i64, Result<Reference>);

impl Verify {
    /// For every record that `topic` holds, those of open and aborted transactions included.
    pub fn new(topic: impl Into<String>) -> Self {
        Self { topic: topic.into(), deep: false, observer: Observer::default() }
    }

    /// Also downloads each payload and compares its checksum, holding one part of each at a time. Off by default.
    pub fn deep(self, deep: bool) -> Self {
        Self { deep, ..self }
    }

    /// Reports progress. The run waits for each call.
    pub fn on_progress(self, report: impl Fn(Progress) + Send + Sync + 'static) -> Self {
        Self { observer: Observer::new(report), ..self }
    }

    /// Reads the topic to its end, and asks the store about as many objects at once as its concurrency allows.
    ///
    /// # Errors
    ///
    /// A topic that cannot be read to its end, as for [`Gc::run`](super::Gc::run), or a store that denies access or
    /// does not answer. Neither says anything about a record, so neither is a [`Fault`].
    ///
    /// # Cancel safety
    ///
    /// It can be dropped at any point.
    pub async fn run(&self, cluster: &Cluster, store: &PayloadStore) -> Result<Verified> {
        // Without its bucket or its mount, a store would call every object missing.
        store.check_read_only().await?;
        let (queue, mut queued) = mpsc::channel(QUEUE);
        let scan = self.scan(cluster, queue, |queue, record| {
            let Some(reference) = Reference::from_message(record).transpose() else { return Ok(()) };
            queue.blocking_send((record.partition(), record.offset(), reference)).map_err(|_| cancelled())
        });
        let checks = stream::poll_fn(move |cx| queued.poll_recv(cx)).map(|marked| self.check(store, marked));
        let mut checks = checks.buffer_unordered(store.settings().concurrency).boxed();
        let tally = async {
            let mut verified = Verified::default();
            while let Some(fault) = checks.try_next().await? {
                verified.references += 1;
                verified.faults.extend(fault);
                self.observer.report(Progress::Checked(verified.references));
            }
            Ok(verified)
        };
        // The queue closes when its sender is dropped, which ends the checks.
        let ((), mut verified) = tokio::try_join!(async { scan.await.map(drop) }, tally)?;

        self.forget_expired(cluster, &mut verified.faults).await?;
        verified.faults.sort_by_key(Fault::position);
        Ok(verified)
    }

    async fn check(&self, store: &PayloadStore, (partition, offset, reference): Marked) -> Result<Option<Fault>> {
        use ErrorKind::{Corrupt, Malformed, Missing, OutsideStore, Unsupported};
        match async { self.check_object(store, reference?).await }.await {
            Ok(()) => Ok(None),
            Err(error) if matches!(error.kind(), Missing | Corrupt | Malformed | OutsideStore | Unsupported) => {
                Ok(Some(Fault { partition, offset, error }))
            }
            Err(error) => Err(error),
        }
    }

    async fn check_object(&self, store: &PayloadStore, reference: Reference) -> Result<()> {
        if self.deep {
            let chunks = Download::new(store, reference)?.chunks(Budget::new(0));
            return chunks.try_for_each(|_| std::future::ready(Ok(()))).await;
        }
        let (object, expected) = (store.locate(&reference.uri)?, reference.stored_size);
        match object.size().await? {
            size if size == expected => Ok(()),
            size => Err(store::corrupt(&object.uri, format_args!("it has {size} bytes instead of {expected}"))),
        }
    }

    /// Kafka may have dropped a record since it was read, and cleanup its object. Only reading again tells.
    async fn forget_expired(&self, cluster: &Cluster, faults: &mut Vec<Fault>) -> Result<()> {
        let missing = faults.iter().filter(|fault| fault.error.kind() == ErrorKind::Missing);
        let missing: BTreeSet<_> = missing.map(Fault::position).collect();
        if !missing.is_empty() {
            let expired = self.scan(cluster, missing, |unseen, record| {
                unseen.remove(&(record.partition(), record.offset()));
                Ok(())
            });
            let expired = expired.await?;
            faults.retain(|fault| !expired.contains(&fault.position()));
        }
        Ok(())
    }

    /// Folds the topic's records into `state`, on a blocking thread.
    async fn scan<S: Send + 'static>(
        &self,
        cluster: &Cluster,
        mut state: S,
        visit: fn(&mut S, &BorrowedMessage<'_>) -> Result<()>,
    ) -> Result<S> {
        let (topic, partitions) = (self.topic.clone(), cluster.partitions(&self.topic).await?.len());
        let cancelled = CancellationToken::new();
        let mut scanner = Scanner::new(cluster, cancelled.clone())?;
        let _cancels_the_scan = cancelled.drop_guard();
        task::blocking(move || scanner.read(&topic, partitions, |record| visit(&mut state, record)).map(|_| state))
            .await?
    }
}

impl Fault {
    fn position(&self) -> (i32, i64) {
        (self.partition, self.offset)
    }
}
