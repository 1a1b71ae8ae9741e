//! Writers that have no Kafka client, and so cannot name their cluster.

use kafka_claim_check::{ErrorKind, RecordBody};

use super::*;
use crate::support::deadline;
use crate::support::faulty::{Faulty, Op};

async fn check_in(topic: &Topic, place: &Place) {
    let store = place.builder().check_in_threshold(0).build().unwrap();
    let record = store.check_in(&topic.name, RecordBody::new(Some(payload(7, 7)), Vec::new())).await.unwrap();
    topic.send_plain(record.value.as_deref(), marked()).await;
}

#[tokio::test]
async fn another_clusters_object_is_kept_whether_this_one_checks_in_or_has_a_producer() {
    deadline(async {
        for has_producer in [false, true] {
            let (ours, place) = (Topic::embedded(1), Place::filesystem());
            check_in(&ours.embedded_namesake(), &place).await;
            if has_producer {
                ours.fill(&place.store(), 0, [200]).await
            } else {
                check_in(&ours, &place).await
            }
            let waiting = run(gc(&ours), &ours, &place).await.map(|it| it.foreign.count).map_err(|error| error.kind());
            assert_eq!(waiting, if has_producer { Ok(1) } else { Err(ErrorKind::InvalidInput) });
            assert_eq!(place.objects().await.len(), 2, "nothing is deleted, and no cluster is noted");
        }
    })
    .await;
}

#[tokio::test]
async fn an_adoption_of_all_topics_is_remembered_and_leaves_another_clusters_days() {
    deadline(async {
        let (topic, place) = (Topic::embedded(1), Place::filesystem());
        let (ours, theirs) = (owners::note_of(&topic).await, owners::note_of(&topic.embedded_namesake()).await);
        check_in(&topic, &place).await;
        owners::old_day(&topic, &place, 9, &[&ours]).await;
        owners::old_day(&topic, &place, 8, &[]).await;
        let foreign = owners::old_day(&topic, &place, 7, &[&theirs]).await;
        let adopted = run(at_once(Gc::all_topics()).adopt(true), &topic, &place).await.unwrap();
        assert_eq!((adopted.garbage.count, adopted.foreign.count), (2, 1));

        place.store().offload(&topic.name, payload(7, 7)).await.unwrap();
        assert_eq!(run(at_once(Gc::all_topics()), &topic, &place).await.unwrap().garbage.count, 1);
        assert!(stored(&place).await.contains(&foreign));
    })
    .await;
}

#[tokio::test]
async fn a_note_that_the_first_listing_lacks_still_protects_its_day() {
    deadline(async {
        for place in [Place::filesystem(), Place::memory()] {
            let topic = Topic::embedded(1);
            topic.fill(&place.store(), 0, [200]).await;
            let object = owners::old_day(&topic, &place, 9, &[&owners::note_of(&topic).await]).await;
            let note = object.parent().and_then(|shard| shard.parent()).unwrap().join("_writer.unknown");
            let appears = async { place.client.put(&note, "".into()).await.map(drop).unwrap() };
            let ends = (cluster(&topic, &[]).await, place.store());
            let collected = run_paused(gc(&topic), ends, settling, appears).await.unwrap();
            assert_eq!((collected.garbage.count, collected.foreign.count), (0, 1));
            assert!(stored(&place).await.contains(&object));
        }
    })
    .await;
}

#[tokio::test]
async fn no_reference_is_handed_out_before_its_days_note_is_stored() {
    deadline(async {
        let faulty = Faulty::default();
        let store = faulty.store();
        faulty.fail(|request| request.op == Op::Note);
        assert_eq!(store.offload("t", vec![7]).await.unwrap_err().kind(), ErrorKind::Unavailable);
        faulty.heal();
        try_join_all((0..20).map(|_| store.offload("t", vec![7]))).await.unwrap();
        assert_eq!(faulty.count(Op::Note), 2);

        // Another process, whose role may not replace the note.
        faulty.on(|request| async move {
            let denied = object_store::Error::PermissionDenied { path: "note".into(), source: "it exists".into() };
            if request.op == Op::Note { Err(denied) } else { Ok(()) }
        });
        faulty.store().offload("t", vec![7]).await.unwrap();
    })
    .await;
}
