//! `CopyTopic` beside faults. `cli::operator` has its ordinary uses.

use std::time::Duration;

use kafka_claim_check::cleanup::Gc;
use kafka_claim_check::operator::CopyTopic;
use kafka_claim_check::{Cluster, PayloadStore};
use rdkafka::types::{RDKafkaApiKey, RDKafkaRespErr};
use rdkafka::util::Timeout::Never;

use crate::support::faulty::{Faulty, Op};
use crate::support::kafka::{Settings, Topic};
use crate::support::stores::Place;
use crate::support::{deadline, in_own_process, outlast};

async fn cluster(topic: &Topic, settings: Settings<'_>) -> Cluster {
    Cluster::connect(&topic.config(settings)).await.unwrap()
}

#[tokio::test(flavor = "multi_thread")]
async fn no_record_is_written_after_one_that_timed_out() {
    const TIMEOUT: Duration = Duration::from_secs(6);
    in_own_process(async {
        let (source, target, store) = (Topic::embedded(1), Topic::embedded(1), PayloadStore::in_memory());
        let broker = target.mock.as_ref().unwrap();
        let timeout = TIMEOUT.as_millis().to_string();
        let from = cluster(&source, &[]).await;
        let to = cluster(&target, &[("message.timeout.ms", &timeout), ("reconnect.backoff.max.ms", "100")]).await;

        let (report, mut reports) = tokio::sync::watch::channel(());
        let copy = CopyTopic::new(&source.name, &target.name).on_progress(move |_| report.send_replace(()));
        let (copied, ()) = tokio::join!(copy.run((&from, &store), (&to, &store)), async {
            source.fill(&store, 0, [500]).await;
            reports.changed().await.unwrap();
            broker.broker_down(1).unwrap();
            source.fill(&store, 0, [501]).await;
            // This record has time left when the one before it runs out.
            tokio::time::sleep(TIMEOUT * 5 / 6).await;
            source.fill(&store, 0, [502]).await;
        });
        let error = copied.unwrap_err();
        assert!(error.to_string().contains("at offset 1"), "{error}");

        // librdkafka looks for records that have timed out once a second.
        outlast(Duration::from_secs(1)).await;
        broker.broker_up(1).unwrap();
        outlast(Duration::from_secs(1)).await;
        assert_eq!(target.raw_records().await.len(), 1);
    })
    .await;
}

#[tokio::test]
async fn a_payload_that_looks_like_a_reference_is_not_copied_inline() {
    deadline(async {
        let (source, target, store) = (Topic::embedded(1), Topic::embedded(1), PayloadStore::in_memory());
        let lookalike = store.offload("other", vec![7]).await.unwrap().to_json();
        let producer = source.producer(&store, &[]).threshold(1).build().unwrap();
        producer.send(source.record().payload(lookalike.as_bytes()), Never).await.unwrap();

        let (from, to) = (cluster(&source, &[]).await, cluster(&target, &[]).await);
        let copy = CopyTopic::new(&source.name, &target.name).inline(true).stop_at_end(true);
        let error = copy.run((&from, &store), (&to, &store)).await.unwrap_err();
        assert!(error.to_string().contains("looks like a reference"), "{error}");
        assert!(target.raw_records().await.is_empty());
    })
    .await;
}

#[tokio::test]
#[ignore = "needs Kafka and second-kafka"]
async fn a_copy_for_another_cluster_survives_the_gc_of_a_local_topic_with_that_name() {
    deadline(async {
        let (source, local, place) = (Topic::real(1, &[]).await, Topic::real(1, &[]).await, Place::filesystem());
        let (target, store) = (local.namesake().await, place.store());
        source.fill(&store, 0, [500]).await;
        local.fill(&store, 0, [501]).await;
        let (here, there) = (cluster(&source, &[]).await, cluster(&target, &[]).await);
        let copy = CopyTopic::new(&source.name, &target.name).stop_at_end(true);
        copy.run((&here, &store), (&there, &store)).await.unwrap();

        let gc = Gc::new(&local.name).no_copies(true).grace(Duration::ZERO).settle(Duration::ZERO).delete(true);
        let collected = gc.run(&here, &store).await.unwrap();
        assert_eq!((collected.garbage.count, collected.foreign.count), (0, 1));
    })
    .await;
}

#[tokio::test]
async fn inline_records_that_the_target_has_not_acknowledged_stay_within_a_budget() {
    deadline(async {
        let (source, target, faulty) = (Topic::embedded(1), Topic::embedded(1), Faulty::default());
        let store = faulty.store();
        source.fill(&store, 0, [800_000; 150]).await;
        let never_enough = [RDKafkaRespErr::RD_KAFKA_RESP_ERR_NOT_ENOUGH_REPLICAS; 10_000];
        target.mock.as_ref().unwrap().request_errors(RDKafkaApiKey::Produce, &never_enough);
        let (from, to) = (cluster(&source, &[]).await, cluster(&target, &[("message.timeout.ms", "5000")]).await);
        let copy = CopyTopic::new(&source.name, &target.name).inline(true);
        copy.run((&from, &store), (&to, &store)).await.unwrap_err();
        // 32 MiB of records wait for the target, and a set of downloads waits behind them.
        assert!(faulty.count(Op::Get) <= 42 + 33, "{} payloads were read", faulty.count(Op::Get));
    })
    .await;
}
