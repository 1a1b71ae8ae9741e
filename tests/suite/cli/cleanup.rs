//! `claim-check gc` and `claim-check verify`

use std::fs;

use kafka_claim_check::{PayloadStore, Reference};
use rdkafka::message::OwnedHeaders;
use serde_json::json;

use super::Shell;
use crate::support::kafka::Topic;
use crate::support::{deadline, payload};

/// Three objects that records name, and an orphan of 70 bytes.
async fn filled(topic: &Topic) -> Shell {
    let shell = Shell::new(topic);
    shell.files(&[100, 200, 300]);
    shell.run("produce --threshold 0 0 1 2").await.succeeds();
    let store = PayloadStore::from_url(shell.path("store").to_str().unwrap()).unwrap();
    store.offload(&topic.name, payload(0, 70)).await.unwrap();
    shell
}

#[tokio::test]
async fn gc_deletes_only_when_told_to_and_told_about_copies() {
    deadline(async {
        let topic = Topic::embedded(1);
        let shell = filled(&topic).await;
        assert_eq!(shell.run("gc --json").await.succeeds().column("young"), json!([{ "count": 1, "bytes": 70 }]));
        let dry_run = shell.run("gc --grace 0s").await.succeeds();
        assert!(dry_run.text().contains(&topic.name) && dry_run.text().contains("dry run"), "{}", dry_run.text());
        for wrong in
            ["--delete", "--grace 24", "--grace 1M", "--also-scan '('", "--ignore 1:2", "--no-copies --also-scan x"]
        {
            assert_eq!(shell.run(&format!("gc {wrong}")).await.status, Some(2), "{wrong}");
        }
        assert_eq!(shell.contents("store").len(), 4);

        let report = shell.run("gc --delete --no-copies --grace 0S --settle '0 s' --json").await.succeeds();
        assert_eq!(report.column("garbage"), json!([{ "count": 1, "bytes": 70 }]));
        assert_eq!(report.column("referenced"), json!([{ "count": 3, "bytes": 600 }]));
        assert!(shell.contents("store").iter().all(|object| object.len() != 70));
        shell.run("verify --deep").await.succeeds();
    })
    .await;
}

#[tokio::test]
async fn gc_names_the_position_to_ignore() {
    deadline(async {
        let topic = Topic::embedded(1);
        let (shell, position) = (filled(&topic).await, format!("{}:0:3", topic.name));
        topic.send_plain(Some(b"junk"), Some(OwnedHeaders::new().insert(Reference::HEADER))).await;
        let gc = "gc --delete --also-scan ^topic --grace 0s --settle 0s --json";
        shell.run(gc).await.fails(&position).fails("nothing was deleted").fails("--ignore");
        let report = shell.run(&format!("{gc} --ignore {}-0-3", topic.name)).await.succeeds();
        assert_eq!(report.json()[0]["garbage"]["count"], 1);
    })
    .await;
}

#[tokio::test]
async fn verify_lists_each_fault_and_exits_with_1() {
    deadline(async {
        let topic = Topic::embedded(1);
        let shell = filled(&topic).await;
        fs::remove_file(shell.object(0).await).unwrap();
        fs::write(shell.object(2).await, [0; 300]).unwrap();

        let shallow = shell.run("verify").await;
        assert!(shallow.status == Some(1) && shallow.text().starts_with(&format!("{}-0-0\tMissing", topic.name)));
        assert!(shallow.text().ends_with("1 of 3 references cannot be resolved\n"));
        let deep = shell.run("verify --deep --json").await;
        assert_eq!(
            (deep.column("offset"), deep.column("kind")),
            (json!([0, 2, null]), json!(["Missing", "Corrupt", null]))
        );
    })
    .await;
}
