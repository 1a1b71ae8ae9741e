//! The jar and the Python package, each in a process of its own. Build the jar and install the wheel first.

use tokio::process::Command;
use tokio::sync::Mutex;

use crate::peer::Peer;
use crate::small::delete;
use crate::support::kafka::Topic;
use crate::support::stores::Place;
use crate::support::{KIB, MIB, classpath};
use crate::table::{MANY_ROUNDS, ROUNDS, compare_over};
use crate::{Lab, PAYLOAD, PEER_RECORDS, READS, WRITES, empty};

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

/// Who does the work, and how many records it writes and reads in a round.
#[derive(Clone, Copy)]
struct Side<'a>(Worker<'a>, usize, usize);

#[derive(Clone, Copy)]
enum Worker<'a> {
    Bakdata(&'a Mutex<Peer>),
    /// A process of one of the bindings, and which of its clients to use.
    Binding(&'a Mutex<Peer>, &'a str),
}

impl Lab {
    pub async fn java(&self, place: impl Fn() -> Place) {
        let jars = format!("{ROOT}/bindings/java/target/kafka-claim-check.jar:{}", classpath("peer").await);
        let mut java = Command::new("java");
        java.args(["-Dorg.slf4j.simpleLogger.defaultLogLevel=error", "-cp", &jars]);
        let ours = Mutex::new(Peer::spawn(java.arg(format!("{ROOT}/bindings/java/bench/Bench.java"))));
        let peer = Mutex::new(Peer::start().await);
        let (ours, bakdata) =
            (|how| Worker::Binding(&ours, how), Side(Worker::Bakdata(&peer), PEER_RECORDS, PEER_RECORDS));

        let sides = [Side(ours("serde"), PEER_RECORDS, PEER_RECORDS), bakdata];
        self.versus(["Java's Serde, 2 MiB", "bakdata's serde"], PAYLOAD, sides, &place()).await;
        let sides = [Side(ours("clients"), WRITES, READS), bakdata];
        self.versus(["Java, 2 MiB", "bakdata's serde"], PAYLOAD, sides, &place()).await;
        let sides = ["clients", "plain"].map(|how| Side(ours(how), 100_000, 500_000));
        self.versus(["Java, 1 KiB", "Kafka's clients"], KIB, sides, &place()).await;
    }

    pub async fn python(&self, place: impl Fn() -> Place) {
        let python =
            Mutex::new(Peer::spawn(Command::new("python3").arg(format!("{ROOT}/bindings/python/bench/bench.py"))));
        let python = |client| Worker::Binding(&python, client);
        let ours = Side(python("ours"), WRITES, READS);

        let sides = [ours, Side(python("peer"), PEER_RECORDS, PEER_RECORDS)];
        self.versus(["Python, 2 MiB", "kaf-s3-connector"], PAYLOAD, sides, &place()).await;
        let sides = ["ours", "confluent"].map(|client| Side(python(client), 90_000, 400_000));
        self.versus(["Python, 1 KiB", "confluent-kafka"], KIB, sides, &place()).await;
    }

    async fn versus(&self, [work, beside]: [&str; 2], size: usize, sides: [Side<'_>; 2], place: &Place) {
        let Some(row) = self.table.row(work, beside) else { return };
        let (file, endpoint) = (tempfile::NamedTempFile::new().unwrap(), place.options[0].1);
        std::fs::write(&file, &self.bytes[..size]).unwrap();
        let run = async |worker: Worker<'_>, verb: &str, topic: &Topic, count: usize| {
            let (process, how) = match worker {
                Worker::Bakdata(process) => (process, crate::bakdata_options(place)),
                Worker::Binding(process, client) => (process, format!("{client} {} {endpoint}", place.url)),
            };
            let command = format!("{verb} {} {} {count} {how}", topic.name, file.path().display());
            (count * size) as f64 / MIB as f64 / process.lock().await.run(&command).await
        };

        let [Side(ours, our_writes, our_reads), Side(theirs, writes, reads)] = sides;
        let sink = self.topic().await;
        let rounds = if size == KIB { MANY_ROUNDS } else { ROUNDS };
        let produce = compare_over(
            rounds,
            async || run(ours, "produce", &sink, our_writes).await,
            async || run(theirs, "produce", &sink, writes).await,
        );
        row.print("produce", produce.await);
        delete(&sink).await;

        // A serde resolves all that a poll returns, so a topic must hold no more than is counted.
        let (our_topic, their_topic) = (self.topic().await, self.topic().await);
        run(ours, "produce", &our_topic, our_reads).await;
        run(theirs, "produce", &their_topic, reads).await;
        let consume = compare_over(
            rounds,
            async || run(ours, "consume", &our_topic, our_reads).await,
            async || run(theirs, "consume", &their_topic, reads).await,
        );
        row.print("consume", consume.await);
        delete(&our_topic).await;
        delete(&their_topic).await;
        empty(place).await;
    }
}
