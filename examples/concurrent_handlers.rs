//! Handles four records at once. They finish in any order, and no offset is committed past an unfinished one.

mod common;

use std::time::Duration;

use futures::{StreamExt, TryStreamExt};
use kafka_claim_check::rdkafka::Message;
use kafka_claim_check::{ClaimCheckConsumer, ClaimCheckMessage};

#[tokio::main]
async fn main() -> common::Result {
    let demo = common::Demo::start(8).await?;
    // With this setting only `ack` marks a record done, so a record whose handler fails is redelivered after a restart.
    let consumer = ClaimCheckConsumer::from_config(
        demo.consumer_config().set("enable.auto.offset.store", "false"),
        demo.store.clone(),
    )?;
    consumer.subscribe(&["input"])?;

    let messages = consumer.stream().take(8).err_into();
    let outcome: common::Result =
        messages.try_for_each_concurrent(4, async |message| Ok(tokio::spawn(handle(message)).await?)).await;
    consumer.close().await?;
    outcome
}

async fn handle(message: ClaimCheckMessage) {
    tokio::time::sleep(Duration::from_millis(100 - message.offset() as u64 % 4 * 30)).await;
    println!("Handled offset {}.", message.offset());
    message.ack();
}
