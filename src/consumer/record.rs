//! A record that has left librdkafka.

use std::fmt;
use std::sync::Arc;

use rdkafka::message::{OwnedHeaders, OwnedMessage};
use rdkafka::{Message, Timestamp};

use crate::kafka::headers;

/// Like an `OwnedMessage`, but it shares its topic's name and can give its payload up.
pub(crate) struct Record {
    pub(crate) topic: Arc<str>,
    pub(crate) partition: i32,
    pub(crate) offset: i64,
    pub(crate) timestamp: Timestamp,
    pub(crate) key: Option<Vec<u8>>,
    pub(crate) value: Option<Vec<u8>>,
    pub(crate) headers: Option<OwnedHeaders>,
}

impl Record {
    pub(super) fn copy(message: &impl Message, topic: Arc<str>) -> Self {
        Self {
            topic,
            partition: message.partition(),
            offset: message.offset(),
            timestamp: message.timestamp(),
            key: message.key().map(Vec::from),
            value: message.payload().map(Vec::from),
            headers: message.headers().map(headers::to_owned),
        }
    }

    pub(super) fn memory(&self) -> usize {
        let parts = [
            self.key.as_ref().map(Vec::len),
            self.value.as_ref().map(Vec::len),
            self.headers.as_ref().map(headers::wire_size),
        ];
        size_of::<Self>() + parts.into_iter().flatten().sum::<usize>()
    }

    pub(super) fn to_message(&self) -> OwnedMessage {
        let Self { topic, partition, offset, timestamp, key, value, headers } = self;
        OwnedMessage::new(
            value.clone(),
            key.clone(),
            topic.to_string(),
            *timestamp,
            *partition,
            *offset,
            headers.clone(),
        )
    }
}

/// The position alone: the rest is the user's data, or a reference with a key.
impl fmt::Debug for Record {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} [{}] at offset {}", self.topic.escape_debug(), self.partition, self.offset)
    }
}
