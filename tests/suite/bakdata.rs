//! The records of bakdata's Java serde.

use std::io::Write;

use futures::FutureExt;
use kafka_claim_check::{Bakdata, ErrorKind, PayloadStore, PayloadStoreBuilder};
use object_store::ObjectStoreExt;
use rdkafka::Message;
use rdkafka::message::{Header, OwnedHeaders};
use rdkafka::util::Timeout::Never;

use crate::support::clients::{header_list, offsets, silent_until};
use crate::support::faulty::{Faulty, Op};
use crate::support::kafka::Topic;
use crate::support::{KIB, MIB, deadline, idle, payload};

fn on_s3(faulty: &Faulty) -> PayloadStoreBuilder {
    faulty.builder().known_as("s3://bucket/base")
}

#[tokio::test]
async fn records_are_framed_as_the_java_side_expects() {
    deadline(async {
        let (topic, store) = (Topic::embedded(1), on_s3(&Faulty::default()).build().unwrap());
        for format in [Bakdata::default(), Bakdata::default().use_headers(true)] {
            let producer = topic.producer(&store, &[]).threshold(2).bakdata(format).build().unwrap();
            for payload in [None, Some(&b""[..]), Some(b"hi"), Some(b"stored")] {
                producer
                    .send(rdkafka::producer::FutureRecord { payload, ..topic.record().key("k") }, Never)
                    .await
                    .unwrap();
            }
        }
        let (raw, uri) = (topic.raw_records().await, format!("s3://bucket/base/{}/values/", topic.name));
        let values: Vec<_> = raw.iter().map(Message::payload).collect();
        assert_eq!(
            [&values[..3], &values[4..7]].concat(),
            [None, Some(&b"\0"[..]), Some(b"\0hi"), None, Some(b""), Some(b"hi")]
        );
        assert!(
            values[3].unwrap().starts_with(format!("\x01{uri}").as_bytes())
                && values[7].unwrap().starts_with(uri.as_bytes())
        );
        let flag = |flag: u8| vec![("__large.message.backed.value".to_owned(), Some(vec![flag]))];
        let headers: Vec<_> = raw.iter().map(|record| header_list(record.headers())).collect();
        assert_eq!(headers[3..], [vec![], vec![], flag(0), flag(0), flag(1)]);

        // A team that migrates has this crate's references on the same topic.
        topic.fill(&store, 0, [500]).await;
        let consumer = topic.assign(topic.consumer(&store, &[]).bakdata(Bakdata::default()).build().unwrap());
        for expected in [None, Some(&b""[..]), Some(b"hi"), Some(b"stored")].repeat(2) {
            let message = consumer.recv().await.unwrap();
            assert_eq!(
                (message.payload(), message.key(), message.headers().is_none()),
                (expected, Some(&b"k"[..]), true)
            );
        }
        assert_eq!(offsets(&consumer, 1).await, [8]);
    })
    .await;
}

#[tokio::test]
async fn downloads_overlap_within_the_budget_though_no_size_is_stated() {
    deadline(async {
        let (topic, faulty) = (Topic::embedded(1), Faulty::default());
        let store = on_s3(&faulty).build().unwrap();
        let producer = topic.producer(&store, &[]).threshold(0).bakdata(Bakdata::default()).build().unwrap();
        for size in [100 * KIB; 12].into_iter().chain([2 * MIB, KIB]) {
            producer.send_payload(topic.envelope(), payload(size as u64, size), Never).await.unwrap();
        }
        let gate = faulty.hold(|_| true);
        let consumer =
            topic.assign(topic.watched(&store, &[]).memory_budget(MIB).bakdata(Bakdata::default()).build().unwrap());
        silent_until(&consumer, consumer.context().has_polled(14)).await;
        assert_eq!(faulty.count(Op::Get), 10);
        gate.open();
        assert_eq!(offsets(&consumer, 14).await, Vec::from_iter(0..14));
    })
    .await;
}

#[cfg(feature = "s3")]
#[tokio::test]
async fn an_object_for_which_the_store_hangs_holds_up_no_other_partition() {
    use std::time::Duration;

    use crate::support::mock_s3::{Behaviour, MockS3};
    use crate::support::until;

    deadline(async {
        let hangs = || Behaviour::Delay(Duration::from_secs(600));
        let mock =
            MockS3::start(move |request| if request.path.ends_with("/hangs") { hangs() } else { Behaviour::Serve })
                .await;
        let (topic, store) =
            (Topic::embedded(2), mock.builder().stall_timeout(Duration::from_secs(600)).build().unwrap());
        topic.send_plain(Some(b"\x01s3://bucket/prefix/hangs"), None).await;
        let consumer = topic.assign(topic.consumer(&store, &[]).bakdata(Bakdata::default()).build().unwrap());
        silent_until(&consumer, until(async || !mock.state.lock().requests.is_empty())).await;

        let producer = topic.producer(&store, &[]).threshold(0).bakdata(Bakdata::default()).build().unwrap();
        for size in [KIB, 2 * MIB] {
            producer.send_payload(topic.envelope().partition(1), payload(size as u64, size), Never).await.unwrap();
        }
        assert_eq!(offsets(&consumer, 2).await, [0, 1]);
    })
    .await;
}

#[tokio::test]
async fn the_base_rule_and_the_size_limit_apply() {
    deadline(async {
        let (topic, faulty) = (Topic::embedded(1), Faulty::default());
        let mut bomb = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
        bomb.write_all(&vec![0; 8 * MIB]).unwrap();
        faulty.memory.put(&"base/bomb".into(), bomb.finish().unwrap().into()).await.unwrap();
        faulty.memory.put(&"base/large".into(), vec![0; 2 * MIB].into()).await.unwrap();

        let cases = [
            (&b"\x01s3://bucket/other/x"[..], 0, ErrorKind::OutsideStore),
            (b"\x01s3://bucket/base/large", 0, ErrorKind::TooLarge),
            (b"\x01s3://bucket/base/bomb", 1, ErrorKind::TooLarge),
            (b"\x01s3://bucket/base/bomb", 2, ErrorKind::Corrupt),
            (b"\x01s3://bucket/base/bomb", 9, ErrorKind::Unsupported),
            (b"\x01s3://bucket/base/absent", 0, ErrorKind::Missing),
            (b"\x01\xff", 0, ErrorKind::Malformed),
            (b"plain", 0, ErrorKind::Malformed),
            (b"", 0, ErrorKind::Malformed),
        ];
        for (value, codec, _) in cases {
            let header = Header { key: "__large.message.backed.compression", value: Some(&[codec]) };
            topic.send_plain(Some(value), Some(OwnedHeaders::new().insert(header))).await;
        }
        let store = on_s3(&faulty).max_payload_size(MIB).build().unwrap();
        let consumer = topic.assign(topic.consumer(&store, &[]).bakdata(Bakdata::default()).build().unwrap());
        for (value, _, kind) in cases {
            let error = consumer.recv().await.unwrap_err();
            assert_eq!((error.kind(), error.record().unwrap().payload()), (kind, Some(value)), "{error}");
            assert!(consumer.skip(&error));
        }

        let lenient = topic.consumer(&store, &[("group.id", "b")]).bakdata(Bakdata::default().accept_no_headers(true));
        assert_eq!(topic.assign(lenient.build().unwrap()).recv().await.unwrap().payload(), Some(cases[0].0));
        let unreadable =
            topic.producer(&PayloadStore::in_memory(), &[]).bakdata(Bakdata::default()).build().unwrap_err();
        assert_eq!(unreadable.kind(), ErrorKind::InvalidInput);
    })
    .await;
}

#[tokio::test]
async fn an_object_that_cleanup_would_delete_is_not_passed_on() {
    deadline(async {
        let (topic, store) = (Topic::embedded(1), on_s3(&Faulty::default()).build().unwrap());
        let reference = store.offload(&topic.name, payload(0, KIB)).await.unwrap();
        let producer = topic.producer(&store, &[]).bakdata(Bakdata::default()).build().unwrap();
        let error = producer.send_payload(topic.envelope(), reference, Never).await.unwrap_err();
        assert!(error.kind() == ErrorKind::InvalidInput && error.to_string().contains("cleanup"), "{error}");
    })
    .await;
}

#[cfg(feature = "s3")]
#[tokio::test]
#[ignore = "needs Kafka, S3 and Java"]
async fn records_cross_in_both_directions_with_the_real_peer() {
    use tokio::io::AsyncReadExt;

    use crate::peer::Peer;
    use crate::support::stores::Place;

    deadline(async {
        let (place, mut peer, folder) = (Place::s3(), Peer::start().await, tempfile::tempdir().unwrap());
        let (store, large, small) = (place.store(), hex::encode(payload(0, 1_200_000)).into_bytes(), b"small".to_vec());
        let file = |bytes: &[u8]| {
            let path = folder.path().join(bytes.len().to_string());
            std::fs::write(&path, bytes).unwrap();
            path.display().to_string()
        };

        for (use_headers, keys) in [(false, false), (true, false), (false, true), (true, true)] {
            let format = Bakdata::default().use_headers(use_headers).keys(keys);
            let options =
                format!("base.path={}/ use.headers={use_headers}{}", place.url, if keys { " keys=yes" } else { "" });

            let (theirs, mut sent) = (Topic::real(1, &[]).await, Vec::new());
            for (bytes, codec) in ["none", "gzip", "snappy", "lz4", "zstd"]
                .map(|codec| (&large, codec))
                .into_iter()
                .chain([(&small, "gzip")])
            {
                peer.run(&format!("produce {} {} 1 {options} compression.type={codec}", theirs.name, file(bytes)))
                    .await;
                sent.push(&bytes[..]);
            }
            let eager = theirs.assign(theirs.consumer(&store, &[]).bakdata(format.clone()).build().unwrap());
            let lazy = theirs.assign(theirs.consumer(&store, &[]).bakdata(format.clone()).build_lazy().unwrap());
            for bytes in sent {
                let (message, unread, mut streamed) =
                    (eager.recv().await.unwrap(), lazy.recv().await.unwrap(), Vec::new());
                unread.reader().unwrap().read_to_end(&mut streamed).await.unwrap();
                assert!(message.payload() == Some(bytes) && streamed == bytes, "{options}: {message:?}");
                assert!(
                    message.key() == keys.then_some(bytes)
                        && unread.key() == message.key()
                        && message.headers().is_none()
                );
            }

            // Our keys stay inline, so with keys the peer is given a low threshold's worth of bytes.
            for bytes in [if keys { &large[..5_000] } else { &large[..] }, &small] {
                let ours = Topic::real(1, &[]).await;
                let producer = ours.producer(&store, &[]).threshold(1_000).bakdata(format.clone()).build().unwrap();
                let record = rdkafka::producer::FutureRecord {
                    key: keys.then_some(bytes),
                    ..rdkafka::producer::FutureRecord::to(&ours.name)
                };
                producer.send(record.payload(bytes), Never).await.unwrap();
                peer.run(&format!("consume {} {} 1 {options}", ours.name, file(bytes))).await;
            }
        }
    })
    .await;
}

#[tokio::test]
async fn what_compressed_objects_inflate_to_stays_within_the_budget() {
    deadline(async {
        let (topic, faulty) = (Topic::embedded(1), Faulty::default());
        let object = zstd::bulk::compress(&[7; MIB], 1).unwrap();
        faulty.memory.put(&"base/object".into(), object.into()).await.unwrap();
        let flags = [("__large.message.backed.value", [1]), ("__large.message.backed.compression", [4])];
        let add =
            |headers: OwnedHeaders, (key, flag): &(&str, [u8; 1])| headers.insert(Header { key, value: Some(flag) });
        for _ in 0..8 {
            topic.send_plain(Some(b"s3://bucket/base/object"), Some(flags.iter().fold(OwnedHeaders::new(), add))).await;
        }
        // The ample budget shows that nothing else keeps the records back.
        for (budget, expected) in [(3 * MIB, 1..=3), (64 * MIB, 8..=8)] {
            let (group, earlier_gets) = (budget.to_string(), faulty.count(Op::Get));
            let consumer =
                topic.consumer(&on_s3(&faulty).build().unwrap(), &[("group.id", &group)]).memory_budget(budget);
            let (consumer, gate) =
                (topic.assign(consumer.bakdata(Bakdata::default()).build().unwrap()), faulty.hold(|_| true));
            silent_until(&consumer, faulty.reaches(Op::Get, earlier_gets + 8)).await;
            gate.open();
            idle().await;

            // Without a turn of the runtime, only those that had room can be ready.
            let ready = std::iter::from_fn(|| consumer.recv().now_or_never()).count();
            assert!(expected.contains(&ready), "{ready} were ready under a budget of {budget}");
            for _ in ready..8 {
                assert_eq!(consumer.recv().await.unwrap().payload().unwrap().len(), MIB);
            }
        }
    })
    .await;
}
