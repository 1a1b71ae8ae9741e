//! What a record needs from the store.

use crate::budget::Budget;
use crate::kafka::headers;
use crate::reference::{MARKER, is_marked};
use crate::store::{Chunks, Download};
use crate::{PayloadStore, Reference, Result};

use super::record::Record;

/// The part of a record that is in the store. The record stays as Kafka carried it until it is handed over.
#[derive(Clone)]
pub(super) struct Claim(Box<Download>);

impl Claim {
    /// `None` for a record that is whole.
    pub(super) fn of(record: &Record, store: &PayloadStore) -> Result<Option<Self>> {
        let Some(value) = record.value.as_deref().filter(|_| is_marked(record.headers.as_ref())) else {
            return Ok(None);
        };
        Ok(Some(Self(Box::new(Download::new(store, Reference::parse(value)?)?))))
    }

    pub(super) fn memory(&self) -> Result<usize> {
        self.0.memory()
    }

    pub(super) async fn fetch(&self) -> Result<Vec<u8>> {
        self.0.to_vec().await
    }

    pub(super) fn chunks(&self, budget: Budget) -> Chunks {
        self.0.chunks(budget)
    }

    pub(super) fn reference(&self) -> &Reference {
        &self.0.reference
    }
}

/// Removes what only this crate should see, so that the record's headers are safe to forward.
pub(super) fn unmark(record: &mut Record) {
    if is_marked(record.headers.as_ref()) {
        record.headers = headers::without(record.headers.take(), MARKER);
    }
}
