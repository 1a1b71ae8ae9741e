//! What a connection says when it cannot be had.

use std::net::TcpListener;

use kafka_claim_check::limits::Check;
use kafka_claim_check::{Cluster, ErrorKind};
use rdkafka::ClientConfig;
use rdkafka::mocking::MockCluster;

use super::cluster;
use crate::support::kafka::{Topic, WAIT};
use crate::support::{deadline, in_own_process, unique};

#[tokio::test]
async fn a_broker_that_refuses_or_stays_silent_is_named_with_the_cause() {
    in_own_process(async {
        let refusing = Topic::embedded(1);
        refusing.mock.as_ref().unwrap().broker_down(1).unwrap();
        let silent = TcpListener::bind("127.0.0.1:0").unwrap();
        let silent_address = silent.local_addr().unwrap().to_string();
        let failure = async |brokers: &str| {
            let error = Cluster::connect(ClientConfig::new().set("bootstrap.servers", brokers)).await.unwrap_err();
            assert_eq!(error.kind(), ErrorKind::Unavailable);
            assert!(error.to_string().starts_with(&format!("cannot reach Kafka at {brokers}: ")), "{error}");
            error.to_string()
        };
        let (refused, unanswered) = tokio::join!(failure(&refusing.brokers), failure(&silent_address));
        assert!(refused.contains("Connection refused"), "{refused}");
        assert!(unanswered.contains("security.protocol"), "{unanswered}");
    })
    .await;
}

#[tokio::test]
async fn a_partition_whose_broker_is_down_is_found_though_another_broker_answers() {
    in_own_process(async {
        let mock = MockCluster::new(2).unwrap();
        mock.create_topic("videos", 1, 1).unwrap();
        mock.partition_leader("videos", 0, Some(2)).unwrap();
        let mut config = ClientConfig::new();
        config.set("bootstrap.servers", mock.bootstrap_servers());
        Cluster::connect(&config).await.unwrap().check_leaders("videos").await.unwrap();

        mock.broker_down(2).unwrap();
        let error = Cluster::connect(&config).await.unwrap().check_leaders("videos").await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Unavailable, "{error:?}");
    })
    .await;
}

#[tokio::test]
async fn bad_input_is_refused_before_any_request() {
    deadline(async {
        let error = Cluster::connect(&ClientConfig::new()).await.unwrap_err();
        assert!(error.to_string().contains("bootstrap.servers"), "{error}");

        let topic = Topic::embedded(3);
        let error = Cluster::connect(&topic.config(&[("max.request.size", "5242880")])).await.unwrap_err();
        assert!(error.to_string().contains("use message.max.bytes"), "{error}");

        let cluster = cluster(&topic).await;
        assert_eq!(cluster.partitions(&topic.name).await.unwrap(), [0, 1, 2]);
        for name in ["", "..", "a b", "a\0b", "^videos.*", &"a".repeat(600)] {
            assert_eq!(cluster.partitions(name).await.unwrap_err().kind(), ErrorKind::InvalidInput, "{name:?}");
        }
    })
    .await;
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn a_misspelt_topic_could_not_be_checked_and_is_not_created() {
    deadline(async {
        let (topic, misspelt) = (Topic::real(1, &[]).await, unique("tpoic"));
        let cluster = Cluster::connect(&topic.config(&[("allow.auto.create.topics", "true")])).await.unwrap();
        let error = Check::new(&misspelt, 1000).run(&cluster).await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Missing);
        assert_eq!(error.to_string(), format!("could not check: cannot find topic {misspelt}: it does not exist"));

        // Topics are created in order, so one that the check had asked for would show before this one.
        let later = Topic::real(1, &[]).await;
        let metadata = later.admin().inner().fetch_metadata(None, WAIT).unwrap();
        assert!(metadata.topics().iter().all(|topic| topic.name() != misspelt));
    })
    .await;
}
