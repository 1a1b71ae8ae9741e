//! The mark phase, which finds the objects that the records of some topics refer to.
//!
//! A scan is not a snapshot. During a pass, a reference can be copied past the end offsets, and compaction or retention
//! can remove the original before it is read. So passes repeat until one misses no record. Every record that existed
//! when that pass began was below its end offsets, and so was read by that pass or an earlier one.

use std::collections::BTreeSet;
use std::sync::atomic::AtomicU64;
use std::time::Duration;

use rdkafka::Message;
use regex::RegexSet;

use super::log::Log;
use super::malformed::{Ignored, Malformed};
use super::naming::{mentioned_in, named_by};
use super::progress::{Progress, ProgressCallback};
use super::scanner::Scanner;
use crate::store::name::ObjectId;
use crate::{Error, ErrorKind, Result};

/// The brokers' own topics, which are large and hold no references.
const INTERNAL_TOPICS: [&str; 3] = ["__consumer_offsets", "__transaction_state", "__share_group_state"];

/// Passes after the first are short, so only a topic that constantly deletes new records needs more than this.
const MAX_PASSES: u32 = 100;
/// No pass begins later than this after the first has ended. If producers outrun the scan, each pass takes longer than
/// the last.
const MAX_CATCH_UP_TIME: Duration = Duration::from_secs(15 * 60);
const MAX_PROBES: usize = 1 << 16;

/// Which records to read.
#[derive(Default)]
pub(super) struct ScanScope {
    pub(super) topics: BTreeSet<String>,
    /// The members of `topics` that count as empty if they do not exist.
    pub(super) may_be_absent: BTreeSet<String>,
    pub(super) copies: RegexSet,
    /// Whether the user has stated that references are never copied between topics.
    pub(super) is_independent: bool,
    pub(super) ignored: Ignored,
}

pub(super) struct MarkPhase<L> {
    pub(super) scanner: Scanner<L>,
    scope: ScanScope,
    on_progress: ProgressCallback,
    scanned: AtomicU64,
}

impl<L: Log> MarkPhase<L> {
    pub(super) fn new(log: L, scope: ScanScope, on_progress: ProgressCallback) -> Self {
        Self { scanner: Scanner::new(log), scope, on_progress, scanned: AtomicU64::default() }
    }

    /// Reads the new records of the topics and partitions that exist now, and returns the ids that they refer to.
    ///
    /// Together with the ids from earlier calls, they cover every reference that Kafka held at one moment during this
    /// call, except in topics whose scan failed.
    pub(super) fn catch_up(&mut self) -> Result<Vec<ObjectId>> {
        let mut named = Vec::new();
        let mut lossy_topics = BTreeSet::new();
        let mut first_pass_ended = None;
        for pass in 0..MAX_PASSES {
            // A probe costs a round trip, and another pass is often quicker. So the first passes make few probes.
            lossy_topics = self.pass(&mut named, (8_usize.saturating_pow(pass) - 1).min(MAX_PROBES))?;
            if lossy_topics.is_empty() || self.shared_scan_error().is_some() {
                return Ok(named);
            }
            let now = self.scanner.log.now();
            if now - *first_pass_ended.get_or_insert(now) > MAX_CATCH_UP_TIME {
                break;
            }
        }
        for topic in lossy_topics {
            let message =
                format!("topic {topic} outruns the scan, or its records keep being deleted before they are read");
            self.scanner.failures.insert(topic, Error::new(ErrorKind::Unavailable, message));
        }
        Ok(named)
    }

    /// Returns the failure, if any, that may have hidden a reference to one of this topic's objects.
    pub(super) fn scan_error_for(&self, topic: &str) -> Option<Error> {
        let shared = || {
            Some(
                self.shared_scan_error()?
                    .clone()
                    .context("another topic may hold copies of its references (if none does, use `no_copies`)"),
            )
        };
        self.scanner.failures.get(topic).cloned().or_else(shared)
    }

    fn shared_scan_error(&self) -> Option<&Error> {
        self.scanner.failures.values().next().filter(|_| !self.scope.is_independent)
    }

    fn pass(&mut self, named: &mut Vec<ObjectId>, max_probes: usize) -> Result<BTreeSet<String>> {
        let wanted = self.wanted()?;
        let mut malformed = Malformed::default();
        let lossy_topics = self.scanner.pass(&wanted, &self.scope.may_be_absent, max_probes, |record| {
            self.on_progress.count(&self.scanned, Progress::Scanned);
            match named_by(record) {
                Ok(id) => named.extend(id),
                // A record in a newer format cannot be ignored: it names an object that somebody needs.
                Err(error) if error.kind() != ErrorKind::Malformed => {
                    let position = format!("{}:{}:{}", record.topic(), record.partition(), record.offset());
                    return Err(error.context(format!("cannot tell which object the record at {position} needs")));
                }
                Err(error) => {
                    named.extend(mentioned_in(record.payload().unwrap_or_default()));
                    if !self.scope.ignored.contains(record) {
                        malformed.add(record, error);
                    }
                }
            }
            Ok(())
        })?;
        for (topic, error) in malformed.into_failures() {
            self.scanner.failures.entry(topic).or_insert(error);
        }
        Ok(lossy_topics)
    }

    fn wanted(&self) -> Result<BTreeSet<String>> {
        let ScanScope { topics, may_be_absent, copies, .. } = &self.scope;
        if copies.is_empty() {
            return Ok(topics.clone());
        }
        let is_copy = |topic: &String| copies.is_match(topic) && !INTERNAL_TOPICS.contains(&topic.as_str());
        let listed: BTreeSet<_> = self.scanner.log.topic_names()?.into_iter().filter(is_copy).collect();
        // A misspelt pattern, or a topic that this user may not describe, would leave copies unprotected.
        let present = listed.iter().chain(topics.difference(may_be_absent)).chain(self.scanner.topics.keys());
        let matched: BTreeSet<usize> = present.flat_map(|topic| copies.matches(topic)).collect();
        if let Some(idle) = (0..copies.len()).find(|pattern| !matched.contains(pattern)) {
            let pattern = &copies.patterns()[idle];
            return Err(Error::invalid(format!(
                "the regular expression `{pattern}` matches no topic that this user may describe"
            )));
        }
        Ok(topics | &listed)
    }
}
