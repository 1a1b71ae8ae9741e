//! Timeouts and retries for requests to a store.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::Duration;

use object_store::path::Path;
use object_store::{ObjectStore, ObjectStoreExt};
use tokio::time::{Instant, sleep, timeout};

use crate::telemetry::{self, Direction, InFlight};
use crate::{Error, ErrorKind, Result};

const FIRST_PAUSE: Duration = Duration::from_millis(50);
pub(super) const MAX_PAUSE: Duration = Duration::from_secs(2);

/// An upload counts as stalled if the link carries fewer bytes than this per `stall_timeout`.
const UPLOAD_BYTES_PER_STALL_TIMEOUT: usize = 8 << 20;
const PARTS_COMPLETED_PER_STALL_TIMEOUT: u64 = 32;

#[derive(Debug)]
pub(crate) struct Timeouts {
    pub(crate) retry_for: Duration,
    pub(crate) stall_timeout: Duration,
    uploading: AtomicUsize,
    /// Set when an upload finds that the store answers no request at all. Cleared when any upload gets a response.
    is_silent: AtomicBool,
}

impl Timeouts {
    pub(crate) fn new(retry_for: Duration, stall_timeout: Duration) -> Self {
        Self { retry_for, stall_timeout, uploading: AtomicUsize::new(0), is_silent: AtomicBool::new(false) }
    }

    /// Waits for the response to a request. The limit includes the client's own retries.
    pub(crate) async fn response<T>(
        &self,
        action: &str,
        request: impl Future<Output = object_store::Result<T>>,
    ) -> Result<T> {
        within(self.retry_for.saturating_add(self.stall_timeout), action, request).await
    }

    /// Waits for a request that handles many items, such as completing an upload or deleting in bulk. The limit grows
    /// with `parts`.
    pub(crate) async fn completion<T>(
        &self,
        action: &str,
        parts: u64,
        request: impl Future<Output = object_store::Result<T>>,
    ) -> Result<T> {
        let allowed = self.stall_timeout.saturating_mul(1 + (parts / PARTS_COMPLETED_PER_STALL_TIMEOUT) as u32);
        within(self.retry_for.saturating_add(allowed), action, request).await
    }

    /// Waits for the next bytes of a body.
    pub(crate) async fn progress<T>(
        &self,
        action: &str,
        read: impl Future<Output = object_store::Result<T>>,
    ) -> Result<T> {
        within(self.stall_timeout, action, read).await
    }

    /// Waits for a request that sends `bytes` of an object.
    ///
    /// Its progress cannot be observed, and it shares the link with the store's other uploads. So the time limit grows
    /// with the peak number of bytes in flight, as long as the store still answers a small request.
    pub(crate) async fn upload<T>(
        &self,
        action: &str,
        (client, path): (&dyn ObjectStore, &Path),
        bytes: usize,
        request: impl Future<Output = object_store::Result<T>>,
    ) -> Result<T> {
        let _counted = (Uploading::new(&self.uploading, bytes), InFlight::new(Direction::Produce, bytes));
        let started = Instant::now();
        tokio::select! {
            result = request => {
                self.is_silent.store(false, Ordering::Relaxed);
                return result.map_err(|error| super::describe(action, &error));
            }
            () = self.until_upload_deadline(started) => {}
            () = self.until_unresponsive(client, path) => self.is_silent.store(true, Ordering::Relaxed),
        }
        Err(stalled(action, started.elapsed()))
    }

    async fn until_upload_deadline(&self, started: Instant) {
        let mut peak = 0;
        loop {
            peak = self.uploading.load(Ordering::Relaxed).max(peak);
            let periods = u32::try_from(1 + peak / UPLOAD_BYTES_PER_STALL_TIMEOUT).unwrap_or(u32::MAX);
            let allowed = self.retry_for.saturating_add(self.stall_timeout.saturating_mul(periods));
            let Some(left) = allowed.checked_sub(started.elapsed()).filter(|left| !left.is_zero()) else { return };
            sleep(left.min(self.stall_timeout / 2)).await;
        }
    }

    /// Returns once the store does not even answer a HEAD request. An error response counts as an answer.
    async fn until_unresponsive(&self, client: &dyn ObjectStore, path: &Path) {
        let mut pause = self.retry_for;
        let mut limit = self.stall_timeout;
        if self.is_silent.load(Ordering::Relaxed) {
            // The store is already known to be silent, so each queued upload need not wait the full time again.
            limit = limit.max(pause);
            pause = Duration::ZERO;
        }
        loop {
            sleep(pause).await;
            if timeout(limit, client.head(path)).await.is_err() {
                return;
            }
            pause = self.stall_timeout;
        }
    }

    /// Retries an idempotent request for as long as it fails with a transient error and `retry_for` allows.
    pub(crate) async fn retrying<T, F>(&self, direction: Direction, mut attempt: impl FnMut() -> F) -> Result<T>
    where
        F: Future<Output = Result<T>>,
    {
        let mut retry = self.retry(direction);
        loop {
            match attempt().await {
                Err(error) => retry.pause_after(error).await?,
                done => return done,
            }
        }
    }

    pub(crate) fn retry(&self, direction: Direction) -> Retry {
        Retry::new(direction, self.retry_for)
    }
}

pub(crate) struct Retry {
    direction: Direction,
    since: Instant,
    limit: Duration,
    pause: Duration,
}

impl Retry {
    pub(super) fn new(direction: Direction, limit: Duration) -> Self {
        Self { direction, since: Instant::now(), limit, pause: FIRST_PAUSE }
    }

    /// Sleeps before the next attempt, or returns the error if it is not to be retried.
    pub(crate) async fn pause_after(&mut self, error: Error) -> Result<()> {
        if error.kind() != ErrorKind::Unavailable || self.since.elapsed() >= self.limit {
            return Err(error);
        }
        tracing::warn!(%error, pause = ?self.pause, "retrying");
        telemetry::retry(self.direction);
        sleep(self.pause).await;
        self.pause = MAX_PAUSE.min(self.pause * 2);
        Ok(())
    }
}

struct Uploading<'a>(&'a AtomicUsize, usize);

impl<'a> Uploading<'a> {
    fn new(total: &'a AtomicUsize, bytes: usize) -> Self {
        total.fetch_add(bytes, Ordering::Relaxed);
        Self(total, bytes)
    }
}

impl Drop for Uploading<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(self.1, Ordering::Relaxed);
    }
}

async fn within<T>(limit: Duration, action: &str, request: impl Future<Output = object_store::Result<T>>) -> Result<T> {
    timeout(limit, request).await.map_err(|_| stalled(action, limit))?.map_err(|error| super::describe(action, &error))
}

fn stalled(action: &str, waited: Duration) -> Error {
    Error::caused_by(ErrorKind::Unavailable, action, format!("the store was silent for {waited:.1?}"))
}
