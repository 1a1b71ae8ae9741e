//! The few parts of Kafka's protocol that the gateway reads. It does no I/O.
//!
//! A frame is never encoded anew. A parser notes the byte ranges of interest, and a [`Splice`] replaces them, so fields
//! that are unknown here survive. No parser allocates by a count that it has read.

pub(super) mod api;
pub(super) mod api_versions;
mod decoder;
mod encoder;
pub(super) mod endpoints;
pub(super) mod fetch;
pub(super) mod metadata;
pub(super) mod produce;
mod rope;

pub(super) use decoder::{Decoder, Field, malformed};
pub(super) use encoder::Encoder;
pub(super) use rope::{Rope, Splice};

/// The error codes that the gateway gives or looks for.
pub(super) mod code {
    pub(crate) const NONE: i16 = 0;
    pub(crate) const MESSAGE_TOO_LARGE: i16 = 10;
    pub(crate) const NOT_ENOUGH_REPLICAS: i16 = 19;
    pub(crate) const TOPIC_AUTHORIZATION_FAILED: i16 = 29;
    pub(crate) const UNSUPPORTED_VERSION: i16 = 35;
    pub(crate) const FETCH_SESSION_ID_NOT_FOUND: i16 = 70;
    pub(crate) const INVALID_RECORD: i16 = 87;
    pub(crate) const RESOURCE_NOT_FOUND: i16 = 91;
}
