//! [`PayloadStore`]: its base URLs and options, and what it keeps beside the payloads.

mod builder;
mod check;
mod erasure;
mod link;
pub(crate) mod note_schedule;
mod notes;
pub(crate) mod options;

use std::sync::Arc;
use std::time::Duration;
use std::{fmt, iter};

use bytes::Bytes;
use object_store::list::PaginatedListStore;
use object_store::memory::InMemory;
use object_store::path::Path;
use object_store::{ObjectStore, ObjectStoreExt};
use url::Url;

pub use builder::PayloadStoreBuilder;
use notes::NotedDays;
pub(crate) use notes::{TopicIdentity, Writer};

use crate::backend::{Address, Revealed, Signer, Timeouts};
use crate::transfer::{Budget, Download, Object, Opened, TransferOptions, Upload, UploadProgress, describe_existing};
use crate::wire::names::{ObjectId, is_collectable};
use crate::wire::{Encoding, Hasher};
use crate::{Error, ErrorKind, Payload, PayloadReader, Reference, Result};

const AGE_KEY_LEN: usize = 74;

/// The object store that holds large payloads. Clones are cheap, and share one client.
///
/// The producer and the consumer call it for you. With any other Kafka client, call [`check_in`](Self::check_in) before
/// sending and [`check_out`](Self::check_out) after receiving.
///
/// ```
/// use kafka_claim_check::PayloadStore;
///
/// # #[tokio::main] async fn main() -> kafka_claim_check::Result<()> {
/// // In production: PayloadStore::from_url("s3://bucket/prefix")?
/// let store = PayloadStore::in_memory();
/// let reference = store.offload("videos", b"a large payload".to_vec()).await?;
/// assert_eq!(store.fetch(&reference).await?, "a large payload");
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct PayloadStore(Arc<Inner>);

#[derive(Clone)]
struct Inner {
    /// The location that new objects are written to.
    home: Location,
    others: Vec<Location>,
    options: StoreOptions,
    transfers: Arc<TransferOptions>,
    noted_days: Arc<NotedDays>,
}

#[derive(Clone)]
pub(crate) struct Location {
    /// The base URL that references carry.
    pub(crate) base: Address,
    /// The base URL at which this process reaches the objects.
    pub(crate) found_at: Address,
    pub(crate) client: Arc<dyn ObjectStore>,
    /// The same client, if it can list a page at a time.
    pub(crate) paged_client: Option<Arc<dyn PaginatedListStore>>,
    signer: Option<Signer>,
    pub(crate) revealed: Arc<Revealed>,
}

/// The options for whole records. [`PayloadStoreBuilder`] explains them.
#[derive(Clone)]
pub(crate) struct StoreOptions {
    pub(crate) concurrency: usize,
    pub(crate) max_upload_age: Duration,
    /// `None` unless the user has set it.
    pub(crate) resolve_unmarked: Option<bool>,
    pub(crate) check_in_threshold: Option<usize>,
    /// The one budget of all batch calls.
    pub(crate) batch_budget: Budget,
}

impl PayloadStore {
    /// Creates a store at `s3://bucket/prefix`, `hdfs://host:port/dir`, `az://container/prefix`, `gs://bucket/prefix`,
    /// `file:///dir` or a plain path.
    ///
    /// Cloud settings come from the `AWS_*`, `AZURE_*` or `GOOGLE_*` environment variables.
    ///
    /// # Errors
    ///
    /// [`InvalidInput`](ErrorKind::InvalidInput) for a bad URL or setting, and [`Unsupported`](ErrorKind::Unsupported)
    /// for a URL whose Cargo feature is off.
    pub fn from_url(url: impl AsRef<str>) -> Result<Self> {
        Self::builder(url).build()
    }

    /// Returns a builder, for a store with options. It takes the same URLs as [`from_url`](Self::from_url).
    pub fn builder(url: impl AsRef<str>) -> PayloadStoreBuilder {
        PayloadStoreBuilder::new(url.as_ref())
    }

    /// Creates a store on a ready-made [`ObjectStore`] client. The client's root must be the root of `base_url`'s
    /// bucket or filesystem.
    ///
    /// With `s3://bucket/prefix`, objects go under `prefix/` in the client. For a client that adds a
    /// prefix itself, write `builder("s3://bucket").object_store(client).known_as("s3://bucket/prefix")`.
    /// Durability is the client's job: give a `LocalFileSystem` `with_fsync(true)`.
    ///
    /// # Errors
    ///
    /// [`InvalidInput`](ErrorKind::InvalidInput) for a bad URL.
    pub fn new(client: Arc<dyn ObjectStore>, base_url: impl AsRef<str>) -> Result<Self> {
        Self::builder(base_url).object_store(client).build()
    }

    /// Creates an empty store in memory, for tests. Only its clones see its objects.
    #[allow(clippy::missing_panics_doc, reason = "the URL is a valid constant")]
    pub fn in_memory() -> Self {
        Self::new(Arc::new(InMemory::new()), "memory://store").expect("the URL is valid")
    }

    /// Returns the base URL that new references carry.
    pub fn base_url(&self) -> &str {
        self.home().base.url().as_str()
    }

    /// Stores one payload, whatever its size, in a topic's folder. It is durable when this returns.
    ///
    /// Send [`Reference::to_json`] as the record's value, with the header [`Reference::HEADER`]. Do so soon: once its
    /// grace period has passed, cleanup deletes an object that no record refers to.
    ///
    /// # Errors
    ///
    /// - [`Denied`](ErrorKind::Denied) or [`Unavailable`](ErrorKind::Unavailable) if the store fails. `Unavailable`
    ///   also if the upload takes longer than [`max_upload_age`](PayloadStoreBuilder::max_upload_age).
    /// - [`InvalidInput`](ErrorKind::InvalidInput) for an illegal topic name or a missing bucket.
    /// - [`Io`](ErrorKind::Io) if the payload's file or reader fails.
    /// - [`TooLarge`](ErrorKind::TooLarge) if the payload does not fit in 10,000 parts.
    /// - [`OutsideStore`](ErrorKind::OutsideStore), [`Missing`](ErrorKind::Missing) or `InvalidInput` for an [existing
    ///   object](Payload::existing) that cannot be used.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future aborts the upload. At worst, a finished object is left for cleanup to delete.
    pub async fn offload<'a>(&self, topic: &str, payload: impl Into<Payload<'a>>) -> Result<Reference> {
        let id = ObjectId::new();
        let path = id.path(topic)?;
        let reference = self.upload(&path, id, payload.into()).await?;
        // An existing object, or one that is forwarded, is not in this folder.
        if reference.uri == self.object(&path).uri {
            self.note_unknown_writer(topic, id.day()).await?;
        }
        Ok(reference)
    }

    /// Reads a payload into memory, and verifies it.
    ///
    /// # Errors
    ///
    /// - [`OutsideStore`](ErrorKind::OutsideStore) or [`Unsupported`](ErrorKind::Unsupported), as for
    ///   [`open`](Self::open).
    /// - [`TooLarge`](ErrorKind::TooLarge) if the payload is over `max_payload_size`. No request is made then.
    /// - [`Missing`](ErrorKind::Missing), [`Erased`](ErrorKind::Erased), [`Corrupt`](ErrorKind::Corrupt),
    ///   [`Denied`](ErrorKind::Denied) or [`Unavailable`](ErrorKind::Unavailable) if the download fails.
    pub async fn fetch(&self, reference: &Reference) -> Result<Bytes> {
        Ok(self.download(reference.clone())?.to_vec().await?.into())
    }

    /// Streams a payload of any size. The download starts at the first read.
    ///
    /// # Errors
    ///
    /// [`OutsideStore`](ErrorKind::OutsideStore) if the reference is not under one of the store's base URLs, and
    /// [`Unsupported`](ErrorKind::Unsupported) for an encoding whose Cargo feature is off.
    pub fn open(&self, reference: &Reference) -> Result<PayloadReader> {
        Ok(PayloadReader::new(
            self.download(reference.clone())?.chunks(Budget::unlimited()),
            Some(reference.size),
            None,
        ))
    }
}

impl PayloadStore {
    pub(crate) fn options(&self) -> &StoreOptions {
        &self.0.options
    }

    pub(crate) fn transfers(&self) -> &TransferOptions {
        &self.0.transfers
    }

    pub(crate) fn timeouts(&self) -> &Timeouts {
        &self.0.transfers.timeouts
    }

    /// Prepares the download of a reference that may be untrusted.
    pub(crate) fn download(&self, reference: Reference) -> Result<Download> {
        Download::new(self.locate(&reference.uri)?, reference)
    }

    pub(crate) fn home(&self) -> &Location {
        &self.0.home
    }

    pub(crate) async fn upload(&self, path: &Path, id: ObjectId, payload: Payload<'_>) -> Result<Reference> {
        let (mut stream, progress) = match payload.open().await? {
            (Opened::Existing(url), progress) => return self.refer_to(&url, Budget::unlimited(), progress).await,
            (Opened::Reference(reference), _) => return Ok(reference),
            (Opened::Stream(stream), progress) => (stream, progress),
        };
        let mut upload = Upload::new(self.object(path), id, stream.len, Budget::unlimited(), progress)?;
        let require_fresh = || {
            id.require_fresh(self.options().max_upload_age).map_err(|error| error.context("cannot offload the payload"))
        };
        while !stream.ended() {
            upload = upload.write(stream.next().await?).await?;
            require_fresh()?;
        }
        let reference = upload.finish().await?;
        require_fresh().map(|()| reference)
    }

    /// Returns the object at a path below the base URL that this store writes to.
    pub(crate) fn object(&self, relative: &Path) -> Object {
        self.object_at(self.home(), relative)
    }

    /// Returns the most bytes that a new reference and its header add to a record.
    pub(crate) fn reference_len(&self, topic: &str, size: u64) -> Result<usize> {
        let TransferOptions { checksum, compress, encrypt, .. } = *self.transfers();
        let reference = Reference {
            uri: self.object(&ObjectId::new().path(topic)?).uri,
            size,
            checksum: Hasher::new(checksum).checksum(),
            encoding: Encoding { zstd: compress, age_key: encrypt.then(|| "?".repeat(AGE_KEY_LEN)) },
            stored_size: u64::MAX,
        };
        Ok(reference.record_len())
    }

    /// Returns the object that an untrusted URL names. Only the configured clients are ever used.
    pub(crate) fn locate(&self, uri: &Url) -> Result<Object> {
        let (location, relative) = self.split(uri)?;
        Ok(self.object_at(location, &relative))
    }

    /// Returns the first name below the base in a reference's URL. For an offloaded payload, that is its topic.
    #[cfg(feature = "_gateway")]
    pub(crate) fn folder_of(&self, reference: &Reference) -> Result<String> {
        let (_, relative) = self.split(&reference.uri)?;
        Ok(relative.parts().next().unwrap_or_default().as_ref().to_owned())
    }

    /// Returns whether the store of a reference gives a proper answer about an ordinary name, which no object has.
    pub(crate) async fn answers_beside(&self, reference: &Reference) -> bool {
        let Ok((location, _)) = self.split(&reference.uri) else { return false };
        let absent = self.object_at(location, &Path::from(ObjectId::new().to_string()));
        let answer = self.timeouts().response("cannot read", absent.client.get(&absent.path)).await;
        // S3 denies a missing object to a role that may not list the bucket.
        answer.is_err_and(|error| matches!(error.kind(), ErrorKind::Missing | ErrorKind::Denied))
    }

    /// Builds a reference to an object that someone else stored.
    pub(crate) async fn refer_to(&self, url: &str, budget: Budget, mut progress: UploadProgress) -> Result<Reference> {
        let address = Address::parse(url)?;
        let (location, relative) = self.split(address.url())?;
        if is_collectable(address.path()) {
            let why = "cleanup deletes it with its record. Forward that record's reference instead";
            return Err(Error::invalid(format!("{address} is an offloaded payload, and {why}")));
        }
        describe_existing(self.object_at(location, &relative), budget, |bytes| progress.advance(bytes)).await
    }

    /// Returns a copy of this store that also applies these encodings.
    pub(crate) fn also_encoding(&self, zstd: bool, age: bool) -> Self {
        let mut transfers = self.transfers().clone();
        transfers.compress |= zstd;
        transfers.encrypt |= age;
        Self(Arc::new(Inner { transfers: Arc::new(transfers), ..Inner::clone(&self.0) }))
    }

    fn locations(&self) -> impl Iterator<Item = &Location> {
        iter::once(&self.0.home).chain(&self.0.others)
    }

    /// Returns the location with the longest base URL above `uri`, and the path below it.
    fn split(&self, uri: &Url) -> Result<(&Location, Path)> {
        let matches = self.locations().filter_map(|location| Some((location, location.base.relative(uri)?)));
        matches.min_by_key(|(_, relative)| relative.as_ref().len()).ok_or_else(|| {
            let advice = "if it is to be trusted, add its base with `also_read` or `known_as`";
            Error::new(ErrorKind::OutsideStore, format!("{uri} is not under {:?}: {advice}", self.base_urls()))
        })
    }

    fn object_at(&self, location: &Location, relative: &Path) -> Object {
        Object {
            uri: location.base.join(relative).url().clone(),
            path: location.found_at.join(relative).path().clone(),
            client: location.client.clone(),
            options: self.0.transfers.clone(),
            // Only the HTTP clients that this crate builds list in pages.
            streams_bodies: location.paged_client.is_some(),
        }
    }

    fn base_urls(&self) -> Vec<&str> {
        self.locations().map(|location| location.base.url().as_str()).collect()
    }
}

/// Omits the clients, whose own `Debug` output can show credentials.
impl fmt::Debug for PayloadStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("PayloadStore").field(&self.base_urls()).finish()
    }
}
