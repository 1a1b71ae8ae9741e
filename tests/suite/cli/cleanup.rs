//! `claim-check gc` and `claim-check verify`

use std::fs;

use kafka_claim_check::{PayloadStore, Reference};
use rdkafka::message::OwnedHeaders;
use serde_json::json;

use super::Shell;
use crate::support::kafka::{Topic, WAIT};
use crate::support::{deadline, payload, unique};

/// Three objects that records name, and an orphan of 70 bytes.
async fn filled(topic: &Topic) -> Shell {
    let shell = Shell::new(topic);
    shell.files(&[100, 200, 300]);
    shell.run("produce --threshold 0 0 1 2").await.succeeds();
    let store = PayloadStore::from_url(shell.path("store").to_str().unwrap()).unwrap();
    let orphan = url::Url::parse(store.offload(&topic.name, payload(0, 70)).await.unwrap().uri()).unwrap();
    // A producer that crashed would have left no note.
    fs::remove_file(orphan.join("../_writer.unknown").unwrap().to_file_path().unwrap()).unwrap();
    shell
}

#[tokio::test]
async fn gc_deletes_only_when_told_to() {
    deadline(async {
        let topic = Topic::embedded(1);
        let shell = filled(&topic).await;
        assert_eq!(shell.run("gc --json").await.succeeds().column("young"), json!([{ "count": 1, "bytes": 70 }]));
        let dry_run = shell.run("gc --grace 0s").await.succeeds();
        assert!(dry_run.text().contains(&topic.name) && dry_run.text().contains("dry run"), "{}", dry_run.text());
        for wrong in [
            "--grace 24",
            "--grace 1M",
            "--also-scan '('",
            "--ignore 1:2",
            "--ignore t:0:5-9",
            "--ignore t:0:9..5",
            "--no-copies --also-scan x",
        ] {
            assert_eq!(shell.run(&format!("gc {wrong}")).await.status, Some(2), "{wrong}");
        }
        assert_eq!(shell.contents("store").len(), 4);

        let report = shell.run("gc --delete --grace 0S --settle '0 s' --json").await.succeeds();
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

#[tokio::test]
async fn gc_reports_all_stale_markers_in_one_run_and_ignores_them_together() {
    deadline(async {
        let topic = Topic::embedded(1);
        let (shell, copies) = (filled(&topic).await, topic.sibling("dlq".into()).await);
        let producer: rdkafka::producer::FutureProducer = topic.config(&[]).create().unwrap();
        let stale = || copies.record().payload(b"data").headers(OwnedHeaders::new().insert(Reference::HEADER));
        futures::future::try_join_all((0..10_000).map(|_| producer.send(stale(), WAIT))).await.unwrap();
        topic.send_plain(Some(b"junk"), stale().headers).await;

        let (gc, both) = ("gc --delete -t dlq --grace 0s --settle 0s --json", ["dlq:0:0..9999", ":0:3"]);
        let refusal = async |line: &str| shell.run(line).await.json()[1]["error"].as_str().unwrap().to_owned();
        let refused = refusal(gc).await;
        assert!(refused.contains("10001 records") && both.iter().all(|span| refused.contains(span)), "{refused}");
        let advised = refused.split(' ').find(|word| word.starts_with("dlq:")).unwrap();
        assert!(refusal(&format!("{gc} --ignore {}", advised.replace("9999", "9998"))).await.contains("dlq:0:9999"));
        assert_eq!(shell.run(&format!("{gc} --ignore {advised}")).await.succeeds().json()[1]["garbage"]["count"], 1);
    })
    .await;
}

#[tokio::test]
async fn verify_says_which_records_it_did_not_check() {
    deadline(async {
        let topic = Topic::embedded(1);
        let shell = Shell::new(&topic);
        let flag = rdkafka::message::Header { key: "__large.message.backed.value", value: Some(&[1]) };
        topic.send_plain(Some(b"\x01s3://bucket/topic/values/gone"), None).await;
        topic.send_plain(Some(b"s3://bucket/topic/values/gone"), Some(OwnedHeaders::new().insert(flag))).await;
        topic.send_plain(Some(b"\x00inline"), None).await;
        topic.send_plain(Some(b"\x01binary data"), None).await;
        let verified = shell.run("verify --deep").await.succeeds();
        assert!(verified.text().contains("2 records in bakdata's format were not checked"), "{}", verified.text());
        assert_eq!(shell.run("verify --json").await.succeeds().column("unchecked"), json!([2]));
    })
    .await;
}

#[tokio::test]
async fn the_report_of_one_topic_has_the_form_that_scripts_rely_on() {
    deadline(async {
        let topic = Topic::embedded(1);
        let (shell, tally) = (filled(&topic).await, |count, bytes| json!({ "count": count, "bytes": bytes }));
        let expected = json!({
            "dry_run": true, "topics": [topic.name], "records": 3, "referenced": tally(3, 600), "young": tally(1, 70),
            "garbage": tally(0, 0), "unfinished": tally(0, 0), "folders": 0,
        });
        assert_eq!(shell.run("gc --json").await.succeeds().json(), [expected]);
        assert_eq!(shell.run("gc").await.succeeds().text().lines().count(), 6);
        assert_eq!(shell.run("verify --json").await.succeeds().json(), [json!({ "references": 3, "faults": 0 })]);
    })
    .await;
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn many_topics_get_a_line_each_and_one_that_is_refused_makes_the_status_1() {
    deadline(async {
        let topic = Topic::real(1, &[]).await;
        let shell = filled(&topic).await;
        let (gone, misspelt) = (unique("gone"), unique("misspelt"));
        let store = PayloadStore::from_url(shell.path("store").to_str().unwrap()).unwrap();
        store.offload(&gone, payload(0, 70)).await.unwrap();

        for (command, status) in [("gc --no-copies --grace 0s", "collected"), ("verify", "checked")] {
            let all = shell.run(&format!("{command} --all-topics --json")).await.succeeds();
            assert_eq!(all.column("topic"), json!([topic.name, gone, null]));
            assert_eq!(all.column("status"), json!([status, "gone", null]));

            let text = shell.run(&format!("{command} --all-topics -t {misspelt}")).await;
            let lines: Vec<_> = text.text().lines().filter_map(|line| line.split_once('\t')).collect();
            assert_eq!(Vec::from_iter(lines.iter().map(|line| line.0)), [&misspelt, &topic.name, &gone]);
            assert!(text.status == Some(1) && lines[0].1.contains("does not exist"), "{}", text.text());
        }
        let two = shell.run(&format!("gc -t {misspelt} --no-copies --delete --grace 0s --settle 0s --json")).await;
        assert_eq!((two.status, two.column("kind")), (Some(1), json!(["Missing", null, null])));
        assert_eq!((&two.json()[1]["garbage"]["count"], &two.json()[2]["refused"]), (&json!(1), &json!(1)));

        let unnamed = Shell::with_options(&["-b", &topic.brokers]);
        for wrong in ["gc", "verify", "gc --all-topics --deleted-topic"] {
            assert_eq!(unnamed.run(wrong).await.status, Some(2), "{wrong}");
        }
    })
    .await;
}

#[tokio::test]
async fn garbage_that_waits_for_adoption_makes_the_status_1_and_the_totals_reach_prometheus() {
    deadline(async {
        let topic = Topic::embedded(1);
        let shell = filled(&topic).await;
        let unnoted = shell.path("store").join(crate::cleanup::name(&topic, 9 * crate::cleanup::DAY));
        fs::create_dir_all(unnoted.parent().unwrap()).and_then(|()| fs::write(&unnoted, "old")).unwrap();
        let has_lines = async |command: &str, status, lines: &[&str]| {
            assert_eq!(shell.run(&format!("{command} --metrics-file m.prom")).await.status, Some(status), "{command}");
            let text = fs::read_to_string(shell.path("m.prom")).unwrap().replace(&topic.name, "t");
            assert!(lines.iter().all(|line| text.contains(&format!("\nclaim_check_{line}\n"))), "{text}");
        };
        let gc = "gc --delete --grace 0s --settle 0s";
        let waiting =
            [r#"gc_objects{topic="t",state="foreign"} 1"#, r#"gc_bytes{topic="t",state="garbage"} 70"#, "gc_success 0"];
        has_lines(gc, 1, &waiting).await;
        has_lines(&format!("{gc} --adopt"), 0, &[r#"gc_bytes{topic="t",state="garbage"} 3"#, "gc_success 1"]).await;
        has_lines(&format!("{gc} --store unmounted"), 1, &["gc_success 0"]).await;
        fs::remove_file(shell.object(0).await).unwrap();
        has_lines("verify", 1, &[r#"verify_faults{topic="t"} 1"#, r#"verify_references{topic="t"} 3"#]).await;
        shell.run("gc --metrics-file no/such/folder").await.fails("cannot write");
    })
    .await;
}
