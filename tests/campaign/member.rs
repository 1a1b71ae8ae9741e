//! A member of one of the consumer groups.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use kafka_claim_check::{ClaimCheckConsumer, ClaimCheckMessage, ClaimCheckProducer, ErrorKind, Result};
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::consumer::{BaseConsumer, ConsumerContext, Rebalance};
use rdkafka::message::{Header, Headers, OwnedHeaders};
use rdkafka::producer::FutureRecord;
use rdkafka::{ClientContext, Message, Offset};
use tokio::sync::{Notify, Semaphore};
use tokio::time::{Instant, sleep, timeout_at};

use crate::history::{Event, Group, Id, Recorder};
use crate::roles::{Spec, TIMEOUT, at, payload_of};
use crate::servers::kafka;

struct Watcher {
    recorder: Recorder,
    revoked: AtomicBool,
    /// For a KIP-848 member. librdkafka never asks again for an assignment whose reply timed out, so it must rejoin.
    missed_a_reply: Option<Notify>,
}

impl ClientContext for Watcher {
    fn log(&self, _: RDKafkaLogLevel, facility: &str, line: &str) {
        eprintln!("{facility}: {line}");
        if facility == "REQTMOUT" && line.contains("GroupCoordinator") {
            self.missed_a_reply.iter().for_each(Notify::notify_one);
        }
    }
}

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

pub struct Member {
    group: Group,
    consumer: ClaimCheckConsumer<Watcher>,
    recorder: Recorder,
}

impl Member {
    pub fn join(spec: &Spec, group: Group, recorder: Recorder) -> Self {
        let mut config = kafka();
        config
            .set("group.id", spec.group_id(group))
            .set("auto.offset.reset", "earliest")
            .set("auto.commit.interval.ms", "200");
        config.set("enable.auto.offset.store", (group != Group::Concurrent).to_string());
        config.set("enable.auto.commit", (group != Group::Pipeline).to_string()).set("fetch.wait.max.ms", "100");
        // Each seed has all three protocols, and over three seeds each group has had each.
        let strategy = ["range", "cooperative-sticky", ""][(spec.seed as usize + group as usize) % 3];
        match strategy {
            "" => config.set("group.protocol", "consumer"),
            strategy => config
                .set("partition.assignment.strategy", strategy)
                .set("session.timeout.ms", "6000")
                .set("heartbeat.interval.ms", "500")
                .set("max.poll.interval.ms", "30000"),
        };
        config.set_log_level(RDKafkaLogLevel::Warning);
        let missed_a_reply = strategy.is_empty().then(Notify::new);
        let watcher = Watcher { recorder: recorder.clone(), revoked: false.into(), missed_a_reply };
        let consumer = ClaimCheckConsumer::builder_with_context(&config, watcher, spec.store())
            .memory_budget(spec.memory_budget())
            .build()
            .unwrap();
        consumer.subscribe(&[&spec.topic(group)]).unwrap();
        Self { group, consumer, recorder }
    }

    pub async fn must_rejoin(&self) {
        match &self.consumer.context().missed_a_reply {
            Some(missed) => missed.notified().await,
            None => std::future::pending().await,
        }
    }

    pub async fn close(&self) -> Result<()> {
        self.consumer.close().await
    }

    pub async fn work(&self, spec: &Spec) -> Result<()> {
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
