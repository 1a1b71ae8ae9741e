//! `gc` and `verify`, and the consumers that run beside them.

mod anywhere;
mod copies;
mod doubt;
mod expiry;
mod files;
mod many;
mod moving;
mod owners;
mod stores;
mod unknown_writers;
mod verify;

use std::collections::BTreeSet;
use std::sync::mpsc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use chrono::{DateTime, Utc};
use futures::future::try_join_all;
use kafka_claim_check::cleanup::{Collected, Gc, Progress};
use kafka_claim_check::{Cluster, PayloadStore, Reference, Result};
use object_store::ObjectStoreExt;
use object_store::path::Path;
use parking_lot::Mutex;
use rdkafka::admin::{AdminOptions, AlterConfig, ResourceSpecifier};
use rdkafka::message::OwnedHeaders;
use rdkafka::{Message, Offset, TopicPartitionList};
use tokio::sync::oneshot;

use crate::support::clients::THRESHOLD;
use crate::support::kafka::{Settings, Topic};
use crate::support::stores::{Place, path_of};
use crate::support::{payload, until};

pub const DAY: Duration = Duration::from_secs(24 * 60 * 60);
const NOTE: &str = "_cluster-id";

/// The sizes of the payloads in a [`history`]: offsets 0 to 3 are dropped, and 4 to 8 stay.
const DROPPED: [usize; 4] = [200, 201, 202, 203];
const KEPT: [usize; 5] = [300, 301, 302, 303, 10];

/// How Kafka comes to drop records.
#[derive(Debug, Clone, Copy)]
enum Loss {
    Compaction,
    Retention,
    DeleteRecords,
}

/// Deletes, with no waiting and no grace.
fn gc(topic: &Topic) -> Gc {
    at_once(Gc::new(&topic.name)).no_copies(true)
}

fn at_once(gc: Gc) -> Gc {
    gc.delete(true).grace(Duration::ZERO).settle(Duration::ZERO)
}

async fn cluster(topic: &Topic, settings: Settings<'_>) -> Cluster {
    Cluster::connect(&topic.config(settings)).await.unwrap()
}

async fn run(gc: Gc, topic: &Topic, place: &Place) -> Result<Collected> {
    gc.run(&cluster(topic, &[]).await, &place.store()).await
}

/// Holds a run still at the first report that `when` accepts, until `meanwhile` is done.
async fn run_paused(
    gc: Gc,
    (cluster, store): (Cluster, PayloadStore),
    when: fn(Progress) -> bool,
    meanwhile: impl Future<Output = ()>,
) -> Result<Collected> {
    let ((reach, reached), (resume, resumed)) = (oneshot::channel(), mpsc::channel::<()>());
    let barrier = Mutex::new(Some((reach, resumed)));
    let gc = gc.on_progress(move |progress| {
        if let Some((reach, resumed)) = barrier.lock().take_if(|_| when(progress)) {
            reach.send(()).unwrap();
            _ = resumed.recv();
        }
    });
    let runtime = tokio::runtime::Handle::current();
    let run = tokio::task::spawn_blocking(move || runtime.block_on(gc.run(&cluster, &store)));
    if reached.await.is_err() {
        panic!("the run ended before its pause: {:?}", run.await);
    }
    meanwhile.await;
    drop(resume);
    run.await.unwrap()
}

/// Holds a run still at the first of each thousand records, while `meanwhile` acts.
async fn run_in_steps(
    gc: Gc,
    (cluster, store): (Cluster, PayloadStore),
    mut meanwhile: impl AsyncFnMut(),
) -> Result<Collected> {
    let (pause, mut pauses) = tokio::sync::mpsc::unbounded_channel();
    let gc = gc.on_progress(move |progress| {
        if let Progress::Scanned(_) = progress {
            let (resume, resumed) = mpsc::channel::<()>();
            pause.send(resume).unwrap();
            _ = resumed.recv();
        }
    });
    let act = async {
        while let Some(_resumes_when_dropped) = pauses.recv().await {
            meanwhile().await;
        }
    };
    tokio::join!(async move { gc.run(&cluster, &store).await }, act).0
}

fn settling(progress: Progress) -> bool {
    matches!(progress, Progress::Settling(_))
}

/// A topic whose first four records the broker will [`lose`] on request. Their timestamps put them in a segment alone.
async fn history(store: &PayloadStore) -> Topic {
    let topic = Topic::real(1, &[("retention.ms", "-1"), ("segment.ms", "3600000")]).await;
    let producer = topic.producer(store, &[]).threshold(THRESHOLD).build().unwrap();
    for (days_ago, sizes) in [(3, &DROPPED[..]), (1, &KEPT[..4]), (0, &KEPT[4..])] {
        let timestamp = millis(SystemTime::now() - DAY * days_ago) as i64;
        let mut deliveries = Vec::new();
        for &size in sizes {
            let key = (size % 100).to_string();
            let record = topic.envelope().key(&key).timestamp(timestamp);
            deliveries.push(producer.enqueue_payload(record, payload(size as u64, size)).await.unwrap());
        }
        try_join_all(deliveries).await.unwrap();
    }
    topic
}

async fn lose(topic: &Topic, loss: Loss) {
    let settings: Settings = match loss {
        Loss::Compaction => &[("cleanup.policy", "compact"), ("min.cleanable.dirty.ratio", "0.01")],
        Loss::Retention => &[("retention.ms", "172800000")],
        Loss::DeleteRecords => return delete_records(topic, 0, Offset::Offset(DROPPED.len() as i64)).await,
    };
    let change =
        AlterConfig { specifier: ResourceSpecifier::Topic(&topic.name), entries: settings.iter().copied().collect() };
    topic.admin().alter_configs([&change], &AdminOptions::new()).await.unwrap().remove(0).unwrap();
    until(async || topic.sizes().await == KEPT.map(Some)).await;
}

pub async fn delete_records(topic: &Topic, partition: i32, before: Offset) {
    let mut offsets = TopicPartitionList::new();
    offsets.add_partition_offset(&topic.name, partition, before).unwrap();
    let answer = topic.admin().delete_records(&offsets, &AdminOptions::new()).await.unwrap();
    answer.elements()[0].error().unwrap();
}

async fn delete_topic(topic: &Topic) {
    topic.admin().delete_topics(&[&topic.name], &AdminOptions::new()).await.unwrap().remove(0).unwrap();
    let cluster = cluster(topic, &[]).await;
    until(async || cluster.partitions(&topic.name).await.is_err()).await;
}

fn marked() -> Option<OwnedHeaders> {
    Some(OwnedHeaders::new().insert(Reference::HEADER))
}

pub async fn forward(reference: &Reference, to: &Topic) {
    to.send_plain(Some(reference.to_json().as_bytes()), marked()).await;
}

/// An object that no record names, as a producer leaves when it crashes: without a note.
async fn orphan(topic: &Topic, place: &Place) -> Reference {
    let (store, client) = (place.store(), &place.client);
    let reference = store.offload(&topic.name, payload(7, 7)).await.unwrap();
    let day = path_of(reference.uri()).parent().and_then(|shard| shard.parent()).unwrap();
    client
        .delete(&day.join("_writer.unknown"))
        .await
        .or_else(|error| match error {
            object_store::Error::NotFound { .. } => Ok(()),
            other => Err(other),
        })
        .unwrap();
    reference
}

/// The name that a producer would have given an object `age` ago.
pub fn name(topic: &Topic, age: Duration) -> String {
    let created = SystemTime::now() - age;
    let random = uuid::Uuid::new_v4().as_bytes()[..10].try_into().unwrap();
    let id = uuid::Builder::from_unix_timestamp_millis(millis(created), &random).into_uuid().to_string();
    format!("{}/{}/{}/{id}", topic.name, DateTime::<Utc>::from(created).date_naive(), &id[34..])
}

/// Writes a file of three bytes below the store's base.
async fn plant(place: &Place, name: &str) -> Path {
    let path = Path::parse(format!("{}/{name}", place.prefix)).unwrap();
    place.client.put(&path, "old".into()).await.unwrap();
    path
}

/// Every file but the note.
async fn stored(place: &Place) -> BTreeSet<Path> {
    place
        .objects()
        .await
        .into_iter()
        .map(|object| object.location)
        .filter(|path| path.filename() != Some(NOTE))
        .collect()
}

/// In the order of their offsets, for a topic of one partition.
async fn references(topic: &Topic) -> Vec<Reference> {
    topic.raw_records().await.iter().filter_map(|record| Reference::from_message(record).unwrap()).collect()
}

async fn referenced(topic: &Topic) -> BTreeSet<Path> {
    references(topic).await.iter().map(|reference| path_of(reference.uri())).collect()
}

async fn exists(place: &Place, reference: &Reference) -> bool {
    stored(place).await.contains(&path_of(reference.uri()))
}

fn millis(time: SystemTime) -> u64 {
    time.duration_since(UNIX_EPOCH).unwrap().as_millis() as u64
}

fn size_of(message: &impl Message) -> usize {
    message.payload().unwrap().len()
}
