//! Ctrl-C, and the request to stop that a service manager sends.

use std::io;

/// Runs `work` to its end, or drops it and gives `None` when asked to stop.
pub async fn unless_stopped<T>(work: impl Future<Output = T>) -> io::Result<Option<T>> {
    tokio::select! {
        // The handlers are in place before any work is done.
        biased;
        stopped = tokio::signal::ctrl_c() => stopped.map(|()| None),
        stopped = terminated() => stopped.map(|()| None),
        done = work => Ok(Some(done)),
    }
}

#[cfg(unix)]
async fn terminated() -> io::Result<()> {
    use tokio::signal::unix::{SignalKind, signal};

    signal(SignalKind::terminate())?.recv().await;
    Ok(())
}

#[cfg(not(unix))]
async fn terminated() -> io::Result<()> {
    std::future::pending().await
}
