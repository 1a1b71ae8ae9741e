//! How long to wait for a store, and when to ask again.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::Duration;

use object_store::ObjectStoreExt;
use tokio::time::{Instant, sleep, timeout};

use super::Object;
use crate::telemetry::{self, Direction, InFlight};
use crate::{Error, ErrorKind, Result};

const FIRST_PAUSE: Duration = Duration::from_millis(50);
pub(super) const MAX_PAUSE: Duration = Duration::from_secs(2);

/// A link that carries less than this for each `stall_timeout` counts as stalled.
const UPLOAD_BYTES_PER_STALL_TIMEOUT: usize = 8 << 20;
const PARTS_COMPLETED_PER_STALL_TIMEOUT: u64 = 32;

#[derive(Debug)]
pub(crate) struct Timeouts {
    pub(crate) retry_for: Duration,
    pub(crate) stall_timeout: Duration,
    uploading: AtomicUsize,
    /// An upload has found that the store answers nothing at all, and none has been answered since.
    is_silent: AtomicBool,
}

impl Timeouts {
    pub(super) fn new(retry_for: Duration, stall_timeout: Duration) -> Self {
        Self { retry_for, stall_timeout, uploading: AtomicUsize::new(0), is_silent: AtomicBool::new(false) }
    }

    /// Waits for the answer to a request, which the client may be retrying inside.
    pub(crate) async fn answer<T>(
        &self,
        action: &str,
        request: impl Future<Output = object_store::Result<T>>,
    ) -> Result<T> {
        within(self.retry_for.saturating_add(self.stall_timeout), action, request).await
    }

    /// Waits for a request that works through many parts: completing an upload, or deleting in bulk. It gets longer.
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
    pub(super) async fn progress<T>(
        &self,
        action: &str,
        read: impl Future<Output = object_store::Result<T>>,
    ) -> Result<T> {
        within(self.stall_timeout, action, read).await
    }

    /// Waits for a request that sends `bytes` of an object.
    ///
    /// Its progress cannot be seen, and it shares the link with the store's other uploads. So the time allowed grows with
    /// the most bytes that were in flight while it ran, provided that the store answers a small request meanwhile.
    pub(super) async fn upload<T>(
        &self,
        action: &str,
        object: &Object,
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
            () = self.too_slow_for_any_link(started) => {}
            () = self.silence(object) => self.is_silent.store(true, Ordering::Relaxed),
        }
        Err(stalled(action, started.elapsed()))
    }

    async fn too_slow_for_any_link(&self, started: Instant) {
        let mut peak = 0;
        loop {
            peak = self.uploading.load(Ordering::Relaxed).max(peak);
            let periods = u32::try_from(1 + peak / UPLOAD_BYTES_PER_STALL_TIMEOUT).unwrap_or(u32::MAX);
            let allowed = self.retry_for.saturating_add(self.stall_timeout.saturating_mul(periods));
            let Some(left) = allowed.checked_sub(started.elapsed()).filter(|left| !left.is_zero()) else { return };
            sleep(left.min(self.stall_timeout / 2)).await;
        }
    }

    /// Ends if the store does not even answer a HEAD. A refusal is an answer.
    async fn silence(&self, object: &Object) {
        let (mut pause, mut limit) = (self.retry_for, self.stall_timeout);
        if self.is_silent.load(Ordering::Relaxed) {
            // Uploads that waited for their turn do not each wait the whole time again.
            (pause, limit) = (Duration::ZERO, limit.max(pause));
        }
        loop {
            sleep(pause).await;
            if timeout(limit, object.client.head(&object.path)).await.is_err() {
                return;
            }
            pause = self.stall_timeout;
        }
    }

    /// Repeats a request that is safe to repeat, while it fails in a way that may pass.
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

    pub(super) fn retry(&self, direction: Direction) -> Retry {
        Retry { direction, since: Instant::now(), limit: self.retry_for, pause: FIRST_PAUSE }
    }
}

pub(super) struct Retry {
    direction: Direction,
    since: Instant,
    limit: Duration,
    pause: Duration,
}

impl Retry {
    /// Waits before the next attempt, or gives the error back if there is to be none.
    pub(super) async fn pause_after(&mut self, error: Error) -> Result<()> {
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
