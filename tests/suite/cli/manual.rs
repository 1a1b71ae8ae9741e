//! The policies of the manual, as they are printed there.

use serde_json::json;
use tokio::process::Command;

use super::{Finished, Shell, finish};
use crate::cleanup::delete_records;
use crate::support::kafka::Topic;
use crate::support::{MIB, deadline, output_of, unique};

pub const CLEANUP: &str = include_str!("../../../docs/cleanup.md");
const STORES: &str = include_str!("../../../docs/stores.md");
const MINIO: &str = "http://127.0.0.1:9100";

/// The code blocks from a heading on.
pub fn blocks<'a>(page: &'a str, heading: &str) -> impl Iterator<Item = &'a str> + use<'a> {
    let (_, section) = page.split_once(&format!("# {heading}\n")).unwrap_or_else(|| panic!("no {heading:?}"));
    section.split("```").skip(1).step_by(2).map(|block| block.split_once('\n').unwrap().1)
}

/// A user of MinIO who has one policy and nothing else.
struct Role<'a> {
    shell: &'a Shell,
    keys: Vec<(&'static str, String)>,
}

impl<'a> Role<'a> {
    /// The policy is for `s3://bucket/payloads` and the topic `videos`.
    async fn new(shell: &'a Shell, topic: &Topic, policy: &str) -> Self {
        let prefix = shell.store.strip_prefix("s3://claim-check/").unwrap();
        let policy = policy.replace(":::bucket", ":::claim-check").replace("payloads", prefix);
        let mut curl = Command::new("curl");
        curl.args(["-sS", "--fail-with-body", "--aws-sigv4", "aws:amz:us-east-1:sts", MINIO]);
        curl.args(["-u", "claim-check:claim-check-secret", "-d", "Action=AssumeRole&Version=2011-06-15"]);
        curl.args(["--data-urlencode", &format!("Policy={}", policy.replace("videos", &topic.name))]);
        let answer = String::from_utf8(output_of(&mut curl).await).unwrap();
        let field = |name: &str| answer.split(['<', '>']).skip_while(|part| *part != name).nth(1).unwrap().to_owned();
        let keys = vec![
            ("AWS_ENDPOINT", MINIO.to_owned()),
            ("AWS_ACCESS_KEY_ID", field("AccessKeyId")),
            ("AWS_SECRET_ACCESS_KEY", field("SecretAccessKey")),
            ("AWS_SESSION_TOKEN", field("SessionToken")),
        ];
        Self { shell, keys }
    }

    async fn run(&self, line: &str) -> Finished {
        finish(self.shell.command(line).envs(self.keys.clone()).spawn().unwrap()).await
    }
}

fn on_minio(topic: &Topic) -> Shell {
    Shell { store: format!("s3://claim-check/{}", unique("test")), ..Shell::new(topic) }
}

pub const DELETE: &str = "gc --no-copies --delete --grace 0s --settle 0s --json";

/// Folders that are in use have such roles, so no later release may need more.
#[tokio::test]
#[ignore = "needs Kafka, second-kafka and MinIO"]
async fn the_first_releases_rights_are_enough() {
    deadline(async {
        let topic = Topic::real(1, &[]).await;
        let (shell, mirror) = (on_minio(&topic), topic.namesake().await);
        let policy = |rights: &[(&str, &str)]| {
            let allow = |(action, below): &(&str, &str)| json!({ "Effect": "Allow", "Action": action, "Resource": format!("arn:aws:s3:::bucket{below}") });
            json!({ "Version": "2012-10-17", "Statement": Vec::from_iter(rights.iter().map(allow)) }).to_string()
        };
        let (all, folder, note) = ("/payloads/*", "/payloads/videos/*", "/payloads/videos/_cluster-id");
        let list = ("s3:ListBucket", "");
        let producer = policy(&[("s3:PutObject", all), ("s3:AbortMultipartUpload", all)]);
        let verify = policy(&[list, ("s3:GetObject", folder)]);
        let dry_run = policy(&[list, ("s3:GetObject", note)]);
        let gc = policy(&[list, ("s3:DeleteObject", folder), ("s3:GetObject", note), ("s3:PutObject", note)]);

        shell.files(&[100, 200, 300]);
        Role::new(&shell, &topic, &producer).await.run("produce --threshold 0 0 1 2").await.succeeds();
        delete_records(&topic, 0, rdkafka::Offset::Offset(1)).await;
        Role::new(&shell, &topic, &verify).await.run("verify --deep").await.succeeds();
        Role::new(&shell, &topic, &dry_run).await.run("gc --no-copies").await.succeeds();
        let report = Role::new(&shell, &topic, &gc).await.run(DELETE).await.succeeds();
        assert_eq!(report.json()[0]["garbage"]["count"], 1);

        let moved = Shell { store: shell.store.clone(), ..Shell::new(&mirror) };
        let gc = Role::new(&moved, &topic, &gc).await;
        gc.run(DELETE).await.fails("--adopt");
        gc.run("gc --no-copies --delete --adopt").await.succeeds();
        assert_eq!(gc.run(DELETE).await.succeeds().json()[0]["garbage"]["count"], 2);
    })
    .await;
}

#[tokio::test]
#[ignore = "needs Kafka and MinIO"]
async fn each_roles_policy_allows_its_work_and_no_others() {
    deadline(async {
        let topic = Topic::real(1, &[]).await;
        let shell = on_minio(&topic);
        let mut roles = Vec::new();
        for policy in blocks(STORES, "Policies").take(2).chain(blocks(CLEANUP, "Rights").take(2)) {
            roles.push(Role::new(&shell, &topic, policy).await);
        }
        let [producer, consumer, gc, verify] = &roles[..] else { panic!("there are four roles") };

        let files = shell.files(&[100, 20 * MIB]);
        producer.run("produce --threshold 0 0 1").await.succeeds();
        consumer.run("consume --out received -e").await.succeeds();
        assert!(shell.contents("received") == files);
        delete_records(&topic, 0, rdkafka::Offset::Offset(1)).await;
        verify.run("verify --deep").await.succeeds();
        verify.run("gc --no-copies").await.succeeds();

        consumer.run("produce --threshold 0 0").await.fails("403");
        producer.run("verify").await.fails("403");
        gc.run("verify").await.fails("403");
        verify.run(DELETE).await.fails("AccessDenied");
        assert_eq!(gc.run(DELETE).await.succeeds().json()[0]["garbage"]["count"], 1);

        // For a whole cluster, the manual says to write `*` for the topic.
        let everywhere = Shell { store: shell.store.clone(), ..Shell::with_options(&["-b", &topic.brokers]) };
        for (policy, command) in blocks(CLEANUP, "Rights").zip([DELETE, "verify --deep"]) {
            let role = Role::new(&everywhere, &topic, &policy.replace("videos", "*")).await;
            assert!(role.run(&format!("{command} --all-topics")).await.succeeds().text().contains(&topic.name));
        }
    })
    .await;
}
