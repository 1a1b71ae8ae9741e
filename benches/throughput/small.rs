//! Small records, many topics, and what a slow application or a blocked partition costs.

use std::time::Duration;

use futures::StreamExt;
use kafka_claim_check::{ClaimCheckProducer, PayloadStore};
use rdkafka::admin::{AdminOptions, NewTopic, TopicReplication};
use rdkafka::consumer::{Consumer, StreamConsumer};
use rdkafka::producer::FutureRecord;
use rdkafka::{Offset, TopicPartitionList};

use crate::bare::{CONSUMER, in_window, payload_bytes};
use crate::support::kafka::{Topic, WAIT};
use crate::support::{KIB, MIB, fetched, until};
use crate::table::{compare, rate};
use crate::{Lab, bare, ours};

const WRITES: usize = 200_000;
const READS: usize = 8 * WRITES;
const TOPICS: usize = 1_000;

impl Lab {
    pub async fn small_records(&mut self) {
        let Some(row) = self.table.row("1 KiB records", "bare rdkafka", [0.9, 0.0]) else { return };
        let (store, bytes, topic) = (PayloadStore::in_memory(), &self.bytes[..KIB], self.topic().await);
        let produce = compare(
            async || ours::produce_small(&topic, &store, bytes, WRITES).await,
            async || bare::produce(&topic, bytes, WRITES).await,
        )
        .await;
        // The embedded broker keeps too little of a partition to time reading it.
        if !self.services {
            return self.table.add(row, Some(produce), None);
        }
        let recv = async || ours::consume(&topic, &store, READS).await;
        let recv_many = async || ours::consume_in_batches(&topic, &store, READS).await;
        let plain = async |detach: bool| bare::consume(&topic, READS, detach).await;
        self.table.add(row, Some(produce), Some(compare(recv, async || plain(false).await).await));
        if let Some(row) = self.table.row("1 KiB records", "bare rdkafka, detaching each", [0.0, 0.9]) {
            self.table.add(row, None, Some(compare(recv, async || plain(true).await).await));
        }
        if let Some(row) = self.table.row("1 KiB records, `recv_many`", "bare rdkafka", [0.0, 0.8]) {
            self.table.add(row, None, Some(compare(recv_many, async || plain(false).await).await));
        }
        delete(&topic, std::slice::from_ref(&topic.name)).await;
    }

    pub async fn many_topics(&mut self) {
        let Some(row) = self.table.row("1 KiB records, 1,000 topics", "this crate, one topic", [0.0, 0.8]) else {
            return;
        };
        let (store, topic) = (PayloadStore::in_memory(), self.topic().await);
        let (one, many) = ([topic.name.clone()], siblings(&topic, TOPICS).await);
        fill(&topic, &store, &one, READS, KIB).await;
        fill(&topic, &store, &many, READS, KIB).await;
        let consume = async |names: &[String]| {
            let consumer = topic.consumer(&store, CONSUMER).build().unwrap();
            consumer.assign(&beginnings(names)).unwrap();
            // The clock starts once the client has found the leaders.
            consumer.recv().await.unwrap();
            rate(payload_bytes(READS - 1, async || consumer.recv().await.unwrap())).await
        };
        self.table.add(row, None, Some(compare(async || consume(&many).await, async || consume(&one).await).await));
        if let Some(row) = self.table.row("1 KiB records, 1,000 topics, bare rdkafka", "itself, one topic", [0.0, 0.0])
        {
            let consume = async |names: &[String]| {
                let consumer: StreamConsumer = topic.group_config(CONSUMER).create().unwrap();
                consumer.assign(&beginnings(names)).unwrap();
                consumer.recv().await.unwrap();
                rate(payload_bytes(READS - 1, async || consumer.recv().await.unwrap().detach())).await
            };
            self.table.add(row, None, Some(compare(async || consume(&many).await, async || consume(&one).await).await));
        }
        delete(&topic, &[&many[..], &one].concat()).await;
    }

    pub async fn slow_application(&self) {
        if !self.table.wants("A slow application") {
            return;
        }
        let [plain, ours] = fetched::by_plain_and_wrapper(30_000, 40).await.map(|bytes| bytes as f64);
        let verdict = if ours > 1.5 * plain { "; **misses 1.5x**" } else { "" };
        let (ratio, ours, plain) = (ours / plain, ours / MIB as f64, plain / MIB as f64);
        println!(
            "A slow application fetches **{ratio:.2}x** the bytes of bare rdkafka: {ours:.0} MiB to {plain:.0}{verdict}."
        );
    }

    pub async fn blocked_partitions(&self) {
        if !self.table.wants("Blocked partitions") {
            return;
        }
        let topic = self.topic().await;
        let names = siblings(&topic, TOPICS).await;
        fill(&topic, &PayloadStore::in_memory(), &names, TOPICS, 2 * KIB).await;
        for count in [TOPICS / 10, TOPICS] {
            let consumer = topic.consumer(&PayloadStore::in_memory(), &[("fetch.wait.max.ms", "500")]).build().unwrap();
            consumer.assign(&beginnings(&names[..count])).unwrap();
            let before = cpu_seconds();
            consumer.stream().take_until(tokio::time::sleep(Duration::from_secs(60))).count().await;
            let (seconds, blocked) = (cpu_seconds() - before, consumer.blocked().len());
            println!("Blocked partitions: {blocked} of {count} take {seconds:.1} CPU seconds in their first minute.");
        }
        delete(&topic, &names).await;
    }
}

async fn siblings(topic: &Topic, count: usize) -> Vec<String> {
    let (admin, names) = (topic.admin(), Vec::from_iter((0..count).map(|index| format!("{}-{index}", topic.name))));
    let new = Vec::from_iter(names.iter().map(|name| NewTopic::new(name, 1, TopicReplication::Fixed(1))));
    admin.create_topics(&new, &AdminOptions::new().request_timeout(Some(WAIT))).await.unwrap();
    until(async || admin.inner().fetch_watermarks(&names[count - 1], 0, WAIT).is_ok()).await;
    names
}

/// Spreads the records evenly. Those over 1 KiB are offloaded.
async fn fill(topic: &Topic, store: &PayloadStore, names: &[String], count: usize, size: usize) {
    let producer = ClaimCheckProducer::builder(bare::producer(topic).await, store.clone());
    let (producer, bytes) = (producer.threshold(KIB).build().unwrap(), vec![0; size]);
    let record = |index: usize| FutureRecord::<(), _>::to(&names[index * names.len() / count]).payload(&bytes);
    in_window(count, async |index| producer.enqueue(record(index)).await.unwrap(), |delivery| delivery.is_ok()).await;
}

fn beginnings(names: &[String]) -> TopicPartitionList {
    let mut list = TopicPartitionList::new();
    names.iter().for_each(|name| list.add_partition(name, 0).set_offset(Offset::Offset(0)).unwrap());
    list
}

pub async fn delete(topic: &Topic, names: &[String]) {
    let names = Vec::from_iter(names.iter().map(String::as_str));
    topic.admin().delete_topics(&names, &AdminOptions::new()).await.unwrap();
}

/// The user and system time of this process, which Linux gives in hundredths of a second.
fn cpu_seconds() -> f64 {
    let status = std::fs::read_to_string("/proc/self/stat").unwrap();
    status.split(' ').skip(13).take(2).map(|ticks| ticks.parse::<f64>().unwrap() / 100.0).sum()
}
