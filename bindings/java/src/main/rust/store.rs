//! A store, and the threads that its transfers run on.

use std::sync::{Arc, Weak};
use std::time::Duration;

use kafka_claim_check::{PayloadStore, PayloadStoreBuilder};
use parking_lot::Mutex;
use tokio::runtime::{Builder, Handle, Runtime};
use tokio_util::sync::CancellationToken;

use crate::{Failure, Result, closed, invalid};

/// Pairs of a property's full name and its value, starting with the store's URL. Java has checked their types.
pub(crate) type Settings = Vec<(String, String)>;

pub(crate) struct Store {
    pub(crate) payloads: PayloadStore,
    closed: CancellationToken,
    threads: Arc<Threads>,
}

/// All stores share one runtime, which shuts down when the last store is dropped.
struct Threads(Option<Runtime>);

impl Store {
    pub(crate) fn open(settings: &Settings) -> Result<Self> {
        let threads = Threads::shared()?;
        let _within = threads.handle().enter();
        let (url, rest) = settings.split_first().ok_or_else(|| invalid("there is no URL"))?;
        let options = || rest.iter().filter_map(|(name, value)| Some((name.strip_prefix(OPTION)?, value)));
        let connect =
            |url: &str| options().fold(PayloadStore::builder(url), |it, (name, value)| it.option(name, value));
        let set = |builder: PayloadStoreBuilder, (name, value): &(String, String)| {
            let number = || value.parse::<usize>().map_err(|error| invalid(format!("{name}: {error}")));
            Ok::<_, Failure>(match name.trim_start_matches("claim.check.") {
                "threshold" => builder.check_in_threshold(number()?),
                "max.payload.size" => builder.max_payload_size(number()?),
                "compress" => builder.compress(value == "true"),
                "encrypt" => builder.encrypt(value == "true"),
                "resolve.unmarked" => builder.resolve_unmarked(value == "true"),
                "known.as" => builder.known_as(value),
                "also.read" => {
                    // The options apply only to stores with the same URL scheme.
                    let is_alike = value.split(':').next() == url.1.split(':').next();
                    let other = if is_alike { connect(value) } else { PayloadStore::builder(value) };
                    builder.also_read(other.build().map_err(|error| invalid(format!("{name}: {error}")))?)
                }
                _ => builder,
            })
        };
        let payloads = rest.iter().try_fold(connect(&url.1), set)?.build();
        let named = format!("{}, claim.check.known.as or {OPTION}*", url.0);
        let payloads = payloads.map_err(|error| invalid(format!("{named}: {error}")))?;
        Ok(Self { payloads, closed: CancellationToken::new(), threads: threads.clone() })
    }

    /// Ends every wait. The store itself is freed once its last operation is.
    pub(crate) fn close(&self) {
        self.closed.cancel();
    }

    pub(crate) fn runtime(&self) -> &Handle {
        self.threads.handle()
    }

    /// Blocks the calling thread. Returns `None` on a timeout.
    pub(crate) fn wait<T>(&self, limit: Duration, work: impl Future<Output = T>) -> Result<Option<T>> {
        let work = self.closed.run_until_cancelled(async { tokio::time::timeout(limit, work).await.ok() });
        self.runtime().block_on(work).ok_or_else(closed)
    }
}

const OPTION: &str = "claim.check.store.option.";

impl Threads {
    fn shared() -> Result<Arc<Self>> {
        static SHARED: Mutex<Weak<Threads>> = Mutex::new(Weak::new());
        let mut shared = SHARED.lock();
        if let Some(threads) = shared.upgrade() {
            return Ok(threads);
        }
        let threads =
            Arc::new(Self(Some(Builder::new_multi_thread().thread_name("claim-check").enable_all().build()?)));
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
        self.0.take().into_iter().for_each(|runtime| runtime.shutdown_timeout(Duration::from_secs(1)));
    }
}
