//! The recipes of docs/operations.md, as they are printed there.

use futures::TryStreamExt;
use kafka_claim_check::Reference;
use object_store::ObjectStoreExt;
use rdkafka::Message;
use rdkafka::consumer::CommitMode;
use serde_json::json;

use super::manual::blocks;
use super::{Finished, Shell};
use crate::support::clients::{MANUAL_ACKS, offsets};
use crate::support::kafka::Topic;
use crate::support::stores::{Place, path_of};
use crate::support::{MIB, deadline};

struct Runbook {
    topic: Topic,
    old: Place,
    new: Place,
    shell: Shell,
    lines: std::vec::IntoIter<&'static str>,
}

impl Runbook {
    /// The topic has three payloads, whose key is `key`.
    async fn open(heading: &str) -> Self {
        let section = include_str!("../../../docs/operations.md")
            .split("\n#")
            .find(|it| it.starts_with(&format!("# {heading}\n")));
        let lines = Vec::from_iter(blocks(section.unwrap(), heading).flat_map(str::lines)).into_iter();
        let (topic, old) = (Topic::real(1, &[]).await, Place::s3());
        topic.fill(&old.store(), 0, [500, 2 * MIB, 502]).await;
        Self { topic, old, new: Place::s3(), shell: Shell::with_options(&[]), lines }
    }

    async fn step(&mut self) -> Finished {
        let line = self.lines.next().unwrap().strip_prefix("claim-check ").unwrap().replace("localhost", "127.0.0.1");
        let (name, group) = (&self.topic.name, format!("-G {}", self.topic.name));
        let line =
            ["-G viewers", "-G move", "-G leave"].iter().fold(line, |line, printed| line.replace(printed, &group));
        let line = line.replace("s3://bucket/payloads", &self.old.url).replace("s3://new/payloads", &self.new.url);
        self.shell.run(&line.replace("videos", name).replace("user-7", "key")).await
    }
}

#[tokio::test]
#[ignore = "needs Kafka and S3"]
async fn a_stuck_group_is_explained_and_freed() {
    deadline(async {
        let mut book = Runbook::open("A group is stuck").await;
        let lost = Reference::from_message(&book.topic.raw_records().await[1]).unwrap().unwrap();
        book.old.client.delete(&path_of(lost.uri())).await.unwrap();
        let consumer = book.topic.assigned(&book.old.store(), MANUAL_ACKS);
        consumer.commit_message(&consumer.recv().await.unwrap(), CommitMode::Sync).unwrap();
        consumer.recv().await.unwrap_err();

        let status = book.step().await;
        let expected = ["committed 1\tlag 2\tstuck at offset 1", "claim-check erase --at 0:1 --delete"];
        assert!(
            status.status == Some(1) && expected.iter().all(|words| status.text().contains(words)),
            "{}",
            status.text()
        );
        book.step().await.succeeds();
        while consumer.recv().await.is_err() {}
        assert_eq!(
            (consumer.position().unwrap().elements()[0].offset().to_raw(), consumer.erased_records()),
            (Some(3), 1)
        );
    })
    .await;
}

#[tokio::test]
#[ignore = "needs Kafka and S3"]
async fn a_persons_payloads_are_erased() {
    deadline(async {
        let mut book = Runbook::open("An erasure request").await;
        assert!(book.step().await.succeeds().text().contains("would erase 3"));
        assert_eq!(offsets(&book.topic.assigned(&book.old.store(), MANUAL_ACKS), 3).await, [0, 1, 2]);
        book.step().await.succeeds();
        assert_eq!(Vec::from_iter(book.old.objects().await.iter().map(|marker| marker.size)), [0; 3]);
    })
    .await;
}

#[tokio::test]
#[ignore = "needs Kafka and S3"]
async fn a_topic_moves_to_another_bucket() {
    deadline(async {
        let mut book = Runbook::open("Moving to another bucket").await;
        let target = book.topic.sibling(format!("{}2", book.topic.name)).await;
        book.step().await.succeeds();
        let old = book.old.client.list(Some(&book.old.prefix)).map_ok(|object| object.location);
        book.old.client.delete_stream(Box::pin(old)).try_collect::<Vec<_>>().await.unwrap();
        assert!(book.step().await.succeeds().text().contains("0 of 3 references"));
        assert_eq!(offsets(&target.assigned(&book.new.store(), &[]), 3).await, [0, 1, 2]);
        assert_eq!(book.topic.committed(0), Some(3));
    })
    .await;
}

#[tokio::test]
#[ignore = "needs Kafka and S3"]
async fn a_topic_goes_back_to_plain_records() {
    deadline(async {
        let mut book = Runbook::open("Leaving the library").await;
        book.step().await.succeeds();
        book.step().await.succeeds();
        let plain = Topic { name: format!("{}.plain", book.topic.name), ..book.topic };
        let records = Vec::from_iter(
            plain.raw_records().await.iter().map(|it| json!([it.payload().unwrap().len(), it.headers().is_some()])),
        );
        assert_eq!(json!(records), json!([[500, false], [2 * MIB, false], [502, false]]));
    })
    .await;
}
