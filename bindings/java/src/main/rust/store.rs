//! A store, and the threads that its transfers run on.

use std::sync::{Arc, LazyLock, Weak};
use std::time::Duration;

use kafka_claim_check::PayloadStore;
use kafka_claim_check::internal::prometheus::{self, PrometheusHandle};
use kafka_claim_check::internal::{Resolver, Uploader};
use parking_lot::Mutex;
use tokio::runtime::{Builder, Handle, Runtime};
use tokio_util::sync::CancellationToken;

use crate::{Result, closed};

pub(crate) static METRICS: LazyLock<PrometheusHandle> = LazyLock::new(prometheus::install);

/// A store's URL and its options, in the order that they are set.
#[derive(Clone, PartialEq, Eq)]
pub(crate) struct Settings {
    pub(crate) url: String,
    pub(crate) options: Vec<(String, String)>,
}

/// One Java object's use of a store.
pub(crate) struct Store {
    pub(crate) shared: Arc<Shared>,
    closed: CancellationToken,
}

/// Users with equal settings share their connections, downloads and budgets.
pub(crate) struct Shared {
    settings: Settings,
    pub(crate) payloads: PayloadStore,
    pub(crate) resolver: Resolver,
    pub(crate) uploader: Arc<Uploader>,
    /// Declared last, so that the runtime is dropped after the other fields.
    threads: Arc<Threads>,
}

/// All stores share one runtime, which shuts down when the last store is dropped.
struct Threads(Option<Runtime>);

impl Store {
    pub(crate) fn open(settings: Settings) -> Result<Self> {
        Ok(Self { shared: Shared::with(settings)?, closed: CancellationToken::new() })
    }

    /// Ends every wait of this user. The store itself is freed once its last operation is.
    pub(crate) fn close(&self) {
        self.closed.cancel();
    }

    pub(crate) fn runtime(&self) -> &Handle {
        self.shared.threads.handle()
    }

    /// Blocks the calling thread. Returns `None` on a timeout.
    pub(crate) fn wait<T>(&self, limit: Duration, work: impl Future<Output = T>) -> Result<Option<T>> {
        self.block_on(async { tokio::time::timeout(limit, work).await.ok() })
    }

    pub(crate) fn block_on<T>(&self, work: impl Future<Output = T>) -> Result<T> {
        self.runtime().block_on(self.closed.run_until_cancelled(work)).ok_or_else(closed)
    }
}

impl Shared {
    fn with(settings: Settings) -> Result<Arc<Self>> {
        static OPEN: Mutex<Vec<Weak<Shared>>> = Mutex::new(Vec::new());
        let mut open = OPEN.lock();
        open.retain(|store| store.strong_count() > 0);
        if let Some(equal) = open.iter().filter_map(Weak::upgrade).find(|store| store.settings == settings) {
            return Ok(equal);
        }
        let threads = Threads::shared()?;
        let _within = threads.handle().enter();
        let mut builder = PayloadStore::builder(&settings.url);
        for (name, value) in &settings.options {
            builder = builder.option(name, value);
        }
        let payloads = builder.build()?;
        let (resolver, uploader) = (Resolver::new(payloads.clone()), Arc::new(Uploader::new(payloads.clone())));
        let shared = Arc::new(Self { settings, payloads, resolver, uploader, threads: threads.clone() });
        open.push(Arc::downgrade(&shared));
        Ok(shared)
    }
}

impl Threads {
    fn shared() -> Result<Arc<Self>> {
        static SHARED: Mutex<Weak<Threads>> = Mutex::new(Weak::new());
        let mut shared = SHARED.lock();
        if let Some(threads) = shared.upgrade() {
            return Ok(threads);
        }
        let threads =
            Arc::new(Self(Some(Builder::new_multi_thread().thread_name("claim-check").enable_all().build()?)));
        threads.handle().spawn(prometheus::upkeep(METRICS.clone()));
        *shared = Arc::downgrade(&threads);
        Ok(threads)
    }

    fn handle(&self) -> &Handle {
        self.0.as_ref().expect("it is only taken on drop").handle()
    }
}

impl Drop for Threads {
    fn drop(&mut self) {
        // A read from a hung mount must not hold up `close`.
        if let Some(runtime) = self.0.take() {
            runtime.shutdown_timeout(Duration::from_secs(1));
        }
    }
}
