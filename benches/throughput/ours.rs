//! This crate's side, with its default options. Each function gives MiB/s.

use std::path::Path;

use bytes::Bytes;
use futures::future::try_join_all;
use kafka_claim_check::{ClaimCheckProducer, Payload, PayloadStore};
use rdkafka::util::Timeout;
use rdkafka::{Message, Offset};

use crate::bare::{CONSUMER, in_window, payload_bytes};
use crate::support::kafka::{Topic, WAIT};
use crate::table::rate;

/// As many as a poll gives in Java by default.
const BATCH: usize = 500;

/// Connected, as the baselines are before their clocks start.
async fn producer(topic: &Topic, store: &PayloadStore) -> ClaimCheckProducer {
    ClaimCheckProducer::new(crate::bare::producer(topic).await, store.clone()).unwrap()
}

pub async fn produce(topic: &Topic, store: &PayloadStore, bytes: &Bytes, count: usize) -> f64 {
    let producer = producer(topic, store).await;
    rate(async {
        let mut deliveries = Vec::new();
        for _ in 0..count {
            deliveries.push(producer.enqueue_payload(topic.envelope(), bytes.clone()).await.unwrap());
        }
        try_join_all(deliveries).await.unwrap().len() * bytes.len()
    })
    .await
}

/// Appends all of the topic's records to it again, this many times.
pub async fn repeat_records(topic: &Topic, times: usize) {
    let (producer, records) = (crate::bare::producer(topic).await, topic.raw_records().await);
    let copies = records.iter().cycle().take(times * records.len()).map(|record| {
        let copy = topic.record().payload(record.payload().unwrap()).headers(record.headers().unwrap().clone());
        producer.send(copy, Timeout::Never)
    });
    try_join_all(copies).await.unwrap();
}

pub async fn produce_small(topic: &Topic, store: &PayloadStore, bytes: &[u8], count: usize) -> f64 {
    let producer = producer(topic, store).await;
    let send = async |_| producer.enqueue(topic.record().payload(bytes)).await.unwrap();
    rate(async { in_window(count, send, |delivery| delivery.is_ok()).await * bytes.len() }).await
}

pub async fn produce_file(topic: &Topic, store: &PayloadStore, file: &Path) -> f64 {
    let producer = producer(topic, store).await;
    rate(async {
        producer.send_payload(topic.envelope(), Payload::file(file), Timeout::Never).await.unwrap();
        file.metadata().unwrap().len() as usize
    })
    .await
}

pub async fn consume(topic: &Topic, store: &PayloadStore, count: usize) -> f64 {
    let consumer = topic.consumer(store, CONSUMER).build().unwrap();
    consumer.fetch_watermarks(&topic.name, 0, WAIT).unwrap();
    rate(async {
        consumer.assign(&topic.all_partitions(Offset::Offset(0))).unwrap();
        payload_bytes(count, async || consumer.recv().await.unwrap()).await
    })
    .await
}

pub async fn consume_in_batches(topic: &Topic, store: &PayloadStore, count: usize) -> f64 {
    let consumer = topic.consumer(store, CONSUMER).build().unwrap();
    consumer.fetch_watermarks(&topic.name, 0, WAIT).unwrap();
    rate(async {
        consumer.assign(&topic.all_partitions(Offset::Offset(0))).unwrap();
        let (mut batch, mut left, mut bytes) = (Vec::new(), count, 0);
        while left > 0 {
            left -= consumer.recv_many(&mut batch, left.min(BATCH)).await.unwrap();
            bytes += batch.drain(..).map(|message| message.payload().unwrap().len()).sum::<usize>();
        }
        bytes
    })
    .await
}

pub async fn stream(topic: &Topic, store: &PayloadStore) -> f64 {
    let consumer = topic.consumer(store, CONSUMER).build_lazy().unwrap();
    consumer.fetch_watermarks(&topic.name, 0, WAIT).unwrap();
    rate(async {
        consumer.assign(&topic.all_partitions(Offset::Offset(0))).unwrap();
        let mut reader = consumer.recv().await.unwrap().reader().unwrap();
        tokio::io::copy_buf(&mut reader, &mut tokio::io::sink()).await.unwrap() as usize
    })
    .await
}
