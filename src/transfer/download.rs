//! Downloads the payload that a reference names, and verifies it.

use std::mem;
use std::time::Instant;

use futures::{FutureExt, StreamExt, TryStreamExt, stream};
use tracing::Instrument;

use super::budget::Budget;
use super::chunk::Chunk;
use super::encoding;
use super::object::{Chunks, Object, corrupt};
use crate::telemetry::{self, Direction};
use crate::wire::{Encoding, Hasher};
use crate::{Error, ErrorKind, Reference, Result, task};

/// A reference that this process can resolve: it is under a configured base URL, and the Cargo features for its
/// encodings are enabled.
#[derive(Clone)]
pub(crate) struct Download {
    object: Object,
    pub(crate) reference: Reference,
}

impl Download {
    pub(crate) fn new(object: Object, reference: Reference) -> Result<Self> {
        encoding::check_features(reference.encoding.zstd, reference.encoding.age_key.is_some())?;
        Ok(Self { object, reference })
    }

    /// Returns the peak memory use of [`Self::to_vec`].
    pub(crate) fn memory(&self) -> Result<usize> {
        let reference = &self.reference;
        let size = self.object.fit_in_memory(reference.size)?;
        Ok(self.object.options.download_memory(size, reference.stored_size, !reference.encoding.is_plain()))
    }

    pub(crate) async fn to_vec(&self) -> Result<Vec<u8>> {
        self.memory()?;
        collect(self.chunks(Budget::unlimited()), self.reference.size as usize).await
    }

    /// Streams the payload. The last chunk is yielded only after the whole payload has been verified.
    pub(crate) fn chunks(&self, budget: Budget) -> Chunks {
        let reference = self.reference.clone();
        let span = tracing::debug_span!("resolve", uri = reference.uri(), size = reference.size);
        let stored = self.object.clone().chunks(reference.stored_size, budget);
        let hasher = Some(Hasher::new(reference.checksum.algorithm));
        let verifier = Verifier {
            chunks: encoding::decode(stored, &reference),
            reference,
            hasher,
            seen: 0,
            started: Instant::now(),
        };
        let verified = stream::try_unfold(verifier, move |mut verifier| {
            async move { Ok(verifier.next().await?.map(|chunk| (chunk, verifier))) }.instrument(span.clone())
        });
        let object = self.object.clone();
        verified.or_else(move |error| object.clone().unless_erased(error).map(Err)).boxed()
    }
}

/// Collects about `size` bytes into one buffer. A payload that arrives as one chunk is not copied.
pub(crate) async fn collect(mut chunks: Chunks, size: usize) -> Result<Vec<u8>> {
    let mut whole = Vec::new();
    while let Some(mut chunk) = chunks.try_next().await? {
        if whole.is_empty() && chunk.len() >= size {
            whole = mem::take(&mut *chunk);
            continue;
        }
        let no_memory =
            |_| Error::new(ErrorKind::TooLarge, format!("there is no memory for a payload of {size} bytes"));
        whole.try_reserve_exact(size.saturating_sub(whole.len())).map_err(no_memory)?;
        whole = task::blocking(move || {
            whole.extend_from_slice(&chunk);
            whole
        })
        .await?;
    }
    Ok(whole)
}

/// Reads an existing object once, to compute the size and checksum for its reference.
pub(crate) async fn describe_existing(
    object: Object,
    budget: Budget,
    mut progress: impl FnMut(u64),
) -> Result<Reference> {
    let size = object.size().await?;
    let uri = object.uri.clone();
    let mut hasher = Hasher::new(object.options.checksum);
    let mut chunks = object.chunks(size, budget);
    while let Some(chunk) = chunks.try_next().await? {
        let len = chunk.len() as u64;
        (hasher, _) = hash(hasher, chunk).await?;
        progress(len);
    }
    Ok(Reference { uri, size, checksum: hasher.checksum(), encoding: Encoding::default(), stored_size: size })
}

struct Verifier {
    chunks: Chunks,
    reference: Reference,
    /// `None` once the payload has been verified.
    hasher: Option<Hasher>,
    seen: u64,
    started: Instant,
}

impl Verifier {
    async fn next(&mut self) -> Result<Option<Chunk>> {
        let Some(hasher) = self.hasher.take() else { return Ok(None) };
        let Reference { uri, size, checksum, .. } = &self.reference;

        let chunk = self.chunks.try_next().await?.unwrap_or_default();
        self.seen += chunk.len() as u64;
        let (hasher, chunk) = hash(hasher, chunk).await?;
        if self.seen < *size && !chunk.is_empty() {
            self.hasher = Some(hasher);
            return Ok(Some(chunk));
        }

        if self.seen != *size || self.chunks.try_next().await?.is_some() {
            return Err(corrupt(uri, format_args!("it does not decode to {size} bytes")));
        }
        if hasher.checksum() != *checksum {
            return Err(corrupt(uri, "its checksum differs"));
        }
        telemetry::transferred(Direction::Consume, self.started);
        tracing::debug!("resolved");
        Ok((!chunk.is_empty()).then_some(chunk))
    }
}

async fn hash(mut hasher: Hasher, chunk: Chunk) -> Result<(Hasher, Chunk)> {
    task::blocking(move || {
        hasher.update(&chunk);
        (hasher, chunk)
    })
    .await
}
