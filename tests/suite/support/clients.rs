//! The crate's clients on a test's topic.

use futures::future::try_join_all;
use kafka_claim_check::{
    ClaimCheckConsumer, ClaimCheckMessage, ClaimCheckProducer, ConsumerBuilder, PartitionState, PayloadStore,
    ProducerBuilder,
};
use rdkafka::consumer::ConsumerContext;
use rdkafka::message::{Headers, OwnedHeaders};
use rdkafka::producer::{FutureProducer, FutureRecord};
use rdkafka::util::Timeout;
use rdkafka::{Message, Offset};

use super::kafka::{Settings, Topic};
use super::{payload, until};

/// Payloads from `Topic::fill` that are longer than this are offloaded.
pub const THRESHOLD: usize = 100;

pub const MANUAL_ACKS: Settings = &[("enable.auto.offset.store", "false")];

impl Topic {
    pub fn producer(&self, store: &PayloadStore, settings: Settings<'_>) -> ProducerBuilder {
        let config = self.config(&[&[("enable.idempotence", "true")], settings].concat());
        ClaimCheckProducer::builder(config.create().unwrap(), store.clone())
    }

    pub fn consumer(&self, store: &PayloadStore, settings: Settings<'_>) -> ConsumerBuilder {
        ClaimCheckConsumer::builder(&self.group_config(settings), store.clone())
    }

    /// Reads every partition from the group's offsets, without the wait to join the group.
    pub fn assigned(&self, store: &PayloadStore, settings: Settings<'_>) -> ClaimCheckConsumer {
        self.assign(self.consumer(store, settings).build().unwrap())
    }

    pub fn assign<C: ConsumerContext, M>(&self, consumer: ClaimCheckConsumer<C, M>) -> ClaimCheckConsumer<C, M> {
        consumer.assign(&self.all_partitions(Offset::Stored)).unwrap();
        consumer
    }

    pub fn record(&self) -> FutureRecord<'_, str, [u8]> {
        FutureRecord::to(&self.name)
    }

    pub fn envelope(&self) -> FutureRecord<'_, str, ()> {
        FutureRecord::to(&self.name)
    }

    /// Appends records of these sizes, whose bytes [`assert_whole`] can check.
    pub async fn fill(&self, store: &PayloadStore, partition: i32, sizes: impl IntoIterator<Item = usize>) {
        let (producer, mut deliveries) = (self.producer(store, &[]).threshold(THRESHOLD).build().unwrap(), Vec::new());
        for size in sizes {
            let record = self.envelope().key("key").partition(partition);
            deliveries.push(producer.enqueue_payload(record, payload(size as u64, size)).await.unwrap());
        }
        try_join_all(deliveries).await.unwrap();
    }

    pub async fn send_plain(&self, value: Option<&[u8]>, headers: Option<OwnedHeaders>) {
        let producer: FutureProducer = self.config(&[]).create().unwrap();
        producer
            .send(FutureRecord { payload: value, headers, ..self.record().partition(0) }, Timeout::Never)
            .await
            .unwrap();
    }

    /// The lengths of the payloads that the topic's records stand for, in order. `None` is a tombstone.
    pub async fn sizes(&self) -> Vec<Option<usize>> {
        let size = |record| match kafka_claim_check::Reference::from_message(&record).unwrap() {
            Some(reference) => Some(reference.size() as usize),
            None => Message::payload(&record).map(<[u8]>::len),
        };
        self.raw_records().await.into_iter().map(size).collect()
    }
}

#[track_caller]
pub fn assert_whole(message: &ClaimCheckMessage) {
    let bytes = message.payload().unwrap();
    assert!(bytes == payload(bytes.len() as u64, bytes.len()), "{message:?} has the wrong bytes");
}

/// The offsets of the next records, each of which must be whole.
pub async fn offsets(consumer: &ClaimCheckConsumer<impl ConsumerContext>, count: usize) -> Vec<i64> {
    let mut offsets = Vec::new();
    while offsets.len() < count {
        let message = consumer.recv().await.unwrap();
        assert_whole(&message);
        offsets.push(message.offset());
    }
    offsets
}

/// Keeps a consumer polling until `done`, and fails if it has anything to say.
pub async fn silent_until(consumer: &ClaimCheckConsumer<impl ConsumerContext>, done: impl Future<Output = ()>) {
    tokio::select! {
        biased;
        next = consumer.recv() => panic!("expected nothing, and got {next:?}"),
        () = done => {}
    }
}

/// Keeps a consumer polling until it reports that this many partitions are stalled on a download.
pub async fn silent_until_stalled(consumer: &ClaimCheckConsumer, partitions: usize) {
    let states = || consumer.health().unwrap().into_iter().map(|health| health.state);
    let stalled = || states().filter(|state| matches!(state, PartitionState::Downloading { .. })).count();
    silent_until(consumer, until(async || stalled() >= partitions)).await;
}

pub fn header_list(headers: Option<&OwnedHeaders>) -> Vec<(String, Option<Vec<u8>>)> {
    headers.into_iter().flat_map(Headers::iter).map(|header| (header.key.into(), header.value.map(Vec::from))).collect()
}
