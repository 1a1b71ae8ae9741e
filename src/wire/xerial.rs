//! The framing that Java puts around snappy, in Kafka's batches and in bakdata's objects.

use std::io::{self, BufRead, Cursor, Read};

pub(crate) const MAGIC: &[u8] = b"\x82SNAPPY\0";

/// The largest block accepted. The Java writer's blocks hold 32 KiB.
const MAX_BLOCK: usize = 4 << 20;

/// Decodes snappy-java's stream format: a 16-byte header, then length-prefixed blocks, with no end marker.
pub(crate) struct Xerial<R> {
    stored: R,
    block: Cursor<Vec<u8>>,
}

impl<R: Read> Xerial<R> {
    pub(crate) fn new(mut stored: R) -> io::Result<Self> {
        let mut header = [0; 16];
        stored.read_exact(&mut header)?;
        if !header.starts_with(MAGIC) {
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
        let mut block = vec![0; Some(len).filter(|len| *len <= MAX_BLOCK).ok_or_else(too_long)?];
        self.stored.read_exact(&mut block)?;
        if snap::raw::decompress_len(&block)? > MAX_BLOCK {
            return Err(too_long());
        }
        Ok(snap::raw::Decoder::new().decompress_vec(&block)?)
    }
}

impl<R: Read> Read for Xerial<R> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        if self.block.fill_buf()?.is_empty() {
            self.block = Cursor::new(self.next_block()?);
        }
        self.block.read(out)
    }
}
