//! Small records, which show what wrapping a client costs.

use kafka_claim_check::PayloadStore;
use rdkafka::admin::AdminOptions;

use crate::support::KIB;
use crate::support::kafka::Topic;
use crate::table::{MANY_ROUNDS, compare, compare_over};
use crate::{Lab, bare, ours};

const WRITES: usize = 200_000;
const READS: usize = 5 * WRITES;

impl Lab {
    pub async fn small_records(&self) {
        let Some(row) = self.table.row("Rust, 1 KiB", "rdkafka") else { return };
        let (store, bytes, topic) = (PayloadStore::in_memory(), &self.bytes[..KIB], self.topic().await);
        let produce = compare(
            async || ours::produce_small(&topic, &store, bytes, WRITES).await,
            async || bare::produce(&topic, bytes, WRITES).await,
        );
        row.print("produce", produce.await);
        // The embedded broker keeps too little of a partition to time reading it.
        if !self.services {
            return;
        }
        let recv_many = async || ours::consume_in_batches(&topic, &store, READS).await;
        let plain = async |detach: bool| bare::consume(&topic, READS, detach).await;
        row.print("`recv_many`", compare_over(MANY_ROUNDS, recv_many, async || plain(false).await).await);
        if let Some(row) = self.table.row("Rust, 1 KiB", "rdkafka, detaching each") {
            let recv = async || ours::consume(&topic, &store, READS).await;
            row.print("`recv`", compare_over(MANY_ROUNDS, recv, async || plain(true).await).await);
        }
        delete(&topic).await;
    }
}

pub async fn delete(topic: &Topic) {
    topic.admin().delete_topics(&[&topic.name], &AdminOptions::new()).await.unwrap();
}
