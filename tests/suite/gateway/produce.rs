//! Producing through the gateway. Each test checks what is in Kafka.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use kafka_claim_check::cleanup::Gc;
use kafka_claim_check::{Cluster, Reference};
use rdkafka::Message;
use rdkafka::message::{Header, OwnedHeaders};
use rdkafka::producer::Producer;
use rdkafka::types::RDKafkaErrorCode;
use rdkafka::util::Timeout::Never;
use tokio::io::AsyncWriteExt;
use tokio::sync::Semaphore;

use super::{Scene, plain_consumer, plain_producer, raw, receive, send, value};
use crate::support::clients::{header_list, offsets};
use crate::support::faulty::Op;
use crate::support::kafka::{Topic, WAIT};
use crate::support::{KIB, MIB, deadline, until};

fn denied() -> object_store::Error {
    object_store::Error::PermissionDenied { path: "object".into(), source: "injected failure".into() }
}

async fn is_offloaded(topic: &Topic) -> Vec<bool> {
    topic.raw_records().await.iter().map(|record| Reference::from_message(record).unwrap().is_some()).collect()
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn every_codec_keeps_keys_headers_and_timestamps_and_hides_no_reference() {
    deadline(async {
        for codec in ["none", "gzip", "snappy", "lz4", "zstd"] {
            let scene = Scene::with(Topic::real(1, &[]).await, |_| {}).await;
            let producer = plain_producer(
                &scene.through,
                &[("compression.type", codec), ("batch.size", "9000000"), ("linger.ms", "200")],
            );
            let twice = [Some("1"), None].map(|value| Header { key: "twice", value });
            let headers = twice.into_iter().fold(OwnedHeaders::new(), OwnedHeaders::insert);
            let values = [vec![1; 300 * KIB], vec![2; 2 * MIB], Vec::new()];
            let time = std::time::UNIX_EPOCH.elapsed().unwrap().as_millis() as i64;
            let sends = values.iter().zip(0..).map(|(value, age)| {
                let record = scene.through.record().key("key").payload(&value[..]).headers(headers.clone());
                producer.send(record.timestamp(time - age), Never)
            });
            futures::future::try_join_all(sends).await.unwrap();
            assert_eq!(is_offloaded(&scene.topic).await, [false, true, false], "{codec}");

            let library = scene.topic.assigned(&scene.faulty.store(), &[]);
            for ((record, value), age) in scene.through.raw_records().await.iter().zip(&values).zip(0..) {
                assert!(record.payload() == Some(value) && library.recv().await.unwrap().payload() == Some(value));
                assert_eq!((record.key(), record.timestamp().to_millis()), (Some(&b"key"[..]), Some(time - age)));
                assert_eq!(header_list(record.headers()), header_list(Some(&headers)));
            }
        }
    })
    .await;
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn uploads_overlap_and_records_stay_in_order() {
    deadline(async {
        let scene = Scene::new(1).await;
        let first = scene.faulty.hold(|request| request.size == 500);
        let (producer, sizes) = (plain_producer(&scene.through, &[("batch.num.messages", "1")]), [500, 501, 5, 502]);
        let open = async {
            scene.faulty.reaches(Op::Put, 3).await;
            assert_eq!(scene.topic.sizes().await, []);
            first.open();
        };
        assert_eq!(tokio::join!(send(&producer, &scene.through, &sizes), open).0, [None; 4]);
        assert_eq!(scene.topic.sizes().await, sizes.map(Some));
    })
    .await;
}

/// A broker that does not know the producer takes any sequence, and librdkafka then reports the earlier ones delivered.
#[tokio::test]
#[ignore = "needs Kafka"]
async fn nothing_overtakes_a_first_upload_that_fails() {
    deadline(async {
        for idempotence in ["true", "false"] {
            let scene = Scene::new(1).await;
            let (later_uploads, has_failed) = (Arc::new(Semaphore::new(0)), AtomicBool::new(false));
            scene.faulty.on(move |request| {
                later_uploads.add_permits((request.size > 500).into());
                let (later_uploads, fails) =
                    (later_uploads.clone(), request.size == 500 && !has_failed.swap(true, Ordering::Relaxed));
                async move {
                    if fails {
                        later_uploads.acquire_many(2).await.unwrap().forget();
                        Err(denied())
                    } else {
                        Ok(())
                    }
                }
            });
            let settings = [("enable.idempotence", idempotence), ("batch.num.messages", "1")];
            let sizes = [500, 501, 5, 502];
            assert_eq!(send(&plain_producer(&scene.through, &settings), &scene.through, &sizes).await, [None; 4]);
            assert_eq!(scene.topic.sizes().await, sizes.map(Some), "idempotence: {idempotence}");
        }
    })
    .await;
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn a_late_upload_is_answered_in_time_and_ends_the_connection() {
    deadline(async {
        let scene = Scene::new(1).await;
        let (_never_opened, mut client) = (scene.faulty.hold(|request| request.op == Op::Put), scene.raw().await);
        for size in [5, 500, 6] {
            client
                .start_produce(-1, if size == 500 { 1_000 } else { 30_000 }, &[(0, &raw::batch(&[value(size)]))])
                .await;
        }
        assert_eq!(client.produced().await[0].0, 0);
        let (code, message) = client.produced().await.remove(0);
        assert!(code == 19 && message.contains("timeout"), "{code}: {message}");
        assert_eq!((client.receive().await, scene.topic.sizes().await), (None, vec![Some(5)]));
    })
    .await;
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn a_client_that_has_gone_has_its_records_forwarded_only_if_it_expects_no_answer() {
    deadline(async {
        let scene = Scene::new(1).await;
        let uploads = scene.faulty.hold(|request| request.op == Op::Put);
        let mut clients = Vec::new();
        for (acks, size) in [(-1, 500), (0, 600)] {
            let mut client = scene.raw().await;
            for size in [size, size / 100] {
                client.start_produce(acks, 30_000, &[(0, &raw::batch(&[value(size)]))]).await;
            }
            client.socket.shutdown().await.unwrap();
            clients.push(client);
        }
        assert_eq!(clients[0].receive().await, None);
        clients.clear();
        uploads.open();
        until(async || scene.topic.sizes().await.len() >= 2).await;
        assert_eq!(scene.topic.sizes().await, [Some(600), Some(6)]);
    })
    .await;
}

/// Go's producers form such batches, because they have one limit for a record and for a batch.
#[tokio::test]
#[ignore = "needs Kafka"]
async fn a_batch_is_made_to_fit_by_its_largest_values_or_is_refused_whole() {
    deadline(async {
        let scene = Scene::with(Topic::real(1, &[]).await, |_| {}).await;
        let tiny = raw::batch(&vec![value(KIB); 2_000]);
        assert_eq!(scene.raw().await.produce(0, &tiny).await.0, RDKafkaErrorCode::MessageSizeTooLarge as i16);
        assert_eq!((scene.topic.sizes().await, scene.faulty.count(Op::Put)), (Vec::new(), 0));

        scene.append(0, &[400 * KIB, 800 * KIB, KIB, 700 * KIB, 500 * KIB]).await;
        assert_eq!(is_offloaded(&scene.topic).await, [false, true, false, true, false]);
        // As many as `limits gateway` allows, each just too small to be offloaded.
        scene.append(0, &[16 * KIB - 1; 60]).await;
    })
    .await;
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn a_batch_that_can_never_pass_fails_alone_and_says_why() {
    deadline(async {
        let mut scene = Scene::new(2).await;
        let store = scene.faulty.builder().max_payload_size(1_000).build().unwrap();
        scene.gateway =
            crate::support::gateway::Embedded::start(&scene.topic.brokers, store, |it| it.threshold = 100).await;
        let bomb = raw::batch_around(&zstd::encode_all(&vec![0; 101 * MIB][..], 1).unwrap(), 1, 4);
        let mut client = scene.raw().await;
        for (batch, cause) in [
            (raw::batch(&[value(500), value(1_001)]), "--max-record-size"),
            (bomb, "decompresses to more than"),
            (raw::batch_around(b"\x09", 1, 0), "negative length"),
            (raw::batch_around(b"not gzip", 1, 1), "cannot be decompressed"),
            ([raw::batch(&[value(1)]), raw::batch(&[value(2)])].concat(), "exactly one batch"),
        ] {
            client.start_produce(-1, 30_000, &[(0, &batch), (1, &raw::batch(&[value(600)]))]).await;
            let answers = client.produced().await;
            assert!(answers[0].0 == 87 && answers[0].1.contains(cause) && answers[1].0 == 0, "{answers:?}");
        }
        assert_eq!((scene.topic.sizes().await, scene.faulty.count(Op::Put)), (vec![Some(600); 5], 5));
    })
    .await;
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn a_damaged_batch_gets_no_new_checksum() {
    deadline(async {
        let (scene, mut batch) = (Scene::new(1).await, raw::batch(&[value(500)]));
        batch[300] ^= 1;
        let (code, message) = scene.raw().await.produce(0, &batch).await;
        assert!(code == 19 && message.contains("checksum"), "{code}: {message}");
        assert_eq!(scene.topic.sizes().await, []);
    })
    .await;
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn a_reader_of_committed_records_gets_them_without_the_aborted_ones_objects() {
    deadline(async {
        let scene = Scene::new(1).await;
        let producer = plain_producer(&scene.through, &[("transactional.id", &scene.topic.name)]);
        producer.init_transactions(WAIT).unwrap();
        for (sizes, commits) in [([500, 5], true), ([600, 6], false), ([700, 7], true)] {
            producer.begin_transaction().unwrap();
            assert_eq!(send(&producer, &scene.through, &sizes).await, [None; 2]);
            if commits { producer.commit_transaction(WAIT) } else { producer.abort_transaction(WAIT) }.unwrap();
        }
        let committed = [(0, 500), (1, 5), (6, 700), (7, 7)];
        assert_eq!(receive(&plain_consumer(&scene.through, &[]), 4).await, committed);
        assert_eq!(scene.faulty.count(Op::Get), 2);
        let uncommitted = plain_consumer(&scene.through, &[("isolation.level", "read_uncommitted")]);
        assert_eq!(receive(&uncommitted, 3).await[2], (3, 600));
        assert_eq!(offsets(&scene.topic.assigned(&scene.faulty.store(), &[]), 4).await, [0, 1, 6, 7]);
    })
    .await;
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn its_notes_let_cleanup_take_what_kafka_has_deleted() {
    deadline(async {
        let scene = Scene::new(1).await;
        scene.append(0, &[500, 600]).await;
        crate::cleanup::delete_records(&scene.topic, 0, rdkafka::Offset::Offset(1)).await;
        let cluster = Cluster::connect(&scene.topic.config(&[])).await.unwrap();
        let gc = Gc::new(&scene.topic.name).no_copies(true).grace(std::time::Duration::ZERO);
        let report = gc.run(&cluster, &scene.faulty.store()).await.unwrap();
        assert_eq!((report.garbage.count, report.referenced.count, report.foreign.count), (1, 1, 0));
    })
    .await;
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn a_topic_that_is_not_selected_passes_unopened() {
    deadline(async {
        let select = |options: &mut kafka_claim_check::internal::GatewayOptions| {
            (options.threshold, options.topics) = (0, Some("^another$".parse().unwrap()));
        };
        let scene = Scene::with(Topic::real(1, &[]).await, select).await;
        scene.append(0, &[500]).await;
        scene.topic.fill(&scene.faulty.store(), 0, [600]).await;
        assert_eq!(is_offloaded(&scene.through).await, [false, true]);
    })
    .await;
}
