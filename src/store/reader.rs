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

    /// Whether the reader has failed to deliver the payload, as things stand.
    fn owes_payload(&mut self, owes: bool);
}

/// Streams one payload in constant memory, and verifies it on the way.
///
/// Bytes are not to be trusted until the end: a payload that fails its checksum ends with an error,
/// in place of its last bytes. [`io::Error::downcast`] turns that error into an [`Error`].
pub struct PayloadReader {
    chunks: Chunks,
    size: Option<u64>,
    current: Chunk,
    consumed: usize,
    /// Kept, so that a second read does not take a failure for the end.
    failure: Option<Error>,
    observer: Option<Box<dyn ReadObserver>>,
}

impl PayloadReader {
    /// The whole payload's length in bytes. Only a foreign format may leave it unknown.
    pub fn size(&self) -> Option<u64> {
        self.size
    }

    /// Reports how many of the payload's bytes have arrived since this call. It must not block.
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

    /// Writes what is left of the payload to a file, replacing any that is there.
    ///
    /// The file appears only once the payload is verified, and is on disk when this returns.
    ///
    /// # Errors
    ///
    /// Any failure of the download, or [`Io`](crate::ErrorKind::Io) for one of the file.
    ///
    /// # Cancel safety
    ///
    /// Dropped early, it removes its temporary file. The destination is then untouched, or whole.
    pub async fn save(mut self, path: impl AsRef<Path>) -> Result<()> {
        // So that a cancelled save is not taken for a finished one.
        self.tell(true);
        let saved = self.write_to(path.as_ref()).await;
        self.tell(is_owed(saved.as_ref().err()));
        saved
    }

    async fn write_to(&mut self, path: &Path) -> Result<()> {
        let failed = |error: io::Error| Error::io(format!("cannot write {path:?}"), error);
        let destination = std::path::absolute(path).map_err(failed)?;
        let folder = destination.parent().unwrap_or(&destination).to_owned();

        let beside = folder.clone();
        let create = |path: &Path| std::fs::File::create_new(path);
        let create = move || tempfile::Builder::new().prefix(".claim-check-").make_in(beside, create);
        let mut file = self.while_alive(create).await?.map_err(failed)?;
        while poll_fn(|cx| self.poll_fill(cx)).await? {
            let (chunk, start) = (mem::take(&mut self.current), mem::take(&mut self.consumed));
            file = self.while_alive(move || file.write_all(&chunk[start..]).map(|()| file)).await?.map_err(failed)?;
        }
        let publish = move || {
            file.as_file().sync_all()?;
            file.persist(destination)?;
            // Windows cannot open a folder, and needs no such step.
            if cfg!(unix) { std::fs::File::open(folder)?.sync_all() } else { Ok(()) }
        };
        self.while_alive(publish).await?.map_err(failed)
    }

    pub(crate) fn new(chunks: Chunks, size: Option<u64>, observer: Option<Box<dyn ReadObserver>>) -> Self {
        Self { chunks: chunks.fuse().boxed(), size, current: Chunk::default(), consumed: 0, failure: None, observer }
    }

    /// Whether there are bytes to read.
    fn poll_fill(&mut self, cx: &mut Context<'_>) -> Poll<Result<bool>> {
        self.beat(cx);
        if self.consumed == self.current.len() && self.failure.is_none() {
            // The spent buffer goes first, so that the next range can have it.
            (self.current, self.consumed) = (Chunk::default(), 0);
            match ready!(self.chunks.poll_next_unpin(cx)).transpose() {
                Ok(chunk) => self.current = chunk.unwrap_or_default(),
                Err(error) => self.failure = Some(error),
            }
        }
        Poll::Ready(self.failure.clone().map_or(Ok(!self.current.is_empty()), Err))
    }

    /// Blocking work, with the observer kept informed: syncing a large file can take minutes.
    async fn while_alive<T: Send + 'static>(&mut self, work: impl FnOnce() -> T + Send + 'static) -> Result<T> {
        let mut work = std::pin::pin!(task::blocking(work));
        poll_fn(|cx| {
            self.beat(cx);
            work.as_mut().poll(cx)
        })
        .await
    }

    fn beat(&mut self, cx: &mut Context<'_>) {
        if let Some(observer) = &mut self.observer {
            observer.polled(cx);
        }
    }

    fn tell(&mut self, owes_payload: bool) {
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
        // A read that is given up while it waits, at a timeout say, has failed too.
        this.tell(filled.is_pending() || is_owed(this.failure.as_ref()));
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
