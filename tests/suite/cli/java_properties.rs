//! Every property of Kafka's Java clients, in a file for `-F`.

use std::collections::BTreeSet;
use std::fs;

use tokio::process::Command;

use super::Shell;
use super::properties::{round_trip, secured};
use crate::support::kafka::Topic;
use crate::support::{classpath, deadline, output_of};

#[tokio::test]
#[ignore = "needs Kafka's jars"]
async fn each_property_is_translated_ignored_or_refused_with_its_reason() {
    deadline(async {
        let program = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/peer/ClientProperties.java");
        let defaults = output_of(Command::new("java").args(["-cp", &classpath("kafka").await, program])).await;
        let (topic, defaults) = (Topic::embedded(1), String::from_utf8(defaults).unwrap());
        let shell = Shell::new(&topic);
        let files = shell.files(&[10]);
        fs::write(shell.path("file"), &defaults).unwrap();
        shell.run("produce -F file 0").await.succeeds();
        assert_eq!(shell.run("consume -F file -o beginning -e").await.succeeds().stdout, files[0]);

        let without_default = BTreeSet::from_iter(defaults.lines().filter(|line| line.ends_with('=')));
        assert!(without_default.len() > 30);
        for property in without_default {
            fs::write(shell.path("file"), format!("{property}1")).unwrap();
            let stderr = shell.run("inspect -F file -c 1").await.stderr;
            assert!(!stderr.contains("No such configuration property"), "{stderr}");
        }
    })
    .await;
}

#[tokio::test]
async fn values_that_only_java_has_are_translated_or_explained() {
    deadline(async {
        let topic = Topic::embedded(1);
        let shell = Shell::new(&topic);
        let assignor = "partition.assignment.strategy=org.apache.kafka.clients.consumer";
        for (line, refusal) in [
            ("fetch.max.wait.ms=100", None),
            ("ssl.endpoint.identification.algorithm=", None),
            ("send.buffer.bytes=-1", None),
            (&format!("{assignor}.CooperativeStickyAssignor"), None),
            (&format!("{assignor}.StickyAssignor"), Some("cooperative-sticky")),
            ("auto.offset.reset=by_duration:PT1H", Some("-o s@TIME")),
            ("config.providers=file", Some("placeholders")),
        ] {
            fs::write(shell.path("file"), line).unwrap();
            let finished = shell.run("consume -F file -e").await;
            match refusal {
                Some(reason) => finished.fails(reason),
                None => finished.succeeds(),
            };
        }
    })
    .await;
}

#[tokio::test]
#[ignore = "needs secure-kafka and openssl"]
async fn keys_and_certificates_may_be_written_inline_over_continued_lines() {
    deadline(async {
        let shell = secured().await;
        let request = "req -x509 -newkey rsa:2048 -nodes -subj /CN=client -keyout key.pem -out chain.pem";
        output_of(Command::new("openssl").args(request.split(' ')).current_dir(shell.path(""))).await;
        let inline = |file| Vec::from_iter(fs::read_to_string(shell.path(file)).unwrap().lines()).join(" \\\n  ");
        let properties = format!(
            "bootstrap.servers=127.0.0.1:9094\nsecurity.protocol=SASL_SSL\nsasl.mechanism=PLAIN\nsasl.username=admin\n\
             sasl.password=admin-secret\nssl.keystore.type=PEM\nssl.keystore.key={}\nssl.keystore.certificate.chain={}\n\
             ssl.truststore.type=PEM\nssl.truststore.certificates={}\n",
            inline("key.pem"),
            inline("chain.pem"),
            inline("ca.pem"),
        );
        round_trip(&shell, &properties).await;
    })
    .await;
}
