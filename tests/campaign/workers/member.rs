//! A member of one of the consumer groups.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use kafka_claim_check::{AnyMessage, ClaimCheckConsumer, ConsumerBuilder, Error, ErrorKind, Result};
use rdkafka::{Message, Offset};
use tokio::io::AsyncReadExt;
use tokio::sync::Semaphore;
use tokio::time::sleep;

use super::group::{Watcher, config, joins_no_group};
use super::producer::SIDE_PACE;
use super::told_to_stop;
use crate::history::{At, Event, Id, Recorder};
use crate::servers::s3;
use crate::spec::Spec;
use crate::survey::partitions;
use crate::topics::{Group, Topic};

pub struct Member<M> {
    group: Group,
    pub consumer: ClaimCheckConsumer<Watcher, M>,
    pub recorder: Recorder,
}

impl<M: AnyMessage> Member<M> {
    pub fn join(
        spec: &Spec,
        group: Group,
        recorder: Recorder,
        build: fn(ConsumerBuilder<Watcher>) -> Result<ClaimCheckConsumer<Watcher, M>>,
    ) -> Self {
        let topic = group.topic();
        let watcher = Watcher::new(spec, group, &recorder);

        let mut store = spec.store(topic.store());
        let mut memory_budget = spec.memory_budget();
        if topic == Topic::Mixed {
            // Downloads that hang fill this budget, and keep it.
            store = store.option("endpoint", s3::HANGING).stall_timeout(Duration::from_secs(600));
            memory_budget = 32 << 10;
        } else if topic == Topic::Recreated {
            // It reads ahead to the end of the first log, where a plain consumer would be.
            memory_budget = 16 << 20;
        }
        let builder = ClaimCheckConsumer::builder_with_context(&config(spec, group), watcher, store.build().unwrap());
        let consumer = build(builder.memory_budget(memory_budget)).unwrap();
        if joins_no_group(group) {
            consumer.assign(&partitions(spec, topic, Offset::Beginning)).unwrap();
        } else {
            consumer.subscribe(&[&spec.topic(topic)]).unwrap();
        }
        Self { group, consumer, recorder }
    }

    pub async fn until_stopped(&self, work: impl Future<Output = Result<()>>) -> Result<()> {
        let outcome = tokio::select! {
            outcome = work => outcome,
            () = self.consumer.context().must_rejoin() => Ok(()),
            () = told_to_stop() => Ok(()),
        };
        self.consumer.close().await.and(outcome)
    }

    pub async fn consume(&self, spec: &Spec, batch_size: usize) -> Result<()> {
        let handlers = Arc::new(Semaphore::new(32));
        loop {
            for message in self.next(batch_size).await {
                if self.group == Group::Concurrent {
                    let handler = handlers.clone().acquire_owned().await;
                    let (group, recorder) = (self.group, self.recorder.clone());
                    tokio::spawn(async move {
                        let millis = if fastrand::u8(..100) == 0 { 800 } else { fastrand::u64(..10) };
                        sleep(Duration::from_millis(millis)).await;
                        handle(group, &message, &recorder).await;
                        message.ack();
                        drop(handler);
                    });
                    continue;
                }
                handle(self.group, &message, &self.recorder).await;
                // It falls behind, so that the log changes under records which it has read ahead.
                if !self.group.topic().is_durable() && SystemTime::now() < spec.faults_end {
                    sleep(3 * SIDE_PACE).await;
                }
            }
        }
    }

    /// At least one record. It is cancel safe, as `recv` is.
    pub async fn next(&self, limit: usize) -> Vec<M> {
        let mut messages = Vec::new();
        while messages.is_empty() {
            let outcome = match limit {
                1 => self.consumer.recv().await.map(|message| messages.push(message)),
                _ => self.consumer.recv_many(&mut messages, limit).await.map(drop),
            };
            let Err(error) = outcome else { break };
            eprintln!("{error}");
            if let Some(record) = error.record().filter(|_| error.kind() != ErrorKind::Unavailable) {
                let at = At(record.partition(), record.offset());
                self.recorder.record(Event::Unresolved(self.group, at, format!("{:?}", error.kind())));
                self.consumer.skip(&error);
            }
        }
        for message in &messages {
            let (at, id) = identify(message);
            self.recorder.record(Event::Handed(self.group, at, id));
            if let Some(transaction) = Id::in_header(message.envelope().headers, "transaction") {
                self.recorder.record(Event::InTransaction(at, transaction));
            }
        }
        messages
    }
}

/// Reads the payload, which a lazy consumer has yet to download, and records the record as done.
pub async fn handle(group: Group, message: &impl AnyMessage, recorder: &Recorder) {
    let (at, id) = identify(message);
    loop {
        let mut payload = Vec::new();
        let Err(error) = message.reader().unwrap().read_to_end(&mut payload).await else {
            return recorder.record(Event::Done(group, at, id, crc32fast::hash(&payload)));
        };
        eprintln!("{error}");
        match error.downcast::<Error>().unwrap().kind() {
            ErrorKind::Unavailable => sleep(Duration::from_millis(100)).await,
            // The checker finds the record missing, unless it really was erased or Kafka really dropped it.
            ErrorKind::Erased | ErrorKind::Expired => return,
            kind => {
                recorder.record(Event::Unresolved(group, at, format!("{kind:?}")));
                return message.ack();
            }
        }
    }
}

fn identify(message: &impl AnyMessage) -> (At, Id) {
    let envelope = message.envelope();
    (At(envelope.partition, envelope.offset), Id::in_header(envelope.headers, "id").unwrap())
}
