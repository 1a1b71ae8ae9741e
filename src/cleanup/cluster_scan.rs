//! One cluster's part in the mark phase: which of its topics to read, and which of their faults stop a run.

use std::collections::BTreeSet;

use rdkafka::Message;
use regex::RegexSet;

use super::malformed::{Ignored, Malformed};
use super::references::add_referenced;
use crate::scan::{Catalog, Log, Scanner};
use crate::wire::names::ObjectId;
use crate::wire::{Likeness, likeness};
use crate::{Error, ErrorKind, Result};

/// Which records to read.
#[derive(Default)]
pub(super) struct ScanScope {
    /// The topics whose folders are collected.
    pub(super) topics: BTreeSet<String>,
    /// The members of `topics` that count as empty if they do not exist.
    pub(super) may_be_absent: BTreeSet<String>,
    pub(super) copies: Copies,
    pub(super) ignored: Ignored,
    /// A dry run goes on without the topics that it was not told about and may not read.
    pub(super) is_dry_run: bool,
}

/// The other topics, to which a reference may have been copied.
#[derive(Default)]
pub(super) enum Copies {
    #[default]
    Anywhere,
    Matching(RegexSet),
    Nowhere,
}

pub(super) struct ClusterScan<L> {
    pub(super) scanner: Scanner<L>,
    /// Why a dry run has left topics out.
    pub(super) left_out: Option<Error>,
    scope: ScanScope,
    /// The topics in which the last pass may have missed a record.
    lossy_topics: BTreeSet<String>,
}

impl<L: Log + Catalog> ClusterScan<L> {
    pub(super) fn new(log: L, scope: ScanScope) -> Self {
        let mut scanner = Scanner::new(log);
        scanner.rereads = true;
        Self { scanner, left_out: None, scope, lossy_topics: BTreeSet::new() }
    }

    /// Adds the ids that the new records refer to. Returns whether it missed no record.
    pub(super) fn pass(
        &mut self,
        referenced: &mut Vec<ObjectId>,
        max_probes: usize,
        on_record: impl Fn(),
    ) -> Result<bool> {
        let copies = self.topics_of_copies()?;
        let ScanScope { topics, may_be_absent, ignored, .. } = &self.scope;
        let mut malformed = Malformed::default();
        self.lossy_topics =
            self.scanner.pass(&(topics | &copies), &(may_be_absent | &copies), max_probes, |record| {
                on_record();
                let Err(error) = add_referenced(record, referenced) else { return Ok(()) };
                let is_collected = topics.contains(record.topic());
                let says_what_it_is = || likeness(record.payload().unwrap_or_default()) == Likeness::Typed;
                // A reference in a newer format names an object that somebody needs. But anyone may have written the like
                // to another topic, so there it can be ignored.
                if error.kind() != ErrorKind::Malformed
                    && (is_collected || (says_what_it_is() && !ignored.contains(record)))
                {
                    let position = format!("{}:{}:{}", record.topic(), record.partition(), record.offset());
                    return Err(error.context(format!("cannot tell which object the record at {position} needs")));
                }
                if is_collected && !ignored.contains(record) {
                    malformed.add(record, error);
                }
                Ok(())
            })?;
        for (topic, error) in malformed.into_failures() {
            self.scanner.failures.entry(topic).or_insert(error);
        }

        // The records of a deleted topic may have been copied just before, so another pass must follow.
        let failed = Vec::from_iter(self.scanner.failures.keys().filter(|topic| !topics.contains(*topic)).cloned());
        self.lossy_topics.extend(self.scanner.forget_replaced(&failed)?);
        if self.left_out.is_none() {
            self.left_out =
                self.scanner.failures.iter().find(|it| self.may_leave_out(it)).map(|(_, error)| error.clone());
        }
        Ok(self.lossy_topics.is_empty())
    }

    /// Fails the topics in which the last pass may have missed a record.
    pub(super) fn give_up(&mut self) {
        for topic in std::mem::take(&mut self.lossy_topics) {
            let message =
                format!("topic {topic} outruns the scan, or its records keep being deleted before they are read");
            self.scanner.failures.insert(topic, Error::new(ErrorKind::Unavailable, message));
        }
    }

    /// Returns each topic that could not be read and has to be.
    pub(super) fn failures(&self) -> impl Iterator<Item = (&String, &Error)> {
        self.scanner.failures.iter().filter(|failure| !self.may_leave_out(failure))
    }

    /// Returns a failure that may have hidden a copy of any topic's reference.
    pub(super) fn hiding_copies(&self) -> Option<&Error> {
        match self.scope.copies {
            Copies::Nowhere => None,
            _ => self.failures().next().map(|(_, error)| error),
        }
    }

    fn may_leave_out(&self, (topic, error): &(&String, &Error)) -> bool {
        let ScanScope { topics, copies, is_dry_run, .. } = &self.scope;
        *is_dry_run
            && matches!(copies, Copies::Anywhere)
            && error.kind() == ErrorKind::Denied
            && !topics.contains(*topic)
    }

    /// Returns the topics that are read only for their copies.
    fn topics_of_copies(&mut self) -> Result<BTreeSet<String>> {
        let (log, ScanScope { topics, may_be_absent, copies, is_dry_run, .. }) = (&self.scanner.log, &self.scope);
        let patterns = match copies {
            Copies::Nowhere => return Ok(BTreeSet::new()),
            Copies::Matching(patterns) => patterns,
            Copies::Anywhere => {
                match log.require_full_listing() {
                    Err(error) if *is_dry_run && error.kind() == ErrorKind::Denied => self.left_out = Some(error),
                    checked => checked.map_err(|error| {
                        error.context("any topic may hold a reference (to scan fewer, use `also_scan` or `no_copies`)")
                    })?,
                }
                return Ok(&log.user_topics()? - topics);
            }
        };
        let mut listed = log.user_topics()?;
        listed.retain(|topic| patterns.is_match(topic));
        // A misspelt pattern, or a topic that this user may not describe, would leave copies unprotected.
        if self.scanner.topics.is_empty() {
            let present = listed.iter().chain(topics.difference(may_be_absent));
            let matched: BTreeSet<usize> = present.flat_map(|topic| patterns.matches(topic)).collect();
            if let Some(idle) = (0..patterns.len()).find(|pattern| !matched.contains(pattern)) {
                let pattern = &patterns.patterns()[idle];
                return Err(Error::invalid(format!(
                    "the regular expression `{pattern}` matches no topic that this user may describe"
                )));
            }
        }
        Ok(&listed - topics)
    }
}
