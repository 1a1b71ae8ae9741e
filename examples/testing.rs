//! Testing your own code with no server: `cargo test --example testing`.

mod common;

use kafka_claim_check::rdkafka::Message;
use kafka_claim_check::{ClaimCheckConsumer, ClaimCheckMessage};

/// The code under test.
fn describe(message: &ClaimCheckMessage) -> String {
    message.ack();
    message.payload().map_or("deleted".to_owned(), |payload| format!("{} bytes", payload.len()))
}

/// Runs the handler on a record from the mock broker and in-memory store that `common` sets up.
async fn describe_first_record() -> common::Result<String> {
    let demo = common::Demo::start(1).await?;
    let consumer = ClaimCheckConsumer::from_config(&demo.consumer_config(), demo.store.clone())?;
    consumer.subscribe(&["input"])?;
    Ok(describe(&consumer.recv().await?))
}

#[tokio::main]
async fn main() -> common::Result {
    println!("{}", describe_first_record().await?);
    Ok(())
}

#[test]
fn a_handler_alone_takes_a_message_made_by_hand() {
    use kafka_claim_check::rdkafka::message::{OwnedMessage, Timestamp};

    let tombstone = OwnedMessage::new(None, None, "input".into(), Timestamp::now(), 0, 7, None);
    assert_eq!(describe(&tombstone.into()), "deleted");
}

#[tokio::test]
async fn a_whole_pipeline_runs_on_the_mock_broker() {
    let described = tokio::time::timeout(std::time::Duration::from_secs(60), describe_first_record()).await;
    assert_eq!(described.unwrap().unwrap(), "2097152 bytes");
}
