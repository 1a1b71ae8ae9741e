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
            eprintln!("Aborting: {error:#}");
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
            Err(error) if error.is_retriable() => eprintln!("Committing again: {error:#}"),
            outcome => return outcome,
        }
    }
}

fn rewind(consumer: &ClaimCheckConsumer) -> Result<()> {
    for partition in consumer.committed(TIMEOUT)?.elements() {
        let offset = if partition.offset() == Offset::Invalid { Offset::Beginning } else { partition.offset() };
        consumer.seek(partition.topic(), partition.partition(), offset, TIMEOUT)?;
    }
    Ok(())
}
