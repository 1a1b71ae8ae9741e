//! How `gc` scales, each side in a process of its own. It needs Kafka, and Linux for `/proc`.
//!
//! With no arguments it does nothing: the embedded broker keeps too little of a topic. `--services` runs it.

#[path = "../tests/common/resident.rs"]
mod resident;
#[allow(dead_code)]
#[path = "../tests/suite/support/mod.rs"]
mod support;

use std::sync::Arc;
use std::time::{Duration, Instant};

use kafka_claim_check::cleanup::{Gc, Progress};
use kafka_claim_check::{Cluster, PayloadStore, Reference};
use parking_lot::Mutex;
use rdkafka::Offset;
use rdkafka::admin::AdminOptions;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::message::OwnedHeaders;
use rdkafka::util::Timeout;
use serde::{Deserialize, Serialize};
use tempfile::TempDir;

use support::kafka::{Settings, Topic};
use support::{output_of, payload};

const ROUNDS: usize = 5;
const REFERENCES_PER_TOPIC: usize = 1_000;

/// The scanner's own settings.
const CLIENT: Settings = &[
    ("fetch.wait.max.ms", "500"),
    ("fetch.queue.backoff.ms", "10"),
    ("enable.auto.commit", "false"),
    ("enable.auto.offset.store", "false"),
];

/// For the rounds that measure memory. By default librdkafka's queue takes up to 64 MiB, as full as chance leaves it.
const SHORT_QUEUE: Settings = &[("queued.min.messages", "1000")];

#[derive(Serialize, Deserialize)]
struct Sample {
    scan_seconds: f64,
    seconds: f64,
    peak_bytes: f64,
}

#[tokio::main]
async fn main() {
    let words: Vec<String> = std::env::args().skip(1).collect();
    if let [role, queue, brokers, topic, partitions, folder, count] = &words[..] {
        let topic = Topic {
            name: topic.clone(),
            brokers: brokers.clone(),
            partitions: partitions.parse().unwrap(),
            mock: None,
        };
        let settings = if queue == "short" { SHORT_QUEUE } else { &[] };
        return play(role, &topic, settings, folder, count.parse().unwrap()).await;
    }
    if !words.iter().any(|word| word == "--services") {
        return println!("The cleanup benchmark needs Kafka: pass --services.");
    }
    plain_records().await;
    many_topics().await;
    one_topic().await;
}

async fn one_topic() {
    println!(
        "| References | Whole run | Per reference | Scan rate to a bare consumer's | Peak memory, bare's | More, per reference |"
    );
    println!("| --- | --- | --- | --- | --- | --- |");
    for count in [100_000, 300_000, 1_000_000] {
        let (topic, folder) = (Topic::real(1, &[]).await, tempfile::tempdir().unwrap());
        let folder = folder.path().to_str().unwrap();
        fill(&topic, folder, count).await;
        let both = async |queue: &str| {
            (sample("gc", queue, &topic, folder, count).await, sample("bare", queue, &topic, folder, count).await)
        };
        let (ours, theirs) = both("short").await;
        let (ours, theirs, mut rounds) = (ours.peak_bytes, theirs.peak_bytes, Vec::new());
        for _ in 0..ROUNDS {
            rounds.push(both("default").await);
        }
        let (ratio, lowest, highest) = spread(rounds.iter().map(|(gc, bare)| bare.scan_seconds / gc.scan_seconds));
        let (seconds, count) = (spread(rounds.iter().map(|(gc, _)| gc.seconds)).0, count as f64);
        println!(
            "| {count} | {seconds:.2} s | {:.1} µs | {ratio:.2}x ({lowest:.2}-{highest:.2}) | {:.0} MiB, {:.0} MiB | {:.0} B |",
            seconds * 1e6 / count,
            ours / 1_048_576.0,
            theirs / 1_048_576.0,
            (ours - theirs) / count,
        );
        topic.admin().delete_topics(&[&topic.name], &AdminOptions::new()).await.unwrap();
    }
}

/// Most records of a cluster hold no reference.
async fn plain_records() {
    const COUNT: usize = 500_000;
    println!("| Records of 1 KiB | Scan rate to a bare consumer's |\n| --- | --- |");
    let event = |n: usize| {
        let item = |k| serde_json::json!({ "sku": format!("sku-{}", n + k), "name": "Cordless drill, 18 V", "price": n % 997 });
        let items = Vec::from_iter((0..17).map(item));
        serde_json::json!({ "order": uuid::Uuid::now_v7().to_string(), "items": items }).to_string().into()
    };
    let values: [(&str, &dyn Fn(usize) -> bytes::Bytes); 2] =
        [("JSON", &event), ("Random bytes", &|n| payload(n as u64, 1_024))];
    for (name, value) in values {
        let (topic, folder) = (Topic::real(4, &[]).await, tempfile::tempdir().unwrap());
        let producer = topic.producer(&PayloadStore::in_memory(), &[]).build().unwrap();
        for n in 0..COUNT {
            producer.enqueue(topic.record().payload(&value(n)[..])).await.map(drop).unwrap();
        }
        producer.flush(Timeout::Never).await.unwrap();
        let seconds =
            async |role| sample(role, "default", &topic, folder.path().to_str().unwrap(), COUNT).await.scan_seconds;
        let mut rounds = Vec::new();
        for _ in 0..ROUNDS {
            rounds.push(seconds("bare").await / seconds("gc").await);
        }
        let (ratio, lowest, highest) = spread(rounds.into_iter());
        println!("| {name} | {ratio:.2}x ({lowest:.2}-{highest:.2}) |");
        topic.admin().delete_topics(&[&topic.name], &AdminOptions::new()).await.unwrap();
    }
    println!();
}

/// Each topic has an orphan, so each run waits and deletes.
async fn many_topics() {
    println!("| Topics of 1,000 references | Whole run | To the smallest |\n| --- | --- | --- |");
    let (folder, mut topics, mut smallest) = (tempfile::tempdir().unwrap(), Vec::new(), None);
    for count in [20, 200] {
        while topics.len() < count {
            let topic = Topic::real(1, &[]).await;
            fill(&topic, folder.path().to_str().unwrap(), REFERENCES_PER_TOPIC).await;
            topics.push(topic);
        }
        let mut rounds = Vec::new();
        for _ in 0..ROUNDS {
            rounds.push(collect(&folder, &topics).await);
        }
        let (seconds, lowest, highest) = spread(rounds.into_iter());
        println!(
            "| {count} | {seconds:.2} s ({lowest:.2}-{highest:.2}) | {:.1}x |",
            seconds / *smallest.get_or_insert(seconds)
        );
    }
    println!();
    let names = Vec::from_iter(topics.iter().map(|topic| topic.name.as_str()));
    topics[0].admin().delete_topics(&names, &AdminOptions::new()).await.unwrap();
}

/// The seconds that `gc --all-topics --delete` takes. Its one wait is counted, and set to nothing.
async fn collect(folder: &TempDir, topics: &[Topic]) -> f64 {
    let store = PayloadStore::from_url(folder.path().to_str().unwrap()).unwrap();
    for topic in topics {
        store.offload(&topic.name, payload(0, 1)).await.unwrap();
    }
    let (waits, started) = (Arc::new(Mutex::new(0)), Instant::now());
    let counted = waits.clone();
    let gc = Gc::all_topics().delete(true).adopt(true).grace(Duration::ZERO).settle(Duration::ZERO);
    let gc = gc.on_progress(move |progress| *counted.lock() += u32::from(matches!(progress, Progress::Settling(_))));
    let collected = gc.run(&Cluster::connect(&topics[0].config(&[])).await.unwrap(), &store).await.unwrap();
    assert_eq!((collected.referenced.count, *waits.lock()), ((topics.len() * REFERENCES_PER_TOPIC) as u64, 1));
    assert!(collected.garbage.count >= topics.len() as u64);
    started.elapsed().as_secs_f64()
}

/// The median, the lowest and the highest.
fn spread(rounds: impl Iterator<Item = f64>) -> (f64, f64, f64) {
    let mut values: Vec<f64> = rounds.collect();
    values.sort_by(f64::total_cmp);
    (values[ROUNDS / 2], values[0], values[ROUNDS - 1])
}

/// Each reference has an empty file, which is all that `gc` looks at.
async fn fill(topic: &Topic, folder: &str, count: usize) {
    let store = PayloadStore::from_url(folder).unwrap();
    let model = store.offload(&topic.name, payload(0, 1)).await.unwrap();
    let (json, tail) = (model.to_json(), &model.uri()[model.uri().len() - 39..]);
    let day = std::path::Path::new(model.uri().trim_start_matches("file://").trim_end_matches(tail));
    (0..=u8::MAX).for_each(|shard| std::fs::create_dir_all(day.join(format!("{shard:02x}"))).unwrap());

    let producer = topic.producer(&store, &[]).build().unwrap();
    for _ in 0..count {
        let id = format!("{}{}", &tail[3..22], &uuid::Uuid::new_v4().to_string()[19..]);
        let name = format!("{}/{id}", &id[34..]);
        std::fs::File::create(day.join(&name)).unwrap();
        let (value, marker) = (json.replace(tail, &name), OwnedHeaders::new().insert(Reference::HEADER));
        producer.enqueue(topic.record().headers(marker).payload(value.as_bytes())).await.map(drop).unwrap();
    }
    producer.flush(Timeout::Never).await.unwrap();
}

async fn sample(role: &str, queue: &str, topic: &Topic, folder: &str, count: usize) -> Sample {
    let mut child = tokio::process::Command::new(std::env::current_exe().unwrap());
    let printed = output_of(child.args([
        role,
        queue,
        &topic.brokers,
        &topic.name,
        &topic.partitions.to_string(),
        folder,
        &count.to_string(),
    ]))
    .await;
    serde_json::from_slice(&printed).unwrap()
}

/// Both sides time the scan from their first record to their last.
async fn play(role: &str, topic: &Topic, settings: Settings<'_>, folder: &str, count: u64) {
    let started = Instant::now();
    let scan = if role == "gc" { gc(topic, settings, folder, count).await } else { bare(topic, settings, count) };
    let sample = Sample {
        scan_seconds: scan.as_secs_f64(),
        seconds: started.elapsed().as_secs_f64(),
        peak_bytes: resident::kib(std::process::id(), "VmHWM").unwrap() as f64 * 1024.0,
    };
    println!("{}", serde_json::to_string(&sample).unwrap());
}

async fn gc(topic: &Topic, settings: Settings<'_>, folder: &str, count: u64) -> Duration {
    let reports = Arc::new(Mutex::new(Vec::new()));
    let times = reports.clone();
    let gc = Gc::new(&topic.name).no_copies(true).adopt(true).on_progress(move |progress| {
        times.lock().extend(matches!(progress, Progress::Scanned(_)).then(Instant::now));
    });
    let cluster = Cluster::connect(&topic.config(settings)).await.unwrap();
    let collected = gc.run(&cluster, &PayloadStore::from_url(folder).unwrap()).await.unwrap();
    assert!(collected.records == count && [0, count].contains(&collected.referenced.count));
    let times = reports.lock();
    // The last report comes up to a stride before the end.
    (times[times.len() - 1] - times[0]).mul_f64(times.len() as f64 / (times.len() - 1) as f64)
}

fn bare(topic: &Topic, settings: Settings<'_>, count: u64) -> Duration {
    let consumer: BaseConsumer = topic.group_config(&[CLIENT, settings].concat()).create().unwrap();
    consumer.assign(&topic.all_partitions(Offset::Beginning)).unwrap();
    let mut records = consumer.iter().map(Result::unwrap);
    records.next();
    let started = Instant::now();
    assert_eq!(records.take(count as usize - 1).count() as u64, count - 1);
    started.elapsed()
}
