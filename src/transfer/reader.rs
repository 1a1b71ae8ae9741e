//! A payload as an `AsyncRead`.

use std::io::{self, Write};
use std::path::Path;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::{fmt, mem};

use futures::future::poll_fn;
use futures::{StreamExt, TryStreamExt};
use tokio::io::{AsyncBufRead, AsyncRead, ReadBuf};

use super::chunk::Chunk;
use super::object::Chunks;
use crate::{Error, ErrorKind, Result, task};

/// Callbacks that tell the consumer about a lazy read.
pub(crate) trait ReadObserver: Send {
    /// Runs each time the reader is polled, and may arrange for it to be polled again.
    fn polled(&mut self, cx: &mut Context<'_>);

    /// Reports whether the payload would count as not delivered if the reader were dropped now.
    fn owes_payload(&mut self, owes: bool);
}

/// Streams one payload in constant memory, and verifies it on the way.
///
/// Do not trust the bytes until the end of the stream. If the checksum does not match, the reader returns an error in
/// place of the last bytes. [`io::Error::downcast`] turns that error into an [`Error`].
///
/// ```
/// use kafka_claim_check::PayloadStore;
///
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let store = PayloadStore::in_memory();
/// let reference = store.offload("videos", vec![7; 1000]).await?;
///
/// let mut reader = store.open(&reference)?;
/// let copied = tokio::io::copy(&mut reader, &mut tokio::io::sink()).await?;
/// assert_eq!(copied, 1000);
/// # Ok(()) }
/// ```
pub struct PayloadReader {
    chunks: Chunks,
    size: Option<u64>,
    current: Chunk,
    consumed: usize,
    /// The error is kept so that a second read returns it again instead of end of file.
    failure: Option<Error>,
    observer: Option<Box<dyn ReadObserver>>,
}

impl PayloadReader {
    /// Returns the length of the whole payload in bytes. It is `None` only for bakdata's format, which may not state
    /// it.
    pub fn size(&self) -> Option<u64> {
        self.size
    }

    /// Sets a callback that receives the number of payload bytes that have arrived since this call. The callback must
    /// not block.
    #[must_use]
    pub fn on_progress(mut self, mut report: impl FnMut(u64) + Send + 'static) -> Self {
        let mut arrived = 0;
        let count = move |chunk: &Chunk| {
            arrived += chunk.len() as u64;
            report(arrived);
        };
        self.chunks = self.chunks.inspect_ok(count).boxed();
        self
    }

    /// Writes the rest of the payload to a file, replacing any existing file.
    ///
    /// The file appears only once the payload is verified, and is on disk when this returns.
    ///
    /// # Errors
    ///
    /// - [`Missing`](ErrorKind::Missing), [`Erased`](ErrorKind::Erased), [`Corrupt`](ErrorKind::Corrupt),
    ///   [`Denied`](ErrorKind::Denied) or [`Unavailable`](ErrorKind::Unavailable) if the download fails.
    /// - [`Expired`](ErrorKind::Expired), from a lazy consumer's reader, if Kafka has deleted the record as well.
    /// - [`Io`](ErrorKind::Io) if the file cannot be written.
    ///
    /// # Cancel safety
    ///
    /// If the future is dropped, the temporary file is removed. The destination is then either untouched or complete.
    pub async fn save(mut self, path: impl AsRef<Path>) -> Result<()> {
        // Until the save finishes, the payload counts as not delivered, in case the future is dropped.
        self.notify_owes_payload(true);
        let saved = self.write_to(path.as_ref()).await;
        self.notify_owes_payload(is_owed(saved.as_ref().err()));
        saved
    }

    async fn write_to(&mut self, path: &Path) -> Result<()> {
        let failed = |error: io::Error| Error::io(format!("cannot write {path:?}"), error);
        let destination = std::path::absolute(path).map_err(failed)?;
        let folder = destination.parent().unwrap_or(&destination).to_owned();

        let beside = folder.clone();
        let create = |path: &Path| std::fs::File::create_new(path);
        let create = move || tempfile::Builder::new().prefix(".claim-check-").make_in(beside, create);
        let mut file = self.run_blocking(create).await?.map_err(failed)?;
        while poll_fn(|cx| self.poll_fill(cx)).await? {
            let chunk = mem::take(&mut self.current);
            let start = mem::take(&mut self.consumed);
            file = self.run_blocking(move || file.write_all(&chunk[start..]).map(|()| file)).await?.map_err(failed)?;
        }
        let publish = move || {
            file.as_file().sync_all()?;
            file.persist(destination)?;
            // Windows cannot open a folder, and needs no such step.
            if cfg!(unix) { std::fs::File::open(folder)?.sync_all() } else { Ok(()) }
        };
        self.run_blocking(publish).await?.map_err(failed)
    }

    pub(crate) fn new(chunks: Chunks, size: Option<u64>, observer: Option<Box<dyn ReadObserver>>) -> Self {
        Self { chunks: chunks.fuse().boxed(), size, current: Chunk::default(), consumed: 0, failure: None, observer }
    }

    /// Fetches the next chunk if needed, and returns whether there are bytes to read.
    fn poll_fill(&mut self, cx: &mut Context<'_>) -> Poll<Result<bool>> {
        self.notify_polled(cx);
        if self.consumed == self.current.len() && self.failure.is_none() {
            // Drop the used buffer first, so that the next range can reuse it.
            self.current = Chunk::default();
            self.consumed = 0;
            match ready!(self.chunks.poll_next_unpin(cx)).transpose() {
                Ok(chunk) => self.current = chunk.unwrap_or_default(),
                Err(error) => self.failure = Some(error),
            }
        }
        Poll::Ready(self.failure.clone().map_or(Ok(!self.current.is_empty()), Err))
    }

    /// Runs blocking work and keeps notifying the observer, because syncing a large file can take minutes.
    async fn run_blocking<T: Send + 'static>(&mut self, work: impl FnOnce() -> T + Send + 'static) -> Result<T> {
        let mut work = std::pin::pin!(task::blocking(work));
        poll_fn(|cx| {
            self.notify_polled(cx);
            work.as_mut().poll(cx)
        })
        .await
    }

    fn notify_polled(&mut self, cx: &mut Context<'_>) {
        if let Some(observer) = &mut self.observer {
            observer.polled(cx);
        }
    }

    fn notify_owes_payload(&mut self, owes_payload: bool) {
        if let Some(observer) = &mut self.observer {
            observer.owes_payload(owes_payload);
        }
    }
}

fn is_owed(failure: Option<&Error>) -> bool {
    failure.is_some_and(|error| !matches!(error.kind(), ErrorKind::Expired | ErrorKind::Erased))
}

impl AsyncBufRead for PayloadReader {
    fn poll_fill_buf(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<&[u8]>> {
        let this = self.get_mut();
        let filled = this.poll_fill(cx);
        // A read that is abandoned while pending, for example after a timeout, also counts as failed.
        this.notify_owes_payload(filled.is_pending() || is_owed(this.failure.as_ref()));
        ready!(filled)?;
        Poll::Ready(Ok(&this.current[this.consumed..]))
    }

    fn consume(mut self: Pin<&mut Self>, amount: usize) {
        self.consumed = self.current.len().min(self.consumed + amount);
    }
}

impl AsyncRead for PayloadReader {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context<'_>, out: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        let available = ready!(self.as_mut().poll_fill_buf(cx))?;
        let amount = available.len().min(out.remaining());
        out.put_slice(&available[..amount]);
        self.consume(amount);
        Poll::Ready(Ok(()))
    }
}

impl fmt::Debug for PayloadReader {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PayloadReader").field("failure", &self.failure).finish_non_exhaustive()
    }
}
