//! What waits for the store, or is blocked, holds up nobody else.

use kafka_claim_check::Cluster;
use kafka_claim_check::operator::Erase;
use object_store::ObjectStoreExt;
use rdkafka::util::Timeout::Never;

use super::{Scene, object_at, plain_producer, raw, send, value};
use crate::support::faulty::{Faulty, Op};
use crate::support::gateway::{Embedded, Process};
use crate::support::kafka::{BROKER, Topic};
use crate::support::{KIB, MIB, deadline, until};

#[tokio::test]
#[ignore = "needs Kafka"]
async fn a_producer_that_waits_for_the_store_leaves_room_for_inline_records() {
    deadline(async {
        let scene = Scene::with(Topic::real(1, &[]).await, |_| {}).await;
        let (_never_opened, mut waiting) = (scene.faulty.hold(|request| request.op == Op::Put), scene.raw().await);
        let batch = raw::batch(&[value(995_000)]);
        for _ in 0..60 {
            waiting.start_produce(-1, 600_000, &[(0, &batch)]).await;
        }
        scene.faulty.reaches(Op::Put, 32).await;
        scene.append(0, &[900 * KIB]).await;
        assert_eq!(scene.topic.sizes().await, [Some(900 * KIB)]);
    })
    .await;
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn the_record_behind_an_erased_one_gets_memory_that_a_blocked_partition_has_read_ahead_into() {
    deadline(async {
        let (topic, faulty) = (Topic::real(2, &[]).await, Faulty::default());
        let store = faulty.builder().batch_memory_budget(MIB).build().unwrap();
        topic.fill(&store, 0, (0..20).map(|index| 100 * KIB + index)).await;
        faulty.memory.delete(&object_at(&topic, 0).await).await.unwrap();
        topic.fill(&store, 1, [500, 600 * KIB]).await;
        let cluster = Cluster::connect(&topic.config(&[])).await.unwrap();
        Erase::at(&topic.name, 1, 0).delete(true).run(&cluster, &store).await.unwrap();

        let gateway = Embedded::start(BROKER, store, |_| {}).await;
        let mut client = raw::Client::connect(gateway.address.port(), &topic.name).await;
        assert_eq!(client.next_from(0).await.error, 91);
        until(async || client.fetch(&[(0, 0), (1, 0)]).await.partitions[1].records == [(1, 600 * KIB)]).await;
    })
    .await;
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn a_withheld_partitions_batches_leave_room_to_decompress_anothers() {
    deadline(async {
        let scene = Scene::with(Topic::real(2, &[]).await, |_| {}).await;
        let zstd = [("compression.type", "zstd"), ("batch.size", "50000000"), ("linger.ms", "1000")];
        let (through, direct) = (plain_producer(&scene.through, &zstd), plain_producer(&scene.topic, &zstd));
        assert_eq!(send(&through, &scene.through, &[MIB]).await, [None]);
        // The reference again, in a batch that decompresses to 10 MiB.
        let (reference, zeros) = (scene.topic.raw_records().await.remove(0), vec![0; 30 * MIB]);
        let values = [(0, rdkafka::Message::payload(&reference).unwrap()), (0, &zeros[..10 * MIB]), (1, &zeros)];
        let records = values.map(|(partition, value)| scene.topic.record().partition(partition).payload(value));
        futures::future::try_join_all(records.map(|record| direct.send(record, Never))).await.unwrap();

        let (_never_opened, mut client) = (scene.faulty.hold(|request| request.op == Op::Get), scene.raw().await);
        until(async || {
            client.start_fetch(&[(0, 1), (1, 0)]).await;
            // An answer without records is far shorter than the compressed batch.
            client.receive().await.unwrap().len() > 500
        })
        .await;
    })
    .await;
}

#[cfg(unix)]
#[tokio::test]
#[ignore = "needs Kafka"]
async fn a_download_that_hangs_is_named_in_the_log() {
    deadline(async {
        let (topic, folder) = (Topic::real(1, &[]).await, tempfile::tempdir().unwrap());
        topic
            .fill(&kafka_claim_check::PayloadStore::from_url(folder.path().to_str().unwrap()).unwrap(), 0, [500])
            .await;
        // Opening a pipe waits for its writer.
        let file = format!("/{}", object_at(&topic, 0).await);
        std::fs::remove_file(&file).unwrap();
        crate::support::output_of(tokio::process::Command::new("mkfifo").arg(file)).await;
        let store = format!("--store {} --store-option stall_timeout=1h", folder.path().display());
        let gateway = Process::start(&format!("-b {BROKER} {store}")).await;
        let mut client = raw::Client::connect(gateway.address.port(), &topic.name).await;
        tokio::select! {
            answer = client.next_from(0) => panic!("{answer:?}"),
            line = gateway.logs("a partition waits") => assert!(line.contains("partition=0 offset=0"), "{line}"),
        }
    })
    .await;
}
