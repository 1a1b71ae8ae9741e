//! The work of one Java call. Java fetches the results one at a time, and checks for an interrupt between waits.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use futures::stream::{self, BoxStream};
use futures::{FutureExt, StreamExt, TryStreamExt};
use kafka_claim_check::bytes::Bytes;
use kafka_claim_check::{Payload, RecordBody, Reference};
use tokio::sync::mpsc;
use tokio_util::io::{ReaderStream, StreamReader};
use tokio_util::task::AbortOnDropHandle;

use crate::store::Store;
use crate::{Failure, Result, invalid};

const CHUNK_SIZE: usize = 1 << 20;

pub(crate) struct Operation {
    records: Vec<(String, RecordBody)>,
    results: Option<BoxStream<'static, Result<RecordBody>>>,
    /// The chunks of a stream that is being uploaded. `None` marks the end.
    upload: Option<mpsc::Sender<Option<Bytes>>>,
    value: Option<Bytes>,
    /// Declared last, so that the runtime is dropped after the other fields.
    store: Arc<Store>,
}

/// The result of `advance`. The values match the constants in `Native.java`.
pub(crate) enum Step {
    Pending,
    Unmarked,
    Marked,
    End,
}

impl Operation {
    pub(crate) fn new(store: Arc<Store>) -> Self {
        Self { records: Vec::new(), results: None, upload: None, value: None, store }
    }

    pub(crate) fn add_record(&mut self, topic: String, value: Option<Bytes>) {
        self.records.push((topic, RecordBody::new(value, Vec::new())));
    }

    pub(crate) fn add_header(&mut self, name: String, value: Option<Bytes>) {
        self.records.last_mut().expect("a header follows its record").1.headers.push((name, value));
    }

    pub(crate) fn start(&mut self, action: &str) -> Result<()> {
        let (store, mut records) = (self.store.payloads.clone(), std::mem::take(&mut self.records));
        let mut only = || records.pop().expect("the action takes one record");
        let value = |value: Bytes| RecordBody::new(Some(value), Vec::new());
        self.results = Some(match action {
            "CHECK_IN" => store.check_in_all(records).err_into().boxed(),
            "CHECK_OUT" => store.check_out_all(records.into_iter().map(|(_, record)| record)).err_into().boxed(),
            "CHECK_IN_PERMANENTLY" => {
                let (topic, record) = only();
                self.spawn(async move { Ok(store.check_in_permanently(&topic, record).await?) })
            }
            "DOWNLOAD" => {
                let reader = store.open(&Reference::parse(&only().1.value.unwrap_or_default())?)?;
                ReaderStream::with_capacity(reader, CHUNK_SIZE).map_ok(value).err_into().boxed()
            }
            "LINK" => {
                let (seconds, record) = only();
                let reference = Reference::parse(&record.value.unwrap_or_default())?;
                let expires = Duration::from_secs(seconds.parse().unwrap_or_default());
                self.spawn(async move { Ok(value(store.link(&reference, expires).await?.into())) })
            }
            "UPLOAD" => {
                let ((topic, _), (sender, chunks)) = (only(), mpsc::channel(1));
                self.upload = Some(sender);
                self.spawn(async move {
                    let reference = store.offload(&topic, Payload::reader(StreamReader::new(until_the_end(chunks))));
                    let marker = (Reference::HEADER.key.into(), Reference::HEADER.value.map(Bytes::from));
                    Ok(RecordBody::new(Some(reference.await?.to_json().into()), vec![marker]))
                })
            }
            _ => return Err(invalid(format!("unknown action {action}"))),
        });
        Ok(())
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

    pub(crate) fn advance(&mut self, limit: Duration) -> Result<Step> {
        let results = self.results.as_mut().expect("the operation has been started");
        let Some(next) = self.store.wait(limit, results.next())? else { return Ok(Step::Pending) };
        let Some(record) = next.transpose()? else { return Ok(Step::End) };
        let is_marked = record.headers.iter().any(|(name, _)| name == Reference::HEADER.key);
        self.value = record.value;
        Ok(if is_marked { Step::Marked } else { Step::Unmarked })
    }

    pub(crate) fn take_value(&mut self) -> Option<Bytes> {
        self.value.take()
    }

    /// Runs the work as a task. A cancelled task is dropped on the runtime, which it needs to abort its upload.
    fn spawn(
        &self,
        work: impl Future<Output = Result<RecordBody>> + Send + 'static,
    ) -> BoxStream<'static, Result<RecordBody>> {
        let task = AbortOnDropHandle::new(self.store.runtime().spawn(work));
        task.map(|joined| joined.map_err(|error| Failure::from(io::Error::from(error)))?).into_stream().boxed()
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
