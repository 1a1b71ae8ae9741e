//! The worker that copies `Input` to `Output` in transactions.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering;
use std::time::Duration;

use kafka_claim_check::{ClaimCheckMessage, ClaimCheckProducer, Result};
use rdkafka::Message;
use rdkafka::message::Header;
use rdkafka::producer::FutureRecord;
use tokio::time::{Instant, timeout_at};

use super::group::{repeats, rewinds};
use super::member::handle;
use crate::history::{Event, Id};
use crate::spec::{Spec, TIMEOUT};
use crate::topics::{Group, Topic};

type Member = super::member::Member<ClaimCheckMessage>;

pub async fn run(spec: &Spec, member: &Member) -> Result<()> {
    let id = format!("{}-{}", spec.name, spec.slot);
    let producer = spec.producer(Topic::Output, &[("transactional.id", &id), ("transaction.timeout.ms", "15000")]);
    producer.init_transactions(TIMEOUT).await?;
    for transaction in (0..).map(|count| Id(spec.process, count)) {
        let first = member.next(1).await.remove(0);
        member.consumer.context().was_revoked.store(false, Ordering::Relaxed);
        producer.begin_transaction()?;
        match copy_batch(spec, member, &producer, transaction, first).await {
            Ok(true) => continue,
            // The commit's outcome is not known, so neither is the offset to go on from.
            Err(error) if error.is_retriable() => return Err(error),
            outcome => eprintln!("aborting {transaction:?} after {outcome:?}"),
        }
        producer.abort_transaction(TIMEOUT).await?;
        member.recorder.record(Event::Aborted(transaction));
        for (partition, offset) in rewinds(&member.consumer.position()?, &member.consumer.committed(TIMEOUT)?) {
            member.consumer.seek(&spec.topic(Topic::Input), partition, offset, TIMEOUT)?;
            member.recorder.record(Event::Restarted(partition));
        }
    }
    Ok(())
}

/// Whether it committed. One batch in twenty is aborted on purpose, with its uploads in flight.
async fn copy_batch(
    spec: &Spec,
    member: &Member,
    producer: &ClaimCheckProducer,
    transaction: Id,
    first: ClaimCheckMessage,
) -> Result<bool> {
    let output = spec.topic(Topic::Output);
    let tag = transaction.to_json();
    let deadline = Instant::now() + Duration::from_millis(500);
    let mut starts = BTreeMap::new();
    let mut next = Some(first);
    while let Some(message) = next.take() {
        starts.entry(message.partition()).or_insert(message.offset());
        let headers = message.headers().unwrap().clone().insert(Header { key: "transaction", value: Some(&tag) });
        let record = FutureRecord::to(&output).partition(message.partition()).key(message.key().unwrap());
        producer.enqueue(record.headers(headers).payload(message.payload().unwrap())).await?;
        handle(Group::Pipeline, &message, &member.recorder).await;
        if Instant::now() < deadline {
            next = timeout_at(deadline, member.next(1)).await.unwrap_or_default().pop();
        }
    }
    let consumer = &member.consumer;
    if consumer.context().was_revoked.load(Ordering::Relaxed)
        || fastrand::u8(..20) == 0
        || repeats(&consumer.committed(TIMEOUT)?, &starts)
    {
        return Ok(false);
    }
    producer.send_offsets_to_transaction(&consumer.position()?, consumer.group_metadata()?, TIMEOUT).await?;
    producer.commit_transaction(TIMEOUT).await.map(|()| true)
}
