//! Where the keys, the region and the endpoint come from. The environment is global, so each case has a process.

use super::*;

const CREDENTIALS: &str = "[default]\r\naws_access_key_id = of-default\r\naws_secret_access_key = s\r\n\r\n\
    [team]\r\naws_access_key_id = of-team\r\naws_secret_access_key = s\r\n";
const CONFIG: &str = r#"[profile team]
region = eu-west-1
[profile vault]
credential_process = echo '{"Version":1,"AccessKeyId":"of-process","SecretAccessKey":"s"}'
[profile single]
sso_start_url = https://sso.invalid/start
sso_region = us-east-1
sso_account_id = 1
sso_role_name = reader
"#;
const NO_PROFILES: [(&str, &str); 2] = [("AWS_SHARED_CREDENTIALS_FILE", "/dev/null"), ("AWS_CONFIG_FILE", "/dev/null")];

/// S3, the SSO portal, a container's agent and the instance's metadata in one.
async fn aws(has_instance_role: bool) -> MockS3 {
    let ok = |body: &str| Behaviour::Answer(200, "", body.into());
    MockS3::start(move |request| match &*request.path {
        "/federation/credentials" => {
            ok(r#"{"roleCredentials":{"accessKeyId":"of-sso","secretAccessKey":"s","sessionToken":"t","expiration":9999999999999}}"#)
        }
        "/container" => match request.headers.get("authorization").map_or("nobody", String::as_str) {
            "wrong" => Behaviour::Refuse(403, "AccessDenied"),
            token => ok(&format!(
                r#"{{"AccessKeyId":"for-{token}","SecretAccessKey":"s","Token":"t","Expiration":"2999-01-01T00:00:00Z"}}"#
            )),
        },
        path if !path.starts_with("/latest") => Behaviour::Serve,
        _ if !has_instance_role => Behaviour::Refuse(404, "NotFound"),
        "/latest/meta-data/iam/security-credentials/role" => {
            ok(r#"{"AccessKeyId":"of-instance","SecretAccessKey":"s","Token":"t","Expiration":"2999-01-01T00:00:00Z"}"#)
        }
        _ => ok("role"),
    })
    .await
}

/// In the child: stores one object, with the options that the parent gave.
pub(super) async fn offload() {
    let options = std::env::vars().filter_map(|(name, value)| Some((name.strip_prefix("OPTION_")?.to_owned(), value)));
    let builder = PayloadStore::builder("s3://bucket/prefix").retry_for(SECOND);
    let store = options.fold(builder, |builder, (name, value)| builder.option(name, value)).build();
    println!("{:?}", async { store?.offload("videos", vec![1]).await }.await);
}

/// The request that stored the object, or what the child printed instead.
async fn upload_with(mock: &MockS3, variables: &[(&str, &str)]) -> Result<Request, String> {
    let home = tempfile::tempdir().unwrap();
    let (aws, cache) = (home.path().join(".aws"), home.path().join(".aws/sso/cache"));
    std::fs::create_dir_all(&cache).unwrap();
    std::fs::write(aws.join("credentials"), CREDENTIALS).unwrap();
    std::fs::write(aws.join("config"), CONFIG).unwrap();
    // As `aws sso login` leaves it, under the SHA-1 of the start URL.
    let token = r#"{"accessToken":"signed-in","expiresAt":"2999-01-01T00:00:00Z"}"#;
    std::fs::write(cache.join("24259bbb4f9566835fa614515705228e45bf6f67.json"), token).unwrap();

    let mut child = this_test_again(&[]);
    child.env_clear().env("CLAIM_CHECK_TEST_CHILD", "1").env("HOME", home.path()).env("PATH", "/usr/bin:/bin");
    for name in ["AWS_ENDPOINT_URL", "AWS_METADATA_ENDPOINT", "AWS_EC2_METADATA_SERVICE_ENDPOINT"] {
        child.env(name, &mock.endpoint);
    }
    let printed = String::from_utf8(output_of(child.envs(variables.iter().copied())).await).unwrap();
    let requests = std::mem::take(&mut mock.state.lock().requests);
    requests.into_iter().find(|request| request.path.starts_with("/bucket")).ok_or(printed)
}

#[tokio::test]
async fn profiles_are_read_and_the_older_sources_keep_their_place() {
    deadline(async {
        if is_child() {
            return offload().await;
        }
        let (laptop, instance) = (aws(false).await, aws(true).await);
        let keys = [("AWS_PROFILE", "team"), ("AWS_ACCESS_KEY_ID", "of-environment"), ("AWS_SECRET_ACCESS_KEY", "s")];
        let cases: [(&MockS3, &[_], _, _); 7] = [
            (&instance, &[("AWS_PROFILE", "team")], "of-team", "eu-west-1"),
            (&instance, &[("AWS_PROFILE", " team\r"), ("AWS_REGION", "sa-east-1")], "of-team", "sa-east-1"),
            (&instance, &[("AWS_PROFILE", "vault")], "of-process", "us-east-1"),
            (&instance, &[("AWS_PROFILE", "single")], "of-sso", "us-east-1"),
            (&instance, &keys, "of-environment", "eu-west-1"),
            (&instance, &[], "of-instance", "us-east-1"),
            (&laptop, &[], "of-default", "us-east-1"),
        ];
        for (mock, variables, key, region) in cases {
            let signed = upload_with(mock, variables).await.unwrap().headers.remove("authorization").unwrap();
            assert!(signed.contains(&format!("={key}/")) && signed.contains(region), "{variables:?}: {signed}");
        }
        let printed = upload_with(&instance, &[("AWS_PROFILE", "misspelt")]).await.unwrap_err();
        assert!(printed.contains("InvalidInput") && printed.contains("misspelt"), "{printed}");
    })
    .await;
}

#[tokio::test]
async fn an_option_beats_every_variable_that_makes_the_same_choice() {
    deadline(async {
        if is_child() {
            return offload().await;
        }
        let (meant, other) = (aws(false).await, aws(false).await);
        let variables = [
            ("OPTION_endpoint", &*meant.endpoint),
            ("AWS_ENDPOINT_URL_S3", &other.endpoint),
            ("OPTION_access_key_id", "of-option"),
            ("OPTION_secret_access_key", "s"),
            ("AWS_SESSION_TOKEN", "of-someone-else"),
            ("AWS_SKIP_SIGNATURE", "true"),
            ("OPTION_default_region", "eu-north-1"),
            ("AWS_REGION", "sa-east-1"),
        ];
        let headers = upload_with(&meant, &variables).await.unwrap().headers;
        assert!(headers["authorization"].contains("=of-option/") && headers["authorization"].contains("eu-north-1"));
        assert!(!headers.contains_key("x-amz-security-token") && other.count("PUT") == 0);
    })
    .await;
}

#[tokio::test]
async fn an_instance_without_a_role_is_not_taken_for_a_missing_object() {
    deadline(async {
        if is_child() {
            return offload().await;
        }
        let token = || Behaviour::Answer(200, "", "token".into());
        let mock =
            MockS3::start(move |it| if it.method == "PUT" { token() } else { Behaviour::Answer(404, "", "".into()) });
        let printed = upload_with(&mock.await, &NO_PROFILES).await.unwrap_err();
        assert!(printed.contains("Denied") && printed.contains("no credentials"), "{printed}");
    })
    .await;
}

#[tokio::test]
async fn a_containers_full_uri_needs_no_token_file() {
    deadline(async {
        if is_child() {
            return offload().await;
        }
        let mock = aws(true).await;
        let uri = format!("{}/container", mock.endpoint);
        let (agent, token) = (("AWS_CONTAINER_CREDENTIALS_FULL_URI", &*uri), "AWS_CONTAINER_AUTHORIZATION_TOKEN");
        let cases: [(&[_], _); 2] = [(&[agent], "=for-nobody/"), (&[agent, (token, "task")], "=for-task/")];
        for (variables, key) in cases {
            let signed = upload_with(&mock, variables).await.unwrap().headers.remove("authorization").unwrap();
            assert!(signed.contains(key), "{signed}");
        }
        let cases: [(&[_], _); 3] = [
            (&[agent, (token, "wrong")], ["Denied", "AWS_CONTAINER_CREDENTIALS_FULL_URI"]),
            (&[agent, ("AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE", "/nowhere")], ["Denied", "/nowhere"]),
            (&[("OPTION_container_credentials_full_uri", &uri)], ["InvalidInput", "token_file"]),
        ];
        for (variables, words) in cases {
            let printed = upload_with(&mock, variables).await.unwrap_err();
            assert!(words.iter().all(|word| printed.contains(word)), "{printed}");
        }
    })
    .await;
}

#[tokio::test]
async fn metadata_that_is_disabled_is_not_asked() {
    deadline(async {
        if is_child() {
            return offload().await;
        }
        let (mock, metadata) = (aws(true).await, aws(true).await);
        let disabled = [
            ("AWS_EC2_METADATA_DISABLED", "True"),
            ("AWS_METADATA_ENDPOINT", &*metadata.endpoint),
            ("AWS_EC2_METADATA_SERVICE_ENDPOINT", &metadata.endpoint),
        ];
        assert!(upload_with(&mock, &disabled).await.unwrap().headers["authorization"].contains("=of-default/"));
        let printed = upload_with(&mock, &[&disabled[..], &NO_PROFILES].concat()).await.unwrap_err();
        assert!(printed.contains("Denied") && printed.contains("AWS_EC2_METADATA_DISABLED"), "{printed}");
        assert!(metadata.state.lock().requests.is_empty());
    })
    .await;
}

#[test]
fn a_file_url_without_a_slash_is_refused() {
    for url in ["file:data/payloads", "FILE:./payloads", "file:"] {
        for builder in [PayloadStore::builder(url), PayloadStore::builder("/mnt/nas").known_as(url)] {
            let error = builder.build().unwrap_err();
            assert!(error.kind() == ErrorKind::InvalidInput && error.to_string().contains("file:///"), "{error}");
        }
    }
    assert_eq!(PayloadStore::from_url("file:/data/payloads").unwrap().base_url(), "file:///data/payloads");
}

#[cfg(feature = "azure")]
#[test]
fn azures_switch_for_fabric_is_not_taken_for_a_url() {
    let builder = PayloadStore::builder("az://container").option("use_emulator", "true");
    assert!(builder.option("AZURE_USE_FABRIC_ENDPOINT", "false").build().is_ok());
}

#[tokio::test]
async fn a_mistyped_address_works_or_names_its_cause() {
    deadline(async {
        let mock = MockS3::start(|_| Behaviour::Serve).await;
        let build = |url: &str| {
            let builder = PayloadStore::builder(url).option("endpoint", &mock.endpoint);
            builder.option("access_key_id", KEY_ID).option("secret_access_key", SECRET).build()
        };
        let mut cases = vec![
            ("s3//bucket/x", "`://` must follow"),
            ("S3;//bucket/x", "`://` must follow"),
            ("s3://bucket:9000/x", "`endpoint`"),
            ("abfss://container@account.dfs.core.windows.net/x", "az://CONTAINER"),
        ];
        cases.extend(cfg!(feature = "hdfs").then_some(("hdfs://namenode.invalid/x", "hdfs://namenode.invalid:8020")));
        for (url, cause) in cases {
            let error = build(url).unwrap_err();
            assert!(error.to_string().contains(cause), "{url}: {error}");
        }

        let store = build("s3a://bucket/x").unwrap();
        let stored = store.offload("videos", vec![7]).await.unwrap().to_json();
        let with_port = stored.replace("s3://bucket/", "s3://bucket:9000/");
        assert_ne!(stored, with_port);
        assert_eq!(
            store.fetch(&kafka_claim_check::Reference::parse(with_port.as_bytes()).unwrap()).await.unwrap(),
            [7][..]
        );
    })
    .await;
}
