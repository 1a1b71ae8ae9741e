//! The gateway in front of `secure-kafka`, where `guest` may read some topics and write none.

use std::path::Path;

use kafka_claim_check::{PayloadStore, Reference};
use rdkafka::consumer::{Consumer, StreamConsumer};
use rdkafka::error::KafkaError;
use rdkafka::message::OwnedHeaders;
use rdkafka::producer::FutureProducer;
use rdkafka::types::RDKafkaErrorCode;
use rdkafka::util::Timeout::Never;
use rdkafka::{ClientConfig, Message, Offset};
use tempfile::TempDir;
use tokio::io::AsyncWriteExt;
use tokio::process::Command;

use super::{raw, send, value};
use crate::limits::secure::{self, Tokens};
use crate::support::gateway::Process;
use crate::support::kafka::Topic;
use crate::support::ports::free_ports;
use crate::support::{deadline, output_of};

/// It has a store, and a certificate that serves the gateway and its clients.
struct Site(TempDir);

impl Site {
    async fn new() -> Self {
        let site = Self(tempfile::tempdir().unwrap());
        let request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=gateway -keyout key.pem \
            -out cert.pem -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE";
        output_of(Command::new("openssl").args(request.split_whitespace()).current_dir(&site.0)).await;
        site
    }

    fn file(&self, name: &str) -> String {
        self.0.path().join(name).to_str().unwrap().into()
    }

    fn arguments(&self, more: &str) -> String {
        let authority = &secure::properties("PLAIN", "guest")[2].1;
        let brokers = format!("-b 127.0.0.1:9094 -X security.protocol=SASL_SSL -X ssl.ca.location={authority}");
        format!("{brokers} --store {} --threshold 100 {more}", self.file("store"))
    }

    fn tls(&self) -> String {
        format!("--tls-cert {} --tls-key {}", self.file("cert.pem"), self.file("key.pem"))
    }

    fn client(&self, topic: &Topic, mechanism: &str, user: &str) -> ClientConfig {
        let mut config: ClientConfig = secure::properties(mechanism, user).into_iter().collect();
        config.set("bootstrap.servers", &topic.brokers).set("ssl.ca.location", self.file("cert.pem"));
        config
    }

    fn objects(&self) -> usize {
        let is_object = |path: &Path| path.is_file() && !path.to_str().unwrap().contains("_writer");
        walkdir::WalkDir::new(self.file("store")).into_iter().flatten().filter(|it| is_object(it.path())).count()
    }
}

async fn topic(prefix: &str, gateway: &Process) -> Topic {
    Topic { name: secure::topic(prefix, &[]).await, brokers: gateway.address.to_string(), partitions: 1, mock: None }
}

/// The first record's value, or the code of the partition's error.
async fn first_value(mut config: ClientConfig, topic: &Topic) -> Result<Vec<u8>, RDKafkaErrorCode> {
    let consumer: StreamConsumer = config.set("group.id", "none").set("enable.auto.commit", "false").create().unwrap();
    consumer.assign(&topic.all_partitions(Offset::Beginning)).unwrap();
    loop {
        match consumer.recv().await {
            Ok(record) => return Ok(record.payload().unwrap().into()),
            Err(KafkaError::MessageConsumption(code @ RDKafkaErrorCode::ResourceNotFound)) => return Err(code),
            // The guest may use no group, and needs none.
            Err(_) => {}
        }
    }
}

#[tokio::test]
#[ignore = "needs secure-kafka"]
async fn sasl_passes_through_tls_and_only_a_writer_of_the_topic_reaches_the_store() {
    deadline(async {
        let site = Site::new().await;
        let gateway = Process::start(&site.arguments(&site.tls())).await;
        let topic = topic("topic-readable", &gateway).await;
        let guest: FutureProducer = site.client(&topic, "PLAIN", "guest").create().unwrap();
        assert_eq!(send(&guest, &topic, &[500]).await, [Some(RDKafkaErrorCode::TopicAuthorizationFailed)]);
        assert_eq!(site.objects(), 0);

        for mechanism in ["PLAIN", "SCRAM-SHA-512"] {
            let admin = site.client(&topic, mechanism, "admin").create().unwrap();
            assert_eq!(send(&admin, &topic, &[900_000]).await, [None]);
        }
        let with_token: FutureProducer<_> =
            site.client(&topic, "OAUTHBEARER", "admin").create_with_context(Tokens).unwrap();
        with_token.send(topic.record().payload(&[7; 500][..]), Never).await.unwrap();
        assert_eq!(site.objects(), 3);
        assert!(first_value(site.client(&topic, "SCRAM-SHA-512", "guest"), &topic).await.unwrap() == value(900_000));
    })
    .await;
}

#[tokio::test]
#[ignore = "needs secure-kafka"]
async fn a_stranger_reaches_neither_the_store_nor_a_budget() {
    deadline(async {
        let site = Site::new().await;
        let gateway = Process::start(&site.arguments("")).await;
        let topic = topic("topic", &gateway).await;
        let mut client = raw::Client::connect(gateway.address.port(), &topic.name).await;
        client.start_produce(-1, 30_000, &[(0, &raw::batch(&[value(500)]))]).await;
        assert_eq!((client.receive().await, site.objects()), (None, 0));

        // It is turned away without sending the frame that it has announced.
        let mut client = raw::Client::connect(gateway.address.port(), &topic.name).await;
        client.socket.write_u32(90_000_000).await.unwrap();
        assert_eq!(client.receive().await, None);
    })
    .await;
}

#[tokio::test]
#[ignore = "needs secure-kafka"]
async fn a_copied_reference_opens_an_object_only_for_a_reader_of_its_own_topic() {
    deadline(async {
        let site = Site::new().await;
        let gateway = Process::start(&site.arguments(&site.tls())).await;
        let store = PayloadStore::from_url(site.file("store")).unwrap();
        let mut copies = Vec::new();
        for owner in ["topic-readable-elsewhere", "topic-secret"] {
            let (copy, reference) =
                (topic("topic-readable", &gateway).await, store.offload(owner, value(500)).await.unwrap());
            let (admin, text): (FutureProducer, _) =
                (site.client(&copy, "PLAIN", "admin").create().unwrap(), reference.to_json());
            let marker = OwnedHeaders::new().insert(Reference::HEADER);
            admin.send(copy.record().payload(text.as_bytes()).headers(marker), Never).await.unwrap();
            copies.push(copy);
        }
        let read = async |topic: &Topic, user| first_value(site.client(topic, "PLAIN", user), topic).await;
        assert_eq!(read(&copies[0], "guest").await, Ok(value(500).into()));
        // The first of these puts the payload in the cache.
        assert_eq!(read(&copies[1], "admin").await, Ok(value(500).into()));
        assert_eq!(read(&copies[1], "guest").await, Err(RDKafkaErrorCode::ResourceNotFound));
        gateway.logs("may not read").await;

        let sharing = Process::start(&site.arguments(&(site.tls() + " --shared-folders topic-sec.*"))).await;
        assert_eq!(read(&copies[1].through(sharing.address), "guest").await, Ok(value(500).into()));
    })
    .await;
}

/// The gateway has just started, and cannot ask where the broker is.
#[tokio::test]
#[ignore = "needs secure-kafka"]
async fn a_client_that_dials_a_brokers_port_first_finds_its_way() {
    deadline(async {
        let site = Site::new().await;
        let gateway = Process::start(&site.arguments(&site.tls())).await;
        let mut topic = topic("topic", &gateway).await;
        topic.brokers = format!("127.0.0.1:{}", gateway.address.port() + 2);
        assert_eq!(send(&site.client(&topic, "PLAIN", "admin").create().unwrap(), &topic, &[500]).await, [None]);
    })
    .await;
}

#[tokio::test]
#[ignore = "needs secure-kafka"]
async fn the_gateways_own_certificate_is_lent_only_to_clients_that_have_one() {
    deadline(async {
        let site = Site::new().await;
        let (certificate, key) = (site.file("cert.pem"), site.file("key.pem"));
        let identity = format!("-X ssl.certificate.location={certificate} -X ssl.key.location={key} {}", site.tls());
        let refused = Process::command(free_ports(), &site.arguments(&identity)).output().await.unwrap();
        assert!(
            refused.status.code() == Some(2) && String::from_utf8_lossy(&refused.stderr).contains("--share-identity")
        );
        Process::start(&site.arguments(&format!("{identity} --share-identity"))).await;

        let gateway = Process::start(&site.arguments(&format!("{identity} --tls-client-ca {certificate}"))).await;
        let topic = topic("topic", &gateway).await;
        let mut config = site.client(&topic, "PLAIN", "admin");
        let without: FutureProducer = config.create().unwrap();
        gateway.logs("the TLS handshake has failed").await;
        drop(without);
        config.set("ssl.certificate.location", certificate).set("ssl.key.location", key);
        assert_eq!(send(&config.create().unwrap(), &topic, &[500]).await, [None]);
    })
    .await;
}

#[tokio::test]
#[ignore = "needs secure-kafka"]
async fn it_does_not_start_with_a_broker_that_it_cannot_verify() {
    deadline(async {
        let site = Site::new().await;
        for (properties, cause) in [
            (format!("-X ssl.ca.location={}", site.file("cert.pem")), "UnknownIssuer"),
            ("-b localhost:9094".into(), "not valid for name"),
            ("-X security.protocol=sasl_plaintext".into(), "security.protocol"),
            ("-X enable.ssl.certificate.verification=false".into(), "always verifies"),
        ] {
            let arguments = site.arguments(&properties);
            let arguments =
                if properties.starts_with("-b") { arguments.replace("-b 127.0.0.1:9094", "") } else { arguments };
            let output = Process::command(free_ports(), &arguments).output().await.unwrap();
            let error = String::from_utf8_lossy(&output.stderr);
            assert!(output.status.code() == Some(1) && error.contains(cause), "{error}");
        }
    })
    .await;
}
