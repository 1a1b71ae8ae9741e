//! One slow or failing thing, be it an object, a callback or a handler, holds up no more than it must.

use std::sync::mpsc;

use kafka_claim_check::Error;
use parking_lot::Mutex;
use rdkafka::ClientContext;
use rdkafka::consumer::{BaseConsumer, ConsumerContext, Rebalance};
use rdkafka::message::Header;
use rdkafka::util::Timeout::Never;
use tokio::io::AsyncReadExt;
use tokio::sync::Notify;

use super::*;
use crate::support::{MIB, fetched, payload};

#[tokio::test]
async fn partitions_whose_store_hangs_leave_room_for_the_others_and_are_all_listed() {
    deadline(async {
        let (topic, faulty) = (Topic::embedded(5), Faulty::default());
        for partition in 0..4 {
            topic.fill(&faulty.store(), partition, [400 * KIB; 3]).await;
        }
        let gate = faulty.hold_then(|request| request.size == 400 * KIB, || Err(crate::support::faulty::unavailable()));
        let consumer = topic.assign(topic.consumer(&faulty.store(), &[]).memory_budget(800 * KIB).build().unwrap());
        silent_until_stalled(&consumer, 4).await;

        topic.fill(&faulty.store(), 4, (0..1_000).map(|index| if index % 10 == 0 { KIB } else { 50 })).await;
        assert_eq!(offsets(&consumer, 1_000).await, Vec::from_iter(0..1_000));
        gate.open();
        while consumer.blocked().len() < 4 {
            consumer.recv().await.unwrap_err();
        }
    })
    .await;
}

/// Its revoke callback waits for a handler.
struct Draining {
    revoking: Notify,
    handled: Mutex<mpsc::Receiver<()>>,
    waited: Mutex<Option<bool>>,
}

impl ClientContext for Draining {}

impl ConsumerContext for Draining {
    fn pre_rebalance(&self, _: &BaseConsumer<Self>, rebalance: &Rebalance<'_>) {
        if let Rebalance::Revoke(_) = rebalance {
            self.revoking.notify_one();
            let is_handled = self.handled.lock().recv_timeout(WAIT).is_ok();
            self.waited.lock().get_or_insert(is_handled);
        }
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 3)]
async fn no_call_waits_for_a_rebalance_callback() {
    deadline(async {
        let (topic, faulty) = filled(1, [500]).await;
        let (handled, receiver) = mpsc::channel();
        let context = Draining { revoking: Notify::new(), handled: receiver.into(), waited: None.into() };
        let consumer = ClaimCheckConsumer::from_config_and_context(&topic.group_config(&[]), context, faulty.store());
        let consumer = Arc::new(consumer.unwrap());
        consumer.subscribe(&[&topic.name]).unwrap();
        let message = consumer.recv().await.unwrap();

        consumer.unsubscribe().unwrap();
        let polling = consumer.clone();
        let polling = tokio::spawn(async move { polling.recv().await });
        consumer.context().revoking.notified().await;
        let partitions = topic.all_partitions(Offset::Invalid);
        consumer.pause(&partitions).unwrap();
        _ = consumer.seek(&topic.name, 0, Offset::Beginning, WAIT);
        consumer.resume(&partitions).unwrap();
        assert!(consumer.blocked().is_empty());
        consumer.position().unwrap();
        message.ack();
        handled.send(()).unwrap();
        drop(handled);

        consumer.close().await.unwrap();
        // The seek is carried out after the revoke, and `recv` reports its failure unless `close` comes first.
        let error = polling.await.unwrap().unwrap_err();
        assert!(error.kind() == ErrorKind::Closed || error.to_string().contains("seek"), "{error:?}");
        assert_eq!(*consumer.context().waited.lock(), Some(true), "the callback gave up on the handler");
    })
    .await;
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn a_slow_application_does_not_fetch_its_records_again() {
    deadline(async {
        let [plain, wrapper] = fetched::by_plain_and_wrapper(10_000, 12).await;
        assert!(wrapper <= plain * 3 / 2, "{wrapper} bytes, and plain rdkafka fetched {plain}");
    })
    .await;
}

#[tokio::test]
async fn empty_headers_count_against_the_budget() {
    deadline(async {
        let (topic, faulty) = (Topic::embedded(1), Faulty::default());
        let headers =
            (0..10_000).fold(OwnedHeaders::new(), |all, _| all.insert(Header::<&str> { key: "", value: None }));
        let producer = topic.producer(&faulty.store(), &[]).threshold(100).build().unwrap();
        for size in 500..530 {
            producer
                .send_payload(topic.envelope().headers(headers.clone()), payload(size as u64, size), Never)
                .await
                .unwrap();
        }
        let gate = faulty.hold(|request| request.size == 500);
        let consumer = topic.assign(topic.consumer(&faulty.store(), &[]).memory_budget(4 * MIB).build().unwrap());
        silent_until_stalled(&consumer, 1).await;
        // In librdkafka each header takes at least 40 bytes.
        assert!((2..=10).contains(&faulty.count(Op::Get)), "{} records were read ahead", faulty.count(Op::Get));
        gate.open();
        assert_eq!(offsets(&consumer, 30).await, Vec::from_iter(0..30));
    })
    .await;
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn a_lazy_consumer_asks_kafka_once_for_a_run_of_missing_objects() {
    deadline(async {
        let topic = Topic::real(1, &[]).await;
        topic.fill(&Faulty::default().store(), 0, [500; 400]).await;
        // Each question that had to be put to the broker would wait this long, and all of them outlast the deadline.
        let consumer = topic.consumer(&Faulty::default().store(), &[("fetch.wait.max.ms", "1000")]);
        let consumer = topic.assign(consumer.build_lazy().unwrap());
        for _ in 0..400 {
            let message = consumer.recv().await.unwrap();
            let error = message.reader().unwrap().read_u8().await.unwrap_err();
            assert_eq!(error.downcast::<Error>().unwrap().kind(), ErrorKind::Missing);
            message.ack();
        }
    })
    .await;
}

#[tokio::test]
async fn a_record_whose_handler_panics_is_not_done() {
    deadline(async {
        let (topic, faulty) = filled(1, [500; 4]).await;
        let consumer = topic.assigned(&faulty.store(), &[]);
        drop(consumer.recv().await.unwrap());
        let message = consumer.recv().await.unwrap();
        tokio::spawn(async move { assert_ne!(message.offset(), 1, "the handler fails") }).await.unwrap_err();
        offsets(&consumer, 2).await;
        assert_eq!(stored(&topic, &consumer), Some(1));
    })
    .await;
}

#[tokio::test]
async fn a_topic_name_that_librdkafka_refuses_is_an_error() {
    deadline(async {
        let consumer = Topic::embedded(1).assigned(&Faulty::default().store(), &[]);
        for name in ["t".repeat(600), "a\0b".into()] {
            assert_eq!(consumer.seek(&name, 0, Offset::Beginning, WAIT).unwrap_err().kind(), ErrorKind::InvalidInput);
            assert_eq!(consumer.fetch_metadata(Some(&name), WAIT).err().unwrap().kind(), ErrorKind::InvalidInput);
            assert_eq!(consumer.fetch_watermarks(&name, 0, WAIT).unwrap_err().kind(), ErrorKind::InvalidInput);
        }
    })
    .await;
}
