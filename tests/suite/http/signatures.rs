//! Outages that last longer than a signature.

use futures::future::join_all;
use kafka_claim_check::Cluster;
use kafka_claim_check::cleanup::Gc;
use parking_lot::Mutex;

use super::*;

/// The mock counts attempts instead of minutes. A signature expires after this many, just before the outage ends.
const ATTEMPTS: usize = 13;

async fn outage(is_affected: fn(&Request) -> bool) -> (MockS3, PayloadStore) {
    let signatures = Mutex::new(Vec::new());
    let mock = MockS3::start(move |request| {
        if !is_affected(request) {
            return Behaviour::Serve;
        }
        let (mut signatures, signature) = (signatures.lock(), &request.headers["authorization"]);
        signatures.push(signature.clone());
        match signatures.iter().filter(|earlier| *earlier == signature).count() {
            uses if uses > ATTEMPTS => Behaviour::Refuse(403, "RequestTimeTooSkewed"),
            _ if signatures.len() <= ATTEMPTS => Behaviour::Refuse(503, "ServiceUnavailable"),
            _ => Behaviour::Serve,
        }
    })
    .await;
    let store = mock.builder().part_size(5 * MIB).retry_for(3600 * SECOND).hedge(false).build().unwrap();
    (mock, store)
}

#[tokio::test]
async fn each_request_of_a_transfer_is_signed_again_during_a_long_outage() {
    deadline(async {
        let requests: [fn(&Request) -> bool; 5] = [
            |request| request.method == "PUT" && request.query.is_empty(),
            |request| request.query.contains_key("uploads"),
            |request| request.is_part(1),
            |request| request.method == "POST" && request.query.contains_key("uploadId"),
            |request| request.method == "GET",
        ];
        let transfers = requests.map(async |is_affected| {
            let (mock, store) = outage(is_affected).await;
            for bytes in [payload(0, 1), payload(0, 6 * MIB)] {
                let reference = store.offload("videos", bytes.clone()).await.unwrap();
                assert!(store.fetch(&reference).await.unwrap() == bytes);
            }
            assert!(mock.state.lock().requests.iter().filter(|request| is_affected(request)).count() > ATTEMPTS);
        });
        join_all(transfers).await;
    })
    .await;
}

#[tokio::test]
async fn a_listing_is_signed_again_during_a_long_outage() {
    deadline(async {
        let (_mock, store) = outage(|request| request.query.contains_key("list-type")).await;
        let topic = Topic::embedded(1);
        let named = topic.sibling("videos".into()).await;
        named.fill(&store, 0, [MIB]).await;
        let cluster = Cluster::connect(&topic.config(&[])).await.unwrap();
        Gc::new("videos").no_copies(true).settle(Duration::ZERO).run(&cluster, &store).await.unwrap();
    })
    .await;
}

#[tokio::test]
async fn a_long_retry_time_still_ends_at_a_refusal_and_aborts_the_upload() {
    deadline(async {
        let refuse = || Behaviour::Refuse(403, "AccessDenied");
        let mock = MockS3::start(move |request| if request.is_part(2) { refuse() } else { Behaviour::Serve }).await;
        let store = mock.builder().retry_for(3600 * SECOND).build().unwrap();
        assert_eq!(store.offload("videos", payload(0, 9 * MIB)).await.unwrap_err().kind(), ErrorKind::Denied);
        crate::support::until(async || mock.state.lock().uploads.is_empty()).await;
    })
    .await;
}
