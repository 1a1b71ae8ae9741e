//! Logs that change while they are read.

use rdkafka::producer::{FutureProducer, FutureRecord};

use super::*;
use crate::support::kafka::WAIT;
use crate::support::{deadline, unique};

/// The client fetches one batch at a time, and no sooner than it must.
const SLOW_SCAN: Settings = &[("max.partition.fetch.bytes", "1"), ("queued.min.messages", "1")];

#[tokio::test]
#[ignore = "needs Kafka"]
async fn a_reference_that_compaction_keeps_moving_past_the_end_of_the_scan_keeps_its_object() {
    deadline(async {
        let compacted = [("cleanup.policy", "compact"), ("segment.ms", "500"), ("min.cleanable.dirty.ratio", "0.01")];
        let (topic, place) = (Topic::real(1, &compacted).await, Place::filesystem());
        let (moving, garbage) = (orphan(&topic, &place).await, orphan(&topic, &place).await);
        let producer: FutureProducer = topic.config(&[("batch.num.messages", "100")]).create().unwrap();
        let send = async |key: String, value: String| {
            producer.send(FutureRecord::to(&topic.name).key(&key).payload(&value), WAIT).await.unwrap().offset
        };
        // It follows enough records for the scan to pause before it has fetched the reference.
        let send_again = async || {
            futures::future::join_all((0..1_000).map(|_| send(unique("filler"), "x".into()))).await;
            send("moving".into(), moving.to_json()).await
        };
        let (mut newest, mut moves) = (send_again().await, 0);
        let move_on = async || {
            if moves == 3 {
                return;
            }
            let superseded = std::mem::replace(&mut newest, send_again().await);
            until(async || {
                // A segment is closed only by the next record.
                send("roll".into(), "x".into()).await;
                topic.raw_records().await.iter().all(|record| record.offset() != superseded)
            })
            .await;
            moves += 1;
        };
        let ends = (cluster(&topic, SLOW_SCAN).await, place.store());
        run_in_steps(gc(&topic).adopt(true), ends, move_on).await.unwrap();
        assert_eq!((exists(&place, &moving).await, exists(&place, &garbage).await, moves), (true, false, 3));
    })
    .await;
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn a_topic_that_gets_new_transactions_during_every_pass_is_collected() {
    deadline(async {
        let (topic, place) = (Topic::real(1, &[]).await, Place::filesystem());
        topic.fill(&place.store(), 0, [200]).await;
        orphan(&topic, &place).await;
        let producer = topic.producer(&place.store(), &[("transactional.id", &topic.name)]).build().unwrap();
        producer.init_transactions(WAIT).await.unwrap();
        // To a consumer, a marker between two of them looks like a record that compaction has taken.
        let transact = async || {
            for is_aborted in [false, true, false] {
                producer.begin_transaction().unwrap();
                try_join_all((0..334).map(|_| producer.send(topic.record(), WAIT))).await.unwrap();
                match is_aborted {
                    true => producer.abort_transaction(WAIT).await.unwrap(),
                    false => producer.commit_transaction(WAIT).await.unwrap(),
                }
            }
        };
        let ends = (cluster(&topic, &[]).await, place.store());
        let collected = run_in_steps(gc(&topic), ends, transact).await.unwrap();
        assert_eq!((collected.referenced.count, collected.garbage.count), (1, 1));
        assert!(collected.records > 1_000, "{collected:?}");
    })
    .await;
}
