//! A record between its poll and its handover, and how it becomes the record that the application sent.

use std::sync::Arc;

use rdkafka::Message;
use tokio_util::task::AbortOnDropHandle;

use crate::claim::budget::Budget;
use crate::claim::{Claim, Downloaded, Format, RecordHeaders};
use crate::consumer::RecvError;
use crate::consumer::buffer::PartitionId;
use crate::consumer::buffer::prefetch::{Arrival, Item};
use crate::consumer::record::Contents;
use crate::consumer::record::Record;
use crate::telemetry::{self, Carried, Direction};
use crate::transfer::Chunks;
use crate::{PayloadStore, Reference};

/// Applies a record format to the records of one consumer.
pub(crate) struct Claims {
    pub(crate) store: PayloadStore,
    pub(crate) format: Box<dyn Format>,
    /// The budget for the reads of a lazy consumer, which does not download payloads itself.
    pub(crate) lazy: Option<Budget>,
    /// The first charge for an object whose size the record does not state.
    pub(crate) size_guess: usize,
}

/// A record that has not been handed over.
pub(crate) struct PendingRecord {
    pub(crate) record: Record,
    /// `None` for an inline record that needs no unwrapping.
    pub(crate) claimed: Option<Box<Claimed>>,
}

pub(crate) struct Claimed {
    pub(crate) claim: Arc<Claim>,
    pub(crate) download: Option<AbortOnDropHandle<()>>,
    pub(crate) downloaded: Option<Downloaded>,
}

/// A record's value in the store.
pub(crate) struct StoredValue {
    claim: Arc<Claim>,
    /// The budget for reading the value. Only a lazy consumer has one.
    budget: Option<Budget>,
}

impl Claims {
    #[inline]
    pub(crate) fn arrival(&self, message: &impl Message, partition: &PartitionId) -> Arrival<PendingRecord, RecvError> {
        let mut record = Record::copy(message, partition.topic.clone());
        let Contents { key, value, headers } = &mut record.contents;
        let claim = self.format.claim(&self.store, key.as_deref(), value.as_deref(), headers);
        // If the record fails, the application may forward it. Without the marker, a writer would take it for text.
        if !matches!(claim, Ok(None)) && self.has_lost_its_marker(value.as_deref(), headers) {
            headers.mark();
        }
        let (claim, download) = match claim {
            Ok(None) => (None, Ok(None)),
            Ok(Some(claim)) => {
                let memory = claim.memory(self.lazy.is_some(), self.size_guess);
                (Some(Arc::new(claim)), memory)
            }
            Err(error) => (None, Err(error)),
        };
        let bytes = record.memory();
        let download = download.map_err(|error| RecvError::unresolved(&record, error));
        let claimed = claim.map(|claim| Box::new(Claimed { claim, download: None, downloaded: None }));
        Arrival { item: PendingRecord { record, claimed }, bytes, download }
    }

    /// Restores the record that the application sent. The format's headers are removed, so it is also safe to forward.
    #[inline]
    pub(crate) fn restore(
        &self,
        PendingRecord { mut record, claimed }: PendingRecord,
    ) -> (Record, Option<StoredValue>) {
        let contents = &mut record.contents;
        self.format.remove_headers(&mut contents.headers);
        let stored = claimed.and_then(|claimed| {
            let Claimed { claim, downloaded, .. } = *claimed;
            claim.restore(&mut contents.key, &mut contents.value, downloaded.unwrap_or_default());
            claim.is_stored().then(|| StoredValue { claim, budget: self.lazy.clone() })
        });
        let size = contents.value.as_ref().map(|value| value.len() as u64).or_else(|| stored.as_ref()?.size());
        let route = if stored.is_some() { Carried::Offloaded } else { Carried::Inline };
        telemetry::record(Direction::Consume, route, size.unwrap_or(0));
        (record, stored)
    }

    fn has_lost_its_marker(&self, value: Option<&[u8]>, headers: &impl RecordHeaders) -> bool {
        !headers.is_marked() && !matches!(self.store.reference_in(value, false), Ok(None))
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
    pub(crate) fn reference(&self) -> Option<&Reference> {
        self.claim.reference()
    }

    pub(crate) fn size(&self) -> Option<u64> {
        self.reference().map(Reference::size)
    }

    /// Streams the value. Returns `None` if it has been downloaded already.
    pub(crate) fn chunks(&self) -> Option<Chunks> {
        self.claim.chunks(self.budget.clone()?)
    }
}
