//! Throughput beside each baseline, as ratios within one run. `docs/performance.md` has the method.
//!
//! With no arguments it runs the rows that need no server. `--services` runs them all, `--bindings` adds Java's and
//! Python's, `--chart=FILE` draws them, and any other word keeps only the rows whose name has it.
//! With several words, a row needs one of them.

mod bare;
mod bindings;
#[cfg(feature = "cli")]
mod gateway;
mod ours;
#[path = "../../tests/common/peer.rs"]
mod peer;
#[allow(dead_code)]
#[path = "../../tests/common/relay.rs"]
mod relay;
mod small;
#[allow(dead_code)]
#[path = "../../tests/suite/support/mod.rs"]
mod support;
mod table;
mod tail_latency;

use std::time::Duration;

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt};

use peer::Peer;
use support::kafka::Topic;
use support::stores::Place;
use support::{MIB, payload};
use table::{MANY_ROUNDS, ROUNDS, Table, best, compare, compare_over};

const PAYLOAD: usize = 2 * MIB;
const WRITES: usize = 128;
const READS: usize = 512;
/// Beside a bare store, each object is read this often in a round. In one pass, a consumer's start takes about 5%.
const PASSES: usize = 4;
const LEVELS: [usize; 6] = [4, 8, 16, 32, 64, 128];

const BARE: Baseline = Baseline { name: "bare object_store, no hashing", target: 0.9, hash: false, rounds: ROUNDS };
const HASHING: Baseline =
    Baseline { name: "bare object_store plus BLAKE3", target: 0.95, hash: true, rounds: MANY_ROUNDS };
const DURABLE: Baseline =
    Baseline { name: "bare object_store with fsync, plus BLAKE3", target: 0.9, hash: true, rounds: ROUNDS };

#[derive(Clone, Copy)]
struct Baseline {
    name: &'static str,
    /// The ratio that this crate is to reach beside it, each way.
    target: f64,
    /// Whether it hashes each payload, as this crate does.
    hash: bool,
    rounds: usize,
}

struct Lab {
    services: bool,
    table: Table,
    bytes: Bytes,
}

#[tokio::main]
async fn main() {
    let (flags, filters): (Vec<String>, Vec<String>) =
        std::env::args().skip(1).partition(|word| word.starts_with("--"));
    let services = flags.iter().any(|flag| flag == "--services");
    let mut lab = Lab { services, table: Table::new(filters), bytes: payload(0, PAYLOAD) };
    if services {
        let relay = relay::start("127.0.0.1:8333".parse().unwrap(), || relay::Fate::Delayed(Duration::from_millis(30)));
        let relay: &str = relay.leak();
        lab.beside_peer("2 MiB, remote S3", || Place::s3_at(relay), 1, [4.5, 12.0]).await;
        lab.beside_peer("2 MiB, remote S3", || Place::s3_at(relay), 16, [1.5, 0.0]).await;
        lab.beside_peer("2 MiB, loopback S3", Place::s3, 1, [2.5, 2.5]).await;
        for baseline in [BARE, HASHING] {
            lab.beside_bare_store("2 MiB, remote S3", || Place::s3_at(relay), baseline).await;
            #[cfg(feature = "hdfs")]
            lab.beside_bare_store("2 MiB, HDFS", Place::hdfs, baseline).await;
            lab.one_large_file(|| Place::s3_at(relay), baseline).await;
        }
        lab.batches(|| Place::s3_at(relay)).await;
        lab.copy(|| Place::s3_at(relay)).await;
        lab.tail_latency().await;
        #[cfg(feature = "cli")]
        lab.gateway(|| Place::s3_at(relay)).await;
        if flags.iter().any(|flag| flag == "--bindings") {
            lab.java(|| Place::s3_at(relay)).await;
            lab.python(|| Place::s3_at(relay)).await;
        }
    }
    lab.beside_bare_store("2 MiB, filesystem", Place::filesystem, DURABLE).await;
    lab.small_records().await;
    if services {
        lab.many_topics().await;
    }
    if let Some(file) = flags.iter().find_map(|flag| flag.strip_prefix("--chart=")) {
        std::fs::write(file, lab.table.chart()).unwrap();
    }
    #[cfg(all(feature = "zstd", feature = "encryption"))]
    lab.encodings().await;
    println!("\n{}", lab.table.remarks.join("\n"));
    if services {
        lab.slow_application().await;
        lab.blocked_partitions().await;
    }
}

impl Lab {
    async fn topic(&self) -> Topic {
        if self.services { Topic::real(1, &[]).await } else { Topic::embedded(1) }
    }

    async fn beside_peer(&mut self, work: &str, place: impl Fn() -> Place, threads: usize, targets: [f64; 2]) {
        let baseline = if threads == 1 { "the peer".into() } else { format!("the peer from {threads} threads") };
        let Some(row) = self.table.row(work, &baseline, targets) else { return };
        let (place, mut peer, file) = (place(), Peer::start().await, tempfile::NamedTempFile::new().unwrap());
        std::fs::write(&file, &self.bytes).unwrap();
        let options = bakdata_options(&place);
        let count = if threads == 1 { 64 } else { WRITES };
        let mut peer = async |verb: &str, topic: &Topic| {
            let command =
                format!("{verb} {} {} {count} threads={threads} {options}", topic.name, file.path().display());
            (count * PAYLOAD / MIB) as f64 / peer.run(&command).await
        };

        let (store, sink) = (place.store(), self.topic().await);
        let produce = compare(
            async || ours::produce(&sink, &store, &self.bytes, WRITES).await,
            async || peer("produce", &sink).await,
        )
        .await;
        let mut consume = None;
        if threads == 1 {
            let (our_topic, their_topic) = (self.topic().await, self.topic().await);
            ours::produce(&our_topic, &store, &self.bytes, READS).await;
            peer("produce", &their_topic).await;
            consume = Some(
                compare(
                    async || ours::consume(&our_topic, &store, READS).await,
                    async || peer("consume", &their_topic).await,
                )
                .await,
            );
        }
        self.table.add(row, Some(produce), consume);
        empty(&place).await;
    }

    async fn beside_bare_store(&mut self, work: &str, place: impl Fn() -> Place, baseline: Baseline) {
        let Baseline { name, target, hash, rounds } = baseline;
        let Some(row) = self.table.row(work, name, [target; 2]) else { return };
        let (place, sink, source) = (place(), self.topic().await, self.topic().await);
        let store = place.store();

        let write = async |at_once: usize| {
            (bare::write(&place, &self.bytes, WRITES, at_once, hash).await, empty(&place).await).0
        };
        let at_once = best(&LEVELS, &write).await;
        let ours = async || (ours::produce(&sink, &store, &self.bytes, WRITES).await, empty(&place).await).0;
        let produce = compare_over(rounds, ours, async || write(at_once).await).await.at(at_once);

        ours::produce(&source, &store, &self.bytes, READS).await;
        let objects = vec![place.objects().await; PASSES].concat();
        ours::repeat_records(&source, PASSES - 1).await;
        let read = async |at_once: usize| bare::read(&place, &objects, at_once, hash).await;
        let at_once = best(&LEVELS, async |at_once| bare::read(&place, &objects[..READS], at_once, hash).await).await;
        let ours = async || ours::consume(&source, &store, objects.len()).await;
        let consume = compare_over(rounds, ours, async || read(at_once).await).await.at(at_once);
        self.table.add(row, Some(produce), Some(consume));
        empty(&place).await;
    }

    async fn batches(&mut self, place: impl Fn() -> Place) {
        let Some(row) = self.table.row("2 MiB, remote S3, `check_out_all`", "our consumer", [0.0, 0.9]) else { return };
        let (place, topic) = (place(), self.topic().await);
        let store = place.store();
        ours::produce(&topic, &store, &self.bytes, READS).await;
        let batches = async || ours::check_out_all(&topic, &store, READS).await;
        self.table.add(row, None, Some(compare(batches, async || ours::consume(&topic, &store, READS).await).await));
        empty(&place).await;
    }

    async fn copy(&mut self, place: impl Fn() -> Place) {
        let Some(row) = self.table.row("2 MiB, remote S3, `copy`", "our producer", [0.8, 0.0]) else { return };
        let (place, source, sink) = (place(), self.topic().await, self.topic().await);
        let store = place.store();
        let produce = async |topic: &Topic| ours::produce(topic, &store, &self.bytes, 2 * WRITES).await;
        produce(&source).await;
        let copy = compare(async || ours::copy(&source, &sink, &store).await, async || produce(&sink).await).await;
        self.table.add(row, Some(copy), None);
        empty(&place).await;
    }

    async fn one_large_file(&mut self, place: impl Fn() -> Place, baseline: Baseline) {
        let Baseline { name, target, hash, rounds } = baseline;
        let Some(row) = self.table.row("One 1 GiB file, remote S3", name, [target; 2]) else { return };
        let (place, sink, source, file) =
            (place(), self.topic().await, self.topic().await, tempfile::NamedTempFile::new().unwrap());
        let (store, file, levels) = (place.store(), file.path(), &LEVELS[..4]);
        std::fs::write(file, payload(1, 1 << 30)).unwrap();

        let write =
            async |at_once: usize| (bare::write_in_parts(&place, file, at_once, hash).await, empty(&place).await).0;
        let at_once = best(levels, &write).await;
        let ours = async || (ours::produce_file(&sink, &store, file).await, empty(&place).await).0;
        let produce = compare_over(rounds, ours, async || write(at_once).await).await.at(at_once);

        ours::produce_file(&source, &store, file).await;
        let object = place.objects().await.remove(0);
        let read = async |at_once: usize| bare::read_in_ranges(&place, &object, at_once, hash).await;
        let at_once = best(levels, &read).await;
        let consume = compare_over(rounds, async || ours::stream(&source, &store).await, async || read(at_once).await)
            .await
            .at(at_once);
        self.table.add(row, Some(produce), Some(consume));
        empty(&place).await;
    }

    #[cfg(all(feature = "zstd", feature = "encryption"))]
    async fn encodings(&mut self) {
        let json = json_lines(&self.bytes);
        for (name, bytes, sha256, compress, encrypt) in [
            ("SHA-256", &self.bytes, true, false, false),
            ("zstd, on video", &self.bytes, false, true, false),
            ("zstd, on JSON", &json, false, true, false),
            ("age", &self.bytes, false, false, true),
            ("zstd and age, on JSON", &json, false, true, true),
        ] {
            let Some(row) = self.table.row(&format!("Encoding: {name}"), "this crate, plain", [0.0, 0.0]) else {
                continue;
            };
            let (place, topics) = (Place::filesystem(), [Topic::embedded(1), Topic::embedded(1)]);
            let checksum = if sha256 { kafka_claim_check::ChecksumAlgorithm::Sha256 } else { Default::default() };
            let stores = [
                place.builder().checksum(checksum).compress(compress).encrypt(encrypt).build().unwrap(),
                place.store(),
            ];
            let produce = async |side: usize| ours::produce(&topics[side], &stores[side], bytes, 96).await;
            let consume = async |side: usize| ours::consume(&topics[side], &stores[side], READS).await;
            let produce = compare(async || produce(0).await, async || produce(1).await).await;
            self.table.add(
                row,
                Some(produce),
                Some(compare(async || consume(0).await, async || consume(1).await).await),
            );
        }
    }
}

/// Text that compresses as logs do, made from random bytes.
#[cfg(all(feature = "zstd", feature = "encryption"))]
fn json_lines(random: &[u8]) -> Bytes {
    let line = |word: &[u8]| {
        format!("{{\"sensor\":{},\"reading\":{},\"status\":\"ok\"}}\n", word[0], u16::from_le_bytes([word[1], word[2]]))
    };
    Bytes::from(random.chunks_exact(3).map(line).collect::<String>()).slice(..PAYLOAD)
}

/// Without the SDK's own checksums, which is the peer's fastest setting.
fn bakdata_options(place: &Place) -> String {
    format!("base.path={}/ s3.endpoint={} s3.request.checksum.calculation=WHEN_REQUIRED", place.url, place.options[0].1)
}

async fn empty(place: &Place) {
    let paths = place.client.list(Some(&place.prefix)).map_ok(|object| object.location);
    place.client.delete_stream(paths.boxed()).try_collect::<Vec<_>>().await.unwrap();
}
