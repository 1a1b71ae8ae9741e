//! The size of a record as the producer and the broker each measure it.

use crate::wire::sizes::{RECORD_OVERHEAD, varint_size};
use crate::{Error, Result};

const BATCH_HEADER: usize = 61;

/// The most that a request or a response adds around one batch. librdkafka allows the same.
pub(super) const ENVELOPE: usize = 512;

/// The margin that a new limit leaves for framing, key and headers, and for the growth of incompressible data.
const ROOM: usize = 16 << 10;

/// librdkafka accepts no higher `message.max.bytes`.
const HIGHEST_LIMIT: usize = 1_000_000_000;

/// The size of a record that has only a value, of this many bytes.
#[derive(Debug, Clone, Copy)]
pub(super) struct Size(usize);

impl Size {
    pub(super) fn new(value: usize) -> Self {
        // Kafka's limits are 32-bit, so all larger sizes behave alike. Clamping keeps the sums below from overflowing.
        Self(value.min(i32::MAX as usize))
    }

    pub(super) fn value(self) -> usize {
        self.0
    }

    /// Returns the size that librdkafka compares with its `message.max.bytes`.
    pub(super) fn in_producer(self) -> usize {
        self.0 + RECORD_OVERHEAD
    }

    /// Returns the size of a batch with only this record, which is what brokers measure, store and serve.
    pub(super) fn in_batch(self) -> usize {
        // A byte each for attributes, timestamp delta, offset delta, key length and header count.
        let record = 5 + varint_size(self.0) + self.0;
        BATCH_HEADER + varint_size(record) + record
    }

    /// Returns a limit that accepts the record with a margin.
    pub(super) fn limit(self) -> Result<usize> {
        Some(self.0 + ROOM).filter(|limit| *limit <= HIGHEST_LIMIT).ok_or_else(|| {
            Error::invalid(format!(
                "no setting carries more than {} bytes inline: use a claim check",
                HIGHEST_LIMIT - ROOM
            ))
        })
    }
}

/// How many bytes of key, value and headers are sure to fit a batch of this size.
pub(super) fn content_of_batch(batch: usize) -> usize {
    batch.saturating_sub(BATCH_HEADER + RECORD_OVERHEAD)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn batches_are_as_large_as_a_real_broker_measured_them() {
        assert_eq!(Size::new(1_048_516).in_batch(), 1_048_588);
        assert_eq!(Size::new(10_485_806).in_batch(), 10_485_880);
    }

    #[test]
    fn an_absurd_size_has_no_limit_and_does_not_overflow() {
        let size = Size::new(usize::MAX);
        assert!(size.limit().is_err() && size.in_batch() > i32::MAX as usize);
    }
}
