//! One call's work: records go in, and results come out one at a time, so that Java can look for an interrupt in between.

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
    /// The chunks of a stream that is being uploaded. `None` is its end.
    upload: Option<mpsc::Sender<Option<Bytes>>>,
    value: Option<Bytes>,
    /// Last, so that the runtime outlives the rest.
    store: Arc<Store>,
}

/// As the constants of `Native`.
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

    /// Whether the upload has taken the chunk. One that has failed gives its error instead.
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

    /// As a task, it is dropped on the runtime, where it can abort its upload.
    fn spawn(
        &self,
        work: impl Future<Output = Result<RecordBody>> + Send + 'static,
    ) -> BoxStream<'static, Result<RecordBody>> {
        let task = AbortOnDropHandle::new(self.store.runtime().spawn(work));
        task.map(|joined| joined.map_err(|error| Failure::from(io::Error::from(error)))?).into_stream().boxed()
    }
}

/// A channel that closes without its end must not pass for a whole payload.
fn until_the_end(chunks: mpsc::Receiver<Option<Bytes>>) -> impl futures::Stream<Item = io::Result<Bytes>> + Send {
    let chunks = stream::try_unfold(chunks, async |mut chunks| {
        let chunk = chunks.recv().await.ok_or(io::ErrorKind::UnexpectedEof)?;
        Ok(chunk.map(|chunk| (chunk, chunks)))
    });
    chunks.fuse()
}
