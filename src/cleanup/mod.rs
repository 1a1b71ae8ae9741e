//! Cleanup that follows the log: an object is deleted only once Kafka holds no reference to it.
//!
//! [`Gc`] deletes the objects that a topic no longer needs, and [`Verify`] finds the records whose objects are lost.
//! `docs/cleanup.md` in the repository explains the deletion rule and its limits.
//!
//! ```no_run
//! use kafka_claim_check::cleanup::{Gc, Verify};
//! use kafka_claim_check::{Cluster, PayloadStore};
//!
//! # async fn example(config: kafka_claim_check::rdkafka::ClientConfig) -> kafka_claim_check::Result<()> {
//! let (cluster, store) = (Cluster::connect(&config).await?, PayloadStore::from_url("s3://bucket/prefix")?);
//!
//! let collected = Gc::new("videos").delete(true).run(&cluster, &store).await?;
//! println!("freed {} bytes", collected.garbage.bytes);
//!
//! for fault in Verify::new("videos").run(&cluster, &store).await?.faults {
//!     println!("partition {}, offset {}: {}", fault.partition, fault.offset, fault.error);
//! }
//!
//! let report = Gc::all_topics().delete(true).run_each(&cluster, &store).await?;
//! for (topic, outcome) in report.topics {
//!     match outcome {
//!         Ok(collected) => println!("{topic}: freed {} bytes", collected.garbage.bytes),
//!         Err(cause) => println!("{topic}: {cause}"),
//!     }
//! }
//! # Ok(()) }
//! ```

mod cluster_scan;
mod collected;
mod folder;
mod gc;
mod malformed;
mod mark;
#[cfg(test)]
mod model;
mod owner;
mod progress;
mod references;
mod rule;
mod run;
mod sweep;
mod topics;
mod verify;

pub use collected::{Collected, Tally};
pub use gc::Gc;
pub use progress::Progress;
pub(crate) use progress::ProgressCallback;
#[cfg(fuzzing)]
pub use references::fuzz_scan;
pub use topics::Report;
pub(crate) use topics::topics_with_folders;
pub use verify::{Fault, Verified, Verify};
