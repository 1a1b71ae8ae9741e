//! Compression and encryption of stored objects.
//!
//! The codecs are blocking readers and writers. They run on blocking threads, one chunk at a time.

#[cfg(feature = "encryption")]
mod age;
#[cfg(feature = "zstd")]
mod zstd;

use std::io::{self, BufRead, Cursor, Read, Write};
use std::mem;

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use tokio_util::io::{StreamReader, SyncIoBridge};
use url::Url;

use super::chunk::{Chunk, Pool};
use super::object::{Chunks, corrupt};
use super::payload::CHUNK_SIZE;
use crate::wire::Encoding;
use crate::{Error, Reference, Result, task};

pub(crate) fn check_features(zstd: bool, age: bool) -> Result<()> {
    if zstd && !cfg!(feature = "zstd") {
        return Err(Error::needs_feature("a compressed payload", "zstd"));
    }
    if age && !cfg!(feature = "encryption") {
        return Err(Error::needs_feature("an encrypted payload", "encryption"));
    }
    Ok(())
}

/// One of a stack of writers, at the bottom of which is a buffer.
trait Layer: Write + Send {
    fn finish(self: Box<Self>) -> io::Result<()>;
}

/// The bottom of the stack, which the [`Encoder`] empties after each chunk.
#[derive(Clone, Default)]
struct Output(std::sync::Arc<parking_lot::Mutex<Chunk>>);

#[cfg_attr(not(feature = "zstd"), allow(dead_code))]
pub(super) struct Encoder {
    /// Whether compression and encryption were requested. It is taken when the first chunk decides the encoding.
    wanted: Option<(bool, bool)>,
    len: Option<u64>,
    encoding: Encoding,
    stack: Option<Box<dyn Layer>>,
    output: Output,
    pool: Pool,
}

impl Encoder {
    pub(super) fn new(compress: bool, encrypt: bool, len: Option<u64>) -> Self {
        Self {
            wanted: Some((compress, encrypt)),
            len,
            encoding: Encoding::default(),
            stack: None,
            output: Output::default(),
            pool: Pool::default(),
        }
    }

    /// Encodes a chunk and returns the bytes to store. It blocks.
    pub(super) fn encode(&mut self, chunk: Bytes) -> Result<Bytes> {
        if let Some((compress, encrypt)) = self.wanted.take().filter(|wanted| *wanted != (false, false)) {
            self.start(compress, encrypt, &chunk).map_err(failed)?;
        }
        let Some(stack) = &mut self.stack else { return Ok(chunk) };
        stack.write_all(&chunk).map_err(failed)?;

        // A part keeps each buffer alive in full. Copy output that shrank, so that it does not pin a whole chunk.
        let mut output = self.output.0.lock();
        if output.len() < chunk.len() - chunk.len() / 8 {
            let stored = Bytes::copy_from_slice(&output);
            output.clear();
            return Ok(stored);
        }
        let next = self.pool.take(output.len());
        Ok(Bytes::from_owner(mem::replace(&mut *output, next)))
    }

    /// Returns the last bytes to store, and the encoding that was applied.
    pub(super) async fn finish(self) -> Result<(Bytes, Encoding)> {
        let Some(stack) = self.stack else { return Ok((Bytes::new(), self.encoding)) };
        task::blocking(move || stack.finish()).await?.map_err(failed)?;
        Ok((Bytes::copy_from_slice(&self.output.0.lock()), self.encoding))
    }

    #[cfg_attr(not(all(feature = "zstd", feature = "encryption")), allow(unused_variables, unused_mut))]
    fn start(&mut self, compress: bool, encrypt: bool, first_chunk: &[u8]) -> io::Result<()> {
        let mut stack: Box<dyn Layer> = Box::new(self.output.clone());
        #[cfg(feature = "encryption")]
        if encrypt {
            let key;
            (stack, key) = age::writer(stack)?;
            self.encoding.age_key = Some(key);
        }
        #[cfg(feature = "zstd")]
        if compress && zstd::is_worthwhile(first_chunk)? {
            // Only the last chunk is short.
            let whole = (first_chunk.len() < CHUNK_SIZE).then_some(first_chunk.len() as u64);
            stack = zstd::writer(stack, whole.or(self.len))?;
            self.encoding.zstd = true;
        }
        self.stack = (!self.encoding.is_plain()).then_some(stack);
        Ok(())
    }
}

impl Write for Output {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.lock().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Layer for Output {
    fn finish(self: Box<Self>) -> io::Result<()> {
        Ok(())
    }
}

fn failed(error: io::Error) -> Error {
    Error::io("cannot encode the payload", error)
}

pub(crate) type BlockingReader = Box<dyn BufRead + Send>;

/// Decodes an object. It stops one byte past the declared size, however large the object would inflate.
pub(super) fn decode(stored: Chunks, reference: &Reference) -> Chunks {
    if reference.encoding.is_plain() {
        return stored;
    }
    let Reference { uri, size, encoding, .. } = reference.clone();
    transform(stored, uri, size.saturating_add(1), move |stored| open(stored, &encoding))
}

/// Passes an object through a blocking decoder, for at most `limit` bytes of output.
pub(crate) fn transform(
    stored: Chunks,
    uri: Url,
    limit: u64,
    decoder: impl FnOnce(BlockingReader) -> io::Result<BlockingReader> + Send + 'static,
) -> Chunks {
    let open = async move {
        let stored = stored.map_ok(Cursor::new).map_err(io::Error::from);
        let stored: BlockingReader = Box::new(SyncIoBridge::new(StreamReader::new(stored)));
        io::Result::Ok(task::blocking(move || decoder(stored)).await??.take(limit))
    };
    stream::once(open)
        .map_ok(|reader| stream::try_unfold((reader, Pool::default()), read_chunk))
        .try_flatten()
        // An error of the store passes through the codecs unchanged. Any other error means that the object is corrupt.
        .map_err(move |error: io::Error| error.downcast().unwrap_or_else(|error| corrupt(&uri, error)))
        .boxed()
}

type Decoding = (io::Take<BlockingReader>, Pool);

async fn read_chunk((mut reader, pool): Decoding) -> io::Result<Option<(Chunk, Decoding)>> {
    let wanted = reader.limit().min(CHUNK_SIZE as u64);
    if wanted == 0 {
        return Ok(None);
    }
    let mut chunk = pool.take(wanted as usize);
    let read = move || reader.by_ref().take(wanted).read_to_end(&mut chunk).map(|_| (chunk, reader));
    let (chunk, mut reader) = task::blocking(read).await??;
    if (chunk.len() as u64) < wanted {
        // If it is read again after its end, a decoder may look for another frame.
        reader.set_limit(0);
    }
    Ok((!chunk.is_empty()).then_some((chunk, (reader, pool))))
}

#[cfg_attr(not(any(feature = "zstd", feature = "encryption")), allow(unused_variables, unused_mut))]
fn open(mut reader: BlockingReader, encoding: &Encoding) -> io::Result<BlockingReader> {
    #[cfg(feature = "encryption")]
    if let Some(key) = &encoding.age_key {
        reader = age::reader(reader, key)?;
    }
    #[cfg(feature = "zstd")]
    if encoding.zstd {
        reader = zstd::reader(reader)?;
    }
    Ok(reader)
}
