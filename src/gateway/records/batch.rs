//! One record batch. A rewrite changes only the length, the checksum, the codec, the count and the last offset.

use std::iter;

use bytes::Bytes;
use crc_fast::{CrcAlgorithm, Digest};

use super::Codec;
use crate::gateway::protocol::{Rope, malformed};
use crate::{Error, ErrorKind, Result};

pub(crate) const HEADER_LEN: usize = 61;

// Where the header's fields are.
const BASE_OFFSET: usize = 0;
const LENGTH: usize = 8;
/// The length counts from here.
const LEADER_EPOCH: usize = 12;
const MAGIC: usize = 16;
const CRC: usize = 17;
/// The checksum covers everything from here on.
const ATTRIBUTES: usize = 21;
const FLAGS: usize = 22;
const LAST_OFFSET_DELTA: usize = 23;
const PRODUCER_ID: usize = 43;
const COUNT: usize = 57;

const CODEC_BITS: u8 = 0b111;
const TRANSACTIONAL: u8 = 1 << 4;
const CONTROL: u8 = 1 << 5;

/// A whole batch in format 2, which Kafka has had since 0.11.
#[derive(Clone)]
#[cfg_attr(test, derive(Debug))]
pub(crate) struct Batch(Bytes);

/// Splits a partition's records into whole batches of any format. A broker may cut the last one short: it is left out.
pub(crate) fn batches(mut records: Bytes) -> impl Iterator<Item = Bytes> {
    iter::from_fn(move || {
        let length = u32::from_be_bytes(*records.get(LENGTH..)?.first_chunk()?);
        let end = LEADER_EPOCH.checked_add(length.try_into().ok()?)?;
        (end <= records.len()).then(|| records.split_to(end))
    })
}

impl Batch {
    /// Takes one of [`batches`]. Returns `None` for the older formats, which have no headers.
    pub(crate) fn parse(bytes: Bytes) -> Result<Option<Self>> {
        match bytes.get(MAGIC) {
            Some(0 | 1) => Ok(None),
            Some(2) if bytes.len() >= HEADER_LEN => Ok(Some(Self(bytes))),
            _ => Err(malformed("it is not a record batch of a known format")),
        }
    }

    pub(crate) fn bytes(&self) -> &Bytes {
        &self.0
    }

    /// Returns the records, which may be compressed.
    pub(crate) fn body(&self) -> Bytes {
        self.0.slice(HEADER_LEN..)
    }

    pub(crate) fn codec(&self) -> Result<Codec> {
        Codec::from_id(self.0[FLAGS] & CODEC_BITS)
    }

    pub(crate) fn offset_at(&self, delta: i32) -> i64 {
        i64::from_be_bytes(self.field(BASE_OFFSET)).saturating_add(delta.into())
    }

    /// After compaction, no record may have this offset. Clients go on from it all the same.
    pub(crate) fn last_offset_delta(&self) -> i32 {
        i32::from_be_bytes(self.field(LAST_OFFSET_DELTA))
    }

    pub(crate) fn count(&self) -> i32 {
        i32::from_be_bytes(self.field(COUNT))
    }

    /// Returns the producer's id, if the batch belongs to a transaction.
    pub(crate) fn transaction(&self) -> Option<i64> {
        (self.0[FLAGS] & TRANSACTIONAL != 0).then(|| i64::from_be_bytes(self.field(PRODUCER_ID)))
    }

    pub(crate) fn is_control(&self) -> bool {
        self.0[FLAGS] & CONTROL != 0
    }

    /// A rewrite gives a new checksum, and would hide damage that came before it.
    pub(crate) fn require_intact(&self) -> Result<()> {
        if checksum([&self.0[ATTRIBUTES..]]) == self.field(CRC) {
            return Ok(());
        }
        Err(Error::new(ErrorKind::Corrupt, "the batch does not match its checksum"))
    }

    /// Returns the batch with another body, which holds `count` records and is compressed with `codec`.
    pub(crate) fn rewrite(&self, body: Rope, codec: Codec, count: i32, last_offset_delta: i32) -> Rope {
        let mut header = self.0[..HEADER_LEN].to_vec();
        header[FLAGS] = header[FLAGS] & !CODEC_BITS | codec as u8;
        let length = (HEADER_LEN - LEADER_EPOCH + body.len()) as i32;
        for (at, value) in [(LENGTH, length), (LAST_OFFSET_DELTA, last_offset_delta), (COUNT, count)] {
            header[at..at + 4].copy_from_slice(&value.to_be_bytes());
        }
        let crc = checksum(iter::once(&header[ATTRIBUTES..]).chain(body.pieces().iter().map(|piece| &piece[..])));
        header[CRC..ATTRIBUTES].copy_from_slice(&crc);
        Rope::from(header).then(body)
    }

    fn field<const N: usize>(&self, at: usize) -> [u8; N] {
        *self.0[at..].first_chunk().expect("the header is whole")
    }
}

fn checksum<'a>(pieces: impl IntoIterator<Item = &'a [u8]>) -> [u8; 4] {
    let mut crc32c = Digest::new(CrcAlgorithm::Crc32Iscsi);
    for piece in pieces {
        crc32c.update(piece);
    }
    (crc32c.finalize() as u32).to_be_bytes()
}
