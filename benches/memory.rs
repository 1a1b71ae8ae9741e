//! Peak resident memory, each side in a process of its own. It reads `/proc`, so it needs Linux.
//!
//! With no arguments it uses the embedded broker and the filesystem. `--services` uses Kafka and S3, and adds the
//! gateway.

#[path = "../tests/common/resident.rs"]
mod resident;
#[allow(dead_code)]
#[path = "../tests/suite/support/mod.rs"]
mod support;

use std::fs::File;
use std::io::Write;
use std::path::Path;
use std::time::Duration;

use futures::{StreamExt, TryStreamExt};
use kafka_claim_check::{Payload, PayloadStore};
use rdkafka::Message;
use rdkafka::util::Timeout;

use support::kafka::Topic;
use support::stores::{Place, S3_OPTIONS};
use support::{MIB, output_of, payload};

#[tokio::main]
async fn main() {
    let words: Vec<String> = std::env::args().skip(1).collect();
    if let [role, brokers, topic, url, file] = &words[..] {
        let topic = Topic { name: topic.clone(), brokers: brokers.clone(), partitions: 1, mock: None };
        return play(role, &topic, url, file).await;
    }
    let services = words.iter().any(|word| word == "--services");
    let topic = async || if services { Topic::real(1, &[]).await } else { Topic::embedded(1) };
    let place = &if services { Place::s3() } else { Place::filesystem() };
    let (produce, consume) = round_trip(&topic().await, place, 4_096).await;
    println!("| Memory to send a file of 4 GiB, and to receive it | {produce} MiB, {consume} MiB |");

    // The same object stands behind every record, which spares 20 GiB of disk and changes nothing for the reader.
    let topic = topic().await;
    let reference = place.store().offload(&topic.name, payload(0, 2 * MIB)).await.unwrap().to_json();
    let producer = topic.producer(&place.store(), &[]).build().unwrap();
    for _ in 0..10_000 {
        let marker = rdkafka::message::OwnedHeaders::new().insert(kafka_claim_check::Reference::HEADER);
        producer.enqueue(topic.record().headers(marker).payload(reference.as_bytes())).await.map(drop).unwrap();
    }
    producer.flush(Timeout::Never).await.unwrap();
    let slow = peak("slow", &topic, place, Path::new("-")).await;
    println!("| Memory of a slow consumer behind 10,000 payloads of 2 MiB | {slow} MiB |");
    #[cfg(feature = "cli")]
    if services {
        println!("| Memory of the gateway, with 200 clients of 10 MiB records | {} MiB |", gateway_peak(200).await);
    }
}

/// Half of the clients produce and half consume, all at once, each pair on a partition of its own.
#[cfg(feature = "cli")]
async fn gateway_peak(clients: i32) -> u64 {
    use rdkafka::consumer::{Consumer, StreamConsumer};
    use rdkafka::producer::FutureProducer;

    let (topic, place, bytes) = (Topic::real(clients / 2, &[]).await, Place::filesystem(), payload(0, 10 * MIB));
    let gateway = support::gateway::Process::start(&format!("-b {} {}", topic.brokers, place.arguments())).await;
    let topic = topic.through(gateway.address);
    let pair = async |partition| {
        let producer: FutureProducer = topic.config(&[("message.max.bytes", "11000000")]).create().unwrap();
        let consumer: StreamConsumer = topic.group_config(&[("fetch.wait.max.ms", "500")]).create().unwrap();
        let mut own = rdkafka::TopicPartitionList::new();
        own.add_partition_offset(&topic.name, partition, rdkafka::Offset::Beginning).unwrap();
        consumer.assign(&own).unwrap();
        let send = || producer.send(topic.record().partition(partition).payload(&bytes[..]), Timeout::Never);
        let receive = async || assert!(consumer.recv().await.unwrap().payload() == Some(&bytes));
        let records = 600 / clients;
        tokio::join!(
            futures::stream::iter(0..records).for_each(async |_| _ = send().await.unwrap()),
            futures::stream::iter(0..records).for_each(async |_| receive().await),
        );
    };
    futures::future::join_all((0..clients / 2).map(pair)).await;
    resident::kib(gateway.child.id().unwrap(), "VmHWM").unwrap() / 1024
}

/// Checks that the file comes back whole, and gives the two peaks.
async fn round_trip(topic: &Topic, place: &Place, mib: u64) -> (u64, u64) {
    let (folder, mut sent) = (tempfile::tempdir().unwrap(), blake3::Hasher::new());
    let path = folder.path().join("video");
    let mut file = File::create(&path).unwrap();
    for piece in (0..mib).map(|seed| payload(seed, MIB)) {
        sent.update(&piece);
        file.write_all(&piece).unwrap();
    }
    let produce = peak("produce", topic, place, &path).await;
    drop((file, std::fs::remove_file(&path)));
    let consume = peak("consume", topic, place, &path).await;
    assert_eq!(blake3::Hasher::new().update_reader(File::open(&path).unwrap()).unwrap().finalize(), sent.finalize());

    let objects = place.client.list(Some(&place.prefix)).map_ok(|object| object.location).boxed();
    place.client.delete_stream(objects).try_collect::<Vec<_>>().await.unwrap();
    (produce, consume)
}

async fn peak(role: &str, topic: &Topic, place: &Place, file: &Path) -> u64 {
    let mut child = tokio::process::Command::new(std::env::current_exe().unwrap());
    let printed = output_of(child.args([role, &topic.brokers, &topic.name, &place.url]).arg(file)).await;
    serde_json::from_slice(&printed).unwrap()
}

async fn play(role: &str, topic: &Topic, url: &str, file: &str) {
    let options = S3_OPTIONS.iter().filter(|_| url.starts_with("s3:"));
    let store = options
        .fold(PayloadStore::builder(url), |builder, (name, value)| builder.option(*name, *value))
        .build()
        .unwrap();
    match role {
        "produce" => {
            let producer = topic.producer(&store, &[]).build().unwrap();
            producer.send_payload(topic.envelope(), Payload::file(file), Timeout::Never).await.unwrap();
        }
        "consume" => {
            let consumer = topic.assign(topic.consumer(&store, &[]).build_lazy().unwrap());
            consumer.recv().await.unwrap().reader().unwrap().save(file).await.unwrap();
        }
        _ => {
            let consumer = topic.assigned(&store, &[]);
            for _ in 0..1_000 {
                assert_eq!(consumer.recv().await.unwrap().payload().unwrap().len(), 2 * MIB);
                tokio::time::sleep(Duration::from_millis(10)).await;
            }
        }
    }
    println!("{}", resident::kib(std::process::id(), "VmHWM").unwrap() / 1024);
}
