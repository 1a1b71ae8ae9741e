//! The object_store clients: their URLs, credentials and HTTP, their errors, and their timeouts and retries.

mod address;
#[cfg(any(feature = "s3", feature = "azure", feature = "gcs"))]
mod cloud;
mod connect;
mod error_response;
mod failure;
mod filesystem;
#[cfg(feature = "hdfs")]
mod hdfs;
mod retry;
mod revealed;

pub(crate) use address::Address;
pub(crate) use connect::{BackendOptions, Clients, Signer, address, connect};
pub(crate) use failure::{describe, is_archived};
pub(crate) use retry::Timeouts;
pub(crate) use revealed::Revealed;
