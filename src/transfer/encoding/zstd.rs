//! Standard zstd frames, which `zstd -d` opens.

use std::io::{self, BufReader};

use zstd::stream::{read, write};

use super::{BlockingReader, Layer};

const LEVEL: i32 = 3;
const SAMPLE_SIZE: usize = 16 << 10;
const SAMPLES: usize = 4;

/// Returns whether a few samples shrink by a tenth. The samples are spread out, because a video's header compresses
/// well even though the rest does not.
pub(super) fn is_worthwhile(first_chunk: &[u8]) -> io::Result<bool> {
    let stretches = first_chunk.chunks(first_chunk.len().div_ceil(SAMPLES).max(SAMPLE_SIZE));
    let samples: Vec<&[u8]> = stretches.map(|stretch| &stretch[stretch.len().saturating_sub(SAMPLE_SIZE)..]).collect();
    let sample = samples.concat();
    Ok(zstd::bulk::compress(&sample, 1)?.len() < sample.len() - sample.len() / 10)
}

pub(super) fn writer(below: Box<dyn Layer>, len: Option<u64>) -> io::Result<Box<dyn Layer>> {
    let mut encoder = write::Encoder::new(below, LEVEL)?;
    // The checksum serves people who open the object with `zstd -d` and have no reference to check it against.
    encoder.include_checksum(true)?;
    // Some libraries' one-shot calls refuse a frame that does not state its size.
    encoder.set_pledged_src_size(len)?;
    Ok(Box::new(encoder))
}

pub(super) fn reader(stored: BlockingReader) -> io::Result<BlockingReader> {
    Ok(Box::new(BufReader::new(read::Decoder::with_buffer(stored)?)))
}

impl Layer for write::Encoder<'static, Box<dyn Layer>> {
    fn finish(self: Box<Self>) -> io::Result<()> {
        write::Encoder::finish(*self)?.finish()
    }
}
