//! Whose folder it is, when several clusters have a topic of that name.

use kafka_claim_check::ErrorKind;
use rdkafka::util::Timeout;

use super::*;
use crate::support::deadline;
use crate::support::faulty::{Faulty, Op, unavailable};

fn assert_anothers(outcome: Result<Collected>) {
    let error = outcome.unwrap_err();
    assert!(error.kind() == ErrorKind::InvalidInput && error.to_string().contains("`adopt`"), "{error:?}");
}

#[tokio::test]
#[ignore = "needs Kafka and second-kafka"]
async fn a_mirror_that_has_only_some_records_deletes_nothing_and_locks_nobody_out() {
    deadline(async {
        let (source, place) = (Topic::real(1, &[]).await, Place::filesystem());
        source.fill(&place.store(), 0, [200, 201, 202]).await;
        for mirror in [source.embedded_namesake(), source.namesake().await] {
            forward(&references(&source).await[2], &mirror).await;
            assert_anothers(run(gc(&mirror), &mirror, &place).await);
        }
        orphan(&source, &place).await;
        assert_eq!(run(gc(&source), &source, &place).await.unwrap().garbage.count, 1);
        assert_eq!(stored(&place).await.len(), 3);
    })
    .await;
}

#[tokio::test]
#[ignore = "needs Kafka and second-kafka"]
async fn a_cluster_with_the_same_id_is_refused() {
    deadline(async {
        let (first, place) = (Topic::real(1, &[]).await, Place::filesystem());
        let second = first.namesake().await;
        first.fill(&place.store(), 0, [200]).await;
        run(gc(&first), &first, &place).await.unwrap();
        assert_anothers(run(gc(&second), &second, &place).await);
        assert_eq!(stored(&place).await.len(), 1);
    })
    .await;
}

#[tokio::test]
async fn the_first_run_on_a_full_disk_frees_the_garbage_and_then_writes_its_note() {
    deadline(async {
        let (topic, faulty) = (Topic::embedded(1), Faulty::default());
        let store = faulty.store();
        topic.fill(&store, 0, [200]).await;
        let garbage = path_of(store.offload(&topic.name, payload(7, 7)).await.unwrap().uri());
        let disk = faulty.memory.clone();
        faulty.on(move |request| {
            let (disk, garbage) = (disk.clone(), garbage.clone());
            async move {
                if request.op == Op::Note && disk.head(&garbage).await.is_ok() { Err(unavailable()) } else { Ok(()) }
            }
        });
        assert_eq!(gc(&topic).adopt(true).run(&cluster(&topic, &[]).await, &store).await.unwrap().garbage.count, 1);
        faulty.memory.head(&format!("base/{}/{NOTE}", topic.name).into()).await.unwrap();
    })
    .await;
}

#[tokio::test]
async fn a_producer_leaves_one_note_and_no_send_fails_for_it() {
    deadline(async {
        let (topic, faulty) = (Topic::embedded(1), Faulty::default());
        faulty.fail(|request| request.op == Op::Note);
        topic.fill(&faulty.store(), 0, [10]).await;
        assert_eq!(faulty.count(Op::Note), 0, "an inline record writes to no folder");
        topic.fill(&faulty.store(), 0, [200, 201, 202]).await;
        assert_eq!(faulty.count(Op::Note), 1);

        let place = Place::filesystem();
        let producer = topic.producer(&place.store(), &[]).threshold(0).build().unwrap();
        producer.enqueue_payload(topic.envelope(), payload(7, 7)).await.map(drop).unwrap();
        producer.flush(Timeout::Never).await.unwrap();
        assert_eq!(place.writer_notes().await.len(), 1);
    })
    .await;
}

/// An old object that no record names, and a copy of each of these notes in its day's folder.
pub(super) async fn old_day(topic: &Topic, place: &Place, days_ago: u32, notes: &[&Path]) -> Path {
    let object = name(topic, DAY * days_ago);
    for note in notes {
        plant(place, &format!("{}/{}", &object[..object.len() - 40], note.filename().unwrap())).await;
    }
    plant(place, &object).await
}

/// The note that a topic's producers leave.
pub(super) async fn note_of(topic: &Topic) -> Path {
    let place = Place::memory();
    topic.fill(&place.store(), 0, [200]).await;
    place.writer_notes().await.remove(0)
}

#[tokio::test]
async fn a_folder_that_producers_with_and_without_notes_wrote_to_is_collected_whole() {
    deadline(async {
        let (topic, place) = (Topic::embedded(1), Place::filesystem());
        // First only producers without notes, and a run that adopts the folder.
        forward(&orphan(&topic, &place).await, &topic).await;
        run(gc(&topic).adopt(true), &topic, &place).await.unwrap();
        let cluster_note = std::path::Path::new(&place.url).join(&topic.name).join(NOTE);
        let id = topic.admin().inner().fetch_cluster_id(DAY).unwrap();
        assert_eq!(std::fs::read_to_string(&cluster_note).unwrap(), format!("{id}\n"));

        topic.fill(&place.store(), 0, [200]).await;
        old_day(&topic, &place, 9, &[]).await;
        old_day(&topic, &place, 8, &[&note_of(&topic).await]).await;
        let collected = run(gc(&topic), &topic, &place).await.unwrap();
        assert_eq!((collected.referenced.count, collected.garbage.count, collected.folders), (2, 2, 4));
        assert_eq!(place.writer_notes().await.len(), 1, "an empty day's note goes with it");
    })
    .await;
}

#[tokio::test]
async fn once_every_record_has_gone_a_note_vouches_for_its_own_day_alone() {
    deadline(async {
        let (topic, place) = (Topic::embedded(1), Place::filesystem());
        old_day(&topic, &place, 9, &[&note_of(&topic).await]).await;
        let without_a_note = old_day(&topic, &place, 8, &[]).await;
        let collected = run(gc(&topic), &topic, &place).await.unwrap();
        assert_eq!((collected.garbage.count, collected.foreign.count), (1, 1));
        assert_eq!(Vec::from_iter(place.objects().await.into_iter().map(|file| file.location)), [without_a_note]);
    })
    .await;
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn a_record_that_the_broker_refuses_leaves_no_note() {
    deadline(async {
        let (topic, place) = (Topic::real(1, &[("max.message.bytes", "100")]).await, Place::filesystem());
        let producer = topic.producer(&place.store(), &[]).threshold(0).build().unwrap();
        producer.send_payload(topic.envelope(), payload(7, 7), Timeout::Never).await.unwrap_err();
        producer.flush(Timeout::Never).await.unwrap();
        assert_eq!((place.objects().await.len(), place.writer_notes().await.len()), (1, 0));
    })
    .await;
}

#[tokio::test]
#[ignore = "needs Kafka and second-kafka"]
async fn adopting_a_folder_without_notes_locks_out_a_cluster_with_the_same_id() {
    deadline(async {
        let (source, place) = (Topic::real(1, &[]).await, Place::filesystem());
        let target = source.namesake().await;
        forward(&orphan(&source, &place).await, &target).await;
        run(gc(&target).adopt(true), &target, &place).await.unwrap();
        assert_anothers(run(gc(&source), &source, &place).await);
    })
    .await;
}

#[tokio::test]
#[ignore = "needs Kafka and second-kafka"]
async fn a_note_does_not_show_that_a_deleted_topic_was_this_clusters() {
    deadline(async {
        let (topic, place) = (Topic::real(1, &[]).await, Place::filesystem());
        topic.fill(&place.store(), 0, [200, 201]).await;
        let (elsewhere, deleted) = (topic.namesake().await, gc(&topic).deleted_topic(true));
        delete_topic(&elsewhere).await;
        assert_anothers(run(deleted.clone(), &elsewhere, &place).await);

        // Nor does a dead letter that names one of its objects.
        let dead_letters = Topic::real(1, &[]).await;
        forward(&references(&topic).await[0], &dead_letters).await;
        delete_topic(&topic).await;
        let deleted = deleted.also_scan(&dead_letters.name);
        assert_anothers(run(deleted.clone(), &topic, &place).await);
        assert_eq!(run(deleted.adopt(true), &topic, &place).await.unwrap().garbage.count, 1);
    })
    .await;
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn a_topic_that_is_made_anew_gets_its_old_days_by_adopting_them_once() {
    deadline(async {
        let (old, place) = (Topic::real(1, &[]).await, Place::filesystem());
        old.fill(&place.store(), 0, [200]).await;
        run(gc(&old), &old, &place).await.unwrap();
        delete_topic(&old).await;
        let topic = Topic::real_named(old.name, 1, &[]).await;
        assert_anothers(run(gc(&topic), &topic, &place).await);
        run(gc(&topic).adopt(true).grace(DAY), &topic, &place).await.unwrap();
        assert_eq!(run(gc(&topic), &topic, &place).await.unwrap().garbage.count, 1);
    })
    .await;
}

#[tokio::test]
async fn a_days_note_stays_while_the_day_is_young_holds_a_marker_or_is_shared() {
    deadline(async {
        let (topic, place) = (Topic::embedded(1), Place::filesystem());
        let (ours, theirs) = (note_of(&topic).await, note_of(&topic.embedded_namesake()).await);
        let notes_alone = async |days_ago, notes: &[&Path]| {
            place.client.delete(&old_day(&topic, &place, days_ago, notes).await).await.unwrap();
        };
        notes_alone(0, &[&ours]).await;
        notes_alone(7, &[&ours, &theirs]).await;
        notes_alone(8, &[&ours]).await;
        let erased = name(&topic, 8 * DAY);
        plant(&place, &format!("{erased}.erased")).await;
        topic.send_plain(Some(format!(r#"{{"v":1,"uri":"file:///nas/{erased}"}}"#).as_bytes()), marked()).await;
        notes_alone(9, &[&ours]).await;

        let collected = run(gc(&topic).grace(DAY), &topic, &place).await.unwrap();
        assert_eq!(collected.foreign_days.len(), 1);
        assert_eq!(place.writer_notes().await.len(), 4, "only the empty day's note goes");
    })
    .await;
}

#[tokio::test]
async fn nothing_is_deleted_if_the_cluster_note_is_denied() {
    deadline(async {
        let (topic, faulty) = (Topic::embedded(1), Faulty::default());
        let store = faulty.store();
        topic.fill(&store, 0, [200]).await;
        let garbage = path_of(store.offload(&topic.name, payload(7, 7)).await.unwrap().uri());
        faulty.on(|request| async move {
            let denied = object_store::Error::PermissionDenied { path: NOTE.into(), source: "read-only".into() };
            if request.op == Op::Note { Err(denied) } else { Ok(()) }
        });
        let error = gc(&topic).adopt(true).run(&cluster(&topic, &[]).await, &store).await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Denied);
        faulty.memory.head(&garbage).await.unwrap();
    })
    .await;
}

pub(super) async fn shared_folder(place: Place) {
    let topic = Topic::real(1, &[]).await;
    let other = topic.embedded_namesake();
    let (ours, theirs) = (note_of(&topic).await, note_of(&other).await);
    topic.fill(&place.store(), 0, [200]).await;
    let mut expected = stored(&place).await;
    old_day(&topic, &place, 5, &[&ours]).await;
    for (days_ago, notes) in [(6, &[&ours, &theirs][..]), (7, &[&theirs]), (8, &[])] {
        expected.insert(old_day(&topic, &place, days_ago, notes).await);
    }

    let collected = run(gc(&topic), &topic, &place).await.unwrap();
    assert_eq!((collected.garbage.count, collected.foreign.count, collected.foreign_days.len()), (1, 3, 3));
    assert_eq!(stored(&place).await, expected);
    assert_eq!(place.objects().await.len(), expected.len(), "a shared folder is not noted as one cluster's");

    run(gc(&topic).adopt(true).delete(false), &topic, &place).await.unwrap();
    assert_eq!(run(gc(&topic), &topic, &place).await.unwrap().foreign.count, 3, "a dry run adopts nothing");
    run(gc(&topic).adopt(true).grace(30 * DAY), &topic, &place).await.unwrap();
    assert_anothers(run(gc(&other), &other, &place).await);
    assert_eq!(run(gc(&topic), &topic, &place).await.unwrap().garbage.count, 3);
    assert_eq!(place.writer_notes().await.len(), 1);
}
