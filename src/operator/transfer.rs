//! Transfers one record's payload to the target store, or into memory for an inline copy.

use tokio::io::{AsyncBufReadExt, AsyncReadExt};

use crate::budget::Budget;
use crate::{Error, ErrorKind, LazyMessage, Payload, PayloadReader, PayloadStore, Reference, Result};

const MEMORY_BUDGET: usize = 256 << 20;
/// A transfer holds a small payload twice. Of a large one, it holds only the ranges and parts in flight.
const MAX_MEMORY_PER_TRANSFER: u64 = 96 << 20;
/// A compressed value in bakdata's format can inflate past Kafka's limit. Above this size it is offloaded.
const LARGEST_INFLATED: u64 = 990_000;

pub(super) struct Transfer {
    /// The target store, with each encoding. It is indexed by compression, and then by encryption.
    stores: [[PayloadStore; 2]; 2],
    topic: String,
    /// The size limit of a payload, if every payload is to be copied inline.
    inline_limit: Option<u64>,
    may_inflate: bool,
    budget: Budget,
}

/// The value of a record's copy.
pub(super) enum CopyValue {
    Tombstone,
    Inline(Vec<u8>),
    Stored(Box<Reference>),
    Erased,
    /// Kafka has deleted the record since it was fetched.
    Expired,
}

impl Transfer {
    pub(super) fn new(store: &PayloadStore, topic: &str, inline_limit: Option<u64>, may_inflate: bool) -> Self {
        let stores = [false, true].map(|zstd| [false, true].map(|age| store.also_encoding(zstd, age)));
        Self { stores, topic: topic.into(), inline_limit, may_inflate, budget: Budget::new(MEMORY_BUDGET) }
    }

    pub(super) async fn value_of(&self, message: &LazyMessage) -> Result<CopyValue> {
        let Some(mut reader) = message.reader() else { return Ok(CopyValue::Tombstone) };
        let encoding = message.reference().map(|reference| reference.encoding.clone()).unwrap_or_default();
        let size = reader.size();
        let is_encrypted = encoding.age_key.is_some();
        let _permit =
            self.budget.take(size.unwrap_or(16 << 20).saturating_mul(2).min(MAX_MEMORY_PER_TRANSFER) as usize).await;
        if let Err(error) = reader.fill_buf().await.map_err(from_io_error) {
            return match error.kind() {
                ErrorKind::Erased => Ok(CopyValue::Erased),
                ErrorKind::Expired => Ok(CopyValue::Expired),
                _ => Err(error),
            };
        }

        let needs_object = message.is_stored() || (self.may_inflate && size > Some(LARGEST_INFLATED));
        if needs_object && self.inline_limit.is_none() {
            let payload = size.into_iter().fold(Payload::reader(reader), Payload::with_len);
            let store = &self.stores[usize::from(encoding.zstd)][usize::from(is_encrypted)];
            return Ok(CopyValue::Stored(Box::new(store.offload(&self.topic, payload).await?)));
        }
        if is_encrypted {
            return Err(Error::invalid("its payload is encrypted, and in a record it would be in the clear"));
        }
        let bytes = read_all(reader, self.inline_limit.unwrap_or(u64::MAX)).await?;
        if Reference::resembles(&bytes) {
            return Err(Error::invalid(if message.is_stored() {
                "its payload looks like a reference, so a reader with `resolve_unmarked` would misread it inline"
            } else {
                "it looks like a reference that has lost its header: use `resolve_unmarked`"
            }));
        }
        Ok(CopyValue::Inline(bytes))
    }
}

async fn read_all(reader: PayloadReader, limit: u64) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    if reader.size() <= Some(limit) {
        reader.take(limit.saturating_add(1)).read_to_end(&mut bytes).await.map_err(from_io_error)?;
        if bytes.len() as u64 <= limit {
            return Ok(bytes);
        }
    }
    Err(Error::new(
        ErrorKind::TooLarge,
        format!("its payload is over the target's `message.max.bytes`, which is {limit}"),
    ))
}

fn from_io_error(error: std::io::Error) -> Error {
    error.downcast().unwrap_or_else(|error| Error::io("cannot read the payload", error))
}
