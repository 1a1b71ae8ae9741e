//! Uploads a payload and builds its reference.

use std::time::Instant;

use bytes::Bytes;
use tracing::{Instrument, Span};
use url::Url;

use super::Object;
use super::budget::Budget;
use super::encoding::Encoder;
use super::payload::{CHUNK_SIZE, UploadProgress};
use super::writer::ObjectWriter;
use crate::telemetry::{self, Direction};
use crate::wire::Hasher;
use crate::wire::names::ObjectId;
use crate::{Reference, Result, task};

/// An upload in progress. If it is dropped before it finishes, it leaves nothing in the store.
pub(crate) struct Upload {
    id: ObjectId,
    uri: Url,
    digest: Digest,
    writer: ObjectWriter,
    span: Span,
    started: Instant,
}

/// Hashes and encodes the payload. It runs on a blocking thread.
struct Digest {
    hasher: Hasher,
    encoder: Encoder,
    size: u64,
    stored_size: u64,
}

impl Upload {
    pub(crate) fn new(
        object: Object,
        id: ObjectId,
        len: Option<u64>,
        budget: Budget,
        progress: UploadProgress,
    ) -> Result<Self> {
        let options = &object.options;
        let encoder = Encoder::new(options.compress, options.encrypt, len);
        Ok(Self {
            id,
            uri: object.uri.clone(),
            digest: Digest { hasher: Hasher::new(options.checksum), encoder, size: 0, stored_size: 0 },
            span: tracing::debug_span!("offload", uri = object.uri.as_str()),
            writer: ObjectWriter::new(object, len, budget, progress)?,
            started: Instant::now(),
        })
    }

    pub(crate) fn id(&self) -> ObjectId {
        self.id
    }

    /// Returns the number of buffered bytes that are not charged to any budget.
    pub(crate) fn pending_len(&self) -> usize {
        self.writer.pending_len()
    }

    pub(crate) async fn write(mut self, mut bytes: Bytes) -> Result<Self> {
        while !bytes.is_empty() {
            let chunk = bytes.split_to(bytes.len().min(CHUNK_SIZE));
            let mut digest = self.digest;
            let payload_bytes = chunk.len() as u64;
            let stored;
            (stored, self.digest) = task::blocking(move || (digest.update(chunk), digest)).await?;
            self.writer.write(stored?, payload_bytes).instrument(self.span.clone()).await?;
        }
        Ok(self)
    }

    /// Completes the upload. The object is durable when this returns.
    pub(crate) async fn finish(self) -> Result<Reference> {
        let Self { uri, digest: Digest { hasher, encoder, size, stored_size }, mut writer, span, started, .. } = self;
        let (tail, encoding) = encoder.finish().await?;
        let stored_size = stored_size + tail.len() as u64;
        async {
            writer.write(tail, 0).await?;
            writer.finish().await?;
            telemetry::transferred(Direction::Produce, started);
            tracing::debug!(size, stored_size, "offloaded");
            Ok(Reference { uri, size, checksum: hasher.checksum(), encoding, stored_size })
        }
        .instrument(span)
        .await
    }
}

impl Digest {
    fn update(&mut self, chunk: Bytes) -> Result<Bytes> {
        self.hasher.update(&chunk);
        self.size += chunk.len() as u64;
        let stored = self.encoder.encode(chunk)?;
        self.stored_size += stored.len() as u64;
        Ok(stored)
    }
}
