//! Sends a file and saves it again, in constant memory whatever its size.

mod common;

use kafka_claim_check::rdkafka::producer::FutureRecord;
use kafka_claim_check::rdkafka::util::Timeout;
use kafka_claim_check::{ClaimCheckConsumer, ClaimCheckProducer, Payload, PayloadStore};

#[tokio::main]
async fn main() -> common::Result {
    let (demo, folder) = (common::Demo::start(0).await?, tempfile::tempdir()?);
    let store = PayloadStore::from_url(folder.path().join("store").to_string_lossy())?;
    let (original, copy) = (folder.path().join("original.mp4"), folder.path().join("copy.mp4"));
    std::fs::File::create(&original)?.set_len(40 << 20)?;

    let producer = ClaimCheckProducer::new(demo.producer_config().create()?, store.clone())?;
    let video = Payload::file(&original).on_progress(|bytes| println!("{} MiB stored", bytes >> 20));
    producer.send_payload(FutureRecord::to("input").key("cam-1"), video, Timeout::Never).await?;

    let consumer = ClaimCheckConsumer::builder(&demo.consumer_config(), store).build_lazy()?;
    consumer.subscribe(&["input"])?;
    let message = consumer.recv().await?;
    // A reader is also an `AsyncRead`. A tombstone has no reader.
    if let Some(payload) = message.reader() {
        payload.save(&copy).await?;
        println!("Saved {} verified bytes.", copy.metadata()?.len());
    }
    message.ack();
    Ok(consumer.close().await?)
}
