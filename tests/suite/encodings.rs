//! Compressed and encrypted objects.

use bytes::Bytes;
use kafka_claim_check::{ErrorKind, Payload, PayloadStore, Reference};
use object_store::ObjectStoreExt;
use rdkafka::Message;
use rdkafka::util::Timeout::Never;
use tokio::io::AsyncReadExt;
use tokio::process::Command;

use crate::support::faulty::{Faulty, Op};
use crate::support::kafka::Topic;
use crate::support::stores::{Place, path_of};
use crate::support::{KIB, MIB, deadline, output_of, payload};

const ENCODINGS: [(bool, bool, &[&str]); 4] =
    [(false, false, &[]), (true, false, &["zstd"]), (false, true, &["age"]), (true, true, &["zstd", "age"])];

/// Compresses to about half.
fn text(seed: u64, size: usize) -> Bytes {
    Vec::from_iter(payload(seed, size).iter().map(|byte| b'a' + byte % 16)).into()
}

fn store(faulty: &Faulty, compress: bool, encrypt: bool) -> PayloadStore {
    faulty.builder().part_size(5 * MIB).compress(compress).encrypt(encrypt).build().unwrap()
}

async fn stored(faulty: &Faulty, reference: &Reference) -> Bytes {
    faulty.memory.get(&path_of(reference.uri())).await.unwrap().bytes().await.unwrap()
}

#[tokio::test]
async fn every_encoding_works_in_the_eager_and_lazy_modes() {
    deadline(async {
        let payloads = [text(1, 64 * KIB), text(2, 2 * MIB), text(3, 11 * MIB)];
        for (compress, encrypt, names) in ENCODINGS {
            let (topic, faulty) = (Topic::embedded(1), Faulty::default());
            let producer = topic.producer(&store(&faulty, compress, encrypt), &[]).threshold(0).build().unwrap();
            // Readers need no option: the reference says what to undo.
            let eager = topic.assigned(&faulty.store(), &[]);
            let lazy = topic.assign(topic.consumer(&faulty.store(), &[]).build_lazy().unwrap());
            for bytes in &payloads {
                producer.send_payload(topic.envelope(), Payload::reader(&bytes[..]), Never).await.unwrap();
                let (message, mut streamed) = (lazy.recv().await.unwrap(), Vec::new());
                message.reader().unwrap().read_to_end(&mut streamed).await.unwrap();
                assert!(streamed == *bytes && eager.recv().await.unwrap().payload() == Some(bytes));

                let (reference, object) =
                    (message.reference().unwrap(), stored(&faulty, message.reference().unwrap()).await);
                assert_eq!((&reference.encoding()[..], reference.stored_size()), (names, object.len() as u64));
                assert_eq!(object.len() < bytes.len() * 2 / 3, compress);
            }
            assert!(faulty.count(Op::Part) > 1);
        }
    })
    .await;
}

#[tokio::test]
async fn what_does_not_shrink_is_stored_plain() {
    deadline(async {
        let (faulty, video) =
            (Faulty::default(), Bytes::from([vec![0; 100 * KIB], payload(0, 3 * MIB).into()].concat()));
        let reference = store(&faulty, true, false).offload("videos", video.clone()).await.unwrap();
        assert!(reference.encoding().is_empty() && stored(&faulty, &reference).await == video);
    })
    .await;
}

#[tokio::test]
async fn a_truncated_swapped_or_altered_object_is_corrupt_in_every_encoding() {
    deadline(async {
        for (compress, encrypt, names) in ENCODINGS {
            let faulty = Faulty::default();
            let store = store(&faulty, compress, encrypt);
            let reference = store.offload("t", text(1, 200 * KIB)).await.unwrap();
            let (good, other) =
                (stored(&faulty, &reference).await, store.offload("t", text(2, 200 * KIB)).await.unwrap());
            let altered = |at: usize| [&good[..at], &[good[at] ^ 1], &good[at + 1..]].concat().into();
            let last = good.len() - 1;
            let damaged = [
                good.slice(..last),
                good.slice(..last / 2),
                good.slice(..10),
                [&good[..], b"x"].concat().into(),
                stored(&faulty, &other).await,
                altered(0),
                altered(40),
                altered(last / 2),
                altered(last),
            ];

            for (index, object) in damaged.into_iter().enumerate() {
                faulty.memory.put(&path_of(reference.uri()), object.clone().into()).await.unwrap();
                // The second reference hides the change of length, so that the codecs meet the damage themselves.
                let sizes = [good.len(), object.len()].map(|size| format!("\"stored_size\":{size}"));
                for json in [reference.to_json(), reference.to_json().replace(&sizes[0], &sizes[1])] {
                    let error = store.fetch(&Reference::parse(json.as_bytes()).unwrap()).await.unwrap_err();
                    assert_eq!(error.kind(), ErrorKind::Corrupt, "{names:?}, damage {index}: {error}");
                    assert!(!format!("{error:?}").contains("AGE-SECRET"));
                }
            }
        }
    })
    .await;
}

#[tokio::test]
async fn a_store_failure_is_not_taken_for_corruption() {
    deadline(async {
        let faulty = Faulty::default();
        let store = store(&faulty, true, true);
        let reference = store.offload("t", text(1, 11 * MIB)).await.unwrap();
        for good_requests in [0, 1] {
            let (counter, before) = (faulty.clone(), faulty.count(Op::Get));
            faulty.fail(move |_| counter.count(Op::Get) > before + good_requests);
            assert_eq!(store.fetch(&reference).await.unwrap_err().kind(), ErrorKind::Unavailable);
        }
    })
    .await;
}

/// It would inflate to 100 GiB, so the test ends only if decompression stops at the declared size.
#[tokio::test]
async fn an_object_that_inflates_past_its_declared_size_is_refused() {
    deadline(async {
        let (faulty, frame) = (Faulty::default(), zstd::bulk::compress(&vec![0; 64 * MIB], 1).unwrap());
        let (store, bomb) = (store(&faulty, true, false), frame.repeat(1_600));
        let honest = store.offload("t", vec![0; 1_000]).await.unwrap();
        let json = honest.to_json().replace(&format!(":{},", honest.stored_size()), &format!(":{},", bomb.len()));
        faulty.memory.put(&path_of(honest.uri()), bomb.into()).await.unwrap();

        let (reference, mut given) = (Reference::parse(json.as_bytes()).unwrap(), Vec::new());
        let error = store.fetch(&reference).await.unwrap_err();
        assert!(error.kind() == ErrorKind::Corrupt && error.to_string().contains("1000 bytes"), "{error}");
        let error = store.open(&reference).unwrap().read_to_end(&mut given).await.unwrap_err();
        assert_eq!(
            (error.downcast::<kafka_claim_check::Error>().unwrap().kind(), given.len()),
            (ErrorKind::Corrupt, 0)
        );
    })
    .await;
}

#[tokio::test]
#[ignore = "needs the age and zstd programs"]
async fn stock_age_and_zstd_open_our_objects() {
    deadline(async {
        let (place, bytes, key_file) = (Place::filesystem(), text(1, 3 * MIB), tempfile::NamedTempFile::new().unwrap());
        for (compress, encrypt, pipeline) in [
            (true, false, "zstd -dc \"$1\""),
            (false, true, "age -d -i \"$2\" \"$1\""),
            (true, true, "age -d -i \"$2\" \"$1\" | zstd -d"),
        ] {
            let reference = place
                .builder()
                .compress(compress)
                .encrypt(encrypt)
                .build()
                .unwrap()
                .offload("t", bytes.clone())
                .await
                .unwrap();
            std::fs::write(&key_file, reference.expose_key().unwrap_or_default()).unwrap();
            let object = reference.uri().strip_prefix("file://").unwrap();
            assert!(
                output_of(Command::new("sh").args(["-c", pipeline, "sh", object]).arg(key_file.path())).await == bytes
            );
        }
    })
    .await;
}
