//! The caller's half of a send whose payload has to be read first.

use std::sync::Arc;

use bytes::Bytes;
use rdkafka::ClientContext;
use rdkafka::util::Timeout;

use super::background::{Job, PayloadSource};
use super::order::OrderKey;
use super::record::{BorrowedRecord, OwnedRecord, sizes, timestamp};
use super::submit::OwnedPayload;
use super::{DeliveryFuture, SendError, Shared};
use crate::claim::{RecordHeaders, Route};
use crate::transfer::{Opened, UploadProgress};
use crate::{Payload, Reference, Result};

enum ReadOutcome {
    /// Short enough to be treated like any payload in memory.
    Whole(Bytes, UploadProgress),
    Stored(PayloadSource),
}

impl<C: ClientContext + 'static> Shared<C> {
    /// Reads the payload to its end, and only then puts the record in its topic's order. Until then, only records with
    /// its key or its partition wait for it, because a source can be slow.
    pub(super) async fn submit_payload(
        self: &Arc<Self>,
        mut record: BorrowedRecord<'_>,
        payload: Payload<'_>,
        timeout: Timeout,
    ) -> Result<DeliveryFuture, SendError> {
        if let Some(bytes) = payload.bytes().cloned() {
            let owned = OwnedPayload { bytes: Some(bytes.clone()), progress: payload.into_progress() };
            return self.submit(BorrowedRecord { payload: Some(&bytes), ..record }, owned, timeout).await;
        }

        let mut ticket = self.queue.accept();
        let topic = record.topic;
        ticket.hold_place(OrderKey::of_record(topic, record.key, record.partition));
        record.timestamp = timestamp(&record);
        let not_sent = |error| SendError::not_sent(topic, error);
        match ticket.attempt(Box::pin(self.read(&mut record, payload))).await.map_err(not_sent)? {
            ReadOutcome::Whole(bytes, progress) => {
                let mut record = BorrowedRecord { payload: Some(&bytes), ..record };
                let owned = OwnedPayload { bytes: Some(bytes.clone()), progress };
                match self.route(&mut record) {
                    Ok(route) => self.join_order(ticket, record, owned, route, timeout).await,
                    Err(error) => Err(self.refuse(error, record, owned)),
                }
            }
            ReadOutcome::Stored(source) => {
                ticket.join_order(topic, self.order_keys(&record));
                // No timeout: the memory is in use already, and giving up would only waste the upload.
                let permit = self.permit(&ticket, sizes(&record).total() + source.memory());
                let permit = ticket.attempt(permit).await.map_err(not_sent)?;
                Ok(self.spawn_wrapped(Job { record: OwnedRecord::new(record, None), ticket, permit }, source))
            }
        }
    }

    async fn read(&self, record: &mut BorrowedRecord<'_>, payload: Payload<'_>) -> Result<ReadOutcome> {
        let topic = record.topic;
        let (mut stream, progress) = match payload.open().await? {
            (Opened::Stream(stream), progress) => (stream, progress),
            (Opened::Existing(url), progress) => {
                let reference = self.store.refer_to(&url, self.budget.clone(), progress).await?;
                return self.refer(record, reference);
            }
            (Opened::Reference(reference), _) => return self.refer(record, reference),
        };

        let mut start = Vec::new();
        let mut len = 0;
        loop {
            start.push(stream.next().await?);
            len += start.last().map_or(0, Bytes::len);
            if stream.ended() {
                // A copy, so that a short payload does not hold a whole chunk's memory.
                return Ok(ReadOutcome::Whole(start.concat().into(), progress));
            }
            // No reference is this long.
            record.headers.unmark();
            let sizes = sizes(record);
            if len > self.policy.largest_inline(sizes)
                && self.policy.route_by_size(sizes, len, || self.store.reference_len(topic, u64::MAX))?
                    == Route::Offload
            {
                break;
            }
        }

        let mut upload = self.start_upload(topic, stream.len, self.budget.clone(), progress)?;
        for chunk in start {
            upload = upload.write(chunk).await?;
        }
        loop {
            let chunk = stream.next().await?;
            if stream.ended() {
                return Ok(ReadOutcome::Stored(PayloadSource::Streamed(Box::new(upload), chunk)));
            }
            upload.id().require_fresh(self.store.options().max_upload_age)?;
            upload = upload.write(chunk).await?;
        }
    }

    fn refer(&self, record: &mut BorrowedRecord<'_>, reference: Reference) -> Result<ReadOutcome> {
        // The format adds its own marker.
        record.headers.unmark();
        if reference.size() == 0 {
            return Ok(ReadOutcome::Whole(Bytes::new(), UploadProgress::default()));
        }
        self.format.check_reference(&reference)?;
        self.policy.require_fit(sizes(record), reference.record_len())?;
        Ok(ReadOutcome::Stored(PayloadSource::Existing(reference)))
    }
}
