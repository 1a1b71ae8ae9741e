//! Requests for ranges that have no buffer yet.

use std::time::Duration;

use bytes::Bytes;
use kafka_claim_check::{ErrorKind, PayloadReader, PayloadStore, PayloadStoreBuilder};
use tokio::io::{AsyncBufReadExt, AsyncReadExt};

use crate::support::faulty::{Faulty, Op};
use crate::support::mock_s3::{Behaviour, MockS3, Request, once};
use crate::support::{MIB, deadline, payload, until};

const RANGE: usize = 5 * MIB;

/// Two ranges have buffers, and one more is requested early. A retry would hide a failure.
fn store(builder: PayloadStoreBuilder) -> PayloadStore {
    builder.part_size(RANGE).parts_in_flight(2).retry_for(Duration::ZERO).build().unwrap()
}

fn is_third_range(request: &Request) -> bool {
    request.headers.get("range").is_some_and(|range| range.starts_with(&format!("bytes={}-", 2 * RANGE)))
}

/// Stores five ranges, and returns a reader that has stopped in the first.
async fn paused_reader(store: &PayloadStore) -> (PayloadReader, Bytes) {
    let bytes = payload(0, 4 * RANGE + 1);
    let mut reader = store.open(&store.offload("videos", bytes.clone()).await.unwrap()).unwrap();
    reader.fill_buf().await.unwrap();
    (reader, bytes)
}

async fn read_to_end(mut reader: PayloadReader) -> std::io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    reader.read_to_end(&mut bytes).await.map(|_| bytes)
}

#[tokio::test]
async fn a_range_is_requested_before_a_buffer_is_free_and_only_once() {
    deadline(async {
        let mock = MockS3::start(|_| Behaviour::Serve).await;
        let (reader, bytes) = paused_reader(&store(mock.builder())).await;
        until(async || mock.count("GET") >= 3).await;
        assert_eq!(mock.count("GET"), 3);
        assert!(read_to_end(reader).await.unwrap() == bytes);
        assert_eq!(mock.count("GET"), 5);
    })
    .await;
}

#[tokio::test]
async fn a_response_that_died_while_it_waited_is_resumed_even_without_retries() {
    deadline(async {
        for sent in [0, MIB] {
            let mock = MockS3::start(once(is_third_range, Behaviour::StallAt(2 * RANGE + sent))).await;
            let (reader, bytes) = paused_reader(&store(mock.builder().stall_timeout(Duration::from_secs(5)))).await;
            assert!(read_to_end(reader).await.unwrap() == bytes);
            let rest = format!("bytes={}-{}", 2 * RANGE + sent, 3 * RANGE - 1);
            let asks_for_rest = |request: &&Request| request.headers.get("range") == Some(&rest);
            assert_eq!(mock.state.lock().requests.iter().filter(asks_for_rest).count(), if sent == 0 { 2 } else { 1 });
        }
    })
    .await;
}

#[tokio::test]
async fn a_refusal_of_an_early_request_reaches_the_reader() {
    deadline(async {
        let mock = MockS3::start(once(is_third_range, Behaviour::Refuse(403, "AccessDenied"))).await;
        let (reader, _) = paused_reader(&store(mock.builder())).await;
        let error = read_to_end(reader).await.unwrap_err().downcast::<kafka_claim_check::Error>().unwrap();
        assert_eq!(error.kind(), ErrorKind::Denied);
    })
    .await;
}

/// Such a client may hold a whole range in memory before it responds.
#[tokio::test(start_paused = true)]
async fn a_client_of_the_users_own_gets_no_early_request() {
    let faulty = Faulty::default();
    let (store, bytes) = (store(faulty.builder()), payload(0, 4 * RANGE));
    let mut reader = store.open(&store.offload("videos", bytes).await.unwrap()).unwrap();
    let _gate = faulty.hold(|request| request.op == Op::Get);
    // The paused clock moves only once every task is idle.
    tokio::time::timeout(Duration::from_secs(1), reader.fill_buf()).await.unwrap_err();
    assert_eq!(faulty.count(Op::Get), 2);
}
