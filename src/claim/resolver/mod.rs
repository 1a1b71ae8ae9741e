//! Resolves references for a caller that sees records in batches, and cannot wait for all of them.

mod blame;
mod cache;

use std::panic::AssertUnwindSafe;
use std::pin::pin;
use std::sync::{Arc, Weak};
use std::time::Duration;

use bytes::Bytes;
use futures::FutureExt;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::task::AbortOnDropHandle;

use super::budget::Budget;
use crate::transfer::Download;
use crate::{Error, ErrorKind, PayloadStore, Reference, Result, task};
use blame::Blame;
use cache::Cache;

const SWEEP_EVERY: Duration = Duration::from_secs(1);

/// Downloads the references that callers are about to need into a cache, from which they take what is ready.
///
/// A reference is given as its record's value. Callers share the downloads and one memory budget.
pub struct Resolver {
    shared: Arc<Shared>,
    _sweeper: AbortOnDropHandle<()>,
}

struct Shared {
    store: PayloadStore,
    cache: Mutex<Cache>,
    download_ended: Notify,
}

/// What has become of a reference so far.
#[derive(Debug)]
pub enum Resolution {
    /// The verified payload. It counts against the budget until it is dropped.
    Ready(Bytes),
    /// It is not here yet, or is larger than the caller has room for. If the store has failed, this has its last error.
    Pending(Option<Error>),
    /// The payload has been erased, or the record is at fault. Asking again about a fault makes another attempt.
    Failed(Error),
}

impl Resolver {
    /// How many references of one queue are worth passing to [`prepare`](Self::prepare).
    pub const LOOKAHEAD: usize = 128;

    /// It must be called in a tokio runtime.
    pub fn new(store: PayloadStore) -> Self {
        let options = store.options();
        let cache = Mutex::new(Cache::new(Budget::new(options.batch_budget.size()), options.concurrency));
        let shared = Arc::new(Shared { store, cache, download_ended: Notify::new() });
        Self { _sweeper: task::spawn(sweep(Arc::downgrade(&shared))), shared }
    }

    /// Starts on each queue of references, front first, and waits up to `limit` for any queue's first to be settled.
    pub async fn prepare(&self, queues: &[Vec<Bytes>], limit: Duration) {
        let any_settled = async {
            loop {
                let mut ended = pin!(self.shared.download_ended.notified());
                ended.as_mut().enable();
                if self.shared.start_downloads(queues) {
                    return;
                }
                // Memory also comes free without a download ending, when a caller drops a payload.
                _ = timeout(cache::RETRY_PAUSE / 10, ended).await;
            }
        };
        if limit.is_zero() {
            self.shared.start_downloads(queues);
        } else {
            _ = timeout(limit, any_settled).await;
        }
    }

    /// Returns a payload if it is ready, and has at most `room` bytes. It never waits.
    pub fn take(&self, reference: &[u8], room: usize) -> Resolution {
        let cached = self.shared.cache.lock().take(reference, room);
        cached.unwrap_or_else(|| {
            self.shared.plan(reference).map_or_else(Resolution::Failed, |_| Resolution::Pending(None))
        })
    }

    /// Returns whether a reference that is first in line waits for memory which callers still hold.
    pub fn is_short_of_memory(&self) -> bool {
        self.shared.cache.lock().is_short_of_memory(Instant::now())
    }
}

impl Shared {
    /// Returns whether any queue's first reference is settled.
    fn start_downloads(self: &Arc<Self>, queues: &[Vec<Bytes>]) -> bool {
        let mut cache = self.cache.lock();
        cache.admit(queues, Instant::now(), |reference| {
            let (download, memory) = self.plan(reference).ok()?;
            let (shared, reference) = (Arc::downgrade(self), reference.clone());
            Some((memory, move || task::spawn(run(shared, reference, download))))
        });
        let mut firsts = queues.iter().filter_map(|queue| queue.first());
        firsts.any(|first| cache.is_settled(first).unwrap_or_else(|| self.plan(first).is_err()))
    }

    /// Returns the download and its memory, or a fault of the record that needs no request to find.
    fn plan(&self, reference: &[u8]) -> Result<(Download, usize)> {
        let download = self.store.download(Reference::parse(reference)?)?;
        download.memory().map(|memory| (download, memory))
    }
}

async fn run(shared: Weak<Shared>, reference: Bytes, download: Download) {
    // A panic in a store's client must not leave the queue waiting for ever.
    let payload = AssertUnwindSafe(download.to_vec()).catch_unwind().await;
    let outcome = match payload.unwrap_or_else(|_| Err(Error::new(ErrorKind::Unavailable, "the download panicked"))) {
        Ok(payload) => Ok(payload),
        Err(error) => {
            let Some(store) = shared.upgrade().map(|shared| shared.store.clone()) else { return };
            Err((Blame::of(&error, &store, &download.reference).await, error))
        }
    };
    if let Some(shared) = shared.upgrade() {
        shared.cache.lock().complete(&reference, outcome, Instant::now());
        shared.download_ended.notify_waiters();
    }
}

async fn sweep(shared: Weak<Shared>) {
    while shared.upgrade().map(|shared| shared.cache.lock().expire(Instant::now())).is_some() {
        sleep(SWEEP_EVERY).await;
    }
}

impl std::fmt::Debug for Resolver {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Resolver").field(&self.shared.store).finish()
    }
}
