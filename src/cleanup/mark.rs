//! The mark phase: which objects the records of some topics name.
//!
//! A scan is not a snapshot. While it reads, a reference can be copied past its end offsets, and the original be
//! compacted or trimmed away before it is read. So passes go on until one loses no record. Every record that existed
//! when that pass began lay below its end offsets, and has been read by it or an earlier one.

use std::collections::BTreeSet;
use std::sync::atomic::AtomicU64;
use std::time::Duration;

use rdkafka::Message;
use regex::RegexSet;

use super::log::Log;
use super::malformed::{Ignored, Malformed};
use super::naming::{mentioned_in, named_by};
use super::progress::{Observer, Progress};
use super::scanner::Scanner;
use crate::store::name::ObjectId;
use crate::{Error, ErrorKind, Result};

/// The brokers' own topics, which are large and hold no references.
const INTERNAL_TOPICS: [&str; 3] = ["__consumer_offsets", "__transaction_state", "__share_group_state"];

/// Passes after the first are short, so only a topic that loses new records all the time outlasts this many.
const MAX_PASSES: u32 = 100;
/// No pass begins later than this after the first has ended. Each is longer than the last if producers outrun the scan.
const MAX_CHASE: Duration = Duration::from_secs(15 * 60);
const MAX_PROBES: usize = 1 << 16;

/// Which records to read.
#[derive(Default)]
pub(super) struct Scope {
    pub(super) topics: BTreeSet<String>,
    /// Those of `topics` that hold no records if they do not exist.
    pub(super) may_be_absent: BTreeSet<String>,
    pub(super) copies: RegexSet,
    /// Whether each topic's references stay in that topic.
    pub(super) is_independent: bool,
    pub(super) ignored: Ignored,
}

pub(super) struct Marker<L> {
    pub(super) scanner: Scanner<L>,
    scope: Scope,
    observer: Observer,
    scanned: AtomicU64,
}

impl<L: Log> Marker<L> {
    pub(super) fn new(log: L, scope: Scope, observer: Observer) -> Self {
        Self { scanner: Scanner::new(log), scope, observer, scanned: AtomicU64::default() }
    }

    /// The ids that records have named since the last call, in the topics and partitions that there are now.
    ///
    /// With the earlier ids, they cover all that Kafka held at one moment of this call, but for the topics in doubt.
    pub(super) fn catch_up(&mut self) -> Result<Vec<ObjectId>> {
        let (mut named, mut lossy_topics, mut chase_began) = (Vec::new(), BTreeSet::new(), None);
        for pass in 0..MAX_PASSES {
            // A probe costs a round trip, and the next pass is often shorter. So the first passes probe little.
            lossy_topics = self.pass(&mut named, (8_usize.saturating_pow(pass) - 1).min(MAX_PROBES))?;
            if lossy_topics.is_empty() || self.shared_doubt().is_some() {
                return Ok(named);
            }
            let now = self.scanner.log.now();
            if now - *chase_began.get_or_insert(now) > MAX_CHASE {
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

    /// Why some reference to an object of this topic may have been missed.
    pub(super) fn doubt_about(&self, topic: &str) -> Option<Error> {
        let shared = || {
            Some(
                self.shared_doubt()?
                    .clone()
                    .context("another topic may hold copies of its references (if none does, use `no_copies`)"),
            )
        };
        self.scanner.failures.get(topic).cloned().or_else(shared)
    }

    fn shared_doubt(&self) -> Option<&Error> {
        self.scanner.failures.values().next().filter(|_| !self.scope.is_independent)
    }

    fn pass(&mut self, named: &mut Vec<ObjectId>, max_probes: usize) -> Result<BTreeSet<String>> {
        let (wanted, mut malformed) = (self.wanted()?, Malformed::default());
        let lossy_topics = self.scanner.pass(&wanted, &self.scope.may_be_absent, max_probes, |record| {
            self.observer.count(&self.scanned, Progress::Scanned);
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
        let Scope { topics, may_be_absent, copies, .. } = &self.scope;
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
