//! Raising a topic's limit, and nothing else.

use std::collections::BTreeMap;

use kafka_claim_check::ErrorKind;
use kafka_claim_check::limits::{self, Check, Raise};
use rdkafka::admin::{AdminOptions, ConfigSource, ResourceSpecifier};

use super::{assert_too_large, cluster, send, travels};
use crate::support::kafka::Topic;
use crate::support::{deadline, unique};

const TEN_MB: usize = 10_000_000;

/// A topic's overrides, as rdkafka's own admin client reads them.
async fn overrides(topic: &Topic) -> BTreeMap<String, String> {
    let described =
        topic.admin().describe_configs([&ResourceSpecifier::Topic(&topic.name)], &AdminOptions::new()).await;
    let entries = described.unwrap().remove(0).unwrap().entries.into_iter();
    entries.filter(|entry| entry.source == ConfigSource::DynamicTopic).map(|e| (e.name, e.value.unwrap())).collect()
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn ten_megabytes_travel_once_raised_and_other_overrides_stay() {
    deadline(async {
        let topic = Topic::real(1, &[("retention.ms", "123456789"), ("cleanup.policy", "delete")]).await;
        let (cluster, mut expected) = (cluster(&topic).await, overrides(&topic).await);
        assert_eq!(expected.len(), 2);
        let (mut producer, mut consumer) = (topic.config(&[]), topic.config(&[]));
        limits::size_producer(&mut producer, TEN_MB).unwrap();
        limits::size_consumer(&mut consumer, TEN_MB).unwrap();
        assert_too_large(&producer, &topic.name, TEN_MB).await;

        let raised = Raise::new(&topic.name, TEN_MB).run(&cluster).await.unwrap();
        assert_eq!((raised.before, raised.after), (Some(1_048_588), 10_016_384));
        expected.insert("max.message.bytes".into(), raised.after.to_string());
        assert_eq!(overrides(&topic).await, expected);

        let check = Check::new(&topic.name, TEN_MB).producer(&producer).consumer(&consumer);
        assert!(check.run(&cluster).await.unwrap().verdict().passes());
        assert!(travels(&producer, &consumer, &topic.name, TEN_MB).await);
        // Data that will not compress grows a little.
        for codec in ["gzip", "snappy", "lz4"] {
            send(producer.set("compression.type", codec), &topic.name, TEN_MB).await.unwrap();
        }
    })
    .await;
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn a_limit_that_is_high_enough_is_left_alone() {
    deadline(async {
        for (settings, limit) in [(&[][..], 1_048_588), (&[("max.message.bytes", "20000000")], 20_000_000)] {
            let topic = Topic::real(1, settings).await;
            let before = overrides(&topic).await;
            let raised = Raise::new(&topic.name, 500_000).create(true).run(&cluster(&topic).await).await.unwrap();
            assert_eq!((raised.before, raised.after), (Some(limit), limit));
            assert_eq!(overrides(&topic).await, before);
        }
    })
    .await;
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn a_dry_run_changes_nothing() {
    deadline(async {
        let topic = Topic::real(1, &[]).await;
        let cluster = cluster(&topic).await;
        for (name, before) in [(topic.name.clone(), Some(1_048_588)), (unique("topic"), None)] {
            let planned = Raise::new(&name, TEN_MB).create(true).dry_run(true).run(&cluster).await.unwrap();
            assert_eq!((planned.before, planned.after), (before, 10_016_384));
            // Changes apply in order, so one from the dry run would show once this topic does.
            Topic::real(1, &[]).await;
            assert_eq!(Raise::new(&name, TEN_MB).create(true).run(&cluster).await.unwrap(), planned);
        }
    })
    .await;
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn a_topic_is_created_only_on_request_and_a_refusal_has_the_brokers_reason() {
    deadline(async {
        let (cluster, name) = (cluster(&Topic::real(1, &[]).await).await, unique("topic"));
        let raise = Raise::new(&name, 1000).partitions(3);
        assert_eq!(raise.run(&cluster).await.unwrap_err().kind(), ErrorKind::Missing);

        let error = raise.clone().create(true).replication_factor(5).run(&cluster).await.unwrap_err();
        assert!(error.to_string().contains("replication factor of 5"), "{error}");
        let error = Raise::new(&name, 2_000_000_000).create(true).run(&cluster).await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::InvalidInput);

        let raised = raise.create(true).run(&cluster).await.unwrap();
        assert_eq!((raised.before, raised.after), (None, 1_048_588));
        assert_eq!(cluster.partitions(&name).await.unwrap(), [0, 1, 2]);
    })
    .await;
}
