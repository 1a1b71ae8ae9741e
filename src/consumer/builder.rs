//! The consumer's builder.

use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use rdkafka::ClientConfig;
use rdkafka::consumer::{Consumer, ConsumerContext, DefaultConsumerContext, StreamConsumer};
use tokio::runtime::Handle;

use super::buffer::Buffer;
use super::buffer::prefetch::Limits;
use super::client::driver::Driver;
use super::client::lookup::Lookups;
use super::client::pending::Claims;
use super::client::shared::{DoneWhen, Shared, State};
use super::{ClaimCheckConsumer, LazyConsumer};
use crate::claim::budget::{self, Budget};
use crate::claim::{Format, Native};
use crate::kafka::context::SharedContext;
use crate::kafka::{config, properties};
use crate::{Error, PayloadStore, Result};

const AUTO_STORE: &str = "enable.auto.offset.store";

/// One partition may use half of this, which is enough to find the next references among small records.
const MAX_RECORDS_AHEAD: usize = 20_000;

/// Options for a [`ClaimCheckConsumer`]. The defaults suit production.
///
/// ```no_run
/// # use kafka_claim_check::{ClaimCheckConsumer, PayloadStore, rdkafka::ClientConfig};
/// # async fn example(config: ClientConfig, store: PayloadStore) -> kafka_claim_check::Result<()> {
/// let consumer = ClaimCheckConsumer::builder(&config, store).memory_budget(512 << 20).build()?;
/// # Ok(()) }
/// ```
#[must_use]
pub struct ConsumerBuilder<C: ConsumerContext + 'static = DefaultConsumerContext> {
    source: Source<C>,
    store: PayloadStore,
    memory_budget: usize,
    manage_offsets: bool,
    accept_auto_store: bool,
    format: Box<dyn Format>,
}

pub(super) enum Source<C: ConsumerContext + 'static> {
    Config(ClientConfig, C),
    Existing(StreamConsumer<C>),
}

impl<C: ConsumerContext + 'static> ConsumerBuilder<C> {
    pub(super) fn new(source: Source<C>, store: PayloadStore) -> Self {
        Self {
            source,
            store,
            memory_budget: budget::CONSUMER,
            manage_offsets: false,
            accept_auto_store: false,
            format: Box::new(Native),
        }
    }

    /// Sets the memory for records that are read ahead and their downloads. The default is 128 MiB, twice librdkafka's
    /// own queue.
    ///
    /// A payload larger than the budget is still downloaded, while other records use at most an eighth of the budget.
    /// Each partition may hold one record beyond the budget. A lazy consumer spends the budget on byte ranges that its
    /// readers fetch ahead, and each reader may hold one range beyond it.
    pub fn memory_budget(mut self, bytes: usize) -> Self {
        self.memory_budget = bytes;
        self
    }

    /// Marks records done as if `enable.auto.offset.store` were `true`, on a client that has it `false`.
    ///
    /// This is how an existing consumer gets the default behaviour of [`from_config`](ClaimCheckConsumer::from_config).
    pub fn manage_offsets(mut self, manage: bool) -> Self {
        self.manage_offsets = manage;
        self
    }

    /// Accepts an existing consumer that stores offsets by itself. Nothing is then read ahead.
    ///
    /// You then get only that client's own guarantee: a record may be committed before its payload has been downloaded.
    pub fn accept_auto_store(mut self, accept: bool) -> Self {
        self.accept_auto_store = accept;
        self
    }

    /// Reads the records of bakdata's Java serde, as well as this crate's own references.
    #[cfg(feature = "bakdata")]
    pub fn bakdata(mut self, format: crate::Bakdata) -> Self {
        self.format = Box::new(format);
        self
    }

    /// Builds a consumer that returns each record with its payload in memory.
    ///
    /// # Errors
    ///
    /// [`InvalidInput`](crate::ErrorKind::InvalidInput) for a bad client property, a missing `group.id`,
    /// an existing consumer that stores offsets by itself, or a call from outside a tokio runtime.
    pub fn build(self) -> Result<ClaimCheckConsumer<C>> {
        self.assemble(false)
    }

    /// Builds a consumer that downloads a payload only when it is read, and so handles payloads of any size.
    ///
    /// # Errors
    ///
    /// [`InvalidInput`](crate::ErrorKind::InvalidInput), as for [`build`](Self::build). A consumer that stores offsets
    /// by itself is refused even with [`accept_auto_store`](Self::accept_auto_store).
    pub fn build_lazy(self) -> Result<LazyConsumer<C>> {
        self.accept_auto_store(false).assemble(true)
    }

    fn assemble<M>(self, lazy: bool) -> Result<ClaimCheckConsumer<C, M>> {
        let runtime =
            Handle::try_current().map_err(|_| Error::invalid("a consumer must be made inside a tokio runtime"))?;
        let (client, properties, took_over) = self.source.open()?;
        let group = config::read(client.client(), c"group.id").unwrap_or_default();
        if group.is_empty() {
            return Err(Error::invalid("librdkafka needs a `group.id`, even to assign partitions by hand"));
        }
        let auto_store: bool = config::effective(client.client(), c"enable.auto.offset.store")?;
        let done_when = match (auto_store, took_over || self.manage_offsets) {
            (true, _) if self.accept_auto_store => DoneWhen::Polled,
            (true, _) => return Err(auto_store_is_on()),
            (false, false) => DoneWhen::Acknowledged,
            (false, true) if config::effective(client.client(), c"enable.auto.commit")? => DoneWhen::Dropped,
            (false, true) => DoneWhen::HandedOver,
        };
        let max_poll_interval = Duration::from_millis(config::effective(client.client(), c"max.poll.interval.ms")?);

        let for_reads = if lazy { Budget::largest_charge(self.memory_budget) } else { 0 };
        let limits = Limits {
            bytes: self.memory_budget - for_reads,
            items: if done_when == DoneWhen::Polled { 1 } else { MAX_RECORDS_AHEAD },
            concurrency: self.store.options().concurrency,
        };
        let buffer = Buffer::new(limits, Duration::from_secs(1).min(max_poll_interval / 4));
        let claims = Claims {
            format: self.format,
            size_guess: budget::for_unknown_size(limits.bytes, limits.concurrency),
            store: self.store,
            lazy: lazy.then(|| Budget::new(for_reads)),
        };
        let context = client.context().clone();
        let client = Arc::new(client);
        let shared = Arc::new(Shared {
            state: Mutex::new(State::new(client.clone(), buffer, done_when)?),
            driver: Driver::new(client.clone()),
            claims,
            lookups: Lookups::new(properties, SharedContext::sharing(context.clone())),
            done_when,
            runtime,
            committing: Default::default(),
            expired: Default::default(),
            erased: Default::default(),
            is_transactional: Default::default(),
        });
        shared.follow_assignment(&client);
        #[cfg(feature = "metrics")]
        shared.runtime.spawn(super::client::gauges::report(Arc::downgrade(&shared), group));
        Ok(ClaimCheckConsumer { shared, context, message: PhantomData })
    }
}

impl<C: ConsumerContext + 'static> Source<C> {
    /// Returns the client, its properties, and whether `enable.auto.offset.store` was turned off so that the wrapper
    /// stores offsets instead.
    fn open(self) -> Result<(StreamConsumer<C>, ClientConfig, bool)> {
        match self {
            Self::Existing(client) => config::of_connection(client.client()).map(|config| (client, config, false)),
            Self::Config(mut config, context) => {
                // librdkafka accepts several spellings of `true`, so let it parse the value.
                let auto_store =
                    properties::parse(&config)?.get(AUTO_STORE).map_err(config::rejected)?.starts_with("true");
                let client = config.set(AUTO_STORE, "false").create_with_context(context).map_err(config::rejected)?;
                Ok((client, config, auto_store))
            }
        }
    }
}

/// Omits the client's properties, because they can hold passwords.
impl<C: ConsumerContext + 'static> fmt::Debug for ConsumerBuilder<C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ConsumerBuilder").field("store", &self.store).finish_non_exhaustive()
    }
}

fn auto_store_is_on() -> Error {
    Error::invalid(
        "this consumer stores offsets as it fetches, so records read ahead could be committed and lost. \
         Use `ClaimCheckConsumer::from_config(&config, store)`; or create it with \
         `.set(\"enable.auto.offset.store\", \"false\")` and call `ack()` on each message; or give up read-ahead \
         with `ClaimCheckConsumer::builder_from_consumer(consumer, store).accept_auto_store(true).build()`",
    )
}
