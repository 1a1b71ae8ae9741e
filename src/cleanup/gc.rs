//! Collecting garbage: the options, and the order of the steps.

use std::collections::BTreeSet;
use std::time::{Duration, SystemTime};

use regex::RegexSet;
use tokio::time::{Instant, sleep};

use super::folder::Folder;
use super::mark::{Marker, Position, Scope};
use super::progress::{Observer, Progress};
use super::rule::Rule;
use super::sweep::{Collected, Sweep};
use crate::{Cluster, Error, ErrorKind, PayloadStore, Result};

/// Deletes the objects in a topic's folder that no record names any more. A dry run, unless told to
/// [`delete`](Self::delete).
///
/// It reads references and never payloads, joins no group, and can run beside live producers and consumers.
/// It holds about 32 bytes for each reference at its peak, and 24 for each object to delete.
#[derive(Debug, Clone)]
#[must_use]
pub struct Gc {
    topic: String,
    delete: bool,
    also_scan: Vec<String>,
    no_copies: bool,
    grace: Duration,
    settle: Duration,
    ignored: BTreeSet<Position>,
    adopt: bool,
    deleted_topic: bool,
    observer: Observer,
}

impl Gc {
    /// For the objects that were offloaded to `topic`.
    pub fn new(topic: impl Into<String>) -> Self {
        Self {
            topic: topic.into(),
            delete: false,
            also_scan: Vec::new(),
            no_copies: false,
            grace: Duration::from_secs(24 * 60 * 60),
            settle: Duration::from_secs(5 * 60),
            ignored: BTreeSet::new(),
            adopt: false,
            deleted_topic: false,
            observer: Observer::default(),
        }
    }

    /// Deletes for real, which also takes [`also_scan`](Self::also_scan) or [`no_copies`](Self::no_copies).
    pub fn delete(self, delete: bool) -> Self {
        Self { delete, ..self }
    }

    /// Also keeps what is named in the topics that a regular expression matches: dead-letter and retry topics, say.
    ///
    /// It may match anywhere in a name, and only sees the topics that this user may describe. Calls add up.
    /// One that matches no topic is an error: for a topic that is yet to be made, let it match the first topic too.
    pub fn also_scan(mut self, pattern: impl Into<String>) -> Self {
        self.also_scan.push(pattern.into());
        self
    }

    /// States that nothing copies this topic's references to another.
    pub fn no_copies(self, no_copies: bool) -> Self {
        Self { no_copies, ..self }
    }

    /// Keeps every object that is no older than this when the scan begins. Default: 24 hours.
    ///
    /// It must exceed the sum of the producers' [`max_upload_age`](crate::ProducerBuilder::max_upload_age), their
    /// delivery time and the skew between their clocks and this one.
    pub fn grace(self, grace: Duration) -> Self {
        Self { grace, ..self }
    }

    /// The time between the scan and the first delete, for consumers that have just read a reference. Default: 5 minutes.
    pub fn settle(self, settle: Duration) -> Self {
        Self { settle, ..self }
    }

    /// Takes a malformed reference at this position to name no object. Calls add up.
    pub fn ignore(mut self, topic: impl Into<String>, partition: i32, offset: i64) -> Self {
        self.ignored.insert(Position { topic: topic.into(), partition, offset });
        self
    }

    /// Takes the folder for this cluster's without evidence, and even if it is noted as another's.
    ///
    /// Against the wrong cluster, this deletes every object past the grace period.
    pub fn adopt(self, adopt: bool) -> Self {
        Self { adopt, ..self }
    }

    /// Takes a topic that does not exist to hold no records. One that exists is scanned all the same.
    pub fn deleted_topic(self, deleted_topic: bool) -> Self {
        Self { deleted_topic, ..self }
    }

    /// Reports progress, from any thread. The run waits for each call.
    pub fn on_progress(self, report: impl Fn(Progress) + Send + Sync + 'static) -> Self {
        Self { observer: Observer::new(report), ..self }
    }

    /// Scans the topics, lists the folder under the store's own base, and deletes the garbage.
    ///
    /// # Errors
    ///
    /// It deletes nothing from the moment it is in doubt.
    ///
    /// - [`Missing`](ErrorKind::Missing) or [`Denied`](ErrorKind::Denied) for a topic that cannot be read.
    /// - [`Unavailable`](ErrorKind::Unavailable) for a partition that stalls for 30 seconds, or is truncated.
    /// - [`Malformed`](ErrorKind::Malformed) or [`Unsupported`](ErrorKind::Unsupported) for a marked record that
    ///   does not tell its object.
    /// - [`InvalidInput`](ErrorKind::InvalidInput) for bad options, or a folder not shown to be this cluster's.
    /// - Any failure of the store or the Kafka client.
    ///
    /// # Cancel safety
    ///
    /// It can be dropped or killed at any point, and run again. A batch of deletes that has begun may still finish.
    pub async fn run(&self, cluster: &Cluster, store: &PayloadStore) -> Result<Collected> {
        let untouched = |error: Error| error.context("nothing was deleted");
        let mut run = self.prepare(cluster, store).await.map_err(untouched)?;
        if self.delete && run.is_ours {
            self.settle_down(&run).await;
            let Run { folder, marker, rule, sweep, .. } = &mut run;
            sweep.run(folder, marker, rule, &self.observer).await.map_err(|error| match sweep.deleted {
                0 => error.context("no object was deleted"),
                count => error.context(format!("stopped after deleting up to {count} objects that were garbage")),
            })?;
        }
        let (topics, records) = run.marker.finish();
        Ok(Collected { topics, records, ..run.sweep.report })
    }

    /// All that comes before the first delete.
    async fn prepare(&self, cluster: &Cluster, store: &PayloadStore) -> Result<Run> {
        let scope = self.scope()?;
        let folder = Folder::open(store, &self.topic).await?;
        let owner = folder.owner().await?;
        let is_noted = owner.as_deref() == Some(cluster.id());
        if let Some(other) = owner.filter(|_| !is_noted && !self.adopt) {
            let whose = format!("{folder} belongs to cluster {other:?}, and this is {:?}", cluster.id());
            return Err(Error::invalid(format!("{whose}: if the topic has moved here for good, use `adopt`")));
        }

        let mut rule = Rule::new(SystemTime::now(), self.grace);
        let mut marker = Marker::new(cluster, scope, self.observer.clone())?;
        rule.keep(marker.catch_up().await?);
        let scanned = Instant::now();
        let sweep = Sweep::plan(&folder, &rule, &self.observer).await?;

        let is_ours = is_noted || self.adopt || sweep.report.referenced.count > 0;
        if !is_ours && !sweep.is_empty() {
            let doubt = format!("no record names an object in {folder}, so it may be another cluster's");
            return Err(Error::invalid(format!("{doubt}: if it is this one's, use `adopt`")));
        }
        if self.delete && is_ours && !is_noted {
            folder.set_owner(cluster.id()).await?;
        }
        Ok(Run { folder, marker, rule, sweep, scanned, is_ours })
    }

    fn scope(&self) -> Result<Scope> {
        if self.delete && self.also_scan.is_empty() && !self.no_copies {
            return Err(Error::invalid(
                "references may have been copied to dead-letter or retry topics: \
                 name those with `also_scan`, or state `no_copies`",
            ));
        }
        let copies = RegexSet::new(&self.also_scan)
            .map_err(|error| Error::caused_by(ErrorKind::InvalidInput, "bad pattern of topics to scan", error))?;
        Ok(Scope {
            topic: self.topic.clone(),
            may_be_deleted: self.deleted_topic,
            copies,
            ignored: self.ignored.clone(),
        })
    }

    async fn settle_down(&self, run: &Run) {
        if !run.sweep.is_empty() {
            let left = self.settle.saturating_sub(run.scanned.elapsed());
            self.observer.report(Progress::Settling(left));
            sleep(left).await;
        }
    }
}

struct Run {
    folder: Folder,
    marker: Marker,
    rule: Rule,
    sweep: Sweep,
    scanned: Instant,
    /// Whether the folder has been shown to be this cluster's.
    is_ours: bool,
}
