//! Which answers are retried, which fail at once, and which are no failure at all.

use futures::future::join_all;
use kafka_claim_check::Cluster;
use kafka_claim_check::cleanup::{Gc, Verify};
use kafka_claim_check::operator::Erase;

use super::*;
use crate::support::mock_s3::once;

fn answer(status: u16, code: &str, message: &str) -> Behaviour {
    Behaviour::Answer(status, "", format!("<Error><Code>{code}</Code><Message>{message}</Message></Error>"))
}

#[tokio::test]
async fn a_part_is_sent_again_after_any_answer_that_can_pass() {
    deadline(async {
        for (status, code) in [(400, "RequestTimeout"), (400, "KMS.ThrottlingException"), (409, "OperationAborted")] {
            let mock = MockS3::start(once(|request| request.is_part(2), Behaviour::Refuse(status, code))).await;
            let (store, bytes) = (mock.builder().build().unwrap(), payload(0, 17 * MIB));
            let reference = store.offload("videos", bytes.clone()).await.unwrap();
            assert!(store.fetch(&reference).await.unwrap() == bytes);
        }
    })
    .await;
}

#[tokio::test]
async fn what_cannot_pass_fails_at_once_with_the_stores_code_and_message() {
    const LOCK: &str =
        "Content-MD5 OR x-amz-checksum- HTTP header is required for Put Object requests with Object Lock";
    deadline(async {
        let cases: [(fn() -> _, &[_]); 4] = [
            (
                || Behaviour::Answer(301, "x-amz-bucket-region: eu-west-1\r\n", String::new()),
                &["eu-west-1", "AWS_REGION"],
            ),
            (|| answer(501, "NotImplemented", "No such feature"), &["501 NotImplemented: No such feature"]),
            (|| answer(405, "MethodNotAllowed", "Not here"), &["405 MethodNotAllowed: Not here"]),
            (|| answer(400, "InvalidRequest", LOCK), &["InvalidRequest", LOCK, "aws_checksum_algorithm"]),
        ];
        for (behaviour, words) in cases {
            let mock = MockS3::start(move |_| behaviour()).await;
            let error = mock.builder().retry_for(SECOND).build().unwrap().offload("videos", vec![1]).await.unwrap_err();
            assert!(!error.is_retriable() && words.iter().all(|word| error.to_string().contains(word)), "{error:?}");
            assert_eq!(mock.count("PUT"), 1);
        }
    })
    .await;
}

#[tokio::test]
async fn an_upload_whose_last_answer_is_lost_succeeds() {
    deadline(async {
        let completes = |request: &Request| request.method == "POST" && request.query.contains_key("uploadId");
        let mock = MockS3::start(once(completes, Behaviour::LoseAnswer)).await;
        let (store, bytes) = (mock.builder().build().unwrap(), payload(0, 9 * MIB));
        let reference = store.offload("videos", bytes.clone()).await.unwrap();
        assert!(store.fetch(&reference).await.unwrap() == bytes);

        let mock = MockS3::start(once(completes, answer(200, "InvalidPart", "A part is missing"))).await;
        let error = mock.builder().build().unwrap().offload("videos", bytes).await.unwrap_err();
        assert!(error.to_string().contains("InvalidPart"), "{error}");
    })
    .await;
}

/// A topic with one live payload and one orphan, and a `gc` that is to delete the orphan.
async fn with_garbage(
    mock: &MockS3,
    name: &str,
) -> (Topic, PayloadStore, impl AsyncFn() -> kafka_claim_check::Result<u64>) {
    let topic = Topic::embedded(1);
    let (named, store) = (topic.sibling(name.into()).await, mock.builder().retry_for(SECOND).build().unwrap());
    named.fill(&store, 0, [9 * MIB]).await;
    let orphan = crate::cleanup::name(&named, Duration::from_secs(9 * 24 * 60 * 60));
    mock.state.lock().objects.insert(format!("/bucket/prefix/{orphan}"), vec![1]);
    let (cluster, collected) = (Cluster::connect(&topic.config(&[])).await.unwrap(), store.clone());
    let gc = Gc::new(name).adopt(true).settle(Duration::ZERO).delete(true);
    (topic, store, async move || Ok(gc.run(&cluster, &collected).await?.garbage.count))
}

#[tokio::test]
async fn a_topic_may_be_named_like_an_error() {
    deadline(async {
        for name in ["InternalError", "SlowDown"] {
            let mock = MockS3::start(|_| Behaviour::Serve).await;
            let (_topic, _, gc) = with_garbage(&mock, name).await;
            assert_eq!(gc().await.unwrap(), 1);
            assert_eq!(mock.count("POST"), 3, "one each to start, to complete and to delete");
        }
    })
    .await;
}

#[tokio::test]
async fn one_denied_key_of_a_bulk_delete_is_a_denial() {
    deadline(async {
        let denied = Arc::new(parking_lot::Mutex::new(String::new()));
        let key = denied.clone();
        let mock = MockS3::start(move |request| {
            let error = format!("<Key>{}</Key><Code>AccessDenied</Code><Message>Under a hold</Message>", key.lock());
            let refusal = Behaviour::Answer(200, "", format!("<DeleteResult><Error>{error}</Error></DeleteResult>"));
            if request.query.contains_key("delete") { refusal } else { Behaviour::Serve }
        })
        .await;
        let (_topic, _, gc) = with_garbage(&mock, "videos").await;
        let orphan = mock.state.lock().objects.iter().find(|(_, bytes)| **bytes == [1]).unwrap().0.clone();
        *denied.lock() = orphan.replace("/bucket/", "");
        let error = gc().await.unwrap_err();
        assert!(
            error.kind() == ErrorKind::Denied && error.to_string().contains("AccessDenied: Under a hold"),
            "{error:?}"
        );
    })
    .await;
}

#[tokio::test]
async fn a_denied_key_may_hold_a_space() {
    deadline(async {
        let (denied, topic) = (Arc::new(parking_lot::Mutex::new(String::new())), Topic::embedded(1));
        let key = denied.clone();
        let mock = MockS3::start(move |request| {
            let error = format!("<Key>{}</Key><Code>AccessDenied</Code><Message>Under a hold</Message>", key.lock());
            let refusal = Behaviour::Answer(200, "", format!("<DeleteResult><Error>{error}</Error></DeleteResult>"));
            if request.query.contains_key("delete") { refusal } else { Behaviour::Serve }
        })
        .await;
        let store = PayloadStore::builder("s3://bucket/my payloads").option("endpoint", &mock.endpoint);
        let store = store.option("access_key_id", KEY_ID).option("secret_access_key", SECRET);
        let store = store.retry_for(SECOND).build().unwrap();
        topic.sibling("videos".into()).await.fill(&store, 0, [MIB]).await;
        let object = mock.state.lock().objects.iter().find(|(_, bytes)| bytes.len() == MIB).unwrap().0.clone();
        *denied.lock() = object.replace("/bucket/my%20", "my ");
        let cluster = Cluster::connect(&topic.config(&[])).await.unwrap();
        let error = Erase::at("videos", 0, 0).delete(true).run(&cluster, &store).await.unwrap_err();
        assert!(error.kind() == ErrorKind::Denied && error.to_string().contains("Under a hold"), "{error:?}");
    })
    .await;
}

#[tokio::test]
async fn a_store_without_credentials_signs_no_link() {
    deadline(async {
        let mock = MockS3::start(|_| Behaviour::Serve).await;
        let store = PayloadStore::builder("s3://bucket").option("endpoint", &mock.endpoint).retry_for(SECOND);
        let store = store.option("metadata_endpoint", &mock.endpoint).option("skip_signature", "true").build().unwrap();
        let error = store.link(&store.offload("videos", vec![1]).await.unwrap(), SECOND).await.unwrap_err();
        assert!(error.kind() == ErrorKind::Unsupported && error.to_string().contains("credentials"), "{error:?}");
    })
    .await;
}

#[tokio::test]
async fn verify_reports_an_object_in_an_archive_class() {
    deadline(async {
        let mock = MockS3::start(|request| match (&*request.method, request.path.contains("probe")) {
            ("HEAD", _) => Behaviour::Answer(200, "x-amz-storage-class: GLACIER\r\n", "x".repeat(9 * MIB)),
            ("GET", false) if request.query.is_empty() => answer(403, "InvalidObjectState", "Not in this class"),
            _ => Behaviour::Serve,
        })
        .await;
        let (topic, store, _) = with_garbage(&mock, "videos").await;
        let cluster = Cluster::connect(&topic.config(&[])).await.unwrap();
        for deep in [false, true] {
            let faults = Verify::new("videos").deep(deep).run(&cluster, &store).await.unwrap().faults;
            assert!(faults.len() == 1 && faults[0].error.to_string().contains("archive class"), "{faults:?}");
        }
    })
    .await;
}

/// The clock is tokio's, which jumps ahead whenever everything waits.
#[tokio::test]
async fn sends_to_a_store_that_never_answers_all_fail_in_bounded_time() {
    let (silent, topic) = (std::net::TcpListener::bind("127.0.0.1:0").unwrap(), Topic::embedded(1));
    let store =
        PayloadStore::builder("s3://bucket").option("endpoint", format!("http://{}", silent.local_addr().unwrap()));
    let store =
        store.option("access_key_id", KEY_ID).option("secret_access_key", SECRET).option("connect_timeout", "1h");
    let producer = topic.producer(&store.build().unwrap(), &[]).build().unwrap();
    tokio::time::pause();
    let sends = join_all((0..64).map(|_| producer.send_payload(topic.envelope(), payload(0, 2 * MIB), Never)));
    let results = tokio::time::timeout(2 * 30 * SECOND + 21 * SECOND, sends).await.expect("some are still waiting");
    assert!(results.iter().all(|result| result.as_ref().is_err_and(|error| error.kind() == ErrorKind::Unavailable)));
}
