//! The calls that a scan makes to Kafka. All of them block.

use std::ops::Range;
use std::time::Instant;

use rdkafka::Message;

use crate::Result;
use crate::kafka::topics::Description;

/// A cluster's topics: the real ones, or those of the model test. They may change between any two calls.
pub(super) trait Log {
    type Record<'a>: Message
    where
        Self: 'a;

    /// Lists the topics that this user may describe.
    fn topic_names(&self) -> Result<Vec<String>>;

    /// Describes each topic, in order.
    fn describe(&self, topics: &[String]) -> Result<Vec<Result<Description>>>;

    /// Takes topics with their partition counts. Returns the start and end offsets of each one's partitions, in order.
    fn spans(&self, topics: &[(&str, usize)]) -> Vec<Result<Vec<Range<i64>>>>;

    /// Starts to fetch from these positions.
    fn assign(&self, from: &[Position]) -> Result<()>;

    fn unassign(&self) -> Result<()>;

    /// Polls for the next event. After an error, the client may skip a batch of records.
    fn poll(&self) -> Result<Event<Self::Record<'_>>>;

    /// Returns whether this position is known to hold a transaction marker.
    fn is_transaction_marker(&self, at: &Position) -> bool;

    fn now(&self) -> Instant;
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Position {
    pub(super) topic: String,
    pub(super) partition: i32,
    pub(super) offset: i64,
}

pub(super) enum Event<R> {
    Record(R),
    /// The partition with this number has no more records. rdkafka does not name its topic.
    PartitionEof(i32),
    /// Some partition's start offset passed the fetch position, or its log was truncated. rdkafka reports neither the
    /// partition nor the cause.
    OutOfRange,
    /// The poll timed out.
    Idle,
}
