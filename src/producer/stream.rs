//! The caller's half of a send whose payload has to be read first.

use std::sync::Arc;

use bytes::Bytes;
use rdkafka::ClientContext;
use rdkafka::util::Timeout;

use super::carry::{Job, PayloadSource};
use super::policy::Route;
use super::record::{Borrowed, OwnedRecord, envelope};
use super::submit::Owned;
use super::{DeliveryFuture, SendError, Shared};
use crate::kafka::adapter::is_marked;
use crate::store::{Opened, UploadProgress};
use crate::{Error, ErrorKind, Payload, Reference, Result};

enum Read {
    /// Short enough to be treated like any payload in memory.
    Whole(Bytes, UploadProgress),
    Stored(PayloadSource),
}

impl<C: ClientContext + 'static> Shared<C> {
    /// Reads the payload to its end, and only then takes a place in the order.
    pub(super) async fn submit_payload(
        self: &Arc<Self>,
        record: Borrowed<'_>,
        payload: Payload<'_>,
        timeout: Timeout,
    ) -> Result<DeliveryFuture, SendError> {
        if let Some(bytes) = payload.bytes().cloned() {
            let owned = Owned { bytes: Some(bytes.clone()), progress: payload.into_progress() };
            return self.submit(Borrowed { payload: Some(&bytes), ..record }, owned, timeout).await;
        }

        let (mut ticket, topic) = (self.queue.accept(), record.topic);
        let not_sent = |error| SendError::not_sent(topic, error);
        match ticket.attempt(Box::pin(self.read(&record, payload))).await.map_err(not_sent)? {
            Read::Whole(bytes, progress) => {
                let (record, owned) =
                    (Borrowed { payload: Some(&bytes), ..record }, Owned { bytes: Some(bytes.clone()), progress });
                match self.route(&record) {
                    Ok(route) => self.line_up(ticket, record, owned, route, timeout).await,
                    Err(error) => Err(self.refuse(error, record, owned)),
                }
            }
            Read::Stored(source) => {
                ticket.line_up(topic, self.lanes(&record));
                // No timeout: the memory is in use already, and giving up would only waste the upload.
                let permit = self.permit(&ticket, envelope(&record).size() + source.memory());
                let permit = ticket.attempt(permit).await.map_err(not_sent)?;
                Ok(self.spawn_wrapped(Job { record: OwnedRecord::new(record, None), ticket, permit }, source))
            }
        }
    }

    async fn read(&self, record: &Borrowed<'_>, payload: Payload<'_>) -> Result<Read> {
        let (topic, envelope) = (record.topic, envelope(record));
        let (mut stream, progress) = match payload.open().await? {
            (Opened::Stream(stream), progress) => (stream, progress),
            (Opened::Existing(url), progress) => {
                require_unmarked(record)?;
                let reference = self.store.refer_to(&url, self.budget.clone(), progress).await?;
                return self.refer(record, reference);
            }
            (Opened::Reference(reference), _) => {
                return require_unmarked(record).and_then(|()| self.refer(record, reference));
            }
        };

        let (mut start, mut len) = (Vec::new(), 0);
        loop {
            start.push(stream.next().await?);
            len += start.last().map_or(0, Bytes::len);
            if stream.ended() {
                // A copy, so that a short payload does not hold a whole chunk's memory.
                return Ok(Read::Whole(start.concat().into(), progress));
            }
            if len > self.policy.largest_inline(envelope)
                && self.policy.route(envelope, len, || self.store.reference_len(topic, u64::MAX))? == Route::Offload
            {
                break;
            }
        }

        require_unmarked(record)?;
        let mut upload = self.start_upload(topic, stream.len, self.budget.clone(), progress)?;
        for chunk in start {
            upload = upload.write(chunk).await?;
        }
        loop {
            let chunk = stream.next().await?;
            if stream.ended() {
                return Ok(Read::Stored(PayloadSource::Streamed(Box::new(upload), chunk)));
            }
            upload.id().require_fresh(self.max_upload_age)?;
            upload = upload.write(chunk).await?;
        }
    }

    fn refer(&self, record: &Borrowed<'_>, reference: Reference) -> Result<Read> {
        if reference.size() == 0 {
            return Ok(Read::Whole(Bytes::new(), UploadProgress::default()));
        }
        self.format.check_reference(&reference)?;
        self.policy.require_fit(envelope(record), reference.record_len())?;
        Ok(Read::Stored(PayloadSource::Existing(reference)))
    }
}

fn require_unmarked(record: &Borrowed<'_>) -> Result<()> {
    if is_marked(record.headers.as_ref()) {
        return Err(Error::new(
            ErrorKind::Malformed,
            "it has the header `claim-check`, and its value is not a reference",
        ));
    }
    Ok(())
}
