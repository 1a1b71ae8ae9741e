//! Acknowledging a message, explicitly or by dropping it.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Instant;

use futures::FutureExt;
use futures::future::BoxFuture;
use rdkafka::consumer::ConsumerContext;

use super::buffer::{AckToken, AssignmentEpoch, PartitionId};
use super::client::lookup::RecordId;
use super::client::shared::{DoneWhen, Shared};
use crate::Error;

/// The consumer calls that a message needs, without the context's type. It does not keep the Kafka client alive.
pub(crate) trait ConsumerHandle: Send + Sync {
    fn ack(&self, token: AckToken);

    /// Marks the record done at the application's next `recv`.
    fn dropped(&self, token: AckToken);

    /// Notes that the record was dropped without being done, so that nothing past it will be committed.
    fn abandoned(&self, token: AckToken, why: &str);

    /// Polls the client, so that a long read does not cost the group membership.
    fn keep_alive(self: Arc<Self>);

    /// Turns a `Missing` error into `Expired` if Kafka has deleted the record too. Counts expired and erased records.
    fn explain(
        self: Arc<Self>,
        epoch: AssignmentEpoch,
        record_id: RecordId,
        failure: Error,
    ) -> BoxFuture<'static, Error>;
}

/// Marks one record done, when it is acknowledged or dropped.
pub(crate) struct Acker {
    pub(crate) consumer: Arc<dyn ConsumerHandle>,
    pub(crate) token: AckToken,
    done_when: DoneWhen,
    is_acknowledged: AtomicBool,
    /// The last read of the lazy payload failed, so only an explicit `ack` marks the record done.
    pub(crate) read_failed: AtomicBool,
}

impl Acker {
    #[inline]
    pub(crate) fn new(consumer: Arc<dyn ConsumerHandle>, token: AckToken, done_when: DoneWhen) -> Self {
        Self { consumer, token, done_when, is_acknowledged: false.into(), read_failed: false.into() }
    }

    pub(crate) fn ack(&self) {
        if !self.is_acknowledged.swap(true, Ordering::Relaxed) {
            self.consumer.ack(self.token);
        }
    }
}

impl Drop for Acker {
    fn drop(&mut self) {
        if *self.is_acknowledged.get_mut() || matches!(self.done_when, DoneWhen::HandedOver | DoneWhen::Polled) {
            return;
        }
        if std::thread::panicking() {
            self.consumer.abandoned(self.token, "its handler panicked");
        } else if *self.read_failed.get_mut() {
            self.consumer.abandoned(self.token, "its payload could not be read");
        } else if self.done_when == DoneWhen::Dropped {
            self.consumer.dropped(self.token);
        }
    }
}

impl<C: ConsumerContext + 'static> ConsumerHandle for Shared<C> {
    fn ack(&self, token: AckToken) {
        let mut state = self.state.lock();
        state.has_acknowledged = true;
        state.finish(token, Instant::now());
    }

    fn dropped(&self, token: AckToken) {
        self.state.lock().add_dropped(token);
    }

    fn abandoned(&self, token: AckToken, why: &str) {
        let offset = token.span.offset();
        let id = self.state.lock().buffer.partition_mut(token.epoch).map(|partition| {
            partition.abandoned = partition.abandoned.max(Some(offset));
            partition.id.clone()
        });
        if let Some(PartitionId { topic, number: partition }) = id {
            tracing::warn!(?topic, partition, offset, "nothing past this record is committed, because {why}");
        }
    }

    fn keep_alive(self: Arc<Self>) {
        if self.state.lock().buffer.is_due_a_poll(Instant::now()) && self.driver.is_idle() {
            // Poll on another thread, because a rebalance callback may wait for this very read to end.
            self.runtime.clone().spawn_blocking(move || self.poll_client(Instant::now()));
        }
    }

    fn explain(
        self: Arc<Self>,
        epoch: AssignmentEpoch,
        record_id: RecordId,
        failure: Error,
    ) -> BoxFuture<'static, Error> {
        Shared::explain(self, epoch, record_id, failure).boxed()
    }
}
