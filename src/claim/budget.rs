//! How much memory each kind of caller gets, and what a record is charged.
//!
//! A producer, a consumer and each stage of a copy have one budget, and all batch calls of a store share one. A resolver
//! has another of that size. Whoever is first in line never waits for those behind it, who may hold all the memory.

pub(crate) use crate::transfer::{Budget, Permit};

/// A quarter of librdkafka's own queue, and enough for HDFS's many slow writes.
pub(crate) const PRODUCER: usize = 256 << 20;
/// Twice librdkafka's own queue.
pub(crate) const CONSUMER: usize = 128 << 20;
pub(crate) const COPY: usize = 256 << 20;
/// For a copy's inline records that the target has yet to acknowledge. Each is held three times: as it was fetched, as
/// it is sent, and by librdkafka.
pub(crate) const COPY_UNACKNOWLEDGED: usize = 32 << 20;
/// For each stage of the gateway that waits only for sockets. It holds a few dozen ordinary frames.
#[cfg(feature = "_gateway")]
pub(crate) const GATEWAY_PASSING: usize = 48 << 20;
/// For each stage of the gateway that waits for the store. It holds the largest request.
#[cfg(feature = "_gateway")]
pub(crate) const GATEWAY_WAITING: usize = 128 << 20;
/// For each direction of one connection to the gateway. It holds the longest SASL token.
#[cfg(feature = "_gateway")]
pub(crate) const GATEWAY_CONNECTION: usize = 64 << 10;

/// Returns the first charge for a download whose size is unknown. It lets a full set of them start.
pub(crate) fn for_unknown_size(budget: usize, concurrency: usize) -> usize {
    budget / concurrency
}

/// Returns the charge for passing a payload from one store to another. A small one is held twice. Of a large one, only
/// the ranges and parts in flight are.
pub(crate) fn for_copy(size: Option<u64>) -> usize {
    size.unwrap_or(16 << 20).saturating_mul(2).min(96 << 20) as usize
}
