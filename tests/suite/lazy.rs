//! Records that come without their payloads.

use std::sync::atomic::Ordering;
use std::time::Duration;

use futures::FutureExt;
use kafka_claim_check::{ClaimCheckConsumer, Error, ErrorKind, LazyConsumer, LazyMessage};
use object_store::ObjectStoreExt;
use rdkafka::consumer::CommitMode;
use tokio::io::AsyncReadExt;

use crate::groups::{Committing, SHORT_POLL_INTERVAL};
use crate::support::clients::a_while;
use crate::support::faulty::{Faulty, Op};
use crate::support::kafka::Topic;
use crate::support::stores::path_of;
use crate::support::{MIB, deadline, payload, until};

async fn read(message: &LazyMessage) -> Result<Vec<u8>, Error> {
    let mut bytes = Vec::new();
    message.reader().unwrap().read_to_end(&mut bytes).await.map_err(|error| error.downcast::<Error>().unwrap())?;
    Ok(bytes)
}

fn join(topic: &Topic, faulty: &Faulty) -> LazyConsumer<Committing> {
    let config = topic.group_config(SHORT_POLL_INTERVAL);
    let member =
        ClaimCheckConsumer::builder_with_context(&config, Committing::default(), faulty.store()).build_lazy().unwrap();
    member.subscribe(&[&topic.name]).unwrap();
    member
}

#[tokio::test]
async fn only_what_is_read_is_downloaded_whatever_its_size() {
    deadline(async {
        let (topic, faulty) = (Topic::embedded(1), Faulty::default());
        topic.fill(&faulty.store(), 0, [5_000, 6_000, 10, 0]).await;
        topic.send_plain(None, None).await;
        let store = faulty.builder().max_payload_size(1_000).build().unwrap();
        let consumer = topic.assign(topic.consumer(&store, &[]).build_lazy().unwrap());

        let ignored = consumer.recv().await.unwrap();
        assert_eq!((ignored.reader().unwrap().size(), ignored.headers().is_none()), (Some(5_000), true));
        for size in [6_000, 10, 0] {
            let message = consumer.recv().await.unwrap();
            assert_eq!(message.reference().is_some(), size > 100);
            assert_eq!(read(&message).await.unwrap(), payload(size as u64, size));
        }
        assert!(consumer.recv().await.unwrap().reader().is_none());
        assert_eq!(faulty.count(Op::Get), 1);
    })
    .await;
}

#[tokio::test]
async fn a_bad_checksum_ends_the_read_saves_no_file_and_marks_nothing_done() {
    deadline(async {
        let (topic, faulty, folder) = (Topic::embedded(1), Faulty::default(), tempfile::tempdir().unwrap());
        topic.fill(&faulty.store(), 0, [20 * MIB, 10, 10]).await;
        let consumer = topic.assign(topic.consumer(&faulty.store(), &[]).build_lazy().unwrap());
        let message = consumer.recv().await.unwrap();
        faulty.memory.put(&path_of(message.reference().unwrap().uri()), vec![0; 20 * MIB].into()).await.unwrap();

        let mut reader = message.reader().unwrap();
        for _ in 0..2 {
            assert_eq!(
                reader.read_exact(&mut vec![0; 20 * MIB]).await.unwrap_err().kind(),
                std::io::ErrorKind::InvalidData
            );
        }
        let error = message.reader().unwrap().save(folder.path().join("video")).await.unwrap_err();
        assert_eq!((error.kind(), folder.path().read_dir().unwrap().count()), (ErrorKind::Corrupt, 0));

        drop((reader, message));
        consumer.recv().await.unwrap().ack();
        consumer.close().await.unwrap();
        assert_eq!(topic.committed(0), None);
    })
    .await;
}

#[tokio::test]
async fn a_record_is_not_done_while_its_reader_lives() {
    deadline(async {
        let (topic, faulty) = (Topic::embedded(1), Faulty::default());
        topic.fill(&faulty.store(), 0, [500; 3]).await;
        let consumer = topic.assign(topic.consumer(&faulty.store(), &[]).build_lazy().unwrap());
        let reader = consumer.recv().await.unwrap().reader();
        let _second = consumer.recv().await.unwrap();
        assert!(consumer.commit_consumer_state(CommitMode::Sync).is_err());
        drop(reader);
        let _third = consumer.recv().await.unwrap();
        consumer.close().await.unwrap();
        assert_eq!(topic.committed(0), Some(1));
    })
    .await;
}

#[tokio::test]
async fn ranges_come_several_at_once_within_the_budget() {
    deadline(async {
        let (topic, faulty) = (Topic::embedded(1), Faulty::default());
        topic.fill(&faulty.store(), 0, [48 * MIB]).await;
        let gate = faulty.hold(|_| true);
        let consumer = topic.assign(topic.consumer(&faulty.store(), &[]).memory_budget(20 * MIB).build_lazy().unwrap());
        let message = consumer.recv().await.unwrap();
        let watch = faulty.reaches(Op::Get, 3).then(|()| a_while()).map(|()| (faulty.count(Op::Get), gate.open()).0);
        let (bytes, at_once) = tokio::join!(read(&message), watch);
        assert!(bytes.unwrap() == payload(48 << 20, 48 * MIB));
        assert_eq!((at_once, faulty.count(Op::Get)), (3, 6));
    })
    .await;
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn a_read_longer_than_the_poll_interval_keeps_the_membership() {
    deadline(async {
        let (topic, faulty) = (Topic::real(1, &[]).await, Faulty::default());
        topic.fill(&faulty.store(), 0, [500; 3]).await;
        faulty.on(|_| tokio::time::sleep(Duration::from_secs(15)).map(Ok));
        let member = join(&topic, &faulty);
        read(&member.recv().await.unwrap()).await.unwrap();
        assert_eq!((member.recv().await.unwrap().offset(), member.context().revokes.load(Ordering::Relaxed)), (1, 0));
        member.close().await.unwrap();
        assert_eq!(topic.committed(0), Some(1));
    })
    .await;
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn a_partition_revoked_during_a_read_does_not_store_its_offset() {
    deadline(async {
        let (topic, faulty) = (Topic::real(1, &[]).await, Faulty::default());
        topic.fill(&faulty.store(), 0, [500]).await;
        let gate = faulty.hold(|_| true);
        let member = join(&topic, &faulty);
        let message = member.recv().await.unwrap();

        let other = join(&topic, &faulty);
        let revoked = until(async || member.context().revokes.load(Ordering::Relaxed) > 0).map(|()| gate.open());
        let (bytes, ()) = tokio::join!(read(&message), revoked);
        assert_eq!(bytes.unwrap(), payload(500, 500));
        message.ack();
        _ = tokio::join!(member.close(), other.close());
        assert_eq!(topic.committed(0), None);
    })
    .await;
}
