//! Read, process and write in a transaction, with uploads in flight.

use std::pin::pin;

use kafka_claim_check::{ClaimCheckConsumer, ClaimCheckProducer, DeliveryFuture, ErrorKind, Payload};
use rdkafka::util::Timeout::Never;
use rdkafka::{Message, Offset};
use tokio::io::AsyncWriteExt;

use crate::support::faulty::{Faulty, Op};
use crate::support::kafka::{Topic, WAIT};
use crate::support::{MIB, assert_waits, deadline, idle, kafka_proxy, unique};

const SIZES: [usize; 6] = [10, 500, 20, 600, 700, 800];

struct Pipeline {
    input: Topic,
    output: Topic,
    faulty: Faulty,
    consumer: ClaimCheckConsumer,
    producer: ClaimCheckProducer,
}

impl Pipeline {
    async fn new() -> Self {
        let (input, output, faulty) = (Topic::real(1, &[]).await, Topic::real(1, &[]).await, Faulty::default());
        let source = Faulty::default().store();
        input.fill(&source, 0, SIZES).await;
        let consumer = input.consumer(&source, &[("enable.auto.commit", "false")]).build().unwrap();
        consumer.subscribe(&[&input.name]).unwrap();
        let producer =
            output.producer(&faulty.store(), &[("transactional.id", &output.name)]).threshold(100).build().unwrap();
        producer.init_transactions(WAIT).await.unwrap();
        Self { input, output, faulty, consumer, producer }
    }

    /// Begins a transaction, and copies three records in it without waiting for them.
    async fn copy_three(&self) -> Vec<DeliveryFuture> {
        self.producer.begin_transaction().unwrap();
        let mut deliveries = Vec::new();
        for _ in 0..3 {
            let message = self.consumer.recv().await.unwrap();
            deliveries
                .push(self.producer.enqueue(self.output.record().payload(message.payload().unwrap())).await.unwrap());
        }
        let (position, group) = (self.consumer.position().unwrap(), self.consumer.group_metadata().unwrap());
        self.producer.send_offsets_to_transaction(&position, group, WAIT).await.unwrap();
        deliveries
    }

    async fn start_over_and_commit(&self) {
        self.consumer.seek(&self.input.name, 0, Offset::Beginning, WAIT).unwrap();
        self.copy_three().await;
        self.producer.commit_transaction(WAIT).await.unwrap();
        self.assert_three_copied().await;
    }

    async fn assert_three_copied(&self) {
        assert_eq!(self.input.committed(0), Some(3));
        // The commit's marker reaches the partition a moment after the commit returns.
        crate::support::until(async || !self.output.sizes().await.is_empty()).await;
        assert_eq!(self.output.sizes().await, [10, 500, 20].map(Some));
    }
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn a_commit_waits_for_uploads_and_leaves_read_ahead_out() {
    deadline(async {
        let pipeline = Pipeline::new().await;
        let gate = pipeline.faulty.hold(|_| true);
        pipeline.copy_three().await;
        let mut commit = pin!(pipeline.producer.commit_transaction(WAIT));
        assert_waits(&mut commit).await;
        gate.open();
        commit.await.unwrap();
        pipeline.assert_three_copied().await;
    })
    .await;
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn an_abort_cancels_uploads_and_none_lands_in_the_next_transaction() {
    deadline(async {
        let pipeline = Pipeline::new().await;
        let gate = pipeline.faulty.hold(|_| true);
        let deliveries = pipeline.copy_three().await;
        pipeline.faulty.reaches(Op::Put, 1).await;
        pipeline.producer.abort_transaction(WAIT).await.unwrap();
        assert_eq!(pipeline.input.committed(0), None);

        gate.open();
        pipeline.start_over_and_commit().await;
        for delivery in deliveries.into_iter().skip(1) {
            let error = delivery.await.unwrap_err();
            assert_eq!((error.kind(), error.may_have_been_sent()), (ErrorKind::Aborted, false));
        }
    })
    .await;
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn a_transaction_cannot_commit_after_a_failed_upload() {
    deadline(async {
        let pipeline = Pipeline::new().await;
        pipeline.faulty.fail(|_| true);
        drop(pipeline.copy_three().await);
        for _ in 0..2 {
            assert!(pipeline.producer.commit_transaction(WAIT).await.unwrap_err().requires_abort());
        }
        pipeline.producer.abort_transaction(WAIT).await.unwrap();

        pipeline.faulty.heal();
        pipeline.start_over_and_commit().await;
    })
    .await;
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn a_commit_waits_for_a_stream_that_is_still_being_read() {
    deadline(async {
        let Pipeline { output, producer, .. } = Pipeline::new().await;
        producer.begin_transaction().unwrap();
        let (mut source, reader) = tokio::io::duplex(MIB);
        let send = producer.send_payload(output.envelope(), Payload::reader(reader), Never);
        let write = async move {
            idle().await;
            source.write_all(&vec![0; 3 * MIB]).await.unwrap();
        };
        let (sent, committed, ()) = tokio::join!(biased; send, producer.commit_transaction(WAIT), write);
        sent.unwrap();
        committed.unwrap();
        crate::support::until(async || output.sizes().await == [Some(3 * MIB)]).await;
    })
    .await;
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn closing_commits_nothing_of_an_aborted_transaction() {
    deadline(async {
        let pipeline = Pipeline::new().await;
        pipeline.copy_three().await;
        pipeline.producer.abort_transaction(WAIT).await.unwrap();
        pipeline.consumer.close().await.unwrap();
        assert_eq!(pipeline.input.committed(0), None);
    })
    .await;
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn a_send_that_panics_dooms_its_transaction() {
    deadline(async {
        let Pipeline { output, producer, .. } = Pipeline::new().await;
        producer.begin_transaction().unwrap();
        let payload = Payload::from(vec![1; 500]).on_progress(|_| panic!("in the progress callback"));
        producer.enqueue_payload(output.envelope(), payload).await.map(drop).unwrap();
        assert!(producer.commit_transaction(WAIT).await.unwrap_err().requires_abort());
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka"]
async fn a_first_batch_that_librdkafka_loses_has_an_unknown_outcome_and_its_transaction_cannot_commit() {
    deadline(async {
        for is_transactional in [false, true] {
            let topic = Topic::real(1, &[]).await;
            // A broker accepts a first batch with a later sequence number only if the log is not empty.
            topic.send_plain(Some(b"old"), None).await;
            let (proxy, id) = (kafka_proxy::refusing_the_first_batch(&topic.name, 2).await, unique("producer"));
            let mut settings = vec![("bootstrap.servers", &*proxy), ("batch.num.messages", "1")];
            settings.extend(is_transactional.then_some(("transactional.id", &*id)));
            let producer = topic.producer(&Faulty::default().store(), &settings).build().unwrap();
            if is_transactional {
                producer.init_transactions(WAIT).await.unwrap();
                producer.begin_transaction().unwrap();
            }
            let first = producer.enqueue(topic.record().payload(b"first")).await.unwrap();
            producer.send(topic.record().payload(b"second"), Never).await.unwrap();

            if is_transactional {
                assert!(producer.commit_transaction(WAIT).await.unwrap_err().requires_abort());
                producer.abort_transaction(WAIT).await.unwrap();
                producer.begin_transaction().unwrap();
                producer.send(topic.record().payload(b"second"), Never).await.unwrap();
                producer.commit_transaction(WAIT).await.unwrap();
            }
            assert!(first.await.unwrap_err().may_have_been_sent());
            assert_eq!(topic.sizes().await, [Some(3), Some(6)]);
        }
    })
    .await;
}
