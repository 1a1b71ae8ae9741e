//! The policies and recipes of the manual, as they are printed there.

use std::fs;

use kafka_claim_check::Reference;
use rdkafka::Message;
use serde_json::json;
use tokio::process::Command;

use super::{Finished, Shell, finish};
use crate::cleanup::{delete_records, forward};
use crate::support::kafka::{SECOND_BROKER, Topic};
use crate::support::{MIB, deadline, output_of, unique};

const CLEANUP: &str = include_str!("../../../docs/cleanup.md");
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

const DELETE: &str = "gc --no-copies --delete --grace 0s --settle 0s --json";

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
        Role::new(&shell, &topic, &dry_run).await.run("gc").await.succeeds();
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
        verify.run("gc").await.succeeds();

        consumer.run("produce --threshold 0 0").await.fails("403");
        producer.run("verify").await.fails("403");
        gc.run("verify").await.fails("403");
        verify.run(DELETE).await.fails("403");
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

/// A source that has dropped the first of three old records, and a mirror that has the last two.
struct Mirrored {
    shell: Shell,
    source: Topic,
    mirror: Topic,
    objects: Vec<String>,
}

impl Mirrored {
    /// The objects are 100, 100 and 5 days old.
    async fn new(prefix: &str) -> Self {
        let source = Topic::real(1, &[]).await;
        let mirror = Topic::real_on(SECOND_BROKER, format!("{prefix}{}", source.name), 1, &[]).await;
        let shell = Shell::new(&source);
        shell.files(&[3]);
        shell.run("produce --threshold 0 0").await.succeeds();
        let today = shell.object(0).await;
        let model = String::from_utf8(source.raw_records().await[0].payload().unwrap().into()).unwrap();
        let notes = fs::read_dir(today.ancestors().nth(2).unwrap()).unwrap().map(|entry| entry.unwrap().file_name());
        let notes: Vec<_> = notes.filter(|name| name.len() > 2).collect();

        let mut objects = Vec::new();
        for (days, is_mirrored) in [(100, false), (100, true), (5, true)] {
            let name = crate::cleanup::name(&source, crate::cleanup::DAY * days);
            let file = shell.path("store").join(&name);
            fs::create_dir_all(file.parent().unwrap()).unwrap();
            fs::copy(&today, &file).unwrap();
            notes.iter().for_each(|note| fs::write(file.ancestors().nth(2).unwrap().join(note), "").unwrap());
            let value = model.replace(today.to_str().unwrap(), file.to_str().unwrap());
            for topic in [&source].into_iter().chain(is_mirrored.then_some(&mirror)) {
                forward(&Reference::parse(value.as_bytes()).unwrap(), topic).await;
            }
            objects.push(name);
        }
        delete_records(&source, 0, rdkafka::Offset::Offset(2)).await;
        Self { shell, source, mirror, objects }
    }

    /// Runs each command as printed, but for the addresses and the wait.
    async fn follow(&self, recipe: &str) {
        let path = |name| self.shell.path(name).to_str().unwrap().to_owned();
        let script = blocks(CLEANUP, recipe).next().unwrap().replace("\\\n", "");
        let script = script
            .replace("source:9092", &self.source.brokers)
            .replace("target:9092", &self.mirror.brokers)
            .replace("s3://bucket/payloads", &path("store"))
            .replace("s3://replica/payloads", &path("replica"))
            .replace("videos", &self.source.name)
            .replace("--delete ", "--delete --settle 0s ");
        for line in script.lines() {
            let command = line.strip_prefix("claim-check ").unwrap();
            Shell::with_options(&[]).run(command).await.succeeds();
        }
    }

    fn kept_in(&self, folder: &str) -> Vec<bool> {
        self.objects.iter().map(|name| self.shell.path(folder).join(name).exists()).collect()
    }

    /// The mirror's references point into `store`, and nobody has written to a folder of the mirror's own.
    fn at_the_mirror(&self) -> Shell {
        let store = self.shell.path("store").to_str().unwrap().into();
        Shell { store, ..Shell::with_options(&["-b", &self.mirror.brokers, "-t", &self.source.name]) }
    }
}

#[tokio::test]
#[ignore = "needs Kafka and second-kafka"]
async fn the_recipes_for_a_mirror_keep_what_only_the_mirror_still_names() {
    deadline(async {
        for (recipe, prefix) in [("A mirror", ""), ("A mirror that renames its topics", "source.")] {
            let pair = Mirrored::new(prefix).await;
            // The source keeps its records for a shorter time than the mirror.
            delete_records(&pair.source, 0, rdkafka::Offset::End).await;
            delete_records(&pair.mirror, 0, rdkafka::Offset::Offset(1)).await;
            assert_eq!(pair.at_the_mirror().run(DELETE).await.status, Some(1));
            pair.follow(recipe).await;
            assert_eq!(pair.kept_in("store"), [false, false, true], "{recipe}");
        }
    })
    .await;
}

#[tokio::test]
#[ignore = "needs Kafka and second-kafka"]
async fn the_recipe_for_a_failover_collects_the_replica_and_leaves_the_source_as_it_was() {
    deadline(async {
        let pair = Mirrored::new("").await;
        output_of(Command::new("cp").arg("-R").args(["store", "replica"].map(|name| pair.shell.path(name)))).await;
        pair.follow("A failover to a replica bucket").await;
        assert_eq!((pair.kept_in("replica"), pair.kept_in("store")), (vec![false, true, true], vec![true; 3]));
        pair.shell.run(DELETE).await.succeeds();
    })
    .await;
}

#[tokio::test]
#[ignore = "needs Kafka and second-kafka"]
async fn the_recipes_for_a_move_hand_the_folder_over_and_lock_the_source_out() {
    deadline(async {
        for (recipe, prefix) in [("A move for good", ""), ("A move to a renamed topic", "source.")] {
            let pair = Mirrored::new(prefix).await;
            pair.shell.run("gc --no-copies --delete --grace 1y").await.succeeds();
            pair.follow(recipe).await;
            delete_records(&pair.source, 0, rdkafka::Offset::End).await;
            pair.shell.run(DELETE).await.fails("--adopt");
            assert_eq!(pair.kept_in("store"), [false, true, true], "{recipe}");
        }
    })
    .await;
}
