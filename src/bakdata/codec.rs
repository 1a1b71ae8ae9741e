//! Kafka's four compression codecs, as bakdata's serde uses them. The serde pads their output with zeros, so each
//! decoder reads one stream and then stops.

use std::io::{self, BufRead, BufReader, Cursor, Read};

use crate::store::BlockingReader;
use crate::{Error, ErrorKind, Result};

const SNAPPY_MAGIC: &[u8] = b"\x82SNAPPY\0";

/// The largest block accepted. The Java writer's blocks hold 32 KiB.
const MAX_SNAPPY_BLOCK: usize = 4 << 20;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Codec {
    Gzip,
    Snappy,
    Lz4,
    Zstd,
}

impl Codec {
    pub(super) fn from_id(header: &[u8]) -> Result<Option<Self>> {
        let known = [None, Some(Self::Gzip), Some(Self::Snappy), Some(Self::Lz4), Some(Self::Zstd)];
        let codec = header.first().and_then(|id| known.get(usize::from(*id)).copied());
        codec.ok_or_else(|| {
            Error::new(ErrorKind::Unsupported, "the record's bakdata compression header names no known codec")
        })
    }

    pub(super) fn reader(self, stored: BlockingReader) -> io::Result<BlockingReader> {
        Ok(match self {
            Self::Gzip => Box::new(BufReader::new(flate2::bufread::GzDecoder::new(stored))),
            Self::Snappy => Box::new(BufReader::new(Xerial::new(stored)?)),
            Self::Lz4 => Box::new(BufReader::new(lz4_flex::frame::FrameDecoder::new(stored))),
            Self::Zstd => Box::new(BufReader::new(zstd::stream::read::Decoder::with_buffer(stored)?.single_frame())),
        })
    }
}

/// Decodes snappy-java's stream format: a 16-byte header, then length-prefixed blocks, with no end marker.
struct Xerial {
    stored: BlockingReader,
    block: Cursor<Vec<u8>>,
}

impl Xerial {
    fn new(mut stored: BlockingReader) -> io::Result<Self> {
        let mut header = [0; 16];
        stored.read_exact(&mut header)?;
        if !header.starts_with(SNAPPY_MAGIC) {
            return Err(io::Error::other("it has no snappy header"));
        }
        Ok(Self { stored, block: Cursor::default() })
    }

    fn next_block(&mut self) -> io::Result<Vec<u8>> {
        let mut prefix = Vec::new();
        self.stored.by_ref().take(4).read_to_end(&mut prefix)?;
        let len = prefix.try_into().map_or(0, u32::from_be_bytes) as usize;
        if len == 0 {
            return Ok(Vec::new());
        }
        let too_long = || io::Error::other("it has a snappy block of more than 4 MiB");
        let mut block = vec![0; Some(len).filter(|len| *len <= MAX_SNAPPY_BLOCK).ok_or_else(too_long)?];
        self.stored.read_exact(&mut block)?;
        if snap::raw::decompress_len(&block)? > MAX_SNAPPY_BLOCK {
            return Err(too_long());
        }
        Ok(snap::raw::Decoder::new().decompress_vec(&block)?)
    }
}

impl Read for Xerial {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        if self.block.fill_buf()?.is_empty() {
            self.block = Cursor::new(self.next_block()?);
        }
        self.block.read(out)
    }
}
