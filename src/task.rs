//! Helpers for tasks, blocking work and timeouts.

use rdkafka::util::Timeout;
use tokio::task::JoinError;
use tokio_util::task::AbortOnDropHandle;
use tracing::Instrument;

use crate::{Error, ErrorKind, Result};

/// Spawns a task in the current span. Dropping the handle aborts the task.
pub(crate) fn spawn<T: Send + 'static>(work: impl Future<Output = T> + Send + 'static) -> AbortOnDropHandle<T> {
    AbortOnDropHandle::new(tokio::spawn(work.in_current_span()))
}

/// Runs heavy or blocking work on tokio's blocking pool. It starts at once, even if the future is never polled.
pub(crate) fn blocking<T, F>(work: F) -> impl Future<Output = Result<T>> + use<T, F>
where
    T: Send + 'static,
    F: FnOnce() -> T + Send + 'static,
{
    let task = tokio::task::spawn_blocking(work);
    async { task.await.map_err(interrupted) }
}

/// Runs blocking work that may never end. Returns `None` if the time runs out, and the work then continues.
///
/// It gets a thread of its own, because tokio's shutdown would wait for one from its pool.
pub(crate) async fn abandonable<T, F>(limit: Timeout, work: F) -> Result<Option<T>>
where
    T: Send + 'static,
    F: FnOnce() -> T + Send + 'static,
{
    let (done, outcome) = tokio::sync::oneshot::channel();
    let thread = std::thread::Builder::new().name("claim-check".into()).spawn(move || _ = done.send(work()));
    thread.map_err(|error| Error::io("cannot start a thread", error))?;
    Ok(within(limit, outcome).await.and_then(Result::ok))
}

/// Awaits a future, and returns `None` if the time runs out. The future is polled at least once.
pub(crate) async fn within<T>(timeout: Timeout, future: impl Future<Output = T>) -> Option<T> {
    match timeout {
        Timeout::Never => Some(future.await),
        Timeout::After(limit) => tokio::time::timeout(limit, future).await.ok(),
    }
}

/// Resumes a task's panic. Otherwise returns an error for the only other cause, the runtime's shutdown.
pub(crate) fn interrupted(error: JoinError) -> Error {
    match error.try_into_panic() {
        Ok(panic) => std::panic::resume_unwind(panic),
        Err(_) => Error::new(ErrorKind::Unavailable, "the tokio runtime is shutting down"),
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn work_that_is_stuck_holds_up_neither_its_caller_nor_the_runtimes_shutdown() {
        let (release, stuck) = std::sync::mpsc::channel::<()>();
        let work = move || stuck.recv_timeout(Duration::from_secs(60));
        let runtime = tokio::runtime::Runtime::new().unwrap();
        assert!(runtime.block_on(abandonable(Duration::from_millis(10).into(), work)).unwrap().is_none());
        drop(runtime);
        assert!(release.send(()).is_ok(), "the shutdown waited for the work to end");
    }
}
