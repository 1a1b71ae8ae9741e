//! Sends a small and a 20 MiB payload through a mock broker, and reads them back. It needs no server.

use std::error::Error;

use kafka_claim_check::rdkafka::consumer::{Consumer, StreamConsumer};
use kafka_claim_check::rdkafka::mocking::MockCluster;
use kafka_claim_check::rdkafka::producer::FutureRecord;
use kafka_claim_check::rdkafka::util::Timeout;
use kafka_claim_check::rdkafka::{ClientConfig, Message};
use kafka_claim_check::{ClaimCheckConsumer, ClaimCheckProducer, PayloadStore};

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    // In production these are your brokers, and a URL such as s3://bucket/prefix.
    let (cluster, folder) = (MockCluster::new(1)?, tempfile::tempdir()?);
    cluster.create_topic("videos", 1, 1)?;
    let store = PayloadStore::from_url(folder.path().to_string_lossy())?;
    store.check().await?;
    let mut config = ClientConfig::new();
    config.set("bootstrap.servers", cluster.bootstrap_servers());

    let payloads: [Vec<u8>; 2] = [b"hello".to_vec(), (0..=255).cycle().take(20 << 20).collect()];
    let producer = ClaimCheckProducer::new(config.create()?, store.clone())?;
    for payload in &payloads {
        producer.send(FutureRecord::to("videos").key("cam-1").payload(payload), Timeout::Never).await?;
    }

    config.set("auto.offset.reset", "earliest");
    let plain: StreamConsumer = config.set("group.id", "plain").create()?;
    plain.subscribe(&["videos"])?;
    let consumer = ClaimCheckConsumer::from_config(config.set("group.id", "quickstart"), store)?;
    consumer.subscribe(&["videos"])?;

    for payload in &payloads {
        println!("Sent {} bytes.", payload.len());
        println!("  Kafka carried: {}", String::from_utf8_lossy(plain.recv().await?.payload().unwrap_or_default()));
        let message = consumer.recv().await?;
        assert!(message.payload() == Some(payload), "the bytes differ");
        println!("  The same {} bytes came back.", payload.len());
        message.ack();
    }
    consumer.close().await?;
    Ok(())
}
