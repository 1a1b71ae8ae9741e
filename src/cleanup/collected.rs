//! What a run of `gc` reports.

use std::collections::BTreeSet;

/// What a [`Gc`](super::Gc) did or, in a dry run, would do.
///
/// In a [`Report`](super::Report), each `Collected` counts only its own topic's records and objects.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Collected {
    /// The topics that were scanned, sorted by name. A reference in any other topic was not seen.
    pub topics: Vec<String>,
    /// How many records were read.
    pub records: u64,
    /// Objects that were kept because a record refers to them.
    pub referenced: Tally,
    /// Unreferenced objects that were kept because they are within the grace period.
    pub young: Tally,
    /// Unreferenced objects that were kept because another cluster's records may refer to them. See
    /// [`adopt`](super::Gc::adopt).
    pub foreign: Tally,
    /// The days, as `2026-12-25`, that were kept because another cluster or an earlier topic of this name may have
    /// written them, or their writer could not know its cluster.
    pub foreign_days: BTreeSet<String>,
    /// Objects that were deleted.
    pub garbage: Tally,
    /// Temporary files of unfinished uploads that were deleted.
    pub unfinished: Tally,
    /// How many empty folders were removed. A dry run does not count them.
    pub folders: u64,
}

/// A number of files, and their size.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Tally {
    /// The number of files.
    pub count: u64,
    /// Their total stored size in bytes.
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
