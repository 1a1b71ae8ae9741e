//! What a record needs from the store, and getting it.

use std::sync::Arc;

use futures::FutureExt;
use futures::future::BoxFuture;
use tokio::sync::Semaphore;

use super::record::Record;
use crate::budget::{Budget, Room};
use crate::kafka::headers;
use crate::reference::{MARKER, is_marked};
use crate::store::{Chunks, Download};
use crate::telemetry::{self, Direction, Route};
use crate::{PayloadStore, Reference, Result};

pub(super) struct Resolver {
    pub(super) store: PayloadStore,
    /// The budget for the reads of a lazy consumer, which does not download payloads itself.
    pub(super) lazy: Option<Budget>,
    pub(super) download_slots: Arc<Semaphore>,
    /// With what each of its downloads counts as.
    #[cfg(feature = "bakdata")]
    pub(super) bakdata: Option<(crate::bakdata::Reader, usize)>,
}

/// What stands between a record as Kafka carried it and as it was sent.
#[derive(Clone)]
pub(super) enum Claim {
    Reference(Box<Download>),
    #[cfg(feature = "bakdata")]
    Bakdata(Box<crate::bakdata::Claim>),
}

/// What a download brought.
#[derive(Default)]
pub(crate) struct Fetched {
    pub(crate) key: Option<Vec<u8>>,
    pub(crate) value: Option<Vec<u8>>,
    pub(crate) _room: Room,
}

/// A lazy record's payload, which is still in the store.
pub(super) struct Unread(Claim, Budget);

impl Resolver {
    /// `None` for a record that is whole.
    pub(super) fn claim(&self, record: &Record) -> Result<Option<Claim>> {
        if is_marked(record.headers.as_ref()) {
            let download = |value: &[u8]| Download::new(&self.store, Reference::parse(value)?);
            return Ok(record.value.as_deref().map(download).transpose()?.map(Box::new).map(Claim::Reference));
        }
        #[cfg(feature = "bakdata")]
        if let Some((reader, _)) = &self.bakdata {
            return Ok(Some(Claim::Bakdata(Box::new(reader.claim(record)?))));
        }
        Ok(None)
    }

    /// The memory for the download that must come before the record is handed over, if one must.
    pub(super) fn download_bytes(&self, claim: &Claim) -> Result<Option<usize>> {
        let lazy = self.lazy.is_some();
        match claim {
            Claim::Reference(download) => (!lazy).then(|| download.memory()).transpose(),
            #[cfg(feature = "bakdata")]
            Claim::Bakdata(claim) => {
                Ok(self.bakdata.as_ref().filter(|_| claim.needs_download(lazy)).map(|(_, share)| *share))
            }
        }
    }

    pub(super) fn fetch(&self, claim: &Claim) -> BoxFuture<'static, Result<Fetched>> {
        match claim {
            Claim::Reference(download) => {
                let (download, slots) = (download.clone(), self.download_slots.clone());
                async move {
                    let _slot = slots.acquire().await;
                    Ok(Fetched { value: Some(download.to_vec().await?), ..Fetched::default() })
                }
                .boxed()
            }
            #[cfg(feature = "bakdata")]
            Claim::Bakdata(claim) => {
                let (reader, _) = self.bakdata.as_ref().expect("it made the claim");
                reader.fetch(claim, self.lazy.is_some())
            }
        }
    }

    /// Makes the record what its sender made it, so that it is also safe to forward.
    pub(super) fn restore(
        &self,
        record: &mut Record,
        claim: Option<Claim>,
        fetched: Option<Box<Fetched>>,
    ) -> Option<Unread> {
        if is_marked(record.headers.as_ref()) {
            record.headers = headers::without(record.headers.take(), MARKER);
        }
        let is_stored = match &claim {
            None => false,
            Some(Claim::Reference(_)) => true,
            #[cfg(feature = "bakdata")]
            Some(Claim::Bakdata(claim)) => {
                claim.unframe(record);
                claim.is_stored()
            }
        };
        if is_stored {
            record.value = None;
        }
        if let Some(fetched) = fetched {
            (record.key, record.value) = (fetched.key.or(record.key.take()), fetched.value.or(record.value.take()));
        }

        let unread = claim.filter(|_| is_stored).and_then(|claim| Some(Unread(claim, self.lazy.clone()?)));
        let size = unread.as_ref().and_then(Unread::size).or(record.value.as_ref().map(|value| value.len() as u64));
        telemetry::record(
            Direction::Consume,
            if is_stored { Route::Offloaded } else { Route::Inline },
            size.unwrap_or(0),
        );
        unread
    }
}

impl Unread {
    pub(super) fn reference(&self) -> Option<&Reference> {
        match &self.0 {
            Claim::Reference(download) => Some(&download.reference),
            #[cfg(feature = "bakdata")]
            Claim::Bakdata(_) => None,
        }
    }

    pub(super) fn size(&self) -> Option<u64> {
        self.reference().map(Reference::size)
    }

    pub(super) fn chunks(&self) -> Chunks {
        match &self.0 {
            Claim::Reference(download) => download.chunks(self.1.clone()),
            #[cfg(feature = "bakdata")]
            Claim::Bakdata(claim) => claim.chunks(self.1.clone()).expect("its value is stored"),
        }
    }
}
