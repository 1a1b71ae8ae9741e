#![doc = manual::readme_links!()]
#![doc = include_str!("../README.md")]
#![deny(unsafe_code)]
#![warn(missing_docs, missing_debug_implementations)]

mod backend;
#[cfg(feature = "bakdata")]
mod bakdata;
mod claim;
pub mod cleanup;
mod consumer;
mod error;
#[cfg(feature = "_gateway")]
mod gateway;
#[doc(hidden)]
#[allow(missing_docs)]
pub mod internal;
mod kafka;
pub mod limits;
mod manual;
pub mod operator;
mod producer;
mod scan;
mod store;
mod task;
mod telemetry;
mod transfer;
mod wire;

#[cfg(feature = "bakdata")]
pub use bakdata::Bakdata;
#[cfg(all(fuzzing, feature = "bakdata"))]
pub use bakdata::fuzz as fuzz_bakdata;
pub use claim::RecordBody;
#[cfg(fuzzing)]
pub use cleanup::fuzz_scan;
pub use consumer::{
    Ack, AnyMessage, ClaimCheckConsumer, ClaimCheckMessage, ConsumerBuilder, Envelope, LazyConsumer, LazyMessage,
    PartitionHealth, PartitionState, RecvError,
};
pub use error::{Error, ErrorKind, Result};
#[cfg(all(fuzzing, feature = "_gateway"))]
pub use gateway::invariants::{check_batches as fuzz_batches, check_frame as fuzz_frame};
pub use kafka::cluster::Cluster;
pub use producer::{ClaimCheckProducer, DeliveryFuture, ProducerBuilder, SendError, SendOrder};
pub use store::{PayloadStore, PayloadStoreBuilder};
pub use transfer::{Payload, PayloadReader};
pub use wire::{ChecksumAlgorithm, Reference};
pub use {bytes, object_store, rdkafka};

/// Property tests are seeded, so that a failure repeats.
#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    use proptest::test_runner::{Config, RngSeed};
    Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}
