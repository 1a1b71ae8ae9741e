//! The size settings of a topic and of the brokers that hold it.

use std::collections::BTreeSet;

use futures::future::{join, join_all};
use rdkafka::admin::ConfigSource;

use super::report::{Setting, Source};
use super::size::{ENVELOPE, content_of_batch};
use crate::kafka::admin::{Resource, ResourceConfig};
use crate::{Cluster, Error, ErrorKind, Result};

pub(super) const TOPIC_LIMIT: &str = "max.message.bytes";
pub(super) const SEGMENT: &str = "segment.bytes";
pub(super) const BROKER_LIMIT: &str = "message.max.bytes";
pub(super) const REQUEST: &str = "socket.request.max.bytes";
pub(super) const REPLICA_FETCH: &str = "replica.fetch.max.bytes";

/// Each setting, or why it could not be read.
pub(super) struct Servers {
    pub(super) limit: Result<Setting>,
    pub(super) segment: Result<Setting>,
    pub(super) brokers: Vec<Broker>,
}

pub(super) struct Broker {
    pub(super) id: i32,
    pub(super) limit: Result<Setting>,
    pub(super) request: Result<Setting>,
    pub(super) replica_fetch: Result<Setting>,
}

impl Servers {
    /// Reads the settings. It fails only if the topic cannot be found.
    pub(super) async fn read(cluster: &Cluster, topic: &str) -> Result<Self> {
        let ids: BTreeSet<_> =
            cluster.layout(topic).await?.into_iter().flat_map(|partition| partition.replicas).collect();
        let brokers = join_all(ids.into_iter().map(|id| Broker::read(cluster, id)));
        let (topic, brokers) = join(cluster.settings(Resource::Topic(topic.to_owned())), brokers).await;
        Ok(Self { limit: pick(&topic, TOPIC_LIMIT), segment: pick(&topic, SEGMENT), brokers })
    }

    pub(super) fn has_override(&self) -> bool {
        self.limit.as_ref().is_ok_and(|limit| limit.source == Source::TopicOverride)
    }

    /// Returns the lowest and the highest limit on a batch. Without a topic override, each broker applies its own.
    pub(super) fn limits(&self) -> Result<(usize, usize)> {
        let topic = self.limit.clone()?.value;
        if self.has_override() {
            return Ok((topic, topic));
        }
        let inherited = self.brokers.iter().flat_map(|broker| &broker.limit);
        Ok(inherited.fold((topic, topic), |(low, high), limit| (low.min(limit.value), high.max(limit.value))))
    }

    /// Returns the largest value size that is sure to be accepted with this many bytes of key and headers.
    pub(super) fn threshold(&self, key_and_headers: usize) -> Result<usize> {
        let requests = self.brokers.iter().flat_map(|broker| &broker.request);
        let batch = self.limits()?.0.min(self.segment.clone()?.value);
        let batch = requests.map(|request| request.value.saturating_sub(ENVELOPE)).fold(batch, usize::min);
        Ok(content_of_batch(batch).saturating_sub(key_and_headers))
    }
}

impl Broker {
    async fn read(cluster: &Cluster, id: i32) -> Self {
        let settings = cluster.settings(Resource::Broker(id)).await;
        let pick = |name| pick(&settings, name);
        Self { id, limit: pick(BROKER_LIMIT), request: pick(REQUEST), replica_fetch: pick(REPLICA_FETCH) }
    }
}

fn pick(settings: &Result<ResourceConfig>, name: &'static str) -> Result<Setting> {
    let not_shown = || Error::new(ErrorKind::Kafka, format!("the broker does not show {name}"));
    let (value, source) = settings.as_ref().map_err(Error::clone)?.get(name).ok_or_else(not_shown)?;
    let source = match source {
        ConfigSource::DynamicTopic => Source::TopicOverride,
        ConfigSource::DynamicBroker => Source::BrokerOverride,
        ConfigSource::DynamicDefaultBroker => Source::ClusterOverride,
        ConfigSource::StaticBroker => Source::ServerProperties,
        ConfigSource::Default => Source::Default,
        ConfigSource::Unknown => Source::Unknown,
    };
    Ok(Setting { name, value: value.parse().map_err(|_| not_shown())?, source })
}
