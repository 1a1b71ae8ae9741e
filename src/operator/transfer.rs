//! Transfers one record's payload to the target store, or into memory for an inline copy.

use tokio::io::{AsyncBufReadExt, AsyncReadExt};

use crate::claim::budget::{self, Budget};
use crate::claim::{DEFAULT_CHECK_IN_THRESHOLD, Policy, Route};
use crate::wire::names::ObjectId;
use crate::wire::{Likeness, likeness};
use crate::{Error, ErrorKind, LazyMessage, Payload, PayloadReader, PayloadStore, Reference, Result};

pub(super) struct Transfer {
    /// The target store, with each encoding. It is indexed by compression, and then by encryption.
    stores: [[PayloadStore; 2]; 2],
    topic: String,
    /// The size limit of a payload, if every payload is to be copied inline.
    inline_limit: Option<u64>,
    /// Decides for the values that are not in a store yet.
    policy: Policy,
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
        // A record that Kafka has held needs no object. But bakdata's format can have held it compressed.
        let policy = Policy::without_client(if may_inflate { DEFAULT_CHECK_IN_THRESHOLD } else { usize::MAX });
        Self { stores, topic: topic.into(), inline_limit, policy, budget: Budget::new(budget::COPY) }
    }

    pub(super) async fn value_of(&self, message: &LazyMessage) -> Result<CopyValue> {
        let Some(mut reader) = message.reader() else { return Ok(CopyValue::Tombstone) };
        let encoding = message.reference().map(|reference| reference.encoding.clone()).unwrap_or_default();
        let size = reader.size();
        let is_encrypted = encoding.age_key.is_some();
        let _permit = self.budget.take(budget::for_copy(size)).await;
        if let Err(error) = reader.fill_buf().await.map_err(Error::from_io) {
            return match error.kind() {
                ErrorKind::Erased => Ok(CopyValue::Erased),
                ErrorKind::Expired => Ok(CopyValue::Expired),
                _ => Err(error),
            };
        }

        let store = &self.stores[usize::from(encoding.zstd)][usize::from(is_encrypted)];
        // The sink knows the target's cluster, and writes the note.
        let offload = async |payload| {
            let id = ObjectId::new();
            Ok(CopyValue::Stored(Box::new(store.upload(&id.path(&self.topic)?, id, payload).await?)))
        };
        match self.inline_limit {
            None if message.is_stored() => {
                let payload = Payload::reader(reader);
                offload(if let Some(size) = size { payload.with_len(size) } else { payload }).await
            }
            None => {
                let bytes = read_all(reader, u64::MAX).await?;
                match self.policy.route(&self.topic, 0, Some(&bytes), &mut Vec::new(), || Ok(0))? {
                    Route::Offload => offload(bytes.into()).await,
                    Route::Inline | Route::Forward => Ok(CopyValue::Inline(bytes)),
                }
            }
            Some(_) if is_encrypted => {
                Err(Error::invalid("its payload is encrypted, and in a record it would be in the clear"))
            }
            Some(limit) => {
                let bytes = read_all(reader, limit).await?;
                if likeness(&bytes) == Likeness::Typed || (message.is_stored() && Reference::resembles(&bytes)) {
                    return Err(Error::invalid(
                        "its payload looks like a reference, so a reader would misread it inline",
                    ));
                }
                Ok(CopyValue::Inline(bytes))
            }
        }
    }
}

async fn read_all(reader: PayloadReader, limit: u64) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    if reader.size() <= Some(limit) {
        reader.take(limit.saturating_add(1)).read_to_end(&mut bytes).await.map_err(Error::from_io)?;
        if bytes.len() as u64 <= limit {
            return Ok(bytes);
        }
    }
    Err(Error::new(
        ErrorKind::TooLarge,
        format!("its payload is over the target's `message.max.bytes`, which is {limit}"),
    ))
}
