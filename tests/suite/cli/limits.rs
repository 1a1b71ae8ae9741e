//! `claim-check limits`

use serde_json::{Value, json};

use super::{Shell, closed_pipe, finish};
use crate::support::kafka::{BROKER, Topic};
use crate::support::{deadline, unique};

fn failing(report: &Value) -> Vec<&Value> {
    report["findings"].as_array().unwrap().iter().filter(|f| f["verdict"] == "fails").map(|f| &f["setting"]).collect()
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn following_the_printed_advice_makes_a_record_travel_inline() {
    deadline(async {
        let shell = Shell::new(&Topic::real(1, &[]).await);
        let files = shell.files(&[10_000_000]);
        let check = shell.run("limits check --size 10MB").await;
        assert_eq!(check.status, Some(1));
        assert!(check.text().contains("fix: set message.max.bytes=10016384 on the producer"), "{}", check.text());
        let advised = "-X message.max.bytes=10016384";
        shell.run(&format!("produce {advised} 0")).await.fails("max.message.bytes");

        assert!(shell.run("limits raise --size 10MB --dry-run").await.succeeds().text().starts_with("Would raise"));
        let raised = shell.run("limits raise --size '10 mb' --json").await.succeeds();
        assert_eq!((raised.column("before"), raised.column("after")), (json!([1_048_588]), json!([10_016_384])));

        assert_eq!(shell.run("limits check --size 10MB").await.status, Some(1));
        shell.run(&format!("limits check --size 10MB {advised}")).await.succeeds();
        shell.run(&format!("produce {advised} 0")).await.succeeds();
        assert!(shell.contents("store").is_empty() && shell.run("consume -e").await.succeeds().stdout == files[0]);
    })
    .await;
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn each_client_is_judged_on_its_own_properties() {
    deadline(async {
        let shell = Shell::new(&Topic::real(1, &[("max.message.bytes", "8388608")]).await);
        let check = "limits check --json --size 5MiB --producer message.max.bytes=6000000";
        shell.run(&format!("{check} --consumer max.partition.fetch.bytes=1000")).await.succeeds();
        let stalled =
            shell.run(&format!("{check} -X fetch.max.bytes=1000000 -X receive.message.max.bytes=2000000")).await;
        assert!(stalled.status == Some(1) && failing(&stalled.json()[0]) == ["receive.message.max.bytes"]);
        shell.run(&format!("{check} --producer max.request.size=5242880")).await.fails("use message.max.bytes");

        let unread = shell.command("limits check --size 5MiB").stdout(closed_pipe()).spawn().unwrap();
        assert_eq!(finish(unread).await.status, Some(1));
    })
    .await;
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn a_raise_creates_on_request_and_reports_what_still_stands_in_the_way() {
    deadline(async {
        let shell = Shell::with_options(&["-b", BROKER, "-t", &unique("topic")]);
        shell.run("limits check --size 20MB").await.fails("could not check");
        shell.run("limits raise --size 20MB").await.fails("does not exist");
        let created = shell.run("limits raise --size 20MB --create --partitions 2").await.succeeds();
        assert!(created.text().starts_with("Created") && created.text().contains("a claim check serves better"));
        shell.run("inspect -p 2").await.fails("it has 2");

        let shell = Shell::new(&Topic::real(1, &[("segment.bytes", "2097152")]).await);
        for dry_run in ["--dry-run", ""] {
            let raised = shell.run(&format!("limits raise --size 5MB --json {dry_run}")).await;
            assert!(raised.status == Some(1) && failing(&raised.json()[0]) == ["segment.bytes"]);
        }
        assert_eq!(shell.run("limits raise --size 1.5").await.status, Some(2));
    })
    .await;
}

#[tokio::test]
async fn a_cluster_that_shows_no_settings_could_not_be_checked() {
    deadline(async {
        let topic = Topic::embedded(1);
        let checked = Shell::new(&topic).run("limits check --size 1 --json").await;
        assert_eq!((checked.status, checked.column("verdict")), (Some(1), json!(["could not check"])));
    })
    .await;
}
