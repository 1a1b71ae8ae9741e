//! Records that come without their payloads.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc;

use futures::FutureExt;
use kafka_claim_check::{ClaimCheckConsumer, Error, ErrorKind, LazyConsumer, LazyMessage};
use object_store::ObjectStoreExt;
use parking_lot::Mutex;
use rdkafka::consumer::{BaseConsumer, CommitMode, ConsumerContext, Rebalance};
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use tokio::io::AsyncReadExt;

use crate::groups::{Committing, POLL_INTERVAL, SHORT_POLL_INTERVAL};
use crate::support::faulty::{Faulty, Gate, Op};
use crate::support::kafka::{Topic, WAIT};
use crate::support::stores::path_of;
use crate::support::{MIB, deadline, idle, outlast, payload, until};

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
        let nothing = KafkaError::ConsumerCommit(RDKafkaErrorCode::NoOffset);
        assert_eq!(consumer.commit_consumer_state(CommitMode::Sync).unwrap_err().kafka_error(), Some(&nothing));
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
        let watch = faulty.reaches(Op::Get, 3).then(|()| idle()).map(|()| (faulty.count(Op::Get), gate.open()).0);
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
        faulty.on(|_| outlast(POLL_INTERVAL).map(Ok));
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
        // A commit that failed would hide an offset that had been stored.
        tokio::join!(member.close(), other.close()).0.unwrap();
        assert_eq!(topic.committed(0), None);
    })
    .await;
}

#[tokio::test]
async fn a_save_that_fails_or_is_cancelled_leaves_its_record_not_done() {
    deadline(async {
        for cancel in [false, true] {
            let (topic, store, folder) = (Topic::embedded(1), Faulty::default().store(), tempfile::tempdir().unwrap());
            topic.fill(&store, 0, [500, 600, 700]).await;
            let consumer = topic.assign(topic.consumer(&store, &[]).build_lazy().unwrap());
            consumer.recv().await.unwrap().reader().unwrap().save(folder.path().join("saved")).await.unwrap();
            // A folder is in the way, which shows only after the last byte has been read.
            let save = consumer.recv().await.unwrap().reader().unwrap().save(folder.path());
            assert!(if cancel { save.now_or_never().is_none() } else { save.await.is_err() });
            consumer.recv().await.unwrap().ack();
            consumer.close().await.unwrap();
            assert_eq!(topic.committed(0), Some(1));
        }
    })
    .await;
}

#[tokio::test]
async fn a_payload_is_passed_on_unread() {
    deadline(async {
        let (topic, faulty) = (Topic::embedded(1), Faulty::default());
        topic.fill(&faulty.store(), 0, [500]).await;
        let consumer = topic.assign(topic.consumer(&faulty.store(), &[]).build_lazy().unwrap());
        let reference = consumer.recv().await.unwrap().reference().unwrap().clone();
        let producer = topic.producer(&faulty.store(), &[]).build().unwrap();
        producer.send_payload(topic.envelope(), reference, rdkafka::util::Timeout::Never).await.unwrap();
        assert_eq!((faulty.count(Op::Put), faulty.count(Op::Get)), (1, 0));
        assert_eq!(read(&consumer.recv().await.unwrap()).await.unwrap(), payload(500, 500));
    })
    .await;
}

/// Lets a held download go at a revoke, and waits for its handler.
struct WaitsForHandler(Gate, Mutex<mpsc::Receiver<()>>, AtomicBool);

impl rdkafka::ClientContext for WaitsForHandler {}

impl ConsumerContext for WaitsForHandler {
    fn pre_rebalance(&self, _: &BaseConsumer<Self>, rebalance: &Rebalance<'_>) {
        if matches!(rebalance, Rebalance::Revoke(_)) {
            self.0.open();
            self.2.fetch_or(self.1.lock().recv_timeout(WAIT).is_ok(), Ordering::Relaxed);
        }
    }
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn a_rebalance_callback_can_wait_for_a_read_in_progress() {
    deadline(async {
        let (topic, faulty, (handled, handler)) = (Topic::real(1, &[]).await, Faulty::default(), mpsc::channel());
        topic.fill(&faulty.store(), 0, [500]).await;
        let context = WaitsForHandler(faulty.hold(|_| true), handler.into(), false.into());
        let builder = ClaimCheckConsumer::builder_with_context(&topic.group_config(&[]), context, faulty.store());
        let consumer = builder.build_lazy().unwrap();
        consumer.subscribe(&[&topic.name]).unwrap();
        let message = consumer.recv().await.unwrap();
        consumer.unsubscribe().unwrap();
        read(&message).await.unwrap();
        handled.send(()).unwrap();
        drop(handled);
        consumer.close().await.unwrap();
        assert!(consumer.context().2.load(Ordering::Relaxed));
    })
    .await;
}

#[tokio::test]
async fn a_read_that_times_out_leaves_its_record_not_done_until_it_is_read_again() {
    deadline(async {
        let (topic, store) = (Topic::embedded(1), Faulty::default().store());
        topic.fill(&store, 0, [500, 600, 700]).await;
        let consumer = topic.assign(topic.consumer(&store, &[]).build_lazy().unwrap());
        for reads_again in [true, false] {
            let message = consumer.recv().await.unwrap();
            assert!(read(&message).now_or_never().is_none());
            if reads_again {
                message.reader().unwrap().read_exact(&mut [0; 500]).await.unwrap();
            }
        }
        consumer.recv().await.unwrap().ack();
        consumer.close().await.unwrap();
        assert_eq!(topic.committed(0), Some(1));
    })
    .await;
}
