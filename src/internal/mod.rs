//! What the command and the bindings share with the crate. It promises nothing, and changes without notice.
#![allow(clippy::missing_errors_doc, reason = "each function only passes a call on")]

#[cfg(feature = "_bindings")]
mod log;
#[cfg(any(feature = "_bindings", feature = "cli"))]
pub mod prometheus;

use std::io;
use std::time::Duration;

use rdkafka::client::Client;
use rdkafka::consumer::ConsumerContext;
use rdkafka::error::KafkaError;

pub use crate::claim::{Purpose, Reservation, Resolution, Resolver, Route, Uploaded, Uploader};
#[cfg(feature = "_gateway")]
pub use crate::gateway::{Address, Gateway, GatewayOptions, rustls};
pub use crate::kafka::adapter::is_marked;
pub use crate::kafka::session::{member_id, set_token};
pub use crate::limits::snippets::behind_gateway as snippets_behind_gateway;
pub use crate::operator::selection::Selection;
pub use crate::scan::{RecordSource, UntilEnd};
pub use crate::wire::TOOL_SOFTWARE_NAME;
#[cfg(feature = "_bindings")]
pub use log::{LogQueue, send_log_to};

use crate::claim::{Policy, RecordSizes, reference_in};
use crate::store::options;
use crate::wire::{MAX_REFERENCE_LEN, likeness};
use crate::{ClaimCheckConsumer, Error, ErrorKind, PayloadStore, PayloadStoreBuilder, Result};

/// Returns the names of the store's own options.
pub fn option_names() -> impl Iterator<Item = &'static str> {
    options::OPTIONS.into_iter().map(|(name, _)| name)
}

/// Returns a builder with the same options for another store.
pub fn builder_like(builder: &PayloadStoreBuilder, url: &str) -> PayloadStoreBuilder {
    builder.for_url(url)
}

pub fn parse_size(text: &str) -> Result<usize> {
    options::size(text).map_err(Error::invalid)
}

pub fn parse_duration(text: &str) -> Result<Duration> {
    options::duration(text).map_err(Error::invalid)
}

/// Returns the threshold for `check_in` beside a client that takes records of up to `limit` bytes.
pub fn threshold_within(limit: usize) -> usize {
    Policy::threshold_within(limit)
}

/// Returns whether the bytes of a value of this length matter to the next two functions. Copying them may be costly.
pub fn could_be_reference(len: usize) -> bool {
    len <= MAX_REFERENCE_LEN
}

/// Returns whether a reader with this `resolve_unmarked` takes a value without the marker for a reference.
pub fn is_unmarked_reference(value: &[u8], resolve_unmarked: Option<bool>) -> bool {
    !matches!(reference_in(Some(value), false, resolve_unmarked), Ok(None))
}

/// Decides what a writer without a client's limit does with a value of `len` bytes, in a record with `rest` more.
/// `value` may be empty if it [could not be a reference](could_be_reference).
pub fn route(threshold: usize, (value, len): (&[u8], usize), rest: usize, is_marked: bool) -> Result<Route> {
    let sizes = RecordSizes { topic: "", key: 0, headers: rest };
    Policy::without_client(threshold).route_measured(sizes, (likeness(value), len), is_marked, || Ok(0))
}

/// Returns how long a new link will work, if that is known.
pub fn link_lifetime(store: &PayloadStore, link: &str, expires: Duration) -> Option<Duration> {
    store.lifetime_of(link, expires)
}

/// Lends a consumer's Kafka client, for questions that change neither its position nor its assignment.
pub fn with_client<C: ConsumerContext, M, T>(
    consumer: &ClaimCheckConsumer<C, M>,
    ask: impl FnOnce(&Client<C>) -> T,
) -> Result<T> {
    consumer.with_client("", |client| Ok(ask(rdkafka::consumer::Consumer::client(client))))
}

pub fn error(kind: ErrorKind, message: impl Into<String>) -> Error {
    Error::new(kind, message)
}

pub fn kafka_error(what: &str, cause: KafkaError) -> Error {
    Error::kafka(what, cause)
}

/// Returns the error that a payload's reader has wrapped, or else an `Io` error.
pub fn from_io_error(error: io::Error) -> Error {
    Error::from_io(error)
}

/// Converts the error from creating a Kafka client, without the value of the property that it names.
pub fn rejected_property(error: KafkaError) -> Error {
    crate::kafka::config::rejected(error)
}
