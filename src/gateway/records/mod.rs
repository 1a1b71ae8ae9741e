//! Kafka's record batches: finding the records in one, and making one with other records. It does no I/O.

mod aborted;
mod batch;
mod codec;
mod record;

pub(super) use aborted::Aborted;
pub(super) use batch::{Batch, HEADER_LEN, batches};
pub(super) use codec::Codec;
pub(super) use record::{Record, records};
