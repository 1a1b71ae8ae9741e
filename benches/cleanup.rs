//! The scan rate and the memory of `gc`, each side in a process of its own. It needs Kafka, and Linux for `/proc`.
//!
//! With no arguments it does nothing: the embedded broker keeps too little of a topic. `--services` runs it.

#[path = "../tests/common/resident.rs"]
mod resident;
#[allow(dead_code)]
#[path = "../tests/suite/support/mod.rs"]
mod support;
#[allow(dead_code)]
#[path = "throughput/table.rs"]
mod table;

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

use support::kafka::{Settings, Topic};
use support::{MIB, output_of, payload};
use table::{Table, compare};

/// The scanner's own settings.
const CLIENT: Settings = &[
    ("fetch.wait.max.ms", "500"),
    ("fetch.queue.backoff.ms", "10"),
    ("enable.auto.commit", "false"),
    ("enable.auto.offset.store", "false"),
];

#[derive(Serialize, Deserialize)]
struct Sample {
    scan_seconds: f64,
    seconds: f64,
    peak_mib: u64,
}

#[tokio::main]
async fn main() {
    let words: Vec<String> = std::env::args().skip(1).collect();
    if let [role, brokers, topic, partitions, folder, count] = &words[..] {
        let topic = Topic {
            name: topic.clone(),
            brokers: brokers.clone(),
            partitions: partitions.parse().unwrap(),
            mock: None,
        };
        return play(role, &topic, folder, count.parse().unwrap()).await;
    }
    if !words.iter().any(|word| word == "--services") {
        return println!("The cleanup benchmark needs Kafka: pass --services.");
    }
    scan_rate().await;
    memory().await;
}

/// Most records of a cluster hold no reference.
async fn scan_rate() {
    const COUNT: usize = 500_000;
    let (topic, folder) = (Topic::real(4, &[]).await, tempfile::tempdir().unwrap());
    let producer = topic.producer(&PayloadStore::in_memory(), &[]).build().unwrap();
    let mut bytes = 0;
    for n in 0..COUNT {
        let item = |k| serde_json::json!({ "sku": format!("sku-{}", n + k), "name": "Cordless drill, 18 V", "price": n % 997 });
        let items = Vec::from_iter((0..17).map(item));
        let event = serde_json::json!({ "order": uuid::Uuid::now_v7().to_string(), "items": items }).to_string();
        producer.enqueue(topic.record().payload(event.as_bytes())).await.map(drop).unwrap();
        bytes += event.len();
    }
    producer.flush(Timeout::Never).await.unwrap();
    let rate = async |role| {
        (bytes / MIB) as f64 / sample(role, &topic, folder.path().to_str().unwrap(), COUNT).await.scan_seconds
    };
    let row = Table { filters: Vec::new() }.row("`gc`, 1 KiB", "rdkafka").unwrap();
    row.print("scan", compare(async || rate("gc").await, async || rate("bare").await).await);
    topic.admin().delete_topics(&[&topic.name], &AdminOptions::new()).await.unwrap();
}

async fn memory() {
    const COUNT: usize = 1_000_000;
    let (topic, folder) = (Topic::real(1, &[]).await, tempfile::tempdir().unwrap());
    let folder = folder.path().to_str().unwrap();
    fill(&topic, folder, COUNT).await;
    let Sample { seconds, peak_mib, .. } = sample("gc", &topic, folder, COUNT).await;
    println!("| A dry run of `gc` on a million references and files | {seconds:.0} s, {peak_mib} MiB |");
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

async fn sample(role: &str, topic: &Topic, folder: &str, count: usize) -> Sample {
    let mut child = tokio::process::Command::new(std::env::current_exe().unwrap());
    let printed = output_of(child.args([
        role,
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
async fn play(role: &str, topic: &Topic, folder: &str, count: u64) {
    let started = Instant::now();
    let scan = if role == "gc" { gc(topic, folder, count).await } else { bare(topic, count) };
    let sample = Sample {
        scan_seconds: scan.as_secs_f64(),
        seconds: started.elapsed().as_secs_f64(),
        peak_mib: resident::kib(std::process::id(), "VmHWM").unwrap() / 1024,
    };
    println!("{}", serde_json::to_string(&sample).unwrap());
}

async fn gc(topic: &Topic, folder: &str, count: u64) -> Duration {
    let reports = Arc::new(Mutex::new(Vec::new()));
    let times = reports.clone();
    let gc = Gc::new(&topic.name).no_copies(true).adopt(true).on_progress(move |progress| {
        times.lock().extend(matches!(progress, Progress::Scanned(_)).then(Instant::now));
    });
    let cluster = Cluster::connect(&topic.config(&[])).await.unwrap();
    let collected = gc.run(&cluster, &PayloadStore::from_url(folder).unwrap()).await.unwrap();
    assert!(collected.records == count && [0, count].contains(&collected.referenced.count));
    let times = reports.lock();
    // The last report comes up to a stride before the end.
    (times[times.len() - 1] - times[0]).mul_f64(times.len() as f64 / (times.len() - 1) as f64)
}

fn bare(topic: &Topic, count: u64) -> Duration {
    let consumer: BaseConsumer = topic.group_config(CLIENT).create().unwrap();
    consumer.assign(&topic.all_partitions(Offset::Beginning)).unwrap();
    let mut records = consumer.iter().map(Result::unwrap);
    records.next();
    let started = Instant::now();
    assert_eq!(records.take(count as usize - 1).count() as u64, count - 1);
    started.elapsed()
}
