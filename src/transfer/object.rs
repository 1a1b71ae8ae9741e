//! One object in a store, and reading one range of its bytes.

use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::mem;
use std::ops::Range;
use std::sync::Arc;

use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use object_store::path::Path;
use object_store::{GetOptions, GetResult, GetResultPayload, ObjectStore, ObjectStoreExt};
use tokio_util::task::AbortOnDropHandle;
use url::Url;

use super::TransferOptions;
use super::budget::Budget;
use super::chunk::Chunk;
use super::ranges::Ranges;
use crate::telemetry::{Direction, InFlight};
use crate::wire::names::ERASED_SUFFIX;
use crate::{Error, ErrorKind, Result, task};

/// A stream of an object's or a payload's bytes, in order. No chunk is empty.
pub(crate) type Chunks = BoxStream<'static, Result<Chunk>>;

/// A request for a range that has no buffer yet.
pub(super) type EarlyRequest = AbortOnDropHandle<Result<GetResult>>;

#[derive(Clone)]
pub(crate) struct Object {
    pub(crate) uri: Url,
    pub(crate) client: Arc<dyn ObjectStore>,
    pub(crate) path: Path,
    pub(crate) options: Arc<TransferOptions>,
    /// Whether the client is known to leave a response's body on the connection until it is read.
    pub(crate) streams_bodies: bool,
}

impl Object {
    pub(crate) async fn size(&self) -> Result<u64> {
        let timeouts = &self.options.timeouts;
        let action = self.reading();
        let head = || timeouts.response(&action, self.client.head(&self.path));
        Ok(timeouts.retrying(Direction::Consume, head).await?.size)
    }

    /// Streams the object, which must have `size` bytes. Nothing is requested until the stream is polled.
    ///
    /// One range at a time is not charged to `budget`. More ranges are read ahead while the budget allows.
    pub(crate) fn chunks(self, size: u64, budget: Budget) -> Chunks {
        let ranges = Ranges::new(self, size, budget);
        stream::try_unfold(ranges, async |mut ranges| Ok(ranges.next().await?.map(|buffer| (buffer, ranges)))).boxed()
    }

    pub(crate) fn fit_in_memory(&self, size: u64) -> Result<usize> {
        let uri = &self.uri;
        let limit = self.options.max_payload_size;
        usize::try_from(size).ok().filter(|size| *size <= limit).ok_or_else(|| {
            let advice = "stream it with a lazy consumer (`build_lazy`) or `PayloadStore::open`, or raise the limit";
            let message = format!("{uri} holds at least {size} bytes, and `max_payload_size` is {limit}: {advice}");
            Error::new(ErrorKind::TooLarge, message)
        })
    }

    /// Reads one range, and resumes it after a failure. Any progress restarts the retry deadline, so that a slow
    /// download does not count as a failed one.
    pub(super) async fn read_range(
        &self,
        size: u64,
        range: Range<u64>,
        early_request: Option<EarlyRequest>,
        mut buffer: Chunk,
    ) -> Result<Chunk> {
        let _in_flight = InFlight::new(Direction::Consume, buffer.capacity());
        let mut retry = self.options.timeouts.retry(Direction::Consume);
        if let Some(request) = early_request {
            match request.await.map_err(task::interrupted)? {
                Ok(response) => match self.append_body(response, range.clone(), &mut buffer).await {
                    Ok(()) => return Ok(buffer),
                    // A store may hang up on a response that nobody reads, so this is not a failed attempt.
                    Err(error) => {
                        tracing::debug!(%error, "a response was lost while it waited for a buffer");
                        retry = self.options.timeouts.retry(Direction::Consume);
                    }
                },
                Err(error) => retry.pause_after(error).await?,
            }
        }
        loop {
            let had = buffer.len();
            let Err(error) = self.append_range(size, range.start + had as u64..range.end, &mut buffer).await else {
                return Ok(buffer);
            };
            if buffer.len() > had {
                retry = self.options.timeouts.retry(Direction::Consume);
            }
            retry.pause_after(error).await?;
        }
    }

    async fn append_range(&self, size: u64, range: Range<u64>, buffer: &mut Vec<u8>) -> Result<()> {
        match self.request_range(size, range.clone()).await {
            // HDFS hides a file's last block from readers until a DataNode has reported it.
            Err(error) if error.kind() == ErrorKind::Corrupt && self.size().await? == size => {
                Err(Error::caused_by(ErrorKind::Unavailable, self.reading(), "its last bytes cannot be read yet"))
            }
            response => self.append_body(response?, range, buffer).await,
        }
    }

    async fn append_body(&self, response: GetResult, range: Range<u64>, buffer: &mut Vec<u8>) -> Result<()> {
        let timeouts = &self.options.timeouts;
        let action = self.reading();
        let goal = buffer.len() + (range.end - range.start) as usize;
        match response.payload {
            // object_store would stream a file in 8 KiB steps, each on a blocking thread.
            GetResultPayload::File(file, _) => {
                *buffer = timeouts.response(&action, append_file(file, range, mem::take(buffer))).await?;
            }
            GetResultPayload::Stream(mut body) => {
                while buffer.len() < goal
                    && let Some(chunk) = timeouts.progress(&action, body.try_next()).await?
                {
                    buffer.extend_from_slice(&chunk[..chunk.len().min(goal - buffer.len())]);
                }
            }
        }
        if buffer.len() < goal {
            return Err(Error::caused_by(ErrorKind::Unavailable, action, "the object ended early"));
        }
        Ok(())
    }

    pub(super) async fn request_range(&self, size: u64, range: Range<u64>) -> Result<GetResult> {
        // No range can express the whole of an empty object.
        let options = GetOptions::new().with_range((range != (0..size)).then_some(range));
        let response =
            self.options.timeouts.response(&self.reading(), self.client.get_opts(&self.path, options)).await?;
        if response.meta.size != size {
            return Err(corrupt(&self.uri, format_args!("it has {} bytes instead of {size}", response.meta.size)));
        }
        Ok(response)
    }

    /// Turns a `Missing` or `Corrupt` error into [`Erased`](ErrorKind::Erased), if the object has an erasure marker.
    pub(crate) async fn unless_erased(self, failure: Error) -> Error {
        let (ErrorKind::Missing | ErrorKind::Corrupt, Some(marker)) = (failure.kind(), self.erasure_marker()) else {
            return failure;
        };
        let action = format!("cannot tell whether {} has been erased", self.uri);
        match self.options.timeouts.response(&action, self.client.head(&marker)).await {
            Ok(_) => Error::new(ErrorKind::Erased, format!("{} has been erased", self.uri)),
            Err(error) if error.kind() == ErrorKind::Unavailable => error,
            Err(_) => failure,
        }
    }

    pub(crate) fn erasure_marker(&self) -> Option<Path> {
        Path::parse(format!("{}{ERASED_SUFFIX}", self.path)).ok()
    }

    fn reading(&self) -> String {
        format!("cannot read {}", self.uri)
    }
}

pub(crate) fn corrupt(uri: &Url, why: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::Corrupt, format!("{uri} is not the object that the reference describes: {why}"))
}

async fn append_file(mut file: File, range: Range<u64>, mut bytes: Vec<u8>) -> object_store::Result<Vec<u8>> {
    let read = move || {
        file.seek(SeekFrom::Start(range.start))?;
        file.take(range.end - range.start).read_to_end(&mut bytes).map(|_| bytes)
    };
    let bytes = tokio::task::spawn_blocking(read).await?;
    bytes.map_err(|error| object_store::Error::Generic { store: "LocalFileSystem", source: error.into() })
}
