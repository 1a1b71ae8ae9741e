//! The plain worker that copies `Input` to `Output` in transactions. It shares its group with the library's.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering;
use std::time::Duration;

use rdkafka::consumer::Consumer;
use rdkafka::error::{KafkaError, KafkaResult};
use rdkafka::message::{BorrowedMessage, Header};
use rdkafka::producer::{BaseRecord, Producer, ThreadedProducer};
use rdkafka::{Message, Offset, TopicPartitionList};
use tokio::time::{Instant, timeout_at};

use super::member::Member;
use super::producer::{Deliveries, connect};
use crate::history::{Event, Id};
use crate::spec::{Spec, TIMEOUT};
use crate::topics::Topic;
use crate::workers::group::{repeats, rewinds};

/// librdkafka reads far ahead, and a whole backlog could not be uploaded within one transaction's timeout.
const MAX_RECORDS: usize = 500;

pub async fn run(spec: &Spec, member: &Member) -> KafkaResult<()> {
    let id = format!("{}-{}", spec.name, spec.slot);
    let settings = [("transactional.id", &*id), ("transaction.timeout.ms", "15000")];
    let producer = connect(spec, Topic::Output, &settings, &member.recorder);
    producer.init_transactions(TIMEOUT)?;
    for transaction in (0..).map(|count| Id(spec.process, count)) {
        let first = member.next().await?;
        member.consumer.context().was_revoked.store(false, Ordering::Relaxed);
        producer.begin_transaction()?;
        match copy_batch(spec, member, &producer, transaction, first).await {
            Ok(true) => continue,
            // The commit's outcome is not known, so neither is the offset to go on from.
            Err(KafkaError::Transaction(error)) if !error.txn_requires_abort() => {
                return Err(KafkaError::Transaction(error));
            }
            outcome => eprintln!("aborting {transaction:?} after {outcome:?}"),
        }
        producer.abort_transaction(TIMEOUT)?;
        member.recorder.record(Event::Aborted(transaction));
        for (partition, offset) in rewinds(&member.consumer.position()?, &member.consumer.committed(TIMEOUT)?) {
            member.consumer.seek(&spec.topic(Topic::Input), partition, offset, TIMEOUT)?;
            member.recorder.record(Event::Restarted(partition));
        }
    }
    Ok(())
}

/// Whether it committed. One batch in twenty is aborted on purpose.
async fn copy_batch<'a>(
    spec: &Spec,
    member: &'a Member,
    producer: &ThreadedProducer<Deliveries>,
    transaction: Id,
    first: BorrowedMessage<'a>,
) -> KafkaResult<bool> {
    let [input, output] = [Topic::Input, Topic::Output].map(|topic| spec.topic(topic));
    let tag = transaction.to_json();
    let deadline = Instant::now() + Duration::from_millis(500);
    let (mut starts, mut ends) = (BTreeMap::new(), BTreeMap::new());
    let mut next = Some(first);
    for count in 1.. {
        let Some(message) = next.take() else { break };
        starts.entry(message.partition()).or_insert(message.offset());
        ends.insert(message.partition(), message.offset() + 1);
        let headers = message.headers().unwrap().detach().insert(Header { key: "transaction", value: Some(&tag) });
        let record = BaseRecord::to(&output).partition(message.partition()).key(message.key().unwrap());
        producer.send(record.headers(headers).payload(message.payload().unwrap())).map_err(|(error, _)| error)?;
        if count < MAX_RECORDS && Instant::now() < deadline {
            next = timeout_at(deadline, member.next()).await.ok().transpose()?;
        }
    }
    let consumer = &member.consumer;
    if consumer.context().was_revoked.load(Ordering::Relaxed)
        || fastrand::u8(..20) == 0
        || repeats(&consumer.committed(TIMEOUT)?, &starts)
    {
        return Ok(false);
    }
    let mut offsets = TopicPartitionList::new();
    for (partition, end) in ends {
        offsets.add_partition_offset(&input, partition, Offset::Offset(end))?;
    }
    producer.send_offsets_to_transaction(&offsets, &consumer.group_metadata().unwrap(), TIMEOUT)?;
    producer.commit_transaction(TIMEOUT).map(|()| true)
}
