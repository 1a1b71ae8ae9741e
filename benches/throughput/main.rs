//! Throughput beside each baseline, as ratios within one run. `docs/performance.md` has the method.
//!
//! With no arguments it runs the rows that need no server. `--services` runs them all, and `--bindings` adds Java's and
//! Python's. Any other word keeps only the rows whose name has it. With several words, a row needs one of them.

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
use table::{Table, best, compare};

const PAYLOAD: usize = 2 * MIB;
const WRITES: usize = 128;
const READS: usize = 512;
/// A peer that waits for each request needs no more for a steady rate.
const PEER_RECORDS: usize = 24;
/// Beside a bare store, each object is read this often in a round. In one pass, a consumer's start takes about 5%.
const PASSES: usize = 2;
const LEVELS: [usize; 3] = [16, 64, 128];
const BARE: &str = "object_store";

struct Lab {
    services: bool,
    table: Table,
    bytes: Bytes,
}

#[tokio::main]
async fn main() {
    let (flags, filters): (Vec<String>, Vec<String>) =
        std::env::args().skip(1).partition(|word| word.starts_with("--"));
    let has = |name: &str| flags.iter().any(|flag| flag == name);
    if has(tail_latency::CHILD) {
        return tail_latency::child(&filters[0], &filters[1], &filters[2]).await;
    }
    let lab = Lab { services: has("--services"), table: Table { filters }, bytes: payload(0, PAYLOAD) };
    if !lab.services {
        lab.beside_bare_store("Rust, 2 MiB, filesystem", Place::filesystem).await;
        return lab.small_records().await;
    }
    let relay = relay::start("127.0.0.1:8333".parse().unwrap(), || relay::Fate::Delayed(Duration::from_millis(30)));
    let relay: &str = relay.leak();
    let remote = || Place::s3_at(relay);
    lab.beside_peer(remote).await;
    lab.beside_bare_store("Rust, 2 MiB", remote).await;
    #[cfg(feature = "hdfs")]
    lab.beside_bare_store("Rust, 2 MiB, HDFS", Place::hdfs).await;
    lab.one_large_file(remote).await;
    lab.tail_latency().await;
    #[cfg(all(feature = "zstd", feature = "encryption"))]
    lab.encodings().await;
    lab.small_records().await;
    if has("--bindings") {
        lab.java(remote).await;
        lab.python(remote).await;
    }
    #[cfg(feature = "cli")]
    lab.gateway(remote).await;
}

impl Lab {
    async fn topic(&self) -> Topic {
        if self.services { Topic::real(1, &[]).await } else { Topic::embedded(1) }
    }

    async fn beside_peer(&self, place: impl Fn() -> Place) {
        let Some(row) = self.table.row("Rust, 2 MiB", "bakdata's serde") else { return };
        let (place, mut peer, file) = (place(), Peer::start().await, tempfile::NamedTempFile::new().unwrap());
        std::fs::write(&file, &self.bytes).unwrap();
        let options = bakdata_options(&place);
        let mut peer = async |verb: &str, topic: &Topic, count: usize, threads: usize| {
            let command =
                format!("{verb} {} {} {count} threads={threads} {options}", topic.name, file.path().display());
            (count * PAYLOAD / MIB) as f64 / peer.run(&command).await
        };

        let (store, our_topic, their_topic) = (place.store(), self.topic().await, self.topic().await);
        let produce = async || ours::produce(&our_topic, &store, &self.bytes, WRITES).await;
        row.print("produce", compare(produce, async || peer("produce", &their_topic, PEER_RECORDS, 1).await).await);
        // The peer resolves all that a poll returns, so its topic must hold no more than is counted.
        let their_topic = self.topic().await;
        peer("produce", &their_topic, PEER_RECORDS, 1).await;
        let consume = async || ours::consume(&our_topic, &store, READS).await;
        row.print("consume", compare(consume, async || peer("consume", &their_topic, PEER_RECORDS, 1).await).await);
        if let Some(row) = self.table.row("Rust, 2 MiB", "bakdata's serde, 16 threads") {
            row.print("produce", compare(produce, async || peer("produce", &their_topic, WRITES, 16).await).await);
        }
        empty(&place).await;
    }

    async fn beside_bare_store(&self, work: &str, place: impl Fn() -> Place) {
        let Some(row) = self.table.row(work, BARE) else { return };
        let (place, sink, source) = (place(), self.topic().await, self.topic().await);
        let store = place.store();

        let write = async |at_once| (bare::write(&place, &self.bytes, WRITES, at_once).await, empty(&place).await).0;
        let at_once = best(&LEVELS, &write).await;
        let ours = async || (ours::produce(&sink, &store, &self.bytes, WRITES).await, empty(&place).await).0;
        row.print("produce", compare(ours, async || write(at_once).await).await);

        ours::produce(&source, &store, &self.bytes, READS).await;
        let objects = vec![place.objects().await; PASSES].concat();
        ours::repeat_records(&source, PASSES - 1).await;
        let at_once = best(&LEVELS, async |at_once| bare::read(&place, &objects[..READS], at_once).await).await;
        let ours = async || ours::consume(&source, &store, objects.len()).await;
        row.print("consume", compare(ours, async || bare::read(&place, &objects, at_once).await).await);
        empty(&place).await;
    }

    async fn one_large_file(&self, place: impl Fn() -> Place) {
        let Some(row) = self.table.row("Rust, one 512 MiB file", BARE) else { return };
        let (place, sink, source, file) =
            (place(), self.topic().await, self.topic().await, tempfile::NamedTempFile::new().unwrap());
        let (store, file) = (place.store(), file.path());
        std::fs::write(file, payload(1, 512 * MIB)).unwrap();

        let ours = async || (ours::produce_file(&sink, &store, file).await, empty(&place).await).0;
        let bare = async || (bare::write_in_parts(&place, file).await, empty(&place).await).0;
        row.print("produce", compare(ours, bare).await);

        ours::produce_file(&source, &store, file).await;
        let object = place.objects().await.remove(0);
        let read = async |at_once| bare::read_in_ranges(&place, &object, at_once).await;
        let at_once = best(&[8, 16], &read).await;
        row.print("consume", compare(async || ours::stream(&source, &store).await, async || read(at_once).await).await);
        empty(&place).await;
    }

    #[cfg(all(feature = "zstd", feature = "encryption"))]
    async fn encodings(&self) {
        let json = json_lines(&self.bytes);
        for (name, compress, encrypt) in [("compressed", true, false), ("encrypted", false, true)] {
            let Some(row) = self.table.row(&format!("Rust, 2 MiB, filesystem, {name}"), "itself, plain") else {
                continue;
            };
            let (place, topics) = (Place::filesystem(), [Topic::embedded(1), Topic::embedded(1)]);
            let stores = [place.builder().compress(compress).encrypt(encrypt).build().unwrap(), place.store()];
            let produce = async |side: usize| ours::produce(&topics[side], &stores[side], &json, 96).await;
            let consume = async |side: usize| ours::consume(&topics[side], &stores[side], READS).await;
            row.print("produce", compare(async || produce(0).await, async || produce(1).await).await);
            row.print("consume", compare(async || consume(0).await, async || consume(1).await).await);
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
