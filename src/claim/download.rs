//! Turns a record's key and value, as Kafka holds them, back into those that the application sent.

use std::io;

use futures::{StreamExt, TryStreamExt, stream};

use super::budget::Budget;
use crate::transfer::{BlockingReader, Chunks, Download, Object, collect, transform};
use crate::{Reference, Result};

/// Where the bytes of a record's key and value are.
///
/// For a `lazy` reader, a stored value is not downloaded before the record is handed over.
pub(crate) struct Claim {
    pub(crate) key: Field,
    pub(crate) value: Field,
}

pub(crate) enum Field {
    /// In the record, after this many bytes that the format has put in front.
    Inline(usize),
    Stored(Box<Stored>),
}

pub(crate) enum Stored {
    Referenced(Download),
    /// An object of which the record states neither the size nor a checksum.
    #[cfg_attr(not(feature = "bakdata"), allow(dead_code))]
    Bare(Object, Option<Decoder>),
}

pub(crate) type Decoder = fn(BlockingReader) -> io::Result<BlockingReader>;

/// The key and the value, if they were downloaded.
#[derive(Default)]
pub(crate) struct Downloaded([Option<Vec<u8>>; 2]);

impl Claim {
    /// Returns the memory for the download that precedes the handover, or `None` if there is no such download. An
    /// object of unknown size counts as `guess`.
    pub(crate) fn memory(&self, lazy: bool, guess: usize) -> Result<Option<usize>> {
        let mut total = None;
        for stored in self.downloads(lazy).into_iter().flatten() {
            let bytes = if let Stored::Referenced(download) = stored { download.memory()? } else { guess };
            total = Some(bytes.saturating_add(total.unwrap_or(0)));
        }
        Ok(total)
    }

    /// Downloads what precedes the handover.
    ///
    /// Whenever it learns more about a size that was unknown, it asks `may_hold` for that much memory in all. If that
    /// is refused, it gives up and returns `None`.
    pub(crate) async fn download(
        &self,
        lazy: bool,
        may_hold: &(impl Fn(usize) -> bool + Sync),
    ) -> Result<Option<Downloaded>> {
        let mut downloaded = Downloaded::default();
        let mut held = 0;
        for (place, stored) in downloaded.0.iter_mut().zip(self.downloads(lazy)) {
            let Some(stored) = stored else { continue };
            let Some(bytes) = stored.to_vec(&|more| may_hold(more.saturating_add(held))).await? else {
                return Ok(None);
            };
            held += bytes.capacity();
            *place = Some(bytes);
        }
        Ok(Some(downloaded))
    }

    /// Restores the key and the value. A stored value that was not downloaded becomes `None`.
    pub(crate) fn restore(&self, key: &mut Option<Vec<u8>>, value: &mut Option<Vec<u8>>, downloaded: Downloaded) {
        for ((field, bytes), downloaded) in [(&self.key, key), (&self.value, value)].into_iter().zip(downloaded.0) {
            match (field, bytes) {
                (Field::Stored(_), bytes) => *bytes = downloaded,
                (Field::Inline(prefix), Some(bytes)) => drop(bytes.drain(..prefix)),
                (Field::Inline(_), None) => {}
            }
        }
    }

    /// Streams the value, if it is stored.
    pub(crate) fn chunks(&self, budget: Budget) -> Option<Chunks> {
        Some(match self.value.stored()? {
            Stored::Referenced(download) => download.chunks(budget),
            Stored::Bare(object, decoder) => {
                let (object, decoder) = (object.clone(), *decoder);
                let open = async move { object.size().await.map(|size| decoded(&object, size, decoder, budget)) };
                stream::once(open).try_flatten().boxed()
            }
        })
    }

    pub(crate) fn is_stored(&self) -> bool {
        self.value.stored().is_some()
    }

    pub(crate) fn reference(&self) -> Option<&Reference> {
        if let Stored::Referenced(download) = self.value.stored()? { Some(&download.reference) } else { None }
    }

    fn downloads(&self, lazy: bool) -> [Option<&Stored>; 2] {
        [self.key.stored(), if lazy { None } else { self.value.stored() }]
    }
}

impl From<Download> for Claim {
    fn from(download: Download) -> Self {
        Self { key: Field::Inline(0), value: Field::Stored(Box::new(Stored::Referenced(download))) }
    }
}

impl Field {
    fn stored(&self) -> Option<&Stored> {
        if let Self::Stored(stored) = self { Some(stored) } else { None }
    }
}

impl Stored {
    async fn to_vec(&self, may_hold: &(impl Fn(usize) -> bool + Sync)) -> Result<Option<Vec<u8>>> {
        let (object, decoder) = match self {
            Self::Referenced(download) => return download.to_vec().await.map(Some),
            Self::Bare(object, decoder) => (object, *decoder),
        };
        let stored_size = object.size().await?;
        let size = object.fit_in_memory(stored_size)?;
        let memory_for = |len| object.options.download_memory(len, stored_size, decoder.is_some());
        if !may_hold(memory_for(size)) {
            return Ok(None);
        }
        let mut chunks = decoded(object, stored_size, decoder, Budget::unlimited());
        if decoder.is_none() {
            return collect(chunks, size).await.map(Some);
        }
        let mut whole = Vec::new();
        while let Some(chunk) = chunks.try_next().await? {
            let len = object.fit_in_memory((whole.len() + chunk.len()) as u64)?;
            if !may_hold(memory_for(len)) {
                return Ok(None);
            }
            whole.reserve_exact(chunk.len());
            whole.extend_from_slice(&chunk);
        }
        Ok(Some(whole))
    }
}

fn decoded(object: &Object, size: u64, decoder: Option<Decoder>, budget: Budget) -> Chunks {
    let stored = object.clone().chunks(size, budget);
    match decoder {
        Some(decoder) => transform(stored, object.uri.clone(), u64::MAX, decoder),
        None => stored,
    }
}
