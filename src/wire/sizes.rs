//! The bytes that Kafka adds around a record.

/// What librdkafka adds to key, value and headers before it compares with `message.max.bytes`.
pub(crate) const RECORD_OVERHEAD: usize = 36;

/// Returns the size of one header on the wire.
pub(crate) fn header_size(name_len: usize, value_len: Option<usize>) -> usize {
    let value_len = value_len.unwrap_or(0);
    varint_size(name_len) + name_len + varint_size(value_len) + value_len
}

/// Returns the size of a length that is encoded as a zigzag varint.
pub(crate) fn varint_size(length: usize) -> usize {
    let zigzag = (length as u64) << 1 | 1;
    zigzag.ilog2() as usize / 7 + 1
}
