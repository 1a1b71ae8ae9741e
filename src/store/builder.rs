//! The builder of a [`PayloadStore`].

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use object_store::ObjectStore;
use tokio_util::task::TaskTracker;

use super::address::Address;
use super::backend::Clients;
use super::parts::MIN_PART_SIZE;
use super::retry::Timeouts;
use super::{Inner, Location, PayloadStore, Settings, backend};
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
#[must_use]
pub struct PayloadStoreBuilder {
    url: String,
    known_as: Option<String>,
    client: Option<Arc<dyn ObjectStore>>,
    options: backend::Options,
    also_read: Vec<PayloadStore>,
    checksum: ChecksumAlgorithm,
    compress: bool,
    encrypt: bool,
    max_payload_size: usize,
    concurrency: Option<usize>,
    part_size: usize,
    parts_in_flight: usize,
    max_upload_age: Duration,
    resolve_unmarked: bool,
    check_in_threshold: usize,
    batch_memory_budget: usize,
}

impl PayloadStoreBuilder {
    pub(super) fn new(url: &str) -> Self {
        Self {
            url: url.to_owned(),
            known_as: None,
            client: None,
            options: backend::Options::default(),
            also_read: Vec::new(),
            checksum: ChecksumAlgorithm::default(),
            compress: false,
            encrypt: false,
            max_payload_size: 256 << 20,
            concurrency: None,
            part_size: 8 << 20,
            parts_in_flight: 8,
            max_upload_age: Duration::from_secs(12 * 60 * 60),
            resolve_unmarked: false,
            check_in_threshold: 990_000,
            batch_memory_budget: 128 << 20,
        }
    }

    /// Sets one of object_store's options, such as `endpoint` or `region`, or a Hadoop property for HDFS.
    ///
    /// It overrides the environment. Except for HDFS, an unknown name is an error.
    pub fn option(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.options.named.push((name.into(), value.into()));
        self
    }

    /// Takes S3 credentials from a provider of your own, such as a secret manager.
    #[cfg(feature = "s3")]
    pub fn s3_credentials(mut self, provider: object_store::aws::AwsCredentialProvider) -> Self {
        self.options.s3_credentials = Some(provider);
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
        self.options.retry_for = duration;
        self
    }

    /// Sets how long a download may receive nothing before it is retried. Default: 20 s.
    ///
    /// A request waits `stall_timeout` plus `retry_for` for its response. An upload's progress cannot be observed, so
    /// it gets another `stall_timeout` for each 8 MiB in flight. Raise it on a link slower than 400 KiB/s.
    pub fn stall_timeout(mut self, duration: Duration) -> Self {
        self.options.stall_timeout = duration;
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
    /// Hedging adds under 5% to the number of requests. It applies to S3, Azure and Google, but not to a ready-made
    /// client.
    pub fn hedge(mut self, hedge: bool) -> Self {
        self.options.hedge = hedge;
        self
    }

    /// Also resolves a value that has lost its header, if it [looks like a reference](crate::Reference::resembles).
    ///
    /// Such a value is an error, and is never returned as data, if it points outside the store or is in a newer format.
    /// Default: off.
    pub fn resolve_unmarked(mut self, resolve: bool) -> Self {
        self.resolve_unmarked = resolve;
        self
    }

    /// Sets the largest size of value and headers that [`check_in`](PayloadStore::check_in) leaves inline.
    ///
    /// Default: 990,000, which leaves room for a key within the default limits of Kafka and of its clients.
    pub fn check_in_threshold(mut self, bytes: usize) -> Self {
        self.check_in_threshold = bytes;
        self
    }

    /// Sets the memory that one call of [`check_in_all`](PayloadStore::check_in_all) or
    /// [`check_out_all`](PayloadStore::check_out_all) may use for the payloads that it transfers ahead. Default: 128
    /// MiB.
    pub fn batch_memory_budget(mut self, bytes: usize) -> Self {
        self.batch_memory_budget = bytes;
        self
    }

    /// Builds the store without contacting it. Use [`PayloadStore::check`] to test the connection.
    ///
    /// # Errors
    ///
    /// [`InvalidInput`](crate::ErrorKind::InvalidInput) for a bad URL or option, and
    /// [`Unsupported`](crate::ErrorKind::Unsupported) for a URL that needs a Cargo feature.
    pub fn build(self) -> Result<PayloadStore> {
        if self.part_size < MIN_PART_SIZE {
            return Err(Error::invalid(format!("part_size is {} bytes, and S3 needs at least 5 MiB", self.part_size)));
        }
        if self.parts_in_flight == 0 || self.concurrency == Some(0) || self.options.stall_timeout.is_zero() {
            return Err(Error::invalid("concurrency, parts_in_flight and stall_timeout must each be above zero"));
        }
        let found_at = if self.client.is_some() { Address::parse(&self.url) } else { backend::address(&self.url) }?;
        let base = self.known_as.as_deref().map_or(Ok(found_at.clone()), Address::parse)?;
        let Clients { objects: client, pages: paged_client, signer } = match self.client {
            Some(client) => self.options.expect_none("a ready-made ObjectStore").map(|()| client.into())?,
            None => backend::connect(found_at.url(), &self.options)?,
        };
        let default_concurrency = match found_at.url().scheme() {
            "file" => 16,
            "hdfs" => 128,
            _ => 32,
        };
        // The tracker is closed at once, so that `wait` returns whenever no task is running. It still accepts new
        // tasks.
        let aborts = TaskTracker::new();
        aborts.close();
        let settings = Arc::new(Settings {
            checksum: self.checksum,
            compress: self.compress,
            encrypt: self.encrypt,
            max_payload_size: self.max_payload_size,
            concurrency: self.concurrency.unwrap_or(default_concurrency).min(u16::MAX.into()),
            part_size: self.part_size,
            parts_in_flight: self.parts_in_flight,
            timeouts: Arc::new(Timeouts::new(self.options.retry_for, self.options.stall_timeout)),
            max_upload_age: self.max_upload_age,
            resolve_unmarked: self.resolve_unmarked,
            check_in_threshold: self.check_in_threshold,
            batch_memory_budget: self.batch_memory_budget,
            writes_to_disk: found_at.url().scheme() == "file",
            aborts,
        });
        let others = self.also_read.iter().flat_map(PayloadStore::locations).cloned().collect();
        Ok(PayloadStore(Arc::new(Inner {
            home: Location { base, found_at, client, paged_client, signer },
            others,
            settings,
        })))
    }
}

/// Omits the options, and the URL, which has not yet been checked for a password.
impl fmt::Debug for PayloadStoreBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PayloadStoreBuilder").finish_non_exhaustive()
    }
}
