//! object_store and rdkafka on their own. Each payload is hashed, as this crate does. Each function that measures gives MiB/s.

use std::collections::VecDeque;
use std::io::Read;
use std::path::Path;

use bytes::Bytes;
use futures::{StreamExt, stream};
use object_store::{ObjectMeta, ObjectStoreExt};
use rdkafka::consumer::{Consumer, StreamConsumer};
use rdkafka::producer::{FutureProducer, Producer};
use rdkafka::{Message, Offset};
use tokio::task::{JoinSet, spawn_blocking};

use crate::support::kafka::{Settings, Topic, WAIT};
use crate::support::stores::Place;
use crate::support::unique;
use crate::table::rate;

const PART: u64 = 8 << 20;
/// More are no faster, and searching for the best number would fill the disk.
const PARTS_AT_ONCE: usize = 8;

/// For both sides. By default librdkafka rests for a second whenever its queue has been full.
/// The fetch wait is librdkafka's default. With the tests' shorter one, empty fetches keep the broker busy.
pub const CONSUMER: Settings = &[("fetch.queue.backoff.ms", "5"), ("fetch.wait.max.ms", "500")];

/// Runs the jobs as tasks, in no order, and adds up the bytes that they moved.
async fn run<F: Future<Output = usize> + Send + 'static>(jobs: impl Iterator<Item = F>, at_once: usize) -> usize {
    stream::iter(jobs)
        .map(tokio::spawn)
        .buffer_unordered(at_once)
        .fold(0, async |total, bytes| total + bytes.unwrap())
        .await
}

async fn checksum(bytes: Bytes) -> usize {
    let len = bytes.len();
    std::hint::black_box(spawn_blocking(move || blake3::hash(&bytes)).await.unwrap());
    len
}

pub async fn write(place: &Place, bytes: &Bytes, count: usize, at_once: usize) -> f64 {
    let put = |_| {
        let (client, path, bytes) = (place.client.clone(), place.prefix.clone().join(unique("bare")), bytes.clone());
        async move {
            let len = checksum(bytes.clone()).await;
            client.put(&path, bytes.into()).await.map(|_| len).unwrap()
        }
    };
    rate(run((0..count).map(put), at_once)).await
}

pub async fn read(place: &Place, objects: &[ObjectMeta], at_once: usize) -> f64 {
    let get = |object: &ObjectMeta| {
        let (client, path) = (place.client.clone(), object.location.clone());
        async move { checksum(client.get(&path).await.unwrap().bytes().await.unwrap()).await }
    };
    rate(run(objects.iter().map(get), at_once)).await
}

pub async fn write_in_parts(place: &Place, file: &Path) -> f64 {
    rate(async {
        let mut upload = place.client.put_multipart(&place.prefix.clone().join("file")).await.unwrap();
        let (file, mut parts) = (std::fs::File::open(file).unwrap(), JoinSet::new());
        let len = file.metadata().unwrap().len();
        for _ in 0..len.div_ceil(PART) {
            let (file, mut part) = (file.try_clone().unwrap(), Vec::with_capacity(PART as usize));
            let read = move || file.take(PART).read_to_end(&mut part).map(|_| Bytes::from(part));
            let part = spawn_blocking(read).await.unwrap().unwrap();
            checksum(part.clone()).await;
            if parts.len() == PARTS_AT_ONCE {
                Result::unwrap(parts.join_next().await.unwrap().unwrap());
            }
            parts.spawn(upload.put_part(part.into()));
        }
        parts.join_all().await.into_iter().for_each(Result::unwrap);
        upload.complete().await.map(|_| len as usize).unwrap()
    })
    .await
}

pub async fn read_in_ranges(place: &Place, object: &ObjectMeta, at_once: usize) -> f64 {
    let get = |start: u64| {
        let (client, path) = (place.client.clone(), object.location.clone());
        async move { checksum(client.get_range(&path, start..start + PART).await.unwrap()).await }
    };
    rate(run((0..object.size).step_by(PART as usize).map(get), at_once)).await
}

/// Connected, and with the producer id that idempotence needs.
pub async fn producer(topic: &Topic) -> FutureProducer {
    producer_with(topic, &[]).await
}

pub async fn producer_with(topic: &Topic, settings: Settings<'_>) -> FutureProducer {
    let producer: FutureProducer =
        topic.config(&[&[("enable.idempotence", "true")], settings].concat()).create().unwrap();
    producer.client().fetch_watermarks(&topic.name, 0, WAIT).unwrap();
    tokio::time::sleep(std::time::Duration::from_millis(600)).await;
    producer
}

/// Sends `count` records, with fewer unacknowledged than would fill librdkafka's queue.
pub async fn in_window<D: Future>(count: usize, send: impl AsyncFn(usize) -> D, is_ok: fn(D::Output) -> bool) -> usize {
    let mut deliveries: VecDeque<D> = VecDeque::new();
    for sent in 1..=count {
        deliveries.push_back(send(sent - 1).await);
        while deliveries.len() > if sent < count { 50_000 } else { 0 } {
            assert!(is_ok(deliveries.pop_front().unwrap().await));
        }
    }
    count
}

pub async fn produce(topic: &Topic, bytes: &[u8], count: usize) -> f64 {
    let producer = producer(topic).await;
    let send = async |_| producer.send_result(topic.record().payload(bytes)).map_err(|(error, _)| error).unwrap();
    rate(async { in_window(count, send, |report| report.is_ok_and(|delivery| delivery.is_ok())).await * bytes.len() })
        .await
}

/// `detach` copies each record, as an application must that keeps it or hands it to another task.
pub async fn consume(topic: &Topic, count: usize, detach: bool) -> f64 {
    let consumer: StreamConsumer = topic.group_config(CONSUMER).create().unwrap();
    consumer.fetch_watermarks(&topic.name, 0, WAIT).unwrap();
    rate(async {
        consumer.assign(&topic.all_partitions(Offset::Offset(0))).unwrap();
        if detach {
            payload_bytes(count, async || consumer.recv().await.unwrap().detach()).await
        } else {
            payload_bytes(count, async || consumer.recv().await.unwrap()).await
        }
    })
    .await
}

pub async fn payload_bytes<M: Message>(count: usize, recv: impl AsyncFn() -> M) -> usize {
    let mut bytes = 0;
    for _ in 0..count {
        // Or the compiler leaves out a copy that nobody reads.
        bytes += std::hint::black_box(recv().await.payload().unwrap()).len();
    }
    bytes
}
