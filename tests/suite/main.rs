//! The integration tests, in one binary so that they link once.
//!
//! Tests that need a server are ignored: run `scripts/services up`, then pass `--include-ignored`.

mod conformance;
mod consumer;
mod format;
mod groups;
#[cfg(feature = "s3")]
mod http;
mod lazy;
mod producer;
mod store;
mod streams;
mod support;
mod transactions;
