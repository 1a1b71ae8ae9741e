//! A streamed payload or a link. Java fetches the results one at a time, and checks for an interrupt between waits.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use futures::stream::{self, BoxStream};
use futures::{FutureExt, StreamExt, TryStreamExt};
use kafka_claim_check::bytes::Bytes;
use kafka_claim_check::{Payload, PayloadStore, Reference};
use tokio::sync::mpsc;
use tokio_util::io::{ReaderStream, StreamReader};
use tokio_util::task::AbortOnDropHandle;

use crate::store::Store;
use crate::{Failure, Result};

const CHUNK_SIZE: usize = 1 << 20;

pub(crate) struct Operation {
    results: BoxStream<'static, Result<Bytes>>,
    /// The chunks of a stream that is being uploaded. `None` marks the end.
    upload: Option<mpsc::Sender<Option<Bytes>>>,
    /// The last result, or `None` at the end.
    pub(crate) value: Option<Bytes>,
    /// Declared last, so that the runtime is dropped after the other fields.
    store: Arc<Store>,
}

impl Operation {
    pub(crate) fn upload(store: Arc<Store>, topic: String) -> Self {
        let (sender, chunks) = mpsc::channel(1);
        let operation = Self::spawn(store, |store| async move {
            let reference = store.offload(&topic, Payload::reader(StreamReader::new(until_the_end(chunks)))).await?;
            Ok(reference.to_json().into())
        });
        Self { upload: Some(sender), ..operation }
    }

    pub(crate) fn download(store: Arc<Store>, reference: &Reference) -> Result<Self> {
        let chunks = ReaderStream::with_capacity(store.shared.payloads.open(reference)?, CHUNK_SIZE);
        Ok(Self { results: chunks.err_into().boxed(), upload: None, value: None, store })
    }

    pub(crate) fn link(store: Arc<Store>, reference: Reference, expires: Duration) -> Self {
        Self::spawn(store, |store| async move { Ok(store.link(&reference, expires).await?.into()) })
    }

    /// Returns whether the upload accepted the chunk in time, or its error if it has failed.
    pub(crate) fn write(&mut self, chunk: impl FnOnce() -> Result<Option<Bytes>>, limit: Duration) -> Result<bool> {
        let sender = self.upload.clone().expect("an upload has been started");
        match self.store.wait(limit, sender.reserve())? {
            Some(Ok(permit)) => chunk().map(|chunk| permit.send(chunk)).map(|()| true),
            Some(Err(_)) => self.advance(limit).map(|_| false),
            None => Ok(false),
        }
    }

    /// Returns whether the next result, or the end, came in time.
    pub(crate) fn advance(&mut self, limit: Duration) -> Result<bool> {
        let Some(next) = self.store.wait(limit, self.results.next())? else { return Ok(false) };
        self.value = next.transpose()?;
        Ok(true)
    }

    /// Runs the work as a task. A cancelled task is dropped on the runtime, which it needs to abort its upload.
    fn spawn<F>(store: Arc<Store>, work: impl FnOnce(PayloadStore) -> F) -> Self
    where
        F: Future<Output = Result<Bytes>> + Send + 'static,
    {
        let task = AbortOnDropHandle::new(store.runtime().spawn(work(store.shared.payloads.clone())));
        let result = task.map(|joined| joined.map_err(|error| Failure::from(io::Error::from(error)))?);
        Self { results: result.into_stream().boxed(), upload: None, value: None, store }
    }
}

/// Fails if the channel closes before the end marker, so that a partial payload is never stored.
fn until_the_end(chunks: mpsc::Receiver<Option<Bytes>>) -> impl futures::Stream<Item = io::Result<Bytes>> + Send {
    let chunks = stream::try_unfold(chunks, async |mut chunks| {
        let chunk = chunks.recv().await.ok_or(io::ErrorKind::UnexpectedEof)?;
        Ok(chunk.map(|chunk| (chunk, chunks)))
    });
    chunks.fuse()
}
