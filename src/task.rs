//! Work that runs beside the caller.

use rdkafka::util::Timeout;
use tokio::task::JoinError;

use crate::{Error, ErrorKind, Result};

/// Runs heavy or blocking work off the async threads. It starts at once, polled or not.
pub(crate) fn blocking<T, F>(work: F) -> impl Future<Output = Result<T>> + use<T, F>
where
    T: Send + 'static,
    F: FnOnce() -> T + Send + 'static,
{
    let task = tokio::task::spawn_blocking(work);
    async { task.await.map_err(interrupted) }
}

/// `None` if the time ran out. The future is polled at least once.
pub(crate) async fn within<T>(timeout: Timeout, future: impl Future<Output = T>) -> Option<T> {
    match timeout {
        Timeout::Never => Some(future.await),
        Timeout::After(limit) => tokio::time::timeout(limit, future).await.ok(),
    }
}

/// Passes a task's panic on. The only other way for one to end early is the runtime's shutdown.
pub(crate) fn interrupted(error: JoinError) -> Error {
    match error.try_into_panic() {
        Ok(panic) => std::panic::resume_unwind(panic),
        Err(_) => Error::new(ErrorKind::Unavailable, "the tokio runtime is shutting down"),
    }
}
