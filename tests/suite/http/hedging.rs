//! Tail latency.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use futures::future::{join_all, try_join_all};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader, copy_bidirectional};
use tokio::net::{TcpListener, TcpStream};

use super::*;
use crate::support::mock_s3::once;
use crate::support::stores::Place;
use crate::support::until;

const NEVER: Behaviour = Behaviour::Delay(Duration::from_secs(3_600));

/// Only a hedge can save a request from the test's deadline.
fn patient(mock: &MockS3) -> PayloadStoreBuilder {
    mock.builder().stall_timeout(3_600 * SECOND).part_size(5 * MIB)
}

/// Gives the store its timings, and as many hedges as it can save up.
async fn warm_up(store: &PayloadStore) {
    for _ in 0..120 {
        store.fetch(&store.offload("warm", vec![1]).await.unwrap()).await.unwrap();
    }
}

/// On a busy machine the warm-up can spend those hedges. Other requests then earn more, as they would in production.
async fn beside_other_requests<T>(store: &PayloadStore, work: impl Future<Output = T>) -> T {
    let others = async {
        loop {
            warm_up(store).await;
        }
    };
    tokio::select! { output = work => output, never = others => never }
}

#[tokio::test]
async fn a_late_put_or_get_is_sent_again() {
    deadline(async {
        for method in ["PUT", "GET"] {
            let mock = MockS3::start(once(move |it| it.method == method && it.path.contains("late"), NEVER)).await;
            let store = patient(&mock).build().unwrap();
            warm_up(&store).await;
            let round_trip = async { store.fetch(&store.offload("late", vec![7]).await?).await };
            assert_eq!(beside_other_requests(&store, round_trip).await.unwrap(), [7][..]);
        }
    })
    .await;
}

#[tokio::test]
async fn a_request_that_is_sent_before_any_timing_is_known_is_hedged_too() {
    deadline(async {
        let mock = MockS3::start(once(|it| it.method == "GET" && it.path.contains("late"), NEVER)).await;
        let reference = patient(&mock).build().unwrap().offload("late", vec![7]).await.unwrap();
        let new = patient(&mock).build().unwrap();
        let others = async {
            until(async || mock.count("GET") > 0).await;
            beside_other_requests(&new, std::future::pending()).await
        };
        assert_eq!(tokio::select! { it = new.fetch(&reference) => it, never = others => never }.unwrap(), [7][..]);
    })
    .await;
}

#[tokio::test]
async fn it_can_be_turned_off() {
    deadline(async {
        let mock = MockS3::start(once(|request| request.path.contains("late"), Behaviour::Delay(SECOND))).await;
        let store = patient(&mock).hedge(false).build().unwrap();
        warm_up(&store).await;
        store.offload("late", vec![7]).await.unwrap();
        assert_eq!(mock.count("PUT"), 121);
    })
    .await;
}

#[tokio::test]
async fn a_store_that_is_slow_for_everyone_is_not_asked_twice() {
    deadline(async {
        let is_slow = Arc::new(AtomicBool::new(false));
        let slow = is_slow.clone();
        let mock = MockS3::start(move |_| Behaviour::Delay(2 * SECOND * u32::from(slow.load(SeqCst)))).await;
        let store = patient(&mock).build().unwrap();
        warm_up(&store).await;
        // The day's note is written now, and not among the slow requests.
        store.offload("slow", vec![1]).await.unwrap();
        let before = mock.count("PUT");
        is_slow.store(true, SeqCst);
        for _ in 0..2 {
            try_join_all((0..32).map(|_| store.offload("slow", vec![1]))).await.unwrap();
        }
        assert!(mock.count("PUT") - before <= 64 + 2, "{} requests", mock.count("PUT") - before);
    })
    .await;
}

#[tokio::test]
async fn a_part_is_hedged_under_its_own_number_unless_a_late_copy_would_change_its_etag() {
    deadline(async {
        let upload = async |has_random_etags: bool, lateness| {
            let mock = MockS3::start(once(|it| it.path.contains("late") && it.is_part(12), lateness)).await;
            mock.state.lock().has_random_etags = has_random_etags;
            let (store, bytes) = (patient(&mock).build().unwrap(), payload(0, 61 * MIB));
            warm_up(&store).await;
            store.offload("first", bytes.clone()).await.unwrap();
            let reference = beside_other_requests(&store, store.offload("late", bytes.clone())).await.unwrap();
            assert!(store.fetch(&reference).await.unwrap() == bytes);
            mock.state.lock().requests.iter().filter(|it| it.path.contains("late") && it.is_part(12)).count()
        };
        assert_eq!(join_all([upload(false, NEVER), upload(true, Behaviour::Delay(8 * SECOND))]).await, [2, 1]);
    })
    .await;
}

/// A proxy can pass a request's headers on, and then lose the rest because the client has given up.
#[tokio::test]
#[ignore = "needs S3"]
async fn an_abandoned_put_that_lands_late_without_its_body_leaves_the_object_whole() {
    deadline(async {
        let (proxy, s3) = (TcpListener::bind("127.0.0.1:0").await.unwrap(), "127.0.0.1:8333");
        let store = Place::s3_at(format!("http://{}", proxy.local_addr().unwrap()).leak()).store();
        let hold_the_first_request = async {
            let (mut client, mut head) = (BufReader::new(proxy.accept().await.unwrap().0), String::new());
            while client.read_line(&mut head).await.unwrap() > "\r\n".len() {}
            tokio::spawn(async move {
                while let Ok((mut client, _)) = proxy.accept().await {
                    let mut server = TcpStream::connect(s3).await.unwrap();
                    tokio::spawn(async move { copy_bidirectional(&mut client, &mut server).await });
                }
            });
            head
        };
        let bytes = payload(0, KIB);
        let (reference, head) = tokio::join!(store.offload("videos", bytes.clone()), hold_the_first_request);
        assert!(head.starts_with("PUT "), "{head}");

        let mut late = TcpStream::connect(s3).await.unwrap();
        late.write_all(head.as_bytes()).await.unwrap();
        late.shutdown().await.unwrap();
        late.read_to_end(&mut Vec::new()).await.unwrap();
        assert_eq!(store.fetch(&reference.unwrap()).await.unwrap(), bytes);
    })
    .await;
}
