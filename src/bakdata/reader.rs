//! Downloads the stored key and value of a bakdata record.

use std::sync::Arc;
use std::task::{Context, Waker};

use futures::future::{self, BoxFuture, OptionFuture};
use futures::{FutureExt, StreamExt, TryStreamExt, stream};
use tokio::sync::{Mutex, OwnedMutexGuard};

use super::Bakdata;
use super::codec::Codec;
use super::framing::{Field, without_flags};
use crate::budget::Budget;
use crate::format::{Claim, Contents, Downloaded, ForeignReader};
use crate::store::{Chunks, Object, collect, transform};
use crate::{PayloadStore, Reference, Result};

/// Reads bakdata records. They do not state their sizes, so the consumer's buffer can limit only the number of their
/// downloads. Their bytes count against a budget here, once the store has reported the size.
pub(crate) struct Reader {
    format: Bakdata,
    store: PayloadStore,
    budgets: Arc<Budgets>,
}

struct Budgets {
    /// What the read-ahead buffer charges for each download.
    charge: usize,
    stored: OrderedBudget,
    /// The budget for decompressed bytes. Their size is unknown in advance, so they are counted afterwards.
    inflated: OrderedBudget,
}

/// A budget that serves downloads in the order that they started. Otherwise later downloads could take all the memory,
/// and the first would wait for ever.
struct OrderedBudget {
    budget: Budget,
    turn: Arc<Mutex<()>>,
}

struct Framed {
    budgets: Arc<Budgets>,
    key: Field<StoredObject>,
    value: Field<StoredObject>,
}

#[derive(Clone)]
struct StoredObject {
    object: Object,
    codec: Option<Codec>,
}

impl Reader {
    pub(crate) fn new(format: Bakdata, store: PayloadStore, memory_budget: usize) -> Self {
        let charge = memory_budget / store.settings().concurrency;
        let budgets =
            Budgets { charge, stored: OrderedBudget::new(memory_budget), inflated: OrderedBudget::new(memory_budget) };
        Self { format, store, budgets: Arc::new(budgets) }
    }
}

impl ForeignReader for Reader {
    fn claim(&self, Contents { key, value, headers }: &Contents) -> Result<Arc<dyn Claim>> {
        let (key, value, codec) = self.format.parse(key.as_deref(), value.as_deref(), headers.as_ref())?;
        let locate = |field: Field| match field {
            Field::Plain => Ok(Field::Plain),
            Field::AfterFlagByte => Ok(Field::AfterFlagByte),
            Field::Stored(uri) => self.store.locate(&uri).map(|object| Field::Stored(StoredObject { object, codec })),
        };
        Ok(Arc::new(Framed { budgets: self.budgets.clone(), key: locate(key)?, value: locate(value)? }))
    }
}

impl Claim for Framed {
    fn download_bytes(&self, lazy: bool) -> Result<Option<usize>> {
        Ok(self.downloads(lazy).iter().any(Option::is_some).then_some(self.budgets.charge))
    }

    fn download(self: Arc<Self>, lazy: bool) -> BoxFuture<'static, Result<Downloaded>> {
        let [key, value] = self.downloads(lazy).map(Option::<&StoredObject>::cloned);
        let is_compressed = key.iter().chain(&value).any(|stored| stored.codec.is_some());
        let to_download = self.budgets.stored.join();
        let to_inflate = is_compressed.then(|| self.budgets.inflated.join());
        async move {
            let key = measure(key).await?;
            let value = measure(value).await?;
            let (turn, budget) = to_download.await;
            // Twice the size: the payload, and the byte ranges that it is assembled from.
            let permit = budget.take(key.iter().chain(&value).map(|(_, size)| size.saturating_mul(2)).sum()).await;
            drop(turn);
            let key = download(key).await?;
            let value = download(value).await?;

            let turn = OptionFuture::from(to_inflate).await;
            let key = inflate(key).await?;
            let value = inflate(value).await?;
            let _permit = match turn {
                Some((_turn, budget)) => budget.take(key.iter().chain(&value).map(Vec::capacity).sum()).await,
                None => permit,
            };
            Ok(Downloaded { key, value, _permit })
        }
        .boxed()
    }

    fn unwrap(&self, contents: &mut Contents) {
        for (field, bytes) in [(&self.key, &mut contents.key), (&self.value, &mut contents.value)] {
            if let (Field::AfterFlagByte, Some(bytes)) = (field, bytes) {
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

impl OrderedBudget {
    fn new(bytes: usize) -> Self {
        Self { budget: Budget::new(bytes), turn: Arc::default() }
    }

    /// Joins the queue during this call, rather than when the future is first polled.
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
    /// Returns the key and the value, where they must be downloaded before the record is handed over.
    fn downloads(&self, lazy: bool) -> [Option<&StoredObject>; 2] {
        [self.key.stored(), self.value.stored().filter(|_| !lazy)]
    }
}

impl Field<StoredObject> {
    fn stored(&self) -> Option<&StoredObject> {
        if let Self::Stored(stored) = self { Some(stored) } else { None }
    }
}

impl StoredObject {
    fn decode(&self, chunks: Chunks) -> Chunks {
        match self.codec {
            Some(codec) => transform(chunks, self.object.uri.clone(), u64::MAX, move |stored| codec.reader(stored)),
            None => chunks,
        }
    }
}

async fn measure(stored: Option<StoredObject>) -> Result<Option<(StoredObject, usize)>> {
    let Some(stored) = stored else { return Ok(None) };
    let size = stored.object.fit_in_memory(stored.object.size().await?)?;
    Ok(Some((stored, size)))
}

async fn download(measured: Option<(StoredObject, usize)>) -> Result<Option<(StoredObject, Vec<u8>)>> {
    let Some((stored, size)) = measured else { return Ok(None) };
    let bytes = collect(stored.object.clone().chunks(size as u64, Budget::unlimited()), size).await?;
    Ok(Some((stored, bytes)))
}

async fn inflate(downloaded: Option<(StoredObject, Vec<u8>)>) -> Result<Option<Vec<u8>>> {
    let Some((stored, bytes)) = downloaded else { return Ok(None) };
    let size = bytes.len();
    let mut len = 0;
    let chunks = stored.decode(stream::iter((size > 0).then(|| Ok(bytes.into()))).boxed());
    let within_limit = chunks.and_then(move |chunk| {
        len += chunk.len() as u64;
        future::ready(stored.object.fit_in_memory(len).map(|_| chunk))
    });
    collect(within_limit.boxed(), size).await.map(Some)
}
