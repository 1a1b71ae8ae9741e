//! What a send depends on may change under it: its file, its runtime, the memory budget.

use std::fs::{File, OpenOptions};
use std::os::unix::fs::FileExt;
use std::time::Duration;

use kafka_claim_check::{ErrorKind, Payload};
use rdkafka::util::Timeout::Never;

use crate::support::faulty::{Faulty, Op};
use crate::support::kafka::{Topic, WAIT};
use crate::support::{MIB, deadline, idle, payload};

const SIZE: usize = 30 * MIB;

/// Sends a file, which is changed while its first part goes up. Gives the payload that a consumer gets.
async fn send_while(change: impl FnOnce(&File)) -> Result<bytes::Bytes, ErrorKind> {
    let (topic, faulty, file) = (Topic::embedded(1), Faulty::default(), tempfile::NamedTempFile::new().unwrap());
    std::fs::write(&file, payload(0, SIZE)).unwrap();
    file.as_file().set_modified(std::time::UNIX_EPOCH).unwrap();
    let (store, gate) = (faulty.builder().parts_in_flight(1).build().unwrap(), faulty.hold(|it| it.op == Op::Part));
    let producer = topic.producer(&store, &[]).build().unwrap();
    let (sent, ()) = tokio::join!(producer.send_payload(topic.envelope(), Payload::file(file.path()), Never), async {
        faulty.reaches(Op::Part, 1).await;
        change(&OpenOptions::new().write(true).open(&file).unwrap());
        gate.open();
    });
    if let Err(error) = sent {
        assert_eq!(topic.sizes().await, []);
        return Err(error.kind());
    }
    Ok(topic.assigned(&store, &[]).recv().await.unwrap().into_payload().unwrap())
}

#[tokio::test]
async fn a_record_holds_only_what_its_file_held_at_one_time() {
    deadline(async {
        let changes: [fn(&File); 4] = [
            |file| {
                let modified = file.metadata().unwrap().modified().unwrap();
                file.write_all_at(&payload(1, SIZE), 0).and_then(|()| file.set_modified(modified)).unwrap();
            },
            |file| file.set_len(0).unwrap(),
            |file| file.write_all_at(&payload(1, SIZE), 0).unwrap(),
            |file| file.write_all_at(&payload(1, SIZE + MIB), 0).unwrap(),
        ];
        for change in changes {
            assert_eq!(send_while(change).await.map(|sent| sent.len()), Err(ErrorKind::Io));
        }
        let sent = send_while(|file| file.write_all_at(b"appended", SIZE as u64).unwrap()).await.unwrap();
        assert!(sent.starts_with(&payload(0, SIZE)));
    })
    .await;
}

#[tokio::test]
async fn a_file_that_shows_no_true_length_is_read_to_its_end() {
    deadline(async {
        let store = Faulty::default().store();
        for path in ["/proc/version", "/sys/devices/system/cpu/online"] {
            let reference = store.offload("t", Payload::file(path)).await.unwrap();
            assert_eq!(store.fetch(&reference).await.unwrap(), std::fs::read(path).unwrap());
        }
    })
    .await;
}

#[test]
fn a_transaction_cannot_commit_without_a_record_whose_runtime_has_ended() {
    let (topic, faulty) = (Topic::embedded(1), Faulty::default());
    let producer = topic.producer(&faulty.store(), &[("transactional.id", "id")]).threshold(10).build().unwrap();
    let _gate = faulty.hold(|request| request.op == Op::Put);
    tokio::runtime::Runtime::new().unwrap().block_on(deadline(async {
        producer.init_transactions(WAIT).await.unwrap();
        producer.begin_transaction().unwrap();
        drop(producer.enqueue_payload(topic.envelope(), vec![0; 100]).await.unwrap());
        faulty.reaches(Op::Put, 1).await;
    }));
    let committed = tokio::runtime::Runtime::new().unwrap().block_on(deadline(producer.commit_transaction(WAIT)));
    assert!(committed.unwrap_err().requires_abort());
}

#[tokio::test]
async fn small_sends_are_queued_behind_a_payload_that_is_larger_than_the_budget() {
    deadline(async {
        let (topic, faulty) = (Topic::embedded(1), Faulty::default());
        let producer = topic.producer(&faulty.store(), &[]).memory_budget(2 * MIB).build().unwrap();
        let gate = faulty.hold(|request| request.op == Op::Put);
        drop(producer.enqueue_payload(topic.envelope(), payload(0, 3 * MIB)).await.unwrap());
        let small = (0..20).map(|_| producer.send(topic.record().payload(&[0; 18]), Duration::ZERO));
        let (sent, ()) = tokio::join!(biased; futures::future::try_join_all(small), async {
            idle().await;
            gate.open();
        });
        assert_eq!(sent.unwrap().len(), 20);
    })
    .await;
}

#[cfg(feature = "zstd")]
#[tokio::test]
async fn a_compressed_object_states_its_size_where_that_is_known() {
    use object_store::ObjectStoreExt;
    deadline(async {
        let (faulty, file) = (Faulty::default(), tempfile::NamedTempFile::new().unwrap());
        let (store, zeros) = (faulty.builder().compress(true).build().unwrap(), vec![0; 5 * MIB]);
        std::fs::write(&file, &zeros).unwrap();
        for (payload, size) in [
            (Payload::from(zeros.clone()), Some(5 * MIB)),
            (Payload::file(file.path()), Some(5 * MIB)),
            (Payload::reader(&zeros[..MIB]), Some(MIB)),
            (Payload::reader(&zeros[..]), None),
        ] {
            let path = crate::support::stores::path_of(store.offload("t", payload).await.unwrap().uri());
            let frame = faulty.memory.get(&path).await.unwrap().bytes().await.unwrap();
            assert_eq!(zstd::zstd_safe::get_frame_content_size(&frame).unwrap(), size.map(|size| size as u64));
        }
    })
    .await;
}
