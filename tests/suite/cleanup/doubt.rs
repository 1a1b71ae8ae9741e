//! In doubt, nothing is deleted.

use kafka_claim_check::{Error, ErrorKind};
use rdkafka::types::{RDKafkaApiKey, RDKafkaRespErr};

use super::*;
use crate::limits::secure;
use crate::support::deadline;

/// A folder with one object that the topic names, and one that a run in no doubt would delete.
async fn with_garbage(topic: &Topic) -> Place {
    let place = Place::filesystem();
    topic.fill(&place.store(), 0, [200]).await;
    orphan(topic, &place).await;
    place
}

async fn assert_refused(outcome: Result<Collected>, place: &Place, kind: ErrorKind, cause: &str) {
    let error: Error = outcome.unwrap_err();
    assert!(error.kind() == kind && error.to_string().contains(cause), "{error:?}");
    assert_eq!(stored(place).await.len(), 2);
}

fn fail_fetches(topic: &Topic, error: RDKafkaRespErr, times: usize) {
    topic.mock.as_ref().unwrap().request_errors(RDKafkaApiKey::Fetch, &vec![error; times]);
}

#[tokio::test]
async fn deleting_takes_a_valid_pattern_and_topic() {
    deadline(async {
        let topic = Topic::embedded(1);
        let place = with_garbage(&topic).await;
        let mistakes = [
            (gc(&topic).also_scan("dlq("), "bad pattern"),
            (gc(&topic).also_scan(&topic.name).also_scan("retry,dlq"), "`retry,dlq` matches no topic"),
            (Gc::new(".."), "not a topic name"),
        ];
        for (gc, cause) in mistakes {
            assert_refused(run(gc, &topic, &place).await, &place, ErrorKind::InvalidInput, cause).await;
        }
    })
    .await;
}

#[tokio::test]
async fn a_partition_that_cannot_be_read_to_its_end_stops_the_run() {
    deadline(async {
        let topic = Topic::embedded(1);
        let place = with_garbage(&topic).await;
        fail_fetches(&topic, RDKafkaRespErr::RD_KAFKA_RESP_ERR_NOT_LEADER_FOR_PARTITION, 10_000);
        let outcome = run(gc(&topic).adopt(true), &topic, &place).await;
        assert_refused(outcome, &place, ErrorKind::Unavailable, "partition 0 of topic").await;
    })
    .await;
}

#[tokio::test]
async fn a_passing_change_of_leader_is_waited_out_and_a_corrupt_batch_is_not() {
    deadline(async {
        let topic = Topic::embedded(1);
        let place = with_garbage(&topic).await;
        fail_fetches(&topic, RDKafkaRespErr::RD_KAFKA_RESP_ERR_INVALID_MSG, 1);
        assert_refused(run(gc(&topic), &topic, &place).await, &place, ErrorKind::Kafka, "cannot read topic").await;

        fail_fetches(&topic, RDKafkaRespErr::RD_KAFKA_RESP_ERR_NOT_LEADER_FOR_PARTITION, 2);
        assert_eq!(run(gc(&topic), &topic, &place).await.unwrap().garbage.count, 1);
    })
    .await;
}

#[tokio::test]
async fn an_offset_out_of_range_that_the_log_start_does_not_explain_is_a_truncation() {
    deadline(async {
        // The embedded broker keeps 5 MB of a partition, so the second log no longer starts at 0.
        for megabytes in [0, 7] {
            let topic = Topic::embedded(1);
            for _ in 0..megabytes {
                topic.send_plain(Some(&[0; 900_000]), None).await;
            }
            let place = with_garbage(&topic).await;
            fail_fetches(&topic, RDKafkaRespErr::RD_KAFKA_RESP_ERR_OFFSET_OUT_OF_RANGE, 1);
            assert_refused(run(gc(&topic), &topic, &place).await, &place, ErrorKind::Unavailable, "truncated").await;
        }
    })
    .await;
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn a_log_that_is_shorter_than_at_the_scan_stops_the_run() {
    deadline(async {
        let topic = Topic::real(1, &[]).await;
        let place = with_garbage(&topic).await;
        let make_anew = async {
            delete_topic(&topic).await;
            Topic::real_named(topic.name.clone(), 1, &[]).await;
        };
        let outcome = run_paused(gc(&topic), (cluster(&topic, &[]).await, place.store()), settling, make_anew).await;
        assert_refused(outcome, &place, ErrorKind::Unavailable, "truncated").await;
    })
    .await;
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn a_topic_that_is_made_anew_and_grows_back_stops_the_run() {
    deadline(async {
        let topic = Topic::real(1, &[]).await;
        let place = with_garbage(&topic).await;
        let make_anew = async {
            delete_topic(&topic).await;
            Topic::real_named(topic.name.clone(), 1, &[]).await.fill(&place.store(), 0, [10]).await;
        };
        let outcome = run_paused(gc(&topic), (cluster(&topic, &[]).await, place.store()), settling, make_anew).await;
        assert_refused(outcome, &place, ErrorKind::Unavailable, "made anew").await;
    })
    .await;
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn records_that_keep_being_deleted_before_they_are_read_stop_the_run() {
    deadline(async {
        let topic = Topic::real(1, &[]).await;
        let place = with_garbage(&topic).await;
        let (producer, admin) = (topic.producer(&place.store(), &[]).build().unwrap(), topic.admin());
        let append = async |count| try_join_all((0..count).map(|_| producer.send(topic.record(), DAY))).await.unwrap();
        let overtake = async || {
            append(1).await;
            admin.delete_records(&topic.all_partitions(Offset::End), &AdminOptions::new()).await.unwrap();
            // Enough for the next pass to report once.
            append(1_000).await;
        };
        let outcome = run_in_steps(gc(&topic).adopt(true), (cluster(&topic, &[]).await, place.store()), overtake).await;
        assert_refused(outcome, &place, ErrorKind::Unavailable, "keep being deleted").await;
    })
    .await;
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn a_deleted_topics_objects_go_only_on_request() {
    deadline(async {
        let topic = Topic::real(1, &[]).await;
        let place = with_garbage(&topic).await;
        let while_it_exists = run(gc(&topic).deleted_topic(true).adopt(true).grace(DAY), &topic, &place).await.unwrap();
        assert_eq!(while_it_exists.referenced.count, 1);
        delete_topic(&topic).await;
        assert_refused(run(gc(&topic), &topic, &place).await, &place, ErrorKind::Missing, "does not exist").await;

        assert_eq!(run(gc(&topic).deleted_topic(true), &topic, &place).await.unwrap().garbage.count, 2);
        assert!(stored(&place).await.is_empty());
    })
    .await;
}

#[tokio::test]
#[ignore = "needs secure-kafka"]
async fn a_denied_topic_stops_the_run_and_the_right_to_read_is_enough() {
    deadline(async {
        let guest = Cluster::connect(&secure::properties("PLAIN", "guest").into_iter().collect()).await.unwrap();
        // The guest cannot see the first, and can see but not read the second.
        for (prefix, is_readable) in [("hidden", false), ("topic", false), ("topic-readable", true)] {
            let (topic, place) = (secure::topic(prefix, &[]).await, Place::filesystem());
            let store = place.store();
            let reference = store.offload(&topic, payload(7, 7)).await.unwrap().to_json();
            store.offload(&topic, payload(7, 7)).await.unwrap();
            let admin: rdkafka::ClientConfig = secure::properties("PLAIN", "admin").into_iter().collect();
            let record = rdkafka::producer::FutureRecord::<(), _>::to(&topic).payload(&reference);
            admin.create::<rdkafka::producer::FutureProducer>().unwrap().send(record, DAY).await.unwrap();

            let gc = Gc::new(&topic).delete(true).no_copies(true).grace(Duration::ZERO).settle(Duration::ZERO);
            let outcome = gc.adopt(true).deleted_topic(true).run(&guest, &store).await;
            if is_readable {
                assert_eq!(outcome.unwrap().garbage.count, 1);
            } else {
                assert_refused(outcome, &place, ErrorKind::Denied, &topic).await;
            }
        }
    })
    .await;
}

#[tokio::test]
#[ignore = "needs secure-kafka"]
async fn a_scan_signs_in_with_tokens_from_the_users_context() {
    deadline(async {
        let (topic, config) = (secure::topic("topic", &[]).await, secure::properties("OAUTHBEARER", ""));
        let admin: rdkafka::ClientConfig = secure::properties("PLAIN", "admin").into_iter().collect();
        let record = rdkafka::producer::FutureRecord::<(), _>::to(&topic).payload("inline");
        admin.create::<rdkafka::producer::FutureProducer>().unwrap().send(record, DAY).await.unwrap();

        let cluster = Cluster::connect_with_context(&config.into_iter().collect(), secure::Tokens).await.unwrap();
        assert_eq!(Gc::new(&topic).no_copies(true).run(&cluster, &PayloadStore::in_memory()).await.unwrap().records, 1);
    })
    .await;
}

#[tokio::test]
async fn a_malformed_reference_stops_the_run_until_its_position_is_ignored() {
    deadline(async {
        let topic = Topic::embedded(1);
        let place = with_garbage(&topic).await;
        topic.send_plain(Some(br#"{"v":1,"uri":"s3://cut"#), marked()).await;
        let (elsewhere, position) = (gc(&topic).ignore_range(&topic.name, 0, 0..=0), format!("{}:0:1", topic.name));
        assert_refused(run(elsewhere, &topic, &place).await, &place, ErrorKind::Malformed, &position).await;
        assert_eq!(run(gc(&topic).ignore_range(&topic.name, 0, 1..=1), &topic, &place).await.unwrap().garbage.count, 1);
    })
    .await;
}

#[tokio::test]
async fn a_newer_format_stops_the_run_even_if_ignored() {
    deadline(async {
        let topic = Topic::embedded(1);
        let place = with_garbage(&topic).await;
        let newer = references(&topic).await[0].to_json().replace(r#""v":1"#, r#""v":2"#);
        topic.send_plain(Some(newer.as_bytes()), marked()).await;
        let outcome = run(gc(&topic).ignore_range(&topic.name, 0, 1..=1), &topic, &place).await;
        assert_refused(outcome, &place, ErrorKind::Unsupported, "upgrade").await;
    })
    .await;
}

#[tokio::test]
async fn a_folder_without_notes_belongs_to_the_cluster_that_adopts_it() {
    deadline(async {
        let (topic, place) = (Topic::embedded(1), Place::filesystem());
        let other = topic.embedded_namesake();
        forward(&orphan(&topic, &place).await, &topic).await;
        orphan(&topic, &place).await;
        for cluster in [&topic, &other] {
            let unproven = run(gc(&topic), cluster, &place).await;
            assert_refused(unproven, &place, ErrorKind::InvalidInput, "no note shows").await;
        }

        // With nothing to delete there is nothing to refuse, and still no claim.
        assert_eq!(run(gc(&topic).grace(DAY), &other, &place).await.unwrap().young.count, 2);
        run(gc(&topic).adopt(true).grace(DAY), &topic, &place).await.unwrap();
        let anothers = run(gc(&topic), &other, &place).await;
        assert_refused(anothers, &place, ErrorKind::InvalidInput, "belongs to cluster").await;

        assert_eq!(run(gc(&topic).adopt(true), &other, &place).await.unwrap().garbage.count, 2);
        orphan(&topic, &place).await;
        assert_eq!(run(gc(&topic), &other, &place).await.unwrap().garbage.count, 1, "the note is now enough");
    })
    .await;
}

#[tokio::test]
async fn a_store_that_is_not_mounted_is_not_taken_for_an_empty_one() {
    deadline(async {
        let (topic, place) = (Topic::embedded(1), Place::filesystem());
        let store = PayloadStore::from_url(format!("{}/unmounted", place.url)).unwrap();
        let error = gc(&topic).run(&cluster(&topic, &[]).await, &store).await.unwrap_err();
        assert!(error.kind() == ErrorKind::InvalidInput && error.to_string().contains("unmounted"), "{error:?}");
    })
    .await;
}
