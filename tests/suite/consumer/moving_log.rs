//! A log that changes under records which have been read ahead.

use rdkafka::admin::AdminOptions;
use rdkafka::consumer::{BaseConsumer, Consumer, ConsumerContext};
use rdkafka::producer::{FutureProducer, Producer};
use rdkafka::util::Timeout::Never;

use super::*;
use crate::support::brokers::Brokers;
use crate::support::{MIB, kafka_proxy, signal, until};

/// The sizes of the next payloads, up to and including the one of size `last`.
async fn sizes_through(consumer: &ClaimCheckConsumer<impl ConsumerContext>, last: usize) -> Vec<usize> {
    let mut sizes = Vec::new();
    while sizes.last() != Some(&last) {
        match consumer.recv().await {
            Ok(message) => sizes.push(message.payload().unwrap().len()),
            Err(error) => assert_eq!(error.kind(), ErrorKind::Kafka, "{error}"),
        }
    }
    sizes
}

/// Keeps a consumer polling until `done`. It may tell of brokers that are away, and must hand nothing over.
async fn no_record_until(consumer: &ClaimCheckConsumer, done: impl Future<Output = ()>) {
    let mut records = consumer.stream().filter_map(|next| std::future::ready(next.ok()));
    tokio::select! {
        record = records.next() => panic!("expected nothing, and got {record:?}"),
        () = done => {}
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka's jars"]
async fn an_unclean_election_costs_only_the_records_that_kafka_lost() {
    deadline(async {
        let (mut brokers, faulty) = (Brokers::start().await, Faulty::default());
        let store = faulty.store();
        brokers.topic.fill(&store, 0, 1_000..1_010).await;
        signal(&brokers.processes[2], "-STOP").await;
        brokers.await_in_sync(&[1]).await;
        brokers.topic.fill(&store, 0, 1_010..1_020).await;

        let gate = faulty.hold(|request| request.size == 1_000);
        let consumer = brokers.topic.consumer(&store, &[("enable.auto.commit", "false")]).build().unwrap();
        consumer.assign(&brokers.topic.all_partitions(Offset::Beginning)).unwrap();
        no_record_until(&consumer, async {
            faulty.reaches(Op::Get, 20).await;
            brokers.processes[1].kill().await.unwrap();
            signal(&brokers.processes[2], "-CONT").await;
            brokers.await_in_sync(&[2]).await;
            brokers.topic.fill(&store, 0, 2_000..2_003).await;
            faulty.reaches(Op::Get, 23).await;
        })
        .await;
        gate.open();

        assert_eq!(sizes_through(&consumer, 2_002).await, Vec::from_iter((1_000..1_010).chain(2_000..2_003)));
        assert_eq!(consumer.position().unwrap().elements()[0].offset(), Offset::Offset(13));
    })
    .await;
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn a_topic_made_anew_behind_a_blocked_record_is_read_from_its_start() {
    deadline(async {
        let (topic, faulty) = (Topic::real(1, &[]).await, Faulty::default());
        topic.fill(&faulty.store(), 0, [10; 20].into_iter().chain([500]).chain([10; 20])).await;
        let reference = Reference::from_message(&topic.raw_records().await[20]).unwrap().unwrap();
        faulty.memory.delete(&path_of(reference.uri())).await.unwrap();
        let consumer = topic.assigned(&faulty.store(), &[]);
        offsets(&consumer, 20).await;
        let (_, error) = (consumer.recv().await.unwrap_err(), consumer.recv().await.unwrap_err());

        topic.admin().delete_topics(&[&topic.name], &AdminOptions::new()).await.unwrap().remove(0).unwrap();
        let topic = Topic::real_named(topic.name, 1, &[]).await;
        topic.fill(&faulty.store(), 0, 1_000..1_030).await;
        consumer.skip(&error);

        let new: Vec<_> = sizes_through(&consumer, 1_029).await.into_iter().filter(|size| *size != 10).collect();
        assert_eq!(new, Vec::from_iter(1_000..1_030));
        assert_eq!(stored(&topic, &consumer), Some(29));
    })
    .await;
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn a_topic_made_anew_while_a_partition_is_paused_is_read_from_its_start() {
    deadline(async {
        let (topic, faulty) = (Topic::real(2, &[]).await, Faulty::default());
        topic.fill(&faulty.store(), 0, [500].into_iter().chain([10; 500])).await;
        let gate = faulty.hold(|request| request.size == 500);
        let consumer = topic.assign(topic.watched(&faulty.store(), &[]).memory_budget(16 * KIB).build().unwrap());
        silent_until(&consumer, until(async || consumer.context().pauses() > 0)).await;
        topic.fill(&faulty.store(), 1, [10]).await;
        assert_eq!(consumer.recv().await.unwrap().partition(), 1);

        // The new log is longer than the old one, so no offset is out of range.
        topic.admin().delete_topics(&[&topic.name], &AdminOptions::new()).await.unwrap().remove(0).unwrap();
        let topic = Topic::real_named(topic.name, 2, &[]).await;
        topic.fill(&faulty.store(), 0, [20; 600].into_iter().chain([21])).await;
        gate.open();
        assert_eq!(sizes_through(&consumer, 21).await.into_iter().filter(|size| *size == 20).count(), 600);
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka"]
async fn a_record_is_not_taken_for_expired_because_a_leader_reports_the_end_early() {
    deadline(async {
        let (topic, faulty) = (Topic::real(1, &[]).await, Faulty::default());
        topic.fill(&faulty.store(), 0, [500, 501]).await;
        let reference = Reference::from_message(&topic.raw_records().await[0]).unwrap().unwrap();
        faulty.memory.delete(&path_of(reference.uri())).await.unwrap();
        let proxy = kafka_proxy::ending_early(2).await;
        let consumer = topic.assigned(&faulty.store(), &[("bootstrap.servers", &proxy)]);
        assert_eq!(consumer.recv().await.unwrap_err().kind(), ErrorKind::Missing);
    })
    .await;
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn every_way_to_commit_carries_the_records_leader_epoch() {
    deadline(async {
        let (topic, faulty) = (Topic::real(1, &[]).await, Faulty::default());
        topic.fill(&faulty.store(), 0, [500; 3]).await;
        let consumer = topic.assigned(&faulty.store(), MANUAL_ACKS);
        let committed = || {
            let plain: BaseConsumer = topic.group_config(&[]).create().unwrap();
            let list = plain.committed_offsets(topic.all_partitions(Offset::Invalid), WAIT).unwrap();
            // SAFETY: the list is live, and has one element.
            let epoch = unsafe { rdkafka::bindings::rd_kafka_topic_partition_get_leader_epoch((*list.ptr()).elems) };
            (list.elements()[0].offset(), epoch)
        };

        consumer.recv().await.unwrap().ack();
        consumer.commit_consumer_state(CommitMode::Sync).unwrap();
        assert_eq!(committed(), (Offset::Offset(1), 0));
        consumer.commit_message(&consumer.recv().await.unwrap(), CommitMode::Sync).unwrap();
        assert_eq!(committed(), (Offset::Offset(2), 0));
        consumer.recv().await.unwrap();
        consumer.commit(&consumer.position().unwrap(), CommitMode::Sync).unwrap();
        assert_eq!(committed(), (Offset::Offset(3), 0));
    })
    .await;
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn records_that_compaction_removed_expire_though_only_aborted_transactions_follow() {
    deadline(async {
        let compacted = [
            ("cleanup.policy", "compact"),
            ("segment.ms", "100"),
            ("min.cleanable.dirty.ratio", "0"),
            ("delete.retention.ms", "0"),
        ];
        let (topic, faulty) = (Topic::real(2, &compacted).await, Faulty::default());
        topic.fill(&faulty.store(), 0, [2 * MIB; 2]).await;
        let references = topic.raw_records().await;
        let gate = faulty.hold(|request| request.size == 2 * MIB);
        let consumer = topic.assign(topic.consumer(&faulty.store(), &[]).memory_budget(4 * MIB).build().unwrap());
        silent_until(&consumer, faulty.reaches(Op::Get, 1)).await;

        let plain: FutureProducer = topic.config(&[]).create().unwrap();
        plain.send(topic.record().key("key").partition(0), Never).await.unwrap();
        let aborting: FutureProducer = topic.config(&[("transactional.id", &topic.name)]).create().unwrap();
        aborting.init_transactions(WAIT).unwrap();
        until(async || {
            aborting.begin_transaction().unwrap();
            aborting.send(topic.record().key("aborted").partition(0), Never).await.unwrap();
            aborting.abort_transaction(WAIT).unwrap();
            topic.raw_records().await.is_empty()
        })
        .await;
        for record in references {
            faulty.memory.delete(&path_of(Reference::from_message(&record).unwrap().unwrap().uri())).await.unwrap();
        }
        gate.open();

        topic.fill(&faulty.store(), 1, [3 * MIB]).await;
        while consumer.recv().await.unwrap().partition() != 1 {}
        assert!(consumer.expired_records() > 0);
    })
    .await;
}
