//! The integration tests, in one binary so that they link once.
//!
//! Tests that need a server are ignored: run `scripts/services up`, then pass `--include-ignored`.

#[cfg(feature = "bakdata")]
mod bakdata;
mod check_in;
mod cleanup;
#[cfg(feature = "cli")]
mod cli;
mod conformance;
mod consumer;
mod copy;
#[cfg(all(feature = "zstd", feature = "encryption"))]
mod encodings;
mod format;
#[cfg(feature = "cli")]
mod gateway;
mod golden;
mod groups;
#[cfg(feature = "hdfs")]
mod hdfs;
#[cfg(feature = "s3")]
mod http;
mod lazy;
mod librdkafka;
mod limits;
mod mounts;
#[cfg(feature = "hdfs")]
mod namenode;
#[cfg(feature = "metrics")]
mod observability;
mod options;
#[cfg(all(feature = "bakdata", feature = "s3"))]
#[path = "../common/peer.rs"]
mod peer;
mod producer;
#[cfg(feature = "cli")]
#[allow(dead_code, reason = "the campaign spoils responses in more ways")]
#[path = "../common/relay.rs"]
mod relay;
mod resolver;
mod sources;
mod store;
mod streams;
mod support;
mod threads;
mod transactions;
