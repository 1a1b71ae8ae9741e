//! The upload of one value. Java checks for an interrupt between its waits.

use std::sync::Arc;
use std::time::Duration;
use std::{io, mem};

use futures::FutureExt;
use futures::future::BoxFuture;
use kafka_claim_check::ErrorKind;
use kafka_claim_check::bytes::Bytes;
use kafka_claim_check::internal::{self, Purpose, Reservation, Uploaded};
use tokio_util::task::AbortOnDropHandle;

use crate::Result;
use crate::store::Store;

/// The most that a note delays its record.
const NOTE_WITHIN: Duration = Duration::from_secs(10);

pub(crate) struct Upload {
    stage: Stage,
    /// Declared last, so that the runtime is dropped after the other fields.
    store: Arc<Store>,
}

enum Stage {
    /// It keeps its place in the queue for memory from one wait to the next.
    Reserving(BoxFuture<'static, Reservation>, String, Purpose),
    Running(AbortOnDropHandle<kafka_claim_check::Result<Uploaded>>),
    Ended(kafka_claim_check::Result<Uploaded>),
}

impl Upload {
    pub(crate) fn new(store: Arc<Store>, topic: String, len: usize, purpose: Purpose) -> Self {
        let uploader = store.shared.uploader.clone();
        Self { stage: Stage::Reserving(async move { uploader.reserve(len).await }.boxed(), topic, purpose), store }
    }

    /// Returns whether there was memory in time. Only then is the value copied out of the heap.
    pub(crate) fn start(&mut self, value: impl FnOnce() -> Result<Bytes>, limit: Duration) -> Result<bool> {
        let Stage::Reserving(reserving, topic, purpose) = &mut self.stage else { return Ok(true) };
        let Some(memory) = self.store.wait(limit, reserving)? else { return Ok(false) };
        let (uploader, topic, purpose, value) =
            (self.store.shared.uploader.clone(), mem::take(topic), *purpose, value()?);
        let task = self.store.runtime().spawn(async move { uploader.upload(&topic, value, purpose, memory).await });
        self.stage = Stage::Running(AbortOnDropHandle::new(task));
        Ok(true)
    }

    /// Returns whether the upload has ended in time.
    pub(crate) fn wait(&mut self, limit: Duration) -> Result<bool> {
        if let Stage::Running(task) = &mut self.stage
            && let Some(joined) = self.store.wait(limit, task)?
        {
            self.stage = Stage::Ended(joined.unwrap_or_else(|it| Err(internal::from_io_error(io::Error::from(it)))));
        }
        Ok(matches!(self.stage, Stage::Ended(_)))
    }

    pub(crate) fn uploaded(&self) -> Result<&Uploaded> {
        let Stage::Ended(result) = &self.stage else { panic!("the upload has not ended") };
        Ok(result.as_ref().map_err(Clone::clone)?)
    }

    pub(crate) fn note(&self, cluster_id: String, topic_id: u128) -> Result<()> {
        let written =
            self.store.wait(NOTE_WITHIN, self.store.shared.uploader.note(self.uploaded()?, cluster_id, topic_id))?;
        Ok(written
            .ok_or_else(|| internal::error(ErrorKind::Unavailable, format!("no answer within {NOTE_WITHIN:?}")))??)
    }
}
