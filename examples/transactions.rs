//! Reads, transforms and writes batches exactly once.

mod common;

use std::time::Duration;

use kafka_claim_check::rdkafka::producer::FutureRecord;
use kafka_claim_check::rdkafka::{Message, Offset};
use kafka_claim_check::{ClaimCheckConsumer, ClaimCheckProducer, Result};

const TIMEOUT: Duration = Duration::from_secs(30);

#[tokio::main]
async fn main() -> common::Result {
    let demo = common::Demo::start(4).await?;
    let producer = ClaimCheckProducer::new(
        demo.producer_config().set("transactional.id", "inverter-1").create()?,
        demo.store.clone(),
    )?;
    producer.init_transactions(TIMEOUT).await?;
    let consumer =
        ClaimCheckConsumer::from_config(demo.consumer_config().set("enable.auto.commit", "false"), demo.store.clone())?;
    consumer.subscribe(&["input"])?;

    for _ in 0..2 {
        producer.begin_transaction()?;
        if let Err(error) = invert_batch(&consumer, &producer).await {
            eprintln!("Aborting: {error}");
            producer.abort_transaction(TIMEOUT).await?;
            rewind(&consumer)?;
            continue;
        }
        println!("Committed up to {:?}.", consumer.position()?.elements()[0].offset());
    }
    Ok(consumer.close().await?)
}

/// In a group of several members, also abort when a rebalance callback reports a revoke in mid-batch.
async fn invert_batch(consumer: &ClaimCheckConsumer, producer: &ClaimCheckProducer) -> Result<()> {
    for _ in 0..2 {
        let message = consumer.recv().await?;
        let inverted: Vec<u8> = message.payload().unwrap_or_default().iter().map(|byte| !byte).collect();
        // The commit waits for the upload, and fails if that does, so the delivery need not be awaited.
        producer.enqueue_payload(FutureRecord { key: message.key(), ..FutureRecord::to("output") }, inverted).await?;
    }
    producer.send_offsets_to_transaction(&consumer.position()?, consumer.group_metadata()?, TIMEOUT).await?;
    loop {
        match producer.commit_transaction(TIMEOUT).await {
            Err(error) if error.is_retriable() => eprintln!("Committing again: {error}"),
            outcome => return outcome,
        }
    }
}

/// Moves each partition that has been read from back to the group's offset.
fn rewind(consumer: &ClaimCheckConsumer) -> Result<()> {
    let position = consumer.position()?;
    for committed in consumer.committed(TIMEOUT)?.elements() {
        let (topic, partition) = (committed.topic(), committed.partition());
        if position.find_partition(topic, partition).is_some_and(|now| now.offset() != Offset::Invalid) {
            let offset = if committed.offset() == Offset::Invalid { Offset::Beginning } else { committed.offset() };
            consumer.seek(topic, partition, offset, TIMEOUT)?;
        }
    }
    Ok(())
}
