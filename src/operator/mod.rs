//! An operator's jobs: finding why a group is stuck, erasing a payload, and moving a topic.
//!
//! `docs/runbooks.md` has the same as commands.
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
mod read;
mod start;
mod status;
mod transfer;

use std::time::Duration;

use rdkafka::Message;

pub use copy::{Copied, CopyTopic};
pub use erase::{Erase, Erased, ErasedRecord};
pub use start::Start;
pub use status::{PartitionStatus, status};

use crate::kafka::adapter::is_marked;
use crate::{Cluster, Error, PayloadStore, Result};

/// A [presigned URL](PayloadStore::link) for the payload of the record at this position.
///
/// # Errors
///
/// As [`PayloadStore::link`]. [`Missing`](crate::ErrorKind::Missing) if there is no such record, and
/// [`InvalidInput`](crate::ErrorKind::InvalidInput) if it is inline or a tombstone.
pub async fn link(
    cluster: &Cluster,
    store: &PayloadStore,
    topic: &str,
    (partition, offset): (i32, i64),
    expires: Duration,
) -> Result<String> {
    let record = read::record_at(cluster, topic, partition, offset).await?;
    let reference = store.reference_in(record.payload(), is_marked(record.headers()))?;
    let is_inline = || Error::invalid(format!("{topic} [{partition}] at offset {offset} has no payload in the store"));
    store.link(&reference.ok_or_else(is_inline)?, expires).await
}
