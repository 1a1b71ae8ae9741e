//! Writes one object: in one request if it is small, and otherwise as a multipart upload with concurrent parts.

use std::collections::VecDeque;
use std::mem;
use std::sync::Arc;

use bytes::Bytes;
use object_store::{MultipartUpload, ObjectStoreExt, PutPayload};
use tokio::runtime::Handle;
use tokio::task::JoinSet;

use super::TransferOptions;
use super::budget::Budget;
use super::object::Object;
use super::parts::PartSizes;
use super::payload::UploadProgress;
use crate::telemetry::Direction;
use crate::{Result, task};

/// Writes one object. Dropping it before it finishes aborts the upload.
pub(crate) struct ObjectWriter {
    object: Object,
    action: Arc<str>,
    sizes: PartSizes,
    budget: Budget,
    pending: VecDeque<Bytes>,
    pending_len: usize,
    stored_len: u64,
    multipart: Option<Box<dyn MultipartUpload>>,
    parts_started: u64,
    /// The parts being uploaded. Each task returns the number of payload bytes that its part encodes.
    in_flight: JoinSet<Result<u64>>,
    pending_payload_bytes: u64,
    progress: UploadProgress,
}

impl ObjectWriter {
    /// Creates a writer. One part at a time is not charged to `budget`. More parts are sent concurrently while the
    /// budget allows.
    pub(crate) fn new(object: Object, len: Option<u64>, budget: Budget, progress: UploadProgress) -> Result<Self> {
        Ok(Self {
            action: format!("cannot write {}", object.uri).into(),
            sizes: PartSizes::new(object.options.part_size, len)?,
            object,
            budget,
            pending: VecDeque::new(),
            pending_len: 0,
            stored_len: 0,
            multipart: None,
            parts_started: 0,
            in_flight: JoinSet::new(),
            pending_payload_bytes: 0,
            progress,
        })
    }

    /// Returns the number of buffered bytes that are not charged to any budget.
    pub(crate) fn pending_len(&self) -> usize {
        self.pending_len
    }

    /// Buffers `bytes`, which encode `payload_bytes` bytes of the payload, and sends every part that is full.
    pub(crate) async fn write(&mut self, bytes: Bytes, payload_bytes: u64) -> Result<()> {
        self.pending_len += bytes.len();
        self.stored_len += bytes.len() as u64;
        self.pending_payload_bytes += payload_bytes;
        self.pending.extend(Some(bytes).filter(|bytes| !bytes.is_empty()));
        while let Some(part) = self.in_flight.try_join_next() {
            self.progress.advance(part.map_err(task::interrupted)??);
        }
        // A full part waits for one more byte, so that the last part is never empty.
        while let size = self.sizes.of(self.parts_started)?
            && self.pending_len > size
        {
            self.send_part(size).await?;
        }
        Ok(())
    }

    /// Completes the upload. The object is durable when this returns.
    pub(crate) async fn finish(mut self) -> Result<()> {
        let options = self.object.options.clone();
        let action = self.action.clone();
        let timeouts = &options.timeouts;
        if self.multipart.is_none() {
            let Object { client, path, .. } = &self.object;
            let len = self.pending_len;
            let whole: PutPayload = self.pending.drain(..).collect();
            // No other upload uses this name, so writing it twice is harmless.
            timeouts
                .retrying(Direction::Produce, || {
                    timeouts.upload(&action, (client, path), len, client.put(path, whole.clone()))
                })
                .await?;
            self.progress.advance(self.pending_payload_bytes);
            return Ok(());
        }

        self.send_part(self.pending_len).await?;
        while self.await_part().await? {}
        let multipart = self.multipart.as_mut().expect("checked above");
        if let Err(error) = timeouts.completion(&action, self.parts_started, multipart.complete()).await {
            // The upload may have completed with only the response lost, so check whether the object exists. On a
            // filesystem that proves nothing, because the file may not have been synced.
            let head = timeouts.response(&action, self.object.client.head(&self.object.path));
            if options.writes_to_disk || !head.await.is_ok_and(|object| object.size == self.stored_len) {
                return Err(error);
            }
        }
        self.multipart = None;
        Ok(())
    }

    async fn send_part(&mut self, size: usize) -> Result<()> {
        let options = self.object.options.clone();
        let permit = loop {
            let fits_window = (self.in_flight.len() + 1).saturating_mul(size) <= options.window();
            let permit = fits_window.then(|| self.budget.try_take(size)).flatten();
            if permit.is_some() || !self.await_part().await? {
                break permit;
            }
        };
        let overlaps = permit.is_some();

        let part = self.take_pending(size);
        let payload_bytes = mem::take(&mut self.pending_payload_bytes);
        let action = self.action.clone();
        let request = self.multipart().await?.put_part(part);
        self.parts_started += 1;
        // The request is spawned so that it makes progress while a slow source is being read.
        let object = self.object.clone();
        self.in_flight.spawn(async move {
            let _permit = permit;
            options
                .timeouts
                .upload(&action, (&object.client, &object.path), size, request)
                .await
                .map(|()| payload_bytes)
        });
        if !overlaps {
            self.await_part().await?;
        }
        Ok(())
    }

    /// Waits for one part to finish. Returns `false` if none was in flight.
    async fn await_part(&mut self) -> Result<bool> {
        let Some(part) = self.in_flight.join_next().await else { return Ok(false) };
        self.progress.advance(part.map_err(task::interrupted)??);
        Ok(true)
    }

    async fn multipart(&mut self) -> Result<&mut Box<dyn MultipartUpload>> {
        let multipart = match self.multipart.take() {
            Some(multipart) => multipart,
            None => start_multipart(&self.object, &self.action).await?,
        };
        Ok(self.multipart.insert(multipart))
    }

    fn take_pending(&mut self, mut size: usize) -> PutPayload {
        self.pending_len -= size;
        let mut pieces = Vec::new();
        while let Some(mut piece) = self.pending.pop_front() {
            if piece.len() > size {
                pieces.push(piece.split_to(size));
                self.pending.push_front(piece);
                break;
            }
            size -= piece.len();
            pieces.push(piece);
        }
        pieces.into_iter().collect()
    }
}

impl Drop for ObjectWriter {
    fn drop(&mut self) {
        let (Some(multipart), Ok(runtime)) = (self.multipart.take(), Handle::try_current()) else { return };
        let parts = mem::take(&mut self.in_flight);
        let options = self.object.options.clone();
        let action = format!("cannot abort the upload of {}", self.object.uri);
        self.object.options.aborts.spawn_on(abort(multipart, parts, options, action), &runtime);
    }
}

pub(crate) async fn start_multipart(object: &Object, action: &str) -> Result<Box<dyn MultipartUpload>> {
    let timeouts = &object.options.timeouts;
    timeouts.retrying(Direction::Produce, || timeouts.response(action, object.client.put_multipart(&object.path))).await
}

async fn abort(
    mut multipart: Box<dyn MultipartUpload>,
    mut parts: JoinSet<Result<u64>>,
    options: Arc<TransferOptions>,
    action: String,
) {
    // A part that lands after the abort would be left behind.
    parts.shutdown().await;
    if let Err(error) = options.timeouts.response(&action, multipart.abort()).await {
        tracing::warn!(%error, "parts of an unfinished upload were left in the store");
    }
}
