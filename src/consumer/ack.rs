//! A message's way back to its consumer.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Instant;

use futures::FutureExt;
use futures::future::BoxFuture;
use rdkafka::consumer::ConsumerContext;

use super::buffer::{AckToken, AssignmentEpoch, PartitionId};
use super::lookup::Question;
use super::shared::{DoneWhen, Shared};
use crate::Error;

/// The consumer as its messages see it, without its context's type. It does not keep the Kafka client alive.
pub(super) trait ConsumerHandle: Send + Sync {
    fn ack(&self, token: AckToken);

    /// The record is to count as done when the application next asks for one.
    fn dropped(&self, token: AckToken);

    /// The record was dropped and is not done, so nothing past it will be committed.
    fn abandoned(&self, token: AckToken, why: &str);

    /// Polls the client, so that a long read does not cost the group membership.
    fn keep_alive(self: Arc<Self>);

    /// Turns a missing object into an expired record if Kafka has dropped that too, and counts an erased one.
    fn explain(
        self: Arc<Self>,
        epoch: AssignmentEpoch,
        question: Question,
        failure: Error,
    ) -> BoxFuture<'static, Error>;
}

/// Marks one record done: when asked to, or by being dropped.
pub(super) struct Acker {
    pub(super) consumer: Arc<dyn ConsumerHandle>,
    pub(super) token: AckToken,
    done_when: DoneWhen,
    is_acknowledged: AtomicBool,
    /// The last read of its lazy payload failed, so only an acknowledgement passes over it.
    pub(super) read_failed: AtomicBool,
}

impl Acker {
    pub(super) fn new(consumer: Arc<dyn ConsumerHandle>, token: AckToken, done_when: DoneWhen) -> Self {
        Self { consumer, token, done_when, is_acknowledged: false.into(), read_failed: false.into() }
    }

    pub(super) fn ack(&self) {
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
        self.state.lock().dropped.push(token);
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
            // Not within the read: a rebalance callback may wait for that very read to end.
            self.runtime.clone().spawn_blocking(move || self.poll_client(Instant::now()));
        }
    }

    fn explain(
        self: Arc<Self>,
        epoch: AssignmentEpoch,
        question: Question,
        failure: Error,
    ) -> BoxFuture<'static, Error> {
        Shared::explain(self, epoch, question, failure).boxed()
    }
}
