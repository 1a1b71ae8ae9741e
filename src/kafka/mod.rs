//! What rdkafka's safe API lacks. Every `unsafe` block of the crate is in this module.
#![allow(unsafe_code)]

pub(crate) mod adapter;
pub(crate) mod admin;
pub(crate) mod cluster;
pub(crate) mod config;
pub(crate) mod context;
pub(crate) mod headers;
pub(crate) mod log;
mod native;
pub(crate) mod offsets;
pub(crate) mod properties;
pub(crate) mod session;
pub(crate) mod stream;
pub(crate) mod topics;
