//! Collecting garbage: the options.

use std::ops::RangeInclusive;
use std::time::Duration;

use regex::RegexSet;

use super::collected::Collected;
use super::malformed::Ignored;
use super::mark::Scope;
use super::progress::{Observer, Progress};
use super::run::{Run, untouched};
use super::topics::{Report, Selection};
use crate::{Cluster, Error, ErrorKind, PayloadStore, Result};

/// Deletes the objects in a topic's folder that no record names any more. A dry run, unless told to
/// [`delete`](Self::delete).
///
/// It reads references and never payloads, joins no group, and can run beside live producers and consumers.
/// It holds about 24 bytes for each reference at its peak, and 24 for each object to delete.
#[derive(Debug, Clone)]
#[must_use]
pub struct Gc {
    pub(super) topics: Selection,
    delete: bool,
    also_scan: Vec<String>,
    no_copies: bool,
    pub(super) grace: Duration,
    pub(super) settle: Duration,
    ignored: Ignored,
    pub(super) adopt: bool,
    deleted_topic: bool,
    pub(super) observer: Observer,
}

impl Gc {
    /// For the objects that were offloaded to `topic`.
    pub fn new(topic: impl Into<String>) -> Self {
        Self { topics: Selection::default(), ..Self::all_topics() }.topic(topic)
    }

    /// For every topic that has a folder under the store's base.
    pub fn all_topics() -> Self {
        Self {
            topics: Selection { all: true, ..Selection::default() },
            delete: false,
            also_scan: Vec::new(),
            no_copies: false,
            grace: Duration::from_secs(24 * 60 * 60),
            settle: Duration::from_secs(5 * 60),
            ignored: Ignored::default(),
            adopt: false,
            deleted_topic: false,
            observer: Observer::default(),
        }
    }

    /// Names one more topic to collect. A reference in any topic of the run keeps its object.
    pub fn topic(mut self, topic: impl Into<String>) -> Self {
        self.topics.named.insert(topic.into());
        self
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

    /// States that nothing copies a topic's references to another.
    ///
    /// A topic that cannot be scanned whole then stops only its own folder, and not those of the other topics.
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

    /// Goes on past a malformed reference at this position. Any object id that its value spells out is kept.
    ///
    /// Calls add up.
    pub fn ignore(self, topic: impl Into<String>, partition: i32, offset: i64) -> Self {
        self.ignore_range(topic, partition, offset..=offset)
    }

    /// Like [`ignore`](Self::ignore), for every malformed reference at these offsets. The other records still count.
    pub fn ignore_range(mut self, topic: impl Into<String>, partition: i32, offsets: RangeInclusive<i64>) -> Self {
        self.ignored.insert(topic.into(), partition, offsets);
        self
    }

    /// Skips the check that this cluster owns the folders of the named topics, and takes over the days that others wrote.
    ///
    /// A run that deletes remembers it. Against the wrong cluster, this deletes every object past the grace period.
    pub fn adopt(self, adopt: bool) -> Self {
        Self { adopt, ..self }
    }

    /// Takes a named topic that does not exist to hold no records. One that exists is scanned all the same.
    pub fn deleted_topic(self, deleted_topic: bool) -> Self {
        Self { deleted_topic, ..self }
    }

    /// Reports progress, from any thread. The run waits for each call.
    pub fn on_progress(self, report: impl Fn(Progress) + Send + Sync + 'static) -> Self {
        Self { observer: Observer::new(report), ..self }
    }

    /// Scans the topics, lists their folders under the store's own base, deletes the garbage, and gives the totals.
    ///
    /// # Errors
    ///
    /// It deletes nothing from the moment it is in doubt. Of several topics, this tells only the first that was refused:
    /// [`run_each`](Self::run_each) tells of all.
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
        let Report { topics, scanned, records, .. } = self.run_each(cluster, store).await?;
        let mut total = Collected { topics: scanned, records, ..Collected::default() };
        // The error of a topic that it collects also tells how much was deleted.
        for (_, collected) in topics.into_iter().filter(|(name, _)| self.topics.all || self.topics.named.contains(name))
        {
            total.add_files(collected?);
        }
        Ok(total)
    }

    /// Like [`run`](Self::run), with a result for each topic. Each is scanned once, and all share one wait.
    ///
    /// Doubt about whose folder it is stops only that folder. A topic that cannot be scanned whole stops them all,
    /// unless there are [`no_copies`](Self::no_copies).
    ///
    /// # Errors
    ///
    /// Bad options, or a cluster or a base that cannot be reached at the start. Nothing was deleted then.
    /// The other errors of [`run`](Self::run) are in the report.
    ///
    /// # Cancel safety
    ///
    /// As [`run`](Self::run).
    pub async fn run_each(&self, cluster: &Cluster, store: &PayloadStore) -> Result<Report<Collected>> {
        let mut run = Run::prepare(self, cluster, store).await.map_err(untouched)?;
        if self.delete {
            run.delete().await;
        }
        Ok(run.report())
    }

    /// The scope of the scan, but for the topics that have to be discovered.
    pub(super) fn scope(&self) -> Result<Scope> {
        if self.delete && self.also_scan.is_empty() && !self.no_copies {
            return Err(Error::invalid(
                "references may have been copied to dead-letter or retry topics: \
                 name those with `also_scan`, or state `no_copies`",
            ));
        }
        let copies = RegexSet::new(&self.also_scan)
            .map_err(|error| Error::caused_by(ErrorKind::InvalidInput, "bad pattern of topics to scan", error))?;
        Ok(Scope {
            topics: self.topics.named.clone(),
            may_be_absent: if self.deleted_topic { self.topics.named.clone() } else { Default::default() },
            is_independent: self.no_copies && copies.is_empty(),
            copies,
            ignored: self.ignored.clone(),
        })
    }
}
