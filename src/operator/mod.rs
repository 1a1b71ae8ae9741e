//! Tools for operators: find why a consumer group is stuck, erase a payload, copy a topic, or share a payload by URL.
//!
//! The `claim-check` command offers the same tools. See `docs/operations.md` in the repository.
//!
//! ```no_run
//! use kafka_claim_check::operator::{self, Erase};
//! use kafka_claim_check::{Cluster, PayloadStore};
//!
//! # async fn example(cluster: Cluster, store: PayloadStore) -> kafka_claim_check::Result<()> {
//! for partition in operator::status(&cluster, &store, "videos", "viewers").await? {
//!     if let (Some(offset), Some(error)) = (partition.waits_at, partition.error) {
//!         println!("partition {} is stuck at offset {offset}: {error}", partition.partition);
//!     }
//! }
//! let erased = Erase::key("videos", "user-7").delete(true).run(&cluster, &store).await?;
//! assert!(erased.records.iter().all(|record| record.refusal.is_none()));
//! # Ok(()) }
//! ```

mod copy;
mod erase;
mod record;
pub(crate) mod selection;
mod sink;
mod start;
mod status;
mod transfer;

use std::time::Duration;

pub use copy::{Copied, CopyTopic};
pub use erase::{Erase, Erased, ErasedRecord};
pub use start::Start;
pub use status::{PartitionStatus, status};

use crate::{Cluster, Error, PayloadStore, Result};

/// Returns a [presigned URL](PayloadStore::link) for the payload of the record at this partition and offset.
///
/// # Errors
///
/// - [`Missing`](crate::ErrorKind::Missing) if there is no such record.
/// - [`InvalidInput`](crate::ErrorKind::InvalidInput) if the record is inline or a tombstone, and
///   [`Malformed`](crate::ErrorKind::Malformed) if its reference cannot be parsed.
/// - [`Denied`](crate::ErrorKind::Denied), [`Unavailable`](crate::ErrorKind::Unavailable) or
///   [`Kafka`](crate::ErrorKind::Kafka) if the topic cannot be read.
/// - The errors of [`PayloadStore::link`].
pub async fn link(
    cluster: &Cluster,
    store: &PayloadStore,
    topic: &str,
    partition: i32,
    offset: i64,
    expires: Duration,
) -> Result<String> {
    let record = record::record_at(cluster, topic, partition, offset).await?;
    let reference = store.reference_of(&record)?;
    let is_inline = || Error::invalid(format!("{topic} [{partition}] at offset {offset} has no payload in the store"));
    store.link(&reference.ok_or_else(is_inline)?, expires).await
}
