//! An operator's connection to a Kafka cluster.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use futures::future::try_join_all;
use rdkafka::client::{Client, DefaultClientContext};
use rdkafka::error::RDKafkaErrorCode as Code;
use rdkafka::producer::{Producer, ThreadedProducer};
use rdkafka::{ClientConfig, ClientContext};
use tokio::time::{Instant, sleep};

use super::context::SharedContext;
use super::topics::{self, Description};
use super::{config, properties};
use crate::wire::TOOL_SOFTWARE_NAME;
use crate::wire::names::check_topic_name;
use crate::{Error, ErrorKind, Result, task};

/// How long the cluster gets to answer one request.
pub(crate) const TIMEOUT: Duration = Duration::from_secs(10);

const UNANSWERED: [Code; 6] = [
    Code::OperationTimedOut,
    Code::TimedOutQueue,
    Code::BrokerTransportFailure,
    Code::Resolve,
    Code::AllBrokersDown,
    Code::DestroyBroker,
];

/// Properties that would make our clients act as the user's own, or keep them from starting, naming themselves or
/// reading.
const NOT_INHERITED: [&str; 8] = [
    "api.version.request",
    "group.id",
    "group.instance.id",
    "transactional.id",
    "enable.idempotence",
    "enable.gapless.guarantee",
    "fetch.max.bytes",
    "receive.message.max.bytes",
];

/// A connection to a Kafka cluster, for inspecting and maintaining topics. Clones share the connection.
///
/// It never auto-creates a topic, and never joins a group or a transaction that the configuration names. You can
/// therefore give it the `ClientConfig` of your producer or consumer unchanged.
///
/// ```no_run
/// # async fn example(config: kafka_claim_check::rdkafka::ClientConfig) -> kafka_claim_check::Result<()> {
/// let cluster = kafka_claim_check::Cluster::connect(&config).await?;
/// println!("{} partitions", cluster.partitions("videos").await?.len());
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Cluster {
    /// This producer sends no records. It is used because, unlike rdkafka's `AdminClient`, it has a thread that serves
    /// OAuth token refreshes.
    handle: Arc<ThreadedProducer<SharedContext>>,
    config: ClientConfig,
    brokers: String,
    id: String,
}

/// A partition, and the ids of the brokers that hold it.
pub(crate) struct Partition {
    pub(crate) id: i32,
    pub(crate) leader: Option<i32>,
    pub(crate) replicas: Vec<i32>,
}

impl Cluster {
    /// Connects to the cluster and authenticates.
    ///
    /// # Errors
    ///
    /// - [`InvalidInput`](ErrorKind::InvalidInput) for a property that librdkafka refuses.
    /// - [`Denied`](ErrorKind::Denied) if signing in fails.
    /// - [`Unavailable`](ErrorKind::Unavailable), with the cause, if no broker answers within 10 seconds.
    pub async fn connect(config: &ClientConfig) -> Result<Self> {
        Self::connect_with_context(config, DefaultClientContext).await
    }

    /// Like [`connect`](Self::connect), with a context that supplies OAUTHBEARER tokens or takes the logs.
    ///
    /// # Errors
    ///
    /// Those of [`connect`](Self::connect).
    pub async fn connect_with_context(config: &ClientConfig, context: impl ClientContext + 'static) -> Result<Self> {
        properties::parse(config)?;
        let config = inherit(config);
        let handle: ThreadedProducer<_> =
            config.create_with_context(SharedContext::new(context)).map_err(config::rejected)?;
        let brokers = config::read(handle.client(), c"bootstrap.servers")
            .filter(|brokers| !brokers.trim().is_empty())
            .ok_or_else(|| Error::invalid("no Kafka brokers are given: set bootstrap.servers"))?;

        let deadline = Instant::now() + TIMEOUT;
        loop {
            // The cluster id arrives with the first metadata response.
            if let Some(id) = handle.client().fetch_cluster_id(Duration::ZERO) {
                return Ok(Self { handle: Arc::new(handle), config, brokers, id });
            }
            let failure = handle.context().last_failure();
            if matches!(failure, Some((Code::Authentication, _))) || Instant::now() >= deadline {
                return Err(no_answer(&brokers, failure));
            }
            sleep(Duration::from_millis(10)).await;
        }
    }

    /// Returns the ids of a topic's partitions, in ascending order.
    ///
    /// # Errors
    ///
    /// - [`Missing`](ErrorKind::Missing) or [`Denied`](ErrorKind::Denied) if there is no such topic for this user.
    /// - [`InvalidInput`](ErrorKind::InvalidInput) for a name that no topic can have.
    /// - [`Unavailable`](ErrorKind::Unavailable) if no broker answers within 10 seconds.
    pub async fn partitions(&self, topic: &str) -> Result<Vec<i32>> {
        let mut ids: Vec<_> = self.layout(topic).await?.iter().map(|partition| partition.id).collect();
        ids.sort_unstable();
        Ok(ids)
    }

    /// Checks that each partition of a topic has a leader, and that the leader answers at its advertised address.
    ///
    /// Connecting does not check this. With a wrong `advertised.listeners` it succeeds, and a consumer then waits for
    /// ever.
    ///
    /// # Errors
    ///
    /// Those of [`partitions`](Self::partitions), and [`Unavailable`](crate::ErrorKind::Unavailable) if a partition has
    /// no leader or its leader does not answer.
    pub async fn check_leaders(&self, topic: &str) -> Result<()> {
        let layout = self.layout(topic).await?;
        if let Some(Partition { id, .. }) = layout.iter().find(|partition| partition.leader.is_none()) {
            return Err(Error::new(ErrorKind::Unavailable, format!("partition {id} of topic {topic} has no leader")));
        }
        let one_each: HashMap<_, _> = layout.iter().filter_map(|led| Some((led.leader?, led.id))).collect();
        let asked = one_each.into_iter().map(|(leader, partition)| {
            let failed = format!("broker {leader} does not answer at its advertised address");
            let topic = topic.to_owned();
            self.request(failed, move |client| {
                // An error from the broker also shows that it can be reached.
                let code =
                    client.fetch_watermarks(&topic, partition, TIMEOUT).err().and_then(|e| e.rdkafka_error_code());
                code.filter(|code| UNANSWERED.contains(code)).map_or(Ok(()), |code| Err(code.into()))
            })
        });
        try_join_all(asked).await.map(drop)
    }

    pub(crate) async fn layout(&self, topic: &str) -> Result<Vec<Partition>> {
        check_topic_name(topic)?;
        let name = topic.to_owned();
        self.request(format!("cannot find topic {topic}"), move |client| {
            let metadata = client
                .fetch_metadata(Some(&name), TIMEOUT)
                .map_err(|error| error.rdkafka_error_code().unwrap_or(Code::Fail))?;
            let topic = metadata.topics().first().ok_or(Code::UnknownTopicOrPartition)?;
            if let Some(code) = topic.error() {
                return Err(Code::from(code).into());
            }
            let is_live = |id: &i32| metadata.brokers().iter().any(|broker| broker.id() == *id);
            let partitions = topic.partitions().iter().map(|partition| Partition {
                id: partition.id(),
                leader: Some(partition.leader()).filter(is_live),
                replicas: partition.replicas().to_vec(),
            });
            Ok(partitions.collect())
        })
        .await
    }

    /// Lists the topics that this user may describe. This call blocks.
    pub(crate) fn topic_names(&self) -> Result<Vec<String>> {
        let metadata = self.handle.client().fetch_metadata(None, TIMEOUT).map_err(|error| {
            self.explain(error.rdkafka_error_code().unwrap_or(Code::Fail).into()).context("cannot list the topics")
        })?;
        Ok(metadata.topics().iter().map(|topic| topic.name().to_owned()).collect())
    }

    /// Describes each topic, in the order given. This call blocks.
    pub(crate) fn describe(&self, names: &[String]) -> Result<Vec<Result<Description>>> {
        let answers = topics::describe(self.handle.client(), names)
            .map_err(|error| self.explain(error).context("cannot describe the topics"))?;
        let explain = |(answer, topic): (Result<_, _>, _)| {
            answer.map_err(|error| self.explain(error).context(format!("cannot find topic {topic}")))
        };
        Ok(answers.into_iter().zip(names).map(explain).collect())
    }

    /// Returns the properties and the context with which another client can connect in the same way.
    pub(crate) fn client_setup(&self) -> (ClientConfig, SharedContext) {
        (self.config.clone(), SharedContext::clone(self.handle.context()))
    }

    /// Returns the cluster's id and the topic's id. The first alone is not enough, because some clusters share one.
    pub(crate) async fn topic_id(&self, topic: &str) -> Result<(String, u128)> {
        let cluster = self.clone();
        let names = [topic.to_owned()];
        Ok((self.id.clone(), task::blocking(move || cluster.describe(&names)?.remove(0)).await??.id))
    }

    pub(crate) fn id(&self) -> &str {
        &self.id
    }

    /// The bootstrap servers, as given.
    pub(crate) fn brokers(&self) -> &str {
        &self.brokers
    }

    /// Runs a blocking request on tokio's blocking pool. An error's message begins with `failed`.
    pub(crate) async fn request<T, F>(&self, failed: String, request: F) -> Result<T>
    where
        T: Send + 'static,
        F: FnOnce(&Client<SharedContext>) -> Result<T, RequestError> + Send + 'static,
    {
        let handle = Arc::clone(&self.handle);
        let answer = task::blocking(move || request(handle.client())).await?;
        answer.map_err(|error| self.explain(error).context(failed))
    }

    fn explain(&self, RequestError { code, reason }: RequestError) -> Error {
        match code {
            Code::UnknownTopicOrPartition | Code::UnknownTopic => Error::new(ErrorKind::Missing, "it does not exist"),
            Code::TopicAuthorizationFailed | Code::ClusterAuthorizationFailed => {
                Error::new(ErrorKind::Denied, "this user is not authorized")
            }
            _ if UNANSWERED.contains(&code) => no_answer(&self.brokers, self.handle.context().last_failure()),
            Code::LeaderNotAvailable | Code::RequestTimedOut => Error::new(ErrorKind::Unavailable, reason),
            _ => Error::new(ErrorKind::Kafka, reason),
        }
    }
}

impl fmt::Debug for Cluster {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Cluster").field("id", &self.id).field("brokers", &self.brokers).finish_non_exhaustive()
    }
}

/// The error code and reason that librdkafka or the broker gave for a failed request.
pub(crate) struct RequestError {
    pub(crate) code: Code,
    pub(crate) reason: String,
}

impl From<Code> for RequestError {
    fn from(code: Code) -> Self {
        Self { code, reason: code.to_string() }
    }
}

pub(crate) fn inherit(config: &ClientConfig) -> ClientConfig {
    let mut config = config.clone();
    for name in NOT_INHERITED {
        config.remove(name);
    }
    config.set("allow.auto.create.topics", "false").set("client.software.name", TOOL_SOFTWARE_NAME);
    config
}

fn no_answer(brokers: &str, last_failure: Option<(Code, String)>) -> Error {
    let unavailable = |reason| Error::new(ErrorKind::Unavailable, format!("cannot reach Kafka at {brokers}: {reason}"));
    match last_failure {
        Some((Code::Authentication, reason)) => {
            Error::new(ErrorKind::Denied, format!("cannot sign in to Kafka at {brokers}: {reason}"))
        }
        Some((_, reason)) => unavailable(reason),
        None => unavailable(format!("no answer within {TIMEOUT:?}: check the address and security.protocol")),
    }
}
