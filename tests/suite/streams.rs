//! Sending files, readers and objects that are already stored.

use std::future::ready;
use std::io;
use std::sync::Arc;

use futures::TryStreamExt;
use kafka_claim_check::{ErrorKind, Payload, Reference};
use object_store::{ObjectStore, ObjectStoreExt};
use parking_lot::Mutex;
use rdkafka::util::Timeout::Never;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio_util::io::StreamReader;

use crate::support::faulty::{Faulty, Op};
use crate::support::kafka::{Topic, WAIT};
use crate::support::stores::path_of;
use crate::support::{MIB, deadline, idle, payload};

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
async fn a_stream_takes_its_place_when_it_has_been_read_to_its_end() {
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
