//! The builder of a [`PayloadStore`].

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use object_store::ObjectStore;
use tokio_util::task::TaskTracker;

use super::{Inner, Location, PayloadStore, StoreOptions, options};
use crate::backend::{self, Address, BackendOptions, Clients, Timeouts};
use crate::transfer::{self, Budget, MIN_PART_SIZE, TransferOptions};
use crate::{ChecksumAlgorithm, Error, Result};

/// Options for a [`PayloadStore`]. The defaults suit production.
///
/// ```
/// # use kafka_claim_check::PayloadStore;
/// // Producers mount the NAS at /mnt/nas. This machine has it elsewhere.
/// let store = PayloadStore::builder("/srv/share/payloads").known_as("/mnt/nas/payloads").build()?;
/// assert_eq!(store.base_url(), "file:///mnt/nas/payloads");
/// # Ok::<(), kafka_claim_check::Error>(())
/// ```
#[derive(Clone)]
#[must_use]
pub struct PayloadStoreBuilder {
    url: String,
    known_as: Option<String>,
    client: Option<Arc<dyn ObjectStore>>,
    backend: BackendOptions,
    also_read: Vec<PayloadStore>,
    /// The URLs of further stores to read, which take this one's options.
    pub(super) also_read_urls: Vec<String>,
    /// The error of the first option whose value could not be parsed.
    bad_option: Option<Error>,
    checksum: ChecksumAlgorithm,
    pub(super) compress: bool,
    pub(super) encrypt: bool,
    max_payload_size: usize,
    concurrency: Option<usize>,
    part_size: usize,
    parts_in_flight: usize,
    max_upload_age: Duration,
    resolve_unmarked: Option<bool>,
    check_in_threshold: Option<usize>,
    batch_memory_budget: usize,
}

impl PayloadStoreBuilder {
    pub(super) fn new(url: &str) -> Self {
        Self {
            url: url.to_owned(),
            known_as: None,
            client: None,
            backend: BackendOptions::default(),
            also_read: Vec::new(),
            also_read_urls: Vec::new(),
            bad_option: None,
            checksum: ChecksumAlgorithm::default(),
            compress: false,
            encrypt: false,
            max_payload_size: 256 << 20,
            concurrency: None,
            part_size: 8 << 20,
            parts_in_flight: 8,
            max_upload_age: Duration::from_secs(12 * 60 * 60),
            resolve_unmarked: None,
            check_in_threshold: None,
            batch_memory_budget: 128 << 20,
        }
    }

    /// Sets an option by its name, with its value as text.
    ///
    /// The name is that of another method here, as in `option("part_size", "16 MiB")`. Or it is one of object_store's
    /// options, such as `endpoint` or `region`, or a Hadoop property for HDFS. Those override the environment.
    ///
    /// [`build`](Self::build) fails for a bad value and, except for HDFS, for an unknown name.
    pub fn option(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        let (name, value) = (name.into(), value.into());
        match options::find(&name) {
            Some((name, set)) => set(self.clone(), &value).unwrap_or_else(|why| {
                self.bad_option.get_or_insert(Error::invalid(format!("bad store option `{name}`: {why}")));
                self
            }),
            None => {
                self.backend.named.push((name, value));
                self
            }
        }
    }

    /// Takes S3 credentials from a provider of your own, such as a secret manager.
    #[cfg(feature = "s3")]
    pub fn s3_credentials(mut self, provider: object_store::aws::AwsCredentialProvider) -> Self {
        self.backend.s3_credentials = Some(provider);
        self
    }

    /// Uses a ready-made client, as [`PayloadStore::new`] describes.
    pub fn object_store(mut self, client: Arc<dyn ObjectStore>) -> Self {
        self.client = Some(client);
        self
    }

    /// Sets the base URL that references carry, if this process reaches the objects at a different URL. Use it for a
    /// NAS that is mounted at another path, or for a replica bucket.
    pub fn known_as(mut self, base_url: impl Into<String>) -> Self {
        self.known_as = Some(base_url.into());
        self
    }

    /// Also resolves references under another store's base URLs, for example after a move to a new bucket. Nothing is
    /// written to the other store.
    pub fn also_read(mut self, other: PayloadStore) -> Self {
        self.also_read.push(other);
        self
    }

    /// Sets the checksum algorithm of new references. Default: BLAKE3.
    pub fn checksum(mut self, algorithm: ChecksumAlgorithm) -> Self {
        self.checksum = algorithm;
        self
    }

    /// Compresses new objects with zstd, unless samples of their first 2 MiB do not shrink. Default: off.
    #[cfg(feature = "zstd")]
    pub fn compress(mut self, compress: bool) -> Self {
        self.compress = compress;
        self
    }

    /// Encrypts each new object with its own key, which is stored only in its reference. Default: off.
    ///
    /// Inline payloads, keys, headers and [existing objects](crate::Payload::existing) are not encrypted.
    #[cfg(feature = "encryption")]
    pub fn encrypt(mut self, encrypt: bool) -> Self {
        self.encrypt = encrypt;
        self
    }

    /// Sets the size of the largest payload that is read into memory. Streaming has no such limit. Default: 256 MiB.
    pub fn max_payload_size(mut self, bytes: usize) -> Self {
        self.max_payload_size = bytes;
        self
    }

    /// Sets how many payloads a producer uploads, or a consumer downloads, at once, if its memory budget allows.
    ///
    /// Default: 16 for a filesystem, 128 for HDFS, and 32 for other stores.
    pub fn concurrency(mut self, payloads: usize) -> Self {
        self.concurrency = Some(payloads);
        self
    }

    /// Sets the size of the parts of a multipart upload and of the ranges of a download. Default: 8 MiB. Minimum: 5
    /// MiB.
    pub fn part_size(mut self, bytes: usize) -> Self {
        self.part_size = bytes;
        self
    }

    /// Sets how many parts or ranges of one object are transferred at once. Each takes `part_size` of memory. Default:
    /// 8.
    ///
    /// A download from S3, Azure or Google Cloud requests up to half as many ranges again, to hide the store's delay.
    /// Their responses wait in the kernel's socket buffers until they are read.
    pub fn parts_in_flight(mut self, parts: usize) -> Self {
        self.parts_in_flight = parts;
        self
    }

    /// Sets how long a transient failure is retried, counted from the last progress. Default: 30 s.
    pub fn retry_for(mut self, duration: Duration) -> Self {
        self.backend.retry_for = duration;
        self
    }

    /// Sets how long a download may receive nothing before it is retried. Default: 20 s.
    ///
    /// A request waits `stall_timeout` plus `retry_for` for its response. An upload's progress cannot be observed, so
    /// it gets another `stall_timeout` for each 8 MiB in flight. Raise it on a link slower than 400 KiB/s.
    pub fn stall_timeout(mut self, duration: Duration) -> Self {
        self.backend.stall_timeout = duration;
        self
    }

    /// Sets how long an upload may take. One that began longer ago fails and yields no reference. Default: 12 hours.
    ///
    /// Cleanup's [grace period](crate::cleanup::Gc::grace) must be longer.
    pub fn max_upload_age(mut self, age: Duration) -> Self {
        self.max_upload_age = age;
        self
    }

    /// Hedges slow requests: one that is late compared with the store's recent latencies is sent a second time, and the
    /// first response is used. Default: on.
    ///
    /// Each 25 responses earn one hedge, so hedging adds under 5% to the requests. It applies to S3, Azure and Google,
    /// but not to a ready-made client.
    pub fn hedge(mut self, hedge: bool) -> Self {
        self.backend.hedge = hedge;
        self
    }

    /// Chooses which values without the `claim-check` header are resolved.
    ///
    /// By default, those are the references that say `"type":"claim-check"`. `true` adds the older references that lack
    /// that field. With `false`, a value without the header is always data: set that if plain producers send values
    /// that you do not trust.
    pub fn resolve_unmarked(mut self, resolve: bool) -> Self {
        self.resolve_unmarked = Some(resolve);
        self
    }

    /// Sets the largest size of value and headers that [`check_in`](PayloadStore::check_in) leaves inline.
    ///
    /// Default: 990,000, which leaves room for a key within the default limits of Kafka and of its clients.
    pub fn check_in_threshold(mut self, bytes: usize) -> Self {
        self.check_in_threshold = Some(bytes);
        self
    }

    /// Sets the memory that all calls of [`check_in_all`](PayloadStore::check_in_all) and
    /// [`check_out_all`](PayloadStore::check_out_all) share for the payloads that they transfer ahead. Each call may
    /// hold one payload beyond it. Default: 128 MiB.
    pub fn batch_memory_budget(mut self, bytes: usize) -> Self {
        self.batch_memory_budget = bytes;
        self
    }

    /// Builds the store without contacting a server. Use [`PayloadStore::check`] to test the connection.
    ///
    /// # Errors
    ///
    /// [`InvalidInput`](crate::ErrorKind::InvalidInput) for a bad URL or option, and
    /// [`Unsupported`](crate::ErrorKind::Unsupported) for a URL that needs a Cargo feature.
    pub fn build(self) -> Result<PayloadStore> {
        if let Some(error) = self.bad_option {
            return Err(error);
        }
        if self.part_size < MIN_PART_SIZE {
            return Err(Error::invalid(format!("part_size is {} bytes, and S3 needs at least 5 MiB", self.part_size)));
        }
        if self.parts_in_flight == 0 || self.concurrency == Some(0) || self.backend.stall_timeout.is_zero() {
            return Err(Error::invalid("concurrency, parts_in_flight and stall_timeout must each be above zero"));
        }
        transfer::check_features(self.compress, self.encrypt)?;
        let mut others = self.also_read.clone();
        for url in &self.also_read_urls {
            others.push(self.for_url(url).build().map_err(|error| error.context("bad store option `also_read`"))?);
        }
        let found_at = if self.client.is_some() { Address::parse(&self.url) } else { backend::address(&self.url) }?;
        let base = self.known_as.as_deref().map_or(Ok(found_at.clone()), Address::parse)?;
        let clients: Clients = match self.client {
            Some(client) => self.backend.expect_none("a ready-made ObjectStore").map(|()| client.into())?,
            None => backend::connect(found_at.url(), &self.backend)?,
        };
        let Clients { objects: client, pages: paged_client, signer, revealed } = clients.guarding(&found_at);
        let default_concurrency = match found_at.url().scheme() {
            "file" => 16,
            "hdfs" => 128,
            _ => 32,
        };
        // The tracker is closed at once, so that `wait` returns whenever no task is running. It still accepts new
        // tasks.
        let aborts = TaskTracker::new();
        aborts.close();
        let transfers = Arc::new(TransferOptions {
            checksum: self.checksum,
            compress: self.compress,
            encrypt: self.encrypt,
            max_payload_size: self.max_payload_size,
            part_size: self.part_size,
            parts_in_flight: self.parts_in_flight,
            timeouts: Arc::new(Timeouts::new(self.backend.retry_for, self.backend.stall_timeout)),
            writes_to_disk: found_at.url().scheme() == "file",
            aborts,
        });
        let options = StoreOptions {
            concurrency: self.concurrency.unwrap_or(default_concurrency).min(u16::MAX.into()),
            max_upload_age: self.max_upload_age,
            resolve_unmarked: self.resolve_unmarked,
            check_in_threshold: self.check_in_threshold,
            batch_budget: Budget::new(self.batch_memory_budget),
        };
        let home = Location { base, found_at, client, paged_client, signer, revealed };
        let others = others.iter().flat_map(PayloadStore::locations).cloned().collect();
        Ok(PayloadStore(Arc::new(Inner { home, others, options, transfers, noted_days: Arc::default() })))
    }

    /// Returns a builder with these options for another store. The client's own options, such as the endpoint, carry
    /// over only to a store of the same kind.
    pub(crate) fn for_url(&self, url: &str) -> Self {
        let scheme = |url| backend::address(url).ok().map(|address| address.url().scheme().to_owned());
        let mut backend = self.backend.clone();
        if scheme(url) != scheme(&self.url) {
            backend.named.clear();
        }
        let (also_read, also_read_urls) = Default::default();
        Self { url: url.to_owned(), known_as: None, client: None, backend, also_read, also_read_urls, ..self.clone() }
    }
}

/// Omits the options, and the URL, which has not yet been checked for a password.
impl fmt::Debug for PayloadStoreBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PayloadStoreBuilder").finish_non_exhaustive()
    }
}
