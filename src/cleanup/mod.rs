//! Cleanup that follows the log: an object is deleted only once Kafka holds no reference to it.
//!
//! [`Gc`] deletes the objects that a topic no longer needs, and [`Verify`] finds the records whose objects are lost.
//! `docs/cleanup.md` has the rule and its limits.
//!
//! ```no_run
//! use kafka_claim_check::cleanup::{Gc, Verify};
//! use kafka_claim_check::{Cluster, PayloadStore};
//!
//! # async fn example(config: kafka_claim_check::rdkafka::ClientConfig) -> kafka_claim_check::Result<()> {
//! let (cluster, store) = (Cluster::connect(&config).await?, PayloadStore::from_url("s3://bucket/prefix")?);
//!
//! let collected = Gc::new("videos").also_scan(r"^videos\.(retry|dlq)$").delete(true).run(&cluster, &store).await?;
//! println!("freed {} bytes", collected.garbage.bytes);
//!
//! for fault in Verify::new("videos").run(&cluster, &store).await?.faults {
//!     println!("partition {}, offset {}: {}", fault.partition, fault.offset, fault.error);
//! }
//! # Ok(()) }
//! ```

mod cursor;
mod disk;
mod folder;
mod gc;
mod mark;
mod naming;
mod owner;
mod progress;
mod rule;
mod scanner;
mod sweep;
mod verify;

pub use gc::Gc;
pub use progress::Progress;
pub use sweep::{Collected, Tally};
pub use verify::{Fault, Verified, Verify};
