//! The mark phase: which objects the records of some topics name.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::sync::Arc;

use rdkafka::Message;
use regex::RegexSet;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::naming::named_by;
use super::progress::{Observer, Progress};
use super::scanner::{Coverage, Scanner, truncated};
use crate::kafka::admin::TopicId;
use crate::store::name::ObjectId;
use crate::{Cluster, Error, ErrorKind, Result, task};

/// The brokers' own topics, which are large and hold no references.
const INTERNAL_TOPICS: [&str; 3] = ["__consumer_offsets", "__transaction_state", "__share_group_state"];

/// Passes after the first are short, so only a topic that is emptied all the time overtakes this many.
const MAX_PASSES: usize = 100;

/// Which records to read.
pub(super) struct Scope {
    pub(super) topic: String,
    pub(super) may_be_deleted: bool,
    pub(super) copies: RegexSet,
    pub(super) ignored: BTreeSet<Position>,
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Position {
    pub(super) topic: String,
    pub(super) partition: i32,
    pub(super) offset: i64,
}

pub(super) struct Marker {
    cluster: Cluster,
    scope: Arc<Scope>,
    /// A topic that has been read once must stay readable: to this user, a denied topic looks like a deleted one.
    topics: BTreeMap<String, TopicId>,
    /// Away while a blocking thread has it, and lost if the scan fails.
    scanner: Option<Scanner>,
    records: u64,
    observer: Observer,
    _cancels_the_scan: DropGuard,
}

/// What one pass over the topics found.
struct Pass {
    named: Vec<ObjectId>,
    records: u64,
    coverage: Coverage,
}

impl Marker {
    pub(super) fn new(cluster: &Cluster, scope: Scope, observer: Observer) -> Result<Self> {
        let cancelled = CancellationToken::new();
        Ok(Self {
            cluster: cluster.clone(),
            scope: Arc::new(scope),
            topics: BTreeMap::new(),
            scanner: Some(Scanner::new(cluster, cancelled.clone())?),
            records: 0,
            observer,
            _cancels_the_scan: cancelled.drop_guard(),
        })
    }

    /// The ids that records have named since the last call, in the topics and partitions that there are now.
    pub(super) async fn catch_up(&mut self) -> Result<Vec<ObjectId>> {
        let mut named = Vec::new();
        for _ in 0..MAX_PASSES {
            let pass = self.pass(named).await?;
            (named, self.records) = (pass.named, pass.records);
            // A record that went unread may first have been copied to a topic that the pass had already left.
            if pass.coverage == Coverage::Whole {
                return Ok(named);
            }
        }
        let message = format!("records of {:?} keep being deleted before they can be read", self.topics.keys());
        Err(Error::new(ErrorKind::Unavailable, message))
    }

    /// The topics and the number of records that have been read.
    pub(super) fn finish(self) -> (Vec<String>, u64) {
        (self.topics.into_keys().collect(), self.records)
    }

    async fn pass(&mut self, named: Vec<ObjectId>) -> Result<Pass> {
        let layout = self.layout().await?;
        let mut scanner = self.scanner.take().expect("a run ends at its first failure");
        let (scope, observer) = (self.scope.clone(), self.observer.clone());
        let mut pass = Pass { named, records: self.records, coverage: Coverage::Whole };
        let read = move || {
            for (topic, partitions) in layout {
                let coverage = scanner.read(&topic, partitions, |record| {
                    observer.count(&mut pass.records, Progress::Scanned);
                    pass.named.extend(named_by(record).or_else(|error| scope.excuse(record, error).map(|()| None))?);
                    Ok(())
                })?;
                if coverage == Coverage::Overtaken {
                    pass.coverage = coverage;
                }
            }
            Ok::<_, Error>((scanner, pass))
        };
        let (scanner, pass) = task::blocking(read).await??;
        self.scanner = Some(scanner);
        // Offsets alone do not show this, once the new log has grown as long as the old.
        for (topic, id) in &self.topics {
            if self.cluster.topic_id(topic).await? != *id {
                return Err(truncated(topic));
            }
        }
        Ok(pass)
    }

    /// Each topic to read, and its number of partitions.
    async fn layout(&mut self) -> Result<Vec<(String, usize)>> {
        let Scope { topic, may_be_deleted, copies, .. } = &*self.scope;
        let is_deleted = *may_be_deleted
            && self.cluster.partitions(topic).await.is_err_and(|error| error.kind() == ErrorKind::Missing);
        let mut wanted: BTreeSet<String> = self.topics.keys().chain((!is_deleted).then_some(topic)).cloned().collect();
        if !copies.is_empty() {
            let is_copy = |topic: &String| copies.is_match(topic) && !INTERNAL_TOPICS.contains(&topic.as_str());
            wanted.extend(self.cluster.topics().await?.into_iter().filter(is_copy));
        }
        // A misspelt pattern, or a topic that this user may not describe, would leave copies unprotected.
        let matched: BTreeSet<usize> = wanted.iter().flat_map(|topic| copies.matches(topic)).collect();
        if let Some(idle) = (0..copies.len()).find(|pattern| !matched.contains(pattern)) {
            let pattern = &copies.patterns()[idle];
            return Err(Error::invalid(format!(
                "the regular expression `{pattern}` matches no topic that this user may describe"
            )));
        }

        let mut layout = Vec::new();
        for topic in wanted {
            layout.push((topic.clone(), self.cluster.partitions(&topic).await?.len()));
            if let Entry::Vacant(new) = self.topics.entry(topic) {
                let id = self.cluster.topic_id(new.key()).await?;
                new.insert(id);
            }
        }
        Ok(layout)
    }
}

impl Scope {
    /// A malformed record may be ignored. One in a newer format may not: it names an object that somebody needs.
    fn excuse(&self, record: &impl Message, error: Error) -> Result<()> {
        let position =
            Position { topic: record.topic().into(), partition: record.partition(), offset: record.offset() };
        let advice = match error.kind() {
            ErrorKind::Malformed if self.ignored.contains(&position) => return Ok(()),
            ErrorKind::Malformed => " (if none, pass that position to `ignore`)",
            _ => "",
        };
        Err(error.context(format!("cannot tell which object the record at {position} needs{advice}")))
    }
}

impl fmt::Display for Position {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}:{}", self.topic, self.partition, self.offset)
    }
}
