//! The clients under test, each a process of its own on the public API. One stops when its standard input closes.

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use kafka_claim_check::cleanup::Gc;
use kafka_claim_check::{ClaimCheckProducer, Cluster, Payload, PayloadStore, Result};
use rdkafka::Message;
use rdkafka::producer::FutureRecord;
use serde::{Deserialize, Serialize};
use tokio::io::AsyncReadExt;
use tokio::time::{MissedTickBehavior, sleep};

use crate::history::{At, Event, Group, Id, PARTITIONS, Recorder};
use crate::member::Member;
use crate::servers::{S3_KEY, S3_SECRET, kafka};

const THRESHOLD: usize = 1_000;
pub const TIMEOUT: Duration = Duration::from_secs(20);

/// Scaled down together: the grace period outlasts an upload's age and its delivery.
const MAX_UPLOAD_AGE: Duration = Duration::from_secs(6);
const DELIVERY_TIMEOUT_MS: &str = "10000";
const GRACE: Duration = Duration::from_secs(30);

/// The status of a worker that met an error which calls for a restart, such as being fenced.
pub const GAVE_UP: u8 = 3;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Role {
    Producer,
    Member(Group),
    Collector,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Spec {
    pub seed: u64,
    /// Names the run's topics, groups and folder in the store.
    pub name: String,
    pub endpoint: String,
    pub folder: PathBuf,
    pub role: Role,
    /// The same after a restart, unlike `process`.
    pub slot: usize,
    pub process: u32,
}

impl Spec {
    pub fn topic(&self, group: Group) -> String {
        format!("{}-{}", self.name, if group == Group::Audit { "output" } else { "input" })
    }

    pub fn group_id(&self, group: Group) -> String {
        format!("{}-{group:?}", self.name)
    }

    pub fn store(&self) -> PayloadStore {
        let builder = PayloadStore::builder(format!("s3://campaign/{}", self.name)).option("endpoint", &self.endpoint);
        let builder = builder.option("access_key_id", S3_KEY).option("secret_access_key", S3_SECRET).part_size(5 << 20);
        // The clients give up soon, so that they fail often. A listing needs longer.
        let patience = Duration::from_secs(if self.role == Role::Collector { 15 } else { 2 });
        builder.retry_for(patience).stall_timeout(Duration::from_secs(3)).build().unwrap()
    }

    /// Runs `gc --delete` on both topics, and counts what it deletes.
    pub async fn collect(&self, grace: Duration) -> Result<u64> {
        let (cluster, store, mut deleted) = (Cluster::connect(&kafka()).await?, self.store(), 0);
        for topic in [Group::Pipeline, Group::Audit].map(|group| self.topic(group)) {
            let gc = Gc::new(topic).no_copies(true).grace(grace).settle(Duration::ZERO).delete(true);
            deleted += gc.run(&cluster, &store).await?.garbage.count;
        }
        Ok(deleted)
    }

    /// On even seeds it is small enough to be full most of the time.
    pub fn memory_budget(&self) -> usize {
        if self.seed.is_multiple_of(2) { 1 << 20 } else { 16 << 20 }
    }

    pub fn producer(&self, settings: &[(&str, &str)]) -> ClaimCheckProducer {
        let mut config = kafka();
        config.set("enable.idempotence", "true").set("message.timeout.ms", DELIVERY_TIMEOUT_MS);
        // With more, a broker that refuses a producer's first batch can take its second, and librdkafka then
        // reports both as delivered. That loss is not the wrapper's, so it is kept out of the history.
        config.set("max.in.flight", "1");
        settings.iter().for_each(|(name, value)| _ = config.set(*name, *value));
        let builder = ClaimCheckProducer::builder(config.create().unwrap(), self.store());
        builder.threshold(THRESHOLD).memory_budget(self.memory_budget()).max_upload_age(MAX_UPLOAD_AGE).build().unwrap()
    }
}

pub async fn play(spec: Spec) -> ExitCode {
    // A panic in any task is a finding.
    std::panic::set_hook(Box::new(|panic| {
        eprintln!("{panic}");
        std::process::exit(101);
    }));
    let recorder = Recorder::open(&spec.folder, spec.process);
    let told_to_stop = async { _ = tokio::io::stdin().read(&mut [0]).await };
    let outcome = match spec.role {
        Role::Producer => {
            let producer = spec.producer(&[]);
            tokio::select! { () = produce(&spec, &producer, &recorder) => {} () = told_to_stop => {} }
            // No outage lasts this long, and uploads that began before it have failed by then.
            producer.flush(4 * TIMEOUT).await.expect("the producer is stuck");
            Ok(())
        }
        Role::Member(group) => {
            let member = Member::join(&spec, group, recorder);
            let outcome = tokio::select! {
                outcome = member.work(&spec) => outcome,
                () = member.must_rejoin() => Ok(()),
                () = told_to_stop => Ok(()),
            };
            member.close().await.and(outcome)
        }
        Role::Collector => {
            let again_and_again = async {
                loop {
                    collect(&spec, &recorder).await;
                    sleep(Duration::from_secs(2)).await;
                }
            };
            tokio::select! { () = again_and_again => {} () = told_to_stop => {} }
            while !collect(&spec, &recorder).await {
                sleep(Duration::from_secs(1)).await;
            }
            Ok(())
        }
    };
    // Returning would wait for the thread that reads standard input.
    std::process::exit(outcome.inspect_err(|error| eprintln!("{error}")).map_or(GAVE_UP.into(), |()| 0))
}

/// A record's payload follows from its id: mostly small, one in seven offloaded, and a few in several parts.
pub fn payload_of(id: Id) -> Vec<u8> {
    let mut random = fastrand::Rng::with_seed(u64::from(id.0) << 32 | id.1);
    let size = match random.u32(..10_000) {
        0..5 => random.usize(5 << 20..7 << 20),
        5..1_500 => random.usize(THRESHOLD + 1..32 << 10),
        _ => random.usize(..=THRESHOLD),
    };
    let mut bytes = vec![0; size];
    blake3::Hasher::new().update(&random.u64(..).to_le_bytes()).finalize_xof().fill(&mut bytes);
    bytes
}

async fn produce(spec: &Spec, producer: &ClaimCheckProducer, recorder: &Recorder) {
    let (topic, mut pace) = (spec.topic(Group::Pipeline), tokio::time::interval(Duration::from_millis(5)));
    pace.set_missed_tick_behavior(MissedTickBehavior::Burst);
    for id in (0..).map(|count| Id(spec.process, count)) {
        pace.tick().await;
        let (key, bytes) = (serde_json::to_vec(&id).unwrap(), payload_of(id));
        let record = FutureRecord::to(&topic).key(&key).partition((id.1 % PARTITIONS as u64) as i32);
        let payload = if id.1 % 3 == 0 { Payload::reader(&bytes[..]) } else { bytes.clone().into() };
        let (accepted, recorder) = (producer.enqueue_payload(record, payload).await, recorder.clone());
        tokio::spawn(async move {
            match async { accepted?.await }.await {
                Ok(delivery) => recorder.record(Event::Acknowledged(id, At(delivery.partition, delivery.offset))),
                Err(error) if !error.may_have_been_sent() => recorder.record(Event::NotSent(id)),
                Err(_) => recorder.record(Event::OutcomeUnknown),
            }
        });
    }
}

/// Whether the run got to its end.
async fn collect(spec: &Spec, recorder: &Recorder) -> bool {
    let deleted = spec.collect(GRACE).await.inspect_err(|error| eprintln!("{error}"));
    deleted.map(|deleted| recorder.record(Event::Collected(deleted))).is_ok()
}

pub fn at(message: &impl Message) -> At {
    At(message.partition(), message.offset())
}
