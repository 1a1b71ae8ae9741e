//! The Kafka clients of a scan.

use std::thread::sleep;
use std::time::{Duration, Instant};

use rdkafka::consumer::Consumer;
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode as Code};
use rdkafka::message::BorrowedMessage;
use rdkafka::{ClientConfig, Offset};
use tokio_util::sync::{CancellationToken, DropGuard};

use super::consumer::{self, ScanConsumer, is_harmless};
use super::log::{Catalog, Event, Log, Position, Span};
use super::scanner::STALL_TIMEOUT;
use crate::kafka::cluster::TIMEOUT;
use crate::kafka::context::SharedContext;
use crate::kafka::topics::Description;
use crate::{Cluster, Error, ErrorKind, Result};

const TICK: Duration = Duration::from_millis(100);
/// How long a new topic may take to reach every broker.
const PROPAGATION: Duration = Duration::from_secs(2);
const PROBE_TICK: Duration = Duration::from_micros(200);
const PROBE_TIMEOUT: Duration = Duration::from_secs(2);

/// The probe fetches one batch at a time, and only near the end of a log.
const PROBE_SETTINGS: [(&str, &str); 3] =
    [("max.partition.fetch.bytes", "1"), ("queued.min.messages", "1"), ("fetch.wait.max.ms", "1")];

/// `C` is a [`Cluster`] if the scan has to find its topics, and `()` if it is given their offsets.
pub(crate) struct Client<C = Cluster> {
    catalog: C,
    reader: ScanConsumer,
    /// Probes for transaction markers. It also queries offsets, because on the reader's connections those requests
    /// would queue behind a fetch that is waiting for records.
    probe: ScanConsumer,
    cancelled: CancellationToken,
}

impl Client {
    /// Creates the clients. Once the guard is dropped, their blocking calls fail with [`cancelled`].
    pub(crate) fn new(cluster: &Cluster) -> Result<(Self, DropGuard)> {
        let token = CancellationToken::new();
        Ok((Self::create(cluster.clone(), cluster.client_setup(), &[], token.clone())?, token.drop_guard()))
    }
}

impl Catalog for Client {
    fn topic_names(&self) -> Result<Vec<String>> {
        self.catalog.topic_names()
    }

    fn describe(&self, topics: &[String]) -> Result<Vec<Result<Description>>> {
        self.check_cancelled()?;
        self.catalog.describe(topics)
    }
}

impl<C> Log for Client<C> {
    type Record<'a>
        = BorrowedMessage<'a>
    where
        C: 'a;

    fn spans(&self, topics: &[(&str, Vec<i32>)]) -> Vec<Result<Vec<Span>>> {
        let began = Instant::now();
        // One bad partition fails the whole request. Asking for each topic separately shows which one it is.
        match (topics.len() > 1).then(|| self.ask_for_spans(topics)) {
            Some(Ok(spans)) => {
                let mut spans = spans.into_iter();
                topics.iter().map(|(_, partitions)| Ok(spans.by_ref().take(partitions.len()).collect())).collect()
            }
            _ => topics.iter().map(|topic| self.await_spans(topic, began)).collect(),
        }
    }

    fn assign(&self, from: &[Position]) -> Result<()> {
        assign(&self.reader, from).map_err(failed)
    }

    fn unassign(&self) -> Result<()> {
        self.reader.unassign().map_err(failed)
    }

    fn poll(&self) -> Result<Event<BorrowedMessage<'_>>> {
        self.check_cancelled()?;
        match self.reader.poll(TICK) {
            Some(Ok(record)) => Ok(Event::Record(record)),
            Some(Err(KafkaError::PartitionEOF(partition))) => Ok(Event::PartitionEof(partition)),
            Some(Err(KafkaError::MessageConsumption(Code::AutoOffsetReset | Code::LogTruncation))) => {
                Ok(Event::OutOfRange)
            }
            Some(Err(error)) if !is_harmless(&error) => Err(failed(error)),
            Some(Err(_)) | None => Ok(Event::Idle),
        }
    }

    /// librdkafka does not deliver a marker, but advances the position to just past it. An empty offset does not
    /// advance the position.
    fn is_transaction_marker(&self, at: &Position) -> bool {
        let is_just_past = || {
            let positions = self.probe.position().unwrap_or_default();
            positions.elements().first().is_some_and(|position| position.offset() == Offset::Offset(at.offset + 1))
        };
        let watch = || {
            let began = Instant::now();
            while began.elapsed() < PROBE_TIMEOUT && !self.cancelled.is_cancelled() {
                // A blocking poll would continue past the marker to the next record.
                sleep(PROBE_TICK);
                match self.probe.poll(Duration::ZERO) {
                    None if is_just_past() => return true,
                    None => {}
                    Some(Err(error)) if is_harmless(&error) => {}
                    Some(_) => break,
                }
            }
            false
        };
        // Before the first poll, the position can only be left over from an earlier probe.
        let is_marker = assign(&self.probe, std::slice::from_ref(at)).is_ok() && !is_just_past() && watch();
        self.probe.unassign().is_ok() && is_marker
    }

    fn now(&self) -> Instant {
        Instant::now()
    }
}

impl<C> Client<C> {
    /// `settings` override the properties of both consumers.
    pub(super) fn create(
        catalog: C,
        (config, context): (ClientConfig, SharedContext),
        settings: &[(&str, &str)],
        cancelled: CancellationToken,
    ) -> Result<Self> {
        let reader = consumer::create(&config, context.clone(), settings)?;
        let probe = consumer::create(&config, context, &[settings, &PROBE_SETTINGS].concat())?;
        Ok(Self { catalog, reader, probe, cancelled })
    }

    /// Returns a consumer that has nothing assigned, for requests about offsets.
    pub(super) fn idle_consumer(&self) -> &ScanConsumer {
        &self.probe
    }

    fn await_spans(&self, topic: &(&str, Vec<i32>), began: Instant) -> Result<Vec<Span>> {
        loop {
            self.check_cancelled()?;
            match self.ask_for_spans(std::slice::from_ref(topic)) {
                Ok(spans) => return Ok(spans),
                Err(error) if is_denied(&error) => return Err(failed(error)),
                Err(error) if began.elapsed() >= STALL_TIMEOUT => {
                    return Err(Error::caused_by(ErrorKind::Unavailable, "its end offsets are unknown", error));
                }
                Err(_) => {
                    // The client does not look for new partitions by itself.
                    let metadata = self.probe.fetch_metadata(Some(topic.0), TIMEOUT);
                    let error = metadata.ok().and_then(|metadata| metadata.topics().first()?.error()).map(Code::from);
                    if error == Some(Code::UnknownTopicOrPartition) && began.elapsed() >= PROPAGATION {
                        return Err(Error::new(ErrorKind::Missing, "it has been deleted"));
                    }
                    sleep(TICK);
                }
            }
        }
    }

    fn ask_for_spans(&self, topics: &[(&str, Vec<i32>)]) -> KafkaResult<Vec<Span>> {
        let each = topics.iter().flat_map(|(topic, partitions)| partitions.iter().map(|number| (*topic, *number)));
        consumer::spans(&self.probe, &each.collect::<Vec<_>>())
    }

    fn check_cancelled(&self) -> Result<()> {
        if self.cancelled.is_cancelled() { Err(cancelled()) } else { Ok(()) }
    }
}

/// Returns the error that ends a scan whose future was dropped. No caller sees it.
pub(crate) fn cancelled() -> Error {
    Error::new(ErrorKind::Closed, "the scan was cancelled")
}

fn assign(client: &ScanConsumer, from: &[Position]) -> KafkaResult<()> {
    consumer::assign(client, from.iter().map(|at| (&*at.topic, at.partition, at.offset)))
}

fn is_denied(error: &KafkaError) -> bool {
    error.rdkafka_error_code() == Some(Code::TopicAuthorizationFailed)
}

fn failed(error: KafkaError) -> Error {
    let kind = if is_denied(&error) { ErrorKind::Denied } else { ErrorKind::Kafka };
    Error::caused_by(kind, "the Kafka client failed", error)
}

#[cfg(test)]
mod tests {
    use rdkafka::mocking::MockCluster;

    use super::*;
    use crate::kafka::config;

    #[tokio::test]
    async fn a_fetch_may_take_as_long_as_the_users_consumers_allow_for_tiered_storage() {
        let broker = MockCluster::new(1).unwrap();
        for (given, expected) in [(None, "500"), (Some("3000"), "3000")] {
            let mut config = ClientConfig::new();
            config.set("bootstrap.servers", broker.bootstrap_servers());
            config.extend(given.map(|wait| ("fetch.wait.max.ms".to_owned(), wait.to_owned())));
            let (client, _guard) = Client::new(&Cluster::connect(&config).await.unwrap()).unwrap();
            assert_eq!(config::read(client.reader.client(), c"fetch.wait.max.ms").unwrap(), expected);
        }
    }
}
