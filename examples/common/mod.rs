//! A mock broker and an in-memory store, so that the examples need no server.

use kafka_claim_check::rdkafka::ClientConfig;
use kafka_claim_check::rdkafka::mocking::MockCluster;
use kafka_claim_check::rdkafka::producer::{DefaultProducerContext, FutureRecord};
use kafka_claim_check::rdkafka::util::Timeout;
use kafka_claim_check::{ClaimCheckProducer, PayloadStore};

pub type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error>>;

pub struct Demo {
    cluster: MockCluster<'static, DefaultProducerContext>,
    pub store: PayloadStore,
}

impl Demo {
    /// Creates the topic `input` with this many payloads of 2 MiB, and the empty topic `output`.
    pub async fn start(payloads: u8) -> Result<Self> {
        let demo = Self { cluster: MockCluster::new(1)?, store: PayloadStore::in_memory() };
        demo.cluster.create_topic("input", 1, 1)?;
        demo.cluster.create_topic("output", 1, 1)?;
        let producer = ClaimCheckProducer::new(demo.producer_config().create()?, demo.store.clone())?;
        for byte in 0..payloads {
            producer.send_payload(FutureRecord::to("input").key("cam-1"), vec![byte; 2 << 20], Timeout::Never).await?;
        }
        Ok(demo)
    }

    pub fn producer_config(&self) -> ClientConfig {
        let mut config = ClientConfig::new();
        config.set("bootstrap.servers", self.cluster.bootstrap_servers());
        config
    }

    pub fn consumer_config(&self) -> ClientConfig {
        let mut config = self.producer_config();
        config.set("group.id", "example").set("auto.offset.reset", "earliest");
        config
    }
}
