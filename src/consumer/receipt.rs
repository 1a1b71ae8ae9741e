//! A message's way back to its consumer.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};

use futures::future::BoxFuture;

use super::buffer::{Address, PartitionId, Stub};
use crate::Error;

/// The consumer as its messages see it, without its context's type.
pub(super) trait Origin: Send + Sync {
    fn finish(&self, stub: Stub);

    /// The record is to count as done when the application next asks for one, unless its read failed.
    fn dropped(&self, stub: Stub, read_failed: bool);

    /// Polls the client, so that a long read does not cost the group membership.
    fn keep_alive(self: Arc<Self>);

    /// Turns a missing object into an expired record if Kafka has dropped that too.
    fn explain_missing(
        self: Arc<Self>,
        partition: PartitionId,
        address: Address,
        missing: Error,
    ) -> BoxFuture<'static, Error>;
}

pub(crate) struct Receipt {
    pub(super) origin: Weak<dyn Origin>,
    pub(super) stub: Stub,
    done_when_dropped: bool,
    acknowledged: AtomicBool,
    /// The last read of its lazy payload failed, so only an acknowledgement passes over it.
    pub(super) read_failed: AtomicBool,
}

impl Receipt {
    pub(super) fn new(origin: Weak<dyn Origin>, stub: Stub, done_when_dropped: bool) -> Self {
        Self { origin, stub, done_when_dropped, acknowledged: false.into(), read_failed: false.into() }
    }

    pub(super) fn ack(&self) {
        if !self.acknowledged.swap(true, Ordering::Relaxed)
            && let Some(origin) = self.origin.upgrade()
        {
            origin.finish(self.stub);
        }
    }
}

impl Drop for Receipt {
    fn drop(&mut self) {
        if !self.done_when_dropped || *self.acknowledged.get_mut() {
            return;
        }
        if let Some(origin) = self.origin.upgrade() {
            origin.dropped(self.stub, *self.read_failed.get_mut());
        }
    }
}
