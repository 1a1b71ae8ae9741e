//! Sending files, readers and objects that are already stored.

use std::future::ready;
use std::io;
use std::sync::Arc;

use futures::TryStreamExt;
use kafka_claim_check::{ErrorKind, Payload, Reference, SendOrder};
use object_store::{ObjectStore, ObjectStoreExt};
use parking_lot::Mutex;
use rdkafka::util::Timeout::Never;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio_util::io::StreamReader;

use crate::support::faulty::{Faulty, Op};
use crate::support::kafka::{Topic, WAIT};
use crate::support::stores::path_of;
use crate::support::{MIB, assert_waits, deadline, idle, payload};

fn zeros(len: usize) -> impl tokio::io::AsyncRead + Send + Unpin {
    StreamReader::new(futures::stream::repeat_with(|| io::Result::Ok(&[0; 1 << 16][..]))).take(len as u64)
}

#[tokio::test]
async fn a_short_stream_goes_inline_and_progress_adds_up() {
    deadline(async {
        let (topic, faulty) = (Topic::embedded(1), Faulty::default());
        let producer = topic.producer(&faulty.store(), &[]).build().unwrap();
        let sizes = [0, 999_964, 999_965, 2 * MIB, 40 * MIB];
        for size in sizes {
            let seen = Arc::new(Mutex::new(Vec::new()));
            let report = seen.clone();
            let source = Payload::reader(zeros(size)).on_progress(move |bytes| report.lock().push(bytes));
            producer.send_payload(topic.envelope(), source, Never).await.unwrap();
            let seen = seen.lock();
            assert!(
                seen.is_sorted() && seen.last() == Some(&(size as u64)) && seen.len() >= size / (8 * MIB),
                "{seen:?}"
            );
        }
        assert_eq!(topic.sizes().await, sizes.map(Some));
        assert_eq!((faulty.count(Op::Put), faulty.count(Op::Part)), (2, 5));
    })
    .await;
}

#[tokio::test]
async fn owned_bytes_are_not_copied() {
    deadline(async {
        let (topic, faulty, bytes) = (Topic::embedded(1), Faulty::default(), payload(0, 2 * MIB));
        let producer = topic.producer(&faulty.store(), &[]).build().unwrap();
        producer.send_payload(topic.envelope(), bytes.clone(), Never).await.unwrap();
        // The store in memory keeps the very buffer that it is given.
        let object =
            faulty.memory.list(None).try_filter(|file| ready(file.size > 0)).try_next().await.unwrap().unwrap();
        assert_eq!(faulty.memory.get(&object.location).await.unwrap().bytes().await.unwrap().as_ptr(), bytes.as_ptr());
    })
    .await;
}

#[tokio::test]
async fn a_stream_that_is_still_being_read_does_not_hold_up_unrelated_records() {
    deadline(async {
        let (topic, faulty) = (Topic::embedded(1), Faulty::default());
        let gate = faulty.hold(|_| true);
        let producer = topic.producer(&faulty.store(), &[]).build().unwrap();
        let (mut source, reader) = tokio::io::duplex(MIB);
        let others = async {
            source.write_all(&vec![0; 12 * MIB]).await.unwrap();
            producer.send(topic.record().payload(b"1"), Never).await.unwrap();
            drop(source);
        };
        let (stream, ()) = tokio::join!(producer.enqueue_payload(topic.envelope(), Payload::reader(reader)), others);
        let after = producer.enqueue(topic.record().payload(b"22")).await.unwrap();
        gate.open();
        tokio::try_join!(stream.unwrap(), after).unwrap();
        assert_eq!(topic.sizes().await, [1, 12 * MIB, 2].map(Some));
    })
    .await;
}

#[tokio::test]
async fn a_file_or_reader_is_not_overtaken_by_a_later_send_with_its_key_or_partition() {
    deadline(async {
        let file = tempfile::NamedTempFile::new().unwrap();
        file.as_file().set_len(20 << 20).unwrap();
        for (order, is_by_key) in [SendOrder::PerTopic, SendOrder::PerKey].map(|it| [(it, true), (it, false)]).concat()
        {
            let (topic, faulty) = (Topic::embedded(1), Faulty::default());
            let producer = topic.producer(&faulty.store(), &[]).order(order).build().unwrap();
            let record = || if is_by_key { topic.envelope().key("key") } else { topic.envelope().partition(0) };
            for source in [Payload::file(file.path()), Payload::reader(zeros(20 * MIB + 10))] {
                tokio::try_join!(biased; producer.send_payload(record(), source, Never), producer.send(record(), Never))
                    .unwrap();
            }
            assert_eq!(topic.sizes().await, [Some(20 * MIB), None, Some(20 * MIB + 10), None], "{order:?}");
        }
    })
    .await;
}

#[tokio::test]
async fn a_reader_that_fails_or_is_dropped_releases_the_sends_behind_it() {
    deadline(async {
        let (topic, faulty) = (Topic::embedded(1), Faulty::default());
        let (producer, record) =
            (topic.producer(&faulty.store(), &[]).build().unwrap(), || topic.envelope().key("key"));
        let (_source, silent) = tokio::io::duplex(1);
        let mut stream = Box::pin(producer.send_payload(record(), Payload::reader(silent), Never));
        assert_waits(&mut stream).await;
        let behind = producer.enqueue(record()).await.unwrap();
        drop(stream);
        behind.await.unwrap();

        let absent = producer.send_payload(record(), Payload::file("no/such/file"), Never);
        let (absent, behind) = tokio::join!(biased; absent, producer.send(record(), Never));
        assert!(absent.is_err() && behind.is_ok());
        assert_eq!(topic.sizes().await, [None, None]);
    })
    .await;
}

#[tokio::test]
async fn parts_go_several_at_once_within_the_budget_and_a_cancelled_upload_is_aborted() {
    deadline(async {
        let (topic, faulty) = (Topic::embedded(1), Faulty::default());
        let _gate = faulty.hold(|request| request.op == Op::Part);
        let producer = topic.producer(&faulty.store(), &[]).memory_budget(24 * MIB).build().unwrap();
        tokio::select! {
            sent = producer.send_payload(topic.envelope(), Payload::reader(zeros(usize::MAX)), Never) => panic!("{sent:?}"),
            () = async { faulty.reaches(Op::Part, 3).await; idle().await } => {}
        }
        producer.flush(WAIT).await.unwrap();
        assert_eq!((faulty.count(Op::Part), faulty.count(Op::Abort), topic.sizes().await), (3, 1, vec![]));
    })
    .await;
}

#[tokio::test]
async fn a_source_that_fails_or_has_the_wrong_length_publishes_nothing() {
    deadline(async {
        let (topic, faulty) = (Topic::embedded(1), Faulty::default());
        let producer = topic.producer(&faulty.store(), &[]).build().unwrap();
        let broken =
            StreamReader::new(futures::stream::iter([io::Result::<&[u8]>::Err(io::Error::other("cable pulled"))]));
        for (source, cause) in [
            (Payload::reader(zeros(20 * MIB).chain(broken)), "cable pulled"),
            (Payload::reader(zeros(20 * MIB)).with_len(21 << 20), "22020096 bytes"),
            (Payload::reader(zeros(10)).with_len(9), "9 bytes"),
            (Payload::from(vec![0; 10]).with_len(11), "11 bytes"),
            (Payload::file("no/such/file"), "no/such/file"),
            (Payload::file("."), "directory"),
        ] {
            let error = producer.send_payload(topic.envelope(), source, Never).await.unwrap_err();
            assert!(error.kind() == ErrorKind::Io && error.to_string().contains(cause), "{error:?}");
            assert!(!error.may_have_been_sent() && error.into_record().is_none());
        }
        producer.flush(WAIT).await.unwrap();
        assert_eq!((faulty.count(Op::Abort), topic.sizes().await), (2, vec![]));
    })
    .await;
}

#[tokio::test]
async fn an_existing_object_is_read_once_and_must_be_ours_to_name() {
    deadline(async {
        let (topic, faulty) = (Topic::embedded(1), Faulty::default());
        let (store, url) = (faulty.store(), "test://bucket/base/raw/video.mp4");
        faulty.memory.put(&path_of(url), payload(0, MIB).into()).await.unwrap();
        let producer = topic.producer(&store, &[]).build().unwrap();
        producer.send_payload(topic.envelope(), Payload::existing(url), Never).await.unwrap();
        assert_eq!((faulty.count(Op::Get), faulty.count(Op::Put)), (1, 0));
        assert_eq!(Reference::from_message(&topic.raw_records().await[0]).unwrap().unwrap().uri(), url);

        let offloaded = store.offload("other", vec![1]).await.unwrap();
        for (url, kind) in [
            ("test://bucket/elsewhere/video.mp4", ErrorKind::OutsideStore),
            ("test://bucket/base/absent", ErrorKind::Missing),
            (offloaded.uri(), ErrorKind::InvalidInput),
        ] {
            assert_eq!(
                producer.send_payload(topic.envelope(), Payload::existing(url), Never).await.unwrap_err().kind(),
                kind
            );
        }
    })
    .await;
}
