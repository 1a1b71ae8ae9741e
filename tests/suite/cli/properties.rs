//! Properties under their other names, files for Kafka's Java client, tokens, and where to start.

use std::fs;

use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD, Engine};
use rdkafka::producer::{FutureProducer, Producer};
use rdkafka::util::Timeout::Never;
use serde_json::json;
use tokio::process::Command;

use super::Shell;
use crate::support::kafka::{Topic, WAIT};
use crate::support::mock_s3::{Behaviour, MockS3};
use crate::support::{deadline, output_of, unique};

/// A shell for the secured broker, with a new topic, and the broker's certificate in `ca.pem`.
pub async fn secured() -> Shell {
    let shell = Shell::with_options(&["-F", "client.properties", "-t", &unique("topic")]);
    let path =
        output_of(Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/services")).arg("certificate")).await;
    fs::copy(str::from_utf8(&path).unwrap().trim(), shell.path("ca.pem")).unwrap();
    shell
}

pub async fn round_trip(shell: &Shell, properties: &str) {
    fs::write(shell.path("client.properties"), properties).unwrap();
    let files = shell.files(&[200]);
    shell.run("limits raise --size 1KB --create").await.succeeds();
    shell.run("produce --threshold 0 0").await.succeeds();
    assert_eq!(shell.run("consume -o -1 -c 1").await.succeeds().stdout, files[0]);
}

#[tokio::test]
async fn all_names_of_a_property_are_one_property() {
    deadline(async {
        let topic = Topic::embedded(1);
        let shell = Shell::with_options(&[
            "-F",
            "file",
            "-X",
            &format!("bootstrap.servers={}", topic.brokers),
            "-t",
            &topic.name,
        ]);
        // Each of these would be refused or get nowhere, if it counted.
        let overridden =
            "metadata.broker.list=127.0.0.1:1\ntopic.delivery.timeout.ms=x\nrequest.required.acks=0\nmax.in.flight=x";
        fs::write(shell.path("file"), overridden).unwrap();
        shell.files(&[5]);
        shell
            .run("produce 0 -X message.timeout.ms=9000 -X acks=all -X max.in.flight.requests.per.connection=1")
            .await
            .succeeds();
        assert_eq!(topic.sizes().await, [Some(5)]);
    })
    .await;
}

#[tokio::test]
#[ignore = "needs secure-kafka"]
async fn a_file_for_the_java_client_works_and_what_has_no_equivalent_is_named() {
    const JAVA: &str = "\u{feff}! As a provider hands it out\r\nbootstrap.servers: 127.0.0.1\\:9094\r\nsecurity.protocol SASL_SSL\r\n\
        sasl.mechanism=SCRAM-SHA-512\r\nsasl.jaas.config=org.apache.kafka.common.security.scram.ScramLoginModule required \\\r\n  \
        username='admin' \\\r\n  password=\"admin-secret\";\r\nssl.truststore.type=PEM\r\nssl.truststore.location=ca.pem\r\n\
        key.serializer=org.apache.kafka.common.serialization.StringSerializer\r\nclient.dns.lookup=use_all_dns_ips\r\n\
        basic.auth.user.info=a:b\r\nacks=all\r\n";
    deadline(async {
        let shell = secured().await;
        round_trip(&shell, JAVA).await;
        for (from, to, cause) in [("=PEM", "=JKS", "keytool"), ("scram.Scram", "Krb5", "Kerberos")] {
            fs::write(shell.path("client.properties"), JAVA.replace(from, to)).unwrap();
            assert!(!shell.run("inspect").await.fails(cause).stderr.contains("admin-secret"));
        }
    })
    .await;
}

#[tokio::test]
async fn a_file_as_kcat_reads_it_keeps_its_backslashes() {
    deadline(async {
        let shell = Shell::with_options(&["-b", "127.0.0.1:1", "-t", "topic"]);
        // librdkafka names the path that it cannot open.
        fs::write(shell.path("file"), "security.protocol=ssl\nssl.keystore.location=a\\b\nssl.keystore.password=p")
            .unwrap();
        shell.run("inspect -F file").await.fails("a\\b");
    })
    .await;
}

#[tokio::test]
#[ignore = "needs secure-kafka"]
async fn a_token_comes_from_an_oidc_provider() {
    deadline(async {
        let provider = MockS3::start(|request| {
            let claims = json!({ "sub": "admin", "iat": 1, "exp": 4_000_000_000_u64 }).to_string();
            let token = [r#"{"alg":"none"}"#, &claims, ""].map(|part| BASE64_URL_SAFE_NO_PAD.encode(part)).join(".");
            if request.headers["authorization"] == format!("Basic {}", BASE64_STANDARD.encode("ops:hunter2")) {
                return Behaviour::Answer(200, "", json!({ "access_token": token, "expires_in": 600 }).to_string());
            }
            Behaviour::Answer(401, "", r#"{"error":"invalid_client"}"#.into())
        })
        .await;
        let properties = format!(
            "bootstrap.servers=127.0.0.1:9094\nsecurity.protocol=SASL_SSL\nssl.ca.location=ca.pem\nsasl.mechanisms=OAUTHBEARER\n\
             sasl.oauthbearer.method=oidc\nsasl.oauthbearer.token.endpoint.url={}/token\n\
             sasl.oauthbearer.client.id=ops\nsasl.oauthbearer.client.secret=hunter2",
            provider.endpoint
        );
        let shell = secured().await;
        round_trip(&shell, &properties).await;
        let refused = shell.run("inspect -X sasl.oauthbearer.client.secret=hunter3").await.fails("invalid_client");
        assert!(!refused.stderr.contains("hunter"));
    })
    .await;
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn the_last_records_are_counted_without_transaction_markers_and_a_time_is_a_start() {
    deadline(async {
        let topic = Topic::real(1, &[("retention.ms", "-1")]).await;
        let producer: FutureProducer = topic.config(&[("transactional.id", &topic.name)]).create().unwrap();
        producer.init_transactions(WAIT).unwrap();
        // The markers have the present time, and a search by time would find them first.
        let soon = rdkafka::Timestamp::now().to_millis().unwrap() + 600_000;
        for (second, commits) in [(1, true), (2, true), (3, true), (4, false)] {
            producer.begin_transaction().unwrap();
            let headers =
                rdkafka::message::OwnedHeaders::new().insert(rdkafka::message::Header { key: "h", value: Some("v") });
            producer.send(topic.record().timestamp(soon + second * 1_000).headers(headers), Never).await.unwrap();
            if commits { producer.commit_transaction(WAIT) } else { producer.abort_transaction(WAIT) }.unwrap();
        }
        let shell = Shell::new(&topic);
        let third = chrono::DateTime::from_timestamp_millis(soon + 3_000).unwrap().to_rfc3339();
        let (after_first, third) = (format!("s@{}", soon + 1_001), format!("s@{third}"));
        for (start, offsets) in
            [("-2", &[2, 4][..]), ("-1", &[4]), ("-9", &[0, 2, 4]), (&after_first, &[2, 4]), (&third, &[4])]
        {
            assert_eq!(
                shell.run(&format!("inspect --json -o {start}")).await.succeeds().column("offset"),
                json!(offsets)
            );
        }
        assert_eq!(shell.run("inspect --json -o -1 -c 1").await.succeeds().column("headers"), json!([[["h", "v"]]]));
    })
    .await;
}

/// The embedded broker shows none of its settings.
#[tokio::test]
async fn what_cannot_be_checked_can_be_accepted() {
    deadline(async {
        let topic = Topic::embedded(1);
        let shell = Shell::new(&topic);
        assert_eq!(shell.run("limits check --size 1KB").await.status, Some(1));
        assert!(
            shell
                .run("limits check --size 1KB --accept-unchecked")
                .await
                .succeeds()
                .text()
                .contains("max_request_size")
        );
        assert_eq!(shell.run("limits check --size 5MB --accept-unchecked").await.status, Some(1));
    })
    .await;
}
