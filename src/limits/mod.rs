//! Checks whether Kafka's own size limits let a record travel inline, and raises them.
//!
//! Up to about 10 MB, raising the limits is a fair alternative to a claim check. It takes matching settings on the
//! topic, the brokers, the producer and the consumer.
//!
//! ```no_run
//! use kafka_claim_check::Cluster;
//! use kafka_claim_check::limits::{self, Check, Raise, Verdict};
//!
//! # async fn example(mut config: kafka_claim_check::rdkafka::ClientConfig) -> kafka_claim_check::Result<()> {
//! let size = 5_000_000;
//! let cluster = Cluster::connect(&config).await?;
//! Raise::new("images", size).run(&cluster).await?;
//! limits::size_producer(&mut config, size)?;
//!
//! let report = Check::new("images", size).producer(&config).run(&cluster).await?;
//! assert_eq!(report.verdict(), Verdict::Fine);
//! # Ok(()) }
//! ```
//!
//! A size here is the uncompressed size of the record's value. For a record with a key and headers, add their lengths,
//! plus 10 bytes for each. Every limit that this module sets or advises has a margin of 16 KiB.

mod check;
mod clients;
mod judge;
mod raise;
mod report;
mod servers;
mod size;
pub(crate) mod snippets;

pub use check::{Check, largest_threshold};
pub use clients::{size_consumer, size_producer};
pub use raise::{Raise, Raised};
pub use report::{Finding, Report, Scope, Snippet, Source, Verdict};
