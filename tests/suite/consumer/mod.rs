//! Read-ahead, failures and offsets, on the embedded broker.

mod calls;
mod direct;
mod health;
mod isolation;
mod moving_log;
mod start;

use std::sync::Arc;

use futures::{FutureExt, StreamExt};
use kafka_claim_check::{ClaimCheckConsumer, ClaimCheckMessage, ClaimCheckProducer, ErrorKind, LazyMessage, Reference};
use object_store::ObjectStoreExt;
use rdkafka::consumer::CommitMode;
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::message::OwnedHeaders;
use rdkafka::{Message, Offset, TopicPartitionList};

use crate::support::clients::{MANUAL_ACKS, assert_whole, offsets, silent_until, silent_until_stalled};
use crate::support::faulty::{Faulty, Op};
use crate::support::kafka::{Topic, WAIT};
use crate::support::stores::path_of;
use crate::support::{KIB, deadline, idle, until};

async fn filled(partitions: i32, sizes: impl IntoIterator<Item = usize>) -> (Topic, Faulty) {
    let (topic, faulty) = (Topic::embedded(partitions), Faulty::default());
    topic.fill(&faulty.store(), 0, sizes).await;
    (topic, faulty)
}

/// What a commit at this moment would record.
fn stored(topic: &Topic, consumer: &ClaimCheckConsumer) -> Option<i64> {
    if let Err(error) = consumer.commit_consumer_state(CommitMode::Sync) {
        assert_eq!(error.kafka_error(), Some(&KafkaError::ConsumerCommit(RDKafkaErrorCode::NoOffset)), "{error}");
    }
    topic.committed(0)
}

#[test]
fn the_wrappers_and_their_messages_cross_threads() {
    fn shared<T: Send + Sync + 'static>() -> usize {
        size_of::<T>()
    }
    let sizes = [
        shared::<ClaimCheckProducer>(),
        shared::<ClaimCheckConsumer>(),
        shared::<ClaimCheckMessage>(),
        shared::<LazyMessage>(),
    ];
    assert!(sizes.iter().all(|size| *size <= 256), "each is moved about, so must stay small: {sizes:?}");
}

#[tokio::test]
async fn downloads_overlap_within_the_budget_and_records_keep_their_order() {
    deadline(async {
        let (topic, faulty) = filled(1, (0..30).map(|index| 100 * KIB + index)).await;
        let gate = faulty.hold(|request| request.size == 100 * KIB);
        let consumer = topic.assign(topic.watched(&faulty.store(), &[]).memory_budget(1_050 * KIB).build().unwrap());
        silent_until(&consumer, consumer.context().has_polled(30)).await;
        assert_eq!(faulty.count(Op::Get), 10);

        gate.open();
        assert_eq!(offsets(&consumer, 30).await, Vec::from_iter(0..30));
        assert_eq!(faulty.count(Op::Get), 30);
    })
    .await;
}

#[tokio::test]
async fn a_cancelled_recv_loses_nothing_and_restarts_no_download() {
    deadline(async {
        let (topic, faulty) = filled(1, [1_000; 20]).await;
        let gate = faulty.hold(|_| true);
        let (consumer, mut seen) = (topic.assigned(&faulty.store(), &[]), Vec::new());
        let poll_and_cancel = || consumer.recv().now_or_never().map(|message| message.unwrap().offset());
        until(async || {
            let is_downloading = faulty.count(Op::Get) > 0;
            assert_eq!(poll_and_cancel(), None);
            is_downloading
        })
        .await;
        gate.open();
        until(async || {
            seen.extend(poll_and_cancel());
            seen.len() == 20
        })
        .await;
        assert_eq!((seen, faulty.count(Op::Get)), (Vec::from_iter(0..20), 20));
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn tasks_that_share_a_consumer_get_each_record_once_and_stop_on_close() {
    deadline(async {
        let (topic, faulty) = filled(1, (0..300).map(|index| index % 7 * 30)).await;
        let consumer = Arc::new(topic.assigned(&faulty.store(), &[]));
        let (sender, receiver) = futures::channel::mpsc::unbounded();
        let spawn = |_| {
            let (consumer, sender) = (consumer.clone(), sender.clone());
            tokio::spawn(
                async move { consumer.stream().map(|message| Ok(message.unwrap().offset())).forward(sender).await },
            )
        };
        let tasks: Vec<_> = (0..4).map(spawn).collect();
        let mut seen: Vec<i64> = receiver.take(300).collect().await;
        seen.sort();
        assert_eq!(seen, Vec::from_iter(0..300));

        consumer.close().await.unwrap();
        futures::future::try_join_all(tasks).await.unwrap();
        assert_eq!(consumer.recv().await.unwrap_err().kind(), ErrorKind::Closed);
    })
    .await;
}

#[tokio::test]
async fn by_default_a_record_is_done_when_acknowledged_or_at_the_recv_after_its_drop() {
    deadline(async {
        let (topic, faulty) = filled(1, [500; 5]).await;
        let consumer = topic.assigned(&faulty.store(), &[]);
        let (first, second) = (consumer.recv().await.unwrap(), consumer.recv().await.unwrap());
        drop(first);
        assert_eq!(stored(&topic, &consumer), None);
        let third = consumer.recv().await.unwrap();
        assert_eq!(stored(&topic, &consumer), Some(1));
        second.ack();
        drop(third);
        consumer.close().await.unwrap();
        assert_eq!(topic.committed(0), Some(2));
    })
    .await;
}

#[tokio::test]
async fn without_auto_commit_a_record_is_done_when_handed_over() {
    deadline(async {
        let (topic, faulty) = filled(1, [500; 5]).await;
        let consumer = topic.assigned(&faulty.store(), &[("enable.auto.commit", "false")]);
        let _held = (consumer.recv().await.unwrap(), consumer.recv().await.unwrap());
        assert_eq!(stored(&topic, &consumer), Some(2));
        assert_eq!(consumer.position().unwrap().elements()[0].offset(), Offset::Offset(2));
    })
    .await;
}

#[tokio::test]
async fn storing_a_message_covers_all_before_it_and_nothing_read_ahead() {
    deadline(async {
        let (topic, faulty) = filled(1, [500; 8]).await;
        let consumer = topic.assigned(&faulty.store(), MANUAL_ACKS);
        let messages: Vec<_> = consumer.stream().take(5).map(Result::unwrap).collect().await;
        consumer.store_offset_from_message(&messages[2]).unwrap();
        assert_eq!(stored(&topic, &consumer), Some(3));
        consumer.commit_message(&messages[3], CommitMode::Sync).unwrap();
        consumer.commit_message(&messages[0], CommitMode::Sync).unwrap();
        assert_eq!(topic.committed(0), Some(4));

        consumer.store_offset(&topic.name, 0, 7).unwrap();
        let refused = consumer.commit(&topic.all_partitions(Offset::Offset(6)), CommitMode::Sync).unwrap_err();
        assert_eq!((refused.kind(), stored(&topic, &consumer)), (ErrorKind::InvalidInput, Some(5)));
    })
    .await;
}

#[tokio::test]
async fn an_existing_consumer_that_stores_offsets_is_refused_or_reads_nothing_ahead() {
    deadline(async {
        let (topic, faulty) = filled(1, [500; 5]).await;
        let wrap = |settings| {
            ClaimCheckConsumer::builder_from_consumer(topic.group_config(settings).create().unwrap(), faulty.store())
        };
        let refused: ClaimCheckConsumer = match wrap(&[]).build() {
            Err(error) if error.to_string().contains("from_config") => {
                topic.assign(wrap(&[]).accept_auto_store(true).build().unwrap())
            }
            other => panic!("{other:?}"),
        };
        let gate = faulty.hold(|_| true);
        silent_until_stalled(&refused, 1).await;
        assert_eq!(faulty.count(Op::Get), 1);
        gate.open();
        assert_eq!(offsets(&refused, 2).await, [0, 1]);
        assert_eq!((faulty.count(Op::Get), stored(&topic, &refused)), (2, Some(2)));
        drop(refused);

        let topic_end = topic.committed(0).unwrap();
        topic.fill(&faulty.store(), 0, [500; 2]).await;
        let managed = topic.assign(wrap(MANUAL_ACKS).manage_offsets(true).build().unwrap());
        offsets(&managed, 2).await;
        assert_eq!(stored(&topic, &managed), Some(topic_end + 1));
    })
    .await;
}

#[tokio::test]
async fn a_failed_download_blocks_its_partition_alone_and_is_retried() {
    deadline(async {
        let (topic, faulty) = filled(2, [50 * KIB, 51 * KIB, 50 * KIB, 50 * KIB, 50 * KIB]).await;
        faulty.fail(|request| request.op == Op::Get && request.size == 51 * KIB);
        let consumer = topic.assign(topic.consumer(&faulty.store(), &[]).memory_budget(160 * KIB).build().unwrap());
        assert_eq!(offsets(&consumer, 1).await, [0]);
        let error = consumer.recv().await.unwrap_err();
        assert_eq!((error.kind(), error.record().unwrap().offset()), (ErrorKind::Unavailable, 1));

        // These need the room that the blocked partition's read-ahead had.
        topic.fill(&faulty.store(), 1, [150 * KIB; 3]).await;
        let flowing = consumer.stream().filter_map(async |next| next.ok()).take(3);
        assert_eq!(flowing.map(|message| message.partition()).collect::<Vec<_>>().await, [1; 3]);
        assert_eq!(consumer.recv().await.unwrap_err().record().unwrap().offset(), 1);
        assert_eq!((consumer.blocked().len(), stored(&topic, &consumer)), (1, Some(1)));

        faulty.heal();
        assert_eq!(offsets(&consumer, 4).await, [1, 2, 3, 4]);
        assert!(consumer.blocked().is_empty() && !consumer.skip(&error));
    })
    .await;
}

#[tokio::test]
async fn a_missing_object_is_passed_only_by_a_skip() {
    deadline(async {
        let (topic, faulty) = filled(1, [500; 3]).await;
        let reference = Reference::from_message(&topic.raw_records().await[1]).unwrap().unwrap();
        faulty.memory.delete(&path_of(reference.uri())).await.unwrap();

        let consumer = topic.assigned(&faulty.store(), &[]);
        assert_eq!(offsets(&consumer, 1).await, [0]);
        let (first, again) = (consumer.recv().await.unwrap_err(), consumer.recv().await.unwrap_err());
        let record = again.record().unwrap();
        assert_eq!(
            (again.kind(), record.topic(), record.offset(), record.key()),
            (ErrorKind::Missing, &*topic.name, 1, Some(&b"key"[..]))
        );
        assert_eq!(Reference::from_message(record).unwrap(), Some(reference));

        assert!(consumer.skip(&first) && !consumer.skip(&again));
        assert_eq!(stored(&topic, &consumer), Some(2));
        assert_eq!((offsets(&consumer, 1).await, consumer.expired_records()), (vec![2], 0));
    })
    .await;
}

#[tokio::test]
async fn the_client_that_looks_up_a_missing_object_ends_with_the_consumer() {
    deadline(async {
        let (topic, faulty) = filled(1, [500]).await;
        let reference = Reference::from_message(&topic.raw_records().await[0]).unwrap().unwrap();
        faulty.memory.delete(&path_of(reference.uri())).await.unwrap();
        for closes in [true, false].repeat(3) {
            let consumer = topic.assigned(&faulty.store(), &[]);
            assert_eq!(consumer.recv().await.unwrap_err().kind(), ErrorKind::Missing);
            // Each client holds the context.
            let context = Arc::downgrade(consumer.context());
            if closes {
                consumer.close().await.unwrap();
                assert_eq!(context.strong_count(), 1, "a client outlived close");
            }
            drop(consumer);
            assert_eq!(context.strong_count(), 0, "a client outlived the consumer");
        }
    })
    .await;
}

#[tokio::test]
async fn an_untrusted_reference_never_reaches_the_store() {
    deadline(async {
        let (topic, faulty) = (Topic::embedded(1), Faulty::default());
        let reference =
            |uri: &str, size: u64| format!(r#"{{"v":1,"uri":"{uri}","size":{size},"checksum":"blake3:{:064}"}}"#, 0);
        let cases = [
            (reference("file:///etc/hostname", 1), ErrorKind::OutsideStore, "also_read"),
            (reference("test://bucket/base-2/x", 1), ErrorKind::OutsideStore, "also_read"),
            (reference("test://bucket/base/..%2Fx", 1), ErrorKind::OutsideStore, "also_read"),
            (reference("test://bucket/base/x", u64::MAX), ErrorKind::TooLarge, "build_lazy"),
            (r#"{"v":2}"#.into(), ErrorKind::Unsupported, "upgrade"),
            (String::new(), ErrorKind::Malformed, "not a JSON object"),
        ];
        for (value, ..) in &cases {
            topic.send_plain(Some(value.as_bytes()), Some(OwnedHeaders::new().insert(Reference::HEADER))).await;
        }
        let look_alike = reference("test://bucket/base/x", 1);
        topic.send_plain(Some(look_alike.as_bytes()), None).await;
        topic.send_plain(None, Some(OwnedHeaders::new().insert(Reference::HEADER))).await;

        let consumer = topic.assigned(&faulty.store(), &[]);
        for (_, kind, way_out) in cases {
            let error = consumer.recv().await.unwrap_err();
            assert!(error.kind() == kind && error.to_string().contains(way_out) && consumer.skip(&error), "{error:?}");
        }
        assert_eq!(consumer.recv().await.unwrap().payload(), Some(look_alike.as_bytes()));
        let tombstone = consumer.recv().await.unwrap();
        assert!(tombstone.payload().is_none() && tombstone.headers().is_none());
        assert_eq!(faulty.count(Op::Get), 0);
    })
    .await;
}

#[tokio::test]
async fn a_paused_partition_hands_over_nothing_that_was_read_ahead() {
    deadline(async {
        let (topic, faulty) = filled(1, [500; 6]).await;
        let gate = faulty.hold(|_| true);
        let consumer = topic.assigned(&faulty.store(), &[]);
        silent_until(&consumer, faulty.reaches(Op::Get, 6)).await;
        gate.open();
        idle().await;
        assert_eq!(offsets(&consumer, 1).await, [0]);
        let mut partition = TopicPartitionList::new();
        partition.add_partition(&topic.name, 0);
        consumer.pause(&partition).unwrap();
        silent_until(&consumer, idle()).await;
        consumer.resume(&partition).unwrap();
        assert_eq!(offsets(&consumer, 5).await, [1, 2, 3, 4, 5]);
    })
    .await;
}

#[tokio::test]
async fn the_end_of_a_partition_does_not_overtake_a_download() {
    deadline(async {
        let (topic, faulty) = filled(1, [500, 5]).await;
        let gate = faulty.hold(|_| true);
        let consumer =
            topic.assign(topic.watched(&faulty.store(), &[("enable.partition.eof", "true")]).build().unwrap());
        silent_until(&consumer, consumer.context().has_reached_the_end(2)).await;
        gate.open();
        assert_eq!(offsets(&consumer, 2).await, [0, 1]);
        assert_eq!(consumer.recv().await.unwrap_err().kafka_error(), Some(&KafkaError::PartitionEOF(0)));
    })
    .await;
}

#[tokio::test]
async fn every_group_and_every_replay_finds_the_payload_with_read_only_access() {
    deadline(async {
        let (topic, faulty) = filled(1, [500]).await;
        faulty.fail(|request| request.op != Op::Get);
        let (a, b) = (topic.assigned(&faulty.store(), &[]), topic.assigned(&faulty.store(), &[("group.id", "b")]));
        a.commit_message(&a.recv().await.unwrap(), CommitMode::Sync).unwrap();
        assert_whole(&b.recv().await.unwrap());
        a.seek(&topic.name, 0, Offset::Beginning, WAIT).unwrap();
        assert_whole(&a.recv().await.unwrap());
    })
    .await;
}

#[tokio::test]
async fn a_bad_client_property_is_named_without_its_value() {
    let topic = Topic::embedded(1);
    let error = topic.consumer(&Faulty::default().store(), &[("sasl.pasword", "hunter2")]).build().unwrap_err();
    assert!(error.to_string().contains("sasl.pasword") && !format!("{error:?}").contains("hunter2"), "{error:?}");
    let error = ClaimCheckConsumer::from_config(&topic.config(&[]), Faulty::default().store()).unwrap_err();
    assert!(error.to_string().contains("group.id"), "{error}");
}

#[tokio::test]
async fn an_end_of_partition_from_before_a_seek_is_not_reported_after_it() {
    deadline(async {
        let (topic, faulty) = filled(1, [500]).await;
        let gate = faulty.hold(|_| true);
        let consumer =
            topic.assign(topic.watched(&faulty.store(), &[("enable.partition.eof", "true")]).build().unwrap());
        silent_until(&consumer, consumer.context().has_reached_the_end(1)).await;
        gate.open();
        assert_eq!(offsets(&consumer, 1).await, [0]);
        consumer.seek(&topic.name, 0, Offset::Beginning, WAIT).unwrap();
        assert_eq!(offsets(&consumer, 1).await, [0]);
    })
    .await;
}

#[tokio::test]
async fn commit_message_commits_that_record_and_none_handed_over_since() {
    deadline(async {
        let (topic, faulty) = filled(1, [10; 5]).await;
        let consumer = topic.assigned(&faulty.store(), &[("enable.auto.commit", "false")]);
        let messages: Vec<_> = consumer.stream().take(5).map(Result::unwrap).collect().await;
        for index in [2, 0] {
            consumer.commit_message(&messages[index], CommitMode::Sync).unwrap();
            assert_eq!(topic.committed(0), Some(3));
        }
    })
    .await;
}

#[tokio::test]
async fn close_does_not_wait_for_a_stream_that_nobody_polls() {
    deadline(async {
        let (topic, faulty) = filled(1, [10]).await;
        let consumer = topic.assigned(&faulty.store(), &[("auto.commit.interval.ms", "600000")]);
        let mut stream = consumer.stream();
        stream.next().await.unwrap().unwrap().ack();
        assert!(stream.next().now_or_never().is_none());
        consumer.close().await.unwrap();
        assert!(topic.committed(0) == Some(1) && stream.next().await.is_none());
    })
    .await;
}

#[tokio::test]
async fn closing_after_a_skip_does_not_undo_what_was_committed_by_other_means() {
    deadline(async {
        let (topic, store) = (Topic::embedded(1), Faulty::default().store());
        topic.send_plain(Some(b"junk"), Some(OwnedHeaders::new().insert(Reference::HEADER))).await;
        topic.fill(&store, 0, [10; 3]).await;
        let consumer = topic.assigned(&store, &[MANUAL_ACKS[0], ("enable.auto.commit", "false")]);
        assert!(consumer.skip(&consumer.recv().await.unwrap_err()));
        offsets(&consumer, 3).await;

        let transaction: rdkafka::consumer::BaseConsumer = topic.group_config(&[]).create().unwrap();
        rdkafka::consumer::Consumer::commit(&transaction, &consumer.position().unwrap(), CommitMode::Sync).unwrap();
        consumer.close().await.unwrap();
        assert_eq!(topic.committed(0), Some(4));
    })
    .await;
}

#[tokio::test]
async fn a_waiting_recv_hands_over_nothing_from_behind_the_read_ahead_that_close_drops() {
    deadline(async {
        let (topic, faulty) = filled(1, [500, 600, 10, 10]).await;
        let _gate = faulty.hold(|_| true);
        let consumer = topic.assign(topic.consumer(&faulty.store(), &[]).memory_budget(1).build().unwrap());
        let mut stream = consumer.stream();
        assert!(futures::poll!(stream.next()).is_pending());
        silent_until(&consumer, faulty.reaches(Op::Get, 1)).await;
        let (closed, next) = tokio::join!(consumer.close(), stream.next());
        assert!(closed.is_ok() && next.is_none(), "{next:?}");
    })
    .await;
}

#[tokio::test]
async fn a_record_can_be_acknowledged_after_its_payload_has_been_taken() {
    deadline(async {
        let (topic, faulty) = filled(1, [500]).await;
        let consumer = topic.assigned(&faulty.store(), MANUAL_ACKS);
        let (payload, record) = consumer.recv().await.unwrap().into_parts();
        assert_eq!((payload.unwrap().len(), stored(&topic, &consumer)), (500, None));
        record.ack();
        assert_eq!(stored(&topic, &consumer), Some(1));
    })
    .await;
}
