//! Logs the failure of each record whose [`DeliveryFuture`] was dropped. Nobody else would see it.

use std::mem;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::task::coop::unconstrained;

use super::delivery::DeliveryState;
use super::{DeliveryFuture, SendError};

/// One look at many reports costs less than a task for each.
const LOOK_EVERY: Duration = Duration::from_millis(100);

#[derive(Default)]
pub(super) struct Unawaited(Mutex<Vec<DeliveryState>>);

impl Unawaited {
    pub(super) fn add(self: Arc<Self>, delivery: DeliveryState) {
        let mut pending = self.0.lock();
        pending.push(delivery);
        if let (1, Ok(runtime)) = (pending.len(), Handle::try_current()) {
            runtime.spawn(self.clone().watch());
        }
    }

    /// Returns a future that awaits the deliveries which are pending now. If it is dropped, they come back here.
    ///
    /// A flush needs it: a queued record's task may not have run since librdkafka gave its report.
    pub(super) fn settle(self: &Arc<Self>) -> impl Future<Output = ()> + use<> {
        let pending = mem::take(&mut *self.0.lock());
        let deliveries = Vec::from_iter(pending.into_iter().map(|state| DeliveryFuture::new(state, self.clone())));
        async move {
            for delivery in deliveries {
                _ = delivery.await.inspect_err(log);
            }
        }
    }

    /// Returns how many are still pending.
    fn log_failures(&self) -> usize {
        let mut pending = self.0.lock();
        pending.retain_mut(|delivery| unconstrained(delivery).now_or_never().map(|it| it.inspect_err(log)).is_none());
        pending.len()
    }

    async fn watch(self: Arc<Self>) {
        loop {
            tokio::time::sleep(LOOK_EVERY).await;
            if self.log_failures() == 0 {
                return;
            }
        }
    }
}

impl Drop for Unawaited {
    fn drop(&mut self) {
        let records = self.log_failures();
        if records > 0 {
            tracing::error!(records, "the producer has ended before these were delivered: flush it first");
        }
    }
}

fn log(error: &SendError) {
    tracing::error!(%error, "a record has failed, and its delivery was not awaited");
}
