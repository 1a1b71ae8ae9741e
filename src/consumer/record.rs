//! A record copied out of librdkafka.

use std::fmt;
use std::sync::Arc;

use futures::{StreamExt, future, stream};
use rdkafka::message::OwnedMessage;
use rdkafka::{Message, Timestamp};

use crate::format::Contents;
use crate::kafka::headers;
use crate::store::Chunks;

/// Like an `OwnedMessage`, but it shares its topic's name, and its payload can be moved out.
pub(super) struct Record {
    pub(super) topic: Arc<str>,
    pub(super) partition: i32,
    pub(super) offset: i64,
    pub(super) timestamp: Timestamp,
    pub(super) contents: Contents,
}

impl Record {
    pub(super) fn copy(message: &impl Message, topic: Arc<str>) -> Self {
        let contents = Contents {
            key: message.key().map(Vec::from),
            value: message.payload().map(Vec::from),
            headers: message.headers().map(headers::to_owned),
        };
        Self {
            topic,
            partition: message.partition(),
            offset: message.offset(),
            timestamp: message.timestamp(),
            contents,
        }
    }

    pub(super) fn memory(&self) -> usize {
        let Contents { key, value, headers } = &self.contents;
        size_of::<Self>()
            + key.as_ref().map_or(0, Vec::len)
            + value.as_ref().map_or(0, Vec::len)
            + headers.as_ref().map_or(0, headers::memory)
    }

    /// Returns a copy of the value as a stream, and its size.
    pub(super) fn value_as_chunks(&self) -> Option<(Chunks, Option<u64>)> {
        let value = self.contents.value.as_ref()?;
        Some((stream::once(future::ok(value.clone().into())).boxed(), Some(value.len() as u64)))
    }

    pub(super) fn to_message(&self) -> OwnedMessage {
        let Contents { key, value, headers } = self.contents.clone();
        OwnedMessage::new(value, key, self.topic.to_string(), self.timestamp, self.partition, self.offset, headers)
    }
}

/// Prints only the position. The rest is the user's data, or a reference that may hold an encryption key.
impl fmt::Debug for Record {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} [{}] at offset {}", self.topic.escape_debug(), self.partition, self.offset)
    }
}
