//! Writing one object: in one request if it is small, else in parts, several at once.

use std::collections::VecDeque;
use std::mem;
use std::sync::Arc;

use bytes::Bytes;
use object_store::{MultipartUpload, ObjectStoreExt, PutPayload};
use tokio::runtime::Handle;
use tokio::task::JoinSet;

use super::Settings;
use super::object::Object;
use super::parts::PartSizes;
use super::payload::UploadProgress;
use crate::budget::Budget;
use crate::telemetry::Direction;
use crate::{Result, task};

/// Dropped unfinished, it aborts the upload.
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
    /// Each gives the number of payload bytes that it stood for.
    in_flight: JoinSet<Result<u64>>,
    pending_credit: u64,
    progress: UploadProgress,
}

impl ObjectWriter {
    /// One part at a time is the writer's own. The others overlap while `budget` has room for them.
    pub(crate) fn new(object: Object, len: Option<u64>, budget: Budget, progress: UploadProgress) -> Result<Self> {
        Ok(Self {
            action: format!("cannot write {}", object.uri).into(),
            sizes: PartSizes::new(object.settings.part_size, len)?,
            object,
            budget,
            pending: VecDeque::new(),
            pending_len: 0,
            stored_len: 0,
            multipart: None,
            parts_started: 0,
            in_flight: JoinSet::new(),
            pending_credit: 0,
            progress,
        })
    }

    /// The bytes held that no budget counts.
    pub(crate) fn pending_len(&self) -> usize {
        self.pending_len
    }

    /// Adds bytes that stand for `credit` bytes of the payload, and sends each part that they fill.
    pub(crate) async fn write(&mut self, bytes: Bytes, credit: u64) -> Result<()> {
        self.pending_len += bytes.len();
        self.stored_len += bytes.len() as u64;
        self.pending_credit += credit;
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

    /// The object is durable when this returns.
    pub(crate) async fn finish(mut self) -> Result<()> {
        let (settings, action) = (self.object.settings.clone(), self.action.clone());
        let timeouts = &settings.timeouts;
        if self.multipart.is_none() {
            let (object @ Object { client, path, .. }, len) = (&self.object, self.pending_len);
            let whole: PutPayload = self.pending.drain(..).collect();
            // The name is this upload's alone, so writing it twice is harmless.
            timeouts
                .retrying(Direction::Produce, || timeouts.upload(&action, object, len, client.put(path, whole.clone())))
                .await?;
            self.progress.advance(self.pending_credit);
            return Ok(());
        }

        self.send_part(self.pending_len).await?;
        while self.await_part().await? {}
        let multipart = self.multipart.as_mut().expect("checked above");
        if let Err(error) = timeouts.completion(&action, self.parts_started, multipart.complete()).await {
            // Only the answer may have been lost. But a file that is in place may not have been synced.
            let head = timeouts.answer(&action, self.object.client.head(&self.object.path));
            if settings.writes_to_disk || !head.await.is_ok_and(|object| object.size == self.stored_len) {
                return Err(error);
            }
        }
        self.multipart = None;
        Ok(())
    }

    async fn send_part(&mut self, size: usize) -> Result<()> {
        let settings = self.object.settings.clone();
        let permit = loop {
            let fits_window = (self.in_flight.len() + 1).saturating_mul(size) <= settings.window();
            let permit = fits_window.then(|| self.budget.try_take(size)).flatten();
            if permit.is_some() || !self.await_part().await? {
                break permit;
            }
        };
        let overlaps = permit.is_some();

        let (part, credit, action) =
            (self.take_pending(size), mem::take(&mut self.pending_credit), self.action.clone());
        let request = self.multipart().await?.put_part(part);
        self.parts_started += 1;
        // A task, so that the part goes on while a slow source is being read.
        let object = self.object.clone();
        self.in_flight.spawn(async move {
            let _permit = permit;
            settings.timeouts.upload(&action, &object, size, request).await.map(|()| credit)
        });
        if !overlaps {
            self.await_part().await?;
        }
        Ok(())
    }

    /// Whether there was one to wait for.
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
        let (parts, settings) = (mem::take(&mut self.in_flight), self.object.settings.clone());
        let action = format!("cannot abort the upload of {}", self.object.uri);
        self.object.settings.aborts.spawn_on(abort(multipart, parts, settings, action), &runtime);
    }
}

pub(super) async fn start_multipart(object: &Object, action: &str) -> Result<Box<dyn MultipartUpload>> {
    let timeouts = &object.settings.timeouts;
    timeouts.retrying(Direction::Produce, || timeouts.answer(action, object.client.put_multipart(&object.path))).await
}

async fn abort(
    mut multipart: Box<dyn MultipartUpload>,
    mut parts: JoinSet<Result<u64>>,
    settings: Arc<Settings>,
    action: String,
) {
    // A part that lands after the abort would be left behind.
    parts.shutdown().await;
    if let Err(error) = settings.timeouts.answer(&action, multipart.abort()).await {
        tracing::warn!(%error, "parts of an unfinished upload were left in the store");
    }
}
