//! `limits`, held against what real brokers and plain clients do.

mod connect;
mod raise;
pub mod secure;
mod snippets;
mod verdicts;

use std::path::Path;
use std::process::Command;

use kafka_claim_check::Cluster;
use kafka_claim_check::limits::{Report, Scope, Verdict};
use rdkafka::consumer::{Consumer, StreamConsumer};
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::producer::{FutureProducer, FutureRecord};
use rdkafka::{ClientConfig, Message, Offset, TopicPartitionList};

use crate::support::kafka::Topic;
use crate::support::payload;

/// What `scripts/services` prints.
fn services(arguments: &[&str]) -> String {
    let script = Path::new(env!("CARGO_MANIFEST_DIR")).join("scripts/services");
    let output = Command::new(script).args(arguments).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap().trim().to_owned()
}

async fn cluster(topic: &Topic) -> Cluster {
    Cluster::connect(&topic.config(&[])).await.unwrap()
}

/// Sends a bare value from a plain producer, and gives its offset.
async fn send(config: &ClientConfig, topic: &str, size: usize) -> Result<i64, KafkaError> {
    // A broker that drops the connection is otherwise tried again until the record times out.
    let producer: FutureProducer = config.clone().set("retries", "0").create()?;
    let value = payload(0, size);
    let delivery = producer.send_result(FutureRecord::<(), _>::to(topic).payload(&value[..])).map_err(|(e, _)| e)?;
    delivery.await.unwrap().map(|delivery| delivery.offset).map_err(|(error, _)| error)
}

/// Fails unless such a value is refused, and for its size.
async fn assert_too_large(config: &ClientConfig, topic: &str, size: usize) {
    use rdkafka::error::RDKafkaErrorCode::{MessageBatchTooLarge, MessageSizeTooLarge};
    let error = send(config, topic, size).await.unwrap_err();
    assert!(matches!(error.rdkafka_error_code(), Some(MessageSizeTooLarge | MessageBatchTooLarge)), "{error}");
}

/// Whether such a value gets from one plain client to another.
async fn travels(producer: &ClientConfig, consumer: &ClientConfig, topic: &str, size: usize) -> bool {
    let Ok(offset) = send(producer, topic, size).await else { return false };
    let Ok(consumer) = consumer.clone().set("group.id", topic).create::<StreamConsumer>() else { return false };
    let mut position = TopicPartitionList::new();
    position.add_partition_offset(topic, 0, Offset::Offset(offset)).unwrap();
    consumer.assign(&position).unwrap();
    match consumer.recv().await {
        Ok(message) => message.payload().unwrap() == payload(0, size),
        Err(KafkaError::MessageConsumption(RDKafkaErrorCode::BadMessage)) => false,
        Err(error) => panic!("{error}"),
    }
}

fn with_verdict(report: &Report, verdict: Verdict) -> Vec<(Scope, &str)> {
    report.findings.iter().filter(|f| f.verdict == verdict).map(|f| (f.scope, f.setting)).collect()
}
