//! Uploads payloads for a caller that has a Kafka client of its own, and keeps its records in order itself.
#![allow(clippy::missing_errors_doc, reason = "only the hidden module exports it")]

use std::time::Duration;

use bytes::Bytes;
use tokio::sync::Semaphore;

use super::budget::Permit;
use crate::store::{TopicIdentity, Writer};
use crate::wire::names::{Day, ObjectId};
use crate::{ErrorKind, PayloadStore, Reference, Result};

const RETRY_PAUSE: Duration = Duration::from_secs(1);

/// Runs uploads within the store's concurrency, and the budget of its batch calls.
#[derive(Debug)]
pub struct Uploader {
    store: PayloadStore,
    slots: Semaphore,
}

/// The memory for one upload. It is released when the upload ends, whether or not anyone awaits that.
#[derive(Debug)]
pub struct Reservation {
    _memory: Permit,
}

/// What a payload is stored for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    /// The caller knows its cluster, and [writes the note](Uploader::note). An outage is waited out until it gives up.
    Send,
    /// As [`PayloadStore::check_in`].
    CheckIn,
    /// As [`PayloadStore::check_in_permanently`].
    Permanent,
}

/// A payload that is in the store.
#[derive(Debug, Clone)]
pub struct Uploaded {
    reference: Reference,
    topic: String,
    id: ObjectId,
    max_age: Duration,
}

impl Uploader {
    /// It contacts no server.
    pub fn new(store: PayloadStore) -> Self {
        Self { slots: Semaphore::new(store.options().concurrency), store }
    }

    /// Waits for the memory to upload a payload of this length. Callers are served in order.
    pub async fn reserve(&self, len: usize) -> Reservation {
        Reservation { _memory: self.store.options().batch_budget.take(self.store.transfers().upload_memory(len)).await }
    }

    /// Stores a payload in a topic's folder. Dropping the future aborts the upload.
    pub async fn upload(&self, topic: &str, payload: Bytes, purpose: Purpose, _: Reservation) -> Result<Uploaded> {
        let _slot = self.slots.acquire().await;
        loop {
            match self.attempt(topic, payload.clone(), purpose).await {
                Err(error) if purpose == Purpose::Send && error.kind() == ErrorKind::Unavailable => {
                    tracing::warn!(%error, topic, "a record waits for the store");
                    tokio::time::sleep(RETRY_PAUSE).await;
                }
                result => return result,
            }
        }
    }

    /// Tells cleanup which topic of which cluster an upload's day belongs to.
    pub async fn note(&self, uploaded: &Uploaded, cluster_id: String, topic_id: u128) -> Result<()> {
        let writer = Writer::Topic(TopicIdentity { cluster_id, topic_id });
        self.store.write_writer_note(&uploaded.topic, uploaded.day(), &writer).await
    }

    async fn attempt(&self, topic: &str, payload: Bytes, purpose: Purpose) -> Result<Uploaded> {
        let id = ObjectId::new();
        let path = if purpose == Purpose::Permanent { id.permanent_path(topic) } else { id.path(topic) }?;
        let reference = Box::pin(self.store.upload(&path, id, payload.into())).await?;
        if purpose == Purpose::CheckIn {
            Box::pin(self.store.note_unknown_writer(topic, id.day())).await?;
        }
        Ok(Uploaded { reference, topic: topic.into(), id, max_age: self.store.options().max_upload_age })
    }
}

impl Uploaded {
    /// Returns the reference to send now, unless the upload is so old that cleanup may take its object.
    pub fn reference(&self) -> Result<&Reference> {
        self.id.require_fresh(self.max_age).map(|()| &self.reference)
    }

    /// Names what one note covers.
    pub fn day_folder(&self) -> String {
        format!("{}/{}", self.topic, self.day())
    }

    pub(crate) fn day(&self) -> Day {
        self.id.day()
    }
}
