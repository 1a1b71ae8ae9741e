//! Property files, and the one message that a wrong set-up ends with.

use std::fs;
use std::net::TcpListener;

use futures::future::join_all;

use super::{Shell, finish};
use crate::limits::secure;
use crate::support::kafka::{BROKER, Topic};
use crate::support::{deadline, unique};

#[tokio::test]
async fn property_files_are_read_as_people_save_them() {
    deadline(async {
        let topic = Topic::embedded(1);
        let (shell, brokers) = (Shell::with_options(&["-F", "properties", "-t", &topic.name]), &topic.brokers);
        let notepad = format!("\u{feff}bootstrap.servers={brokers}\r\n# café\r\n");
        for file in [
            format!("\n  # a comment\n\tBootstrap.Servers = {brokers}  \nclient.id=a=b#c").into_bytes(),
            [b"# caf\xe9\nmetadata.broker.list=", brokers.as_bytes()].concat(),
            notepad.encode_utf16().flat_map(u16::to_le_bytes).collect(),
            notepad.into_bytes(),
        ] {
            fs::write(shell.path("properties"), file).unwrap();
            shell.run("inspect").await.succeeds();
        }

        fs::write(shell.path("properties"), "metadata.broker.list=127.0.0.1:1\nsecurity.protocol=wrong").unwrap();
        shell.run(&format!("inspect -b {brokers} -X security.protocol=plaintext")).await.succeeds();
    })
    .await;
}

#[tokio::test]
async fn a_bad_property_is_placed_without_repeating_its_value() {
    deadline(async {
        let shell = Shell::with_options(&["-b", "127.0.0.1:1", "-t", "topic"]);
        for (file, cause) in [
            (&b"# comment\nmy password is hunter2="[..], "line 2"),
            (b"sasl.password=hunter2\xe9", "not UTF-8"),
            (b"sasl.password=hunter2\0", "nul"),
            (b"sasl.pasword=hunter2", "sasl.pasword"),
            (b"sasl.jaas.config=Module required password=\"hunter2\";", "use sasl.username and sasl.password"),
        ] {
            fs::write(shell.path("properties"), file).unwrap();
            assert!(!shell.run("inspect -F properties").await.fails(cause).stderr.contains("hunter2"));
        }
        let mistyped = shell.run("inspect -X sasl.password:hunter2").await;
        assert!(mistyped.status == Some(2) && !mistyped.stderr.contains("hunter2"));
        shell.run("inspect -F missing").await.fails("cannot read \"missing\"");
    })
    .await;
}

#[tokio::test]
async fn an_unreachable_broker_ends_every_command() {
    deadline(async {
        let shell = Shell::with_options(&["-b", "127.0.0.1:1", "-t", "topic"]);
        let commands =
            ["produce -", "consume", "consume -G group", "inspect", "limits check --size 1", "limits raise --size 1"];
        for finished in join_all(commands.map(|command| shell.run(command))).await {
            finished.fails("Connection refused");
        }
    })
    .await;
}

#[tokio::test]
#[ignore = "needs secure-kafka"]
async fn a_wrong_advertised_address_is_named() {
    deadline(async {
        let shell = Shell::with_options(&["-b", "127.0.0.1:9097", "-t", &secure::topic("topic", &[]).await]);
        for finished in join_all(["produce -", "consume -G group", "inspect"].map(|command| shell.run(command))).await {
            finished.fails("broker 1 does not answer at its advertised address");
        }
    })
    .await;
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn a_missing_topic_is_named() {
    deadline(async {
        let name = unique("topic");
        let shell = Shell::with_options(&["-b", BROKER, "-t", &name]);
        for command in ["produce -", "consume", "consume -G group", "inspect"] {
            shell.run(command).await.fails(&format!("cannot find topic {name}: it does not exist"));
        }
    })
    .await;
}

#[tokio::test]
#[ignore = "needs S3"]
async fn a_store_that_cannot_be_used_is_named_with_the_cause() {
    deadline(async {
        let (topic, silent) = (Topic::embedded(1), TcpListener::bind("127.0.0.1:0").unwrap());
        let (shell, silent) = (Shell::new(&topic), format!("http://{}", silent.local_addr().unwrap()));
        let cases = [
            ("s3://claim-check", Some(("AWS_SECRET_ACCESS_KEY", "hunter2")), "SignatureDoesNotMatch"),
            ("s3://claim-check", Some(("AWS_ENDPOINT", "http://127.0.0.1:1")), "Connection refused"),
            ("s3://claim-check", Some(("AWS_ENDPOINT", &silent)), "s3://claim-check"),
            ("hdfs://127.0.0.1:1/payloads", None, "hdfs://127.0.0.1:1/payloads"),
            ("ftp://127.0.0.1/payloads", None, "ftp"),
            ("s3://user:hunter2@claim-check", None, "URL"),
        ];
        let runs = ["produce -", "consume -e"].into_iter().flat_map(|command| cases.map(|case| (command, case)));
        join_all(runs.map(async |(command, (store, variable, cause))| {
            let child = shell.command(&format!("{command} --store {store}")).envs(variable).spawn().unwrap();
            assert!(!finish(child).await.fails(cause).stderr.contains("hunter2"));
        }))
        .await;
        // Reading only: this server makes a bucket that is written to.
        shell.run(&format!("consume -e --store s3://{}", unique("missing"))).await.fails("the bucket does not exist");
    })
    .await;
}

#[tokio::test]
async fn every_command_has_examples_and_completions() {
    deadline(async {
        let shell = Shell::with_options(&[]);
        for command in ["", "produce", "consume", "inspect", "limits check", "limits raise", "completions"] {
            assert!(shell.run(&format!("{command} --help")).await.succeeds().text().contains("Examples:"), "{command}");
        }
        for name in ["bash", "zsh", "fish"] {
            assert!(shell.run(&format!("completions {name}")).await.succeeds().text().contains("skip-unresolvable"));
        }
        for wrong in ["inspect -t topic", "consume -b 127.0.0.1:1 -t topic --json", "limits check -t topic --size ten"]
        {
            assert_eq!(shell.run(wrong).await.status, Some(2), "{wrong}");
        }
    })
    .await;
}
