//! The background half of a send: upload the payload, wait for earlier records, and await the delivery report.

use std::sync::Arc;

use bytes::Bytes;
use rdkafka::ClientContext;
use rdkafka::producer::future_producer::Delivery;
use tracing::Instrument;

use super::delivery::DeliveryState;
use super::queue::Ticket;
use super::record::{BorrowedRecord, OwnedRecord};
use super::submit::sent_inline;
use super::{DeliveryFuture, SendError, Shared};
use crate::claim::budget::{Budget, Permit};
use crate::telemetry::{self, Carried, Direction};
use crate::transfer::{Upload, UploadProgress};
use crate::wire::names::ObjectId;
use crate::{Reference, Result};

/// A record that is queued and has its memory reserved. It is sent whether or not anyone awaits its delivery.
pub(super) struct Job {
    pub(super) record: OwnedRecord,
    pub(super) ticket: Ticket,
    pub(super) permit: Permit,
}

/// Where the payload is, for a record that cannot go to librdkafka unchanged.
pub(super) enum PayloadSource {
    /// The payload stays inline, but the format adds flags to every record.
    Framed(UploadProgress),
    /// The payload is in the record, and has yet to be uploaded.
    InMemory(UploadProgress),
    /// The payload has been read to its end. Its last chunk and parts have yet to be uploaded.
    Streamed(Box<Upload>, Bytes),
    /// The payload is already in a store.
    Existing(Reference),
}

impl PayloadSource {
    /// Returns the bytes that it holds outside the record.
    pub(super) fn memory(&self) -> usize {
        if let Self::Streamed(upload, last) = self { upload.pending_len() + last.len() } else { 0 }
    }
}

impl<C: ClientContext + 'static> Shared<C> {
    pub(super) fn spawn_inline(self: &Arc<Self>, job: Job, progress: UploadProgress) -> DeliveryFuture {
        job.ticket.mark_enqueued();
        self.delivery(DeliveryState::Queued(tokio::spawn(self.clone().deliver_inline(job, progress))))
    }

    pub(super) fn spawn_wrapped(self: &Arc<Self>, job: Job, source: PayloadSource) -> DeliveryFuture {
        job.ticket.mark_enqueued();
        self.delivery(DeliveryState::Queued(tokio::spawn(self.clone().deliver_wrapped(job, source).in_current_span())))
    }

    pub(super) fn start_upload(
        &self,
        topic: &str,
        len: Option<u64>,
        budget: Budget,
        progress: UploadProgress,
    ) -> Result<Upload> {
        let id = ObjectId::new();
        Upload::new(self.store.object(&self.format.object_path(topic, id)?), id, len, budget, progress)
    }

    async fn deliver_inline(self: Arc<Self>, job: Job, mut progress: UploadProgress) -> Result<Delivery, SendError> {
        let Job { record, ticket, permit } = job;
        let payload = record.payload.as_deref();
        let report = match ticket.attempt(self.send_to_client(&ticket, || Ok(record.borrow()))).await {
            Ok(report) => sent_inline(report, payload, &mut progress),
            Err(error) => return Err(SendError::not_sent(&record.topic, error).with_record(Some(record))),
        };
        // librdkafka has its own copy, and its own budget.
        drop((record, ticket, permit));
        report.await
    }

    /// Uploads and sends a record. The payload and its memory permit are held until the broker has answered, so that an
    /// error can return the record.
    async fn deliver_wrapped(self: Arc<Self>, job: Job, source: PayloadSource) -> Result<Delivery, SendError> {
        let Job { record, ticket, permit } = job;
        let mut new_object = None;
        let in_memory = matches!(source, PayloadSource::Framed(_) | PayloadSource::InMemory(_));
        let send = async {
            let (reference, id) = self.store_payload(&record, source).await?;
            new_object = id.and(reference.as_ref()).map(|reference| reference.uri().to_owned());
            let mut headers = record.headers.clone();
            let wire =
                self.format.wrap(record.key.as_deref(), record.payload.as_deref(), &mut headers, reference.as_ref());
            let wrapped = || {
                id.map_or(Ok(()), |id| id.require_fresh(self.store.options().max_upload_age))?;
                Ok(BorrowedRecord {
                    key: wire.key.as_deref(),
                    payload: wire.value.as_deref(),
                    headers: headers.clone(),
                    ..record.borrow()
                })
            };
            let report = self.send_to_client(&ticket, wrapped).await?;
            let note = match id {
                Some(id) if self.format.is_collected() => self.notes.due(&record.topic, id.day()),
                _ => None,
            };
            match reference {
                Some(reference) => telemetry::record(Direction::Produce, Carried::Offloaded, reference.size()),
                None => telemetry::record(
                    Direction::Produce,
                    Carried::Inline,
                    record.payload.as_ref().map_or(0, Bytes::len) as u64,
                ),
            }
            Ok((report, note))
        };
        let sent = ticket.attempt(send).await;
        ticket.leave_order();
        let result = match sent {
            Ok((report, note)) => report.await.map(|delivery| (delivery, note)),
            Err(error) => Err(SendError::not_sent(&record.topic, error)),
        };
        let (delivery, note) =
            result.map_err(|error| error.with_object(new_object).with_record(in_memory.then_some(record)))?;
        drop((ticket, permit));
        // Write the note before reporting the delivery, because a program may exit as soon as it has the report.
        if let Some(note) = note {
            self.write_due_note(note).await;
        }
        Ok(delivery)
    }

    /// Uploads the payload if it needs that. Returns the reference, if there is one, and the object's id, if it is new.
    async fn store_payload(
        &self,
        record: &OwnedRecord,
        source: PayloadSource,
    ) -> Result<(Option<Reference>, Option<ObjectId>)> {
        let slot = self.upload_slots.acquire();
        let (upload, _slot) = match source {
            PayloadSource::Existing(reference) => return Ok((Some(reference), None)),
            PayloadSource::Framed(mut progress) => {
                progress.advance(record.payload.as_ref().map_or(0, Bytes::len) as u64);
                return Ok((None, None));
            }
            PayloadSource::Streamed(upload, last) => {
                let slot = slot.await;
                (upload.write(last).await?, slot)
            }
            PayloadSource::InMemory(progress) => {
                let slot = slot.await;
                let payload = record.payload.clone().unwrap_or_default();
                let upload =
                    self.start_upload(&record.topic, Some(payload.len() as u64), Budget::unlimited(), progress)?;
                (upload.write(payload).await?, slot)
            }
        };
        let id = upload.id();
        Ok((Some(upload.finish().await?), Some(id)))
    }
}
