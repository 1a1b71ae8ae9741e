//! The rules for one record, with no Kafka client: what it is, whether to offload it, and what memory it may take.
//!
//! Every writer asks [`Policy::route`], and every reader asks [`reference_in`]. Nothing else decides either.

mod batch;
mod body;
pub(crate) mod budget;
mod check_in;
mod classify;
mod download;
mod format;
mod headers;
mod policy;
mod resolver;
mod uploader;

pub use body::RecordBody;
pub(crate) use classify::reference_in;
pub(crate) use download::{Claim, Downloaded};
#[cfg(feature = "bakdata")]
pub(crate) use download::{Decoder, Field, Stored};
#[cfg(feature = "bakdata")]
pub(crate) use format::Wrapped;
pub(crate) use format::{Format, Native};
pub(crate) use headers::RecordHeaders;
pub use policy::Route;
pub(crate) use policy::{DEFAULT_CHECK_IN_THRESHOLD, Policy, RecordSizes, Thresholds};
pub use resolver::{Resolution, Resolver};
pub use uploader::{Purpose, Reservation, Uploaded, Uploader};
