//! `status`, `erase`, `copy` and `link`, beside what the runbooks show.

use std::fs;

use rdkafka::message::OwnedMessage;
use rdkafka::{Message, Offset};
use serde_json::json;
use tokio::process::Command;

use super::Shell;
use crate::cleanup::{delete_records, forward};
use crate::support::clients::header_list;
use crate::support::kafka::{SECOND_BROKER, Topic};
use crate::support::stores::Place;
use crate::support::{MIB, deadline, output_of, unique, until};

#[tokio::test]
#[ignore = "needs Kafka"]
async fn erase_says_what_it_cannot_erase_ends_the_same_when_repeated_and_leaves_its_marker_to_gc() {
    deadline(async {
        let topic = Topic::real(1, &[]).await;
        let shell = Shell::new(&topic);
        let files = shell.files(&[200, 201, 5]);
        fs::write(shell.path("store/own"), "mine").unwrap();
        for line in ["-k a --threshold 9 0 2", "-k b --threshold 9 1", "-k a --existing store/own"] {
            shell.run(&format!("produce {line}")).await.succeeds();
        }
        // As if an earlier run had been killed between its two steps.
        let object = shell.object(0).await;
        let marker = object.with_extension("erased");
        fs::write(&marker, "").unwrap();
        for _ in 0..2 {
            let report = shell.run("erase --key a --delete --json").await;
            assert_eq!((report.status, report.column("erased")), (Some(1), json!([true, false, false, null])));
            assert!(!object.exists() && marker.exists() && shell.path("store/own").exists());
        }

        let consumed = shell.run("consume -e").await;
        assert_eq!((consumed.status, consumed.stdout), (Some(0), [&files[2][..], &files[1], b"mine"].concat()));
        assert_eq!(shell.run("verify --json").await.succeeds().column("erased"), json!([1]));
        assert_eq!(shell.run("status -G none --json").await.succeeds().column("lag"), json!([4]));

        let dead_letters = topic.sibling(unique("dead")).await;
        forward(
            &kafka_claim_check::Reference::from_message(&topic.raw_records().await[2]).unwrap().unwrap(),
            &dead_letters,
        )
        .await;
        let elsewhere = Shell { store: shell.path("store").to_str().unwrap().into(), ..Shell::new(&dead_letters) };
        assert!(elsewhere.run("erase --at 0:0 --delete").await.text().contains("outside the topic's folder"));
        shell.run("erase --at 0:99").await.fails("no record at offset 99");

        for (log_start, is_kept) in [(0, true), (1, false)] {
            delete_records(&topic, 0, Offset::Offset(log_start)).await;
            shell.run("gc --delete --no-copies --grace 0s --settle 0s").await.succeeds();
            assert_eq!(marker.exists(), is_kept);
        }
    })
    .await;
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn erase_in_an_empty_mount_point_says_that_it_found_no_object() {
    deadline(async {
        let topic = Topic::real(1, &[]).await;
        let shell = Shell::new(&topic);
        shell.files(&[200]);
        shell.run("produce -k a --threshold 0 0").await.succeeds();
        fs::rename(shell.path("store"), shell.path("share")).unwrap();
        fs::create_dir(shell.path("store")).unwrap();
        assert!(shell.run("erase --key a").await.succeeds().text().contains("is mounted"));
        assert_eq!(shell.run("erase --key a --delete --json").await.succeeds().column("missing"), json!([true, 1]));

        fs::remove_dir_all(shell.path("store")).unwrap();
        fs::rename(shell.path("share"), shell.path("store")).unwrap();
        for _ in 0..2 {
            let report = shell.run("erase --key a --delete --json").await.succeeds();
            assert_eq!(report.column("missing"), json!([false, 0]));
        }
    })
    .await;
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn a_copy_keeps_all_of_each_record_and_its_encoding_and_counts_what_is_erased() {
    deadline(async {
        let (topic, target) = (Topic::real(2, &[]).await, Topic::real(2, &[]).await);
        let shell = Shell::new(&topic);
        shell.files(&[20 * MIB, 5, 300]);
        fs::write(shell.path("text"), "text ".repeat(MIB)).unwrap();
        for line in ["-p 1 -k a -H h=1 -H null 0 1", "-p 0 --threshold 0 2", "-p 1 --compress --encrypt text"] {
            shell.run(&format!("produce {line}")).await.succeeds();
        }
        topic.send_plain(None, None).await;
        shell.run("erase --at 0:0 --delete").await.succeeds();

        let report = shell.run(&format!("copy --to {} --to-store new -e --json", target.name)).await.succeeds();
        assert_eq!(report.json(), [json!({ "records": 4, "bytes": 25 * MIB + 5, "erased": 1 })]);
        let whole = async |topic: &Topic, store: &str| {
            let (store, mut records) =
                (kafka_claim_check::PayloadStore::from_url(shell.path(store).to_str().unwrap()).unwrap(), Vec::new());
            for raw in topic.raw_records().await {
                let encoding =
                    kafka_claim_check::Reference::from_message(&raw).unwrap().map(|it| it.encoding().join(" "));
                let describe = |it: OwnedMessage| {
                    let (key, value) = (it.key().map(Vec::from), it.payload().map(blake3::hash));
                    (it.partition(), key, header_list(it.headers()), it.timestamp(), value, encoding)
                };
                records.extend(store.resolve(&raw).await.map(describe));
            }
            records.sort_by_key(|record| record.0);
            records
        };
        assert_eq!(whole(&target, "new").await, whole(&topic, "store").await);

        let inline = format!("copy --to {} --inline -e", target.name);
        shell.run(&inline).await.fails(&format!("stopped at {} [1] at offset 0", topic.name));
        shell.run("produce -p 0 --threshold 0 --encrypt 2").await.succeeds();
        shell.run(&format!("{inline} -o -1")).await.fails("in the clear");
    })
    .await;
}

#[tokio::test]
#[ignore = "needs Kafka and second-kafka"]
async fn a_copy_refuses_a_target_that_would_lose_records() {
    deadline(async {
        let topic = Topic::real(1, &[]).await;
        let (shell, wider, namesake) = (Shell::new(&topic), Topic::real(2, &[]).await, topic.namesake().await);
        shell.files(&[200]);
        shell.run("produce --threshold 0 0").await.succeeds();
        topic.send_plain(topic.raw_records().await[0].payload(), None).await;

        shell.run(&format!("copy -e --to {}", wider.name)).await.fails("has 2");
        shell.run(&format!("copy -e --to {} --to-store new", topic.name)).await.fails("itself");
        let abroad = format!("copy -e --to {} --to-brokers {SECOND_BROKER}", topic.name);
        shell.run(&abroad).await.fails("own folder");
        std::os::unix::fs::symlink("store", shell.path("alias")).unwrap();
        shell.run(&format!("{abroad} --to-store alias")).await.fails("own folder");
        shell.run(&format!("{abroad} --to-store new")).await.succeeds();
        assert_eq!(namesake.sizes().await, [Some(200); 2]);

        let (source, small) = (Topic::real(1, &[]).await, Topic::real(1, &[("max.message.bytes", "300000")]).await);
        for size in [200_000, 200_000, 850_000, 10] {
            source.send_plain(Some(&vec![0; size]), None).await;
        }
        Shell::new(&source).run(&format!("copy -e --to {}", small.name)).await.fails("at offset 2");
        assert_eq!(small.sizes().await, [Some(200_000); 2]);
    })
    .await;
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn a_copy_that_is_killed_resumes_and_loses_nothing() {
    deadline(async {
        let (topic, target, place) = (Topic::real(1, &[]).await, Topic::real(1, &[]).await, Place::filesystem());
        let shell = Shell { store: place.url.clone(), ..Shell::new(&topic) };
        topic.fill(&place.store(), 0, 1..=1_500).await;
        let copy = format!(
            "copy --to {} -G {} -e -X session.timeout.ms=6000 -X auto.commit.interval.ms=20",
            target.name, topic.name
        );
        let mut first = shell.command(&copy).spawn().unwrap();
        until(async || topic.committed(0) > Some(100)).await;
        first.kill().await.unwrap();
        shell.run(&copy).await.succeeds();

        let mut next = 1;
        for size in target.sizes().await.into_iter().flatten() {
            assert!(size <= next, "{size} came before {next}");
            next = next.max(size + 1);
        }
        assert_eq!(next, 1_501);
    })
    .await;
}

#[tokio::test]
#[ignore = "needs Kafka and S3"]
async fn a_copy_converts_bakdatas_format() {
    deadline(async {
        let (topic, target) = (Topic::real(1, &[]).await, Topic::real(1, &[]).await);
        let shell = Shell { store: Place::s3().url, ..Shell::new(&topic) };
        let files = shell.files(&[2 * MIB, 5]);
        shell.run("produce --format bakdata 0 1").await.succeeds();
        shell.run(&format!("copy --format bakdata --to {} -e", target.name)).await.succeeds();
        let copies = Shell { store: shell.store.clone(), ..Shell::new(&target) };
        assert!(copies.run("consume -e").await.succeeds().stdout == files.concat());
    })
    .await;
}

#[tokio::test]
#[ignore = "needs S3"]
async fn a_link_opens_without_credentials_and_is_refused_where_it_would_not_give_the_payload() {
    deadline(async {
        let topic = Topic::embedded(1);
        let (shell, local) = (Shell { store: Place::s3().url, ..Shell::new(&topic) }, Shell::new(&topic));
        let files = shell.files(&[200]);
        for options in ["--threshold 0", "--threshold 0 --encrypt", ""] {
            shell.run(&format!("produce {options} 0")).await.succeeds();
        }
        local.files(&[200]);
        local.run("produce --threshold 0 0").await.succeeds();

        let url = shell.run("link --at 0:0 --expires 10m").await.succeeds();
        assert_eq!(output_of(Command::new("curl").args(["-fsS", url.text().trim()])).await, files[0]);
        shell.run("link --at 0:0 --expires 8d").await.fails("7 days");
        shell.run("link --at 0:1").await.fails("encrypted");
        shell.run("link --at 0:2").await.fails("no payload in the store");
        local.run("link --at 0:3").await.fails("sign URLs");
    })
    .await;
}

#[tokio::test]
async fn status_fails_for_a_missing_store_though_the_next_record_is_inline() {
    deadline(async {
        let topic = Topic::embedded(1);
        topic.send_plain(Some(b"inline"), None).await;
        let shell = Shell::new(&topic);
        shell.run("status -G group").await.succeeds();
        shell.run("status -G group --store unmounted").await.fails("unmounted");
    })
    .await;
}
