//! Read-only checks of a topic's limits.

use std::fmt;

use rdkafka::ClientConfig;

use super::clients::{Consumer, Producer};
use super::judge::judge;
use super::report::Report;
use super::servers::Servers;
use super::size::Size;
use super::snippets::snippets;
use crate::{Cluster, Result};

/// Above this, each record in flight costs brokers and clients too much memory and holds up its partition too long.
const INLINE_AT_MOST: usize = 10 << 20;

const USUAL_KEY_AND_HEADERS: usize = 1 << 10;

/// Checks whether a record of some size can travel inline through a topic.
///
/// ```no_run
/// use kafka_claim_check::limits::Check;
///
/// # async fn example(cluster: kafka_claim_check::Cluster) -> kafka_claim_check::Result<()> {
/// let report = Check::new("images", 5_000_000).run(&cluster).await?;
/// for fix in report.findings.iter().filter_map(|finding| finding.fix.as_ref()) {
///     println!("{fix}");
/// }
/// # Ok(()) }
/// ```
#[derive(Clone)]
#[must_use]
pub struct Check {
    topic: String,
    size: usize,
    producer: ClientConfig,
    consumer: ClientConfig,
}

impl Check {
    /// Creates a check for a value of `size` bytes, with a producer and a consumer that have librdkafka's defaults.
    pub fn new(topic: impl Into<String>, size: usize) -> Self {
        Self { topic: topic.into(), size, producer: ClientConfig::new(), consumer: ClientConfig::new() }
    }

    /// Checks a producer with these properties instead of the defaults.
    pub fn producer(self, config: &ClientConfig) -> Self {
        Self { producer: config.clone(), ..self }
    }

    /// Checks a consumer with these properties instead of the defaults.
    pub fn consumer(self, config: &ClientConfig) -> Self {
        Self { consumer: config.clone(), ..self }
    }

    /// Reads the cluster's settings and checks them. A setting that cannot be read is a finding, not an error.
    ///
    /// # Errors
    ///
    /// [`InvalidInput`](crate::ErrorKind::InvalidInput) for a client property that librdkafka refuses, and those of
    /// [`Cluster::partitions`].
    pub async fn run(&self, cluster: &Cluster) -> Result<Report> {
        let producer = Producer::read(&self.producer)?;
        let consumer = Consumer::read(&self.consumer)?;
        let servers = Servers::read(cluster, &self.topic).await.map_err(|error| error.context("could not check"))?;
        let size = Size::new(self.size);
        let highest = servers.limits().map_or(0, |(_, highest)| highest);
        let snippets = size.limit().map(|limit| snippets(cluster.brokers(), &self.topic, limit, limit.max(highest)));
        Ok(Report {
            findings: judge(size, &producer, &servers, &consumer),
            threshold: servers.threshold(USUAL_KEY_AND_HEADERS).ok(),
            claim_check_advised: self.size > INLINE_AT_MOST,
            snippets: snippets.unwrap_or_default(),
        })
    }
}

/// Leaves out the client properties, which may hold secrets.
impl fmt::Debug for Check {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Check").field("topic", &self.topic).field("size", &self.size).finish_non_exhaustive()
    }
}

/// Returns the largest claim-check threshold that a topic accepts, for records with at most `key_and_headers` bytes of
/// key and headers.
///
/// The brokers' own settings count too, where this user may read them.
///
/// # Errors
///
/// [`Denied`](crate::ErrorKind::Denied) if the topic's settings may not be read, and those of [`Cluster::partitions`].
pub async fn largest_threshold(cluster: &Cluster, topic: &str, key_and_headers: usize) -> Result<usize> {
    Servers::read(cluster, topic).await?.threshold(key_and_headers)
}
