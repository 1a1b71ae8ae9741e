//! Runs the transfers of many records at once, and yields their results in order.

use std::collections::VecDeque;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use futures::{FutureExt, Stream};
use tokio::sync::Semaphore;
use tokio_util::task::AbortOnDropHandle;

use super::RecordBody;
use super::budget::Permit;
use super::check_in::Work;
use crate::wire::names::ObjectId;
use crate::{PayloadStore, Result, task};

/// How many inline records a batch looks past to find the next transfer.
const RECORDS_AHEAD: usize = 10_000;

/// A transfer starts once it has memory from the store's budget, and holds that until its result is taken.
///
/// A batch never waits for memory. Another batch may hold all of it, and be waiting for this one's caller. So the
/// first record starts regardless, and the others are tried again whenever the batch is polled.
pub(super) struct Batch<'a> {
    store: PayloadStore,
    unplanned: Box<dyn Iterator<Item = Result<Work>> + Send + 'a>,
    /// The next transfer, if there was no memory for it.
    waiting: Option<Work>,
    started: VecDeque<Started>,
    slots: Arc<Semaphore>,
}

enum Started {
    Done(Result<RecordBody>),
    Transferring { task: AbortOnDropHandle<Result<(RecordBody, Option<ObjectId>)>>, _permit: Option<Permit> },
}

impl<'a> Batch<'a> {
    pub(super) fn new(store: &PayloadStore, work: impl Iterator<Item = Result<Work>> + Send + 'a) -> Self {
        Self {
            store: store.clone(),
            unplanned: Box::new(work.fuse()),
            waiting: None,
            started: VecDeque::new(),
            slots: Arc::new(Semaphore::new(store.options().concurrency)),
        }
    }

    /// Starts the next record. Returns `None` if there is none, or no memory for it.
    fn start_next(&mut self) -> Option<Started> {
        let work = match self.waiting.take().map(Ok).or_else(|| self.unplanned.next())? {
            Ok(Work::Done(record)) => return Some(Started::Done(Ok(record))),
            Ok(transfer) => transfer,
            Err(error) => return Some(Started::Done(Err(error))),
        };
        let permit = match work.memory(&self.store) {
            Ok(bytes) => self.store.options().batch_budget.take_now(bytes),
            Err(error) => return Some(Started::Done(Err(error))),
        };
        if permit.is_none() && !self.started.is_empty() {
            self.waiting = Some(work);
            return None;
        }
        let (store, slots) = (self.store.clone(), self.slots.clone());
        let task = task::spawn(async move {
            let _slot = slots.acquire().await;
            work.run(&store).await
        });
        Some(Started::Transferring { task, _permit: permit })
    }

    /// The caller may have taken long to ask for an upload's result.
    fn unless_stale(&self, (record, id): (RecordBody, Option<ObjectId>)) -> Result<RecordBody> {
        if let Some(id) = id {
            id.require_fresh(self.store.options().max_upload_age)?;
        }
        Ok(record)
    }
}

impl Stream for Batch<'_> {
    type Item = Result<RecordBody>;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        while self.started.len() < RECORDS_AHEAD
            && let Some(started) = self.start_next()
        {
            self.started.push_back(started);
        }
        let result = match self.started.front_mut() {
            None => return Poll::Ready(None),
            Some(Started::Done(result)) => std::mem::replace(result, Ok(RecordBody::default())),
            Some(Started::Transferring { task, .. }) => {
                let finished = ready!(task.poll_unpin(cx)).map_err(task::interrupted).flatten();
                finished.and_then(|finished| self.unless_stale(finished))
            }
        };
        self.started.pop_front();
        Poll::Ready(Some(result))
    }
}
