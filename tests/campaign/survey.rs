//! Looking at the servers with plain clients, so that the checker does not depend on the code that it checks.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use futures::TryStreamExt;
use object_store::ObjectStore;
use rdkafka::admin::{AdminClient, AdminOptions, NewTopic, TopicReplication};
use rdkafka::consumer::{BaseConsumer, Consumer, StreamConsumer};
use rdkafka::error::KafkaError;
use rdkafka::message::Headers;
use rdkafka::{Message, Offset, TopicPartitionList};

use crate::history::{At, GROUPS, Group, Id, PARTITIONS};
use crate::roles::{Spec, at};
use crate::servers::{S3, S3_KEY, S3_SECRET, kafka};

pub async fn create_topics(spec: &Spec) {
    let admin: AdminClient<_> = kafka().create().unwrap();
    for name in [Group::Pipeline, Group::Audit].map(|group| spec.topic(group)) {
        let topic = NewTopic::new(&name, PARTITIONS, TopicReplication::Fixed(3)).set("min.insync.replicas", "2");
        admin.create_topics([&topic], &AdminOptions::new()).await.unwrap().remove(0).unwrap();
    }
}

/// Clients that ask for each group's offsets, and never join it.
pub struct Offsets(Vec<(Group, BaseConsumer, TopicPartitionList)>);

impl Offsets {
    pub fn new(spec: &Spec) -> Self {
        let client = |group: Group| {
            kafka().set("group.id", spec.group_id(group)).set("isolation.level", "read_uncommitted").create().unwrap()
        };
        Self(GROUPS.map(|group| (group, client(group), partitions(&spec.topic(group)))).into())
    }

    /// As many as the brokers tell in a short time.
    pub fn committed(&self) -> Vec<(Group, At)> {
        let mut committed = Vec::new();
        for (group, client, partitions) in &self.0 {
            for element in client
                .committed_offsets(partitions.clone(), Duration::from_millis(500))
                .iter()
                .flat_map(TopicPartitionList::elements)
            {
                if let Offset::Offset(offset) = element.offset() {
                    committed.push((*group, At(element.partition(), offset)));
                }
            }
        }
        committed
    }
}

/// A topic's records, and the objects that they name.
pub async fn scan(topic: &str, isolation: &str) -> (BTreeMap<At, Id>, BTreeSet<String>) {
    let mut config = kafka();
    config
        .set("group.id", "survey")
        .set("enable.auto.commit", "false")
        .set("enable.partition.eof", "true")
        .set("fetch.wait.max.ms", "10");
    let consumer: StreamConsumer = config.set("isolation.level", isolation).create().unwrap();
    consumer.assign(&partitions(topic)).unwrap();
    let (mut records, mut objects, mut ended) = (BTreeMap::new(), BTreeSet::new(), BTreeSet::new());
    while ended.len() < PARTITIONS as usize {
        match consumer.recv().await {
            Ok(message) => {
                records.insert(at(&message), serde_json::from_slice(message.key().unwrap()).unwrap());
                if message.headers().is_some_and(|headers| headers.iter().any(|header| header.key == "claim-check")) {
                    let reference: serde_json::Value = serde_json::from_slice(message.payload().unwrap()).unwrap();
                    objects.insert(reference["uri"].as_str().unwrap().to_owned());
                }
            }
            Err(KafkaError::PartitionEOF(partition)) => _ = ended.insert(partition),
            Err(error) => eprintln!("while reading {topic}: {error}"),
        }
    }
    (records, objects)
}

/// The run's payloads in the store.
pub async fn stored(spec: &Spec) -> BTreeSet<String> {
    let builder = object_store::aws::AmazonS3Builder::new().with_endpoint(format!("http://{S3}")).with_allow_http(true);
    let client = builder
        .with_bucket_name("campaign")
        .with_access_key_id(S3_KEY)
        .with_secret_access_key(S3_SECRET)
        .build()
        .unwrap();
    let objects: Vec<_> = client.list(Some(&spec.name.as_str().into())).try_collect().await.unwrap();
    // The notes for cleanup are the only other files there.
    let payloads = objects
        .iter()
        .filter(|object| object.location.filename().is_some_and(|name| uuid::Uuid::try_parse(name).is_ok()));
    payloads.map(|object| format!("s3://campaign/{}", object.location)).collect()
}

fn partitions(topic: &str) -> TopicPartitionList {
    let mut list = TopicPartitionList::new();
    list.add_partition_range(topic, 0, PARTITIONS - 1);
    list.set_all_offsets(Offset::Beginning).unwrap();
    list
}
