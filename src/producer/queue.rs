//! Waiting for one's turn, and the transaction that a waiting record belongs to.

use std::collections::HashMap;
use std::future::poll_fn;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::task::{Poll, Waker};

use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use super::order::{Lane, Order, Place};
use crate::{Error, ErrorKind, Result};

/// The records that have been accepted, and that librdkafka does not have yet.
#[derive(Clone, Default)]
pub(super) struct Queue(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    order: Order,
    wakers: HashMap<Place, Waker>,
    epoch: Arc<Epoch>,
}

/// One transaction, or the time between two. A producer without transactions has a single epoch.
#[derive(Default)]
struct Epoch {
    ended: CancellationToken,
    first_failure: OnceLock<Error>,
}

/// A place in the queue, given up when dropped.
pub(super) struct Ticket {
    queue: Queue,
    epoch: Arc<Epoch>,
    /// Its place among the unsent records. A stream gets a later one in the other lanes.
    accepted: Place,
    place: Place,
    order_lanes: Vec<Lane>,
    memory_lane: Option<Lane>,
    /// The caller has been told that the record goes on, and its attempt has not ended.
    is_promised: AtomicBool,
}

impl Queue {
    /// Whether a record in these lanes would have nothing ahead of it.
    pub(super) fn is_clear(&self, lanes: impl FnOnce() -> Vec<Lane>) -> bool {
        let state = self.0.lock();
        state.order.is_empty() || state.order.is_first(&lanes(), Place::MAX)
    }

    /// From now on a flush waits for the record. Other records do once it has [lined up](Ticket::line_up).
    pub(super) fn accept(&self) -> Ticket {
        let mut state = self.0.lock();
        let place = state.order.join([Lane::UNSENT]);
        Ticket {
            queue: self.clone(),
            epoch: state.epoch.clone(),
            accepted: place,
            place,
            order_lanes: Vec::new(),
            memory_lane: None,
            is_promised: AtomicBool::new(false),
        }
    }

    pub(super) fn unsent(&self) -> usize {
        self.0.lock().order.count(Lane::UNSENT)
    }

    /// Waits until librdkafka has every record accepted so far that has not failed.
    pub(super) async fn drained(&self) {
        self.accept().first_in(&[Lane::UNSENT]).await;
    }

    /// Notes that a record of this epoch will never reach librdkafka.
    pub(super) fn note_failure(&self, error: &Error) {
        self.0.lock().epoch.first_failure.get_or_init(|| error.clone());
    }

    pub(super) fn first_failure(&self) -> Option<Error> {
        self.0.lock().epoch.first_failure.get().cloned()
    }

    /// Cancels every waiting record if `change` succeeds. None reaches librdkafka in between.
    pub(super) fn end_epoch(&self, change: impl FnOnce() -> Result<()>) -> Result<()> {
        let mut state = self.0.lock();
        change()?;
        std::mem::take(&mut state.epoch).ended.cancel();
        state.order.clear();
        state.wakers.drain().for_each(|(_, waker)| waker.wake());
        Ok(())
    }
}

impl Ticket {
    /// Takes a place in the order. Whether nothing is ahead of it.
    pub(super) fn line_up(&mut self, topic: &str, order_lanes: Vec<Lane>) -> bool {
        (self.order_lanes, self.memory_lane) = (order_lanes, Some(Lane::memory(topic)));
        let order = &mut self.queue.0.lock().order;
        self.place = order.join(self.order_lanes.iter().copied().chain(self.memory_lane));
        order.is_first(&self.order_lanes, self.place)
    }

    /// Waits until every record that this one must follow has gone.
    pub(super) async fn turn(&self) {
        self.first_in(&self.order_lanes).await;
    }

    /// Waits until no earlier record of the topic holds memory. This one may then go over budget.
    pub(super) async fn head_of_topic(&self) {
        self.first_in(self.memory_lane.as_slice()).await;
    }

    /// From now on the record can no longer be withdrawn: dropped before its next attempt ends, it has failed.
    pub(super) fn promise(&self) {
        self.is_promised.store(true, Ordering::Relaxed);
    }

    /// Does a record's work, unless its transaction ends first. A failure dooms that transaction.
    pub(super) async fn attempt<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let result = self.epoch.ended.run_until_cancelled(work).await.unwrap_or_else(|| Err(ended()));
        self.is_promised.store(false, Ordering::Relaxed);
        result.inspect_err(|error| _ = self.epoch.first_failure.set(error.clone()))
    }

    /// Runs `send` such that the record cannot slip into a later transaction.
    pub(super) fn within_epoch<T>(&self, send: impl FnOnce() -> T) -> Result<T> {
        let _state = self.queue.0.lock();
        if self.epoch.ended.is_cancelled() { Err(ended()) } else { Ok(send()) }
    }

    /// Lets the next records go. The ticket still stands for the record's memory.
    pub(super) fn leave_order(&self) {
        self.leave(None);
    }

    async fn first_in(&self, lanes: &[Lane]) {
        poll_fn(|cx| {
            let mut state = self.queue.0.lock();
            if state.order.is_first(lanes, self.place) {
                return Poll::Ready(());
            }
            state.wakers.insert(self.place, cx.waker().clone());
            Poll::Pending
        })
        .await;
    }

    fn leave(&self, also: Option<Lane>) {
        let lanes = self.order_lanes.iter().copied().chain(also).map(|lane| (lane, self.place));
        let mut state = self.queue.0.lock();
        state.wakers.remove(&self.place);
        for (lane, place) in lanes.chain([(Lane::UNSENT, self.accepted)]) {
            if let Some(waker) = state.order.leave(lane, place).and_then(|next| state.wakers.remove(&next)) {
                waker.wake();
            }
        }
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        // A progress callback or a store's client has panicked, and the transaction must not commit without it.
        if std::thread::panicking() {
            _ = self.epoch.first_failure.set(Error::new(ErrorKind::Aborted, "a record's send panicked"));
        } else if *self.is_promised.get_mut() {
            let message = "the tokio runtime that a record was enqueued on has shut down";
            _ = self.epoch.first_failure.set(Error::new(ErrorKind::Aborted, message));
        }
        self.leave(self.memory_lane);
    }
}

fn ended() -> Error {
    Error::new(ErrorKind::Aborted, "its transaction ended before the record was sent")
}
