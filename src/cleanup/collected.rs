//! What a run of `gc` reports.

use std::collections::BTreeSet;

/// What a [`Gc`](super::Gc) did or, in a dry run, would do.
///
/// In a [`Report`](super::Report), each counts one topic's own records and objects.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Collected {
    /// The topics that were scanned, in order of name. A copy in any other was not seen.
    pub topics: Vec<String>,
    /// How many records were read.
    pub records: u64,
    /// Objects kept because a record names them.
    pub referenced: Tally,
    /// Objects that no record names, kept because they are within the grace period.
    pub young: Tally,
    /// Objects that no record names, kept because another cluster's records may. See [`adopt`](super::Gc::adopt).
    pub foreign: Tally,
    /// The days, as `2026-12-25`, that were kept because another cluster or an earlier topic of this name may have
    /// written them.
    pub foreign_days: BTreeSet<String>,
    /// Objects deleted.
    pub garbage: Tally,
    /// Temporary files of uploads that never finished, also deleted.
    pub unfinished: Tally,
    /// How many empty folders were removed. A dry run does not count them.
    pub folders: u64,
}

/// A number of files, and their size.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Tally {
    /// How many there are.
    pub count: u64,
    /// Their stored size in all.
    pub bytes: u64,
}

impl Collected {
    /// Adds the files of another topic's folder.
    pub(super) fn add_files(&mut self, other: Self) {
        self.referenced.merge(other.referenced);
        self.young.merge(other.young);
        self.foreign.merge(other.foreign);
        self.foreign_days.extend(other.foreign_days);
        self.garbage.merge(other.garbage);
        self.unfinished.merge(other.unfinished);
        self.folders += other.folders;
    }
}

impl Tally {
    pub(super) fn add(&mut self, size: u64) {
        self.merge(Self { count: 1, bytes: size });
    }

    pub(super) fn remove(&mut self, size: u64) {
        self.count -= 1;
        self.bytes -= size;
    }

    fn merge(&mut self, other: Self) {
        self.count += other.count;
        self.bytes += other.bytes;
    }
}
