//! Moving one record's payload to where a copy of the record needs it.

use tokio::io::{AsyncBufReadExt, AsyncReadExt};

use crate::budget::Budget;
use crate::store::name::ObjectId;
use crate::{Error, ErrorKind, LazyMessage, Payload, PayloadReader, PayloadStore, Reference, Result};

const MEMORY_BUDGET: usize = 256 << 20;
/// A transfer holds a payload twice, and a large one only by its parts and ranges.
const MOST_PER_TRANSFER: u64 = 96 << 20;
/// A value of bakdata's format can inflate past what Kafka takes.
const LARGEST_INFLATED: u64 = 990_000;

pub(super) struct Transfer {
    /// The target store, with each encoding. It is indexed by compression, and then by encryption.
    stores: [[PayloadStore; 2]; 2],
    topic: String,
    /// Set if every payload is to go in its record: the most bytes that one may have.
    inline_limit: Option<u64>,
    may_inflate: bool,
    budget: Budget,
}

/// The value of a record's copy.
pub(super) enum Value {
    Tombstone,
    Inline(Vec<u8>),
    Stored(Box<Reference>),
    Erased,
    /// Kafka has dropped the record since it was fetched.
    Expired,
}

impl Transfer {
    pub(super) fn new(store: &PayloadStore, topic: &str, inline_limit: Option<u64>, may_inflate: bool) -> Self {
        let stores = [false, true].map(|zstd| [false, true].map(|age| store.also_encoding(zstd, age)));
        Self { stores, topic: topic.into(), inline_limit, may_inflate, budget: Budget::new(MEMORY_BUDGET) }
    }

    pub(super) async fn value_of(&self, message: &LazyMessage) -> Result<Value> {
        let Some(mut reader) = message.reader() else { return Ok(Value::Tombstone) };
        let encoding = message.reference().map(|reference| reference.encoding.clone()).unwrap_or_default();
        let (size, is_encrypted) = (reader.size(), encoding.age_key.is_some());
        let _permit =
            self.budget.take(size.unwrap_or(16 << 20).saturating_mul(2).min(MOST_PER_TRANSFER) as usize).await;
        if let Err(error) = reader.fill_buf().await.map_err(unwrap) {
            return match error.kind() {
                ErrorKind::Erased => Ok(Value::Erased),
                ErrorKind::Expired => Ok(Value::Expired),
                _ => Err(error),
            };
        }

        let needs_object = message.is_stored() || (self.may_inflate && size > Some(LARGEST_INFLATED));
        if needs_object && self.inline_limit.is_none() {
            let payload = size.into_iter().fold(Payload::reader(reader), Payload::with_len);
            let store = &self.stores[usize::from(encoding.zstd)][usize::from(is_encrypted)];
            return Ok(Value::Stored(Box::new(store.offload(&self.topic, payload).await?)));
        }
        if is_encrypted {
            return Err(Error::invalid("its payload is encrypted, and in a record it would be in the clear"));
        }
        let bytes = read_all(reader, self.inline_limit.unwrap_or(u64::MAX)).await?;
        if !message.is_stored() && Reference::resembles(&bytes) {
            return Err(Error::invalid("it looks like a reference that has lost its header: use `resolve_unmarked`"));
        }
        Ok(Value::Inline(bytes))
    }

    /// A copy may have waited long for the records before it.
    pub(super) fn require_fresh(&self, reference: &Reference) -> Result<()> {
        let id = reference.uri().rsplit('/').next().and_then(ObjectId::parse);
        id.map_or(Ok(()), |id| id.require_fresh(self.stores[0][0].settings().max_upload_age))
    }
}

async fn read_all(reader: PayloadReader, limit: u64) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    if reader.size() <= Some(limit) {
        reader.take(limit.saturating_add(1)).read_to_end(&mut bytes).await.map_err(unwrap)?;
        if bytes.len() as u64 <= limit {
            return Ok(bytes);
        }
    }
    Err(Error::new(
        ErrorKind::TooLarge,
        format!("its payload is over the target's `message.max.bytes`, which is {limit}"),
    ))
}

fn unwrap(error: std::io::Error) -> Error {
    error.downcast().unwrap_or_else(|error| Error::io("cannot read the payload", error))
}
