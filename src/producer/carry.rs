//! The background half of a send: the upload, the wait for its turn, and the broker's answer.

use std::sync::Arc;

use bytes::Bytes;
use rdkafka::ClientContext;
use rdkafka::producer::future_producer::Delivery;
use tracing::Instrument;

use super::delivery::{Pending, outcome};
use super::queue::Ticket;
use super::record::Record;
use super::submit::sent_inline;
use super::{DeliveryFuture, SendError, Shared};
use crate::budget::{Budget, Room};
use crate::store::name::ObjectId;
use crate::store::{Progress, Upload};
use crate::telemetry::{self, Direction, Route};
use crate::{Error, ErrorKind, Reference, Result};

/// A record that has its place and its room, and goes on whether or not anyone waits for it.
pub(super) struct Job {
    pub(super) record: Record,
    pub(super) ticket: Ticket,
    pub(super) room: Room,
}

/// A payload that is to travel as a reference.
pub(super) enum Cargo {
    /// In the record.
    InMemory(Progress),
    /// Read to its end, with its last chunk and parts still to go up.
    Streamed(Box<Upload>, Bytes),
    Existing(Reference),
}

impl Cargo {
    /// The bytes that it holds outside the record.
    pub(super) fn memory(&self) -> usize {
        if let Self::Streamed(upload, last) = self { upload.pending_len() + last.len() } else { 0 }
    }
}

impl<C: ClientContext + 'static> Shared<C> {
    pub(super) fn spawn_inline(self: &Arc<Self>, job: Job, progress: Progress) -> DeliveryFuture {
        DeliveryFuture(Pending::Queued(tokio::spawn(self.clone().carry_inline(job, progress))))
    }

    pub(super) fn spawn_reference(self: &Arc<Self>, job: Job, cargo: Cargo) -> DeliveryFuture {
        DeliveryFuture(Pending::Queued(tokio::spawn(self.clone().carry_reference(job, cargo).in_current_span())))
    }

    /// Cleanup spares an unreferenced object only for its grace period, which must outlast this limit.
    pub(super) fn require_fresh(&self, id: ObjectId) -> Result<()> {
        if id.age() <= self.max_upload_age {
            return Ok(());
        }
        let message = format!("its upload began more than `max_upload_age` ({:?}) ago", self.max_upload_age);
        Err(Error::new(ErrorKind::Unavailable, message))
    }

    async fn carry_inline(self: Arc<Self>, job: Job, mut progress: Progress) -> Result<Delivery, SendError> {
        let Job { record, ticket, room } = job;
        let payload = record.payload.as_deref();
        let report = match ticket
            .attempt(self.hand_over(&ticket, || Ok(record.carrying(payload, record.headers.clone()))))
            .await
        {
            Ok(report) => sent_inline(report, payload, &mut progress),
            Err(error) => return Err(SendError::not_sent(&record.topic, error).with_record(Some(record))),
        };
        // librdkafka has its own copy, and its own budget.
        drop((record, ticket, room));
        outcome(report.await)
    }

    /// The payload and its room are held until the broker has answered, so that a failure can hand it back.
    async fn carry_reference(self: Arc<Self>, job: Job, cargo: Cargo) -> Result<Delivery, SendError> {
        let Job { record, ticket, room: _room } = job;
        let mut new_object = None;
        let send = async {
            let (reference, id) = self.store_payload(&record, cargo).await?;
            new_object = id.map(|_| reference.uri().to_owned());
            let (value, headers) =
                (reference.to_json(), record.headers.clone().unwrap_or_default().insert(Reference::HEADER));
            let marked = || {
                id.map_or(Ok(()), |id| self.require_fresh(id))?;
                Ok(record.carrying(Some(value.as_bytes()), Some(headers.clone())))
            };
            let report = self.hand_over(&ticket, marked).await?;
            telemetry::record(Direction::Produce, Route::Offloaded, reference.size());
            Ok(report)
        };
        let sent = ticket.attempt(send).await;
        ticket.leave_order();
        let result = match sent {
            Ok(report) => outcome(report.await),
            Err(error) => Err(SendError::not_sent(&record.topic, error)),
        };
        result.map_err(|error| {
            error.with_object(new_object).with_record(Some(record).filter(|record| record.payload.is_some()))
        })
    }

    /// The reference, and the id of its object if that is new.
    async fn store_payload(&self, record: &Record, cargo: Cargo) -> Result<(Reference, Option<ObjectId>)> {
        let slot = self.upload_slots.acquire();
        let (upload, _slot) = match cargo {
            Cargo::Existing(reference) => return Ok((reference, None)),
            Cargo::Streamed(upload, last) => {
                let slot = slot.await;
                (upload.write(last).await?, slot)
            }
            Cargo::InMemory(progress) => {
                let (slot, payload) = (slot.await, record.payload.clone().unwrap_or_default());
                let upload =
                    Upload::new(&self.store, &record.topic, Some(payload.len() as u64), Budget::unlimited(), progress)?;
                (upload.write(payload).await?, slot)
            }
        };
        let id = upload.id();
        Ok((upload.finish().await?, Some(id)))
    }
}
