//! Google's workload identity federation.

use serde_json::{Value, json};

use super::*;

/// The bucket, Google's two token services and an identity provider in one.
async fn google() -> MockS3 {
    let answer = |status, body: Value| Behaviour::Answer(status, "", body.to_string());
    MockS3::start(move |request| {
        let field = |name| request.query.get(name).map_or("", String::as_str);
        let header = |name| request.headers.get(name).map_or("", String::as_str);
        match &*request.path {
            "/identity" if header("metadata") == "True" => answer(200, json!({"id_token": "of-workload"})),
            "/busy" => answer(503, json!({})),
            "/token" if [field("subject_token"), field("audience")] == ["of-workload", "pool"] => {
                answer(200, json!({"access_token": "federated", "expires_in": 3600}))
            }
            "/token" => answer(400, json!({"error": "invalid_grant", "error_description": "The token is stale"})),
            "/robot@project:generateAccessToken" if header("authorization") == "Bearer federated" => {
                answer(200, json!({"accessToken": "impersonated", "expireTime": "2999-01-01T00:00:00Z"}))
            }
            path if path.starts_with("/bucket") => Behaviour::Serve,
            _ => answer(403, json!({"error": {"status": "PERMISSION_DENIED", "message": "Not this account"}})),
        }
    })
    .await
}

fn store(mock: &MockS3, fields: Value) -> kafka_claim_check::Result<PayloadStore> {
    let mut account = json!({
        "type": "external_account",
        "audience": "pool",
        "subject_token_type": "urn:ietf:params:oauth:token-type:jwt",
        "token_url": format!("{}/token", mock.endpoint),
    });
    account.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
    let file = file_with(&account.to_string());
    let builder = PayloadStore::builder("gs://bucket/prefix").option("base_url", &mock.endpoint).retry_for(SECOND);
    builder.option("application_credentials", file.path().to_str().unwrap()).build()
}

fn file_with(text: &str) -> tempfile::NamedTempFile {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, text).unwrap();
    file
}

#[tokio::test]
async fn an_external_account_exchanges_its_token_once() {
    deadline(async {
        let (mock, token) = (google().await, file_with("of-workload\n"));
        let in_file = json!({"credential_source": {"file": token.path()}});
        let at_url = json!({
            "credential_source": {
                "url": format!("{}/identity", mock.endpoint),
                "headers": {"Metadata": "True"},
                "format": {"type": "json", "subject_token_field_name": "id_token"},
            },
            "service_account_impersonation_url": format!("{}/robot@project:generateAccessToken", mock.endpoint),
        });
        for (fields, bearer) in [(in_file, "Bearer federated"), (at_url, "Bearer impersonated")] {
            let store = store(&mock, fields).unwrap();
            let reference = store.offload("videos", vec![7]).await.unwrap();
            assert_eq!(store.fetch(&reference).await.unwrap(), [7][..]);
            let requests = std::mem::take(&mut mock.state.lock().requests);
            assert_eq!(requests.last().unwrap().headers["authorization"], bearer);
            assert_eq!(requests.iter().filter(|request| request.path == "/token").count(), 1);
        }
    })
    .await;
}

#[tokio::test]
async fn an_external_account_that_cannot_work_names_the_cause() {
    use ErrorKind::{Denied, InvalidInput, Unavailable, Unsupported};

    deadline(async {
        let (mock, token, stale) = (google().await, file_with("of-workload"), file_with(SECRET));
        let url = |path| format!("{}/{path}", mock.endpoint);
        let source = |source| json!({"credential_source": source});
        let with = |name: &str, value: String| json!({"credential_source": {"file": token.path()}, name: value});
        let as_json = json!({"type": "json", "subject_token_field_name": "id_token"});
        let cases = [
            (source(json!({"file": stale.path()})), Denied, "invalid_grant: The token is stale"),
            (source(json!({"file": "/nowhere"})), Denied, "/nowhere"),
            (source(json!({"file": stale.path(), "format": as_json})), Denied, "id_token"),
            (source(json!({"executable": {"command": "/bin/false"}})), Unsupported, "`file` or a `url`"),
            (source(json!({"environment_id": "aws1", "url": url("latest")})), Unsupported, "`file` or a `url`"),
            (source(json!({"url": url("identity"), "headers": SECRET})), InvalidInput, "line 1"),
            (json!({}), InvalidInput, "credential_source"),
            (with("service_account_impersonation_url", url("other")), Denied, "Not this account"),
            (with("token_url", url("busy")), Unavailable, "503"),
            (with("token_url", "no url".into()), InvalidInput, "token_url"),
        ];
        for (fields, kind, cause) in cases {
            let error = async { store(&mock, fields)?.offload("videos", vec![7]).await }.await.unwrap_err();
            let shown = format!("{error:?}");
            assert!(error.kind() == kind && shown.contains(cause) && !shown.contains(SECRET), "{cause}: {shown}");
        }

        let store = store(&mock, source(json!({"file": token.path()}))).unwrap();
        let error = store.link(&store.offload("videos", vec![7]).await.unwrap(), SECOND).await.unwrap_err();
        assert!(error.kind() == Unsupported && error.to_string().contains("service account"), "{error:?}");
    })
    .await;
}

#[tokio::test]
async fn an_erasure_warns_unless_the_bucket_is_known_to_keep_nothing() {
    deadline(async {
        let soft_delete = |seconds| json!({"softDeletePolicy": {"retentionDurationSeconds": seconds}});
        for (status, bucket, may_keep) in [
            (200, soft_delete("0"), false),
            (200, soft_delete("604800"), true),
            (200, json!({"versioning": {"enabled": true}}), true),
            (403, json!({}), true),
        ] {
            let mock = MockS3::start(move |request| match &*request.path {
                "/storage/v1/b/bucket" => Behaviour::Answer(status, "", bucket.to_string()),
                path if path.ends_with("erased") && request.method == "PUT" => {
                    Behaviour::Answer(200, "x-goog-generation: 1\r\n", String::new())
                }
                _ => Behaviour::Serve,
            })
            .await;
            let builder = PayloadStore::builder("gs://bucket/prefix").option("base_url", &mock.endpoint);
            assert_eq!(
                may_keep_what_is_erased(&builder.option("bearer_token", "token").build().unwrap()).await,
                may_keep
            );
        }
    })
    .await;
}
