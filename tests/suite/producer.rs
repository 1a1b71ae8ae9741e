//! Routing, order, back-pressure and failures of sends.

use std::pin::pin;
use std::time::Duration;

use futures::future::try_join_all;
use futures::{FutureExt, poll};
use kafka_claim_check::{ErrorKind, SendOrder};
use rdkafka::Message;
use rdkafka::message::{Header, OwnedHeaders};
use rdkafka::producer::FutureRecord;
use rdkafka::util::Timeout::{self, Never};

use crate::support::clients::{assert_whole, header_list};
use crate::support::faulty::{Faulty, Op, unavailable};
use crate::support::kafka::{Topic, WAIT};
use crate::support::{KIB, MIB, deadline, idle, in_own_process, outlast, payload};

fn header(size: usize) -> OwnedHeaders {
    OwnedHeaders::new().insert(Header { key: "padding", value: Some(&vec![0; size]) })
}

async fn order_holds_under_random_upload_delays(topic: Topic) {
    let faulty = Faulty::default();
    faulty.on(|request| {
        tokio::time::sleep(Duration::from_millis(fastrand::Rng::with_seed(request.size as u64).u64(..60))).map(Ok)
    });
    let producer = topic.producer(&faulty.store(), &[]).threshold(1_000).memory_budget(100 * KIB).build().unwrap();
    let mut random = fastrand::Rng::with_seed(7);
    let sizes: Vec<_> = (0..400).map(|_| (random.u8(..10) > 0).then(|| random.usize(..2_000))).collect();

    let bytes = payload(0, 2_000);
    let send = |size: &Option<usize>| {
        producer.enqueue(FutureRecord { payload: size.map(|size| &bytes[..size]), ..topic.record() })
    };
    try_join_all(try_join_all(sizes.iter().map(send)).await.unwrap()).await.unwrap();
    assert_eq!(topic.sizes().await, sizes);
}

#[tokio::test(flavor = "multi_thread")]
async fn order_holds_under_random_upload_delays_on_the_embedded_broker() {
    deadline(order_holds_under_random_upload_delays(Topic::embedded(1))).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka"]
async fn order_holds_under_random_upload_delays_on_kafka() {
    deadline(async { order_holds_under_random_upload_delays(Topic::real(1, &[]).await).await }).await;
}

#[tokio::test]
async fn uploads_overlap_and_a_tombstone_does_not_overtake_them() {
    deadline(async {
        let (topic, faulty) = (Topic::embedded(1), Faulty::default());
        let gate = faulty.hold(|request| request.op == Op::Part);
        let producer = topic.producer(&faulty.store(), &[]).build().unwrap();
        for size in [20 * MIB, 2 * MIB] {
            drop(producer.enqueue(topic.record().key("k").payload(&payload(0, size))).await.unwrap());
        }
        drop(producer.enqueue(topic.record().key("k")).await.unwrap());

        faulty.reaches(Op::Put, 1).await;
        assert_eq!(producer.flush(Duration::from_millis(300)).await.unwrap_err().kind(), ErrorKind::Unavailable);
        assert_eq!(topic.sizes().await, []);
        gate.open();
        producer.flush(WAIT).await.unwrap();
        assert_eq!(topic.sizes().await, [Some(20 * MIB), Some(2 * MIB), None]);
    })
    .await;
}

#[tokio::test]
async fn a_failed_upload_fails_that_record_alone_and_hands_it_back() {
    deadline(async {
        let (topic, faulty, bytes) = (Topic::embedded(1), Faulty::default(), payload(0, 2 * MIB));
        let gate = faulty.hold_then(|request| request.size == 2 * MIB, || Err(unavailable()));
        let producer = topic.producer(&faulty.store(), &[]).build().unwrap();
        let failing = producer.enqueue(topic.record().key("k").headers(header(1)).payload(&bytes)).await.unwrap();
        let tombstone = producer.enqueue(topic.record().key("k")).await.unwrap();
        gate.open();

        let error = failing.await.unwrap_err();
        assert_eq!(
            (error.kind(), error.may_have_been_sent(), error.object_uri()),
            (ErrorKind::Unavailable, false, None)
        );
        let record = error.into_record().unwrap();
        assert!(record.payload() == Some(&bytes) && record.key() == Some(b"k"));
        assert_eq!(header_list(record.headers()), header_list(Some(&header(1))));
        tombstone.await.unwrap();
        assert_eq!(topic.sizes().await, [None]);
    })
    .await;
}

#[tokio::test]
async fn a_passing_store_failure_is_retried() {
    deadline(async {
        let (topic, faulty) = (Topic::embedded(1), Faulty::default());
        faulty.fail(|_| true);
        let producer =
            topic.producer(&faulty.builder().retry_for(WAIT).build().unwrap(), &[]).threshold(0).build().unwrap();
        let delivery = producer.enqueue(topic.record().payload(b"x")).await.unwrap();
        faulty.reaches(Op::Put, 2).await;
        faulty.heal();
        assert_eq!(delivery.await.unwrap().offset, 0);
    })
    .await;
}

#[tokio::test]
async fn order_per_key_lets_other_keys_pass_a_long_upload() {
    deadline(async {
        let (topic, faulty) = (Topic::embedded(1), Faulty::default());
        let gate = faulty.hold(|request| request.size == 20);
        let producer = topic.producer(&faulty.store(), &[]).threshold(10).order(SendOrder::PerKey).build().unwrap();
        drop(producer.enqueue(topic.record().key("slow").payload(&[0; 20])).await.unwrap());
        drop(producer.enqueue(topic.record().key("slow").payload(&[0; 1])).await.unwrap());
        producer.send(topic.record().key("other").payload(&[0; 30]), Never).await.unwrap();
        producer.send(topic.record().payload(&[0; 2]), Never).await.unwrap();
        gate.open();
        producer.flush(WAIT).await.unwrap();
        assert_eq!(topic.sizes().await, [30, 2, 20, 1].map(Some));
    })
    .await;
}

#[tokio::test]
async fn a_full_budget_makes_sends_wait_time_out_or_withdraw() {
    deadline(async {
        let (topic, faulty, bytes) = (Topic::embedded(1), Faulty::default(), payload(0, 8 * MIB));
        let gate = faulty.hold(|_| true);
        let producer = topic.producer(&faulty.store(), &[]).memory_budget(5 * MIB).build().unwrap();
        let record = |size: usize| topic.record().payload(&bytes[..size]);
        for _ in 0..2 {
            drop(producer.enqueue(record(2 * MIB)).await.unwrap());
        }

        let error = producer.send(record(3 * MIB), Duration::from_millis(50)).await.unwrap_err();
        assert_eq!((error.kind(), error.may_have_been_sent()), (ErrorKind::Unavailable, false));
        assert!(producer.send(record(4 * MIB), Never).now_or_never().is_none());
        // It is larger than the whole budget, and the small one that would fit must not take its room.
        let (mut huge, mut small) = (pin!(producer.send(record(8 * MIB), Never)), pin!(producer.enqueue(record(1))));
        assert!(poll!(&mut huge).is_pending() && poll!(&mut small).is_pending());
        idle().await;
        assert!(poll!(&mut huge).is_pending() && poll!(&mut small).is_pending());
        assert_eq!(faulty.count(Op::Put), 2);

        gate.open();
        let (_, small) = tokio::try_join!(huge, small).unwrap();
        small.await.unwrap();
        assert_eq!(topic.sizes().await, [2 * MIB, 2 * MIB, 8 * MIB, 1].map(Some));
    })
    .await;
}

#[tokio::test]
async fn a_broker_that_is_down_holds_uploads_back_and_leaves_outcomes_unknown() {
    in_own_process(async {
        let (topic, faulty, bytes) = (Topic::embedded(1), Faulty::default(), payload(0, 2 * MIB));
        topic.mock.as_ref().unwrap().broker_down(1).unwrap();
        let producer =
            topic.producer(&faulty.store(), &[("message.timeout.ms", "3000")]).memory_budget(3 * MIB).build().unwrap();
        let first = producer.enqueue(topic.record().payload(&bytes)).await.unwrap();
        let second = producer.send(topic.record().payload(&bytes), Duration::from_millis(300)).await.unwrap_err();
        assert!(!second.may_have_been_sent());

        let error = first.await.unwrap_err();
        assert!(error.may_have_been_sent() && error.kafka_error().is_some());
        assert!(error.to_string().contains(error.object_uri().unwrap()));
        assert!(error.into_record().unwrap().payload() == Some(&bytes));
        assert_eq!(faulty.count(Op::Put), 1);
    })
    .await;
}

#[tokio::test]
async fn a_full_client_queue_keeps_the_order_and_honours_the_timeout() {
    in_own_process(async {
        let (topic, faulty) = (Topic::embedded(1), Faulty::default());
        let mock = topic.mock.as_ref().unwrap();
        mock.broker_down(1).unwrap();
        let producer =
            topic.producer(&faulty.store(), &[("queue.buffering.max.messages", "1")]).threshold(25).build().unwrap();
        drop(producer.enqueue(topic.record().payload(&[])).await.unwrap());
        let error = producer.send(topic.record().payload(b"late"), Timeout::After(Duration::ZERO)).await.unwrap_err();
        assert_eq!((error.kind(), error.may_have_been_sent()), (ErrorKind::Unavailable, false));

        mock.broker_up(1).unwrap();
        try_join_all((1..30).map(|size| producer.send(topic.record().payload(&[0; 30][..size]), Never))).await.unwrap();
        assert_eq!(topic.sizes().await, Vec::from_iter((0..30).map(Some)));
    })
    .await;
}

#[tokio::test]
async fn a_reference_is_not_sent_once_its_upload_is_too_old() {
    deadline(async {
        let (topic, faulty) = (Topic::embedded(1), Faulty::default());
        let gate = faulty.hold(|_| true);
        let limit = Duration::from_millis(100);
        let store = faulty.builder().max_upload_age(limit).build().unwrap();
        let producer = topic.producer(&store, &[]).threshold(0).build().unwrap();
        let delivery = producer.enqueue(topic.record().payload(b"x")).await.unwrap();
        faulty.reaches(Op::Put, 1).await;
        outlast(limit).await;
        gate.open();

        let error = delivery.await.unwrap_err();
        assert!(
            !error.may_have_been_sent() && error.object_uri().is_some() && error.to_string().contains("max_upload_age")
        );
        assert_eq!(topic.sizes().await, []);
    })
    .await;
}

#[tokio::test]
async fn what_would_not_fit_is_offloaded_whatever_the_threshold_or_compression() {
    deadline(async {
        let (topic, faulty) = (Topic::embedded(1), Faulty::default());
        let producer =
            topic.producer(&faulty.store(), &[("compression.type", "gzip")]).threshold(2 * MIB).build().unwrap();
        let (key, value) = ("k".repeat(1_000), payload(990_000, 990_000));
        producer.send(topic.record().key(&key).headers(header(20_000)).payload(&value), Never).await.unwrap();
        producer.send(topic.record().payload(&vec![0; 2_000_000]), Never).await.unwrap();
        assert_eq!(faulty.count(Op::Put), 2);

        let consumer = topic.assigned(&faulty.store(), &[]);
        assert_whole(&consumer.recv().await.unwrap());
        assert!(consumer.recv().await.unwrap().into_payload().unwrap() == vec![0; 2_000_000]);
    })
    .await;
}

#[tokio::test]
async fn headers_count_exactly_as_the_client_counts_them() {
    deadline(async {
        let (topic, faulty) = (Topic::embedded(1), Faulty::default());
        let settings = [("message.max.bytes", "10000")];
        let plain: rdkafka::producer::FutureProducer = topic.config(&settings).create().unwrap();
        let producer = topic.producer(&faulty.store(), &settings).build().unwrap();
        for padding in [0, 63, 64, 8_191, 8_192] {
            for size in 9_940 - padding..9_970 - padding {
                let (value, uploads) = (vec![0; size], faulty.count(Op::Put));
                let record = || {
                    topic
                        .record()
                        .headers(header(padding).insert(Header::<&str> { key: "", value: None }))
                        .payload(&value)
                };
                producer.send(record(), Never).await.unwrap();
                assert_eq!(
                    faulty.count(Op::Put) == uploads,
                    plain.send_result(record()).is_ok(),
                    "{padding} and {size}"
                );
            }
        }
    })
    .await;
}

#[tokio::test]
async fn a_record_that_cannot_go_is_refused_before_any_upload() {
    deadline(async {
        let (topic, faulty, large) = (Topic::embedded(1), Faulty::default(), payload(0, 2 * MIB));
        let producer = topic.producer(&faulty.store(), &[]).never_offload("plain").build().unwrap();
        for (record, kind, words) in [
            (
                topic.record().headers(header(1_100_000)),
                ErrorKind::TooLarge,
                ["1100012 of headers", "`message.max.bytes`"],
            ),
            (FutureRecord::to("plain"), ErrorKind::TooLarge, ["never offloaded", "2097152"]),
            (FutureRecord::to("../up"), ErrorKind::InvalidInput, ["../up", "not a topic name"]),
        ] {
            let error = producer.send(record.payload(&large), Never).await.unwrap_err();
            assert_eq!((error.kind(), error.may_have_been_sent()), (kind, false));
            assert!(words.iter().all(|word| error.to_string().contains(word)), "{error}");
        }
        assert_eq!(faulty.count(Op::Put), 0);
    })
    .await;
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn the_topics_limit_is_told_from_the_clients() {
    deadline(async {
        let topic = Topic::real(1, &[("max.message.bytes", "100000")]).await;
        let producer = topic.producer(&Faulty::default().store(), &[]).build().unwrap();
        let error = producer.send(topic.record().payload(&[0; 200_000]), Never).await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::TooLargeForTopic);
        assert!(["200036 bytes", "`max.message.bytes`"].iter().all(|word| error.to_string().contains(word)), "{error}");
    })
    .await;
}

#[tokio::test]
async fn a_forwarded_reference_is_not_wrapped_twice() {
    deadline(async {
        let (source, dead_letters, faulty) = (Topic::embedded(1), Topic::embedded(1), Faulty::default());
        source.fill(&faulty.store(), 0, [1_000]).await;
        let raw = source.raw_records().await.remove(0);

        let producer = dead_letters.producer(&faulty.store(), &[]).threshold(0).build().unwrap();
        producer
            .send(dead_letters.record().headers(raw.headers().unwrap().clone()).payload(raw.payload().unwrap()), Never)
            .await
            .unwrap();
        dead_letters.send_plain(raw.payload(), raw.headers().cloned()).await;

        let consumer = dead_letters.assigned(&faulty.store(), &[]);
        for _ in 0..2 {
            assert!(consumer.recv().await.unwrap().into_payload() == Some(payload(1_000, 1_000)));
        }
        assert_eq!(faulty.count(Op::Put), 1);
    })
    .await;
}

#[tokio::test]
async fn a_small_record_with_nothing_ahead_spawns_no_task() {
    deadline(async {
        let topic = Topic::embedded(1);
        let producer = topic.producer(&Faulty::default().store(), &[]).build().unwrap();
        let delivery = producer.enqueue(topic.record().payload(b"small")).now_or_never().unwrap().unwrap();
        assert_eq!(tokio::runtime::Handle::current().metrics().num_alive_tasks(), 0);
        delivery.await.unwrap();
    })
    .await;
}
