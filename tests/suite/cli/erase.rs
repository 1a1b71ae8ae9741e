//! `claim-check erase` across topics.

use base64::prelude::{BASE64_STANDARD, Engine};
use kafka_claim_check::{PayloadStore, RecordBody};
use rdkafka::Message;
use rdkafka::producer::FutureProducer;
use rdkafka::util::Timeout::Never;
use serde_json::json;

use super::Shell;
use crate::support::kafka::Topic;
use crate::support::{deadline, payload};

async fn send(topic: &Topic, value: &[u8]) {
    let plain: FutureProducer = topic.config(&[]).create().unwrap();
    plain.send(topic.record().key("user").payload(value), Never).await.unwrap();
}

#[tokio::test]
async fn one_run_reaches_the_copies_in_every_topic_and_a_narrower_one_says_what_it_left() {
    deadline(async {
        let cluster = Topic::embedded(1);
        let (shell, mut topics) = (Shell::with_options(&["-b", &cluster.brokers]), Vec::new());
        for name in ["t", "t-dlt", "wrapped"] {
            topics.push(cluster.sibling(name.into()).await);
        }
        let files = shell.files(&[200, 201]);
        for line in ["-t t -k user 0", "-t t-dlt -k user 0", "-t t-dlt -k other 1"] {
            shell.run(&format!("produce --threshold 0 {line}")).await.succeeds();
        }
        // Only a dead letter still refers to this one.
        let store = PayloadStore::from_url(shell.path("store").to_str().unwrap()).unwrap();
        let reference = store.offload("t", files[0].clone()).await.unwrap();
        send(&topics[2], format!("\"{}\"", BASE64_STANDARD.encode(reference.to_json())).as_bytes()).await;
        let left = || Vec::from_iter(shell.contents("store").iter().map(|file| file.len()).filter(|len| *len > 0));

        let narrow = shell.run("erase -t t --key user --delete").await.succeeds();
        assert!(narrow.text().contains("not searched (use --all-topics): t-dlt."), "{}", narrow.text());
        let two = shell.run("erase -t t -t t-dlt --key user --json").await.succeeds();
        assert_eq!((two.column("topic"), left().len()), (json!(["t", "t-dlt", null]), 3));
        assert_eq!(shell.run("erase --all-topics --key user --delete").await.status, Some(3));
        assert_eq!(left(), [201]);
        assert_eq!(shell.run("erase --all-topics --at 0:0").await.status, Some(2));
    })
    .await;
}

#[tokio::test]
async fn a_permanent_object_is_erased_and_inline_values_have_a_status_of_their_own() {
    deadline(async {
        let topic = Topic::embedded(1);
        let shell = Shell::new(&topic);
        let store = PayloadStore::builder(shell.path("store").to_str().unwrap()).check_in_threshold(0).build().unwrap();
        let record = store.check_in_permanently(&topic.name, RecordBody::new(Some(payload(0, 200)), Vec::new())).await;
        send(&topic, &record.unwrap().value.unwrap()).await;
        send(&topic, b"inline").await;

        let erased = shell.run("erase --key user --delete --json").await;
        assert_eq!((erased.status, erased.column("inline")), (Some(3), json!([false, true, 1])));
        assert_eq!(shell.contents("store").concat(), b"");
        assert_eq!(shell.run("consume -e").await.stdout, b"inline");
    })
    .await;
}

#[tokio::test]
async fn a_quoted_reference_is_left_to_its_own_key_and_one_that_cannot_be_read_is_a_failure() {
    deadline(async {
        let topic = Topic::embedded(1);
        let shell = Shell::new(&topic);
        let files = shell.files(&[200]);
        shell.run("produce --threshold 0 -k another 0").await.succeeds();
        let reference = String::from_utf8(topic.raw_records().await[0].payload().unwrap().into()).unwrap();
        for value in
            [format!("see {reference}"), reference.replace('"', "&quot;"), "\x01s3://bucket/t/values/id".into()]
        {
            send(&topic, value.as_bytes()).await;
        }
        for selection in ["--key user", "--at 0:1", "--at 0:2", "--at 0:3"] {
            assert_eq!(shell.run(&format!("erase {selection} --delete")).await.status, Some(1), "{selection}");
        }
        assert_eq!(shell.contents("store"), files);
    })
    .await;
}
