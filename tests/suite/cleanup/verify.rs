//! What `verify` calls a fault, and what it does not.

use kafka_claim_check::ErrorKind;
use kafka_claim_check::cleanup::Verify;

use super::*;
use crate::support::deadline;
use crate::support::faulty::{Faulty, Op};

#[tokio::test]
async fn a_reference_that_cannot_be_followed_is_a_fault_and_a_look_alike_is_data() {
    deadline(async {
        let (topic, place) = (Topic::embedded(1), Place::filesystem());
        let elsewhere = orphan(&topic, &Place::filesystem()).await.to_json();
        topic.send_plain(Some(elsewhere.replace(r#","type":"claim-check""#, "").as_bytes()), None).await;
        for value in [&elsewhere, "junk", r#"{"v":2}"#] {
            topic.send_plain(Some(value.as_bytes()), marked()).await;
        }
        let verified = Verify::new(&topic.name).run(&cluster(&topic, &[]).await, &place.store()).await.unwrap();
        let faults: Vec<_> = verified.faults.iter().map(|fault| (fault.offset, fault.error.kind())).collect();
        assert_eq!(faults, [(1, ErrorKind::OutsideStore), (2, ErrorKind::Malformed), (3, ErrorKind::Unsupported)]);
    })
    .await;
}

#[cfg(all(feature = "zstd", feature = "encryption"))]
#[tokio::test]
async fn an_encoded_object_is_held_to_its_stored_size() {
    deadline(async {
        let (topic, place) = (Topic::embedded(1), Place::filesystem());
        let store = place.builder().compress(true).encrypt(true).build().unwrap();
        topic.fill(&store, 0, [5_000]).await;
        for deep in [false, true] {
            let verified = Verify::new(&topic.name).deep(deep).run(&cluster(&topic, &[]).await, &store).await.unwrap();
            assert_eq!((verified.references, verified.faults.len()), (1, 0));
        }
    })
    .await;
}

#[tokio::test]
async fn a_store_that_fails_is_an_error_and_no_fault() {
    deadline(async {
        let (topic, faulty) = (Topic::embedded(1), Faulty::default());
        topic.fill(&faulty.store(), 0, [200; 1_500]).await;
        faulty.fail(|request| request.size == 200);
        let outcome = Verify::new(&topic.name).deep(true).run(&cluster(&topic, &[]).await, &faulty.store()).await;
        assert_eq!(outcome.unwrap_err().kind(), ErrorKind::Unavailable);
    })
    .await;
}

#[tokio::test]
async fn a_partition_that_grows_meanwhile_does_not_hold_up_the_others() {
    deadline(async {
        let (topic, faulty) = (Topic::embedded(2), Faulty::default());
        let store = faulty.store();
        topic.fill(&store, 0, [200]).await;
        // More than `verify` queues, in batches that are fetched one by one.
        for _ in 0..6 {
            topic.fill(&store, 1, [200; 400]).await;
        }
        let cluster = cluster(&topic, &[("queued.min.messages", "1")]).await;
        let (gate, verify) = (faulty.hold(|request| request.size == 200), Verify::new(&topic.name).deep(true));
        let gets = faulty.count(Op::Get);
        let grow = async {
            faulty.reaches(Op::Get, gets + 10).await;
            topic.fill(&store, 0, [300]).await;
            gate.open();
        };
        let (verified, ()) = tokio::join!(verify.run(&cluster, &store), grow);
        assert_eq!(verified.unwrap().references, 1 + 6 * 400);
    })
    .await;
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn a_record_that_is_dropped_and_collected_meanwhile_is_no_fault() {
    deadline(async {
        let faulty = Faulty::default();
        let (topic, store) = (history(&faulty.store()).await, faulty.store());
        let (cluster, verify) = (cluster(&topic, &[]).await, Verify::new(&topic.name).deep(true));
        let (gate, gets) = (faulty.hold(|request| DROPPED.contains(&request.size)), faulty.count(Op::Get));
        let collect = async {
            faulty.reaches(Op::Get, gets + 9).await;
            lose(&topic, Loss::Compaction).await;
            assert_eq!(gc(&topic).run(&cluster, &store).await.unwrap().garbage.count, 4);
            gate.open();
        };
        let (verified, ()) = tokio::join!(verify.run(&cluster, &store), collect);
        let verified = verified.unwrap();
        assert_eq!((verified.references, verified.faults.len()), (8, 0));
    })
    .await;
}
