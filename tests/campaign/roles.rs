//! The clients under test, each a process of its own on the public API. One stops when its standard input closes.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use kafka_claim_check::cleanup::Gc;
use kafka_claim_check::{
    ClaimCheckConsumer, ClaimCheckMessage, ClaimCheckProducer, Cluster, ErrorKind, Payload, PayloadStore, Result,
};
use rdkafka::consumer::{BaseConsumer, ConsumerContext, Rebalance};
use rdkafka::message::{Header, Headers, OwnedHeaders};
use rdkafka::producer::FutureRecord;
use rdkafka::{ClientContext, Message, Offset};
use serde::{Deserialize, Serialize};
use tokio::io::AsyncReadExt;
use tokio::sync::Semaphore;
use tokio::time::{Instant, MissedTickBehavior, sleep, timeout_at};

use crate::history::{At, Event, Group, Id, PARTITIONS, Recorder};
use crate::servers::{S3_KEY, S3_SECRET, kafka};

const THRESHOLD: usize = 1_000;
const TIMEOUT: Duration = Duration::from_secs(20);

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
    fn memory_budget(&self) -> usize {
        if self.seed.is_multiple_of(2) { 1 << 20 } else { 16 << 20 }
    }

    fn producer(&self, settings: &[(&str, &str)]) -> ClaimCheckProducer {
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
            let outcome = tokio::select! { outcome = member.work(&spec) => outcome, () = told_to_stop => Ok(()) };
            member.consumer.close().await.and(outcome)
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
fn payload_of(id: Id) -> Vec<u8> {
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

struct Watcher {
    recorder: Recorder,
    revoked: AtomicBool,
}

impl ClientContext for Watcher {}

impl ConsumerContext for Watcher {
    fn pre_rebalance(&self, _: &BaseConsumer<Self>, rebalance: &Rebalance<'_>) {
        match rebalance {
            Rebalance::Assign(list) => {
                list.elements().iter().for_each(|new| self.recorder.record(Event::Restarted(new.partition())))
            }
            _ => self.revoked.store(true, Ordering::Relaxed),
        }
    }
}

struct Member {
    group: Group,
    consumer: ClaimCheckConsumer<Watcher>,
    recorder: Recorder,
}

impl Member {
    fn join(spec: &Spec, group: Group, recorder: Recorder) -> Self {
        let mut config = kafka();
        config
            .set("group.id", spec.group_id(group))
            .set("auto.offset.reset", "earliest")
            .set("auto.commit.interval.ms", "200");
        config.set("enable.auto.offset.store", (group != Group::Concurrent).to_string());
        config.set("enable.auto.commit", (group != Group::Pipeline).to_string()).set("fetch.wait.max.ms", "100");
        // Each seed has all three protocols, and over three seeds each group has had each.
        match ["range", "cooperative-sticky", ""][(spec.seed as usize + group as usize) % 3] {
            "" => config.set("group.protocol", "consumer"),
            strategy => config
                .set("partition.assignment.strategy", strategy)
                .set("session.timeout.ms", "6000")
                .set("heartbeat.interval.ms", "500")
                .set("max.poll.interval.ms", "30000"),
        };
        let watcher = Watcher { recorder: recorder.clone(), revoked: false.into() };
        let consumer = ClaimCheckConsumer::builder_with_context(&config, watcher, spec.store())
            .memory_budget(spec.memory_budget())
            .build()
            .unwrap();
        consumer.subscribe(&[&spec.topic(group)]).unwrap();
        Self { group, consumer, recorder }
    }

    async fn work(&self, spec: &Spec) -> Result<()> {
        if self.group == Group::Pipeline {
            return self.copy(spec).await;
        }
        let handlers = Arc::new(Semaphore::new(32));
        loop {
            let (handler, message) = (handlers.clone().acquire_owned().await, self.next().await);
            let (done, recorder) = (Event::Done(self.group, at(&message)), self.recorder.clone());
            if self.group != Group::Concurrent {
                recorder.record(done);
                continue;
            }
            tokio::spawn(async move {
                sleep(Duration::from_millis(if fastrand::u8(..100) == 0 { 800 } else { fastrand::u64(..10) })).await;
                recorder.record(done);
                message.ack();
                drop(handler);
            });
        }
    }

    /// Cancel safe, as `recv` is.
    async fn next(&self) -> ClaimCheckMessage {
        loop {
            match self.consumer.recv().await {
                Ok(message) => {
                    let id = serde_json::from_slice(message.key().unwrap()).unwrap();
                    let transaction =
                        message.headers().map(|headers| serde_json::from_slice(headers.get(0).value.unwrap()).unwrap());
                    let whole = message.payload() == Some(&payload_of(id));
                    self.recorder.record(Event::Handed { group: self.group, at: at(&message), id, whole, transaction });
                    return message;
                }
                Err(error) => match error.record().filter(|_| error.kind() != ErrorKind::Unavailable) {
                    Some(record) => {
                        self.recorder.record(Event::Unresolved { at: at(record), kind: format!("{:?}", error.kind()) });
                        self.consumer.skip(&error);
                        eprintln!("{error}");
                    }
                    None => eprintln!("{error}"),
                },
            }
        }
    }

    async fn copy(&self, spec: &Spec) -> Result<()> {
        let id = format!("{}-{}", spec.name, spec.slot);
        let producer = spec.producer(&[("transactional.id", &id), ("transaction.timeout.ms", "15000")]);
        producer.init_transactions(TIMEOUT).await?;
        for transaction in (0..).map(|count| Id(spec.process, count)) {
            let first = self.next().await;
            self.consumer.context().revoked.store(false, Ordering::Relaxed);
            producer.begin_transaction()?;
            match self.copy_batch(spec, &producer, transaction, first).await {
                Ok(true) => continue,
                // The commit's outcome is not known, so neither is where to go on from.
                Err(error) if error.is_retriable() => return Err(error),
                outcome => eprintln!("aborting {transaction:?} after {outcome:?}"),
            }
            producer.abort_transaction(TIMEOUT).await?;
            self.recorder.record(Event::Aborted(transaction));
            self.rewind()?;
        }
        Ok(())
    }

    /// Whether it committed. One batch in twenty is aborted on purpose, with its uploads in flight.
    async fn copy_batch(
        &self,
        spec: &Spec,
        producer: &ClaimCheckProducer,
        transaction: Id,
        first: ClaimCheckMessage,
    ) -> Result<bool> {
        let (output, tag) = (spec.topic(Group::Audit), serde_json::to_vec(&transaction).unwrap());
        let (deadline, mut next) = (Instant::now() + Duration::from_millis(300), Some(first));
        let mut starts = BTreeMap::new();
        while let Some(message) = next {
            starts.entry(message.partition()).or_insert(message.offset());
            let headers = OwnedHeaders::new().insert(Header { key: "transaction", value: Some(&tag) });
            let record =
                FutureRecord::to(&output).partition(message.partition()).key(message.key().unwrap()).headers(headers);
            producer.enqueue(record.payload(message.payload().unwrap())).await?;
            self.recorder.record(Event::Done(self.group, at(&message)));
            next = if Instant::now() < deadline { timeout_at(deadline, self.next()).await.ok() } else { None };
        }
        if self.consumer.context().revoked.load(Ordering::Relaxed)
            || fastrand::u8(..20) == 0
            || self.repeats(&starts)?
        {
            return Ok(false);
        }
        producer
            .send_offsets_to_transaction(&self.consumer.position()?, self.consumer.group_metadata()?, TIMEOUT)
            .await?;
        producer.commit_transaction(TIMEOUT).await.map(|()| true)
    }

    /// librdkafka can lose a new partition's offset while a transaction holds it open, and start from the beginning.
    fn repeats(&self, starts: &BTreeMap<i32, i64>) -> Result<bool> {
        let committed = self.consumer.committed(TIMEOUT)?;
        let is_ahead = |next: Offset, start: &i64| next.to_raw() > Some(*start);
        Ok(committed
            .elements()
            .iter()
            .any(|of| starts.get(&of.partition()).is_some_and(|start| is_ahead(of.offset(), start))))
    }

    /// Back to the group's offsets: a partition may have been with another member since the batch began.
    fn rewind(&self) -> Result<()> {
        let position = self.consumer.position()?;
        for committed in self.consumer.committed(TIMEOUT)?.elements() {
            let (topic, partition) = (committed.topic(), committed.partition());
            if position.find_partition(topic, partition).is_some_and(|now| now.offset() != Offset::Invalid) {
                let offset = if committed.offset() == Offset::Invalid { Offset::Beginning } else { committed.offset() };
                self.consumer.seek(topic, partition, offset, TIMEOUT)?;
                self.recorder.record(Event::Restarted(partition));
            }
        }
        Ok(())
    }
}

pub fn at(message: &impl Message) -> At {
    At(message.partition(), message.offset())
}
