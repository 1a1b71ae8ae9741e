//! Progress reports for the caller.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

const STRIDE: u64 = 1000;

/// The progress of a [`Gc`](super::Gc), a [`Verify`](super::Verify) or an [`Erase`](crate::operator::Erase). Counts are
/// totals since the start of the run.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Progress {
    /// This many records have been read.
    Scanned(u64),
    /// This many objects have been listed.
    Listed(u64),
    /// The run waits this long before its first delete.
    Settling(Duration),
    /// This many objects have been deleted.
    Deleted(u64),
    /// This many references have been checked.
    Checked(u64),
}

#[derive(Clone, Default)]
pub(crate) struct ProgressCallback(Option<Arc<dyn Fn(Progress) + Send + Sync>>);

impl ProgressCallback {
    pub(crate) fn new(report: impl Fn(Progress) + Send + Sync + 'static) -> Self {
        Self(Some(Arc::new(report)))
    }

    pub(crate) fn report(&self, progress: Progress) {
        if let Some(report) = &self.0 {
            report(progress);
        }
    }

    /// Increments the counter, and reports it at 1, 1001, 2001 and so on.
    pub(crate) fn count(&self, counter: &AtomicU64, progress: fn(u64) -> Progress) {
        let count = counter.fetch_add(1, Ordering::Relaxed) + 1;
        if count % STRIDE == 1 {
            self.report(progress(count));
        }
    }
}

impl fmt::Debug for ProgressCallback {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ProgressCallback").finish_non_exhaustive()
    }
}
