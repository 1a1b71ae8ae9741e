//! What a scan asks of Kafka. Every call blocks.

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

    /// Those that this user may describe.
    fn topic_names(&self) -> Result<Vec<String>>;

    /// An answer for each topic, in order.
    fn describe(&self, topics: &[String]) -> Result<Vec<Result<Description>>>;

    /// For each topic and its number of partitions, in order, the offsets that those partitions span.
    fn spans(&self, topics: &[(&str, usize)]) -> Vec<Result<Vec<Range<i64>>>>;

    /// Starts to fetch from these positions.
    fn assign(&self, from: &[Position]) -> Result<()>;

    fn unassign(&self) -> Result<()>;

    /// After an error, the client may pass over a batch of records.
    fn poll(&self) -> Result<Event<Self::Record<'_>>>;

    /// Whether a transaction's marker can be shown to be at this position.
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
    /// Some partition was overtaken or truncated. rdkafka says neither which partition nor which of the two.
    OutOfRange,
    /// Nothing came for a moment.
    Idle,
}
