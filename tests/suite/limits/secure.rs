//! Against `secure-kafka`, which has TLS, SASL, an authorizer and size limits of its own.

use std::error::Error;
use std::time::{SystemTime, UNIX_EPOCH};

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use kafka_claim_check::limits::{self, Check, Raise, Scope, Source, Verdict};
use kafka_claim_check::{Cluster, ErrorKind};
use rdkafka::admin::{AdminClient, AdminOptions, NewTopic, TopicReplication};
use rdkafka::client::OAuthToken;
use rdkafka::{ClientConfig, ClientContext};

use super::{assert_too_large, send, services, travels, with_verdict};
use crate::support::kafka::{Settings, WAIT};
use crate::support::{KIB, MIB, deadline, unique, until};

pub fn properties(mechanism: &str, user: &str) -> Vec<(String, String)> {
    let properties = [
        ("bootstrap.servers", "127.0.0.1:9094"),
        ("security.protocol", "SASL_SSL"),
        ("ssl.ca.location", &services(&["certificate"])),
        ("sasl.mechanism", mechanism),
        ("sasl.username", user),
        ("sasl.password", &format!("{user}-secret")),
    ];
    properties.map(|(name, value)| (name.to_owned(), value.to_owned())).into()
}

pub async fn topic(prefix: &str, overrides: Settings<'_>) -> String {
    let name = unique(prefix);
    let mut new = NewTopic::new(&name, 1, TopicReplication::Fixed(1));
    new.config = overrides.to_vec();
    let admin: AdminClient<_> = signed_in("admin").create().unwrap();
    let created = admin.create_topics([&new], &AdminOptions::new().request_timeout(Some(WAIT))).await;
    created.expect("secure-kafka is not running: see scripts/services").remove(0).unwrap();
    until(async || admin.inner().fetch_watermarks(&name, 0, WAIT).is_ok()).await;
    name
}

fn signed_in(user: &str) -> ClientConfig {
    properties("PLAIN", user).into_iter().collect()
}

/// Makes Kafka's unsecured tokens.
pub struct Tokens;

impl ClientContext for Tokens {
    const ENABLE_REFRESH_OAUTH_TOKEN: bool = true;

    fn generate_oauth_token(&self, _: Option<&str>) -> Result<OAuthToken, Box<dyn Error>> {
        let expiry = SystemTime::now().duration_since(UNIX_EPOCH)?.as_secs() as i64 + 600;
        let parts = [r#"{"alg":"none"}"#, &format!(r#"{{"sub":"admin","exp":{expiry}}}"#), ""];
        let token = parts.map(|part| BASE64_URL_SAFE_NO_PAD.encode(part)).join(".");
        Ok(OAuthToken { token, principal_name: "admin".into(), lifetime_ms: expiry * 1000 })
    }
}

#[tokio::test]
#[ignore = "needs secure-kafka"]
async fn every_call_works_with_tokens_from_the_users_context() {
    deadline(async {
        let config: ClientConfig = properties("OAUTHBEARER", "").into_iter().collect();
        let (cluster, topic) = (Cluster::connect_with_context(&config, Tokens).await.unwrap(), unique("topic"));
        Raise::new(&topic, 2 * MIB).create(true).run(&cluster).await.unwrap();
        let raised = Raise::new(&topic, 3 * MIB).run(&cluster).await.unwrap();
        assert_eq!((raised.before, raised.after), (Some(2 * MIB + 16 * KIB), 3 * MIB + 16 * KIB));
        assert_eq!(Check::new(&topic, 1000).run(&cluster).await.unwrap().verdict(), Verdict::Fine);
        assert!(limits::largest_threshold(&cluster, &topic, 0).await.unwrap() > 3 * MIB);

        let error = Cluster::connect(&config).await.unwrap_err();
        assert!(error.kind() == ErrorKind::Denied && error.to_string().contains("supplies no tokens"), "{error:?}");
    })
    .await;
}

#[tokio::test]
#[ignore = "needs secure-kafka"]
async fn a_wrong_password_is_denied_and_never_repeated() {
    deadline(async {
        for mechanism in ["PLAIN", "SCRAM-SHA-512"] {
            let mut config: ClientConfig = properties(mechanism, "admin").into_iter().collect();
            let connected = Cluster::connect(&config).await.unwrap();
            let check = Check::new("topic", 1).producer(config.set("ssl.key.pem", "admin-secret"));
            assert!(!format!("{connected:?} {check:?}").contains("admin-secret"));

            let error =
                Cluster::connect(config.remove("ssl.key.pem").set("sasl.password", "hunter2")).await.unwrap_err();
            assert!(error.kind() == ErrorKind::Denied && !format!("{error:?}").contains("hunter2"), "{error:?}");
        }
    })
    .await;
}

#[tokio::test]
#[ignore = "needs secure-kafka"]
async fn what_may_not_be_read_could_not_be_checked() {
    deadline(async {
        let guest = Cluster::connect(&signed_in("guest")).await.unwrap();
        let check = async |topic: &str| Check::new(topic, 1000).run(&guest).await;
        assert_eq!(check(&topic("hidden", &[]).await).await.unwrap_err().kind(), ErrorKind::Denied);

        let visible = topic("topic", &[]).await;
        let report = check(&visible).await.unwrap();
        assert_eq!((report.verdict(), report.threshold), (Verdict::Unknown, None));
        for finding in report.findings.iter().filter(|f| matches!(f.scope, Scope::Topic | Scope::Broker(_))) {
            assert_eq!((finding.verdict, finding.value), (Verdict::Unknown, None));
            assert!(finding.reason.as_ref().unwrap().contains("not authorized"), "{finding:?}");
        }
        assert_eq!(limits::largest_threshold(&guest, &visible, 0).await.unwrap_err().kind(), ErrorKind::Denied);

        let report = check(&topic("topic-readable", &[]).await).await.unwrap();
        let unknown: Vec<_> = with_verdict(&report, Verdict::Unknown).iter().map(|(scope, _)| *scope).collect();
        assert_eq!(unknown, [Scope::Broker(1); 3]);
        assert!(report.threshold.is_some());
    })
    .await;
}

#[tokio::test]
#[ignore = "needs secure-kafka"]
async fn a_raise_without_the_right_is_denied_even_in_a_dry_run() {
    deadline(async {
        let guest = Cluster::connect(&signed_in("guest")).await.unwrap();
        for topic in [topic("topic", &[]).await, topic("topic-readable", &[]).await, unique("topic")] {
            for dry_run in [true, false] {
                let error = Raise::new(&topic, 11 * MIB).create(true).dry_run(dry_run).run(&guest).await.unwrap_err();
                assert_eq!(error.kind(), ErrorKind::Denied, "{error:?}");
            }
        }
    })
    .await;
}

#[tokio::test]
#[ignore = "needs secure-kafka"]
async fn a_low_override_is_blamed_under_a_generous_broker_and_the_threshold_works() {
    deadline(async {
        let (topic, mut config) = (topic("topic", &[("max.message.bytes", "262144")]).await, signed_in("admin"));
        let cluster = Cluster::connect(config.set("batch.size", "262144")).await.unwrap();
        let report = Check::new(&topic, 512 * KIB).producer(&config).run(&cluster).await.unwrap();
        assert_eq!(with_verdict(&report, Verdict::Fails), [(Scope::Topic, "max.message.bytes")]);
        assert!(report.findings.iter().any(|f| (f.value, f.source) == (Some(10 * MIB), Source::ServerProperties)));
        assert_too_large(&config, &topic, 512 * KIB).await;
        send(&config, &topic, report.threshold.unwrap()).await.unwrap();
    })
    .await;
}

#[tokio::test]
#[ignore = "needs secure-kafka"]
async fn the_brokers_request_limit_stops_what_the_topic_would_accept() {
    deadline(async {
        let (topic, mut config) = (topic("topic", &[("max.message.bytes", "20000000")]).await, signed_in("admin"));
        // A record that was in flight when the connection dropped is sent again until it times out.
        config.set("message.max.bytes", "20000000").set("message.timeout.ms", "10000");
        let cluster = Cluster::connect(&config).await.unwrap();
        let check = async |size| Check::new(&topic, size).producer(&config).run(&cluster).await.unwrap();
        let (request, filled) = ([(Scope::Broker(1), "socket.request.max.bytes")], 12_000_000 - 74);

        assert!(check(filled - 512).await.verdict().passes());
        assert!(travels(&config, &config, &topic, filled - 512).await);
        assert_eq!(with_verdict(&check(filled - 511).await, Verdict::Unknown), request);
        assert_eq!(with_verdict(&check(filled).await, Verdict::Fails), request);
        assert!(!travels(&config, &config, &topic, filled).await);
    })
    .await;
}
