//! Raising a topic's limit.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::servers::{Servers, TOPIC_LIMIT};
use super::size::Size;
use crate::kafka::admin::Override;
use crate::kafka::cluster::TIMEOUT;
use crate::{Cluster, Error, ErrorKind, Result};

const BROKERS_DEFAULT: i32 = -1;

/// Kafka's default `max.message.bytes`. A topic created with less would reject an ordinary producer's batches.
const KAFKAS_DEFAULT_LIMIT: usize = 1_048_588;

/// Sets a topic's `max.message.bytes` so that it accepts records of some size.
///
/// It never lowers the limit, and changes no other setting. Kafka has no conditional update, so if two raises run at
/// the same time, the later one wins.
///
/// ```no_run
/// use kafka_claim_check::limits::Raise;
///
/// # async fn example(cluster: kafka_claim_check::Cluster) -> kafka_claim_check::Result<()> {
/// let raised = Raise::new("images", 5_000_000).create(true).run(&cluster).await?;
/// println!("max.message.bytes is now {}", raised.after);
/// # Ok(()) }
/// ```
#[derive(Debug, Clone)]
#[must_use]
pub struct Raise {
    topic: String,
    size: usize,
    create: bool,
    partitions: i32,
    replication_factor: i32,
    dry_run: bool,
}

/// What a [`Raise`] did or, in a dry run, would do.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct Raised {
    /// The previous limit, or `None` if the topic did not exist.
    pub before: Option<usize>,
    /// The new limit. It equals the previous one if that was high enough.
    pub after: usize,
}

impl Raise {
    /// Creates a raise for values of `size` bytes. The limit will be 16 KiB higher, for the framing, key and headers.
    pub fn new(topic: impl Into<String>, size: usize) -> Self {
        let partitions = BROKERS_DEFAULT;
        let replication_factor = BROKERS_DEFAULT;
        Self { topic: topic.into(), size, create: false, partitions, replication_factor, dry_run: false }
    }

    /// Creates the topic if it does not exist. Off by default.
    pub fn create(self, create: bool) -> Self {
        Self { create, ..self }
    }

    /// Sets the number of partitions of a created topic. The default is the brokers' default.
    pub fn partitions(self, partitions: i32) -> Self {
        Self { partitions, ..self }
    }

    /// Sets the replication factor of a created topic. The default is the brokers' default.
    pub fn replication_factor(self, replication_factor: i32) -> Self {
        Self { replication_factor, ..self }
    }

    /// Asks the cluster to validate the change without making it. Off by default.
    pub fn dry_run(self, dry_run: bool) -> Self {
        Self { dry_run, ..self }
    }

    /// Makes the change, and reads it back.
    ///
    /// # Errors
    ///
    /// - [`Denied`](ErrorKind::Denied) without the right to read and change the topic's settings, or to create it.
    /// - [`InvalidInput`](ErrorKind::InvalidInput) for a size of about 1 GB or more.
    /// - [`Kafka`](ErrorKind::Kafka) with the broker's reason, if it refuses.
    /// - Those of [`Cluster::partitions`].
    ///
    /// # Cancel safety
    ///
    /// If it is cancelled or fails as [`Unavailable`](ErrorKind::Unavailable), the change may still be made. It is
    /// safe to run again.
    pub async fn run(&self, cluster: &Cluster) -> Result<Raised> {
        let needed = Size::new(self.size).limit()?;
        let raised = match Servers::read(cluster, &self.topic).await {
            Ok(servers) => {
                let (lowest, highest) = servers.limits()?;
                if lowest >= needed {
                    return Ok(Raised { before: Some(lowest), after: lowest });
                }
                let after = needed.max(highest);
                cluster.set(self.change(after)).await?;
                Raised { before: Some(lowest), after }
            }
            Err(error) if error.kind() == ErrorKind::Missing && self.create => {
                let after = needed.max(KAFKAS_DEFAULT_LIMIT);
                cluster.create_topic(self.change(after), self.partitions, self.replication_factor).await?;
                Raised { before: None, after }
            }
            Err(error) => return Err(error),
        };
        if self.dry_run {
            Ok(raised)
        } else {
            Ok(Raised { after: self.read_back(cluster, raised.after).await?, ..raised })
        }
    }

    fn change(&self, limit: usize) -> Override {
        Override { topic: self.topic.clone(), name: TOPIC_LIMIT, value: limit.to_string(), validate_only: self.dry_run }
    }

    /// Waits until the brokers report the new limit. The controller responds before they have applied it.
    async fn read_back(&self, cluster: &Cluster, expected: usize) -> Result<usize> {
        let deadline = Instant::now() + TIMEOUT;
        loop {
            let shown = Servers::read(cluster, &self.topic).await.and_then(|servers| servers.limit);
            let error = match shown.map(|limit| limit.value) {
                Ok(limit) if limit >= expected => return Ok(limit),
                Ok(limit) => Error::new(ErrorKind::Unavailable, format!("it is still {limit}")),
                Err(error) => error,
            };
            if Instant::now() >= deadline {
                let topic = &self.topic;
                return Err(
                    error.context(format!("{TOPIC_LIMIT}={expected} was accepted for {topic}, but does not show"))
                );
            }
            sleep(Duration::from_millis(50)).await;
        }
    }
}
