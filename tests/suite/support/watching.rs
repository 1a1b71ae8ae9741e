//! A consumer context that tells a test what librdkafka has done beneath the wrapper.

use std::sync::atomic::{AtomicUsize, Ordering};

use kafka_claim_check::{ClaimCheckConsumer, ConsumerBuilder, PayloadStore};
use parking_lot::Mutex;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::consumer::ConsumerContext;
use rdkafka::statistics::Partition;
use rdkafka::{ClientConfig, ClientContext, Statistics};

use super::kafka::{Settings, Topic};
use super::{idle, until};

/// It hears of things only while the consumer is being polled.
#[derive(Default)]
pub struct Watching {
    pauses: AtomicUsize,
    first_partition: Mutex<Partition>,
}

impl Topic {
    /// For a member of the topic's group that reports to a [`Watching`].
    pub fn watched_config(&self, settings: Settings<'_>) -> ClientConfig {
        let reports = [("statistics.interval.ms", "50"), ("debug", "topic")];
        let mut config = self.group_config(&[&reports, settings].concat());
        config.set_log_level(RDKafkaLogLevel::Debug);
        config
    }

    pub fn watched(&self, store: &PayloadStore, settings: Settings<'_>) -> ConsumerBuilder<Watching> {
        ClaimCheckConsumer::builder_with_context(&self.watched_config(settings), Watching::default(), store.clone())
    }
}

impl Watching {
    /// How often the wrapper has paused partitions. The pauses that librdkafka makes in a rebalance do not count.
    pub fn pauses(&self) -> usize {
        self.pauses.load(Ordering::Relaxed)
    }

    /// Waits until the wrapper has taken this many records of partition 0, and has done all it can with them.
    pub async fn has_polled(&self, records: i64) {
        until(async || self.first_partition.lock().app_offset >= records).await;
        idle().await;
    }

    /// Waits until the client has reported that partition 0 ends at this offset, and the wrapper has taken that in.
    pub async fn has_reached_the_end(&self, offset: i64) {
        until(async || self.first_partition.lock().eof_offset >= offset).await;
        idle().await;
    }
}

impl ClientContext for Watching {
    fn log(&self, _: RDKafkaLogLevel, facility: &str, message: &str) {
        if facility == "PAUSE" && message.contains("Application pausing") {
            self.pauses.fetch_add(1, Ordering::Relaxed);
        }
    }

    fn stats(&self, statistics: Statistics) {
        if let Some(partition) = statistics.topics.into_values().find_map(|mut topic| topic.partitions.remove(&0)) {
            *self.first_partition.lock() = partition;
        }
    }
}

impl ConsumerContext for Watching {}
