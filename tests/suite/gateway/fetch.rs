//! Fetching through the gateway.

use bytes::Buf;
use kafka_claim_check::operator::Erase;
use kafka_claim_check::{Cluster, Reference};
use object_store::ObjectStoreExt;
use rdkafka::Message;
use rdkafka::message::OwnedHeaders;
use rdkafka::util::Timeout::Never;

use super::raw::{self, Partition};
use super::{Scene, object_at, plain_consumer, plain_producer, receive, send, value};
use crate::support::faulty::Op;
use crate::support::kafka::Topic;
use crate::support::stores::path_of;
use crate::support::{MIB, deadline, until};

fn delivered(records: &[(i64, usize)], next_offset: i64) -> Partition {
    Partition { records: records.into(), next_offset: Some(next_offset), ..Partition::default() }
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn a_cut_batch_ends_just_before_the_record_that_is_withheld() {
    deadline(async {
        let scene = Scene::new(1).await;
        scene.append(0, &[5, 6, 500, 7]).await;
        scene.append(0, &[8]).await;
        let (download, mut client) = (scene.faulty.hold(|request| request.op == Op::Get), scene.raw().await);
        assert_eq!(client.next_from(0).await, delivered(&[(0, 5), (1, 6)], 2));
        // Records below the offset would make sarama and kafkajs skip one. A missing entry would make Java loop.
        assert_eq!(client.fetch(&[(0, 2)]).await.partitions, [Partition::default()]);

        let consumer = plain_consumer(&scene.through, &[]);
        assert_eq!(receive(&consumer, 2).await, [(0, 5), (1, 6)]);
        download.open();
        assert_eq!(receive(&consumer, 3).await, [(2, 500), (3, 7), (4, 8)]);
        assert_eq!(client.next_from(2).await, delivered(&[(2, 500), (3, 7), (4, 8)], 5));
        assert_eq!(scene.faulty.count(Op::Get), 1);
    })
    .await;
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn references_below_the_offset_are_neither_sent_nor_downloaded() {
    deadline(async {
        let scene = Scene::new(1).await;
        scene.append(0, &[500, 5, 6]).await;
        assert_eq!(scene.raw().await.next_from(2).await, delivered(&[(2, 6)], 3));
        assert_eq!(scene.faulty.count(Op::Get), 0);
    })
    .await;
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn no_session_begins_or_continues() {
    deadline(async {
        let scene = Scene::new(1).await;
        let mut direct = raw::Client::connect(9092, &scene.topic.name).await;
        direct.session_epoch = 0;
        assert_ne!(direct.fetch(&[(0, 0)]).await.session_id, 0);
        let mut client = scene.raw().await;
        for (epoch, error) in [(0, 0), (1, 70), (-1, 0)] {
            client.session_epoch = epoch;
            let response = client.fetch(&[(0, 0)]).await;
            assert_eq!((response.error, response.session_id), (error, 0));
        }
    })
    .await;
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn an_outage_withholds_only_the_partitions_that_need_the_store() {
    deadline(async {
        let scene = Scene::new(2).await;
        scene.append(0, &[500]).await;
        scene.append(1, &[5]).await;
        scene.faulty.fail(|request| request.op == Op::Get);
        let mut client = scene.raw().await;
        // The broker fills so small a response from one partition, so the other is asked for first in turn.
        client.max_bytes = 1;
        let mut has_flowed = false;
        while !has_flowed || scene.faulty.count(Op::Get) < 2 {
            let partitions = client.fetch(&[(0, 0), (1, has_flowed.into())]).await.partitions;
            assert_eq!(partitions[0], Partition::default());
            has_flowed |= partitions[1].records == [(0, 5)];
        }
        scene.faulty.heal();
        assert_eq!(client.next_from(0).await, delivered(&[(0, 500)], 1));
    })
    .await;
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn an_unreadable_record_stops_its_partition_alone_once_it_is_first_in_line() {
    deadline(async {
        for fault in ["missing", "corrupt", "malformed", "outside", "too large"] {
            let scene = Scene::new(2).await;
            scene.append(0, &[5]).await;
            let reference = |uri: &str, size: usize| {
                format!(r#"{{"v":1,"uri":"{uri}","size":{size},"checksum":"blake3:{:064}"}}"#, 0)
            };
            let own = format!("test://bucket/base/{}/object", scene.topic.name);
            scene.faulty.memory.put(&path_of(&own), "abc".into()).await.unwrap();
            let text = match fault {
                "missing" => reference(&format!("{own}-not"), 3),
                "corrupt" => reference(&own, 3),
                "outside" => reference("test://elsewhere/object", 3),
                "too large" => reference(&own, 96_000_000),
                _ => "{}".into(),
            };
            scene.topic.send_plain(Some(text.as_bytes()), Some(OwnedHeaders::new().insert(Reference::HEADER))).await;
            scene.append(0, &[6]).await;

            let mut client = scene.raw().await;
            assert_eq!(client.next_from(0).await, delivered(&[(0, 5)], 1), "{fault}");
            assert_eq!(client.next_from(1).await, Partition { error: 91, ..Partition::default() }, "{fault}");
            scene.append(1, &[500]).await;
            until(async || client.fetch(&[(0, 1), (1, 0)]).await.partitions[1].records == [(0, 500)]).await;
            assert_eq!(client.next_from(2).await, delivered(&[(2, 6)], 3), "{fault}");
        }
    })
    .await;
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn a_record_that_expires_during_its_download_is_no_error() {
    deadline(async {
        let scene = Scene::new(1).await;
        scene.append(0, &[500, 5]).await;
        let (object, mut client) = (object_at(&scene.topic, 0).await, scene.raw().await);
        scene.faulty.memory.delete(&object).await.unwrap();
        // The broker has read the record before the gateway found its object gone, which proves nothing yet.
        assert_eq!(client.fetch(&[(0, 0)]).await.partitions, [Partition::default()]);
        crate::cleanup::delete_records(&scene.topic, 0, rdkafka::Offset::Offset(1)).await;
        let out_of_range = 1;
        assert_eq!(client.next_from(0).await.error, out_of_range);
    })
    .await;
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn erased_records_are_passed_over_without_an_error_or_a_tombstone() {
    deadline(async {
        let scene = Scene::new(1).await;
        let producer = plain_producer(&scene.through, &[("batch.num.messages", "3")]);
        // There are more than one response looks at, and one ends the log.
        let keys = [&["kept"][..], &["erased"; 140], &["kept", "erased"]].concat();
        let bytes = value(500);
        let sends = keys.iter().map(|key| producer.send(scene.through.record().key(*key).payload(&bytes[..]), Never));
        futures::future::try_join_all(sends).await.unwrap();
        let cluster = Cluster::connect(&scene.topic.config(&[])).await.unwrap();
        Erase::key(&scene.topic.name, "erased").delete(true).run(&cluster, &scene.faulty.store()).await.unwrap();

        let offsets = Vec::from_iter(scene.through.raw_records().await.iter().map(Message::offset));
        assert_eq!(offsets, [0, 141]);
        assert_eq!(scene.raw().await.next_from(142).await, delivered(&[], 143));
    })
    .await;
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn compactions_gaps_and_the_brokers_timestamps_stay() {
    deadline(async {
        let compacted = [
            ("cleanup.policy", "compact"),
            ("segment.ms", "100"),
            ("min.cleanable.dirty.ratio", "0"),
            ("message.timestamp.type", "LogAppendTime"),
        ];
        let scene = Scene::with(Topic::real(1, &compacted).await, |options| options.threshold = 100).await;
        let (producer, bytes) = (plain_producer(&scene.through, &[("linger.ms", "100")]), value(500));
        let put = |key: &'static str| producer.send(scene.through.record().key(key).payload(&bytes[..]), Never);
        futures::future::try_join_all(["a", "kept", "a", "also kept", "a"].map(put)).await.unwrap();
        // Each of these rolls a segment, which the cleaner may then take.
        until(async || put("a").await.is_ok() && scene.topic.raw_records().await[2].offset() > 4).await;

        let (stored, resolved) = (scene.topic.raw_records().await, scene.through.raw_records().await);
        for (index, offset) in [(0, 1), (1, 3)] {
            let (stored, resolved) = (&stored[index], &resolved[index]);
            assert_eq!((resolved.offset(), resolved.timestamp()), (offset, stored.timestamp()));
            assert!(
                resolved.payload() == Some(&bytes)
                    && matches!(stored.timestamp(), rdkafka::Timestamp::LogAppendTime(_))
            );
        }
    })
    .await;
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn partitions_take_turns_and_a_record_over_the_limit_comes_alone() {
    deadline(async {
        let scene = Scene::new(2).await;
        for partition in [0, 1] {
            scene.append(partition, &[30_000, 30_001, 30_002]).await;
        }
        let mut client = scene.raw().await;
        // Once all are in the cache, only the gateway's order decides.
        until(async || client.fetch(&[(0, 0), (1, 0)]).await.partitions.iter().all(|it| it.records.len() == 3)).await;
        client.max_bytes = 10_000;
        let (mut offsets, mut turns) = ([(0, 0), (1, 0)], Vec::new());
        for _ in 0..6 {
            for partition in client.fetch(&offsets).await.partitions {
                turns.extend(partition.records.iter().map(|_| partition.index));
                offsets[partition.index as usize].1 += partition.records.len() as i64;
            }
        }
        assert!(turns.len() == 6 && turns.windows(2).all(|pair| pair[0] != pair[1]), "{turns:?}");
    })
    .await;
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn a_reader_that_has_stopped_gives_way_to_others_and_the_largest_record_passes() {
    deadline(async {
        let scene = Scene::new(1).await;
        let sizes = [90 * MIB, 95_000_000];
        assert_eq!(send(&plain_producer(&scene.through, &[]), &scene.through, &sizes).await, [None; 2]);
        let mut stopped = scene.raw().await;
        // It asks until an answer with the payload has begun, and reads no more. The budget has no room for both.
        let mut len = [0; 4];
        loop {
            stopped.start_fetch(&[(0, 0)]).await;
            until(async || stopped.socket.peek(&mut len).await.unwrap() == 4).await;
            if u32::from_be_bytes(len) as usize > MIB {
                break;
            }
            stopped.receive().await;
        }
        let consumer = plain_consumer(&scene.through, &[]);
        let mut second = rdkafka::TopicPartitionList::new();
        second.add_partition_offset(&scene.topic.name, 0, rdkafka::Offset::Offset(1)).unwrap();
        rdkafka::consumer::Consumer::assign(&consumer, &second).unwrap();
        assert_eq!(receive(&consumer, 1).await, [(1, sizes[1])]);
        assert!(stopped.receive().await.is_none());
    })
    .await;
}

/// Records that a share consumer has acquired would be lost if the gateway withheld them.
#[tokio::test]
#[ignore = "needs Kafka"]
async fn it_offers_no_share_groups_and_no_version_that_it_cannot_read() {
    deadline(async {
        let scene = Scene::new(1).await;
        let versions = async |mut client: raw::Client, version| {
            client.send(18, version, &[0; 9][..if version > 0 { 9 } else { 0 }]).await;
            let mut body = client.receive().await.unwrap();
            let error = body.get_i16();
            let apis = (0..body.get_i32()).map(|_| (body.get_i16(), (body.get_i16(), body.get_i16())));
            (error, std::collections::BTreeMap::from_iter(apis))
        };
        let (_, mut expected) = versions(raw::Client::connect(9092, "").await, 0).await;
        for share in [76, 78, 79] {
            expected.remove(&share).unwrap();
            let mut client = scene.raw().await;
            client.send(share, 1, &[0]).await;
            assert_eq!(client.receive().await, None);
        }
        expected.insert(0, (0, 12));
        assert_eq!(versions(scene.raw().await, 0).await, (0, expected));
        assert_eq!(versions(scene.raw().await, 99).await, (35, [(18, (0, 5))].into()));
    })
    .await;
}
