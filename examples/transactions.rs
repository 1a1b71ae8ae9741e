//! Reads, transforms and writes batches exactly once.

mod common;

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use kafka_claim_check::rdkafka::consumer::{BaseConsumer, ConsumerContext, Rebalance};
use kafka_claim_check::rdkafka::producer::FutureRecord;
use kafka_claim_check::rdkafka::{ClientContext, Message, Offset};
use kafka_claim_check::{ClaimCheckConsumer, ClaimCheckProducer, Result};

const TIMEOUT: Duration = Duration::from_secs(30);

type Consumer = ClaimCheckConsumer<Revoked>;

/// The offset at which a batch began in each partition of the input.
type Starts = HashMap<i32, i64>;

/// Records whether a partition was revoked. `position` then omits it, so the transaction would commit the output of
/// its records without their offsets.
#[derive(Default)]
struct Revoked(AtomicBool);

impl ClientContext for Revoked {}

impl ConsumerContext for Revoked {
    fn pre_rebalance(&self, _: &BaseConsumer<Self>, rebalance: &Rebalance<'_>) {
        self.0.fetch_or(!matches!(rebalance, Rebalance::Assign(_)), Ordering::Relaxed);
    }
}

#[tokio::main]
async fn main() -> common::Result {
    let demo = common::Demo::start(4).await?;
    let client = demo.producer_config().set("transactional.id", "inverter-1").set("max.in.flight", "1").create()?;
    let producer = ClaimCheckProducer::new(client, demo.store.clone())?;
    producer.init_transactions(TIMEOUT).await?;
    let mut config = demo.consumer_config();
    config.set("enable.auto.commit", "false");
    let consumer = Consumer::from_config_and_context(&config, Revoked::default(), demo.store.clone())?;
    consumer.subscribe(&["input"])?;

    for _ in 0..2 {
        let mut starts = Starts::new();
        producer.begin_transaction()?;
        match invert_batch(&consumer, &producer, &mut starts).await {
            Ok(()) => println!("Committed the batch that began at {starts:?}."),
            Err(error) => {
                eprintln!("Aborting: {error}");
                // If this fails too, the producer has been fenced or has a fatal error, and the program must restart.
                producer.abort_transaction(TIMEOUT).await?;
                rewind(&consumer, &starts)?;
            }
        }
    }
    Ok(consumer.close().await?)
}

async fn invert_batch(consumer: &Consumer, producer: &ClaimCheckProducer, starts: &mut Starts) -> common::Result {
    consumer.context().0.store(false, Ordering::Relaxed);
    for _ in 0..2 {
        let message = consumer.recv().await?;
        starts.entry(message.partition()).or_insert(message.offset());
        let inverted: Vec<u8> = message.payload().unwrap_or_default().iter().map(|byte| !byte).collect();
        // The commit waits for the upload, and fails if that does, so the delivery need not be awaited.
        producer.enqueue_payload(FutureRecord { key: message.key(), ..FutureRecord::to("output") }, inverted).await?;
    }
    if consumer.context().0.load(Ordering::Relaxed) {
        return Err("partitions were revoked during the batch".into());
    }
    producer.send_offsets_to_transaction(&consumer.position()?, consumer.group_metadata()?, TIMEOUT).await?;
    loop {
        match producer.commit_transaction(TIMEOUT).await {
            Err(error) if error.is_retriable() => eprintln!("Committing again: {error}"),
            outcome => return Ok(outcome?),
        }
    }
}

/// Seeks to the group's committed offset, which another member may have moved, or else to the start of the batch.
fn rewind(consumer: &Consumer, starts: &Starts) -> Result<()> {
    for committed in consumer.committed(TIMEOUT)?.elements() {
        if let Some(&start) = starts.get(&committed.partition()) {
            let offset = if committed.offset() == Offset::Invalid { Offset::Offset(start) } else { committed.offset() };
            consumer.seek(committed.topic(), committed.partition(), offset, TIMEOUT)?;
        }
    }
    Ok(())
}
