//! A store in memory whose every request a test can see, hold up or fail.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures::FutureExt;
use futures::future::BoxFuture;
use futures::stream::BoxStream;
use kafka_claim_check::{PayloadStore, PayloadStoreBuilder};
use object_store::memory::InMemory;
use object_store::path::Path;
use object_store::*;
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use super::until;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Op {
    Put,
    /// The put of a writer's note, or of `_cluster-id`.
    Note,
    Part,
    Abort,
    Get,
}

/// Tests tell their payloads apart by size.
#[derive(Debug, Clone, Copy)]
pub struct Request {
    pub op: Op,
    pub size: usize,
}

type Hook = Arc<dyn Fn(Request) -> BoxFuture<'static, Result<()>> + Send + Sync>;

#[derive(Clone, Default)]
pub struct Faulty {
    pub memory: Arc<InMemory>,
    hook: Arc<Mutex<Option<Hook>>>,
    log: Arc<Mutex<Vec<Request>>>,
}

/// Holds requests until it is opened.
pub struct Gate(CancellationToken);

impl Gate {
    pub fn open(&self) {
        self.0.cancel();
    }
}

impl Faulty {
    /// It gives up at the first failure, so that tests need not wait.
    pub fn builder(&self) -> PayloadStoreBuilder {
        let builder = PayloadStore::builder("test://bucket/base").object_store(Arc::new(self.clone()));
        builder.retry_for(Duration::ZERO).stall_timeout(Duration::from_secs(600))
    }

    pub fn store(&self) -> PayloadStore {
        self.builder().build().unwrap()
    }

    /// Runs before each request from now on, in place of any earlier hook.
    pub fn on<F>(&self, hook: impl Fn(Request) -> F + Send + Sync + 'static)
    where
        F: Future<Output = Result<()>> + Send + 'static,
    {
        *self.hook.lock() = Some(Arc::new(move |request| hook(request).boxed()));
    }

    pub fn heal(&self) {
        *self.hook.lock() = None;
    }

    pub fn fail(&self, which: impl Fn(Request) -> bool + Send + Sync + 'static) {
        self.on(move |request| std::future::ready(if which(request) { Err(unavailable()) } else { Ok(()) }));
    }

    pub fn hold(&self, which: impl Fn(Request) -> bool + Send + Sync + 'static) -> Gate {
        self.hold_then(which, || Ok(()))
    }

    pub fn hold_then(&self, which: impl Fn(Request) -> bool + Send + Sync + 'static, then: fn() -> Result<()>) -> Gate {
        let gate = CancellationToken::new();
        let opened = gate.clone();
        self.on(move |request| {
            let (held, opened) = (which(request), opened.clone());
            async move { if held { opened.cancelled().map(|()| then()).await } else { Ok(()) } }
        });
        Gate(gate)
    }

    /// The requests that have begun.
    pub fn count(&self, op: Op) -> usize {
        self.log.lock().iter().filter(|request| request.op == op).count()
    }

    pub async fn reaches(&self, op: Op, count: usize) {
        until(async || self.count(op) >= count).await;
    }

    async fn begin(&self, op: Op, size: usize) -> Result<()> {
        let (request, hook) = (Request { op, size }, self.hook.lock().clone());
        self.log.lock().push(request);
        match hook {
            Some(hook) => hook(request).await,
            None => Ok(()),
        }
    }
}

pub fn unavailable() -> Error {
    Error::Generic { store: "Faulty", source: "injected failure".into() }
}

#[async_trait]
impl ObjectStore for Faulty {
    async fn put_opts(&self, path: &Path, payload: PutPayload, options: PutOptions) -> Result<PutResult> {
        let is_note = path.filename().is_some_and(|name| name.starts_with('_'));
        self.begin(if is_note { Op::Note } else { Op::Put }, payload.content_length()).await?;
        self.memory.put_opts(path, payload, options).await
    }

    async fn put_multipart_opts(&self, path: &Path, options: PutMultipartOptions) -> Result<Box<dyn MultipartUpload>> {
        Ok(Box::new(FaultyUpload(self.clone(), self.memory.put_multipart_opts(path, options).await?)))
    }

    async fn get_opts(&self, path: &Path, options: GetOptions) -> Result<GetResult> {
        if !options.head {
            self.begin(Op::Get, self.memory.head(path).await.map_or(0, |meta| meta.size as usize)).await?;
        }
        self.memory.get_opts(path, options).await
    }

    fn delete_stream(&self, paths: BoxStream<'static, Result<Path>>) -> BoxStream<'static, Result<Path>> {
        self.memory.delete_stream(paths)
    }

    fn list(&self, prefix: Option<&Path>) -> BoxStream<'static, Result<ObjectMeta>> {
        self.memory.list(prefix)
    }

    async fn list_with_delimiter(&self, prefix: Option<&Path>) -> Result<ListResult> {
        self.memory.list_with_delimiter(prefix).await
    }

    async fn copy_opts(&self, from: &Path, to: &Path, options: CopyOptions) -> Result<()> {
        self.memory.copy_opts(from, to, options).await
    }
}

#[derive(Debug)]
struct FaultyUpload(Faulty, Box<dyn MultipartUpload>);

#[async_trait]
impl MultipartUpload for FaultyUpload {
    fn put_part(&mut self, part: PutPayload) -> UploadPart {
        let (store, size, put) = (self.0.clone(), part.content_length(), self.1.put_part(part));
        async move {
            store.begin(Op::Part, size).await?;
            put.await
        }
        .boxed()
    }

    async fn complete(&mut self) -> Result<PutResult> {
        self.1.complete().await
    }

    async fn abort(&mut self) -> Result<()> {
        self.0.begin(Op::Abort, 0).await?;
        self.1.abort().await
    }
}

impl fmt::Display for Faulty {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Faulty")
    }
}

impl fmt::Debug for Faulty {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
