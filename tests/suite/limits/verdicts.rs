//! Each verdict beside what really happens.

use futures::future::join_all;
use kafka_claim_check::limits::Scope::{Broker, Consumer, Producer};
use kafka_claim_check::limits::{self, Check, Report, Scope, Source, Verdict};
use rdkafka::producer::{FutureProducer, FutureRecord};
use rdkafka::util::Timeout;

use super::{assert_too_large, cluster, send, travels, with_verdict};
use crate::support::kafka::{Settings, Topic};
use crate::support::{KIB, MIB, deadline, payload};

const ROOMY_TOPIC: (&str, &str) = ("max.message.bytes", "8388608");
const ROOMY_PRODUCER: (&str, &str) = ("message.max.bytes", "20000000");
const TOPIC_LIMIT: (Scope, &str) = (Scope::Topic, "max.message.bytes");

/// Checks, then tries. Each size comes with the settings that are to blame, if any.
async fn agree(
    topic: Settings<'_>,
    producer: Settings<'_>,
    consumer: Settings<'_>,
    sizes: &[(usize, &[(Scope, &str)])],
) {
    let topic = Topic::real(1, topic).await;
    let (cluster, producer, consumer) = (cluster(&topic).await, topic.config(producer), topic.config(consumer));
    for &(size, blamed) in sizes {
        let report = Check::new(&topic.name, size).producer(&producer).consumer(&consumer).run(&cluster).await.unwrap();
        assert_eq!(with_verdict(&report, Verdict::Fails), blamed, "{size}: {report:#?}");
        assert_eq!(
            travels(&producer, &consumer, &topic.name, size).await,
            report.verdict().passes(),
            "{size}: {report:#?}"
        );
    }
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn verdicts_on_the_producer_hold_to_the_byte() {
    deadline(async {
        agree(&[], &[], &[], &[(0, &[]), (999_964, &[]), (999_965, &[(Producer, "message.max.bytes")])]).await;
        let queue = "queue.buffering.max.kbytes";
        agree(&[], &[(queue, "100")], &[], &[(100 * KIB, &[]), (100 * KIB + 1, &[(Producer, queue)])]).await;
    })
    .await;
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn verdicts_on_the_topic_hold_to_the_byte() {
    deadline(async {
        let inherited = [(Broker(1), "message.max.bytes"), TOPIC_LIMIT];
        agree(&[], &[ROOMY_PRODUCER], &[], &[(1_048_516, &[]), (1_048_517, &inherited)]).await;

        // The framing grows with the lengths that it holds.
        for (limit, largest) in [(125, 57), (5000, 4930), (262_144, 262_072), (10_485_880, 10_485_806)] {
            let limit = limit.to_string();
            let producer = [ROOMY_PRODUCER, ("batch.size", &limit)];
            agree(&[("max.message.bytes", &limit)], &producer, &[], &[(largest, &[]), (largest + 1, &[TOPIC_LIMIT])])
                .await;
        }

        let segment = [(Scope::Topic, "segment.bytes")];
        let sizes: [(_, &[_]); 3] = [(2 * MIB - 74, &[]), (2 * MIB - 73, &segment), (5 * MIB, &segment)];
        agree(&[ROOMY_TOPIC, ("segment.bytes", "2097152")], &[ROOMY_PRODUCER], &[], &sizes).await;
    })
    .await;
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn only_the_receive_limit_stalls_a_consumer() {
    deadline(async {
        let consume = async |consumer: Settings<'_>, sizes: &[(usize, &[(Scope, &str)])]| {
            agree(&[ROOMY_TOPIC], &[ROOMY_PRODUCER], consumer, sizes).await;
        };
        let (fetch, receive) = ("fetch.max.bytes", "receive.message.max.bytes");
        let stalled = [(Consumer, receive)];
        let sizes: [(_, &[_]); 3] = [(2_000_000 - 74 - 512, &[]), (2_000_000 - 74, &stalled), (5 * MIB, &stalled)];
        consume(&[(fetch, "1000000"), (receive, "2000000")], &sizes).await;
        consume(&[("max.partition.fetch.bytes", "1000")], &[(5 * MIB, &[])]).await;
        consume(&[(fetch, "1000000")], &[(5 * MIB, &[])]).await;
    })
    .await;
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn a_consumer_that_would_not_start_fails() {
    deadline(async {
        let (fetch, receive) = ("fetch.max.bytes", "receive.message.max.bytes");
        agree(&[], &[], &[(fetch, "999999")], &[(10, &[(Consumer, fetch)])]).await;
        agree(&[], &[], &[(fetch, "1000000"), (receive, "1000511")], &[(10, &[(Consumer, receive)])]).await;
        agree(&[], &[], &[(fetch, "1000000"), (receive, "1000512")], &[(10, &[])]).await;
    })
    .await;
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn low_fetch_limits_are_advice_and_each_value_has_its_source() {
    deadline(async {
        let topic = Topic::real(1, &[ROOMY_TOPIC]).await;
        let check = Check::new(&topic.name, 5 * MIB).producer(&topic.config(&[ROOMY_PRODUCER]));
        let report = check.run(&cluster(&topic).await).await.unwrap();
        let advice = [(Broker(1), "replica.fetch.max.bytes"), (Consumer, "max.partition.fetch.bytes")];
        assert_eq!((report.verdict(), with_verdict(&report, Verdict::Advice)), (Verdict::Advice, advice.into()));

        let shown: Vec<_> = report.findings.iter().map(|f| (f.scope, f.setting, f.value.unwrap(), f.source)).collect();
        assert!(shown.contains(&(Scope::Topic, "max.message.bytes", 8 * MIB, Source::TopicOverride)));
        assert!(shown.contains(&(Broker(1), "message.max.bytes", 1_048_588, Source::Default)));
        assert!(shown.contains(&(Producer, "message.max.bytes", 20_000_000, Source::ClientProperties)));
    })
    .await;
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn batches_past_a_low_topic_limit_are_refused_until_the_fix_is_made() {
    deadline(async {
        let topic = Topic::real(1, &[("max.message.bytes", "100000")]).await;
        let cluster = cluster(&topic).await;
        let check_and_try = async |batch_size| -> (Report, bool) {
            // The batch leaves once it is full, and not before.
            let batching = [("batch.size", batch_size), ("batch.num.messages", "20"), ("linger.ms", "2000")];
            let config = topic.config(&batching);
            let (producer, value) = (config.create::<FutureProducer>().unwrap(), payload(0, 10_000));
            let send = |_| producer.send(FutureRecord::<(), _>::to(&topic.name).payload(&value[..]), Timeout::Never);
            let delivered = join_all((0..20).map(send)).await.iter().all(Result::is_ok);
            (Check::new(&topic.name, value.len()).producer(&config).run(&cluster).await.unwrap(), delivered)
        };

        let (report, delivered) = check_and_try("1000000").await;
        assert_eq!((with_verdict(&report, Verdict::Fails), delivered), (vec![(Producer, "batch.size")], false));
        assert!(report.findings.iter().any(|f| f.fix.as_deref() == Some("set batch.size=100000 on the producer")));

        let (report, delivered) = check_and_try("100000").await;
        assert_eq!((report.verdict(), delivered), (Verdict::Fine, true));
    })
    .await;
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn the_largest_threshold_is_accepted_and_little_more_is() {
    deadline(async {
        for overrides in [&[][..], &[("max.message.bytes", "262144")], &[ROOMY_TOPIC, ("segment.bytes", "2097152")]] {
            let topic = Topic::real(1, overrides).await;
            let (cluster, producer) = (cluster(&topic).await, topic.config(&[ROOMY_PRODUCER]));
            let threshold = limits::largest_threshold(&cluster, &topic.name, 0).await.unwrap();
            send(&producer, &topic.name, threshold).await.unwrap();
            assert_too_large(&producer, &topic.name, threshold + 32).await;
            assert_eq!(limits::largest_threshold(&cluster, &topic.name, 500).await.unwrap(), threshold - 500);
        }
    })
    .await;
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn large_sizes_are_pointed_to_the_claim_check_and_no_fix_has_a_java_name() {
    deadline(async {
        let topic = Topic::real(1, &[]).await;
        let cluster = cluster(&topic).await;
        for (size, advised) in [(10 * MIB, false), (10 * MIB + 1, true), (200 * MIB, true), (usize::MAX, true)] {
            let report = Check::new(&topic.name, size).run(&cluster).await.unwrap();
            assert_eq!((report.verdict(), report.claim_check_advised), (Verdict::Fails, advised));
            let fixes: String = report.findings.into_iter().filter_map(|finding| finding.fix).collect();
            assert!(!fixes.contains("max.request.size"), "{fixes}");
            assert_eq!(fixes.is_empty(), size == usize::MAX);
        }
    })
    .await;
}
