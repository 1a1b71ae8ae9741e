//! Turns a record as it is in Kafka back into the record that the application sent.

use std::sync::Arc;

use rdkafka::Message;
use tokio_util::task::AbortOnDropHandle;

use super::RecvError;
use super::buffer::PartitionId;
use super::prefetch::{Arrival, Item};
use super::record::Record;
use crate::budget::Budget;
use crate::format::{Claim, Contents, Downloaded, ForeignReader};
use crate::kafka::adapter::{MARKER, is_marked};
use crate::kafka::headers;
use crate::store::{Chunks, Download};
use crate::telemetry::{self, Carried, Direction};
use crate::{PayloadStore, Reference, Result};

pub(super) struct Resolver {
    pub(super) store: PayloadStore,
    /// The budget for the reads of a lazy consumer, which does not download payloads itself.
    pub(super) lazy: Option<Budget>,
    pub(super) foreign: Option<Box<dyn ForeignReader>>,
}

/// A record that has not been handed over.
pub(super) struct PendingRecord {
    pub(super) record: Record,
    /// `None` for an inline record that needs no unwrapping.
    pub(super) claimed: Option<Box<Claimed>>,
}

pub(super) struct Claimed {
    pub(super) claim: Arc<dyn Claim>,
    pub(super) download: Option<AbortOnDropHandle<()>>,
    pub(super) downloaded: Option<Downloaded>,
}

/// A record's value in the store.
pub(super) struct StoredValue {
    claim: Arc<dyn Claim>,
    /// The budget for reading the value. Only a lazy consumer has one.
    budget: Option<Budget>,
}

impl Resolver {
    pub(super) fn arrival(&self, message: &impl Message, partition: &PartitionId) -> Arrival<PendingRecord, RecvError> {
        let mut record = Record::copy(message, partition.topic.clone());
        let (claim, download) = match self.claim(&mut record.contents) {
            Ok(None) => (None, Ok(None)),
            Ok(Some(claim)) => (Some(claim.clone()), claim.download_bytes(self.lazy.is_some())),
            Err(error) => (None, Err(error)),
        };
        let bytes = record.memory();
        let download = download.map_err(|error| RecvError::unresolved(&record, error));
        let claimed = claim.map(|claim| Box::new(Claimed { claim, download: None, downloaded: None }));
        Arrival { item: PendingRecord { record, claimed }, bytes, download }
    }

    /// Restores the record that the application sent. The format's headers are removed, so it is also safe to forward.
    pub(super) fn restore(
        &self,
        PendingRecord { mut record, claimed }: PendingRecord,
    ) -> (Record, Option<StoredValue>) {
        let contents = &mut record.contents;
        let stored = claimed.and_then(|claimed| {
            let Claimed { claim, downloaded, .. } = *claimed;
            claim.unwrap(contents);
            if let Some(Downloaded { key, value, .. }) = downloaded {
                contents.key = key.or(contents.key.take());
                contents.value = value.or(contents.value.take());
            }
            claim.is_stored().then(|| StoredValue { claim, budget: self.lazy.clone() })
        });
        let size = contents.value.as_ref().map(|value| value.len() as u64).or_else(|| stored.as_ref()?.size());
        let route = if stored.is_some() { Carried::Offloaded } else { Carried::Inline };
        telemetry::record(Direction::Consume, route, size.unwrap_or(0));
        (record, stored)
    }

    fn claim(&self, contents: &mut Contents) -> Result<Option<Arc<dyn Claim>>> {
        let is_marked = is_marked(contents.headers.as_ref());
        match self.store.reference_in(contents.value.as_deref(), is_marked)? {
            Some(reference) => Ok(Some(Arc::new(Download::new(&self.store, reference)?))),
            None if is_marked => {
                // A record without a value is a tombstone, even if it has the marker header.
                contents.headers = headers::without(contents.headers.take(), MARKER);
                Ok(None)
            }
            None => self.foreign.as_ref().map(|reader| reader.claim(contents)).transpose(),
        }
    }
}

impl Item for PendingRecord {
    fn cancel_download(&mut self) {
        if let Some(claimed) = &mut self.claimed {
            claimed.download = None;
            claimed.downloaded = None;
        }
    }
}

impl StoredValue {
    pub(super) fn reference(&self) -> Option<&Reference> {
        self.claim.reference()
    }

    pub(super) fn size(&self) -> Option<u64> {
        self.reference().map(Reference::size)
    }

    /// Streams the value. Returns `None` if it has been downloaded already.
    pub(super) fn chunks(&self) -> Option<Chunks> {
        self.claim.chunks(self.budget.clone()?)
    }
}
