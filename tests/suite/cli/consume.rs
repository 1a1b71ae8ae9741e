//! `claim-check consume`

use std::fs;

use serde_json::json;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};

use super::{Shell, finish, signal};
use crate::support::kafka::Topic;
use crate::support::{MIB, deadline, in_own_process};

#[tokio::test]
async fn offset_count_and_partition_choose_the_records() {
    deadline(async {
        let topic = Topic::embedded(2);
        let shell = Shell::new(&topic);
        let files = shell.files(&[1, 2, 3, 4]);
        shell.run("produce -p 1 0 1 2 3").await.succeeds();
        for (options, expected) in [
            ("-e", 0..4),
            ("-c 2", 0..2),
            ("-p 1 -o 1 -c 2", 1..3),
            ("-o -1 -e", 3..4),
            ("-o END -e", 0..0),
            ("-p 0 -e", 0..0),
        ] {
            assert_eq!(
                shell.run(&format!("consume {options}")).await.succeeds().stdout,
                files[expected].concat(),
                "{options}"
            );
        }
        shell.run("consume -p 1 -o 99 -e").await.fails("does not have the offset");

        let saved = shell.run("consume --out a/b -o -1 -e --json").await.succeeds();
        assert_eq!(saved.column("file"), json!([format!("a/b/{}-1-3", topic.name)]));
    })
    .await;
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn a_group_commits_only_what_is_whole_on_disk() {
    deadline(async {
        let topic = Topic::real(1, &[]).await;
        let (shell, name) = (Shell::new(&topic), &topic.name);
        let files = shell.files(&[10, 2 * MIB, 10, 10]);
        shell.run("produce 0 1 2 3").await.succeeds();
        let consume = format!("consume -G {name} --out out -e");

        let obstacle = shell.path(&format!("out/{name}-0-1"));
        fs::create_dir_all(&obstacle).unwrap();
        shell.run(&format!("{consume} --skip-unresolvable")).await.fails("cannot write");
        assert_eq!((topic.committed(0), shell.contents("out").len()), (Some(1), 1));

        fs::remove_dir(obstacle).unwrap();
        assert_eq!(shell.run(&format!("{consume} -c 2 --json")).await.succeeds().column("offset"), json!([1, 2]));
        assert_eq!(topic.committed(0), Some(3));
        assert_eq!(shell.run(&format!("{consume} --json")).await.succeeds().column("offset"), json!([3]));
        assert!(shell.contents("out") == files);

        // Without -G a group in the properties is neither resumed nor moved.
        shell.run(&format!("consume -c 1 -X group.id={name} -X enable.auto.commit=true")).await.succeeds();
        assert_eq!(topic.committed(0), Some(4));
    })
    .await;
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn it_stops_at_a_record_that_it_cannot_resolve_unless_told_to_skip() {
    deadline(async {
        let topic = Topic::real(1, &[]).await;
        let (shell, name) = (Shell::new(&topic), &topic.name);
        let files = shell.files(&[10, 20, 30, 40, 50]);
        shell.run("produce --threshold 0 0 1 2").await.succeeds();
        shell.run("produce --threshold 0 --store elsewhere 3").await.succeeds();
        shell.run("produce 4").await.succeeds();
        fs::remove_file(shell.object(1).await).unwrap();
        fs::write(shell.object(2).await, [0; 30]).unwrap();

        let consume = format!("consume -G {name} --out out -e");
        shell.run(&consume).await.fails(&format!("{name}-0-1")).fails("--skip-unresolvable");
        assert_eq!((topic.committed(0), shell.contents("out")), (Some(1), files[..1].to_vec()));

        let skipping = shell.run(&format!("{consume} --skip-unresolvable")).await;
        assert_eq!((skipping.status, skipping.stderr.lines().count()), (Some(0), 3), "{}", skipping.stderr);
        assert_eq!((topic.committed(0), shell.contents("out")), (Some(5), vec![files[0].clone(), files[4].clone()]));

        let piped = shell.run("consume -e --skip-unresolvable --also-read elsewhere").await;
        assert_eq!((piped.status, piped.stdout), (Some(0), [&files[0][..], &files[3], &files[4]].concat()));
    })
    .await;
}

#[tokio::test]
async fn a_payload_that_is_partly_on_standard_output_is_never_skipped() {
    deadline(async {
        let topic = Topic::embedded(1);
        let shell = Shell::new(&topic);
        shell.files(&[20 * MIB]);
        shell.run("produce 0").await.succeeds();
        fs::write(shell.object(0).await, vec![0; 20 * MIB]).unwrap();
        shell.run("consume -e --skip-unresolvable").await.fails("checksum");
    })
    .await;
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn a_signal_stops_it_cleanly_with_its_work_committed() {
    deadline(async {
        let topic = Topic::real(1, &[]).await;
        let shell = Shell::new(&topic);
        shell.files(&[2 * MIB]);
        for (name, committed) in [("INT", 1), ("TERM", 2)] {
            shell.run("produce 0").await.succeeds();
            let mut consumer = shell.command(&format!("consume -G {} --out out", topic.name)).spawn().unwrap();
            BufReader::new(consumer.stdout.as_mut().unwrap()).read_line(&mut String::new()).await.unwrap();
            signal(&consumer, name).await;
            finish(consumer).await.succeeds();
            assert_eq!(topic.committed(0), Some(committed));
        }
    })
    .await;
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn a_closed_pipe_stops_it_cleanly_and_the_unfinished_record_is_not_committed() {
    deadline(async {
        let topic = Topic::real(1, &[]).await;
        let shell = Shell::new(&topic);
        shell.files(&[10, 5 * MIB]);
        shell.run("produce 0 1").await.succeeds();
        let mut consumer = shell.command(&format!("consume -G {}", topic.name)).spawn().unwrap();
        consumer.stdout.take().unwrap().read_exact(&mut [0; 100]).await.unwrap();
        finish(consumer).await.succeeds();
        assert_eq!(topic.committed(0), Some(1));
    })
    .await;
}

#[tokio::test]
async fn it_gives_up_when_the_cluster_goes_away() {
    in_own_process(async {
        let topic = Topic::embedded(1);
        let shell = Shell::new(&topic);
        shell.files(&[10]);
        shell.run("produce 0").await.succeeds();
        let mut consumer = shell.command("consume").spawn().unwrap();
        consumer.stdout.as_mut().unwrap().read_exact(&mut [0; 10]).await.unwrap();
        topic.mock.as_ref().unwrap().broker_down(1).unwrap();
        finish(consumer).await.fails("cannot reach Kafka");
    })
    .await;
}

#[tokio::test]
async fn a_signal_within_a_payload_on_standard_output_is_a_failure() {
    deadline(async {
        let topic = Topic::embedded(1);
        let shell = Shell::new(&topic);
        shell.files(&[20 * MIB]);
        shell.run("produce 0").await.succeeds();
        let mut consumer = shell.command("consume -e").spawn().unwrap();
        let mut unread = consumer.stdout.take().unwrap();
        unread.read_exact(&mut [0; 10]).await.unwrap();
        signal(&consumer, "TERM").await;
        finish(consumer).await.fails("not whole");
    })
    .await;
}
