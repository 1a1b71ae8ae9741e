//! What a health check sees.

use std::time::Duration;

use kafka_claim_check::{PartitionHealth, PartitionState as State};
use rdkafka::consumer::DefaultConsumerContext;
use tokio::io::AsyncReadExt;

use super::*;

fn health<M>(consumer: &ClaimCheckConsumer<DefaultConsumerContext, M>) -> (State, Option<u64>) {
    let PartitionHealth { state, lag, .. } = consumer.health().unwrap().remove(0);
    (state, lag)
}

#[tokio::test]
async fn a_partition_is_downloading_then_blocked_then_flowing_and_its_lag_counts_what_is_not_done() {
    deadline(async {
        let (topic, faulty) = filled(1, [10, 500, 10]).await;
        let gate = faulty.hold_then(|_| true, || Err(crate::support::faulty::unavailable()));
        let consumer = topic.assigned(&faulty.store(), MANUAL_ACKS);
        assert!(matches!(health(&consumer), (State::Flowing, None)));
        let first = consumer.recv().await.unwrap();
        assert!(matches!(health(&consumer), (State::Flowing, Some(3))));
        first.ack();

        let is_downloading = async || matches!(health(&consumer), (State::Downloading { offset: 1, .. }, Some(2)));
        silent_until(&consumer, until(is_downloading)).await;
        gate.open();
        consumer.recv().await.unwrap_err();
        let (State::Blocked { offset: 1, since, error, .. }, Some(2)) = health(&consumer) else {
            panic!("not blocked")
        };
        assert!(since.elapsed() >= Duration::from_secs(1) && error.kind() == ErrorKind::Unavailable);

        assert!(consumer.skip(&error));
        consumer.recv().await.unwrap().ack();
        assert!(matches!(health(&consumer), (State::Flowing, Some(0))));
        consumer.pause(&topic.all_partitions(Offset::Invalid)).unwrap();
        assert!(matches!(health(&consumer), (State::Paused, _)));
    })
    .await;
}

#[tokio::test]
async fn one_record_that_is_never_acknowledged_shows_as_holding_its_partition() {
    deadline(async {
        let (topic, faulty) = filled(1, [10; 100]).await;
        let consumer = topic.assigned(&faulty.store(), MANUAL_ACKS);
        for _ in 0..100 {
            Some(consumer.recv().await.unwrap()).filter(|message| message.offset() != 7).inspect(|it| it.ack());
        }
        assert!(matches!(health(&consumer), (State::Held { offset: 7, .. }, Some(93))));
    })
    .await;
}

#[tokio::test]
async fn a_lazy_read_that_failed_shows_as_holding_its_partition() {
    deadline(async {
        let (topic, faulty) = filled(1, [500]).await;
        faulty.fail(|_| true);
        let consumer = topic.assign(topic.consumer(&faulty.store(), &[]).build_lazy().unwrap());
        consumer.recv().await.unwrap().reader().unwrap().read_u8().await.unwrap_err();
        assert!(matches!(health(&consumer), (State::Held { offset: 0, .. }, Some(1))));
    })
    .await;
}

#[tokio::test]
async fn a_client_that_stores_its_own_offsets_has_no_lag_once_all_is_handed_over() {
    deadline(async {
        let (topic, faulty) = filled(1, [500; 3]).await;
        let builder =
            ClaimCheckConsumer::builder_from_consumer(topic.group_config(&[]).create().unwrap(), faulty.store());
        let consumer: ClaimCheckConsumer = topic.assign(builder.accept_auto_store(true).build().unwrap());
        offsets(&consumer, 3).await;
        assert!(matches!(health(&consumer), (State::Flowing, Some(0))));
    })
    .await;
}
