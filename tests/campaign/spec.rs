//! What a worker is told at its start, and the clients that it makes from that.

use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use kafka_claim_check::{ClaimCheckProducer, PayloadStore, PayloadStoreBuilder};
use rdkafka::ClientConfig;
use serde::{Deserialize, Serialize};

use crate::servers::{self, hdfs, kafka, s3};
use crate::topics::{Group, Store, Topic};
use crate::workers::Role;

pub const TIMEOUT: Duration = Duration::from_secs(20);

/// These are scaled down together. The grace period outlasts an upload's age, its delivery and a frozen process.
pub const MAX_UPLOAD_AGE: Duration = Duration::from_secs(6);
pub const DELIVERY_TIMEOUT_MS: &str = "10000";
pub const GRACE: Duration = Duration::from_secs(25);

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Spec {
    pub seed: u64,
    /// Names the run's topics, groups and folders in the stores.
    pub name: String,
    /// Holds the histories and logs.
    pub folder: PathBuf,
    pub faults_end: SystemTime,
    pub role: Role,
    /// The same after a restart, unlike `process`.
    pub slot: usize,
    pub process: u32,
}

impl Spec {
    pub fn topic(&self, topic: Topic) -> String {
        format!("{}-{topic:?}", self.name)
    }

    pub fn group_id(&self, group: Group) -> String {
        format!("{}-{group:?}", self.name)
    }

    pub fn url(&self, store: Store) -> String {
        let base = match store {
            Store::S3 => format!("s3://{}", s3::BUCKET),
            Store::Hdfs => hdfs::URL.to_owned(),
            Store::Disk => format!("file://{}", servers::disk::folder().display()),
        };
        format!("{base}/{}", self.name)
    }

    pub fn store(&self, store: Store) -> PayloadStoreBuilder {
        let builder = PayloadStore::builder(self.url(store));
        store_options(store).into_iter().fold(builder, |builder, (name, value)| builder.option(name, value))
    }

    /// A writer's encodings follow from its slot and the seed.
    pub fn compresses(&self) -> bool {
        (self.seed as usize + self.slot) & 1 > 0
    }

    pub fn encrypts(&self) -> bool {
        (self.seed as usize + self.slot) & 2 > 0
    }

    /// On one seed in four it is small enough to be full most of the time.
    pub fn memory_budget(&self) -> usize {
        if self.seed.is_multiple_of(4) { 1 << 20 } else { 16 << 20 }
    }

    pub fn kafka(&self) -> ClientConfig {
        let mut config = kafka::through_links();
        config.set("message.timeout.ms", DELIVERY_TIMEOUT_MS).set("linger.ms", "50");
        config
    }

    pub fn producer_config(&self, topic: Topic, settings: &[(&str, &str)]) -> ClientConfig {
        let mut config = self.kafka();
        // An idempotent producer cannot go on once a log has lost its records.
        config.set("enable.idempotence", (!topic.reuses_offsets()).to_string());
        // With more, librdkafka can lose a producer's first batch. See docs/guarantees.md.
        config.set("max.in.flight", "1");
        settings.iter().for_each(|(name, value)| _ = config.set(*name, *value));
        config
    }

    pub fn producer(&self, topic: Topic, settings: &[(&str, &str)]) -> ClaimCheckProducer {
        let client = self.producer_config(topic, settings).create().unwrap();
        let store = self.store(topic.store()).compress(self.compresses()).encrypt(self.encrypts());
        let builder = ClaimCheckProducer::builder(client, store.build().unwrap());
        builder.threshold(threshold(topic)).memory_budget(self.memory_budget()).build().unwrap()
    }

    /// The properties that librdkafka and Java's client both take.
    pub fn member_properties(&self, group: Group) -> Vec<(&'static str, String)> {
        let mut properties = vec![
            ("bootstrap.servers", kafka::LINKS),
            ("reconnect.backoff.max.ms", "500"),
            ("auto.offset.reset", "earliest"),
            ("auto.commit.interval.ms", "500"),
            ("max.poll.interval.ms", "30000"),
        ];
        // After a rebootstrap, librdkafka can believe a stale broker and reset its offset. See docs/guarantees.md.
        // Every fourth seed keeps that default all the same, because users do.
        if !self.seed.is_multiple_of(4) {
            properties.push(("metadata.recovery.strategy", "none"));
        }
        match self.assignor(group) {
            Some(_) => properties.extend([("session.timeout.ms", "6000"), ("heartbeat.interval.ms", "500")]),
            None => properties.push(("group.protocol", "consumer")),
        }
        let properties = properties.into_iter().map(|(name, value)| (name, value.to_owned()));
        properties.chain([("group.id", self.group_id(group))]).collect()
    }

    /// `None` stands for KIP-848. Each seed has all three protocols, and each group has them in turn.
    pub fn assignor(&self, group: Group) -> Option<&'static str> {
        let turn = self.seed as usize + Group::all().position(|other| other == group).unwrap();
        // Java's cooperative assignor and librdkafka's cannot read each other's data.
        let cooperative = if group == Group::Sequential { "range" } else { "cooperative-sticky" };
        [Some("range"), Some(cooperative), None][turn % 3]
    }
}

/// Those of a client that gives up soon, so that it fails often.
pub fn store_options(store: Store) -> Vec<(&'static str, String)> {
    let age = format!("{}s", MAX_UPLOAD_AGE.as_secs());
    let common = [("part_size", "5MiB"), ("max_upload_age", &age), ("retry_for", "2s"), ("stall_timeout", "3s")];
    let own = s3::OPTIONS.into_iter().filter(|_| store == Store::S3);
    let owned = |(name, value): (&'static str, &str)| (name, value.to_owned());
    common.into_iter().map(owned).chain(own.map(owned)).collect()
}

pub fn log_of(folder: &Path, process: u32, role: Role) -> PathBuf {
    folder.join(format!("{process}-{role:?}.log"))
}

/// The topics with few records offload most of them.
pub fn threshold(topic: Topic) -> usize {
    if matches!(topic, Topic::Input | Topic::Output) { 1_000 } else { 600 }
}
