//! The mark phase, which finds the objects that the records of some clusters refer to.
//!
//! A scan is not a snapshot. During a pass, a reference can be copied past the end offsets, and compaction or retention
//! can remove the original before it is read. So passes repeat until one misses no record. Every record that existed
//! when that pass began was below its end offsets, and so was read by that pass or an earlier one.
//!
//! A pass covers every cluster, because a mirror is one more way to copy a reference.

use std::iter;
use std::sync::atomic::AtomicU64;
use std::time::Duration;

use super::cluster_scan::ClusterScan;
use super::progress::{Progress, ProgressCallback};
use crate::scan::{Catalog, Log};
use crate::wire::names::ObjectId;
use crate::{Error, Result};

/// Passes after the first are short, so only a topic that constantly deletes new records needs more than this.
const MAX_PASSES: u32 = 100;
/// No pass begins later than this after the first has ended. If producers outrun the scan, each pass takes longer than
/// the last.
const MAX_CATCH_UP_TIME: Duration = Duration::from_secs(15 * 60);
const MAX_PROBES: usize = 1 << 16;

pub(super) struct MarkPhase<L> {
    /// The cluster whose topics are collected.
    pub(super) home: ClusterScan<L>,
    /// The other clusters, by their bootstrap servers.
    pub(super) others: Vec<(String, ClusterScan<L>)>,
    on_progress: ProgressCallback,
    scanned: AtomicU64,
}

impl<L: Log + Catalog> MarkPhase<L> {
    pub(super) fn new(
        home: ClusterScan<L>,
        others: Vec<(String, ClusterScan<L>)>,
        on_progress: ProgressCallback,
    ) -> Self {
        Self { home, others, on_progress, scanned: AtomicU64::default() }
    }

    /// Reads the new records of the topics and partitions that exist now, and returns the ids that they refer to.
    ///
    /// Together with the ids from earlier calls, they cover every reference that Kafka held at one moment during this
    /// call, except in topics whose scan failed.
    pub(super) fn catch_up(&mut self) -> Result<Vec<ObjectId>> {
        let mut referenced = Vec::new();
        let mut first_pass_ended = None;
        for pass in 0..MAX_PASSES {
            // A probe costs a round trip, and another pass is often quicker. So the first passes make few probes.
            let is_complete = self.pass(&mut referenced, (8_usize.saturating_pow(pass) - 1).min(MAX_PROBES))?;
            if is_complete || self.shared_scan_error().is_some() {
                return Ok(referenced);
            }
            let now = self.home.scanner.log.now();
            if now - *first_pass_ended.get_or_insert(now) > MAX_CATCH_UP_TIME {
                break;
            }
        }
        iter::once(&mut self.home).chain(self.others.iter_mut().map(|(_, scan)| scan)).for_each(ClusterScan::give_up);
        Ok(referenced)
    }

    /// Returns the failure, if any, that may have hidden a reference to one of this topic's objects.
    pub(super) fn scan_error_for(&self, topic: &str) -> Option<Error> {
        self.home.scanner.failures.get(topic).cloned().or_else(|| self.shared_scan_error())
    }

    fn shared_scan_error(&self) -> Option<Error> {
        let advice = "another topic may hold copies of its references (to scan fewer, use `also_scan` or `no_copies`)";
        let elsewhere =
            || self.others.iter().find_map(|(brokers, scan)| Some(at(brokers, scan.hiding_copies()?.clone())));
        self.home.hiding_copies().map(|error| error.clone().context(advice)).or_else(elsewhere)
    }

    /// Returns whether the pass missed no record.
    fn pass(&mut self, referenced: &mut Vec<ObjectId>, max_probes: usize) -> Result<bool> {
        let on_record = || self.on_progress.count(&self.scanned, Progress::Scanned);
        let mut is_complete = self.home.pass(referenced, max_probes, on_record)?;
        for (brokers, scan) in &mut self.others {
            is_complete &= scan.pass(referenced, max_probes, on_record).map_err(|error| at(brokers, error))?;
        }
        Ok(is_complete)
    }
}

fn at(brokers: &str, error: Error) -> Error {
    error.context(format!("cannot scan the cluster at {brokers}"))
}
