//! The gaps in librdkafka that docs/guarantees.md lists and that a test can force, each shown on a plain client.
//!
//! If one of these fails after an upgrade, the gap has been closed. Its row and the crate's guard can then go.

use std::time::Duration;

use kafka_claim_check::{ClaimCheckProducer, PayloadStore};
use rdkafka::admin::{AdminOptions, NewTopic, TopicReplication};
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::consumer::{BaseConsumer, Consumer, ConsumerContext, StreamConsumer};
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::mocking::{MockCluster, MockCoordinator};
use rdkafka::producer::{FutureProducer, Producer};
use rdkafka::util::Timeout::Never;
use rdkafka::{ClientContext, Message, Offset, TopicPartitionList};
use tokio::sync::Semaphore;

use crate::support::brokers::Brokers;
use crate::support::kafka::{Settings, Topic, WAIT};
use crate::support::{deadline, in_own_process, kafka_proxy, until};

fn idempotent_producer(topic: &Topic, proxy: &str, settings: Settings<'_>) -> FutureProducer {
    let mut config = topic.config(settings);
    config.set("bootstrap.servers", proxy).set("enable.idempotence", "true").set("batch.num.messages", "1");
    config.create().unwrap()
}

async fn values(topic: &Topic) -> Vec<String> {
    topic.raw_records().await.iter().map(|record| record.payload_view::<str>().unwrap().unwrap().into()).collect()
}

fn at(topic: &Topic, partition: i32, offset: Offset) -> TopicPartitionList {
    let mut list = TopicPartitionList::new();
    list.add_partition_offset(&topic.name, partition, offset).unwrap();
    list
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka"]
async fn an_idempotent_producer_writes_a_record_twice_after_another_has_timed_out() {
    const TIMEOUT: Duration = Duration::from_secs(12);
    deadline(async {
        let topic = Topic::real(1, &[]).await;
        let proxy = kafka_proxy::start(|_| false).await;
        let producer = idempotent_producer(&topic, &proxy, &[("message.timeout.ms", &TIMEOUT.as_millis().to_string())]);
        // The broker writes both, and the producer hears of neither. Only the first runs out of time.
        let (first, second) = tokio::join!(producer.send(topic.record().payload(b"first"), Never), async {
            tokio::time::sleep(TIMEOUT * 3 / 4).await;
            producer.send(topic.record().payload(b"second"), Never).await
        });
        assert!(first.is_err() && second.is_ok(), "{first:?} {second:?}");
        assert_eq!(values(&topic).await, ["first", "second", "second"]);
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka"]
async fn a_refused_first_batch_is_reported_as_delivered_unless_it_is_the_only_request_in_flight() {
    let after_a_refusal = async |in_flight: usize| {
        let topic = Topic::real(1, &[]).await;
        let plain: FutureProducer = topic.config(&[]).create().unwrap();
        plain.send(topic.record().payload(b"old"), Never).await.unwrap();
        let proxy = kafka_proxy::refusing_the_first_batch(&topic.name, in_flight);
        let producer = idempotent_producer(&topic, &proxy.await, &[("max.in.flight", &in_flight.to_string())]);
        let send = |value: &'static [u8]| producer.send(topic.record().payload(value), Never);
        let (first, _) = tokio::try_join!(biased; send(b"first"), send(b"second")).unwrap();
        (first.offset, values(&topic).await.join(" "))
    };
    deadline(async {
        assert_eq!(after_a_refusal(2).await, (-1001, "old second".into()));
        assert_eq!(after_a_refusal(1).await, (1, "old first second".into()));
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka"]
async fn a_new_owner_resets_an_offset_that_an_open_transaction_holds() {
    deadline(async {
        let topic = Topic::real(2, &[]).await;
        let producer: FutureProducer = topic.config(&[("transactional.id", &topic.name)]).create().unwrap();
        producer.init_transactions(WAIT).unwrap();
        let old_owner: BaseConsumer = topic.group_config(&[]).create().unwrap();
        let add_offset = |offset| {
            let offsets = at(&topic, 0, Offset::Offset(offset));
            producer.send_offsets_to_transaction(&offsets, &old_owner.group_metadata().unwrap(), WAIT).unwrap();
        };
        producer.begin_transaction().unwrap();
        for _ in 0..3 {
            producer.send(topic.record().payload(b"record").partition(0), Never).await.unwrap();
        }
        add_offset(1);
        producer.commit_transaction(WAIT).unwrap();
        until(async || topic.committed(0) == Some(1)).await;
        producer.begin_transaction().unwrap();
        add_offset(2);

        // Its assignment changes while it waits for the transaction to end, as in a cooperative rebalance.
        let new_owner: StreamConsumer = topic.group_config(&[("auto.offset.reset", "error")]).create().unwrap();
        new_owner.committed_offsets(at(&topic, 1, Offset::Invalid), WAIT).unwrap();
        new_owner.incremental_assign(&at(&topic, 0, Offset::Stored)).unwrap();
        new_owner.incremental_assign(&at(&topic, 1, Offset::Beginning)).unwrap();
        let reset = KafkaError::MessageConsumption(RDKafkaErrorCode::AutoOffsetReset);
        assert_eq!(new_owner.recv().await.unwrap_err(), reset);
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn adding_offsets_to_a_transaction_ignores_its_timeout_while_the_group_coordinator_is_down() {
    const TIMEOUT: Duration = Duration::from_secs(1);
    in_own_process(async {
        let mock = MockCluster::new(2).unwrap();
        let topic = Topic { name: "videos".into(), brokers: mock.bootstrap_servers(), partitions: 1, mock: None };
        mock.create_topic(&topic.name, 1, 1).unwrap();
        mock.coordinator(MockCoordinator::Group(topic.name.clone()), 2).unwrap();
        let [plain, inner] = ["plain", "wrapped"].map(|id| {
            mock.coordinator(MockCoordinator::Transaction(id.into()), 1).unwrap();
            let producer: FutureProducer = topic.config(&[("transactional.id", id)]).create().unwrap();
            producer.init_transactions(WAIT).and_then(|()| producer.begin_transaction()).unwrap();
            producer
        });
        let wrapped = ClaimCheckProducer::new(inner, PayloadStore::in_memory()).unwrap();
        let consumer: BaseConsumer = topic.group_config(&[]).create().unwrap();
        let offsets = at(&topic, 0, Offset::Offset(1));
        mock.broker_down(2).unwrap();

        let (plain_offsets, group) = (offsets.clone(), consumer.group_metadata().unwrap());
        let stuck = std::thread::spawn(move || plain.send_offsets_to_transaction(&plain_offsets, &group, TIMEOUT));
        let error = wrapped.send_offsets_to_transaction(&offsets, consumer.group_metadata().unwrap(), TIMEOUT).await;
        assert!(error.unwrap_err().to_string().contains("make a new producer"));
        assert!(!stuck.is_finished());

        mock.broker_up(2).unwrap();
        until(async || stuck.is_finished()).await;
    })
    .await;
}

/// Gains a permit whenever the client discards metadata as outdated.
struct IgnoredUpdates(Semaphore);

impl ClientContext for IgnoredUpdates {
    fn log(&self, _: RDKafkaLogLevel, _: &str, line: &str) {
        self.0.add_permits(line.contains("ignoring outdated metadata update").into());
    }
}

impl ConsumerContext for IgnoredUpdates {}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka's jars"]
async fn a_consumer_does_not_find_a_topic_that_was_recreated_after_a_leader_change() {
    deadline(async {
        let mut brokers = Brokers::start().await;
        brokers.processes[1].kill().await.unwrap();
        brokers.await_in_sync(&[2]).await;
        let topic = &brokers.topic;
        topic.send_plain(Some(b"old"), None).await;
        let mut config = topic.group_config(&[("debug", "topic"), ("topic.metadata.refresh.interval.ms", "500")]);
        config.set_log_level(RDKafkaLogLevel::Debug);
        let consumer: StreamConsumer<_> = config.create_with_context(IgnoredUpdates(Semaphore::new(0))).unwrap();
        consumer.assign(&topic.all_partitions(Offset::Beginning)).unwrap();
        let next_record = async || while consumer.recv().await.is_err() {};
        next_record().await;

        let (admin, options) = (topic.admin(), AdminOptions::new());
        admin.delete_topics(&[&topic.name], &options).await.unwrap().remove(0).unwrap();
        let new = NewTopic::new(&topic.name, 1, TopicReplication::Variable(&[&[0]]));
        admin.create_topics([&new], &options).await.unwrap().remove(0).unwrap();
        // A producer that still hears of the old topic from a broker falls into the same gap, so each try has a new one.
        let send = async || {
            let producer: FutureProducer = topic.config(&[("message.timeout.ms", "5000")]).create().unwrap();
            producer.send(topic.record().payload(b"new").partition(0), Never).await.is_ok()
        };
        for _ in 0..2 {
            until(&send).await;
        }
        tokio::select! {
            () = next_record() => panic!("it has found the new topic"),
            _ = consumer.context().0.acquire_many(10) => {}
        }
    })
    .await;
}
