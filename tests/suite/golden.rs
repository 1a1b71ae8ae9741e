//! Golden fixtures of what is stored beside references: markers, notes, permanent objects and sized zstd frames.
//!
//! Each case in `tests/fixtures/v1-additions` has a `reference.json` and a `store`, which this crate wrote.
//! They are released data, and never change.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use kafka_claim_check::cleanup::{Collected, Gc};
use kafka_claim_check::operator::Erase;
use kafka_claim_check::{Cluster, ErrorKind, PayloadStore, PayloadStoreBuilder, RecordBody, Reference, Result};
use rdkafka::Message;
use rdkafka::util::Timeout::Never;
use tempfile::TempDir;

use crate::cleanup::{DAY, forward, name};
use crate::format::with_type;
use crate::support::kafka::{Topic, WAIT};
use crate::support::{classpath, deadline, output_of};

const BASE: &str = "s3://bucket/prefix";

fn text() -> Vec<u8> {
    "Too large for Kafka.\n".repeat(20).into()
}

fn fixture(case: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/v1-additions").join(case)
}

/// Every file below a folder, by its relative path.
fn files(folder: &Path) -> BTreeMap<String, Vec<u8>> {
    let entries = walkdir::WalkDir::new(folder).into_iter().map(|entry| entry.unwrap().into_path());
    let read = |path: PathBuf| (path.strip_prefix(folder).unwrap().display().to_string(), fs::read(path).unwrap());
    entries.filter(|path| path.is_file()).map(read).collect()
}

/// A temporary folder that is laid out as a fixture is.
struct Case(TempDir);

impl Case {
    fn empty() -> Self {
        let case = Self(tempfile::tempdir().unwrap());
        fs::create_dir(case.0.path().join("store")).unwrap();
        case
    }

    fn golden(name: &str) -> Self {
        let case = Self::empty();
        files(&fixture(name)).into_iter().for_each(|(path, bytes)| case.write(&path, bytes));
        case
    }

    fn write(&self, path: &str, bytes: impl AsRef<[u8]>) {
        let path = self.0.path().join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, bytes).unwrap();
    }

    fn read(&self, path: &str) -> String {
        fs::read_to_string(self.0.path().join(path)).unwrap()
    }

    fn builder(&self) -> PayloadStoreBuilder {
        PayloadStore::builder(self.0.path().join("store").to_str().unwrap()).known_as(BASE)
    }

    fn store(&self) -> PayloadStore {
        self.builder().build().unwrap()
    }

    fn reference(&self) -> Reference {
        Reference::parse(self.read("reference.json").as_bytes()).unwrap()
    }

    fn topic_name(&self) -> String {
        self.reference().uri()[BASE.len() + 1..].split('/').next().unwrap().into()
    }

    /// Records the cluster's and the topic's id, as librdkafka and Kafka's own tool give them.
    async fn write_ids(&self, topic: &Topic) {
        let mut describe = tokio::process::Command::new("java");
        describe.args(["-cp", &classpath("kafka").await, "org.apache.kafka.tools.TopicCommand", "--describe"]);
        describe.args(["--bootstrap-server", &topic.brokers, "--topic", &topic.name]).kill_on_drop(true);
        let described = String::from_utf8(output_of(&mut describe).await).unwrap();
        self.write("topic-id", described.split_whitespace().skip_while(|word| *word != "TopicId:").nth(1).unwrap());
        self.write("cluster-id", topic.admin().inner().fetch_cluster_id(WAIT).unwrap());
    }

    /// The files, with a placeholder for each name that differs from run to run.
    fn layout(&self) -> BTreeMap<String, String> {
        let reference = self.reference();
        let id = &reference.uri().rsplit('/').next().unwrap()[..36];
        let uuid = uuid::Uuid::parse_str(id).unwrap();
        assert_eq!((uuid.get_version_num(), &*uuid.to_string()), (7, id));
        let created = chrono::DateTime::from_timestamp(uuid.get_timestamp().unwrap().to_unix().0 as i64, 0).unwrap();
        let mut names = vec![
            (format!("/{}/{id}", &id[34..]), "/<last two digits>/<id>"),
            (created.date_naive().to_string(), "<date>"),
            (self.topic_name(), "<topic>"),
        ];
        let files = files(self.0.path());
        if files.contains_key("topic-id") {
            names.extend([(self.read("cluster-id"), "<cluster id>"), (self.read("topic-id"), "<topic id>")]);
        }
        let general = |text: String| names.iter().fold(text, |text, (name, general)| text.replace(name, general));
        files.into_iter().map(|(path, bytes)| (general(path), general(bytes.escape_ascii().to_string()))).collect()
    }

    #[track_caller]
    fn assert_laid_out_as(&self, name: &str) {
        let golden = Self::golden(name);
        golden.write("reference.json", with_type(&golden.read("reference.json")));
        assert_eq!(self.layout(), golden.layout());
    }

    /// Runs `gc` with no grace, and with an old orphan in the topic's folder.
    async fn collect(&self, topic: &Topic, options: impl FnOnce(Gc) -> Gc) -> Result<Collected> {
        self.write(&format!("store/{}", name(topic, 9 * DAY)), "orphan");
        let gc = Gc::new(&topic.name).delete(true).no_copies(true).grace(Duration::ZERO).settle(Duration::ZERO);
        options(gc).run(&connect(topic).await, &self.store()).await
    }
}

async fn connect(topic: &Topic) -> Cluster {
    Cluster::connect(&topic.config(&[])).await.unwrap()
}

#[tokio::test]
async fn a_reference_that_says_what_it_is_still_opens_without_its_header() {
    deadline(async {
        let case = Case::golden("typed");
        let record = RecordBody::new(Some(case.read("reference.json").into()), Vec::new());
        assert_eq!(case.store().check_out(record).await.unwrap().value.unwrap(), text());
        assert_eq!(case.reference().to_json(), case.read("reference.json"));
    })
    .await;
}

#[tokio::test]
async fn the_note_of_an_unknown_writer_is_written_the_same_and_still_protects_its_day() {
    deadline(async {
        let (ours, case, cluster) = (Case::empty(), Case::golden("unknown-writer"), Topic::embedded(1));
        ours.write("reference.json", ours.store().offload("videos", text()).await.unwrap().to_json());
        assert_eq!(ours.layout(), case.layout());
        let topic = cluster.sibling(case.topic_name()).await;
        assert_eq!(case.collect(&topic, |gc| gc).await.unwrap_err().kind(), ErrorKind::InvalidInput);
        assert_eq!(case.store().fetch(&case.reference()).await.unwrap(), text());
    })
    .await;
}

#[tokio::test]
async fn an_erasure_marker_is_written_the_same() {
    deadline(async {
        let (case, topic) = (Case::empty(), Topic::embedded(1));
        let reference = case.store().offload(&topic.name, text()).await.unwrap();
        case.write("reference.json", reference.to_json());
        forward(&reference, &topic).await;
        Erase::at(&topic.name, 0, 0).delete(true).run(&connect(&topic).await, &case.store()).await.unwrap();
        let day = case.0.path().join("store").join(&reference.uri()[BASE.len() + 1..reference.uri().len() - 40]);
        fs::remove_file(day.join("_writer.unknown")).unwrap();
        case.assert_laid_out_as("erased");
    })
    .await;
}

#[tokio::test]
async fn an_erasure_marker_still_passes_its_record_over_and_is_kept_for_it() {
    deadline(async {
        let (case, cluster) = (Case::golden("erased"), Topic::embedded(1));
        let topic = cluster.sibling(case.topic_name()).await;
        forward(&case.reference(), &topic).await;
        topic.send_plain(Some(b"next"), None).await;
        assert_eq!(case.collect(&topic, |gc| gc.adopt(true)).await.unwrap().garbage.count, 1);

        assert_eq!(case.store().fetch(&case.reference()).await.unwrap_err().kind(), ErrorKind::Erased);
        let consumer = topic.assigned(&case.store(), &[]);
        assert_eq!((consumer.recv().await.unwrap().offset(), consumer.erased_records()), (1, 1));
    })
    .await;
}

#[tokio::test]
async fn a_permanent_object_is_written_the_same() {
    deadline(async {
        let case = Case::empty();
        let store = case.builder().check_in_threshold(100).build().unwrap();
        let record = store.check_in_permanently("videos", RecordBody::new(Some(text().into()), Vec::new())).await;
        case.write("reference.json", record.unwrap().value.unwrap());
        case.assert_laid_out_as("permanent");
    })
    .await;
}

#[tokio::test]
async fn a_permanent_object_still_opens_after_a_gc_that_finds_no_record_of_it() {
    deadline(async {
        let (case, cluster) = (Case::golden("permanent"), Topic::embedded(1));
        let topic = cluster.sibling(case.topic_name()).await;
        let collected = case.collect(&topic, |gc| gc.adopt(true)).await.unwrap();
        assert_eq!((collected.garbage.count, collected.young.count), (1, 0));
        assert_eq!(case.store().fetch(&case.reference()).await.unwrap(), text());
    })
    .await;
}

#[cfg(feature = "zstd")]
#[tokio::test]
async fn a_zstd_frame_that_states_its_size_still_opens_and_its_header_is_written_the_same() {
    deadline(async {
        let case = Case::empty();
        let reference = case.builder().compress(true).build().unwrap().offload("videos", text()).await.unwrap();
        case.write("reference.json", reference.to_json());
        let golden = Case::golden("zstd-with-size");
        assert_eq!(golden.store().fetch(&golden.reference()).await.unwrap(), text());

        // What follows the header may change with the version of zstd.
        let [ours, released] =
            [case, golden].map(|case| files(&case.0.path().join("store")).into_values().max().unwrap());
        assert_eq!(zstd::zstd_safe::get_frame_content_size(&released).unwrap(), Some(420));
        assert_eq!(ours[..7], released[..7]);
    })
    .await;
}

#[tokio::test]
#[ignore = "needs Kafka and Java"]
async fn a_writers_note_and_an_adoption_are_written_the_same() {
    deadline(async {
        let (produced, topic) = (Case::empty(), Topic::real(1, &[]).await);
        let producer = topic.producer(&produced.store(), &[]).threshold(100).build().unwrap();
        producer.send_payload(topic.envelope(), text(), Never).await.unwrap();
        producer.flush(WAIT).await.unwrap();
        produced.write("reference.json", topic.raw_records().await[0].payload().unwrap());
        produced.write_ids(&topic).await;
        produced.assert_laid_out_as("writer-note");

        // Another cluster wrote this folder and collected it, and its record has been mirrored here.
        let (adopted, other) = (Case::empty(), topic.embedded_namesake());
        let producer = other.producer(&adopted.store(), &[]).threshold(100).build().unwrap();
        producer.send_payload(other.envelope(), text(), Never).await.unwrap();
        producer.flush(WAIT).await.unwrap();
        adopted.write("reference.json", other.raw_records().await[0].payload().unwrap());
        adopted.collect(&other, |gc| gc.adopt(true)).await.unwrap();
        forward(&adopted.reference(), &topic).await;
        adopted.collect(&topic, |gc| gc.adopt(true)).await.unwrap();
        ["cluster-id", "topic-id"].into_iter().for_each(|id| adopted.write(id, produced.read(id)));
        adopted.assert_laid_out_as("adopted");
    })
    .await;
}

#[tokio::test]
async fn a_writers_note_and_an_adoption_still_lock_another_cluster_out() {
    deadline(async {
        for (name, ids) in [("writer-note", &["cluster-id", "topic-id"][..]), ("adopted", &["cluster-id"])] {
            let (case, cluster) = (Case::golden(name), Topic::embedded(1));
            let topic = cluster.sibling(case.topic_name()).await;
            // Without the notes, this record would show that the folder is this cluster's.
            forward(&case.reference(), &topic).await;
            let error = case.collect(&topic, |gc| gc).await.unwrap_err();
            assert_eq!(error.kind(), ErrorKind::InvalidInput, "{error}");
            assert!(ids.iter().all(|id| error.to_string().contains(&case.read(id))), "{error}");
            assert_eq!(case.store().fetch(&case.reference()).await.unwrap(), text());
        }
    })
    .await;
}

/// `scripts/services` always gives Kafka the cluster id that the fixtures have. Their topic does not exist.
#[tokio::test]
#[ignore = "needs Kafka"]
async fn an_adoption_still_lets_its_own_cluster_collect() {
    deadline(async {
        let case = Case::golden("adopted");
        let topic = Topic { name: case.topic_name(), ..Topic::real(1, &[]).await };
        let collected = case.collect(&topic, |gc| gc.deleted_topic(true).grace(8 * DAY)).await.unwrap();
        assert_eq!(collected.foreign.count, 0);
        assert!(!files(case.0.path()).into_values().any(|bytes| bytes == b"orphan"));
    })
    .await;
}
