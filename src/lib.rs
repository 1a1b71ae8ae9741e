//! Send payloads of any size through Kafka.
#![deny(unsafe_code)]
#![warn(missing_docs, missing_debug_implementations)]

mod error;
mod kafka;
mod task;

pub use error::{Error, ErrorKind, Result};
pub use {bytes, object_store, rdkafka};
