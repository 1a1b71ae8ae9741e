//! Finds the records whose objects are lost.

use std::collections::{BTreeMap, BTreeSet};

use futures::{StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;
use rdkafka::Message;
use rdkafka::message::BorrowedMessage;
use tokio::sync::mpsc;

use super::progress::{Progress, ProgressCallback};
use super::topics::{Report, TopicSelection, for_each_topic};
use crate::claim::budget::Budget;
use crate::kafka::adapter::is_marked;
use crate::scan::{Client, Position, Scanner, cancelled};
use crate::wire::names::topic_folder;
use crate::wire::search::references_within;
use crate::{Cluster, Error, ErrorKind, PayloadStore, Reference, Result, backend, task, transfer};

/// How many references may be queued between the scan and the checks of the store.
const QUEUE: usize = 1000;

/// Checks that the object of each reference in a topic exists and has the right size. It changes nothing.
///
/// It also checks the references inside other values, such as a dead letter's envelope.
///
/// ```no_run
/// use kafka_claim_check::cleanup::Verify;
/// # use kafka_claim_check::{Cluster, PayloadStore};
///
/// # async fn example(cluster: Cluster, store: PayloadStore) -> kafka_claim_check::Result<()> {
/// let verified = Verify::new("videos").deep(true).run(&cluster, &store).await?;
/// for fault in verified.faults {
///     println!("partition {}, offset {}: {}", fault.partition, fault.offset, fault.error);
/// }
/// # Ok(()) }
/// ```
#[derive(Debug, Clone)]
#[must_use]
pub struct Verify {
    topics: TopicSelection,
    deep: bool,
    on_progress: ProgressCallback,
}

/// What a [`Verify`] found.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct Verified {
    /// How many references there are, including those inside other values.
    pub references: u64,
    /// The records that a consumer could not resolve, sorted by topic, partition and offset.
    pub faults: Vec<Fault>,
    /// How many records have a stored key or value in bakdata's format, which is not checked.
    ///
    /// Without the Cargo feature `bakdata`, these are not recognised.
    pub unchecked: u64,
    /// How many records lack the header, though their value [looks like a reference](Reference::resembles).
    ///
    /// Those that the store [resolves](crate::PayloadStoreBuilder::resolve_unmarked) are also checked, and counted in
    /// `references`.
    pub unmarked: u64,
    /// How many references point to an erased payload. These do not count as faults.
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
    /// Why the record cannot be resolved: [`Missing`](ErrorKind::Missing), [`Corrupt`](ErrorKind::Corrupt),
    /// [`Malformed`](ErrorKind::Malformed), [`OutsideStore`](ErrorKind::OutsideStore) or
    /// [`Unsupported`](ErrorKind::Unsupported). An object in an archive storage class is [`Denied`](ErrorKind::Denied).
    pub error: Error,
}

/// The kinds of record that are not plain inline values.
enum RecordKind {
    Reference {
        parsed: Box<Result<Reference>>,
        is_unmarked: bool,
    },
    /// It looks like a reference, and the store takes it for data.
    LookAlike,
    #[cfg(feature = "bakdata")]
    Unchecked,
}

/// Each topic's result so far.
type Outcomes = BTreeMap<String, Result<Verified>>;

impl Verify {
    /// Creates a check of every record in `topic`, including those of open and aborted transactions.
    pub fn new(topic: impl Into<String>) -> Self {
        Self { topics: TopicSelection::default(), ..Self::all_topics() }.topic(topic)
    }

    /// Creates a check of every topic that has a folder under the store's base URL. A topic that holds only forwarded
    /// references has no folder, so add it with [`topic`](Self::topic).
    pub fn all_topics() -> Self {
        Self {
            topics: TopicSelection { all: true, ..TopicSelection::default() },
            deep: false,
            on_progress: ProgressCallback::default(),
        }
    }

    /// Adds a topic to check.
    pub fn topic(mut self, topic: impl Into<String>) -> Self {
        self.topics.named.insert(topic.into());
        self
    }

    /// Also downloads each payload and compares its checksum, holding one part of each at a time. Off by default.
    pub fn deep(self, deep: bool) -> Self {
        Self { deep, ..self }
    }

    /// Sets a callback for progress reports. The run waits for each call to return.
    pub fn on_progress(self, report: impl Fn(Progress) + Send + Sync + 'static) -> Self {
        Self { on_progress: ProgressCallback::new(report), ..self }
    }

    /// Reads the topics to their ends, and checks as many objects at once as the store's concurrency allows.
    ///
    /// # Errors
    ///
    /// - [`Missing`](ErrorKind::Missing), [`Denied`](ErrorKind::Denied), [`Unavailable`](ErrorKind::Unavailable) or
    ///   [`Kafka`](ErrorKind::Kafka) if a topic cannot be read to its end.
    /// - `Denied` or `Unavailable` if the store denies access or does not answer.
    /// - [`InvalidInput`](ErrorKind::InvalidInput) for an illegal topic name, or a bucket or folder that does not
    ///   exist.
    ///
    /// None of these says anything about a record, so none is a [`Fault`].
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

    /// Like [`run`](Self::run), but returns a result for each topic. A topic that cannot be read, or whose folder is
    /// denied, does not stop the others.
    ///
    /// # Errors
    ///
    /// [`Unavailable`](ErrorKind::Unavailable) if the cluster or the store does not answer, and
    /// [`InvalidInput`](ErrorKind::InvalidInput) as for [`run`](Self::run). The errors of single topics are in the
    /// report.
    ///
    /// # Cancel safety
    ///
    /// It can be dropped at any point.
    pub async fn run_each(&self, cluster: &Cluster, store: &PayloadStore) -> Result<Report<Verified>> {
        let discovered = self.topics.discover(cluster, store).await?;
        let mut outcomes = probe(store, &self.topics.named | &discovered).await?;
        let readable = outcomes.iter().filter(|(_, outcome)| outcome.is_ok()).map(|(topic, _)| topic.clone()).collect();

        let (queue, queued) = mpsc::channel(QUEUE);
        let scanned = scan(cluster, readable, discovered.clone(), (queue, store.clone()), |(queue, store), record| {
            let send = |kind| queue.blocking_send((position(record), kind)).map_err(|_| cancelled());
            RecordKind::of(record, store).into_iter().try_for_each(send)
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
        mut queued: mpsc::Receiver<(Position, RecordKind)>,
        outcomes: &mut Outcomes,
    ) -> Result<()> {
        use ErrorKind::{Corrupt, Denied, Malformed, Missing, OutsideStore, Unsupported};
        let outcomes = &Mutex::new(outcomes);
        let checks = stream::poll_fn(move |cx| queued.poll_recv(cx)).map(|(at, kind)| async move {
            let is_refused = outcomes.lock()[&at.topic].is_err();
            match kind {
                RecordKind::Reference { parsed, is_unmarked } => match *parsed {
                    Ok(reference) if !is_refused => (at, is_unmarked, Some(self.check_object(store, reference).await)),
                    parsed => (at, is_unmarked, Some(parsed.map(drop))),
                },
                RecordKind::LookAlike => (at, true, None),
                #[cfg(feature = "bakdata")]
                RecordKind::Unchecked => (at, false, None),
            }
        });
        let mut checks = checks.buffer_unordered(store.options().concurrency).boxed();
        let mut checked = 0;
        while let Some((Position { topic, partition, offset }, is_unmarked, check)) = checks.next().await {
            checked += u64::from(check.is_some());
            self.on_progress.report(Progress::Checked(checked));
            let mut outcomes = outcomes.lock();
            let Some(Ok(verified)) = outcomes.get_mut(&topic) else { continue };
            verified.references += u64::from(check.is_some());
            verified.unmarked += u64::from(is_unmarked);
            match check {
                None => verified.unchecked += u64::from(!is_unmarked),
                Some(Ok(())) => {}
                Some(Err(error)) if error.kind() == ErrorKind::Erased => verified.erased += 1,
                Some(Err(error)) if backend::is_archived(&error) => {
                    verified.faults.push(Fault { topic, partition, offset, error });
                }
                Some(Err(error)) => match error.kind() {
                    Missing | Corrupt | Malformed | OutsideStore | Unsupported => {
                        verified.faults.push(Fault { topic, partition, offset, error });
                    }
                    Denied => _ = outcomes.insert(topic, Err(error)),
                    _ => return Err(error),
                },
            }
        }
        Ok(())
    }

    async fn check_object(&self, store: &PayloadStore, reference: Reference) -> Result<()> {
        if self.deep {
            let chunks = store.download(reference)?.chunks(Budget::new(0));
            return chunks.try_for_each(|_| std::future::ready(Ok(()))).await;
        }
        let object = store.locate(&reference.uri)?;
        let expected = reference.stored_size;
        let failure = match object.size().await {
            Ok(size) if size == expected => return Ok(()),
            Ok(size) => transfer::corrupt(&object.uri, format_args!("it has {size} bytes instead of {expected}")),
            Err(error) => error,
        };
        Err(object.unless_erased(failure).await)
    }
}

impl RecordKind {
    fn of(record: &impl Message, store: &PayloadStore) -> Vec<Self> {
        if let Some(parsed) = store.reference_of(record).transpose() {
            return vec![Self::Reference { parsed: Box::new(parsed), is_unmarked: !is_marked(record) }];
        }
        #[cfg(feature = "bakdata")]
        if crate::bakdata::is_stored(record.key(), record.payload(), |name| crate::kafka::adapter::header(record, name))
        {
            return vec![Self::Unchecked];
        }
        let value = record.payload().unwrap_or_default();
        if Reference::resembles(value) {
            return vec![Self::LookAlike];
        }
        let wrapped = references_within(value).into_iter();
        wrapped.map(|parsed| Self::Reference { parsed: Box::new(parsed), is_unmarked: false }).collect()
    }
}

impl Fault {
    fn position(&self) -> Position {
        Position { topic: self.topic.clone(), partition: self.partition, offset: self.offset }
    }
}

/// Checks that the store is readable. A missing bucket or mount would otherwise make every object look missing.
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

/// Rescans the topics, and drops the faults whose records are gone. Kafka may have deleted a record since it was read,
/// and cleanup may then have deleted its object.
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
        // A record that is deleted before it is read needs no check, so one pass is enough.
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
