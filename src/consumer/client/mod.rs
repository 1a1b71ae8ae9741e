//! The consumer's side towards the Kafka client and the store. It carries out what the buffer decides.

mod download;
pub(super) mod driver;
#[cfg(feature = "metrics")]
pub(super) mod gauges;
pub(super) mod lookup;
pub(super) mod pending;
pub(super) mod receive;
pub(super) mod shared;
mod start;
mod topic_ids;
mod turns;
