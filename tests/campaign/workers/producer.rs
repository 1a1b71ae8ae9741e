//! The workers that send records.

use std::cell::Cell;
use std::path::Path;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use chrono::{DateTime, Utc};
use futures::future::try_join_all;
use kafka_claim_check::{ClaimCheckProducer, DeliveryFuture, Payload, Reference, Result, SendError};
use rdkafka::error::RDKafkaErrorCode;
use rdkafka::message::{Header, OwnedHeaders};
use rdkafka::producer::FutureRecord;

use super::operator::Eraser;
use super::told_to_stop;
use crate::history::{At, Event, Id, Recorder};
use crate::spec::{GRACE, Spec, TIMEOUT, threshold};
use crate::topics::{INLINE_PARTITION, Topic};

pub const SIDE_TOPICS: [Topic; 5] = [Topic::Mixed, Topic::Unclean, Topic::Recreated, Topic::Compacted, Topic::Expiring];

/// The time between two records of a topic in `SIDE_TOPICS`.
pub const SIDE_PACE: Duration = Duration::from_millis(70);
/// An unoptimized build could not keep up with more.
pub const INPUT_PACE: Duration = Duration::from_millis(if cfg!(debug_assertions) { 12 } else { 3 });
const COMPACTED_KEYS: u64 = 41;

struct Sender<'a> {
    spec: &'a Spec,
    recorder: &'a Recorder,
    eraser: Eraser,
    /// Shared by the topics, so that no two records have one id.
    count: Cell<u64>,
}

pub async fn run(spec: &Spec, topics: &[Topic], recorder: &Recorder) -> Result<()> {
    let sender = Sender { spec, recorder, eraser: Eraser::start(spec, recorder), count: Cell::new(0) };
    let producers: Vec<_> = topics.iter().map(|topic| spec.producer(*topic, &[])).collect();
    let sending = topics.iter().zip(&producers).map(|(topic, producer)| sender.send_for_ever(*topic, producer));
    tokio::select! {
        outcome = try_join_all(sending) => drop(outcome?),
        () = told_to_stop() => {}
    }
    for producer in producers {
        // No outage lasts this long, and uploads that began before it have failed by then.
        producer.flush(4 * TIMEOUT).await.expect("the producer is stuck");
    }
    Ok(())
}

/// Makes the first log of `Recreated` longer than the second will get. Otherwise a plain consumer could skip records too.
pub async fn fill_before_recreation(spec: &Spec) {
    let topic = spec.topic(Topic::Recreated);
    let producer = spec.producer(Topic::Recreated, &[]);
    let count = 2 * spec.faults_end.duration_since(SystemTime::now()).unwrap().div_duration_f64(SIDE_PACE) as usize;
    let ids = (1..).map(|count| Id(spec.process, count)).filter(|id| id.payload().len() < threshold(Topic::Recreated));
    for (id, partition) in ids.zip((0..Topic::Recreated.partitions()).cycle()).take(count) {
        producer.enqueue_payload(record(&topic, id, "old").partition(partition), id.payload()).await.unwrap();
    }
    producer.flush(TIMEOUT).await.unwrap();
}

/// Gives each partition of `Expiring` a last record that does not expire, so that a stuck consumer cannot hide.
pub async fn send_lasting_records(spec: &Spec) {
    let topic = spec.topic(Topic::Expiring);
    let producer = spec.producer(Topic::Expiring, &[]);
    let timestamp = (UNIX_EPOCH.elapsed().unwrap() + Duration::from_secs(30 * 60)).as_millis() as i64;
    let id = Id(spec.process, 0);
    for partition in 0..Topic::Expiring.partitions() {
        let record = || record(&topic, id, "last").partition(partition).timestamp(timestamp);
        while producer.send_payload(record(), id.payload(), TIMEOUT).await.is_err() {}
    }
}

/// Sends one reference again and again under one key, so that compaction keeps moving it to the end of the log.
///
/// The reference is in the log by the time this returns. The future that it returns goes on sending.
pub async fn resend_one_reference(spec: &Spec) -> impl Future<Output = ()> + use<> {
    let id = Id(spec.process, 0);
    let topic = spec.topic(Topic::Compacted);
    let producer = spec.producer(Topic::Compacted, &[]);
    let reference = backdate(&producer.store().offload(&topic, id.payload()).await.unwrap());
    let send = async move || producer.send_payload(record(&topic, id, "resent"), reference.clone(), TIMEOUT).await;
    while send().await.is_err() {}
    async move {
        loop {
            _ = tokio::join!(send(), tokio::time::sleep(Duration::from_millis(500)));
        }
    }
}

/// Moves an object on the disk to a name that is past the grace period, so that only its reference protects it.
fn backdate(reference: &Reference) -> Reference {
    let created = SystemTime::now() - 2 * GRACE;
    let millis = created.duration_since(UNIX_EPOCH).unwrap().as_millis() as u64;
    let id = uuid::Builder::from_unix_timestamp_millis(millis, &[0; 10]).into_uuid();
    let old = Path::new(reference.uri().trim_start_matches("file://"));
    let folder = old.ancestors().nth(3).unwrap().join(format!("{}/00", DateTime::<Utc>::from(created).date_naive()));
    let new = folder.join(id.to_string());
    std::fs::create_dir_all(folder).and_then(|()| std::fs::rename(old, &new)).unwrap();
    Reference::parse(reference.to_json().replace(old.to_str().unwrap(), new.to_str().unwrap()).as_bytes()).unwrap()
}

impl Sender<'_> {
    /// It ends only if the Kafka client has had a fatal error.
    async fn send_for_ever(&self, topic: Topic, producer: &ClaimCheckProducer) -> Result<()> {
        let name = self.spec.topic(topic);
        let mut pace = tokio::time::interval(if topic == Topic::Input { INPUT_PACE } else { SIDE_PACE });
        for sent in 0.. {
            pace.tick().await;
            // `Input` has only one such producer, so it sends more large records than its share.
            let must_be_large = topic == Topic::Input && sent % 13 == 0;
            let mut ids = std::iter::repeat_with(|| Id(self.spec.process, self.count.replace(self.count.get() + 1)));
            let id = ids.find(|id| !must_be_large || id.payload().len() > threshold(topic)).unwrap();
            let bytes = id.payload();
            let is_offloaded = bytes.len() > threshold(topic);
            let key = if topic == Topic::Compacted { (sent % COMPACTED_KEYS).to_string() } else { id.to_json() };
            let partition = match topic {
                Topic::Mixed if is_offloaded => sent as i32 % INLINE_PARTITION,
                Topic::Mixed => INLINE_PARTITION,
                _ => sent as i32 % topic.partitions(),
            };
            let payload = if sent % 3 == 0 { Payload::reader(&bytes[..]) } else { bytes.clone().into() };
            match producer.enqueue_payload(record(&name, id, &key).partition(partition), payload).await {
                Err(error) if is_fatal(&error) => return Err(error.into()),
                accepted => self.follow(topic, id, accepted, is_offloaded && topic.is_durable() && sent % 23 == 0),
            }
        }
        Ok(())
    }

    /// Records what comes of a send.
    fn follow(&self, topic: Topic, id: Id, accepted: Result<DeliveryFuture, SendError>, should_erase: bool) {
        let recorder = self.recorder.clone();
        let eraser = should_erase.then(|| self.eraser.clone());
        tokio::spawn(async move {
            match async { accepted?.await }.await {
                Ok(delivery) => {
                    let at = At(delivery.partition, delivery.offset);
                    recorder.record(Event::Acknowledged(topic, at, id));
                    eraser.inspect(|eraser| eraser.request(topic, at, id));
                }
                Err(error) if !error.may_have_been_sent() => recorder.record(Event::NotSent(topic, id)),
                Err(_) => recorder.record(Event::OutcomeUnknown(topic)),
            }
        });
    }
}

fn record<'a>(topic: &'a str, id: Id, key: &'a str) -> FutureRecord<'a, str, ()> {
    let headers = OwnedHeaders::new().insert(Header { key: "id", value: Some(&id.to_json()) });
    FutureRecord::to(topic).key(key).headers(headers)
}

fn is_fatal(error: &SendError) -> bool {
    error.kafka_error().and_then(|cause| cause.rdkafka_error_code()) == Some(RDKafkaErrorCode::Fatal)
}
