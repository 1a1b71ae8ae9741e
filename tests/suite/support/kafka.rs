//! A topic of a test's own, on the embedded or the real broker.

use std::time::Duration;

use rdkafka::admin::{AdminClient, AdminOptions, NewTopic, TopicReplication};
use rdkafka::client::DefaultClientContext;
use rdkafka::consumer::{BaseConsumer, Consumer, StreamConsumer};
use rdkafka::message::OwnedMessage;
use rdkafka::mocking::MockCluster;
use rdkafka::producer::DefaultProducerContext;
use rdkafka::{ClientConfig, Offset, TopicPartitionList};

use super::{unique, until};

pub const BROKER: &str = "127.0.0.1:9092";
/// Another cluster, with the same cluster id.
pub const SECOND_BROKER: &str = "127.0.0.1:9192";
pub const WAIT: Duration = Duration::from_secs(30);

pub type Settings<'a> = &'a [(&'a str, &'a str)];

pub struct Topic {
    pub name: String,
    pub brokers: String,
    pub partitions: i32,
    pub mock: Option<MockCluster<'static, DefaultProducerContext>>,
}

impl Topic {
    pub fn embedded(partitions: i32) -> Self {
        Self::embedded_named(unique("topic"), partitions)
    }

    fn embedded_named(name: String, partitions: i32) -> Self {
        let mock = MockCluster::new(1).unwrap();
        mock.create_topic(&name, partitions, 1).unwrap();
        Self { name, brokers: mock.bootstrap_servers(), partitions, mock: Some(mock) }
    }

    pub async fn real(partitions: i32, overrides: Settings<'_>) -> Self {
        Self::real_named(unique("topic"), partitions, overrides).await
    }

    pub async fn real_named(name: String, partitions: i32, overrides: Settings<'_>) -> Self {
        Self::real_on(BROKER, name, partitions, overrides).await
    }

    /// An empty topic of the same name on the second cluster.
    pub async fn namesake(&self) -> Self {
        Self::real_on(SECOND_BROKER, self.name.clone(), self.partitions, &[]).await
    }

    /// An empty topic of the same name on an embedded cluster, which has an id of its own.
    pub fn embedded_namesake(&self) -> Self {
        Self::embedded_named(self.name.clone(), self.partitions)
    }

    /// Another topic on the same cluster.
    pub async fn sibling(&self, name: String) -> Self {
        let Some(mock) = &self.mock else { return Self::real_on(&self.brokers, name, 1, &[]).await };
        mock.create_topic(&name, 1, 1).unwrap();
        Self { name, brokers: self.brokers.clone(), partitions: 1, mock: None }
    }

    pub async fn real_on(brokers: &str, name: String, partitions: i32, overrides: Settings<'_>) -> Self {
        let topic = Self { name, brokers: brokers.into(), partitions, mock: None };
        let mut new = NewTopic::new(&topic.name, partitions, TopicReplication::Fixed(1));
        new.config = overrides.to_vec();
        let admin = topic.admin();
        let created = admin.create_topics([&new], &AdminOptions::new().request_timeout(Some(WAIT))).await;
        created.expect("Kafka is not running: see scripts/services").remove(0).unwrap();
        // A partition is announced a moment before its leader serves it.
        for partition in 0..partitions {
            until(async || admin.inner().fetch_watermarks(&topic.name, partition, WAIT).is_ok()).await;
        }
        topic
    }

    pub fn config(&self, settings: Settings<'_>) -> ClientConfig {
        let mut config = ClientConfig::new();
        config.set("bootstrap.servers", &self.brokers).set("allow.auto.create.topics", "false");
        for (name, value) in settings {
            config.set(*name, *value);
        }
        config
    }

    /// For a member of the topic's own group, which starts at the beginning.
    pub fn group_config(&self, settings: Settings<'_>) -> ClientConfig {
        let group = [("group.id", &*self.name), ("auto.offset.reset", "earliest"), ("fetch.wait.max.ms", "50")];
        self.config(&[&group, settings].concat())
    }

    pub fn admin(&self) -> AdminClient<DefaultClientContext> {
        self.config(&[]).create().unwrap()
    }

    pub fn all_partitions(&self, offset: Offset) -> TopicPartitionList {
        let mut list = TopicPartitionList::new();
        for partition in 0..self.partitions {
            list.add_partition_offset(&self.name, partition, offset).unwrap();
        }
        list
    }

    /// What the topic's own group has committed.
    pub fn committed(&self, partition: i32) -> Option<i64> {
        let consumer: BaseConsumer = self.group_config(&[]).create().unwrap();
        let offsets = consumer.committed_offsets(self.all_partitions(Offset::Invalid), WAIT).unwrap();
        offsets.find_partition(&self.name, partition).unwrap().offset().to_raw().filter(|offset| *offset >= 0)
    }

    /// Every record, as a plain consumer sees it.
    pub async fn raw_records(&self) -> Vec<OwnedMessage> {
        let settings = [("group.id", "raw"), ("enable.auto.commit", "false"), ("enable.partition.eof", "true")];
        let consumer: StreamConsumer = self.group_config(&settings).create().unwrap();
        consumer.assign(&self.all_partitions(Offset::Beginning)).unwrap();
        let (mut records, mut open) = (Vec::new(), self.partitions);
        while open > 0 {
            match consumer.recv().await {
                Err(rdkafka::error::KafkaError::PartitionEOF(_)) => open -= 1,
                record => records.push(record.unwrap().detach()),
            }
        }
        records
    }
}
