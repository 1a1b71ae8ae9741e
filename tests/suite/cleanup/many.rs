//! Several topics in one run.

use std::sync::Arc;

use kafka_claim_check::ErrorKind;
use kafka_claim_check::cleanup::{Report, Verify};
use rdkafka::util::Timeout;

use super::*;
use crate::limits::secure;
use crate::support::kafka::WAIT;
use crate::support::{deadline, unique};

/// Topics `a`, `b` and `c`, each with one object that it names and one orphan. The first value holds the cluster.
async fn three_topics(place: &Place) -> (Topic, Vec<Topic>) {
    let (first, mut topics) = (Topic::embedded(1), Vec::new());
    for name in ["a", "b", "c"] {
        let topic = first.sibling(name.into()).await;
        topic.fill(&place.store(), 0, [200]).await;
        orphan(&topic, place).await;
        topics.push(topic);
    }
    (first, topics)
}

async fn run_each(gc: Gc, topic: &Topic, place: &Place) -> Report<Collected> {
    at_once(gc).run_each(&cluster(topic, &[]).await, &place.store()).await.unwrap()
}

/// For each topic, how many objects were deleted, or why none was.
fn deleted(report: &Report<Collected>) -> Vec<Result<u64, ErrorKind>> {
    report.topics.values().map(|it| it.as_ref().map(|it| it.garbage.count).map_err(|error| error.kind())).collect()
}

pub(super) async fn all_topics(place: Place) {
    let (store, mut topics) = (place.store(), Vec::new());
    for name in ["a", "b", "gone"] {
        let topic = Topic::real_named(unique(name), 2, &[]).await;
        // Each log ends in a marker.
        let producer = topic.producer(&store, &[("transactional.id", &topic.name)]).threshold(0).build().unwrap();
        producer.init_transactions(WAIT).await.unwrap();
        producer.begin_transaction().unwrap();
        let send = |partition| producer.send_payload(topic.envelope().partition(partition), payload(7, 7), WAIT);
        try_join_all([0, 1].map(send)).await.unwrap();
        producer.commit_transaction(Timeout::Never).await.unwrap();
        topics.push(topic);
    }
    let [a, b, gone] = &topics[..] else { unreachable!() };
    forward(&orphan(a, &place).await, b).await;
    orphan(b, &place).await;
    delete_topic(gone).await;
    plant(&place, "uploads/2024/holiday.mp4").await;

    let waits = Arc::new(Mutex::new(0));
    let count = waits.clone();
    let everywhere = Gc::all_topics().no_copies(true).on_progress(move |it| *count.lock() += u32::from(settling(it)));
    let report = run_each(everywhere.clone().adopt(true).deleted_topic(true), a, &place).await;
    assert_eq!((deleted(&report), report.records, *waits.lock()), (vec![Ok(0), Ok(1)], 5, 1));
    assert_eq!((report.scanned, report.gone), (vec![a.name.clone(), b.name.clone()], vec![gone.name.clone()]));
    assert_eq!(stored(&place).await.len(), 3 * 2 + 2);

    let verified = Verify::all_topics().run_each(&cluster(a, &[]).await, &store).await.unwrap();
    let checked = verified.topics.values().map(|it| it.as_ref().map(|it| (it.references, it.faults.len())).unwrap());
    assert_eq!((Vec::from_iter(checked), verified.gone), (vec![(2, 0), (3, 0)], vec![gone.name.clone()]));

    let report = run_each(everywhere.topic(&gone.name).adopt(true).deleted_topic(true), a, &place).await;
    assert_eq!(deleted(&report), [Ok(0), Ok(0), Ok(2)]);
}

#[tokio::test]
async fn a_topic_that_cannot_be_scanned_stops_the_others_unless_there_are_no_copies() {
    deadline(async {
        for (value, kind) in [("junk", ErrorKind::Malformed), (r#"{"v":2}"#, ErrorKind::Unsupported)] {
            let place = Place::filesystem();
            let (first, topics) = three_topics(&place).await;
            topics[1].send_plain(Some(value.as_bytes()), marked()).await;

            let report = run_each(Gc::all_topics().also_scan("^a$"), &first, &place).await;
            assert_eq!((deleted(&report), stored(&place).await.len()), (vec![Err(kind); 3], 6));
            assert!(report.topics["c"].as_ref().unwrap_err().to_string().contains("b:0:1"));
            let report = run_each(Gc::all_topics().no_copies(true), &first, &place).await;
            assert_eq!(
                (deleted(&report), report.scanned),
                (vec![Ok(1), Err(kind), Ok(1)], vec!["a".into(), "c".into()])
            );
        }
    })
    .await;
}

#[tokio::test]
async fn a_folder_that_is_anothers_stops_no_other_and_its_topic_is_still_scanned() {
    deadline(async {
        let place = Place::filesystem();
        let (first, topics) = three_topics(&place).await;
        plant(&place, &format!("a/{NOTE}")).await;
        plant(&place, &format!("b/{NOTE}")).await;
        let copied = orphan(&topics[2], &place).await;
        forward(&copied, &topics[0]).await;

        let adopting_b = Gc::all_topics().also_scan("^c$").topic("b").adopt(true);
        let report = run_each(adopting_b, &first, &place).await;
        assert_eq!(deleted(&report), [Err(ErrorKind::InvalidInput), Ok(1), Ok(1)]);
        assert!(exists(&place, &copied).await);
    })
    .await;
}

#[tokio::test]
async fn named_topics_add_up_and_leave_the_other_folders_alone() {
    deadline(async {
        let place = Place::filesystem();
        let (first, topics) = three_topics(&place).await;
        let total = run(gc(&topics[0]).topic("c").topic("a"), &first, &place).await.unwrap();
        assert_eq!((total.topics, total.records, total.garbage.count), (vec!["a".into(), "c".into()], 2, 2));
        assert_eq!(stored(&place).await.len(), 4);
    })
    .await;
}

#[tokio::test]
#[ignore = "needs secure-kafka"]
async fn a_denied_topic_is_refused_and_not_taken_for_gone() {
    deadline(async {
        let (place, admin) = (Place::filesystem(), secure::properties("PLAIN", "admin"));
        let producer = rdkafka::ClientConfig::from_iter(admin).create().unwrap();
        let producer =
            kafka_claim_check::ClaimCheckProducer::builder(producer, place.store()).threshold(0).build().unwrap();
        // The guest cannot see the first, and can see but not read the second.
        for prefix in ["hidden", "topic-a", "topic-readable", "topic-readable"] {
            let topic = secure::topic(prefix, &[]).await;
            producer.send(rdkafka::producer::FutureRecord::<(), _>::to(&topic).payload("x"), WAIT).await.unwrap();
            place.store().offload(&topic, payload(7, 7)).await.unwrap();
        }
        let guest = Cluster::connect(&secure::properties("PLAIN", "guest").into_iter().collect()).await.unwrap();
        let denied = Err(ErrorKind::Denied);

        let report = at_once(Gc::all_topics()).also_scan("^hidden|^topic-a-").run_each(&guest, &place.store()).await;
        // The topics of earlier runs match too.
        let outcomes = deleted(&report.unwrap());
        assert!(outcomes.len() >= 4 && outcomes.iter().all(|outcome| *outcome == denied), "{outcomes:?}");
        let report =
            at_once(Gc::all_topics()).no_copies(true).adopt(true).run_each(&guest, &place.store()).await.unwrap();
        assert_eq!((deleted(&report), report.gone), (vec![denied, denied, Ok(1), Ok(1)], vec![]));
        let verified = Verify::all_topics().run_each(&guest, &place.store()).await.unwrap();
        let checked = verified.topics.into_values().map(|it| it.map(|it| it.references).map_err(|error| error.kind()));
        assert_eq!(Vec::from_iter(checked), [denied, denied, Ok(1), Ok(1)]);
    })
    .await;
}
