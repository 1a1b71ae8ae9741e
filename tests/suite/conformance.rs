//! One suite for every pairing of broker and store.

use futures::future::try_join_all;
use kafka_claim_check::{ErrorKind, Payload, Reference};
use object_store::ObjectStoreExt;
use rdkafka::message::{Header, OwnedHeaders};
use rdkafka::producer::FutureRecord;
use rdkafka::util::Timeout;
use rdkafka::{Message, Timestamp};

use crate::support::clients::{assert_whole, header_list};
use crate::support::kafka::Topic;
use crate::support::stores::{Place, path_of};
use crate::support::{KIB, MIB, deadline, payload};

macro_rules! suite {
    ($(#[cfg($feature:meta)])? $name:ident: $topic:expr, $place:expr $(, $needs:literal)?) => {
        $(#[cfg($feature)])?
        mod $name {
            use super::*;
            suite!(@each $topic, $place, [$($needs)?], sizes_from_nothing_to_64_mib);
            suite!(@each $topic, $place, [$($needs)?], every_size_near_the_threshold);
            suite!(@each $topic, $place, [$($needs)?], every_size_near_the_clients_limit);
            suite!(@each $topic, $place, [$($needs)?], all_of_a_record_survives);
            suite!(@each $topic, $place, [$($needs)?], files_and_existing_objects_stream_through);
            suite!(@each $topic, $place, [$($needs)?], a_damaged_object_is_named_for_what_it_is);
        }
    };
    (@each $topic:expr, $place:expr, [$($needs:literal)?], $test:ident) => {
        #[tokio::test]
        $(#[ignore = $needs])?
        async fn $test() {
            deadline(async { super::$test($topic, $place).await }).await;
        }
    };
}

suite!(embedded: Topic::embedded(3), Place::filesystem());
suite!(filesystem: Topic::real(3, &[]).await, Place::filesystem(), "needs Kafka");
suite!(#[cfg(feature = "s3")] s3: Topic::real(3, &[]).await, Place::s3(), "needs Kafka and S3");
suite!(#[cfg(feature = "hdfs")] hdfs: Topic::real(3, &[]).await, Place::hdfs(), "needs Kafka and HDFS");
suite!(#[cfg(feature = "azure")] azure: Topic::real(3, &[]).await, Place::azure(), "needs Kafka and Azurite");

/// Sends the sizes together, checks what comes back, and returns those that were offloaded.
async fn round_trip(topic: &Topic, place: &Place, threshold: usize, limit: &str, sizes: &[usize]) -> Vec<usize> {
    let store = place.store();
    let producer = topic.producer(&store, &[("message.max.bytes", limit)]).threshold(threshold).build().unwrap();
    let mut deliveries = Vec::new();
    for &size in sizes {
        let bytes = payload(size as u64, size);
        deliveries.push(producer.enqueue(topic.record().partition(0).key("key").payload(&bytes)).await.unwrap());
    }
    try_join_all(deliveries).await.unwrap();

    let consumer = topic.assigned(&store, &[]);
    for size in sizes {
        let message = consumer.recv().await.unwrap();
        assert_eq!(message.payload().unwrap().len(), *size);
        assert_whole(&message);
    }
    let mut offloaded: Vec<_> = place.objects().await.iter().map(|object| object.size as usize).collect();
    offloaded.sort();
    offloaded
}

async fn sizes_from_nothing_to_64_mib(topic: Topic, place: Place) {
    let inline = [0, 1, KIB, 999_961];
    let offloaded = [999_962, 2 * MIB, 8 * MIB - 1, 8 * MIB, 8 * MIB + 1, 16 * MIB, 64 * MIB];
    assert_eq!(round_trip(&topic, &place, usize::MAX, "1000000", &[&offloaded[..], &inline].concat()).await, offloaded);
}

async fn every_size_near_the_threshold(topic: Topic, place: Place) {
    let offloaded = round_trip(&topic, &place, 4_096, "1000000", &Vec::from_iter(4_064..=4_128)).await;
    assert_eq!(offloaded, Vec::from_iter(4_097..=4_128));
}

async fn every_size_near_the_clients_limit(topic: Topic, place: Place) {
    // librdkafka counts 36 bytes of framing, and the key has 3.
    let offloaded = round_trip(&topic, &place, usize::MAX, "20000", &Vec::from_iter(19_880..=20_010)).await;
    assert_eq!(offloaded, Vec::from_iter(20_000 - 36 - 3 + 1..=20_010));
}

async fn all_of_a_record_survives(topic: Topic, place: Place) {
    let headers = [
        ("twice", Some(&b"a"[..])),
        ("null", None),
        ("twice", Some(b"b")),
        ("empty", Some(b"")),
        ("", Some(b"\xff\0")),
    ];
    let headers = headers.into_iter().fold(OwnedHeaders::new(), |all, (key, value)| all.insert(Header { key, value }));
    let values = [None, Some(&b""[..]), Some(b"\0\xff binary")];
    let mut cases = Vec::new();
    for (value, key) in values.into_iter().flat_map(|value| values.map(|key| (value, key))) {
        cases.extend([(value, key, None), (value, key, Some(headers.clone()))]);
    }

    let (store, start) = (place.store(), Timestamp::now().to_millis().unwrap() - 60_000);
    let producer = topic.producer(&store, &[]).threshold(0).build().unwrap();
    let sends = cases.iter().cloned().enumerate().map(|(index, (payload, key, headers))| {
        let (partition, timestamp) = (Some(index as i32 % 3), Some(start + index as i64));
        producer.send(FutureRecord { topic: &topic.name, partition, payload, key, timestamp, headers }, Timeout::Never)
    });
    try_join_all(sends).await.unwrap();

    let consumer = topic.assigned(&store, &[]);
    for _ in &cases {
        let message = consumer.recv().await.unwrap();
        let index = message.offset() * 3 + i64::from(message.partition());
        let (value, key, headers) = &cases[index as usize];
        assert_eq!((message.payload(), message.key(), message.topic()), (*value, *key, &*topic.name));
        assert_eq!(message.timestamp(), Timestamp::CreateTime(start + index));
        assert_eq!(
            (header_list(message.headers()), message.headers().is_some()),
            (header_list(headers.as_ref()), headers.is_some())
        );
    }
    let tombstones = topic.raw_records().await.iter().filter(|record| record.payload().is_none()).count();
    assert_eq!((tombstones, place.objects().await.len()), (6, 6));
}

async fn files_and_existing_objects_stream_through(topic: Topic, place: Place) {
    let (store, folder, video) = (place.store(), tempfile::tempdir().unwrap(), payload(1, 17 * MIB));
    store.check().await.unwrap();
    store.check_read_only().await.unwrap();
    std::fs::write(folder.path().join("in"), &video).unwrap();
    let existing = object_store::path::Path::parse(format!("{}/raw/é 100%+.mp4", place.prefix)).unwrap();
    place.client.put(&existing, video.clone().into()).await.unwrap();

    let producer = topic.producer(&store, &[]).build().unwrap();
    let existing = Payload::existing(format!("{}/raw/é 100%25+.mp4", store.base_url()));
    for source in [Payload::file(folder.path().join("in")), Payload::reader(&video[..]), existing] {
        producer.send_payload(topic.envelope(), source, Timeout::Never).await.unwrap();
    }
    assert_eq!(place.objects().await.len(), 3);

    let consumer = topic.assign(topic.consumer(&store, &[]).build_lazy().unwrap());
    for _ in 0..3 {
        consumer.recv().await.unwrap().reader().unwrap().save(folder.path().join("out")).await.unwrap();
        assert!(std::fs::read(folder.path().join("out")).unwrap() == video);
        std::fs::remove_file(folder.path().join("out")).unwrap();
    }
}

async fn a_damaged_object_is_named_for_what_it_is(topic: Topic, place: Place) {
    let store = place.store();
    topic.fill(&store, 0, [1_000, 1_000, 9 * MIB, 1_000, 1_000]).await;
    let records = topic.raw_records().await;
    let path = |index: usize| path_of(Reference::from_message(&records[index]).unwrap().unwrap().uri());
    for (index, size) in [1_000, 999, 0].into_iter().enumerate() {
        place.client.put(&path(index), vec![0; size].into()).await.unwrap();
    }
    place.client.delete(&path(3)).await.unwrap();

    let consumer = topic.assigned(&store, &[]);
    for (offset, kind) in
        [ErrorKind::Corrupt, ErrorKind::Corrupt, ErrorKind::Corrupt, ErrorKind::Missing].into_iter().enumerate()
    {
        let error = consumer.recv().await.unwrap_err();
        assert_eq!((error.kind(), error.record().unwrap().offset()), (kind, offset as i64), "{error}");
        assert!(kind == ErrorKind::Missing || error.to_string().contains("reference"), "{error}");
        assert!(consumer.skip(&error));
    }
    assert_whole(&consumer.recv().await.unwrap());
}
