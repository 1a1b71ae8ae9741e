//! Sends a record to a dead-letter topic when it cannot be resolved or its handler fails, and then continues.

mod common;

use kafka_claim_check::rdkafka::Message;
use kafka_claim_check::rdkafka::producer::{FutureProducer, FutureRecord};
use kafka_claim_check::rdkafka::util::Timeout;
use kafka_claim_check::{ClaimCheckConsumer, ClaimCheckMessage, ClaimCheckProducer, ErrorKind, PayloadStore};

#[tokio::main]
async fn main() -> common::Result {
    let demo = common::Demo::start(1).await?;
    // This producer writes to a store of its own, so the consumer will not find the object.
    let stray = ClaimCheckProducer::new(demo.producer_config().create()?, PayloadStore::in_memory())?;
    for size in [2 << 20, 10] {
        stray.send_payload(FutureRecord::to("input").key("cam-2"), vec![1; size], Timeout::Never).await?;
    }

    // A plain producer forwards any record as it is, even a malformed one.
    let plain: FutureProducer = demo.producer_config().create()?;
    let dead_letters = ClaimCheckProducer::new(plain.clone(), demo.store.clone())?;
    let consumer = ClaimCheckConsumer::from_config(&demo.consumer_config(), demo.store.clone())?;
    consumer.subscribe(&["input"])?;
    for _ in 0..3 {
        let error = match consumer.recv().await {
            Ok(message) => {
                if let Err(why) = handle(&message) {
                    send_to_dead_letters(&dead_letters, &message).await?;
                    println!("Sent offset {} to the dead-letter topic: {why}.", message.offset());
                }
                message.ack();
                continue;
            }
            Err(error) => error,
        };
        let is_permanent = matches!(error.kind(), ErrorKind::Missing | ErrorKind::Corrupt | ErrorKind::Malformed);
        let Some(raw) = error.record().filter(|_| is_permanent) else {
            eprintln!("Waiting: {error}");
            continue;
        };
        let copy = FutureRecord {
            key: raw.key(),
            payload: raw.payload(),
            headers: raw.headers().cloned(),
            ..FutureRecord::to("output")
        };
        plain.send(copy, Timeout::Never).await.map_err(|(error, _)| error)?;
        // Skip the record only after the broker has acknowledged its copy.
        consumer.skip(&error);
        println!("Sent offset {} to the dead-letter topic: {:?}.", raw.offset(), error.kind());
    }
    Ok(consumer.close().await?)
}

fn handle(message: &ClaimCheckMessage) -> Result<(), &'static str> {
    if message.payload().is_some_and(|image| image.iter().all(|pixel| *pixel == 0)) {
        return Err("the image is black");
    }
    println!("Handled offset {}.", message.offset());
    Ok(())
}

/// Forwards the reference if there is one. Sending the payload would store a second, possibly unencrypted, copy.
async fn send_to_dead_letters(producer: &ClaimCheckProducer, message: &ClaimCheckMessage) -> common::Result {
    let (key, headers) = (message.key(), message.headers().cloned());
    match message.reference() {
        Some(reference) => {
            let record = FutureRecord { key, headers, ..FutureRecord::to("output") };
            producer.send_payload(record, reference.clone(), Timeout::Never).await?
        }
        None => {
            let record = FutureRecord { key, headers, payload: message.payload(), ..FutureRecord::to("output") };
            producer.send(record, Timeout::Never).await?
        }
    };
    Ok(())
}
