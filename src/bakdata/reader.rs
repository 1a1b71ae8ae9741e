//! Fetching what a bakdata record has in the store.

use std::sync::Arc;
use std::task::{Context, Waker};

use futures::future::{self, BoxFuture, OptionFuture};
use futures::{FutureExt, StreamExt, TryStreamExt, stream};
use tokio::sync::{Mutex, OwnedMutexGuard};

use super::Bakdata;
use super::codec::Codec;
use super::framing::{Side, without_flags};
use crate::budget::Budget;
use crate::format::{Claim, Contents, Downloaded, ForeignReader};
use crate::store::{Chunks, Object, collect, transform};
use crate::{PayloadStore, Reference, Result};

/// These records do not state their sizes, so the read-ahead buffer can bound only the number of their downloads.
/// Their bytes have a budget here, taken once the store has told the size.
pub(crate) struct Reader {
    format: Bakdata,
    store: PayloadStore,
    lines: Arc<Lines>,
}

struct Lines {
    /// What the read-ahead buffer charges for each download.
    charge: usize,
    stored: Line,
    /// What a compressed object inflates to shows only as it is read, so that is counted afterwards.
    inflated: Line,
}

/// Room goes to downloads in the order that they started. Else later ones could keep it from the first for ever.
struct Line {
    budget: Budget,
    turn: Arc<Mutex<()>>,
}

struct Framed {
    lines: Arc<Lines>,
    key: Side<Stored>,
    value: Side<Stored>,
}

#[derive(Clone)]
struct Stored {
    object: Object,
    codec: Option<Codec>,
}

impl Reader {
    pub(crate) fn new(format: Bakdata, store: PayloadStore, memory_budget: usize) -> Self {
        let charge = memory_budget / store.settings().concurrency;
        let lines = Lines { charge, stored: Line::new(memory_budget), inflated: Line::new(memory_budget) };
        Self { format, store, lines: Arc::new(lines) }
    }
}

impl ForeignReader for Reader {
    fn claim(&self, Contents { key, value, headers }: &Contents) -> Result<Arc<dyn Claim>> {
        let (key, value, codec) = self.format.parse(key.as_deref(), value.as_deref(), headers.as_ref())?;
        let locate = |side: Side| match side {
            Side::Plain => Ok(Side::Plain),
            Side::AfterFlagByte => Ok(Side::AfterFlagByte),
            Side::Stored(uri) => self.store.locate(&uri).map(|object| Side::Stored(Stored { object, codec })),
        };
        Ok(Arc::new(Framed { lines: self.lines.clone(), key: locate(key)?, value: locate(value)? }))
    }
}

impl Claim for Framed {
    fn download_bytes(&self, lazy: bool) -> Result<Option<usize>> {
        Ok(self.downloads(lazy).iter().any(Option::is_some).then_some(self.lines.charge))
    }

    fn download(self: Arc<Self>, lazy: bool) -> BoxFuture<'static, Result<Downloaded>> {
        let [key, value] = self.downloads(lazy).map(Option::<&Stored>::cloned);
        let is_compressed = key.iter().chain(&value).any(|stored| stored.codec.is_some());
        let (to_download, to_inflate) = (self.lines.stored.join(), is_compressed.then(|| self.lines.inflated.join()));
        async move {
            let (key, value) = (measure(key).await?, measure(value).await?);
            let (turn, budget) = to_download.await;
            // A payload, and the ranges that it is put together from.
            let permit = budget.take(key.iter().chain(&value).map(|(_, size)| size.saturating_mul(2)).sum()).await;
            drop(turn);
            let (key, value) = (download(key).await?, download(value).await?);

            let turn = OptionFuture::from(to_inflate).await;
            let (key, value) = (inflate(key).await?, inflate(value).await?);
            let _permit = match turn {
                Some((_turn, budget)) => budget.take(key.iter().chain(&value).map(Vec::capacity).sum()).await,
                None => permit,
            };
            Ok(Downloaded { key, value, _permit })
        }
        .boxed()
    }

    fn unwrap(&self, contents: &mut Contents) {
        for (side, bytes) in [(&self.key, &mut contents.key), (&self.value, &mut contents.value)] {
            if let (Side::AfterFlagByte, Some(bytes)) = (side, bytes) {
                bytes.remove(0);
            }
        }
        contents.value.take_if(|_| self.is_stored());
        contents.headers = without_flags(contents.headers.take());
    }

    fn chunks(&self, budget: Budget) -> Option<Chunks> {
        let stored = self.value.stored()?.clone();
        let open = async move {
            stored.object.size().await.map(|size| stored.decode(stored.object.clone().chunks(size, budget)))
        };
        Some(stream::once(open).try_flatten().boxed())
    }

    fn is_stored(&self) -> bool {
        self.value.stored().is_some()
    }

    fn reference(&self) -> Option<&Reference> {
        None
    }
}

impl Line {
    fn new(bytes: usize) -> Self {
        Self { budget: Budget::new(bytes), turn: Arc::default() }
    }

    /// Takes a place in this call, and not when first polled.
    fn join(&self) -> impl Future<Output = (OwnedMutexGuard<()>, Budget)> + use<> {
        let mut turn = Box::pin(future::maybe_done(tokio::task::unconstrained(self.turn.clone().lock_owned())));
        _ = turn.poll_unpin(&mut Context::from_waker(Waker::noop()));
        let budget = self.budget.clone();
        async move {
            turn.as_mut().await;
            (turn.as_mut().take_output().expect("it has been awaited"), budget)
        }
    }
}

impl Framed {
    /// The key and the value, as far as they are fetched before the record is handed over.
    fn downloads(&self, lazy: bool) -> [Option<&Stored>; 2] {
        [self.key.stored(), self.value.stored().filter(|_| !lazy)]
    }
}

impl Side<Stored> {
    fn stored(&self) -> Option<&Stored> {
        if let Self::Stored(stored) = self { Some(stored) } else { None }
    }
}

impl Stored {
    fn decode(&self, chunks: Chunks) -> Chunks {
        match self.codec {
            Some(codec) => transform(chunks, self.object.uri.clone(), u64::MAX, move |stored| codec.reader(stored)),
            None => chunks,
        }
    }
}

async fn measure(stored: Option<Stored>) -> Result<Option<(Stored, usize)>> {
    let Some(stored) = stored else { return Ok(None) };
    let size = stored.object.fit_in_memory(stored.object.size().await?)?;
    Ok(Some((stored, size)))
}

async fn download(measured: Option<(Stored, usize)>) -> Result<Option<(Stored, Vec<u8>)>> {
    let Some((stored, size)) = measured else { return Ok(None) };
    let bytes = collect(stored.object.clone().chunks(size as u64, Budget::unlimited()), size).await?;
    Ok(Some((stored, bytes)))
}

async fn inflate(downloaded: Option<(Stored, Vec<u8>)>) -> Result<Option<Vec<u8>>> {
    let Some((stored, bytes)) = downloaded else { return Ok(None) };
    let (size, mut len) = (bytes.len(), 0);
    let chunks = stored.decode(stream::iter((size > 0).then(|| Ok(bytes.into()))).boxed());
    let within_limit = chunks.and_then(move |chunk| {
        len += chunk.len() as u64;
        future::ready(stored.object.fit_in_memory(len).map(|_| chunk))
    });
    collect(within_limit.boxed(), size).await.map(Some)
}
