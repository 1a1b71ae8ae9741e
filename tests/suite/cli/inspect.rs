//! `claim-check inspect`

use kafka_claim_check::Reference;
use rdkafka::message::OwnedHeaders;
use rdkafka::producer::{FutureProducer, FutureRecord};
use serde_json::json;

use super::{Shell, closed_pipe, finish};
use crate::support::deadline;
use crate::support::kafka::{Topic, WAIT};

#[tokio::test]
async fn every_kind_of_record_is_one_line_of_plain_text() {
    deadline(async {
        let topic = Topic::embedded(1);
        let (shell, producer) = (Shell::new(&topic), topic.config(&[]).create::<FutureProducer>().unwrap());
        let record = || FutureRecord::<[u8], str>::to(&topic.name);
        let marked = OwnedHeaders::new().insert(Reference::HEADER);
        let hostile = record().key(b"\x1b[2J\n\t\xff").payload("");
        for record in [hostile, record(), record().payload("\x1b[2J\n").headers(marked)] {
            producer.send(record, WAIT).await.unwrap();
        }
        shell.files(&[5]);
        shell.run("produce -k cam-1 --threshold 0 0").await.succeeds();

        let listed = shell.run("inspect").await;
        let lines: Vec<Vec<_>> = listed.text().lines().map(|line| line.split('\t').skip(1).collect()).collect();
        assert_eq!((listed.status, lines.len()), (Some(1), 4));
        assert_eq!(lines[..2], [[r#""\u{1b}[2J\n\t�""#, "0", "inline"], ["-", "-", "tombstone"]]);
        assert!(lines[2][2].starts_with("unreadable: ") && !listed.text().contains('\x1b'));
        assert!(lines[3][..2] == [r#""cam-1""#, "5"] && lines[3][2].starts_with("file:///"));
        assert_eq!(shell.run("inspect --json").await.column("size"), json!([0, null, null, 5]));

        let saved = shell.run("consume --out out -c 2 --json").await.succeeds();
        assert_eq!((saved.column("size"), shell.contents("out").len()), (json!([0, null]), 1));
    })
    .await;
}

#[tokio::test]
async fn an_encryption_key_is_shown_only_on_request() {
    deadline(async {
        let topic = Topic::embedded(1);
        let shell = Shell::new(&topic);
        shell.files(&[5]);
        shell.run("produce --encrypt --threshold 0 0").await.succeeds();
        for (options, shown) in [
            ("-vv", false),
            ("--json", false),
            ("--show-encryption-keys", true),
            ("--json --show-encryption-keys", true),
        ] {
            let listed = shell.run(&format!("inspect {options}")).await;
            assert!(listed.text().contains("age"));
            assert_eq!(format!("{}{}", listed.text(), listed.stderr).contains("AGE-SECRET-KEY"), shown, "{options}");
        }
    })
    .await;
}

#[tokio::test]
async fn a_closed_pipe_ends_a_follow_quietly() {
    deadline(async {
        let topic = Topic::embedded(1);
        let shell = Shell::new(&topic);
        shell.files(&[5]);
        shell.run("produce 0").await.succeeds();
        finish(shell.command("inspect --follow").stdout(closed_pipe()).spawn().unwrap()).await.succeeds();
    })
    .await;
}

#[tokio::test]
async fn json_holds_no_control_character_that_a_terminal_would_obey() {
    deadline(async {
        let topic = Topic::embedded(1);
        let shell = Shell::new(&topic);
        shell.files(&[1]);
        shell.run("produce -k '\u{9b}2J\u{7f}' 0").await.succeeds();
        let shown = shell.run("inspect --json").await.succeeds();
        assert!(!shown.text().trim_end().contains(char::is_control), "{:?}", shown.text());
        assert_eq!(shown.column("key"), serde_json::json!(["\u{9b}2J\u{7f}"]));
    })
    .await;
}
