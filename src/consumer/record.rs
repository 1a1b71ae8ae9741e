//! A record copied out of librdkafka.

use std::fmt;
use std::sync::Arc;

use futures::{StreamExt, future, stream};
use rdkafka::message::{OwnedHeaders, OwnedMessage};
use rdkafka::{Message, Timestamp};

use crate::kafka::headers;
use crate::transfer::Chunks;

/// Like an `OwnedMessage`, but it shares its topic's name, and its payload can be moved out.
pub(crate) struct Record {
    pub(crate) topic: Arc<str>,
    pub(crate) partition: i32,
    pub(crate) offset: i64,
    pub(crate) timestamp: Timestamp,
    pub(crate) contents: Contents,
}

/// The parts of a record that a format may change.
#[derive(Clone)]
pub(crate) struct Contents {
    pub(crate) key: Option<Vec<u8>>,
    pub(crate) value: Option<Vec<u8>>,
    pub(crate) headers: Option<OwnedHeaders>,
}

impl Record {
    #[inline]
    pub(crate) fn copy(message: &impl Message, topic: Arc<str>) -> Self {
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

    #[inline]
    pub(crate) fn memory(&self) -> usize {
        let Contents { key, value, headers } = &self.contents;
        size_of::<Self>()
            + key.as_ref().map_or(0, Vec::len)
            + value.as_ref().map_or(0, Vec::len)
            + headers.as_ref().map_or(0, headers::memory)
    }

    /// Returns a copy of the value as a stream, and its size.
    pub(crate) fn value_as_chunks(&self) -> Option<(Chunks, Option<u64>)> {
        let value = self.contents.value.as_ref()?;
        Some((stream::once(future::ok(value.clone().into())).boxed(), Some(value.len() as u64)))
    }

    pub(crate) fn to_message(&self) -> OwnedMessage {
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
