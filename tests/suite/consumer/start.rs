//! A new group that starts at the end of the log.

use rdkafka::consumer::{BaseConsumer, Consumer};

use super::*;

/// The first event of a consumer with nothing to read is the end of its partition.
const AT_THE_END: [(&str, &str); 2] = [("auto.offset.reset", "latest"), ("enable.partition.eof", "true")];

#[tokio::test]
#[ignore = "needs Kafka"]
async fn a_new_group_keeps_the_place_where_it_began_though_it_finished_no_record() {
    deadline(async {
        for closes in [true, false] {
            let (topic, faulty) = (Topic::real(1, &[]).await, Faulty::default());
            topic.fill(&faulty.store(), 0, [500]).await;
            let member = || {
                let consumer = topic.consumer(&faulty.store(), &AT_THE_END).build().unwrap();
                consumer.subscribe(&[&topic.name]).unwrap();
                consumer
            };
            let first = member();
            assert_eq!(first.recv().await.unwrap_err().kafka_error(), Some(&KafkaError::PartitionEOF(0)));
            faulty.fail(|request| request.op == Op::Get);
            topic.fill(&faulty.store(), 0, 501..506).await;
            assert_eq!(first.recv().await.unwrap_err().kind(), ErrorKind::Unavailable);
            if closes {
                first.close().await.unwrap();
            }
            drop(first);

            faulty.heal();
            assert_eq!(offsets(&member(), 5).await, [1, 2, 3, 4, 5]);
        }
    })
    .await;
}

#[tokio::test]
async fn the_place_where_a_group_began_does_not_undo_its_own_commit() {
    deadline(async {
        let (topic, faulty) = (Topic::embedded(1), Faulty::default());
        let consumer = topic.assigned(&faulty.store(), &AT_THE_END);
        consumer.recv().await.unwrap_err();
        topic.fill(&faulty.store(), 0, [500; 3]).await;
        let _held = (consumer.recv().await.unwrap(), consumer.recv().await.unwrap());
        consumer.commit(&topic.all_partitions(Offset::Offset(2)), CommitMode::Sync).unwrap();
        consumer.close().await.unwrap();
        assert_eq!(topic.committed(0), Some(2));
    })
    .await;
}

#[tokio::test]
async fn the_place_where_a_group_began_does_not_undo_a_commit_that_is_made_elsewhere() {
    deadline(async {
        let (topic, faulty) = (Topic::embedded(1), Faulty::default());
        let consumer = topic.assigned(&faulty.store(), &[&AT_THE_END, MANUAL_ACKS].concat());
        consumer.recv().await.unwrap_err();
        topic.fill(&faulty.store(), 0, [500; 3]).await;
        offsets(&consumer, 3).await;
        until(async || topic.committed(0) == Some(0)).await;
        // As a transaction does.
        let elsewhere: BaseConsumer = topic.group_config(&[]).create().unwrap();
        elsewhere.commit(&topic.all_partitions(Offset::Offset(3)), CommitMode::Sync).unwrap();
        assert_eq!(stored(&topic, &consumer), Some(3));
    })
    .await;
}
