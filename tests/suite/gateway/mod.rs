//! The gateway, in front of real brokers. `scripts/check-gateway` has the clients of other languages.

mod cluster;
mod command;
mod fetch;
mod isolation;
mod produce;
mod raw;
mod security;

use bytes::Bytes;
use futures::future::join_all;
use kafka_claim_check::Reference;
use kafka_claim_check::internal::GatewayOptions;
use rdkafka::consumer::{Consumer, StreamConsumer};
use rdkafka::error::KafkaError;
use rdkafka::producer::FutureProducer;
use rdkafka::types::RDKafkaErrorCode;
use rdkafka::{Message, Offset};

use crate::support::clients::THRESHOLD;
use crate::support::faulty::Faulty;
use crate::support::gateway::Embedded;
use crate::support::kafka::{BROKER, Settings, Topic};
use crate::support::payload;
use crate::support::stores::path_of;

const LARGE_RECORDS: (&str, &str) = ("message.max.bytes", "100000000");

/// A topic, and a gateway to it that offloads values of over 100 bytes.
struct Scene {
    topic: Topic,
    through: Topic,
    faulty: Faulty,
    gateway: Embedded,
}

impl Scene {
    async fn new(partitions: i32) -> Self {
        Self::with(Topic::real(partitions, &[]).await, |options| options.threshold = THRESHOLD).await
    }

    async fn with(topic: Topic, adjust: impl FnOnce(&mut GatewayOptions)) -> Self {
        let faulty = Faulty::default();
        let store = faulty.builder().max_payload_size(GatewayOptions::MAX_RECORD_SIZE).build().unwrap();
        let gateway = Embedded::start(BROKER, store, adjust).await;
        Self { through: topic.through(gateway.address), topic, faulty, gateway }
    }

    /// A client of broker 1's port, which sends exactly what a test says.
    async fn raw(&self) -> raw::Client {
        raw::Client::connect(self.gateway.address.port() + 2, &self.topic.name).await
    }

    /// Appends one batch of records with these sizes.
    async fn append(&self, partition: i32, sizes: &[usize]) {
        let batch = raw::batch(&Vec::from_iter(sizes.iter().map(|size| value(*size))));
        assert_eq!(self.raw().await.produce(partition, &batch).await.0, 0);
    }
}

/// Tests tell their values apart by size.
fn value(size: usize) -> Bytes {
    payload(size as u64, size)
}

fn plain_producer(topic: &Topic, settings: Settings<'_>) -> FutureProducer {
    topic.config(&[&[LARGE_RECORDS], settings].concat()).create().unwrap()
}

fn plain_consumer(topic: &Topic, settings: Settings<'_>) -> StreamConsumer {
    let consumer: StreamConsumer =
        topic.group_config(&[&[("enable.auto.commit", "false")], settings].concat()).create().unwrap();
    consumer.assign(&topic.all_partitions(Offset::Beginning)).unwrap();
    consumer
}

/// Sends them all at once to partition 0, and returns each one's error.
async fn send(producer: &FutureProducer, topic: &Topic, sizes: &[usize]) -> Vec<Option<RDKafkaErrorCode>> {
    let send =
        |size: &usize| producer.send_result(topic.record().partition(0).payload(&value(*size)[..])).map_err(|it| it.0);
    let reports = join_all(Vec::from_iter(sizes.iter().map(|size| send(size).unwrap()))).await;
    let code = |(error, _): (KafkaError, _)| error.rdkafka_error_code().unwrap();
    reports.into_iter().map(|report| report.unwrap().err().map(code)).collect()
}

/// The offsets and sizes of the next records, each of which must be whole.
async fn receive(consumer: &StreamConsumer, count: usize) -> Vec<(i64, usize)> {
    let mut received = Vec::new();
    while received.len() < count {
        let record = consumer.recv().await.unwrap();
        let bytes = record.payload().unwrap();
        assert!(bytes == value(bytes.len()), "offset {} has the wrong bytes", record.offset());
        received.push((record.offset(), bytes.len()));
    }
    received
}

async fn object_at(topic: &Topic, offset: usize) -> object_store::path::Path {
    path_of(Reference::from_message(&topic.raw_records().await[offset]).unwrap().unwrap().uri())
}
