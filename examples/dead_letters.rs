//! Moves a record that will never resolve to another topic, and goes on.

mod common;

use kafka_claim_check::rdkafka::Message;
use kafka_claim_check::rdkafka::producer::{FutureProducer, FutureRecord};
use kafka_claim_check::rdkafka::util::Timeout;
use kafka_claim_check::{ClaimCheckConsumer, ClaimCheckProducer, ErrorKind, PayloadStore};

#[tokio::main]
async fn main() -> common::Result {
    let demo = common::Demo::start(1).await?;
    // This producer writes to a store of its own, so the consumer will not find the object.
    let stray = ClaimCheckProducer::new(demo.producer_config().create()?, PayloadStore::in_memory())?;
    for size in [2 << 20, 10] {
        stray.send_payload(FutureRecord::to("input").key("cam-2"), vec![0; size], Timeout::Never).await?;
    }

    // A plain producer forwards any record as it is, even a malformed one.
    let dead_letters: FutureProducer = demo.producer_config().create()?;
    let consumer = ClaimCheckConsumer::from_config(&demo.consumer_config(), demo.store.clone())?;
    consumer.subscribe(&["input"])?;
    for _ in 0..3 {
        let error = match consumer.recv().await {
            Ok(message) => {
                println!("Handled offset {}.", message.offset());
                message.ack();
                continue;
            }
            Err(error) => error,
        };
        let is_hopeless = matches!(error.kind(), ErrorKind::Missing | ErrorKind::Corrupt | ErrorKind::Malformed);
        let Some(raw) = error.record().filter(|_| is_hopeless) else {
            eprintln!("Waiting: {error}");
            continue;
        };
        let copy = FutureRecord {
            key: raw.key(),
            payload: raw.payload(),
            headers: raw.headers().cloned(),
            ..FutureRecord::to("output")
        };
        dead_letters.send(copy, Timeout::Never).await.map_err(|(error, _)| error)?;
        // Only now that the copy is safe.
        consumer.skip(&error);
        println!("Set offset {} aside: {:?}.", raw.offset(), error.kind());
    }
    Ok(consumer.close().await?)
}
