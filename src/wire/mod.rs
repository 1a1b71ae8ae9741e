//! What is written to Kafka and to a store: the reference, its marker, record sizes and names. It does no I/O.
//!
//! `docs/format.md` specifies them.

mod checksum;
mod json;
pub(crate) mod marker;
pub(crate) mod names;
mod reference;
pub(crate) mod search;
pub(crate) mod sizes;
#[cfg(any(feature = "bakdata", feature = "_gateway"))]
pub(crate) mod xerial;

pub use checksum::ChecksumAlgorithm;
pub(crate) use checksum::{Checksum, Hasher};
#[cfg(feature = "_gateway")]
pub(crate) use json::may_hold_reference;
#[cfg(feature = "bakdata")]
pub(crate) use json::parse_uri;
pub(crate) use json::{Likeness, MAX_LEN as MAX_REFERENCE_LEN, likeness, uri_fast_path, uri_of_any_version};
pub(crate) use reference::Encoding;
pub use reference::Reference;

/// The `client.software.name` of the clients that must see references, such as those of `gc`. A gateway resolves nothing
/// for them, or they would take every object for garbage.
pub const TOOL_SOFTWARE_NAME: &str = "claim-check-tool";
