//! An HDFS client that fails over from a server that has stopped answering.
//!
//! hdfs-native fails over when a NameNode refuses the connection or is on standby, but waits forever on a frozen one.

use std::fmt;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures::future::{Either, select, select_ok};
use futures::stream::{self, BoxStream, FuturesUnordered};
use futures::{FutureExt, StreamExt, TryStreamExt};
use object_store::path::Path;
use object_store::{
    CopyOptions, GetOptions, GetResult, ListResult, MultipartUpload, ObjectMeta, ObjectStore, ObjectStoreExt,
    PutMultipartOptions, PutOptions, PutPayload, PutResult, Result,
};
use tokio::sync::{Mutex, watch};
use tokio::time::{sleep, timeout};
use url::Url;

use super::client::Client;

/// hdfs-native can only shuffle the NameNodes, not choose one. So a failover tries this many shuffled clients at once.
const CANDIDATES: usize = 8;

/// When a slow read is sent again, in server timeouts since it began.
const REPEATS_AFTER: [u32; 4] = [1, 2, 4, 8];

#[derive(Clone)]
pub(super) struct NameService(Arc<Inner>);

struct Inner {
    server: String,
    properties: Vec<(String, String)>,
    server_timeout: Duration,
    current: watch::Sender<Arc<Client>>,
    /// Held by the one slow request that probes the NameNode on behalf of all of them.
    checking: Mutex<()>,
}

impl NameService {
    pub(super) fn new(
        url: &Url,
        client: Arc<Client>,
        mut properties: Vec<(String, String)>,
        server_timeout: Duration,
    ) -> Self {
        properties.push((format!("dfs.client.failover.random.order.{}", url.authority()), "true".into()));
        let server = url[..url::Position::BeforePath].to_owned();
        let current = watch::Sender::new(client);
        Self(Arc::new(Inner { server, properties, server_timeout, current, checking: Mutex::default() }))
    }

    /// Runs a request, and restarts it whenever the client is replaced.
    async fn request<T, F>(&self, request: impl Fn(Arc<Client>) -> F) -> Result<T>
    where
        F: Future<Output = Result<T>>,
    {
        let mut current = self.0.current.subscribe();
        loop {
            let client = current.borrow_and_update().clone();
            let replaced = pin!(current.changed());
            let watching = pin!(self.replace_when_silent(client.clone()));
            if let Either::Left((answer, _)) = select(pin!(request(client)), select(replaced, watching)).await {
                return answer;
            }
        }
    }

    /// Runs a request that changes nothing, and sends it again while it is slow.
    ///
    /// A client can move to another NameNode by itself, and leave its earlier requests waiting on the frozen one.
    /// Such a client answers the probe, so it is not replaced.
    async fn read<T, F>(&self, request: impl Fn(Arc<Client>) -> F) -> Result<T>
    where
        F: Future<Output = Result<T>>,
    {
        let request = &request;
        self.request(|client| async move {
            let first = pin!(request(client.clone()));
            let repeats = FuturesUnordered::new();
            for timeouts in REPEATS_AFTER {
                repeats.push(sleep(self.0.server_timeout.saturating_mul(timeouts)).then(|()| request(client.clone())));
            }
            select(first, pin!(repeats).select_next_some()).await.factor_first().0
        })
        .await
    }

    /// Returns a client whose NameNode has just answered.
    async fn responsive(self) -> Result<Arc<Client>> {
        self.read(ping).await
    }

    async fn replace_when_silent(&self, client: Arc<Client>) {
        let Inner { server, properties, server_timeout, current, checking } = &*self.0;
        loop {
            sleep(*server_timeout).await;
            let Ok(_checking) = checking.try_lock() else { continue };
            if timeout(*server_timeout, ping(client.clone())).await.is_ok() {
                continue;
            }
            let candidates =
                (0..CANDIDATES).map(|_| async { ping(Client::connect(server, properties)?).await }.boxed());
            if let Ok(Ok((answered, _))) = timeout(*server_timeout, select_ok(candidates)).await {
                tracing::warn!(server, "a NameNode is silent, and another has taken its place");
                return drop(current.send_replace(answered));
            }
        }
    }
}

async fn ping(client: Arc<Client>) -> Result<Arc<Client>> {
    match client.head(&".claim-check-probe".into()).await {
        Ok(_) | Err(object_store::Error::NotFound { .. }) => Ok(client),
        Err(error) => Err(error),
    }
}

#[async_trait]
impl ObjectStore for NameService {
    async fn put_opts(&self, path: &Path, payload: PutPayload, options: PutOptions) -> Result<PutResult> {
        let payload = &payload;
        let options = &options;
        self.request(|client| async move { client.put_opts(path, payload.clone(), options.clone()).await }).await
    }

    async fn put_multipart_opts(&self, path: &Path, options: PutMultipartOptions) -> Result<Box<dyn MultipartUpload>> {
        let options = &options;
        self.request(|client| async move { client.put_multipart_opts(path, options.clone()).await }).await
    }

    async fn get_opts(&self, path: &Path, options: GetOptions) -> Result<GetResult> {
        let options = &options;
        self.read(|client| async move { client.get_opts(path, options.clone()).await }).await
    }

    fn delete_stream(&self, paths: BoxStream<'static, Result<Path>>) -> BoxStream<'static, Result<Path>> {
        let deleted = self.clone().responsive().map(|client| client.map(|client| client.delete_stream(paths)));
        stream::once(deleted).try_flatten().boxed()
    }

    fn list(&self, prefix: Option<&Path>) -> BoxStream<'static, Result<ObjectMeta>> {
        let prefix = prefix.cloned();
        let listed = self.clone().responsive().map(move |client| client.map(|client| client.list(prefix.as_ref())));
        stream::once(listed).try_flatten().boxed()
    }

    async fn list_with_delimiter(&self, prefix: Option<&Path>) -> Result<ListResult> {
        self.read(|client| async move { client.list_with_delimiter(prefix).await }).await
    }

    async fn copy_opts(&self, from: &Path, to: &Path, options: CopyOptions) -> Result<()> {
        self.clone().responsive().await?.copy_opts(from, to, options).await
    }
}

impl fmt::Display for NameService {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.server)
    }
}

/// Omits the properties, which can hold secrets.
impl fmt::Debug for NameService {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
