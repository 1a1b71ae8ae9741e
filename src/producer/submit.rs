//! The caller's half of a send: choose inline or offloaded, queue the record, and reserve its memory.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use rdkafka::ClientContext;
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::util::Timeout;

use super::background::{Job, PayloadSource};
use super::delivery::DeliveryState;
use super::order::OrderKey;
use super::queue::Ticket;
use super::record::{BorrowedRecord, OwnedRecord, sizes};
use super::report::Report;
use super::{DeliveryFuture, SendError, Shared};
use crate::claim::Route;
use crate::claim::budget::Permit;
use crate::telemetry::{self, Direction};
use crate::transfer::UploadProgress;
use crate::{Error, ErrorKind, Result, task};

/// The memory charged for a queued record's task and bookkeeping, so that tiny records cannot pile up uncounted.
const QUEUED_OVERHEAD: usize = 4 << 10;

/// How long to sleep after `QueueFull`. librdkafka cannot signal that its queue has space again.
const QUEUE_FULL_PAUSE: Duration = Duration::from_millis(10);

/// A payload that the producer need not copy, and its progress callback.
#[derive(Default)]
pub(super) struct OwnedPayload {
    pub(super) bytes: Option<Bytes>,
    pub(super) progress: UploadProgress,
}

impl<C: ClientContext + 'static> Shared<C> {
    /// Accepts a record whose payload is in memory.
    pub(super) async fn submit(
        self: &Arc<Self>,
        mut record: BorrowedRecord<'_>,
        mut owned: OwnedPayload,
        timeout: Timeout,
    ) -> Result<DeliveryFuture, SendError> {
        let route = match self.route(&mut record) {
            Ok(route) => route,
            Err(error) => return Err(self.refuse(error, record, owned)),
        };
        if self.goes_unchanged(route) && self.queue.is_clear(|| self.order_keys(&record)) {
            let payload = record.payload;
            match self.client.send_result(record) {
                Ok(report) => {
                    let report = sent_inline(self.reports.track(report), payload, &mut owned.progress);
                    return Ok(self.delivery(DeliveryState::Direct(report)));
                }
                Err((error, returned)) if is_queue_full(&error) => record = returned,
                Err((error, returned)) => return Err(self.refuse(refused_by_client(error), returned, owned)),
            }
        }
        // Boxed, so that the common path above does not carry this future's size.
        Box::pin(self.join_order(self.queue.accept(), record, owned, route, timeout)).await
    }

    pub(super) async fn join_order(
        self: &Arc<Self>,
        mut ticket: Ticket,
        record: BorrowedRecord<'_>,
        mut owned: OwnedPayload,
        route: Route,
        timeout: Timeout,
    ) -> Result<DeliveryFuture, SendError> {
        let is_first = ticket.join_order(record.topic, self.order_keys(&record));
        if is_first && self.goes_unchanged(route) {
            // Only librdkafka's queue can delay this record, so wait here, where the caller can still cancel the send.
            let sent =
                self.send_to_client(&ticket, || Ok(BorrowedRecord { headers: record.headers.clone(), ..record }));
            return match ticket.attempt(within(timeout, "librdkafka's queue", sent)).await {
                Ok(report) => {
                    Ok(self.delivery(DeliveryState::Direct(sent_inline(report, record.payload, &mut owned.progress))))
                }
                Err(error) => Err(not_sent_with_record(error, record, owned)),
            };
        }

        let len = record.payload.map_or(0, <[u8]>::len);
        let memory = if route == Route::Offload { self.store.transfers().upload_memory(len) } else { len };
        let permit = self.permit(&ticket, sizes(&record).total() + memory);
        let permit = match ticket.attempt(within(timeout, "the producer's memory budget", permit)).await {
            Ok(permit) => permit,
            Err(error) => return Err(not_sent_with_record(error, record, owned)),
        };
        let job = Job { record: OwnedRecord::new(record, owned.bytes), ticket, permit };
        Ok(match route {
            _ if self.goes_unchanged(route) => self.spawn_inline(job, owned.progress),
            Route::Inline | Route::Forward => self.spawn_wrapped(job, PayloadSource::Framed(owned.progress)),
            Route::Offload => self.spawn_wrapped(job, PayloadSource::InMemory(owned.progress)),
        })
    }

    pub(super) fn order_keys(&self, record: &BorrowedRecord<'_>) -> Vec<OrderKey> {
        self.order.order_keys(record.topic, record.key, record.partition)
    }

    /// Reserves memory, in order of arrival. A topic's first record never waits for it, because the records behind it
    /// may be holding all the memory.
    pub(super) async fn permit(&self, ticket: &Ticket, bytes: usize) -> Result<Permit> {
        tokio::select! {
            biased;
            permit = self.budget.take(bytes + QUEUED_OVERHEAD) => Ok(permit),
            () = ticket.wait_until_first_in_topic() => Ok(Permit::default()),
        }
    }

    /// Gives a record to librdkafka once earlier records have gone, and retries while the client's queue is full.
    pub(super) async fn send_to_client<'a>(
        &self,
        ticket: &Ticket,
        record: impl Fn() -> Result<BorrowedRecord<'a>>,
    ) -> Result<Report> {
        ticket.wait_for_turn().await;
        loop {
            let record = record()?;
            let send = || self.client.send_result(record).map_err(|(error, _)| error);
            match ticket.within_epoch(|| send().map(|report| self.reports.track(report)))? {
                Err(error) if is_queue_full(&error) => tokio::time::sleep(QUEUE_FULL_PAUSE).await,
                result => return result.map_err(refused_by_client),
            }
        }
    }

    pub(super) fn route(&self, record: &mut BorrowedRecord<'_>) -> Result<Route> {
        let BorrowedRecord { topic, key, payload, .. } = *record;
        let reference_len = || self.store.reference_len(topic, payload.map_or(0, <[u8]>::len) as u64);
        self.policy.route(topic, key.map_or(0, <[u8]>::len), payload, &mut record.headers, reference_len)
    }

    /// Returns whether librdkafka can have the record as it is. Some formats add flags to every record.
    fn goes_unchanged(&self, route: Route) -> bool {
        route == Route::Forward || (route == Route::Inline && self.format.overhead() == 0)
    }

    pub(super) fn refuse(&self, error: Error, record: BorrowedRecord<'_>, owned: OwnedPayload) -> SendError {
        self.queue.note_failure(&error);
        not_sent_with_record(error, record, owned)
    }
}

fn not_sent_with_record(error: Error, record: BorrowedRecord<'_>, owned: OwnedPayload) -> SendError {
    SendError::not_sent(record.topic, error).with_record(Some(OwnedRecord::new(record, owned.bytes)))
}

fn is_queue_full(error: &KafkaError) -> bool {
    error.rdkafka_error_code() == Some(RDKafkaErrorCode::QueueFull)
}

pub(super) fn sent_inline(report: Report, payload: Option<&[u8]>, progress: &mut UploadProgress) -> Report {
    let len = payload.map_or(0, <[u8]>::len) as u64;
    telemetry::record(Direction::Produce, telemetry::Carried::Inline, len);
    progress.advance(len);
    report
}

async fn within<T>(timeout: Timeout, place: &str, wait_for_space: impl Future<Output = Result<T>>) -> Result<T> {
    task::within(timeout, wait_for_space).await.unwrap_or_else(|| {
        let cause = KafkaError::MessageProduction(RDKafkaErrorCode::QueueFull);
        Err(Error::caused_by(ErrorKind::Unavailable, format!("there was no room in {place} in time"), cause))
    })
}

fn refused_by_client(error: KafkaError) -> Error {
    // The code's text says "Broker", but no broker has seen the record.
    if error.rdkafka_error_code() == Some(RDKafkaErrorCode::MessageSizeTooLarge) {
        return Error::new(ErrorKind::TooLarge, "the record is over this client's `message.max.bytes`");
    }
    Error::kafka("the Kafka client refused it", error)
}
