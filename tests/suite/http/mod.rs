//! The cloud stores at the level of HTTP: slow transfers, refusals and credentials.

mod aws_files;
#[cfg(feature = "azure")]
mod azure;
mod credentials;
#[cfg(feature = "gcs")]
mod google;
mod hedging;
mod proxies;
mod ranges;
mod refusals;
mod signatures;

use std::sync::Arc;
use std::time::Duration;

use kafka_claim_check::{ErrorKind, PayloadStore, PayloadStoreBuilder};
use object_store::aws::AmazonS3Builder;
use rdkafka::util::Timeout::Never;

use crate::support::kafka::{Topic, WAIT};
use crate::support::mock_s3::{Behaviour, KEY_ID, MockS3, Request, SECRET};
use crate::support::{KIB, MIB, deadline, is_child, output_of, payload, this_test_again};

const SECOND: Duration = Duration::from_secs(1);

fn on_get(behaviour: fn() -> Behaviour) -> impl Fn(&Request) -> Behaviour {
    move |request| if request.method == "GET" { behaviour() } else { Behaviour::Serve }
}

#[cfg(any(feature = "azure", feature = "gcs"))]
async fn may_keep_what_is_erased(store: &PayloadStore) -> bool {
    let topic = Topic::embedded(1);
    topic.fill(store, 0, [200]).await;
    let cluster = kafka_claim_check::Cluster::connect(&topic.config(&[])).await.unwrap();
    let erase = kafka_claim_check::operator::Erase::at(&topic.name, 0, 0).delete(true);
    erase.run(&cluster, store).await.unwrap().is_versioned
}

fn impatient(mock: &MockS3) -> PayloadStoreBuilder {
    mock.builder().option("timeout", "2s").retry_for(SECOND).stall_timeout(2 * SECOND).part_size(5 * MIB)
}

#[tokio::test]
async fn a_slow_and_steady_download_outlasts_every_timeout() {
    deadline(async {
        let mock = MockS3::start(on_get(|| Behaviour::Trickle(SECOND / 10))).await;
        let (store, bytes) = (impatient(&mock).build().unwrap(), payload(0, 800 * KIB));
        let reference = store.offload("videos", bytes.clone()).await.unwrap();
        assert!(store.fetch(&reference).await.unwrap() == bytes);
        assert!(
            mock.state.lock().requests.iter().any(|request| request.headers.contains_key("range")),
            "it never had to resume"
        );
    })
    .await;
}

#[tokio::test]
async fn a_download_asks_for_each_byte_once() {
    deadline(async {
        let mock = MockS3::start(|_| Behaviour::Serve).await;
        let (store, bytes) = (mock.builder().part_size(5 * MIB).build().unwrap(), payload(0, 6 * MIB));
        let reference = store.offload("videos", bytes.clone()).await.unwrap();
        assert!(store.fetch(&reference).await.unwrap() == bytes);

        let state = mock.state.lock();
        let gets = state.requests.iter().filter(|request| request.method == "GET");
        let mut ranges: Vec<_> = gets.map(|request| request.headers.get("range").map_or("all", |it| it)).collect();
        ranges.sort_unstable();
        assert_eq!(ranges, ["bytes=0-5242879", "bytes=5242880-6291455"]);
    })
    .await;
}

#[tokio::test]
async fn a_large_object_that_was_cut_short_is_corrupt() {
    deadline(async {
        let mock = MockS3::start(|_| Behaviour::Serve).await;
        let store = mock.builder().part_size(5 * MIB).build().unwrap();
        let reference = store.offload("videos", payload(0, 6 * MIB)).await.unwrap();
        for (size, cause) in [(5 * MIB, "5242880 bytes instead"), (1, "1 bytes instead"), (0, "is shorter than")] {
            mock.state.lock().objects.values_mut().for_each(|object| object.truncate(size));
            let error = store.fetch(&reference).await.unwrap_err();
            assert!(error.kind() == ErrorKind::Corrupt && error.to_string().contains(cause), "{error}");
        }
    })
    .await;
}

#[tokio::test]
async fn a_body_that_stops_half_way_is_an_error_to_retry() {
    deadline(async {
        let mock = MockS3::start(on_get(|| Behaviour::StallAt(400 * KIB))).await;
        let store = mock.builder().retry_for(SECOND / 2).stall_timeout(SECOND / 2).build().unwrap();
        let reference = store.offload("videos", payload(0, 800 * KIB)).await.unwrap();
        assert_eq!(store.fetch(&reference).await.unwrap_err().kind(), ErrorKind::Unavailable);
    })
    .await;
}

#[tokio::test]
async fn an_upload_slower_than_the_request_timeout_goes_in_bounded_parts() {
    deadline(async {
        let mock =
            MockS3::start(
                |request| if request.method == "PUT" { Behaviour::Delay(SECOND * 2 / 3) } else { Behaviour::Serve },
            )
            .await;
        let (store, bytes) = (impatient(&mock).parts_in_flight(2).build().unwrap(), payload(0, 40 * MIB));
        let reference = store.offload("videos", bytes.clone()).await.unwrap();
        assert_eq!(mock.state.lock().most_at_once, 2);
        assert!(store.fetch(&reference).await.unwrap() == bytes);
    })
    .await;
}

#[tokio::test]
async fn a_part_that_keeps_failing_or_stalls_aborts_the_upload() {
    deadline(async {
        for fault in [|| Behaviour::Refuse(500, "InternalError"), || Behaviour::Delay(WAIT * 100)] {
            let is_third = |request: &Request| request.query.get("partNumber").is_some_and(|number| number == "3");
            let mock = MockS3::start(move |request| if is_third(request) { fault() } else { Behaviour::Serve }).await;
            let store = mock.builder().retry_for(SECOND).stall_timeout(SECOND / 2).build().unwrap();
            let topic = Topic::embedded(1);
            let producer = topic.producer(&store, &[]).build().unwrap();
            let error = producer.send_payload(topic.envelope(), payload(0, 30 * MIB), Never).await.unwrap_err();
            assert_eq!((error.kind(), error.may_have_been_sent()), (ErrorKind::Unavailable, false));
            producer.flush(WAIT).await.unwrap();
            assert_eq!(topic.sizes().await, []);
            let state = mock.state.lock();
            assert!(state.objects.is_empty() && state.uploads.is_empty());
        }
    })
    .await;
}

#[tokio::test]
async fn each_refusal_has_its_kind_and_echoes_no_secret() {
    deadline(async {
        let cases = [
            (403, "SignatureDoesNotMatch", ErrorKind::Denied),
            (400, "ExpiredToken", ErrorKind::Denied),
            (503, "SlowDown", ErrorKind::Unavailable),
            (404, "NoSuchKey", ErrorKind::Missing),
            (404, "NoSuchBucket", ErrorKind::InvalidInput),
        ];
        for (status, code, kind) in cases {
            let mock =
                MockS3::start(
                    move |request| {
                        if request.method == "PUT" { Behaviour::Serve } else { Behaviour::Refuse(status, code) }
                    },
                )
                .await;
            let builder = mock.builder().option("token", "session-token").retry_for(SECOND / 10);
            let shown = format!("{builder:?}");
            let store = builder.build().unwrap();
            let reference = store.offload("videos", vec![1]).await.unwrap();
            let error = store.fetch(&reference).await.unwrap_err();
            assert_eq!((error.kind(), store.check().await.unwrap_err().kind()), (kind, kind), "{error}");
            assert_eq!(store.check_read_only().await.is_ok(), kind == ErrorKind::Missing);
            let shown = format!("{shown} {error:?} {store:?} {reference:?}");
            assert!([KEY_ID, SECRET, "session-token"].iter().all(|secret| !shown.contains(secret)), "{shown}");
        }
    })
    .await;
}

#[tokio::test]
async fn keys_come_from_the_environment_and_a_misspelt_option_is_reported() {
    deadline(async {
        if is_child() {
            PayloadStore::from_url("s3://bucket/prefix").unwrap().offload("videos", vec![1]).await.unwrap();
            return;
        }
        let mock = MockS3::start(|_| Behaviour::Serve).await;
        // As a file saved on Windows would set them. Were the keys ignored, the fallback too would reach the mock.
        let variables = [
            ("AWS_ACCESS_KEY_ID", "from-environment\r"),
            ("AWS_SECRET_ACCESS_KEY", SECRET),
            ("AWS_ENDPOINT", &mock.endpoint),
            ("AWS_METADATA_ENDPOINT", &mock.endpoint),
        ];
        output_of(this_test_again(&[]).env_clear().env("CLAIM_CHECK_TEST_CHILD", "1").envs(variables)).await;
        assert!(mock.state.lock().requests[0].headers["authorization"].contains("Credential=from-environment/"));

        for (name, value) in [("acess_key_id", SECRET), ("endpoint", "localhost:9000"), ("access_key_id", "two\nlines")]
        {
            let error = mock.builder().option(name, value).build().unwrap_err();
            assert!(error.to_string().contains(name) && !format!("{error:?}").contains(value), "{error:?}");
        }
    })
    .await;
}

#[tokio::test]
async fn a_ready_made_client_keeps_its_encryption_and_prefix() {
    deadline(async {
        let mock = MockS3::start(|request| {
            let starts_object =
                request.query.contains_key("uploads") || (request.method == "PUT" && request.query.is_empty());
            let is_encrypted = request.headers.contains_key("x-amz-server-side-encryption");
            if starts_object && !is_encrypted { Behaviour::Refuse(403, "AccessDenied") } else { Behaviour::Serve }
        })
        .await;
        assert_eq!(mock.builder().build().unwrap().check().await.unwrap_err().kind(), ErrorKind::Denied);

        let client =
            AmazonS3Builder::new().with_bucket_name("bucket").with_endpoint(&mock.endpoint).with_allow_http(true);
        let client = client
            .with_access_key_id(KEY_ID)
            .with_secret_access_key(SECRET)
            .with_sse_kms_encryption("key")
            .build()
            .unwrap();
        let prefixed = Arc::new(object_store::prefix::PrefixStore::new(client.clone(), "team"));
        for store in [
            PayloadStore::new(Arc::new(client), "s3://bucket/team").unwrap(),
            PayloadStore::builder("s3://bucket").object_store(prefixed).known_as("s3://bucket/team").build().unwrap(),
        ] {
            for size in [MIB, 9 * MIB] {
                let reference = store.offload("videos", payload(0, size)).await.unwrap();
                let path = reference.uri().strip_prefix("s3:/").unwrap();
                assert!(path.starts_with("/bucket/team/videos/") && mock.state.lock().objects[path].len() == size);
            }
        }
    })
    .await;
}
