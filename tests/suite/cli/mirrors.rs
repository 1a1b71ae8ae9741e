//! The manual's recipes for mirrors and moves, as they are printed there.

use std::fs;

use kafka_claim_check::Reference;
use rdkafka::Message;
use tokio::process::Command;

use super::Shell;
use super::manual::{CLEANUP, DELETE, blocks};
use crate::cleanup::{delete_records, forward};
use crate::support::kafka::{SECOND_BROKER, Topic};
use crate::support::{deadline, output_of};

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

    /// Runs each command as printed, but for the addresses, the wait and these changes.
    async fn follow(&self, recipe: &str, changes: &[(&str, &str)]) {
        let path = |name| self.shell.path(name).to_str().unwrap().to_owned();
        let script = blocks(CLEANUP, recipe).next().unwrap().replace("\\\n", "");
        fs::write(path("target"), format!("bootstrap.servers={}", self.mirror.brokers)).unwrap();
        let script = changes
            .iter()
            .fold(script, |script, (from, to)| script.replace(from, to))
            .replace("target.properties", &path("target"))
            .replace("source:9092", &self.source.brokers)
            .replace("target:9092", &self.mirror.brokers)
            .replace("s3://bucket/payloads", &path("store"))
            .replace("s3://replica/payloads", &path("replica"))
            .replace("videos", &self.source.name)
            .replace("gc ", "gc --settle 0s ");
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
async fn the_recipe_for_a_mirror_keeps_what_only_the_mirror_still_names_however_old() {
    deadline(async {
        for prefix in ["", "source."] {
            let pair = Mirrored::new(prefix).await;
            // The source keeps its records for a shorter time than the mirror.
            delete_records(&pair.source, 0, rdkafka::Offset::End).await;
            assert_eq!(pair.at_the_mirror().run(DELETE).await.status, Some(1));
            // The other tests' topics on the source are too many to scan.
            pair.follow("A mirror", &[(" --delete", " --no-copies --delete")]).await;
            assert_eq!(pair.kept_in("store"), [false, true, true], "{prefix}");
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
        pair.follow(
            "A failover or a move",
            &[("s3://bucket", "s3://replica"), ("verify", "verify --known-as s3://bucket/payloads")],
        )
        .await;
        assert_eq!((pair.kept_in("replica"), pair.kept_in("store")), (vec![false, true, true], vec![true; 3]));
        pair.shell.run(DELETE).await.succeeds();
    })
    .await;
}

#[tokio::test]
#[ignore = "needs Kafka and second-kafka"]
async fn the_recipe_for_a_move_hands_the_folder_over_and_locks_the_source_out() {
    deadline(async {
        let renamed = [
            ("verify -b target:9092 -t ", "verify -b target:9092 -t source."),
            ("--delete", "--deleted-topic --delete"),
        ];
        for (prefix, changes) in [("", &[][..]), ("source.", &renamed)] {
            let pair = Mirrored::new(prefix).await;
            pair.shell.run("gc --no-copies --delete --grace 1y").await.succeeds();
            pair.follow("A failover or a move", changes).await;
            delete_records(&pair.source, 0, rdkafka::Offset::End).await;
            pair.shell.run(DELETE).await.fails("--adopt");
            assert_eq!(pair.kept_in("store"), [false, true, true], "{prefix}");
        }
    })
    .await;
}
