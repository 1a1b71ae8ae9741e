//! The producer's own copy of a record.

use bytes::Bytes;
use rdkafka::message::{OwnedHeaders, OwnedMessage, ToBytes};
use rdkafka::producer::FutureRecord;
use rdkafka::{Message, Timestamp};

use crate::claim::{RecordHeaders, RecordSizes};

pub(super) type BorrowedRecord<'a> = FutureRecord<'a, [u8], [u8]>;

pub(super) struct OwnedRecord {
    pub(super) topic: String,
    partition: Option<i32>,
    pub(super) key: Option<Vec<u8>>,
    timestamp: Option<i64>,
    pub(super) headers: Option<OwnedHeaders>,
    pub(super) payload: Option<Bytes>,
}

impl OwnedRecord {
    /// Copies a record. `owned` is its payload, if the caller has that in a form that needs no copy.
    pub(super) fn new(record: BorrowedRecord<'_>, owned: Option<Bytes>) -> Self {
        Self {
            topic: record.topic.to_owned(),
            partition: record.partition,
            key: record.key.map(Vec::from),
            timestamp: timestamp(&record),
            headers: record.headers,
            payload: owned.or_else(|| record.payload.map(Bytes::copy_from_slice)),
        }
    }

    pub(super) fn borrow(&self) -> BorrowedRecord<'_> {
        let Self { topic, partition, key, timestamp, headers, payload } = self;
        let key = key.as_deref();
        let payload = payload.as_deref();
        let headers = headers.clone();
        FutureRecord { topic, partition: *partition, key, timestamp: *timestamp, payload, headers }
    }
}

impl From<OwnedMessage> for OwnedRecord {
    fn from(mut message: OwnedMessage) -> Self {
        Self {
            headers: message.detach_headers(),
            topic: message.topic().to_owned(),
            partition: Some(message.partition()),
            key: message.key().map(Vec::from),
            timestamp: message.timestamp().to_millis(),
            payload: message.payload().map(Bytes::copy_from_slice),
        }
    }
}

impl From<OwnedRecord> for OwnedMessage {
    fn from(record: OwnedRecord) -> Self {
        let OwnedRecord { topic, partition, key, timestamp, headers, payload } = record;
        let timestamp = timestamp.map_or(Timestamp::NotAvailable, Timestamp::CreateTime);
        Self::new(payload.map(Vec::from), key, topic, timestamp, partition.unwrap_or(-1), 0, headers)
    }
}

pub(super) fn as_bytes<'a, K, P>(record: FutureRecord<'a, K, P>) -> BorrowedRecord<'a>
where
    K: ToBytes + ?Sized,
    P: ToBytes + ?Sized,
{
    let FutureRecord { topic, partition, payload, key, timestamp, headers } = record;
    FutureRecord { topic, partition, payload: payload.map(P::to_bytes), key: key.map(K::to_bytes), timestamp, headers }
}

/// Returns the record's timestamp, or the present time. librdkafka would stamp the record only after its upload.
pub(super) fn timestamp(record: &BorrowedRecord<'_>) -> Option<i64> {
    record.timestamp.filter(|millis| *millis != 0).or_else(|| Timestamp::now().to_millis())
}

pub(super) fn sizes<'a>(record: &BorrowedRecord<'a>) -> RecordSizes<'a> {
    RecordSizes { topic: record.topic, key: record.key.map_or(0, <[u8]>::len), headers: record.headers.wire_size() }
}
