//! `claim-check produce`

use std::fs;
use std::process::Stdio;

use rdkafka::Message;
use rdkafka::message::Headers;
use serde_json::json;
use tokio::io::AsyncWriteExt;

use super::{Shell, closed_pipe, finish, signal};
use crate::support::kafka::Topic;
use crate::support::{MIB, deadline, payload, until};

#[tokio::test]
async fn key_headers_partition_and_threshold_are_as_given() {
    deadline(async {
        let topic = Topic::embedded(3);
        let shell = Shell::new(&topic);
        shell.files(&[1024, 1025]);
        let sent = shell.run("produce -k cam-1 -H a=b=c -H a= -H null -p 2 --threshold '1 kib' 0 1").await.succeeds();
        assert_eq!(sent.text(), format!("{0}-2-0\t0\n{0}-2-1\t1\n", topic.name));
        assert_eq!(shell.run("inspect --json").await.succeeds().column("kind"), json!(["inline", "stored"]));

        let record = topic.raw_records().await.remove(0);
        assert_eq!((record.partition(), record.key()), (2, Some(&b"cam-1"[..])));
        let headers: Vec<_> = record.headers().unwrap().iter().map(|header| (header.key, header.value)).collect();
        assert_eq!(headers, [("a", Some(&b"b=c"[..])), ("a", Some(b"")), ("null", None)]);
    })
    .await;
}

#[tokio::test]
async fn standard_input_is_compressed_and_encrypted_on_request() {
    deadline(async {
        let topic = Topic::embedded(1);
        let (shell, text) = (Shell::new(&topic), "claim check ".repeat(MIB));
        let mut producer = shell.command("produce --compress --encrypt -").stdin(Stdio::piped()).spawn().unwrap();
        producer.stdin.take().unwrap().write_all(text.as_bytes()).await.unwrap();
        finish(producer).await.succeeds();

        let object = shell.contents("store").remove(0);
        assert!(object.starts_with(b"age-encryption.org") && object.len() < MIB);
        assert!(shell.run("consume -e").await.succeeds().stdout == text.as_bytes());
    })
    .await;
}

#[tokio::test]
async fn an_existing_object_is_sent_without_a_copy() {
    deadline(async {
        let topic = Topic::embedded(1);
        let shell = Shell::new(&topic);
        let files = shell.files(&[3 * MIB, 10]);
        fs::rename(shell.path("0"), shell.path("store/my video.mp4")).unwrap();
        shell.run("produce --existing 'store/my video.mp4'").await.succeeds();
        shell.run("produce --existing 1").await.fails("is not under");
        let mistaken =
            shell.run("produce --existing s3://user:hunter2@bucket/video").await.fails("cannot send object 1");
        assert!(!mistaken.stderr.contains("hunter2"));
        assert_eq!(shell.contents("store").len(), 1);
        assert!(shell.run("consume -e").await.succeeds().stdout == files[0]);
    })
    .await;
}

#[tokio::test]
async fn a_bad_argument_stops_it_before_anything_is_sent() {
    deadline(async {
        let topic = Topic::embedded(1);
        let shell = Shell::new(&topic);
        shell.files(&[10]);
        shell.run("produce 0 missing").await.fails("cannot read \"missing\"");
        shell.run("produce 0 store").await.fails("is a folder");
        shell.run("produce -p 1 0").await.fails("no partition 1");
        assert_eq!(shell.run("produce 0 - -").await.status, Some(2));
        assert!(topic.raw_records().await.is_empty());
    })
    .await;
}

#[tokio::test]
async fn ctrl_c_aborts_the_upload_and_says_how_far_it_came() {
    deadline(async {
        let topic = Topic::embedded(1);
        let shell = Shell::new(&topic);
        shell.files(&[10]);
        let mut producer = shell.command("produce 0 -").stdin(Stdio::piped()).spawn().unwrap();
        let mut input = producer.stdin.take().unwrap();
        input.write_all(&payload(0, 20 * MIB)).await.unwrap();
        until(async || !shell.contents("store").is_empty()).await;

        signal(&producer, "INT").await;
        finish(producer).await.fails("stopped after 1 of 2 files");
        assert_eq!((shell.contents("store").len(), topic.raw_records().await.len()), (0, 1));
    })
    .await;
}

#[tokio::test]
async fn every_file_is_sent_though_nobody_reads_the_output() {
    deadline(async {
        let topic = Topic::embedded(1);
        let shell = Shell::new(&topic);
        shell.files(&[1, 2, 3]);
        finish(shell.command("produce 0 1 2").stdout(closed_pipe()).spawn().unwrap()).await.succeeds();
        assert_eq!(topic.raw_records().await.len(), 3);
    })
    .await;
}

#[tokio::test]
async fn input_that_ctrl_c_cuts_short_is_not_sent() {
    deadline(async {
        let topic = Topic::embedded(1);
        let shell = Shell::new(&topic);
        let mut producer = shell.command("produce -X transactional.id=app -").stdin(Stdio::piped()).spawn().unwrap();
        let mut input = producer.stdin.take().unwrap();
        input.write_all(&payload(0, MIB / 2)).await.unwrap();
        // Frozen, it finds the signal and the end of its input both there when it wakes.
        signal(&producer, "STOP").await;
        signal(&producer, "INT").await;
        drop(input);
        signal(&producer, "CONT").await;
        finish(producer).await.fails("stopped after 0 of 1 files");
        assert!(topic.raw_records().await.is_empty());
    })
    .await;
}

#[tokio::test]
async fn the_store_takes_its_options_by_name() {
    deadline(async {
        let topic = Topic::embedded(1);
        let shell = Shell::new(&topic);
        shell.files(&[200]);
        shell.run("produce --threshold 0 --store-option checksum=sha256 0").await.succeeds();
        assert!(shell.run("inspect --json").await.succeeds().text().contains(r#""checksum":"sha256:"#));
        shell.run("produce --store-option chekcsum=sha256 0").await.fails("none of the store's own options");
    })
    .await;
}
