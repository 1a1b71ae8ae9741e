//! With no word on copies, a reference keeps its object wherever it is.

use base64::prelude::{BASE64_STANDARD, Engine};
use kafka_claim_check::ErrorKind;
use kafka_claim_check::cleanup::Verify;

use super::*;
use crate::limits::secure;
use crate::support::brokers::Brokers;
use crate::support::{deadline, signal, unique};

/// A folder whose day the topic's own note vouches for.
async fn noted(topic: &Topic) -> Place {
    let place = Place::filesystem();
    topic.fill(&place.store(), 0, [200]).await;
    place
}

fn everywhere(topic: &Topic) -> Gc {
    at_once(Gc::new(&topic.name))
}

/// As Spring's `JsonSerializer`, Kafka's `ListSerde` and a hand-made envelope wrap it, and as an earlier release wrote it.
fn wrapped(references: &[Reference; 4]) -> [Vec<u8>; 4] {
    let [dead_letter, listed, enveloped, old] = references.each_ref().map(Reference::to_json);
    [
        format!("\"{}\"", BASE64_STANDARD.encode(dead_letter)).into(),
        [&[1, 0, 0, 0, 1][..], &(listed.len() as u32).to_be_bytes(), listed.as_bytes()].concat(),
        serde_json::json!({ "error": "timeout", "original": enveloped }).to_string().into(),
        BASE64_STANDARD.encode(old.replace(r#","type":"claim-check""#, "")).into(),
    ]
}

#[tokio::test]
async fn a_reference_inside_a_value_of_any_topic_keeps_its_object_and_is_verified() {
    deadline(async {
        let topic = Topic::embedded(1);
        let (place, dead_letters) = (noted(&topic).await, topic.sibling("orders-dlt".into()).await);
        let references = futures::future::join_all((0..4).map(|_| orphan(&topic, &place))).await.try_into().unwrap();
        for value in wrapped(&references) {
            dead_letters.send_plain(Some(&value), None).await;
        }
        orphan(&topic, &place).await;
        let narrowed = everywhere(&topic).also_scan("-dlt$").delete(false);
        for gc in [narrowed, everywhere(&topic).delete(false), at_once(Gc::all_topics())] {
            let collected = run(gc, &topic, &place).await.unwrap();
            assert_eq!((collected.referenced.count, collected.garbage.count), (5, 1));
        }

        place.client.delete(&path_of(references[0].uri())).await.unwrap();
        let verified = Verify::new("orders-dlt").run(&cluster(&topic, &[]).await, &place.store()).await.unwrap();
        let faults = Vec::from_iter(verified.faults.iter().map(|fault| (fault.offset, fault.error.kind())));
        assert_eq!((verified.references, faults), (4, vec![(0, ErrorKind::Missing)]));
    })
    .await;
}

#[tokio::test]
async fn a_bad_record_in_another_topic_keeps_what_it_mentions_and_stops_nothing() {
    deadline(async {
        let topic = Topic::embedded(1);
        let (place, other) = (noted(&topic).await, topic.sibling("other".into()).await);
        let (mentioned, _) = (orphan(&topic, &place).await, orphan(&topic, &place).await);
        for value in [mentioned.uri().rsplit('/').next().unwrap(), "junk", r#"{"v":2,"uri":"/checkout"}"#] {
            other.send_plain(Some(value.as_bytes()), marked()).await;
        }
        assert_eq!(run(everywhere(&topic), &topic, &place).await.unwrap().garbage.count, 1);
        assert!(exists(&place, &mentioned).await);

        other.send_plain(Some(br#"{"v":2,"type":"claim-check"}"#), None).await;
        assert_eq!(run(everywhere(&topic), &topic, &place).await.unwrap_err().kind(), ErrorKind::Unsupported);
        run(everywhere(&topic).ignore_range("other", 0, 3..=3), &topic, &place).await.unwrap();
    })
    .await;
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn a_topic_of_copies_that_is_deleted_counts_as_empty_and_a_recreated_one_is_scanned_again() {
    deadline(async {
        let (topic, prefix) = (Topic::real(1, &[]).await, unique("copies"));
        let (deleted, recreated) =
            (topic.sibling(format!("{prefix}-a")).await, topic.sibling(format!("{prefix}-b")).await);
        let place = noted(&topic).await;
        let (copied, _) = (orphan(&topic, &place).await, orphan(&topic, &place).await);
        recreated.send_plain(Some(b"at the offset that the copy will have"), None).await;
        let change = async {
            tokio::join!(delete_topic(&deleted), delete_topic(&recreated));
            forward(&copied, &topic.sibling(recreated.name.clone()).await).await;
        };
        let ends = (cluster(&topic, &[]).await, place.store());
        let collected = run_paused(everywhere(&topic).also_scan(&prefix), ends, settling, change).await.unwrap();
        assert_eq!((collected.garbage.count, exists(&place, &copied).await), (1, true));
    })
    .await;
}

#[tokio::test]
#[ignore = "needs secure-kafka"]
async fn a_user_who_may_not_describe_every_topic_may_only_count() {
    deadline(async {
        let guest = Cluster::connect(&secure::properties("PLAIN", "guest").into_iter().collect()).await.unwrap();
        let (topic, place) = (secure::topic("topic-readable", &[]).await, Place::filesystem());
        secure::topic("topic", &[]).await;
        place.store().offload(&topic, payload(7, 7)).await.unwrap();
        let (gc, store) = (at_once(Gc::new(&topic)).adopt(true), place.store());

        let error = gc.run(&guest, &store).await.unwrap_err();
        assert!(
            error.kind() == ErrorKind::Denied && error.to_string().contains("Describe and Read on the topic `*`"),
            "{error}"
        );
        let report = gc.delete(false).run_each(&guest, &store).await.unwrap();
        assert_eq!((report.topics.len(), report.topics[&topic].as_ref().unwrap().garbage.count), (1, 1));
        assert_eq!((report.left_out.unwrap().kind(), stored(&place).await.len()), (ErrorKind::Denied, 1));
    })
    .await;
}

#[tokio::test]
async fn a_mirror_keeps_its_objects_and_mirror_maker_does_not_go_unnoticed() {
    deadline(async {
        let (source, target) = (Topic::embedded(1), Topic::embedded(1));
        let place = noted(&source).await;
        let (mirrored, _) = (orphan(&source, &place).await, orphan(&source, &place).await);
        forward(&mirrored, &target).await;
        source.sibling("mm2-offset-syncs.target.internal".into()).await;

        let by_default = Gc::new(&source.name).delete(true);
        for gc in [by_default.clone(), by_default.clone().no_copies(true)] {
            assert!(run(gc, &source, &place).await.unwrap_err().to_string().contains("`also_cluster`"));
        }
        let mirror = cluster(&target, &[]).await;
        for gc in
            [by_default.clone().grace(DAY), by_default.clone().delete(false), by_default.also_cluster(mirror.clone())]
        {
            run(gc, &source, &place).await.unwrap();
        }
        let collected = run(everywhere(&source).also_cluster(mirror), &source, &place).await.unwrap();
        assert_eq!((collected.garbage.count, exists(&place, &mirrored).await), (1, true));
        assert!(collected.topics.contains(&format!("{}@{}", target.name, target.brokers)));
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka's jars"]
async fn a_log_that_was_truncated_and_has_grown_back_is_read_again() {
    deadline(async {
        let mut brokers = Brokers::start().await;
        let place = noted(&brokers.topic).await;
        let (copied, _) = (orphan(&brokers.topic, &place).await, orphan(&brokers.topic, &place).await);
        signal(&brokers.processes[2], "-STOP").await;
        brokers.await_in_sync(&[1]).await;
        brokers.topic.send_plain(Some(b"only on the leader"), None).await;

        let (gc, ends) = (gc(&brokers.topic), (cluster(&brokers.topic, &[]).await, place.store()));
        let elect = async {
            brokers.processes[1].kill().await.unwrap();
            signal(&brokers.processes[2], "-CONT").await;
            brokers.await_in_sync(&[2]).await;
            forward(&copied, &brokers.topic).await;
        };
        assert_eq!(run_paused(gc, ends, settling, elect).await.unwrap().garbage.count, 1);
        assert!(exists(&place, &copied).await);
    })
    .await;
}
