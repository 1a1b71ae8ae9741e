//! Batches, streams, forwarding, and the calls that mirror rdkafka's.

use kafka_claim_check::AnyMessage;
use rdkafka::consumer::DefaultConsumerContext;
use rdkafka::util::Timeout::Never;
use tokio::io::AsyncReadExt;

use super::*;
use crate::support::payload;

#[tokio::test]
async fn a_batch_keeps_the_order_and_the_limit_and_leaves_an_error_for_the_next_call() {
    deadline(async {
        let (topic, faulty) = filled(1, [10; 25].into_iter().chain([500, 10])).await;
        faulty.fail(|_| true);
        let (consumer, mut batch) = (topic.assigned(&faulty.store(), &[]), Vec::new());
        assert_eq!(consumer.recv_many(&mut batch, 0).await.unwrap(), 0);
        let mut sizes = Vec::new();
        let error = loop {
            match consumer.recv_many(&mut batch, 10).await {
                Ok(size) => sizes.push(size),
                Err(error) => break error,
            }
        };
        assert_eq!(Vec::from_iter(batch.iter().map(Message::offset)), Vec::from_iter(0..25));
        assert_eq!(sizes.iter().max(), Some(&10));
        assert_eq!(stored(&topic, &consumer), None, "the batch is still held");

        batch.clear();
        assert!(consumer.skip(&error));
        assert_eq!(consumer.recv_many(&mut batch, 10).await.unwrap(), 1);
        assert_eq!(stored(&topic, &consumer), Some(26));
    })
    .await;
}

#[tokio::test]
async fn an_owned_stream_can_be_spawned_and_ends_on_close() {
    deadline(async {
        let (topic, faulty) = filled(1, [500; 3]).await;
        let consumer = Arc::new(topic.assigned(&faulty.store(), &[]));
        let (sender, received) = futures::channel::mpsc::unbounded();
        let task = tokio::spawn(consumer.clone().stream_owned().map(|it| Ok(it.unwrap().detach())).forward(sender));
        let copies: Vec<_> = received.take(3).collect().await;
        assert_eq!(copies[2].clone().payload().unwrap(), payload(500, 500));
        consumer.close().await.unwrap();
        task.await.unwrap().unwrap();
    })
    .await;
}

#[tokio::test]
async fn a_dead_letter_carries_the_reference_and_stores_no_copy() {
    deadline(async {
        let (topic, faulty) = filled(1, [500, 10]).await;
        let (consumer, dead) = (topic.assigned(&faulty.store(), &[]), topic.sibling("dead".into()).await);
        let reference = consumer.recv().await.unwrap().reference().unwrap().clone();
        assert!(consumer.recv().await.unwrap().reference().is_none());

        let producer = dead.producer(&faulty.store(), &[]).build().unwrap();
        producer.send_payload(dead.envelope(), reference, Never).await.unwrap();
        assert_whole(&dead.assigned(&faulty.store(), &[]).recv().await.unwrap());
        assert_eq!(faulty.count(Op::Put), 1);
    })
    .await;
}

#[tokio::test]
async fn one_function_serves_eager_and_lazy_consumers() {
    async fn read<M: AnyMessage>(consumer: ClaimCheckConsumer<DefaultConsumerContext, M>) -> (i64, bool, Vec<u8>) {
        let (message, mut bytes) = (consumer.recv().await.unwrap(), Vec::new());
        message.reader().unwrap().read_to_end(&mut bytes).await.unwrap();
        consumer.commit_message(&message, CommitMode::Sync).unwrap();
        (message.envelope().offset, message.reference().is_some(), bytes)
    }
    deadline(async {
        let (topic, faulty) = filled(1, [500; 2]).await;
        let builder = || topic.consumer(&faulty.store(), &[]);
        assert_eq!(read(topic.assign(builder().build().unwrap())).await, (0, true, payload(500, 500).into()));
        assert_eq!(read(topic.assign(builder().build_lazy().unwrap())).await, (1, true, payload(500, 500).into()));
    })
    .await;
}

#[tokio::test]
async fn store_offsets_takes_the_next_offset_and_stops_at_what_was_handed_over() {
    deadline(async {
        let (topic, faulty) = filled(1, [500; 5]).await;
        let consumer = topic.assigned(&faulty.store(), MANUAL_ACKS);
        offsets(&consumer, 3).await;
        let error = consumer.store_offsets(&topic.all_partitions(Offset::End)).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::InvalidInput);
        for (given, committed) in [(2, 2), (5, 3)] {
            consumer.store_offsets(&topic.all_partitions(Offset::Offset(given))).unwrap();
            consumer.commit_consumer_state(CommitMode::Sync).unwrap();
            let offsets = consumer.committed_offsets(topic.all_partitions(Offset::Invalid), WAIT).unwrap();
            assert_eq!(offsets.elements()[0].offset(), Offset::Offset(committed));
        }
        assert!(!consumer.assignment_lost());
    })
    .await;
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn a_timestamp_gives_an_offset() {
    deadline(async {
        let (topic, store) = (Topic::real(1, &[]).await, Faulty::default().store());
        let (producer, now) =
            (topic.producer(&store, &[]).build().unwrap(), rdkafka::Timestamp::now().to_millis().unwrap());
        for timestamp in [now - 20, now - 10, now] {
            producer.send(topic.record().timestamp(timestamp), Never).await.unwrap();
        }
        let consumer = topic.assigned(&store, &[]);
        let found = consumer.offsets_for_timestamp(now - 15, WAIT).unwrap();
        assert_eq!(found.elements()[0].offset(), Offset::Offset(1));
    })
    .await;
}

#[tokio::test]
async fn the_producer_counts_uploads_as_in_flight() {
    deadline(async {
        let (topic, faulty) = (Topic::embedded(1), Faulty::default());
        let (producer, gate) =
            (topic.producer(&faulty.store(), &[]).threshold(1).build().unwrap(), faulty.hold(|_| true));
        for _ in 0..20 {
            drop(producer.enqueue_payload(topic.envelope(), vec![0; 10]).await.unwrap());
        }
        assert!(producer.in_flight_count() >= 20);
        gate.open();
        crate::support::until(async || producer.in_flight_count() == 0).await;
    })
    .await;
}

#[tokio::test]
async fn a_seek_drops_the_error_behind_a_batch() {
    deadline(async {
        let (topic, faulty) = filled(2, [10, 10]).await;
        topic.send_plain(Some(b"no reference"), Some(OwnedHeaders::new().insert(Reference::HEADER))).await;
        topic.fill(&faulty.store(), 0, [10]).await;
        let (consumer, mut batch) = (topic.assigned(&faulty.store(), MANUAL_ACKS), Vec::new());
        while batch.len() < 2 {
            consumer.recv_many(&mut batch, 10).await.unwrap();
        }
        consumer.store_offsets(&consumer.position().unwrap()).expect("the idle partition is passed over");
        consumer.seek(&topic.name, 0, Offset::Offset(3), WAIT).unwrap();
        assert_eq!(offsets(&consumer, 1).await, [3]);
    })
    .await;
}

#[tokio::test]
async fn a_commit_may_reach_the_first_record_that_is_read_ahead_and_not_pass_it() {
    deadline(async {
        let (topic, faulty) = filled(1, [10, 500]).await;
        let _downloads = faulty.hold(|_| true);
        let consumer = topic.assigned(&faulty.store(), MANUAL_ACKS);
        consumer.recv().await.unwrap();
        silent_until(&consumer, faulty.reaches(Op::Get, 1)).await;

        let commit = |offset| consumer.commit(&topic.all_partitions(Offset::Offset(offset)), CommitMode::Sync);
        assert_eq!(commit(2).unwrap_err().kind(), ErrorKind::InvalidInput);
        commit(1).unwrap();
        assert_eq!(consumer.committed(WAIT).unwrap().elements()[0].offset(), Offset::Offset(1));
    })
    .await;
}
