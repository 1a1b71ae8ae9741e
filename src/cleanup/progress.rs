//! Telling the caller how far a run has got.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

const STRIDE: u64 = 1000;

/// How far a [`Gc`](super::Gc) or a [`Verify`](super::Verify) has got. Counts are since the start of the run.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Progress {
    /// This many records have been read.
    Scanned(u64),
    /// This many objects have been listed.
    Listed(u64),
    /// The first delete comes after this long.
    Settling(Duration),
    /// This many objects have been deleted.
    Deleted(u64),
    /// This many references have been checked.
    Checked(u64),
}

#[derive(Clone, Default)]
pub(crate) struct Observer(Option<Arc<dyn Fn(Progress) + Send + Sync>>);

impl Observer {
    pub(crate) fn new(report: impl Fn(Progress) + Send + Sync + 'static) -> Self {
        Self(Some(Arc::new(report)))
    }

    pub(crate) fn report(&self, progress: Progress) {
        if let Some(report) = &self.0 {
            report(progress);
        }
    }

    /// Counts one more, and reports the first of each thousand.
    pub(crate) fn count(&self, counter: &AtomicU64, progress: fn(u64) -> Progress) {
        let count = counter.fetch_add(1, Ordering::Relaxed) + 1;
        if count % STRIDE == 1 {
            self.report(progress(count));
        }
    }
}

impl fmt::Debug for Observer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Observer").finish_non_exhaustive()
    }
}
