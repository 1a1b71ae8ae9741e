//! Reads a log to its end. `gc`, `verify`, the operator's commands and the consumer's lookups all do it here.
//!
//! There is one rule for where a log ends, in `cursor`: at the end offset that the leader gives when it is asked. A
//! partition EOF alone proves nothing, because a new leader can report one too early.

mod client;
mod consumer;
mod cursor;
mod log;
mod ranges;
mod scanner;
mod until_end;

pub(crate) use client::{Client, cancelled};
pub(crate) use log::{Catalog, Log, Position};
#[cfg(test)]
pub(crate) use log::{Event, Span};
pub(crate) use ranges::{COMMITTED, OffsetRanges, RangeReader, with_reader};
#[cfg(test)]
pub(crate) use scanner::STALL_TIMEOUT;
pub(crate) use scanner::Scanner;
pub(crate) use until_end::Goal;
pub use until_end::{RecordSource, UntilEnd};
