//! Runs the downloads, and tells a lost object from one that cleanup was right to delete.

use std::panic::AssertUnwindSafe;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Weak};
use std::time::Instant;

use futures::FutureExt;
use rdkafka::Offset;
use rdkafka::consumer::{Consumer, ConsumerContext};
use rdkafka::util::Timeout;
use tokio_util::task::AbortOnDropHandle;

use super::lookup::{RecordId, RecordStatus};
use super::pending::PendingRecord;
use super::shared::{Shared, State};
use crate::claim::Claim;
use crate::consumer::RecvError;
use crate::consumer::buffer::prefetch::{ItemId, Outcome};
use crate::consumer::buffer::{AssignmentEpoch, Queued};
use crate::{Error, ErrorKind, telemetry};

impl<C: ConsumerContext + 'static> Shared<C> {
    pub(crate) fn start_downloads(self: &Arc<Self>, state: &mut State<C>, now: Instant) {
        if state.is_closed() {
            return;
        }
        if state.buffer.take_wants_topic_ids() {
            self.fetch_topic_ids(state);
        }
        state.buffer.start_downloads(now, |id, epoch, PendingRecord { record, claimed }| {
            let claimed = claimed.as_mut().expect("only a claim is downloaded");
            let lazy = self.claims.lazy.is_some();
            let task = download(Arc::downgrade(self), &claimed.claim, lazy, id, (epoch, RecordId::of(record)));
            claimed.download = Some(AbortOnDropHandle::new(self.runtime.spawn(task)));
        });
    }

    /// Counts an erased or expired record, and reports the latter as `Expired`. Other errors are returned unchanged.
    pub(crate) async fn explain(self: Arc<Self>, epoch: AssignmentEpoch, record_id: RecordId, failure: Error) -> Error {
        match failure.kind() {
            ErrorKind::Missing => return self.explain_missing(epoch, record_id, failure).await,
            ErrorKind::Erased => {
                tracing::info!(record = %record_id, "passing over a record whose payload has been erased");
                self.erased.fetch_add(1, Ordering::Relaxed);
                telemetry::erased_record();
            }
            _ => {}
        }
        failure
    }

    /// Asks Kafka whether it still has the record of a missing object. A consumer can hold a record for hours after
    /// Kafka has deleted it.
    ///
    /// Returns `missing` unchanged only if Kafka still has the record.
    async fn explain_missing(self: Arc<Self>, epoch: AssignmentEpoch, record_id: RecordId, missing: Error) -> Error {
        match self.lookups.ask(record_id).await {
            Some(RecordStatus::Present) => missing,
            Some(RecordStatus::Gone { log_start }) => {
                self.resume_within_log(epoch, log_start);
                self.expired.fetch_add(1, Ordering::Relaxed);
                telemetry::expired_record();
                Error::caused_by(ErrorKind::Expired, "Kafka has dropped the record since it was fetched", missing)
            }
            None => {
                Error::caused_by(ErrorKind::Unavailable, "cannot learn whether Kafka still holds the record", missing)
            }
        }
    }

    fn resume_within_log(self: &Arc<Self>, epoch: AssignmentEpoch, log_start: i64) {
        self.request(Box::new(move |shared| {
            let Some(id) = shared.state.lock().buffer.resume_point(epoch, log_start) else { return };
            let Ok(client) = shared.client() else { return };
            // Seek to a number, because a paused partition would lose the broker's answer to a seek to `Beginning`.
            if let Err(error) = client.seek(&id.topic, id.number, Offset::Offset(log_start), Timeout::Never) {
                tracing::warn!(%error, ?id, "cannot move to the start of the log");
            }
        }));
    }
}

/// Returns a download to spawn as a task, so that it survives a cancelled `recv`. Dropping the record aborts it.
fn download<C: ConsumerContext + 'static>(
    shared: Weak<Shared<C>>,
    claim: &Arc<Claim>,
    lazy: bool,
    id: ItemId,
    (epoch, record_id): (AssignmentEpoch, RecordId),
) -> impl Future<Output = ()> + use<C> {
    let claim = claim.clone();
    async move {
        let may_hold = |bytes| {
            shared.upgrade().is_some_and(|shared| shared.change(|state, _| state.buffer.prefetcher.grow(id, bytes)))
        };
        // A panic in a store's client must not leave the partition waiting for ever.
        let result = AssertUnwindSafe(claim.download(lazy, &may_hold)).catch_unwind().await;
        let result = result.unwrap_or_else(|_| Err(Error::new(ErrorKind::Unavailable, "the download panicked")));
        // A download that was refused its memory is back in the queue.
        let (Some(result), Some(shared)) = (result.transpose(), shared.upgrade()) else { return };
        let result = match result {
            Err(error) => Err(shared.clone().explain(epoch, record_id, error).await),
            result => result,
        };
        let outcome = |Queued { record: pending, .. }: &mut Queued<PendingRecord>| match result {
            Ok(downloaded) => {
                pending.claimed.as_mut().expect("it was downloaded").downloaded = Some(downloaded);
                Outcome::Resolved
            }
            Err(error) if matches!(error.kind(), ErrorKind::Expired | ErrorKind::Erased) => Outcome::Expired,
            Err(error) => Outcome::Failed(RecvError::unresolved(&pending.record, error)),
        };
        shared.change(|state, _| state.buffer.prefetcher.complete(id, outcome));
    }
}
