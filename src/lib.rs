#![doc = manual::readme_links!()]
#![doc = include_str!("../README.md")]
#![deny(unsafe_code)]
#![warn(missing_docs, missing_debug_implementations)]

#[cfg(feature = "bakdata")]
mod bakdata;
mod budget;
pub mod cleanup;
mod consumer;
mod error;
mod format;
mod kafka;
pub mod limits;
mod manual;
pub mod operator;
mod producer;
mod reference;
mod store;
mod task;
mod telemetry;

#[cfg(feature = "bakdata")]
pub use bakdata::Bakdata;
#[cfg(all(fuzzing, feature = "bakdata"))]
pub use bakdata::fuzz as fuzz_bakdata;
#[cfg(fuzzing)]
pub use cleanup::fuzz_naming;
pub use consumer::{
    Ack, AnyMessage, ClaimCheckConsumer, ClaimCheckMessage, ConsumerBuilder, Envelope, LazyConsumer, LazyMessage,
    PartitionHealth, PartitionState, RecvError,
};
pub use error::{Error, ErrorKind, Result};
pub use kafka::cluster::Cluster;
pub use producer::{ClaimCheckProducer, DeliveryFuture, ProducerBuilder, SendError, SendOrder};
pub use reference::{ChecksumAlgorithm, Reference};
pub use store::{Payload, PayloadReader, PayloadStore, PayloadStoreBuilder, RecordBody};
pub use {bytes, object_store, rdkafka};

/// Property tests are seeded, so that a failure repeats.
#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    use proptest::test_runner::{Config, RngSeed};
    Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}
