//! Copies a topic, and stores each offset only once the copy has been acknowledged.

mod common;

use kafka_claim_check::rdkafka::Message;
use kafka_claim_check::rdkafka::producer::FutureRecord;
use kafka_claim_check::rdkafka::util::Timeout;
use kafka_claim_check::{ClaimCheckConsumer, ClaimCheckProducer};

#[tokio::main]
async fn main() -> common::Result {
    let demo = common::Demo::start(3).await?;
    let producer = ClaimCheckProducer::new(demo.producer_config().create()?, demo.store.clone())?;
    // Offsets are still committed in the background, but only those that we store.
    let consumer = ClaimCheckConsumer::from_config(
        demo.consumer_config().set("enable.auto.offset.store", "false"),
        demo.store.clone(),
    )?;
    consumer.subscribe(&["input"])?;

    for _ in 0..3 {
        let message = consumer.recv().await?;
        let copy = FutureRecord { key: message.key(), payload: message.payload(), ..FutureRecord::to("output") };
        let delivery = producer.send(copy, Timeout::Never).await?;
        // After a crash before this line, the record is delivered again, so it is never lost.
        consumer.store_offset_from_message(&message)?;
        println!("Copied offset {} to offset {}.", message.offset(), delivery.offset);
    }
    Ok(consumer.close().await?)
}
