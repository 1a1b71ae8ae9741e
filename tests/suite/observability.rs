//! Metrics and traces. Each is global, so each test runs in a process of its own.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use metrics::{Counter, Gauge, Histogram, HistogramFn, Key, KeyName, Metadata, Recorder, SharedString, Unit};
use parking_lot::Mutex;
use rdkafka::Message;
use rdkafka::message::{Header, OwnedHeaders};
use rdkafka::util::Timeout::Never;

use crate::support::clients::header_list;
use crate::support::faulty::{Faulty, Op};
use crate::support::kafka::{Topic, WAIT};
use crate::support::{deadline, is_child, output_of, this_test_again, until};

/// Each metric's value, by name and labels. A histogram's is its number of samples.
#[derive(Clone, Default)]
struct Values(Arc<Mutex<BTreeMap<String, Arc<AtomicU64>>>>);

struct Samples(Arc<AtomicU64>);

impl Values {
    fn cell(&self, key: &Key) -> Arc<AtomicU64> {
        let words: Vec<_> = [key.name()].into_iter().chain(key.labels().map(|label| label.value())).collect();
        self.0.lock().entry(words.join(" ")).or_default().clone()
    }
}

impl HistogramFn for Samples {
    fn record(&self, _: f64) {
        self.0.fetch_add(1, Ordering::Relaxed);
    }
}

impl Recorder for Values {
    fn describe_counter(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}
    fn describe_gauge(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}
    fn describe_histogram(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}

    fn register_counter(&self, key: &Key, _: &Metadata<'_>) -> Counter {
        Counter::from_arc(self.cell(key))
    }

    fn register_gauge(&self, key: &Key, _: &Metadata<'_>) -> Gauge {
        Gauge::from_arc(self.cell(key))
    }

    fn register_histogram(&self, key: &Key, _: &Metadata<'_>) -> Histogram {
        Histogram::from_arc(Arc::new(Samples(self.cell(key))))
    }
}

/// One inline record, one refused, and one offloaded after a retry, with a trace header.
async fn traffic(faulty: &Faulty, builder: kafka_claim_check::PayloadStoreBuilder) {
    let (topic, store) = (Topic::embedded(1), builder.retry_for(WAIT).build().unwrap());
    let producer = topic.producer(&store, &[]).threshold(10).never_offload("plain").build().unwrap();
    let trace = OwnedHeaders::new().insert(Header { key: "traceparent", value: Some("00-ab-cd-01") });
    let counter = faulty.clone();
    faulty.fail(move |request| request.op == Op::Put && counter.count(Op::Put) == 1);
    producer.send(topic.record().payload(&[0; 5]), Never).await.unwrap();
    producer.send(topic.record().headers(trace.clone()).payload(&[0; 500]), Never).await.unwrap();
    producer
        .send_payload(rdkafka::producer::FutureRecord::<(), _>::to("plain"), vec![0; 2 << 20], Never)
        .await
        .unwrap_err();

    let consumer = topic.assigned(&store, &[]);
    consumer.recv().await.unwrap();
    assert_eq!(header_list(consumer.recv().await.unwrap().headers()), header_list(Some(&trace)));
}

#[tokio::test]
async fn metrics_count_what_happened_under_bounded_labels() {
    deadline(async {
        if !is_child() {
            return drop(output_of(&mut this_test_again(&[])).await);
        }
        let (values, faulty) = (Values::default(), Faulty::default());
        metrics::set_global_recorder(values.clone()).unwrap();
        traffic(&faulty, faulty.builder()).await;

        let show = |(name, value): (&String, &Arc<AtomicU64>)| {
            format!("{} = {}", name.trim_start_matches("claim_check_"), value.load(Ordering::Relaxed))
        };
        let expected = [
            "bytes_in_flight consume = 0",
            "bytes_in_flight produce = 0",
            "errors_total produce TooLarge = 1",
            "payload_bytes_total consume inline = 5",
            "payload_bytes_total consume offloaded = 500",
            "payload_bytes_total produce inline = 5",
            "payload_bytes_total produce offloaded = 500",
            "records_total consume inline = 1",
            "records_total consume offloaded = 1",
            "records_total produce inline = 1",
            "records_total produce offloaded = 1",
            "retries_total produce = 1",
            "transfer_seconds consume = 1",
            "transfer_seconds produce = 1",
        ];
        let shown: Vec<_> = values.0.lock().iter().map(show).filter(|line| !line.starts_with("partition_")).collect();
        assert_eq!(shown, expected);
    })
    .await;
}

#[tokio::test]
async fn gauges_show_a_blocked_partition_and_its_lag_until_it_is_given_up() {
    deadline(async {
        if !is_child() {
            return drop(output_of(&mut this_test_again(&[])).await);
        }
        let (values, faulty, topic) = (Values::default(), Faulty::default(), Topic::embedded(1));
        metrics::set_global_recorder(values.clone()).unwrap();
        let gauge = |name: &str| {
            let name = format!("claim_check_partition_{name} {0} {0} 0", topic.name);
            values.0.lock().get(&name).map(|bits| f64::from_bits(bits.load(Ordering::Relaxed)))
        };
        topic.fill(&faulty.store(), 0, [500, 10, 10]).await;
        faulty.fail(|_| true);
        let consumer = topic.assigned(&faulty.store(), &[]);
        consumer.recv().await.unwrap_err();

        until(async || gauge("blocked_seconds") > Some(0.0) && gauge("lag_records") == Some(3.0)).await;
        assert_eq!(gauge("held_seconds"), Some(0.0));
        consumer.close().await.unwrap();
        until(async || gauge("blocked_seconds") == Some(0.0) && gauge("lag_records") == Some(0.0)).await;
    })
    .await;
}

#[cfg(feature = "cli")]
#[tokio::test]
async fn a_failure_that_nobody_awaits_is_logged() {
    deadline(async {
        if is_child() {
            tracing_subscriber::fmt().with_max_level(tracing::Level::ERROR).with_ansi(false).init();
            let (topic, faulty) = (Topic::embedded(1), Faulty::default());
            faulty.fail(|_| true);
            let producer = topic.producer(&faulty.store(), &[]).threshold(1).build().unwrap();
            drop(producer.enqueue(topic.record().payload(&[7; 500][..])).await.unwrap());
            drop(producer.enqueue(topic.record().partition(99).payload(&[7][..])).await.unwrap());
            producer.send(topic.record().payload(&[7; 500][..]), Never).await.unwrap_err();
            return producer.flush(Never).await.unwrap();
        }
        let log = String::from_utf8(output_of(&mut this_test_again(&[])).await).unwrap();
        assert_eq!(log.matches("its delivery was not awaited").count(), 2, "{log}");
    })
    .await;
}

#[cfg(feature = "cli")]
#[tokio::test]
async fn traces_cover_offload_retry_and_resolve_and_hold_no_key() {
    deadline(async {
        if is_child() {
            tracing_subscriber::fmt().with_max_level(tracing::Level::TRACE).with_ansi(false).init();
            let faulty = Faulty::default();
            return traffic(&faulty, faulty.builder().encrypt(true)).await;
        }
        let log = String::from_utf8(output_of(&mut this_test_again(&[])).await).unwrap();
        for (span, event) in [("offload{uri=", "retrying"), ("offload{uri=", "offloaded"), ("resolve{uri=", "resolved")]
        {
            assert!(log.lines().any(|line| line.contains(span) && line.contains(event)), "no {event} in {log}");
        }
        assert!(!log.contains("AGE-SECRET"));
    })
    .await;
}

#[cfg(feature = "cli")]
#[tokio::test]
async fn a_reset_with_which_librdkafka_can_skip_records_gets_one_warning() {
    deadline(async {
        if is_child() {
            tracing_subscriber::fmt().with_max_level(tracing::Level::WARN).with_ansi(false).init();
            let (topic, store) = (Topic::embedded(1), Faulty::default().store());
            for reset in ["latest", "earliest"] {
                println!("\ncase: {reset}");
                let consumer = topic.consumer(&store, &[("auto.offset.reset", reset)]).build().unwrap();
                (0..3).for_each(|_| drop(consumer.group_metadata().unwrap()));
            }
            return;
        }
        let log = String::from_utf8(output_of(&mut this_test_again(&[])).await).unwrap();
        let warnings = |advice: &str| Vec::from_iter(log.split("case: ").skip(1).map(|it| it.matches(advice).count()));
        assert_eq!(warnings("auto.offset.reset=earliest"), [1, 0], "{log}");
    })
    .await;
}
