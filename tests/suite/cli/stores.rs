//! Files there and back, through real Kafka and each store.

use std::fs;

use rdkafka::Message;
use serde_json::json;

use super::Shell;
use crate::limits::secure;
use crate::support::kafka::Topic;
use crate::support::{MIB, deadline, unique};

async fn round_trip(shell: Shell) {
    let files = shell.files(&[20 * MIB + 1, 0, 999_964, 999_965]);
    assert_eq!(shell.run("produce --json 0 1 2 3").await.succeeds().column("offset"), json!([0, 1, 2, 3]));
    let kinds = shell.run("inspect --json").await.succeeds().column("kind");
    assert_eq!(kinds, json!(["stored", "inline", "inline", "stored"]));

    shell.run("consume --out out -e").await.succeeds();
    assert!(shell.contents("out") == files);
    assert!(shell.run("consume -e").await.succeeds().stdout == files.concat());
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn files_round_trip_through_a_folder() {
    deadline(async { round_trip(Shell::new(&Topic::real(1, &[]).await)).await }).await;
}

#[tokio::test]
#[ignore = "needs Kafka and S3"]
async fn files_round_trip_through_s3() {
    let store = format!("s3://claim-check/{}", unique("cli"));
    deadline(async { round_trip(Shell { store, ..Shell::new(&Topic::real(1, &[]).await) }).await }).await;
}

#[tokio::test]
#[ignore = "needs Kafka and HDFS"]
async fn files_round_trip_through_hdfs() {
    let store = format!("hdfs://127.0.0.1:8020/{}", unique("cli"));
    deadline(async { round_trip(Shell { store, ..Shell::new(&Topic::real(1, &[]).await) }).await }).await;
}

#[tokio::test]
#[ignore = "needs S3"]
async fn files_round_trip_in_bakdatas_format_with_a_flag_byte_or_a_header() {
    deadline(async {
        let topic = Topic::embedded(1);
        let shell = Shell { store: format!("s3://claim-check/{}", unique("cli")), ..Shell::new(&topic) };
        let files = shell.files(&[10, 2 * MIB]);
        shell.run("produce --format bakdata 0 1").await.succeeds();
        shell.run("produce --format bakdata --bakdata use-headers 0 1").await.succeeds();
        let records = topic.raw_records().await;
        let values: Vec<_> = records.iter().map(|record| record.payload().unwrap()).collect();
        assert!(values[0] == [&[0], &files[0][..]].concat() && values[1].starts_with(b"\x01s3://"));
        assert!(values[2] == files[0] && values[3].starts_with(b"s3://"));

        assert!(shell.run("consume --format bakdata -e").await.succeeds().stdout == files.concat().repeat(2));
        shell.run("produce --format bakdata --compress 1").await.fails("compression");
        assert_eq!(shell.run("consume --bakdata keys").await.status, Some(2));
    })
    .await;
}

fn signed_in(user: &str, topic: &str) -> Shell {
    let shell = Shell::with_options(&["-F", "client.properties", "-t", topic]);
    let lines = secure::properties("SCRAM-SHA-512", user).into_iter().map(|(name, value)| format!("{name}={value}\n"));
    fs::write(shell.path("client.properties"), String::from_iter(lines)).unwrap();
    shell
}

#[tokio::test]
#[ignore = "needs secure-kafka"]
async fn files_round_trip_over_scram_with_tls_on_a_zstd_topic() {
    deadline(async {
        let topic = secure::topic("topic", &[("compression.type", "zstd")]).await;
        round_trip(signed_in("admin", &topic)).await;
    })
    .await;
}

#[tokio::test]
#[ignore = "needs secure-kafka"]
async fn reading_needs_no_right_to_a_group_and_other_refusals_are_named() {
    deadline(async {
        let topic = secure::topic("topic-readable", &[]).await;
        let (admin, guest) = (signed_in("admin", &topic), signed_in("guest", &topic));
        let (files, _) = (admin.files(&[10]), guest.files(&[10]));
        admin.run("produce 0").await.succeeds();
        assert_eq!(guest.run("consume -e").await.succeeds().stdout, files[0]);

        guest.run("consume -e -G readers").await.fails("Group authorization failed");
        guest.run("produce 0").await.fails("Topic authorization failed");
        let wrong = guest.run("consume -e -X sasl.password=hunter2").await.fails("cannot sign in");
        assert!(!wrong.stderr.contains("hunter2"));
        let unreadable = signed_in("guest", &secure::topic("topic", &[]).await);
        unreadable.run("inspect").await.fails("Topic authorization failed");
    })
    .await;
}
