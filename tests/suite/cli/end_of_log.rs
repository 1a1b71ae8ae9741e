//! Commands that start or stop at the end of a log.

use rdkafka::Offset;
use rdkafka::consumer::{CommitMode, Consumer, StreamConsumer};
use serde_json::json;

use super::Shell;
use crate::support::kafka::Topic;
use crate::support::{deadline, kafka_proxy, until};

#[tokio::test]
#[ignore = "needs Kafka"]
async fn a_group_that_starts_at_the_end_gets_what_is_written_between_two_runs() {
    deadline(async {
        let (topic, target) = (Topic::real(1, &[]).await, Topic::real(1, &[]).await);
        let shell = Shell::new(&topic);
        let files = shell.files(&[10, 20]);
        let consume = format!("consume -G {} -o end -e", topic.name);
        let copy = format!("copy -G {0} -o end -e --to {0}", target.name);
        shell.run("produce 0").await.succeeds();
        assert_eq!(shell.run(&consume).await.succeeds().stdout, b"");
        shell.run(&copy).await.succeeds();

        shell.run("produce 1").await.succeeds();
        shell.run(&copy).await.succeeds();
        let consumed = shell.run(&consume).await.succeeds().stdout;
        assert_eq!((consumed, target.sizes().await), (files[1].to_vec(), vec![Some(20)]));
    })
    .await;
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn no_command_stops_where_a_leader_reports_the_end_early() {
    deadline(async {
        let (topic, target) = (Topic::real(1, &[]).await, Topic::real(1, &[]).await);
        let mut shell = Shell::new(&topic);
        let files = shell.files(&[200, 201, 202]);
        shell.run("produce -k key --threshold 0 0 1 2").await.succeeds();
        shell.kafka[1] = kafka_proxy::ending_early(3).await;

        let consumed = shell.run("consume -e").await.succeeds().stdout;
        let inspected = shell.run("inspect --json").await.succeeds().column("offset");
        shell.run(&format!("copy -e --to {}", target.name)).await.succeeds();
        shell.run("erase --key key --delete").await.succeeds();
        let left = shell.contents(&format!("store/{}", topic.name)).iter().filter(|file| files.contains(file)).count();
        assert_eq!((consumed.len(), inspected, target.sizes().await.len(), left), (603, json!([0, 1, 2]), 3, 0));
    })
    .await;
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn a_member_ends_only_when_its_whole_group_has_reached_the_end() {
    const BRIEF: [(&str, &str); 2] = [("session.timeout.ms", "6000"), ("heartbeat.interval.ms", "200")];
    let beside_a_member_that_does_nothing = async |copies: bool| {
        let (topic, target) = (Topic::real(2, &[]).await, Topic::real(2, &[]).await);
        let shell = Shell::new(&topic);
        shell.files(&[10]);
        for partition in 0..2 {
            shell.run(&format!("produce -p {partition} 0")).await.succeeds();
        }
        let idle: StreamConsumer =
            topic.group_config(&[&BRIEF[..], &[("enable.auto.commit", "false")]].concat()).create().unwrap();
        idle.subscribe(&[&topic.name]).unwrap();
        idle.recv().await.unwrap();
        let command = if copies { format!("copy --to {}", target.name) } else { "consume".into() };
        let settings = "-X auto.commit.interval.ms=100 -X heartbeat.interval.ms=200";
        let leaves_after_the_first_commit = async {
            let committed = until(async || (0..2).any(|partition| topic.committed(partition).is_some()));
            tokio::select! {
                () = committed => drop(idle),
                () = async { while idle.recv().await.is_ok() {} } => panic!("the other member has failed"),
            }
        };
        let line = format!("{command} -G {} -e {settings}", topic.name);
        let (finished, ()) = tokio::join!(shell.run(&line), leaves_after_the_first_commit);
        let read = if copies { target.sizes().await.len() } else { finished.stdout.len() / 10 };
        assert_eq!((finished.status, read, topic.committed(0), topic.committed(1)), (Some(0), 2, Some(1), Some(1)));
    };
    deadline(async { tokio::join!(beside_a_member_that_does_nothing(false), beside_a_member_that_does_nothing(true)) })
        .await;
}

#[tokio::test]
async fn an_offset_past_the_end_does_not_count_as_the_end() {
    deadline(async {
        // The embedded broker takes three seconds to form a group, and the command looks at the offsets meanwhile.
        let topic = Topic::embedded(1);
        topic.send_plain(Some(b"record"), None).await;
        let other: StreamConsumer = topic.group_config(&[]).create().unwrap();
        other.commit(&topic.all_partitions(Offset::Offset(100)), CommitMode::Sync).unwrap();
        let consumed = Shell::new(&topic).run(&format!("consume -e -G {}", topic.name)).await.succeeds();
        assert_eq!(consumed.stdout, b"record");
    })
    .await;
}
