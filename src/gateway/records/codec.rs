//! Kafka's compression codecs.

use std::io::{self, Read, Write};

use lz4_flex::frame::{BlockSize, FrameDecoder, FrameEncoder, FrameInfo};

use crate::gateway::protocol::malformed;
use crate::wire::xerial::{self, Xerial};
use crate::{Error, Result};

/// Each has the id that a batch's attributes give it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Codec {
    None = 0,
    Gzip = 1,
    Snappy = 2,
    Lz4 = 3,
    Zstd = 4,
}

impl Codec {
    pub(crate) const ALL: [Self; 5] = [Self::None, Self::Gzip, Self::Snappy, Self::Lz4, Self::Zstd];

    pub(super) fn from_id(id: u8) -> Result<Self> {
        Self::ALL.get(usize::from(id)).copied().ok_or_else(|| malformed(format!("it has the unknown codec {id}")))
    }

    /// Returns `None` as soon as the result has more than `limit` bytes.
    pub(crate) fn decompress(self, packed: &[u8], limit: usize) -> Result<Option<Vec<u8>>> {
        let bounded = |decoder: &mut dyn Read| {
            // Pages that are never written cost nothing, and growing would copy.
            let mut plain = Vec::with_capacity(limit + 1);
            decoder.take(limit as u64 + 1).read_to_end(&mut plain)?;
            Ok((plain.len() <= limit).then_some(plain))
        };
        let decompress = || -> io::Result<_> {
            match self {
                Self::None => bounded(&mut &*packed),
                Self::Gzip => bounded(&mut flate2::bufread::MultiGzDecoder::new(packed)),
                // Java frames its snappy, and librdkafka does not.
                Self::Snappy if packed.starts_with(xerial::MAGIC) => bounded(&mut Xerial::new(packed)?),
                Self::Snappy if snap::raw::decompress_len(packed)? > limit => Ok(None),
                Self::Snappy => Ok(Some(snap::raw::Decoder::new().decompress_vec(packed)?)),
                Self::Lz4 => bounded(&mut FrameDecoder::new(packed)),
                Self::Zstd => bounded(&mut zstd::Decoder::with_buffer(packed)?),
            }
        };
        decompress().map_err(|error| malformed(format!("it cannot be decompressed as {self:?}: {error}")))
    }

    pub(crate) fn compress(self, plain: &[u8]) -> Result<Vec<u8>> {
        let compress = || -> io::Result<_> {
            match self {
                Self::None => Ok(plain.to_vec()),
                Self::Gzip => {
                    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::default());
                    encoder.write_all(plain)?;
                    encoder.finish()
                }
                Self::Snappy => Ok(snap::raw::Encoder::new().compress_vec(plain)?),
                Self::Lz4 => {
                    let mut encoder =
                        FrameEncoder::with_frame_info(FrameInfo::new().block_size(BlockSize::Max64KB), Vec::new());
                    encoder.write_all(plain)?;
                    Ok(encoder.finish()?)
                }
                Self::Zstd => zstd::bulk::compress(plain, zstd::DEFAULT_COMPRESSION_LEVEL),
            }
        };
        compress().map_err(|error| Error::io(format!("cannot compress a batch as {self:?}"), error))
    }
}
