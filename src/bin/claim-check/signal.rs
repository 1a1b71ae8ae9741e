//! Handles Ctrl-C, and the SIGTERM that a service manager sends.

use std::io;
use std::time::Duration;

use futures::{FutureExt, stream};
use tokio::io::{AsyncRead, AsyncReadExt};
use tokio_util::io::StreamReader;

/// Runs `work` to its end, or drops it and gives `None` when asked to stop.
pub async fn unless_stopped<T>(work: impl Future<Output = T>) -> io::Result<Option<T>> {
    tokio::select! {
        // The handlers are in place before any work is done.
        biased;
        stopped = stopped() => stopped.map(|()| None),
        done = work => Ok(Some(done)),
    }
}

/// Waits until the process is asked to stop. The handlers are in place once it has been polled.
pub async fn stopped() -> io::Result<()> {
    tokio::select! {
        stopped = tokio::signal::ctrl_c() => stopped,
        stopped = terminated() => stopped,
    }
}

/// Delays the end of a pipe's input. Ctrl-C also kills the program that writes to the pipe, and the signal must be seen
/// first, or the partial input would be sent as if it were complete.
pub fn delay_eof(pipe: impl AsyncRead) -> impl AsyncRead {
    let pause = async { tokio::time::sleep(Duration::from_millis(250)).await };
    pipe.chain(StreamReader::new(stream::once(pause.map(|()| io::Result::Ok(&b""[..])))))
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
