//! `CopyTopic` beside faults. `cli::operator` has its ordinary uses.

use std::time::Duration;

use kafka_claim_check::Cluster;
use kafka_claim_check::cleanup::Gc;
use kafka_claim_check::operator::CopyTopic;
use rdkafka::types::{RDKafkaApiKey, RDKafkaRespErr};

use crate::support::faulty::{Faulty, Op};
use crate::support::kafka::{Settings, Topic};
use crate::support::stores::Place;
use crate::support::{deadline, outlast};

async fn cluster(topic: &Topic, settings: Settings<'_>) -> Cluster {
    Cluster::connect(&topic.config(settings)).await.unwrap()
}

#[tokio::test(flavor = "multi_thread")]
async fn no_record_is_written_after_one_that_timed_out() {
    const TIMEOUT: Duration = Duration::from_secs(4);
    deadline(async {
        let (source, target, faulty) = (Topic::embedded(1), Topic::embedded(1), Faulty::default());
        let store = faulty.store();
        let broker = target.mock.as_ref().unwrap();
        broker.request_errors(RDKafkaApiKey::Produce, &[RDKafkaRespErr::RD_KAFKA_RESP_ERR_NOT_ENOUGH_REPLICAS; 100]);
        let from = cluster(&source, &[]).await;
        let to = cluster(&target, &[("message.timeout.ms", &TIMEOUT.as_millis().to_string())]).await;

        let copy = CopyTopic::new(&source.name, &target.name);
        let (copied, ()) = tokio::join!(copy.run((&from, &store), (&to, &store)), async {
            source.fill(&store, 0, [500]).await;
            faulty.reaches(Op::Get, 1).await;
            // The second record has time left when the first runs out of it.
            tokio::time::sleep(TIMEOUT * 9 / 10).await;
            source.fill(&store, 0, [501]).await;
        });
        let error = copied.unwrap_err();
        assert!(error.to_string().contains("at offset 0"), "{error}");

        broker.clear_request_errors(RDKafkaApiKey::Produce);
        outlast(TIMEOUT / 2).await;
        assert_eq!(target.sizes().await, []);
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
