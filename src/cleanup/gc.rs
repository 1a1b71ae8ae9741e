//! The options of garbage collection.

use std::ops::RangeInclusive;
use std::time::Duration;

use regex::RegexSet;

use super::cluster_scan::{Copies, ScanScope};
use super::collected::Collected;
use super::malformed::Ignored;
use super::progress::{Progress, ProgressCallback};
use super::run::{Run, nothing_deleted};
use super::topics::{Report, TopicSelection};
use crate::{Cluster, Error, ErrorKind, PayloadStore, Result};

/// Deletes the objects in a topic's folder that no record refers to any more. It is a dry run unless
/// [`delete`](Self::delete) is set.
///
/// By default it scans every topic of the cluster, and finds a reference anywhere in a value. So the copies in
/// dead-letter topics and changelogs keep their objects.
///
/// It reads references but never payloads, joins no consumer group, and can run alongside producers and consumers. At
/// its peak it uses about 24 bytes of memory for each reference, and 24 for each object to delete.
///
/// ```no_run
/// use kafka_claim_check::cleanup::Gc;
/// # use kafka_claim_check::{Cluster, PayloadStore};
///
/// # async fn example(cluster: Cluster, store: PayloadStore) -> kafka_claim_check::Result<()> {
/// let gc = Gc::new("videos");
/// println!("would free {} bytes", gc.run(&cluster, &store).await?.garbage.bytes);
/// gc.delete(true).run(&cluster, &store).await?;
/// # Ok(()) }
/// ```
#[derive(Debug, Clone)]
#[must_use]
pub struct Gc {
    pub(super) topics: TopicSelection,
    pub(super) delete: bool,
    also_scan: Vec<String>,
    no_copies: bool,
    pub(super) other_clusters: Vec<Cluster>,
    pub(super) grace: Option<Duration>,
    pub(super) settle: Duration,
    ignored: Ignored,
    pub(super) adopt: bool,
    deleted_topic: bool,
    pub(super) on_progress: ProgressCallback,
}

impl Gc {
    /// The default of [`grace`](Self::grace).
    pub const DEFAULT_GRACE: Duration = Duration::from_secs(24 * 60 * 60);

    /// Creates a run for the objects that were offloaded to `topic`.
    pub fn new(topic: impl Into<String>) -> Self {
        Self { topics: TopicSelection::default(), ..Self::all_topics() }.topic(topic)
    }

    /// Creates a run for every topic that has a folder under the store's base URL.
    pub fn all_topics() -> Self {
        Self {
            topics: TopicSelection { all: true, ..TopicSelection::default() },
            delete: false,
            also_scan: Vec::new(),
            no_copies: false,
            other_clusters: Vec::new(),
            grace: None,
            settle: Duration::from_secs(5 * 60),
            ignored: Ignored::default(),
            adopt: false,
            deleted_topic: false,
            on_progress: ProgressCallback::default(),
        }
    }

    /// Adds a topic to collect. A reference in any topic of the run keeps its object.
    pub fn topic(mut self, topic: impl Into<String>) -> Self {
        self.topics.named.insert(topic.into());
        self
    }

    /// Deletes the garbage instead of only counting it.
    pub fn delete(self, delete: bool) -> Self {
        Self { delete, ..self }
    }

    /// Narrows the scan to the collected topics and those that match a regular expression, such as dead-letter and
    /// retry topics. **A reference in any other topic does not keep its object.**
    ///
    /// The pattern may match anywhere in a name, and is applied only to topics that this user may describe. Call it
    /// again to add more patterns. A pattern that matches no topic is an error. If its topic does not exist yet, write
    /// the pattern so that it also matches the topic being collected.
    pub fn also_scan(mut self, pattern: impl Into<String>) -> Self {
        self.also_scan.push(pattern.into());
        self
    }

    /// Narrows the scan to the collected topics, by declaring that references are never copied from one to another.
    ///
    /// A topic that cannot be scanned completely then stops only the collection of its own folder.
    pub fn no_copies(self, no_copies: bool) -> Self {
        Self { no_copies, ..self }
    }

    /// Also scans every topic of another cluster, such as the target of a mirror, and keeps the objects that its records
    /// refer to. Call it again to add more clusters.
    ///
    /// If MirrorMaker's offset-syncs topic exists, a run that deletes needs this or an explicit [`grace`](Self::grace).
    pub fn also_cluster(mut self, cluster: Cluster) -> Self {
        self.other_clusters.push(cluster);
        self
    }

    /// Keeps every object that is no older than this when the scan begins. Default: 24 hours.
    ///
    /// It must exceed the sum of the producers' [`max_upload_age`](crate::PayloadStoreBuilder::max_upload_age), their
    /// delivery timeout, and the skew between their clocks and this machine's.
    pub fn grace(self, grace: Duration) -> Self {
        Self { grace: Some(grace), ..self }
    }

    /// Sets the wait between the scan and the first delete. It gives consumers that have just read a reference time to
    /// use it. Default: 5 minutes.
    pub fn settle(self, settle: Duration) -> Self {
        Self { settle, ..self }
    }

    /// Continues past the malformed references in a range of offsets. Any object whose id appears in such a value is
    /// kept, and valid references in the range still keep their objects.
    ///
    /// Call it again to ignore more ranges.
    pub fn ignore_range(mut self, topic: impl Into<String>, partition: i32, offsets: RangeInclusive<i64>) -> Self {
        self.ignored.insert(topic.into(), partition, offsets);
        self
    }

    /// Declares that the folders are this cluster's. That covers the days without a note, and those written by
    /// `check_in`, `offload` or the jar, which cannot know their cluster. For a topic that is named, it also covers the
    /// days that another cluster or an earlier topic wrote.
    ///
    /// A run that deletes records the adoption in the store, so later runs do not need it. **Against the wrong cluster,
    /// this deletes every such object that is past the grace period.**
    pub fn adopt(self, adopt: bool) -> Self {
        Self { adopt, ..self }
    }

    /// Treats a named topic that does not exist as empty. A topic that exists is still scanned.
    pub fn deleted_topic(self, deleted_topic: bool) -> Self {
        Self { deleted_topic, ..self }
    }

    /// Sets a callback for progress reports. It may be called from any thread, and the run waits for each call to
    /// return.
    pub fn on_progress(self, report: impl Fn(Progress) + Send + Sync + 'static) -> Self {
        Self { on_progress: ProgressCallback::new(report), ..self }
    }

    /// Scans the topics, lists their folders under the store's own base URL, deletes the garbage, and returns the
    /// totals.
    ///
    /// # Errors
    ///
    /// Deleting stops as soon as the scan may be incomplete. With several topics, this returns only the first error.
    /// [`run_each`](Self::run_each) returns all of them.
    ///
    /// - [`Missing`](ErrorKind::Missing) or [`Denied`](ErrorKind::Denied) for a topic that cannot be read. `Denied`
    ///   too if every topic is to be scanned, and this user may not describe them all.
    /// - [`Unavailable`](ErrorKind::Unavailable) for a partition that stalls for 30 seconds, or is truncated.
    /// - [`Malformed`](ErrorKind::Malformed) or [`Unsupported`](ErrorKind::Unsupported) for a record that has the
    ///   `claim-check` header but no readable reference.
    /// - [`InvalidInput`](ErrorKind::InvalidInput) for bad options, or a folder that this cluster is not known to own.
    /// - `Denied`, `Unavailable`, [`Io`](ErrorKind::Io) or [`Kafka`](ErrorKind::Kafka) if the store or the Kafka client
    ///   fails.
    ///
    /// # Cancel safety
    ///
    /// It can be dropped or killed at any point, and run again. A batch of deletes that has begun may still finish.
    pub async fn run(&self, cluster: &Cluster, store: &PayloadStore) -> Result<Collected> {
        let Report { topics, scanned, records, .. } = self.run_each(cluster, store).await?;
        let mut total = Collected { topics: scanned, records, ..Collected::default() };
        // Prefer the error of a collected topic, which also says how much was deleted.
        for (_, collected) in topics.into_iter().filter(|(name, _)| self.topics.all || self.topics.named.contains(name))
        {
            total.add_files(collected?);
        }
        Ok(total)
    }

    /// Like [`run`](Self::run), but returns a result for each topic. Each topic is scanned once, and all share one
    /// [`settle`](Self::settle) wait.
    ///
    /// A failed ownership check stops only that folder. A topic that cannot be scanned completely stops all folders,
    /// unless [`no_copies`](Self::no_copies) is set.
    ///
    /// # Errors
    ///
    /// [`InvalidInput`](ErrorKind::InvalidInput) for bad options, and [`Unavailable`](ErrorKind::Unavailable),
    /// [`Denied`](ErrorKind::Denied) or [`Kafka`](ErrorKind::Kafka) if the cluster or the store cannot be reached at
    /// the start. Nothing has been deleted then. The other errors of [`run`](Self::run) are in the report.
    ///
    /// # Cancel safety
    ///
    /// As [`run`](Self::run).
    pub async fn run_each(&self, cluster: &Cluster, store: &PayloadStore) -> Result<Report<Collected>> {
        let mut run = Run::prepare(self, cluster, store).await.map_err(nothing_deleted)?;
        if self.delete {
            run.delete().await;
        }
        Ok(run.report())
    }

    /// Validates the options and returns what to scan, without the topics that have yet to be discovered.
    pub(super) fn scope(&self) -> Result<ScanScope> {
        let patterns = RegexSet::new(&self.also_scan)
            .map_err(|error| Error::caused_by(ErrorKind::InvalidInput, "bad pattern of topics to scan", error))?;
        Ok(ScanScope {
            topics: self.topics.named.clone(),
            may_be_absent: if self.deleted_topic { self.topics.named.clone() } else { Default::default() },
            copies: match (patterns.is_empty(), self.no_copies) {
                (false, _) => Copies::Matching(patterns),
                (true, true) => Copies::Nowhere,
                (true, false) => Copies::Anywhere,
            },
            ignored: self.ignored.clone(),
            is_dry_run: !self.delete,
        })
    }
}
