//! How large each part of an upload is.

use crate::{Error, ErrorKind, Result};

const MIB: u64 = 1 << 20;

/// S3's limits.
pub(crate) const MIN_PART_SIZE: usize = 5 << 20;
const MAX_PART_SIZE: u64 = 5 << 30;
const MAX_PARTS: u64 = 10_000;

/// A stream of unknown length starts with this many equal parts. Later parts grow by 1 MiB every `PARTS_PER_STEP`.
/// Linear growth reaches 1 TiB with smaller parts, and so with less memory, than doubling does.
const EQUAL_PARTS: u64 = 1_000;
const PARTS_PER_STEP: u64 = 32;

#[derive(Debug, Clone, Copy)]
pub(super) struct PartSizes {
    first: u64,
    equal_parts: u64,
}

impl PartSizes {
    /// Chooses the part sizes. If the length is known all parts have one size, which some stores (R2) require.
    pub(super) fn new(smallest: usize, len: Option<u64>) -> Result<Self> {
        // Encodings can add a little to the length.
        let stored = len.unwrap_or(0).saturating_add(len.unwrap_or(0) / 128 + MIB);
        let first = stored.div_ceil(MAX_PARTS).next_multiple_of(MIB).max(smallest as u64);
        if first > MAX_PART_SIZE {
            let message = format!("the payload does not fit in {MAX_PARTS} parts of 5 GiB");
            return Err(Error::new(ErrorKind::TooLarge, message));
        }
        Ok(Self { first, equal_parts: stored.div_ceil(first).max(EQUAL_PARTS) })
    }

    pub(super) fn of(self, index: u64) -> Result<usize> {
        if index >= MAX_PARTS {
            let message =
                format!("the stream is too long for {MAX_PARTS} parts: give its length with `Payload::with_len`");
            return Err(Error::new(ErrorKind::TooLarge, message));
        }
        let growth = index.saturating_sub(self.equal_parts) / PARTS_PER_STEP * MIB;
        Ok(usize::try_from((self.first + growth).min(MAX_PART_SIZE)).unwrap_or(usize::MAX))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TIB: u64 = 1 << 40;

    /// The sizes of the parts that `len` bytes take.
    fn parts(sizes: PartSizes, len: u64) -> Result<Vec<u64>> {
        let (mut parts, mut total) = (Vec::new(), 0);
        while total < len {
            parts.push(sizes.of(parts.len() as u64)? as u64);
            total += parts.last().unwrap();
        }
        Ok(parts)
    }

    #[test]
    fn a_stream_of_one_tib_fits_in_ten_thousand_parts() {
        let parts = parts(PartSizes::new(8 << 20, None).unwrap(), TIB).unwrap();
        assert_eq!((parts.len(), parts[999] / MIB, parts.last().unwrap() / MIB), (8_925, 8, 255));
    }

    #[test]
    fn even_the_smallest_part_size_reaches_one_tib() {
        let sizes = PartSizes::new(MIN_PART_SIZE, None).unwrap();
        assert!(parts(sizes, TIB).is_ok());
        assert_eq!(parts(sizes, 2 * TIB).unwrap_err().kind(), ErrorKind::TooLarge);
    }

    #[test]
    fn a_known_length_gets_equal_parts() {
        for (len, size) in [(1, 8), (70 << 30, 8), (TIB, 106), (5 * TIB, 529)] {
            let parts = parts(PartSizes::new(8 << 20, Some(len)).unwrap(), len).unwrap();
            assert!(parts.iter().all(|part| *part == size * MIB), "{len}: {}", parts[0] / MIB);
        }
        assert_eq!(PartSizes::new(8 << 20, Some(u64::MAX)).unwrap_err().kind(), ErrorKind::TooLarge);
    }
}
