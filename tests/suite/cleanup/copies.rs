//! What counts as a reference, wherever and whenever it appears.

use rdkafka::admin::NewPartitions;
use rdkafka::producer::{FutureProducer, FutureRecord};
use rdkafka::util::Timeout;

use super::*;
use crate::support::clients::offsets;
use crate::support::deadline;
use crate::support::kafka::WAIT;

#[tokio::test]
#[ignore = "needs Kafka"]
async fn an_object_of_any_age_is_kept_while_any_scanned_topic_names_it() {
    deadline(async {
        let (topic, place) = (Topic::real(1, &[]).await, Place::filesystem());
        let endless = Topic::real(1, &[("retention.ms", "-1")]).await;
        let compacted = Topic::real(1, &[("cleanup.policy", "compact")]).await;
        let producer: FutureProducer = topic.config(&[]).create().unwrap();
        let mut expected = BTreeSet::new();
        // Under another base, or without the header, a copy counts all the same.
        for (holder, base, headers) in [(&endless, "s3://moved/x", marked()), (&compacted, "file:///nas", None)] {
            let name = name(&topic, 900 * DAY);
            expected.insert(plant(&place, &name).await);
            let value = format!(r#"{{"v":1,"uri":"{base}/{name}","size":3,"checksum":"blake3:{:064}"}}"#, 0);
            let record = FutureRecord { headers, ..holder.record().key("key").payload(value.as_bytes()) };
            producer.send(record, Timeout::Never).await.unwrap();
        }
        plant(&place, &name(&topic, 900 * DAY)).await;

        let both = gc(&topic).no_copies(false).also_scan(&endless.name).also_scan(format!("^{}$", compacted.name));
        let collected = run(both.adopt(true), &topic, &place).await.unwrap();
        assert_eq!(stored(&place).await, expected);
        assert_eq!(collected.topics, Vec::from_iter(BTreeSet::from([topic.name, endless.name, compacted.name])));
    })
    .await;
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn a_dead_letter_outlives_its_first_record() {
    deadline(async {
        let (dead_letters, place) = (Topic::real(1, &[]).await, Place::filesystem());
        let topic = history(&place.store()).await;
        forward(&references(&topic).await[0], &dead_letters).await;
        lose(&topic, Loss::Retention).await;

        let collected = run(gc(&topic).also_scan(&dead_letters.name), &topic, &place).await.unwrap();
        assert_eq!(collected.garbage.count, 3);
        assert_eq!(offsets(&dead_letters.assigned(&place.store(), &[]), 1).await, [0]);
    })
    .await;
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn a_copy_made_after_the_scan_is_found_even_in_a_new_topic_or_partition() {
    deadline(async {
        let (topic, place) = (Topic::real(1, &[]).await, Place::filesystem());
        topic.fill(&place.store(), 0, [200]).await;
        let mut orphans = Vec::new();
        for _ in 0..4 {
            orphans.push(orphan(&topic, &place).await);
        }
        let retries = format!("{}.retry", topic.name);
        let copy = async {
            forward(&orphans[0], &topic).await;
            forward(&orphans[1], &Topic::real_named(retries.clone(), 1, &[]).await).await;

            let grow = NewPartitions::new(&topic.name, 2);
            topic.admin().create_partitions([&grow], &AdminOptions::new()).await.unwrap().remove(0).unwrap();
            until(async || topic.admin().inner().fetch_watermarks(&topic.name, 1, WAIT).is_ok()).await;
            let (producer, value) = (topic.config(&[]).create::<FutureProducer>().unwrap(), orphans[2].to_json());
            producer.send(topic.record().partition(1).payload(value.as_bytes()), Timeout::Never).await.unwrap();
        };
        let ends = (cluster(&topic, &[]).await, place.store());
        let collected =
            run_paused(gc(&topic).also_scan(format!("^{}", topic.name)), ends, settling, copy).await.unwrap();

        assert_eq!((collected.referenced.count, collected.garbage.count, collected.topics.len()), (4, 1, 2));
        assert!(stored(&place).await.len() == 4 && !exists(&place, &orphans[3]).await);
    })
    .await;
}

#[tokio::test]
async fn each_batch_of_deletes_looks_for_new_copies() {
    deadline(async {
        let (topic, place) = (Topic::embedded(1), Place::memory());
        let store = place.store();
        topic.fill(&store, 0, [200]).await;
        for _ in 0..1_500 {
            store.offload(&topic.name, payload(7, 7)).await.unwrap();
        }
        let copy = async {
            let spared = stored(&place).await.difference(&referenced(&topic).await).next().unwrap().clone();
            let value = format!(r#"{{"v":1,"uri":"test://bucket/{spared}","size":7,"checksum":"blake3:{:064}"}}"#, 0);
            topic.send_plain(Some(value.as_bytes()), marked()).await;
        };
        let first_batch = |progress| progress == Progress::Deleted(1_000);
        let collected =
            run_paused(gc(&topic).adopt(true), (cluster(&topic, &[]).await, store), first_batch, copy).await.unwrap();
        assert_eq!(collected.garbage.count, 1_499);
        assert_eq!(stored(&place).await, referenced(&topic).await);
    })
    .await;
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn an_open_transaction_counts_and_the_users_group_is_left_alone() {
    deadline(async {
        let (topic, place) = (Topic::real(1, &[]).await, Place::filesystem());
        let store = place.store();
        let producer = topic.producer(&store, &[("transactional.id", &topic.name)]).threshold(0).build().unwrap();
        producer.init_transactions(WAIT).await.unwrap();
        producer.begin_transaction().unwrap();
        producer.send_payload(topic.envelope(), payload(200, 200), Timeout::Never).await.unwrap();
        topic.fill(&store, 0, [201]).await;
        orphan(&topic, &place).await;

        let config = topic.group_config(&[("isolation.level", "read_committed"), ("enable.auto.commit", "true")]);
        let cluster = Cluster::connect(&config).await.unwrap();
        let collected = gc(&topic).run(&cluster, &store).await.unwrap();
        assert_eq!((collected.referenced.count, collected.garbage.count), (2, 1));

        // Now the log ends in a marker, which no consumer is ever handed.
        producer.commit_transaction(WAIT).await.unwrap();
        until(async || topic.raw_records().await.len() == 2).await;
        assert_eq!(gc(&topic).run(&cluster, &store).await.unwrap().referenced.count, 2);
        assert_eq!(topic.committed(0), None);
        assert_eq!(offsets(&topic.assigned(&store, &[]), 2).await, [0, 1]);
    })
    .await;
}

#[tokio::test]
async fn inline_records_name_nothing_and_stop_nothing() {
    deadline(async {
        let (topic, place) = (Topic::embedded(2), Place::filesystem());
        topic.fill(&place.store(), 1, [200, 10, 0]).await;
        topic.send_plain(None, marked()).await;
        topic.send_plain(Some(br#"{"v":2,"uri":"somebody's data"}"#), None).await;
        let collected = run(gc(&topic), &topic, &place).await.unwrap();
        assert_eq!((collected.records, collected.referenced.count), (5, 1));
    })
    .await;
}

#[tokio::test]
async fn a_damaged_reference_keeps_its_object_however_it_is_spaced() {
    deadline(async {
        let (topic, place) = (Topic::embedded(1), Place::filesystem());
        let layouts = [
            r#"{"v":1,"uri":"URI","size":7,"encoding":["zstd"]}"#,
            r#"{"v": 1, "uri": "URI", "size": 7, "encoding": ["zstd"]}"#,
            "\u{feff}{\r\n\t\"uri\" : \"URI\",\r\n\t\"v\" : 1\r\n}\r\n",
            r#"{"v": 1, "uri": "URI", "si"#,
        ];
        for layout in layouts {
            let value = layout.replace("URI", orphan(&topic, &place).await.uri());
            topic.send_plain(Some(value.as_bytes()), marked()).await;
        }
        let ignoring_all = (0..4).fold(gc(&topic), |gc, offset| gc.ignore_range(&topic.name, 0, offset..=offset));
        for gc in [ignoring_all, gc(&topic).ignore_range(&topic.name, 0, 3..=3)] {
            assert_eq!(run(gc, &topic, &place).await.unwrap().referenced.count, 4);
        }
    })
    .await;
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn an_erasure_marker_is_kept_for_a_copy_that_was_made_after_the_scan() {
    deadline(async {
        let (topic, place) = (Topic::real(1, &[]).await, Place::filesystem());
        topic.fill(&place.store(), 0, [200]).await;
        let erased = name(&topic, 9 * DAY);
        let marker = plant(&place, &format!("{erased}.erased")).await;
        let copy = format!(r#"{{"v":1,"uri":"file:///nas/{erased}","size":3,"checksum":"blake3:{:064}"}}"#, 0);

        let clients = (cluster(&topic, &[]).await, place.store());
        let is_settling = |progress| matches!(progress, Progress::Settling(_));
        run_paused(gc(&topic), clients, is_settling, topic.send_plain(Some(copy.as_bytes()), marked())).await.unwrap();
        place.client.head(&marker).await.unwrap();
    })
    .await;
}
