//! Telling a lost object from one that cleanup rightly deleted.
//!
//! A consumer can hold a record for hours after Kafka has dropped it. So on a missing object it asks again.

use std::sync::Weak;
use std::sync::atomic::Ordering;
use std::time::Duration;

use rdkafka::consumer::{Consumer, ConsumerContext};

use super::buffer::{Address, PartitionId};
use super::engine::Engine;
use crate::{Error, ErrorKind, Result, task, telemetry};

const WATERMARK_TIMEOUT: Duration = Duration::from_secs(5);

/// `missing` itself only if Kafka still holds the record.
pub(super) async fn explain_missing<C: ConsumerContext + 'static>(
    engine: Weak<Engine<C>>,
    partition: PartitionId,
    address: Address,
    missing: Error,
) -> Error {
    match is_held(&engine, partition, address).await {
        Some(true) => missing,
        Some(false) => {
            Error::caused_by(ErrorKind::Expired, "Kafka has dropped the record since it was fetched", missing)
        }
        None => undecided(missing),
    }
}

pub(super) fn undecided(missing: Error) -> Error {
    Error::caused_by(ErrorKind::Unavailable, "cannot learn whether Kafka still holds the record", missing)
}

async fn is_held<C: ConsumerContext + 'static>(
    engine: &Weak<Engine<C>>,
    partition: PartitionId,
    address: Address,
) -> Option<bool> {
    let client = engine.upgrade()?.client().ok()?;
    let watermarks =
        task::blocking(move || client.fetch_watermarks(&partition.topic, partition.number, WATERMARK_TIMEOUT));
    let (log_start, _) = watermarks.await.map(Result::ok).ok()??;

    let held = if address.offset < log_start {
        engine.upgrade()?.change(|buffer| buffer.log_starts_at(address.tenure, log_start));
        false
    } else {
        // Compaction moves no watermark. Only reading the offset again shows it.
        let answer = engine.upgrade()?.change(|buffer| buffer.probe(address));
        answer.await.ok()?
    };
    if !held {
        engine.upgrade()?.expired.fetch_add(1, Ordering::Relaxed);
        telemetry::expired_record();
    }
    Some(held)
}
