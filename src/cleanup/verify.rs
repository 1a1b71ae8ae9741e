//! Finding the records whose objects are lost.

use std::collections::{BTreeMap, BTreeSet};

use futures::{StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;
use rdkafka::Message;
use rdkafka::message::BorrowedMessage;
use tokio::sync::mpsc;

use super::client::{Client, cancelled};
use super::log::Position;
use super::progress::{Observer, Progress};
use super::scanner::Scanner;
use super::topics::{Report, Selection, for_each_topic};
use crate::budget::Budget;
use crate::store::Download;
use crate::store::name::topic_folder;
use crate::{Cluster, Error, ErrorKind, PayloadStore, Reference, Result, store, task};

/// References that wait between the scan and the store.
const QUEUE: usize = 1000;

/// Checks that each reference in a topic has its object, at the right size. It changes nothing.
#[derive(Debug, Clone)]
#[must_use]
pub struct Verify {
    topics: Selection,
    deep: bool,
    observer: Observer,
}

/// What a [`Verify`] found.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct Verified {
    /// How many records carry the header of a reference.
    pub references: u64,
    /// Those that a consumer could not resolve, by topic, partition and offset.
    pub faults: Vec<Fault>,
    /// How many records have a stored key or value in bakdata's format, which is not checked.
    ///
    /// Without the Cargo feature `bakdata`, these are not recognised.
    pub unchecked: u64,
    /// How many records lack the header, though their value [looks like a reference](Reference::resembles).
    ///
    /// They are checked, and count as references too, if the store [resolves](crate::PayloadStoreBuilder::resolve_unmarked) them.
    pub unmarked: u64,
    /// How many of the references have a payload that has been erased. They are no faults.
    pub erased: u64,
}

/// A record that cannot be resolved.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Fault {
    /// The record's topic.
    pub topic: String,
    /// The record's partition.
    pub partition: i32,
    /// The record's offset.
    pub offset: i64,
    /// Why not: [`Missing`](ErrorKind::Missing), [`Corrupt`](ErrorKind::Corrupt), [`Malformed`](ErrorKind::Malformed),
    /// [`OutsideStore`](ErrorKind::OutsideStore) or [`Unsupported`](ErrorKind::Unsupported). An object in an archive
    /// class is [`Denied`](ErrorKind::Denied).
    pub error: Error,
}

/// A record that is not inline.
enum Stored {
    Reference(Result<Reference>),
    Unmarked(Result<Reference>),
    #[cfg(feature = "bakdata")]
    Unchecked,
}

/// Each topic's result so far.
type Outcomes = BTreeMap<String, Result<Verified>>;

impl Verify {
    /// For every record that `topic` holds, those of open and aborted transactions included.
    pub fn new(topic: impl Into<String>) -> Self {
        Self { topics: Selection::default(), ..Self::all_topics() }.topic(topic)
    }

    /// For every topic that has a folder under the store's base. One that holds only copies has none: name it too.
    pub fn all_topics() -> Self {
        Self { topics: Selection { all: true, ..Selection::default() }, deep: false, observer: Observer::default() }
    }

    /// Names one more topic to check.
    pub fn topic(mut self, topic: impl Into<String>) -> Self {
        self.topics.named.insert(topic.into());
        self
    }

    /// Also downloads each payload and compares its checksum, holding one part of each at a time. Off by default.
    pub fn deep(self, deep: bool) -> Self {
        Self { deep, ..self }
    }

    /// Reports progress. The run waits for each call.
    pub fn on_progress(self, report: impl Fn(Progress) + Send + Sync + 'static) -> Self {
        Self { observer: Observer::new(report), ..self }
    }

    /// Reads the topics to their ends, and asks the store about as many objects at once as its concurrency allows.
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
        let mut total = Verified::default();
        for verified in self.run_each(cluster, store).await?.topics.into_values() {
            let Verified { references, faults, unchecked, unmarked, erased } = verified?;
            total.references += references;
            total.faults.extend(faults);
            total.unchecked += unchecked;
            total.unmarked += unmarked;
            total.erased += erased;
        }
        Ok(total)
    }

    /// Like [`run`](Self::run), with a result for each topic. One that cannot be read or is denied stops no other.
    ///
    /// # Errors
    ///
    /// A cluster or a store that does not answer. The other errors of [`run`](Self::run) are in the report.
    ///
    /// # Cancel safety
    ///
    /// It can be dropped at any point.
    pub async fn run_each(&self, cluster: &Cluster, store: &PayloadStore) -> Result<Report<Verified>> {
        let discovered = self.topics.discover(cluster, store).await?;
        let mut outcomes = probe(store, &self.topics.named | &discovered).await?;
        let readable = outcomes.iter().filter(|(_, outcome)| outcome.is_ok()).map(|(topic, _)| topic.clone()).collect();

        let (queue, queued) = mpsc::channel(QUEUE);
        let scanned = scan(cluster, readable, discovered.clone(), queue, |queue, record| {
            let Some(stored) = Stored::of(record) else { return Ok(()) };
            queue.blocking_send((position(record), stored)).map_err(|_| cancelled())
        });
        // The queue closes when its sender is dropped, which ends the checks.
        let scanned = async { scanned.await.map(|(scanner, _)| scanner) };
        let (scanner, ()) = tokio::try_join!(scanned, self.check_all(store, queued, &mut outcomes))?;

        add_failures(&mut outcomes, &scanner);
        let is_gone = |topic: &String| outcomes[topic].is_ok() && scanner.is_absent(topic);
        let gone: Vec<_> = discovered.into_iter().filter(is_gone).collect();
        outcomes.retain(|topic, _| gone.binary_search(topic).is_err());
        forget_expired(cluster, &mut outcomes).await?;
        outcomes.values_mut().flatten().for_each(|verified| verified.faults.sort_by_key(Fault::position));
        Ok(Report::new(outcomes, gone, &scanner))
    }

    async fn check_all(
        &self,
        store: &PayloadStore,
        mut queued: mpsc::Receiver<(Position, Stored)>,
        outcomes: &mut Outcomes,
    ) -> Result<()> {
        use ErrorKind::{Corrupt, Denied, Malformed, Missing, OutsideStore, Unsupported};
        let outcomes = &Mutex::new(outcomes);
        let checks = stream::poll_fn(move |cx| queued.poll_recv(cx)).map(|(at, stored)| async move {
            let is_refused = outcomes.lock()[&at.topic].is_err();
            let is_unmarked = matches!(stored, Stored::Unmarked(_));
            let check = match stored {
                Stored::Unmarked(_) if !store.settings().resolve_unmarked => None,
                Stored::Reference(Ok(reference)) | Stored::Unmarked(Ok(reference)) if !is_refused => {
                    Some(self.check_object(store, reference).await)
                }
                Stored::Reference(parsed) | Stored::Unmarked(parsed) => Some(parsed.map(drop)),
                #[cfg(feature = "bakdata")]
                Stored::Unchecked => None,
            };
            (at, is_unmarked, check)
        });
        let (mut checks, mut checked) = (checks.buffer_unordered(store.settings().concurrency).boxed(), 0);
        while let Some((Position { topic, partition, offset }, is_unmarked, check)) = checks.next().await {
            checked += u64::from(check.is_some());
            self.observer.report(Progress::Checked(checked));
            let mut outcomes = outcomes.lock();
            let Some(Ok(verified)) = outcomes.get_mut(&topic) else { continue };
            verified.references += u64::from(check.is_some());
            verified.unmarked += u64::from(is_unmarked);
            match check {
                None => verified.unchecked += u64::from(!is_unmarked),
                Some(Ok(())) => {}
                Some(Err(error)) if error.kind() == ErrorKind::Erased => verified.erased += 1,
                Some(Err(error)) if store::is_archived(&error) => {
                    verified.faults.push(Fault { topic, partition, offset, error });
                }
                Some(Err(error)) => match error.kind() {
                    Missing | Corrupt | Malformed | OutsideStore | Unsupported => {
                        verified.faults.push(Fault { topic, partition, offset, error });
                    }
                    // With one topic there is nothing left to read on for.
                    Denied if outcomes.len() > 1 => _ = outcomes.insert(topic, Err(error)),
                    _ => return Err(error),
                },
            }
        }
        Ok(())
    }

    async fn check_object(&self, store: &PayloadStore, reference: Reference) -> Result<()> {
        if self.deep {
            let chunks = Download::new(store, reference)?.chunks(Budget::new(0));
            return chunks.try_for_each(|_| std::future::ready(Ok(()))).await;
        }
        let (object, expected) = (store.locate(&reference.uri)?, reference.stored_size);
        let failure = match object.size().await {
            Ok(size) if size == expected => return Ok(()),
            Ok(size) => store::corrupt(&object.uri, format_args!("it has {size} bytes instead of {expected}")),
            Err(error) => error,
        };
        Err(object.unless_erased(failure).await)
    }
}

impl Stored {
    fn of(record: &impl Message) -> Option<Self> {
        let reference = Reference::from_message(record).transpose().map(Self::Reference);
        let unmarked = || record.payload().filter(|value| Reference::resembles(value)).map(Reference::parse);
        let reference = reference.or_else(|| unmarked().map(Self::Unmarked));
        #[cfg(feature = "bakdata")]
        let reference = reference.or_else(|| crate::bakdata::is_stored(record).then_some(Self::Unchecked));
        reference
    }
}

impl Fault {
    fn position(&self) -> Position {
        Position { topic: self.topic.clone(), partition: self.partition, offset: self.offset }
    }
}

/// Without its bucket or its mount, a store would call every object missing.
async fn probe(store: &PayloadStore, topics: BTreeSet<String>) -> Result<Outcomes> {
    let is_limited_to_folders = match store.check_read_only().await {
        Err(error) if error.kind() == ErrorKind::Denied => true,
        checked => checked.map(|()| false)?,
    };
    let outcomes = for_each_topic(topics, async |topic| {
        if is_limited_to_folders {
            store.check_readable(&topic_folder(&topic)?).await?;
        }
        Ok(Verified::default())
    });
    Ok(outcomes.await)
}

/// Kafka may have dropped a record since it was read, and cleanup its object. Only reading again tells.
async fn forget_expired(cluster: &Cluster, outcomes: &mut Outcomes) -> Result<()> {
    let faults = outcomes.values().flatten().flat_map(|verified| &verified.faults);
    let missing: BTreeSet<_> =
        faults.filter(|fault| fault.error.kind() == ErrorKind::Missing).map(Fault::position).collect();
    if missing.is_empty() {
        return Ok(());
    }
    let topics = missing.iter().map(|at| at.topic.clone()).collect();
    let scanned = scan(cluster, topics, BTreeSet::new(), missing, |unseen, record| {
        unseen.remove(&position(record));
        Ok(())
    });
    let (scanner, expired) = scanned.await?;
    add_failures(outcomes, &scanner);
    for verified in outcomes.values_mut().flatten() {
        verified.faults.retain(|fault| !expired.contains(&fault.position()));
    }
    Ok(())
}

/// Folds the topics' records into `state`, on a blocking thread.
async fn scan<S: Send + 'static>(
    cluster: &Cluster,
    topics: BTreeSet<String>,
    may_be_absent: BTreeSet<String>,
    mut state: S,
    visit: fn(&mut S, &BorrowedMessage<'_>) -> Result<()>,
) -> Result<(Scanner<Client>, S)> {
    let (client, _cancels_the_scan) = Client::new(cluster)?;
    let mut scanner = Scanner::new(client);
    let pass = move || {
        // A record that goes before it is read needs no check, so one pass is enough.
        scanner.pass(&topics, &may_be_absent, 0, |record| visit(&mut state, record))?;
        Ok((scanner, state))
    };
    task::blocking(pass).await?
}

fn add_failures(outcomes: &mut Outcomes, scanner: &Scanner<Client>) {
    outcomes.extend(scanner.failures.iter().map(|(topic, error)| (topic.clone(), Err(error.clone()))));
}

fn position(record: &impl Message) -> Position {
    Position { topic: record.topic().to_owned(), partition: record.partition(), offset: record.offset() }
}
