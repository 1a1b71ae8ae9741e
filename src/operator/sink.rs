//! Writes a copy's records to the target topic, in order and without gaps.

use std::time::Duration;

use rdkafka::producer::FutureRecord;
use rdkafka::util::Timeout;

use super::Copied;
use super::transfer::CopyValue;
use crate::claim::budget::{self, Budget, Permit};
use crate::kafka::context::SharedContext;
use crate::kafka::{config, headers};
use crate::wire::names::ObjectId;
use crate::{
    ClaimCheckProducer, Cluster, DeliveryFuture, Error, ErrorKind, LazyMessage, PayloadStore, Result, limits, task,
};

/// The most bytes in a batch, unless the target topic has a lower limit.
const BATCH_BYTES: usize = 900_000;
/// librdkafka's two names for the property, and its default.
const DELIVERY_TIMEOUT: [&str; 2] = ["message.timeout.ms", "delivery.timeout.ms"];
const DEFAULT_DELIVERY_TIMEOUT_MS: u64 = 300_000;

/// Dropping it cancels the records that have not been delivered.
pub(super) struct Sink {
    producer: ClaimCheckProducer<SharedContext>,
    topic: String,
    pub(super) max_message_bytes: u64,
    /// The broker may reject a record larger than this, so nothing is sent after one until it is acknowledged.
    safe_size: usize,
    delivery_timeout: Timeout,
    unacknowledged: Budget,
}

/// A record that has been sent or skipped.
#[derive(Default)]
pub(super) struct Sent {
    delivery: Option<DeliveryFuture>,
    /// What it adds to the totals.
    copied: Copied,
    _memory: Option<Permit>,
}

impl Sink {
    pub(super) async fn connect((cluster, store): (&Cluster, &PayloadStore), topic: &str) -> Result<Self> {
        let shown = limits::Check::new(topic, 1).run(cluster).await.ok().and_then(|report| report.threshold);
        let safe_size = shown.map_or(BATCH_BYTES, |limit| BATCH_BYTES.min(limit - limit / 10)).max(1);
        let (mut config, context) = cluster.client_setup();
        let number = |name: &str| config.get(name)?.parse::<u64>().ok();
        // By default the limit is high, so that the broker decides what is too large.
        let max_message_bytes = number("message.max.bytes").unwrap_or(100_000_000);
        let delivery_timeout = match DELIVERY_TIMEOUT.into_iter().find_map(number) {
            Some(0) => Timeout::Never,
            millis => Duration::from_millis(millis.unwrap_or(DEFAULT_DELIVERY_TIMEOUT_MS)).into(),
        };
        config.remove("acks").remove("request.required.acks").remove("max.in.flight.requests.per.connection");
        config
            .set("message.max.bytes", max_message_bytes.to_string())
            .set("batch.size", safe_size.to_string())
            .set("enable.idempotence", "true")
            .set("enable.gapless.guarantee", "true")
            // With more, librdkafka can lose a first batch and report it as delivered.
            .set("max.in.flight", "1");
        // librdkafka would give up on one record and still write later ones, so the sink keeps the time itself.
        DELIVERY_TIMEOUT.into_iter().for_each(|name| _ = config.set(name, "0"));
        let client = config.create_with_context(context).map_err(config::rejected)?;
        let producer = ClaimCheckProducer::builder(client, store.clone()).never_offload(topic).build()?;
        let unacknowledged = Budget::new(budget::COPY_UNACKNOWLEDGED);
        Ok(Self { producer, topic: topic.into(), max_message_bytes, safe_size, delivery_timeout, unacknowledged })
    }

    pub(super) async fn send(&self, source: &LazyMessage, value: CopyValue) -> Result<Sent> {
        let record = FutureRecord {
            partition: Some(source.partition()),
            key: source.key(),
            timestamp: source.timestamp().to_millis(),
            headers: source.headers().cloned(),
            ..FutureRecord::to(&self.topic)
        };
        let mut sent = Sent::default();
        let mut is_risky = false;
        let delivery = match value {
            CopyValue::Erased => return Ok(Sent { copied: Copied { erased: 1, ..sent.copied }, ..sent }),
            CopyValue::Expired => return Ok(sent),
            CopyValue::Tombstone => self.in_time(self.producer.enqueue(record)).await?,
            CopyValue::Stored(reference) => {
                sent.copied.bytes = reference.size();
                if let Some(id) = reference.uri().rsplit('/').next().and_then(ObjectId::parse) {
                    // The note for cleanup comes first, because a record that times out may still be written.
                    self.producer.write_note(&self.topic, id.day()).await;
                    // The record may have waited long for earlier ones.
                    id.require_fresh(self.producer.store().options().max_upload_age)?;
                }
                self.in_time(self.producer.enqueue_payload(record, *reference)).await?
            }
            CopyValue::Inline(bytes) => {
                sent.copied.bytes = bytes.len() as u64;
                let envelope = source.key().map_or(0, <[u8]>::len) + source.headers().map_or(0, headers::wire_size);
                sent._memory = Some(self.unacknowledged.take(envelope + bytes.len()).await);
                is_risky = envelope + bytes.len() > self.safe_size;
                self.in_time(self.producer.enqueue_payload(record, bytes)).await?
            }
        };
        sent.copied.records = 1;
        if is_risky {
            self.in_time(delivery).await?;
        } else {
            sent.delivery = Some(delivery);
        }
        Ok(sent)
    }

    pub(super) async fn delivered(&self, sent: Sent) -> Result<Copied> {
        if let Some(delivery) = sent.delivery {
            self.in_time(delivery).await?;
        }
        Ok(sent.copied)
    }

    async fn in_time<T>(&self, step: impl Future<Output = Result<T, impl Into<Error>>>) -> Result<T> {
        let late = || format!("{} did not acknowledge it within `message.timeout.ms`, and may have it", self.topic);
        let outcome = task::within(self.delivery_timeout, step).await;
        outcome.ok_or_else(|| Error::new(ErrorKind::Unavailable, late()))?.map_err(Into::into)
    }
}

impl Drop for Sink {
    fn drop(&mut self) {
        self.producer.purge();
    }
}
