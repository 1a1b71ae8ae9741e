//! Where a payload's bytes come from.

use std::fmt;
use std::io;
use std::path::PathBuf;
use std::pin::Pin;
use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncReadExt};

use super::chunk::{Chunk, Pool};
use super::file::Snapshot;
use crate::{Error, ErrorKind, Reference, Result, task};

/// Large enough to amortise the handoff to a blocking thread, and small enough to stay in the CPU cache.
pub(super) const CHUNK_SIZE: usize = 2 << 20;

/// The source of a record's value: owned bytes, a file, a reader, or an object that is already in the store.
///
/// ```no_run
/// # use kafka_claim_check::{ClaimCheckProducer, Payload};
/// # use rdkafka::{producer::FutureRecord, util::Timeout};
/// # async fn example(producer: ClaimCheckProducer) -> Result<(), Box<dyn std::error::Error>> {
/// let video = Payload::file("holiday.mp4").on_progress(|bytes| eprintln!("{bytes} bytes stored"));
/// producer.send_payload(FutureRecord::to("videos").key("cam-1"), video, Timeout::Never).await?;
/// # Ok(()) }
/// ```
pub struct Payload<'a> {
    source: Source<'a>,
    len: Option<u64>,
    progress: UploadProgress,
}

enum Source<'a> {
    Bytes(Bytes),
    File(PathBuf),
    Reader(Pin<Box<dyn AsyncRead + Send + 'a>>),
    Existing(String),
    Reference(Box<Reference>),
}

impl<'a> Payload<'a> {
    /// Streams the contents of a file.
    ///
    /// The send fails if the file is truncated or rewritten while it is read. Bytes appended meanwhile may be left out.
    pub fn file(path: impl Into<PathBuf>) -> Self {
        Self::new(Source::File(path.into()))
    }

    /// Streams a reader to its end. Without [`with_len`](Self::with_len), the limit is 1 TiB.
    pub fn reader(reader: impl AsyncRead + Send + 'a) -> Self {
        Self::new(Source::Reader(Box::pin(reader)))
    }

    /// Refers to an object that is already under one of the store's base URLs.
    ///
    /// The object is read once to compute its checksum. It is not copied, compressed or encrypted, and it is sent as a
    /// reference whatever its size. Cleanup never deletes it. It must not change while a record refers to it.
    pub fn existing(url: impl Into<String>) -> Self {
        Self::new(Source::Existing(url.into()))
    }

    /// Declares the length of a file or reader. If it yields any other number of bytes, the send fails and no record is
    /// sent.
    #[must_use]
    pub fn with_len(mut self, bytes: u64) -> Self {
        self.len = Some(bytes);
        self
    }

    /// Sets a callback that receives the number of payload bytes handled so far. The callback must not block.
    #[must_use]
    pub fn on_progress(mut self, report: impl FnMut(u64) + Send + 'static) -> Self {
        self.progress.report = Some(Box::new(report));
        self
    }

    fn new(source: Source<'a>) -> Self {
        Self { source, len: None, progress: UploadProgress::default() }
    }

    /// Returns the bytes, if they are in memory and match the declared length.
    pub(crate) fn bytes(&self) -> Option<&Bytes> {
        let Source::Bytes(bytes) = &self.source else { return None };
        self.len.is_none_or(|stated| stated == bytes.len() as u64).then_some(bytes)
    }

    pub(crate) fn into_progress(self) -> UploadProgress {
        self.progress
    }

    pub(crate) async fn open(self) -> Result<(Opened<'a>, UploadProgress)> {
        let (input, len) = match self.source {
            Source::Existing(url) => return Ok((Opened::Existing(url), self.progress)),
            Source::Reference(reference) => return Ok((Opened::Reference(*reference), self.progress)),
            Source::Bytes(bytes) => (Input::Bytes(bytes.clone()), Some(bytes.len() as u64)),
            Source::Reader(reader) => (Input::Reader(reader), None),
            Source::File(path) => {
                let name = path.clone();
                let stops_at_len = self.len.is_none();
                let file = task::blocking(move || Snapshot::open(&name, stops_at_len)).await?;
                let file = file.map_err(|error| unreadable(&path, error))?;
                let len = file.len();
                (Input::File(Arc::new(Mutex::new(file)), path), len)
            }
        };
        let stream = Stream { input, len: self.len.or(len), read: 0, ended: false, pool: Pool::default() };
        Ok((Opened::Stream(stream), self.progress))
    }
}

/// The bytes are sent without being copied.
impl From<Bytes> for Payload<'_> {
    fn from(bytes: Bytes) -> Self {
        Self::new(Source::Bytes(bytes))
    }
}

/// The bytes are sent without being copied.
impl From<Vec<u8>> for Payload<'_> {
    fn from(bytes: Vec<u8>) -> Self {
        Bytes::from(bytes).into()
    }
}

/// Forwards a reference without reading its payload. Pass the target topic to
/// [`Gc::also_scan`](crate::cleanup::Gc::also_scan), or cleanup will not see the forwarded reference.
///
/// The reference is serialized again, which drops any field that this version of the crate does not know.
impl From<Reference> for Payload<'_> {
    fn from(reference: Reference) -> Self {
        Self::new(Source::Reference(Box::new(reference)))
    }
}

impl fmt::Debug for Payload<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Payload").field("len", &self.len).finish_non_exhaustive()
    }
}

#[derive(Default)]
pub(crate) struct UploadProgress {
    done: u64,
    report: Option<Box<dyn FnMut(u64) + Send>>,
}

impl UploadProgress {
    pub(crate) fn advance(&mut self, bytes: u64) {
        self.done += bytes;
        if let Some(report) = &mut self.report {
            report(self.done);
        }
    }
}

pub(crate) enum Opened<'a> {
    Stream(Stream<'a>),
    Existing(String),
    Reference(Reference),
}

pub(crate) struct Stream<'a> {
    input: Input<'a>,
    /// The expected length, if known. The stream then yields exactly this many bytes, or fails.
    pub(crate) len: Option<u64>,
    read: u64,
    ended: bool,
    pool: Pool,
}

enum Input<'a> {
    Bytes(Bytes),
    File(Arc<Mutex<Snapshot>>, PathBuf),
    Reader(Pin<Box<dyn AsyncRead + Send + 'a>>),
}

impl Stream<'_> {
    /// Whether the last chunk has been returned.
    pub(crate) fn ended(&self) -> bool {
        self.ended
    }

    /// Reads the next chunk. Only the last one is short, and it may be empty.
    pub(crate) async fn next(&mut self) -> Result<Bytes> {
        let chunk = match &mut self.input {
            Input::Bytes(bytes) => bytes.split_to(bytes.len().min(CHUNK_SIZE)),
            Input::File(file, path) => {
                let file = file.clone();
                let mut buffer = self.pool.take(CHUNK_SIZE);
                let read = move || file.lock().read_chunk(&mut buffer).map(|()| buffer);
                Bytes::from_owner(task::blocking(read).await?.map_err(|error| unreadable(path, error))?)
            }
            Input::Reader(reader) => {
                let buffer = fill(reader, self.pool.take(CHUNK_SIZE)).await;
                Bytes::from_owner(buffer.map_err(|error| Error::io("cannot read the payload", error))?)
            }
        };
        self.read += chunk.len() as u64;
        self.ended = chunk.len() < CHUNK_SIZE;
        match self.len {
            Some(stated) if self.read > stated || (self.ended && self.read < stated) => {
                let message = format!("the payload was to have {stated} bytes, and {} were read", self.read);
                Err(Error::new(ErrorKind::Io, message))
            }
            _ => Ok(chunk),
        }
    }
}

async fn fill(reader: impl AsyncRead + Unpin, mut buffer: Chunk) -> io::Result<Chunk> {
    let mut reader = reader.take(CHUNK_SIZE as u64);
    while buffer.len() < CHUNK_SIZE && reader.read_buf(&mut *buffer).await? > 0 {}
    Ok(buffer)
}

fn unreadable(path: &std::path::Path, error: io::Error) -> Error {
    Error::io(format!("cannot read {path:?}"), error)
}
