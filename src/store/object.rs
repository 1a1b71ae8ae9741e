//! One object in a store, and reading its bytes in ranges.

use std::collections::VecDeque;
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
use tracing::Instrument;
use url::Url;

use super::Settings;
use super::chunk::{Chunk, Pool};
use crate::budget::{Budget, Permit};
use crate::telemetry::{Direction, InFlight};
use crate::{Error, ErrorKind, Result, task};

/// A stream of an object's or a payload's bytes, in order. No chunk is empty.
pub(crate) type Chunks = BoxStream<'static, Result<Chunk>>;

#[derive(Clone)]
pub(crate) struct Object {
    pub(crate) uri: Url,
    pub(super) client: Arc<dyn ObjectStore>,
    pub(super) path: Path,
    pub(super) settings: Arc<Settings>,
}

impl Object {
    pub(crate) async fn size(&self) -> Result<u64> {
        let timeouts = &self.settings.timeouts;
        let action = self.reading();
        let head = || timeouts.answer(&action, self.client.head(&self.path));
        Ok(timeouts.retrying(Direction::Consume, head).await?.size)
    }

    /// Streams the object, which must have `size` bytes. Nothing is requested until the stream is polled.
    ///
    /// One range at a time is not charged to `budget`. More ranges are read ahead while the budget allows.
    pub(crate) fn chunks(self, size: u64, budget: Budget) -> Chunks {
        let object = Arc::new(self);
        let pool = Pool::default();
        let in_flight = VecDeque::new();
        let ranges = Ranges { object, size, budget, pool, in_flight, next: Some(0) };
        stream::try_unfold(ranges, async |mut ranges| Ok(ranges.next().await?.map(|buffer| (buffer, ranges)))).boxed()
    }

    pub(crate) fn fit_in_memory(&self, size: u64) -> Result<usize> {
        let uri = &self.uri;
        let limit = self.settings.max_payload_size;
        usize::try_from(size).ok().filter(|size| *size <= limit).ok_or_else(|| {
            let advice = "stream it with a lazy consumer (`build_lazy`) or `PayloadStore::open`, or raise the limit";
            let message = format!("{uri} holds at least {size} bytes, and `max_payload_size` is {limit}: {advice}");
            Error::new(ErrorKind::TooLarge, message)
        })
    }

    /// Reads one range, and resumes it after a failure. Any progress restarts the retry deadline, so that a slow
    /// download does not count as a failed one.
    async fn read_range(&self, size: u64, range: Range<u64>, mut buffer: Chunk) -> Result<Chunk> {
        let _in_flight = InFlight::new(Direction::Consume, buffer.capacity());
        let mut retry = self.settings.timeouts.retry(Direction::Consume);
        loop {
            let had = buffer.len();
            let Err(error) = self.append_range(size, range.start + had as u64..range.end, &mut buffer).await else {
                return Ok(buffer);
            };
            if buffer.len() > had {
                retry = self.settings.timeouts.retry(Direction::Consume);
            }
            retry.pause_after(error).await?;
        }
    }

    async fn append_range(&self, size: u64, range: Range<u64>, buffer: &mut Vec<u8>) -> Result<()> {
        let timeouts = &self.settings.timeouts;
        let action = self.reading();
        let response = match self.request_range(size, range.clone()).await {
            // HDFS hides a file's last block from readers until a DataNode has reported it.
            Err(error) if error.kind() == ErrorKind::Corrupt && self.size().await? == size => {
                return Err(Error::caused_by(ErrorKind::Unavailable, action, "its last bytes cannot be read yet"));
            }
            response => response?,
        };

        let goal = buffer.len() + (range.end - range.start) as usize;
        match response.payload {
            // object_store would stream a file in 8 KiB steps, each on a blocking thread.
            GetResultPayload::File(file, _) => {
                *buffer = timeouts.answer(&action, append_file(file, range, mem::take(buffer))).await?;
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

    async fn request_range(&self, size: u64, range: Range<u64>) -> Result<GetResult> {
        // No range can express the whole of an empty object.
        let options = GetOptions::new().with_range((range != (0..size)).then_some(range));
        let response =
            self.settings.timeouts.answer(&self.reading(), self.client.get_opts(&self.path, options)).await?;
        if response.meta.size != size {
            return Err(corrupt(&self.uri, format_args!("it has {} bytes instead of {size}", response.meta.size)));
        }
        Ok(response)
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

struct Ranges {
    object: Arc<Object>,
    size: u64,
    budget: Budget,
    pool: Pool,
    in_flight: VecDeque<(AbortOnDropHandle<Result<Chunk>>, Permit)>,
    /// The offset of the next request. An empty object also gets one request, to check that it exists.
    next: Option<u64>,
}

impl Ranges {
    async fn next(&mut self) -> Result<Option<Chunk>> {
        self.request_ahead();
        let Some((range, _permit)) = self.in_flight.pop_front() else { return Ok(None) };
        let buffer = range.await.map_err(task::interrupted)??;
        Ok((!buffer.is_empty()).then_some(buffer))
    }

    fn request_ahead(&mut self) {
        let settings = &self.object.settings;
        while let Some(start) = self.next.filter(|_| self.in_flight.len() < settings.parts_in_flight) {
            let len = (self.size - start).min(settings.part_size as u64);
            let permit =
                if self.in_flight.is_empty() { Some(Permit::default()) } else { self.budget.try_take(len as usize) };
            let Some(permit) = permit else { break };

            // The read is spawned because its timeout runs whether or not the reader is polled.
            let object = self.object.clone();
            let size = self.size;
            let buffer = self.pool.take(len as usize);
            let read = async move { object.read_range(size, start..start + len, buffer).await };
            self.in_flight.push_back((AbortOnDropHandle::new(tokio::spawn(read.in_current_span())), permit));
            self.next = Some(start + len).filter(|next| *next < size);
        }
    }
}
