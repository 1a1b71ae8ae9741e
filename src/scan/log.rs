//! The calls that a scan makes to Kafka. All of them block.

use std::collections::BTreeSet;
use std::ops::Range;
use std::time::Instant;

use rdkafka::Message;

use crate::kafka::topics::Description;
use crate::{Error, ErrorKind, Result};

/// The brokers' own topics, which are large and hold no references.
const INTERNAL_TOPICS: [&str; 3] = ["__consumer_offsets", "__transaction_state", "__share_group_state"];

/// Which topics a cluster has.
pub(crate) trait Catalog {
    /// Lists the topics that this user may describe.
    fn topic_names(&self) -> Result<Vec<String>>;

    /// Describes each topic, in order.
    fn describe(&self, topics: &[String]) -> Result<Vec<Result<Description>>>;

    /// Lists the topics that this user may describe, except the brokers' own.
    fn user_topics(&self) -> Result<BTreeSet<String>> {
        Ok(self.topic_names()?.into_iter().filter(|topic| !INTERNAL_TOPICS.contains(&topic.as_str())).collect())
    }

    /// Fails unless this user may describe every topic.
    ///
    /// Kafka leaves a denied topic out of its listing. But it admits that a name is unused only to a user who may
    /// describe a topic of that name, and no rule but one for all topics covers a random name.
    fn require_full_listing(&self) -> Result<()> {
        match self.describe(&[uuid::Uuid::new_v4().simple().to_string()])?.remove(0) {
            Err(error) if error.kind() == ErrorKind::Denied => Err(Error::new(
                ErrorKind::Denied,
                "Kafka may be hiding topics from this user, who needs Describe and Read on the topic `*`",
            )),
            Err(error) if error.kind() != ErrorKind::Missing => Err(error),
            _ => Ok(()),
        }
    }
}

/// A cluster's logs: the real ones, or those of the model test. They may change between any two calls.
pub(crate) trait Log {
    type Record<'a>: Message
    where
        Self: 'a;

    /// Takes topics with some of their partitions. Returns the spans of those partitions, in order.
    fn spans(&self, topics: &[(&str, Vec<i32>)]) -> Vec<Result<Vec<Span>>>;

    /// Starts to fetch from these positions.
    fn assign(&self, from: &[Position]) -> Result<()>;

    fn unassign(&self) -> Result<()>;

    /// Polls for the next event. After an error, the client may skip a batch of records.
    fn poll(&self) -> Result<Event<Self::Record<'_>>>;

    /// Returns whether this position is known to hold a transaction marker.
    fn is_transaction_marker(&self, at: &Position) -> bool;

    fn now(&self) -> Instant;
}

/// A log's start and end offsets, and the epoch of the leader that gave them.
#[derive(Debug, Clone)]
pub(crate) struct Span {
    pub(crate) offsets: Range<i64>,
    pub(crate) leader_epoch: i32,
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Position {
    pub(crate) topic: String,
    pub(crate) partition: i32,
    pub(crate) offset: i64,
}

pub(crate) enum Event<R> {
    Record(R),
    /// The partition with this number has no more records. rdkafka does not name its topic.
    PartitionEof(i32),
    /// Some partition's start offset passed the fetch position, or its log was truncated. rdkafka reports neither the
    /// partition nor the cause.
    OutOfRange,
    /// The poll timed out.
    Idle,
}
