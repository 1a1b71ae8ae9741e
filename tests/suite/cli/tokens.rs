//! Credentials that expire while a command runs.

use std::fs;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use serde_json::json;

use super::properties::{round_trip, secured};
use super::{Shell, finish};
use crate::support::kafka::Topic;
use crate::support::mock_s3::{Behaviour, MockS3};
use crate::support::{deadline, until};

/// A shell whose tokens last a few seconds, and the provider. `subject` gets the number of each token.
async fn with_brief_tokens(subject: fn(usize) -> &'static str) -> (Shell, MockS3) {
    let issued = AtomicUsize::default();
    let provider = MockS3::start(move |_| {
        let number = issued.fetch_add(1, Ordering::Relaxed);
        // A command gives up if its first sign-in fails, so that token must outlast a busy machine.
        let seconds = if number == 0 { 8 } else { 3 };
        let expiry = UNIX_EPOCH.elapsed().unwrap().as_secs_f64() + f64::from(seconds);
        let claims = json!({ "sub": subject(number), "iat": 1, "exp": expiry }).to_string();
        let token = [r#"{"alg":"none"}"#, &claims, ""].map(|part| BASE64_URL_SAFE_NO_PAD.encode(part)).join(".");
        Behaviour::Answer(200, "", json!({ "access_token": token, "expires_in": seconds }).to_string())
    })
    .await;
    let shell = secured().await;
    let common = "bootstrap.servers=127.0.0.1:9094\nsecurity.protocol=SASL_SSL\nssl.ca.location=ca.pem\n";
    round_trip(&shell, &format!("{common}sasl.mechanism=PLAIN\nsasl.username=admin\nsasl.password=admin-secret")).await;
    let properties = format!(
        "{common}sasl.mechanism=OAUTHBEARER\nsasl.oauthbearer.token.endpoint.url={}\n\
         sasl.oauthbearer.client.id=ops\nsasl.oauthbearer.client.secret=secret",
        provider.endpoint
    );
    fs::write(shell.path("client.properties"), properties).unwrap();
    (shell, provider)
}

#[tokio::test]
#[ignore = "needs secure-kafka"]
async fn gc_goes_on_after_its_token_has_expired_during_the_wait() {
    deadline(async {
        let (shell, _provider) = with_brief_tokens(|_| "admin").await;
        let store = kafka_claim_check::PayloadStore::from_url(shell.path("store").to_str().unwrap()).unwrap();
        store.offload(&shell.kafka[3], vec![7]).await.unwrap();
        // The adoption is written just before the wait. A record that comes later must be read after it.
        let write_during_the_wait = async {
            until(async || shell.path("store").join(&shell.kafka[3]).join("_cluster-id").exists()).await;
            shell.run("produce 0").await.succeeds();
        };
        let gc = shell.run("gc --no-copies --adopt --delete --grace 0s --settle 10s --json");
        let (report, ()) = tokio::join!(gc, write_during_the_wait);
        assert_eq!(report.succeeds().json()[0]["garbage"]["count"], 1);
    })
    .await;
}

#[tokio::test]
#[ignore = "needs secure-kafka"]
async fn a_consumer_outlives_a_token_whose_subject_changes() {
    deadline(async {
        let (shell, provider) = with_brief_tokens(|number| ["admin", "ANONYMOUS"][number / 3 % 2]).await;
        let mut consumer = shell.command(&format!("consume -G {} -c 2", shell.kafka[3])).spawn().unwrap();
        until(async || provider.count("POST") > 12 || consumer.try_wait().unwrap().is_some()).await;
        let password = "-X sasl.mechanism=PLAIN -X sasl.username=admin -X sasl.password=admin-secret";
        fs::write(
            shell.path("client.properties"),
            "bootstrap.servers=127.0.0.1:9094\nsecurity.protocol=SASL_SSL\nssl.ca.location=ca.pem",
        )
        .unwrap();
        shell.run(&format!("produce {password} 0")).await.succeeds();
        assert_eq!(finish(consumer).await.succeeds().stdout.len(), 400);
    })
    .await;
}

#[tokio::test]
async fn every_session_of_a_role_for_msk_has_the_same_name() {
    deadline(async {
        let (sts, shell) = (MockS3::start(|_| Behaviour::Refuse(403, "AccessDenied")).await, Shell::with_options(&[]));
        let role = "arn:aws:iam::1:role/ops";
        let profile = format!("[default]\nrole_arn = {role}\nweb_identity_token_file = token\n");
        for (file, text) in
            [("token", "token"), ("unnamed", &profile), ("named", &format!("{profile}role_session_name = own"))]
        {
            fs::write(shell.path(file), text).unwrap();
        }
        for (variables, name) in [
            (&[("AWS_WEB_IDENTITY_TOKEN_FILE", "token"), ("AWS_ROLE_ARN", role)][..], "claim-check"),
            (&[("AWS_CONFIG_FILE", "unnamed")], "claim-check"),
            (&[("AWS_CONFIG_FILE", "named")], "own"),
        ] {
            let mut command = shell.command(
                "inspect -b 127.0.0.1:1 -t t -X security.protocol=SASL_PLAINTEXT -X sasl.mechanism=AWS_MSK_IAM",
            );
            command
                .env_clear()
                .envs(variables.iter().copied())
                .envs([("AWS_REGION", "eu-west-1"), ("AWS_EC2_METADATA_DISABLED", "true")]);
            command.envs([("AWS_ENDPOINT_URL", &sts.endpoint), ("HTTPS_PROXY", &sts.endpoint)]);
            let _running = command.spawn().unwrap();
            let is_named = |request: &crate::support::mock_s3::Request| {
                request.query.get("RoleSessionName").is_some_and(|it| it == name)
            };
            until(async || sts.count("POST") > 0).await;
            let requests = std::mem::take(&mut sts.state.lock().requests);
            assert!(requests.iter().any(is_named), "{requests:?}");
        }
    })
    .await;
}

#[tokio::test]
async fn a_link_has_the_lifetime_of_the_credentials_that_sign_it() {
    deadline(async {
        let expiry = humantime::format_rfc3339(SystemTime::now() + Duration::from_secs(1_200)).to_string();
        let role = json!({ "AccessKeyId": "id", "SecretAccessKey": "secret", "Token": "token", "Expiration": expiry });
        let mock = MockS3::start(move |request| match &*request.path {
            "/role" => Behaviour::Answer(200, "", role.to_string()),
            _ => Behaviour::Serve,
        });
        let (mock, topic) = (mock.await, Topic::embedded(1));
        topic.fill(&mock.builder().build().unwrap(), 0, [200]).await;
        let (shell, role_url) = (Shell::new(&topic), format!("{}/role", mock.endpoint));
        fs::write(shell.path("token"), "token").unwrap();
        let keys = [("AWS_ACCESS_KEY_ID", "id"), ("AWS_SECRET_ACCESS_KEY", "secret")];
        let (session, container) = (("AWS_SESSION_TOKEN", "token"), ("AWS_CONTAINER_CREDENTIALS_FULL_URI", &*role_url));
        for (variables, lifetime) in [
            (vec![keys[0], keys[1]], Some(3_600..=3_600)),
            (vec![keys[0], keys[1], session], None),
            (vec![keys[0], keys[1], session, ("AWS_CREDENTIAL_EXPIRATION", &expiry)], Some(1_000..=1_200)),
            (vec![container], Some(1_000..=1_200)),
            (vec![container, ("AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE", "token")], Some(1_000..=1_200)),
        ] {
            let mut command = shell.command("link --store s3://bucket/prefix --at 0:0 --json");
            command
                .env_clear()
                .envs(variables)
                .envs([("AWS_ENDPOINT", &mock.endpoint), ("AWS_METADATA_ENDPOINT", &mock.endpoint)]);
            let link = finish(command.spawn().unwrap()).await;
            assert_eq!(
                (link.status, link.stderr.is_empty()),
                (Some(0), lifetime == Some(3_600..=3_600)),
                "{}",
                link.stderr
            );
            let seconds = link.json()[0]["expires_in_seconds"].as_u64();
            assert!(lifetime.map_or(seconds.is_none(), |range| range.contains(&seconds.unwrap())), "{seconds:?}");
        }
    })
    .await;
}
