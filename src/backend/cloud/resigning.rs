//! Retries that outlast a signature.
//!
//! object_store signs a request once for all its retries, and stores refuse a signature or a token after some minutes.
//! So if `retry_for` is long, object_store gets only a short round of retries, and the whole call is then repeated.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures::FutureExt;
use futures::stream::BoxStream;
use object_store::list::{PaginatedListOptions, PaginatedListResult, PaginatedListStore};
use object_store::multipart::{MultipartStore, PartId};
use object_store::path::Path;
use object_store::{
    BackoffConfig, CopyOptions, GetOptions, GetResult, ListResult, MultipartId, MultipartUpload, ObjectMeta,
    ObjectStore, PutMultipartOptions, PutOptions, PutPayload, PutResult, Result, RetryConfig, UploadPart,
};
use parking_lot::Mutex;

use crate::backend::describe;
use crate::backend::retry::{MAX_PAUSE, Retry};
use crate::telemetry::Direction::{self, Consume, Produce};

/// The session of an S3 Express bucket may have only a minute left when a request is signed.
const LONGEST_ROUND: Duration = Duration::from_secs(30);

pub(super) fn is_needed(retry_for: Duration) -> bool {
    retry_for > LONGEST_ROUND
}

/// Returns the limits of the retries that share one signature.
pub(super) fn round(retry_for: Duration) -> RetryConfig {
    let backoff = BackoffConfig { max_backoff: MAX_PAUSE, ..BackoffConfig::default() };
    if is_needed(retry_for) {
        RetryConfig { backoff, max_retries: 10, retry_timeout: LONGEST_ROUND }
    } else {
        RetryConfig { backoff, max_retries: usize::MAX, retry_timeout: retry_for }
    }
}

/// A client that repeats a call until `retry_for` has passed.
#[derive(Debug, Clone)]
pub(super) struct Resigning<S> {
    pub(super) store: S,
    pub(super) retry_for: Duration,
}

impl<S> Resigning<S> {
    async fn repeat<T, F>(&self, direction: Direction, call: impl Fn() -> F) -> Result<T>
    where
        F: Future<Output = Result<T>>,
    {
        let mut retry = Retry::new(direction, self.retry_for);
        loop {
            let error = match call().await {
                Ok(value) => return Ok(value),
                Err(error) => error,
            };
            if retry.pause_after(describe("a request failed", &error)).await.is_err() {
                return Err(error);
            }
        }
    }
}

#[async_trait]
impl<S: ObjectStore + MultipartStore + Clone> ObjectStore for Resigning<S> {
    async fn put_opts(&self, path: &Path, payload: PutPayload, options: PutOptions) -> Result<PutResult> {
        self.repeat(Produce, || self.store.put_opts(path, payload.clone(), options.clone())).await
    }

    async fn put_multipart_opts(&self, path: &Path, options: PutMultipartOptions) -> Result<Box<dyn MultipartUpload>> {
        let id = self.repeat(Produce, || self.store.create_multipart_opts(path, options.clone())).await?;
        let shared = Shared { client: self.clone(), path: path.clone(), id, parts: Mutex::default() };
        Ok(Box::new(Upload { shared: Arc::new(shared), parts_started: 0 }))
    }

    async fn get_opts(&self, path: &Path, options: GetOptions) -> Result<GetResult> {
        self.repeat(Consume, || self.store.get_opts(path, options.clone())).await
    }

    /// A stream cannot be read twice, so the callers repeat a delete.
    fn delete_stream(&self, paths: BoxStream<'static, Result<Path>>) -> BoxStream<'static, Result<Path>> {
        self.store.delete_stream(paths)
    }

    /// Cleanup lists by pages instead, and those are repeated.
    fn list(&self, prefix: Option<&Path>) -> BoxStream<'static, Result<ObjectMeta>> {
        self.store.list(prefix)
    }

    async fn list_with_delimiter(&self, prefix: Option<&Path>) -> Result<ListResult> {
        self.repeat(Consume, || self.store.list_with_delimiter(prefix)).await
    }

    async fn copy_opts(&self, from: &Path, to: &Path, options: CopyOptions) -> Result<()> {
        self.repeat(Produce, || self.store.copy_opts(from, to, options.clone())).await
    }
}

#[async_trait]
impl<S: PaginatedListStore> PaginatedListStore for Resigning<S> {
    async fn list_paginated(&self, prefix: Option<&str>, options: PaginatedListOptions) -> Result<PaginatedListResult> {
        self.repeat(Consume, || self.store.list_paginated(prefix, options.clone())).await
    }
}

impl<S: fmt::Display> fmt::Display for Resigning<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.store.fmt(f)
    }
}

/// object_store's own upload forgets its parts at the first attempt to complete it.
#[derive(Debug)]
struct Upload<S> {
    shared: Arc<Shared<S>>,
    parts_started: usize,
}

#[derive(Debug)]
struct Shared<S> {
    client: Resigning<S>,
    path: Path,
    id: MultipartId,
    parts: Mutex<BTreeMap<usize, PartId>>,
}

#[async_trait]
impl<S: MultipartStore + fmt::Debug> MultipartUpload for Upload<S> {
    fn put_part(&mut self, payload: PutPayload) -> UploadPart {
        let (shared, index) = (self.shared.clone(), self.parts_started);
        self.parts_started += 1;
        async move {
            let Shared { client, path, id, parts } = &*shared;
            let part = client.repeat(Produce, || client.store.put_part(path, id, index, payload.clone())).await?;
            parts.lock().insert(index, part);
            Ok(())
        }
        .boxed()
    }

    async fn complete(&mut self) -> Result<PutResult> {
        let Shared { client, path, id, parts } = &*self.shared;
        let parts = Vec::from_iter(parts.lock().values().cloned());
        client.repeat(Produce, || client.store.complete_multipart(path, id, parts.clone())).await
    }

    async fn abort(&mut self) -> Result<()> {
        let Shared { client, path, id, .. } = &*self.shared;
        client.repeat(Produce, || client.store.abort_multipart(path, id)).await
    }
}
