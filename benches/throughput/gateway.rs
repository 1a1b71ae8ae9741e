//! Plain librdkafka clients behind the gateway, which runs as the command.

use std::time::Instant;

use rdkafka::Offset;
use rdkafka::consumer::{Consumer, StreamConsumer};
use rdkafka::producer::FutureProducer;
use rdkafka::util::Timeout;

use crate::bare::{CONSUMER, in_window};
use crate::support::gateway::Process;
use crate::support::kafka::{BROKER, Settings, Topic};
use crate::support::stores::Place;
use crate::support::{KIB, MIB};
use crate::table::{compare, rate};
use crate::{Lab, READS, WRITES, bare, empty, json_lines, ours};

const SMALL_WRITES: usize = 200_000;
const ROUND_TRIPS: usize = 3_000;

impl Lab {
    pub async fn gateway(&self, place: impl Fn() -> Place) {
        let place = place();
        let gateway = Process::start(&format!("-b {BROKER} {}", place.arguments())).await;
        self.gateway_small(&gateway, "Gateway, 1 KiB", "none").await;
        self.gateway_small(&gateway, "Gateway, 1 KiB, lz4", "lz4").await;
        self.gateway_large(&gateway, &place).await;
        if self.table.wants("Gateway, latency") {
            self.gateway_latency(&gateway).await;
        }
    }

    async fn gateway_small(&self, gateway: &Process, work: &str, codec: &str) {
        let Some(row) = self.table.row(work, "a direct connection") else { return };
        let (direct, json) = (self.topic().await, json_lines(&self.bytes));
        let through = direct.through(gateway.address);
        let values = Vec::from_iter(json.chunks_exact(KIB));
        let write = async |topic| produce(topic, &[("compression.type", codec)], &values, SMALL_WRITES).await;
        row.print("produce", compare(async || write(&through).await, async || write(&direct).await).await);
        let read = async |topic| bare::consume(topic, 5 * SMALL_WRITES, false).await;
        row.print("consume", compare(async || read(&through).await, async || read(&direct).await).await);
        crate::small::delete(&direct).await;
    }

    async fn gateway_large(&self, gateway: &Process, place: &Place) {
        let Some(row) = self.table.row("Gateway, 2 MiB", "our Rust types") else { return };
        let (store, sink, source) = (place.store(), self.topic().await, self.topic().await);
        let through = sink.through(gateway.address);
        let write = async |idempotence| {
            let settings = [("message.max.bytes", "3000000"), ("enable.idempotence", idempotence)];
            compare(
                async || (produce(&through, &settings, &[&self.bytes], WRITES).await, empty(place).await).0,
                async || (ours::produce(&sink, &store, &self.bytes, WRITES).await, empty(place).await).0,
            )
            .await
        };
        // An idempotent producer has five requests in flight. librdkafka's default is not to be one.
        row.print("produce", write("false").await);
        row.print("produce, idempotent", write("true").await);
        // They are many times the gateway's cache, so no round finds what an earlier one has left there.
        ours::produce(&source, &store, &self.bytes, READS).await;
        let through = source.through(gateway.address);
        let consume = compare(
            async || bare::consume(&through, READS, false).await,
            async || ours::consume(&source, &store, READS).await,
        )
        .await;
        row.print("consume", consume);
        empty(place).await;
    }

    /// Both clients are behind the gateway, or neither is. The two sides alternate, record by record.
    async fn gateway_latency(&self, gateway: &Process) {
        let mut sides = Vec::new();
        for topic in [self.topic().await.through(gateway.address), self.topic().await] {
            let producer: FutureProducer = topic.config(&[("linger.ms", "0")]).create().unwrap();
            let consumer: StreamConsumer = topic.group_config(CONSUMER).create().unwrap();
            consumer.assign(&topic.all_partitions(Offset::Beginning)).unwrap();
            sides.push((topic, producer, consumer, Vec::new()));
        }
        for _ in 0..ROUND_TRIPS {
            for (topic, producer, consumer, times) in &mut sides {
                let started = Instant::now();
                let sent = producer.send(topic.record().payload(&self.bytes[..KIB]), Timeout::Never);
                let (sent, time) = tokio::join!(sent, async { consumer.recv().await.map(|_| started.elapsed()) });
                sent.unwrap();
                times.push(time.unwrap());
            }
        }
        let [through, direct] = [0, 1].map(|side| *sides[side].3.select_nth_unstable(ROUND_TRIPS / 2).1);
        let added = (through.as_secs_f64() - direct.as_secs_f64()) * 1e3;
        println!("| Time that the gateway adds between a send and its receipt, median | {added:.2} ms |");
    }
}

/// Sends the values in turn. The producer is idempotent, unless the settings say otherwise.
async fn produce(topic: &Topic, settings: Settings<'_>, values: &[&[u8]], count: usize) -> f64 {
    let producer = bare::producer_with(topic, settings).await;
    assert!(count * values[0].len() < 1024 * MIB, "they must fit librdkafka's queue");
    let record = |index: usize| topic.record().payload(values[index % values.len()]);
    let send = async |index| producer.send_result(record(index)).map_err(|(error, _)| error).unwrap();
    rate(async { in_window(count, send, |report| report.is_ok_and(|it| it.is_ok())).await * values[0].len() }).await
}
