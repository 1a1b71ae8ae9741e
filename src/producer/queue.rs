//! The queue in which records wait for earlier ones, and the transaction that each waiting record belongs to.

use std::collections::HashMap;
use std::future::poll_fn;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::task::{Poll, Waker};

use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use super::order::{Order, OrderKey, Sequence};
use crate::{Error, ErrorKind, Result};

/// The records that have been accepted, and that librdkafka does not have yet.
#[derive(Clone, Default)]
pub(super) struct Queue(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    order: Order,
    wakers: HashMap<Sequence, Waker>,
    epoch: Arc<Epoch>,
}

/// One transaction, or the time between two. A producer without transactions has a single epoch.
#[derive(Default)]
struct Epoch {
    ended: CancellationToken,
    first_failure: OnceLock<Error>,
}

/// A record's entry in the queue. Dropping it removes the entry.
pub(super) struct Ticket {
    queue: Queue,
    epoch: Arc<Epoch>,
    sequence: Sequence,
    order_keys: Vec<OrderKey>,
    memory_key: Option<OrderKey>,
    /// The caller has been told that the record will be sent, and the attempt has not ended.
    is_enqueued: AtomicBool,
}

impl Queue {
    /// Returns whether a new record with these keys would have no record ahead of it.
    pub(super) fn is_clear(&self, order_keys: impl FnOnce() -> Vec<OrderKey>) -> bool {
        let state = self.0.lock();
        state.order.is_empty() || state.order.is_first(&order_keys(), Sequence::MAX)
    }

    /// Accepts a record, so that a flush waits for it. Other records wait for it only once it has [joined the
    /// order](Ticket::join_order).
    pub(super) fn accept(&self) -> Ticket {
        let mut state = self.0.lock();
        let sequence = state.order.join([OrderKey::UNSENT]);
        Ticket {
            queue: self.clone(),
            epoch: state.epoch.clone(),
            sequence,
            order_keys: Vec::new(),
            memory_key: None,
            is_enqueued: AtomicBool::new(false),
        }
    }

    pub(super) fn unsent(&self) -> usize {
        self.0.lock().order.count(OrderKey::UNSENT)
    }

    /// Waits until librdkafka has every record accepted so far that has not failed.
    pub(super) async fn drained(&self) {
        self.accept().first_in(&[OrderKey::UNSENT]).await;
    }

    /// Notes that a record of this epoch will never reach librdkafka.
    pub(super) fn note_failure(&self, error: &Error) {
        self.0.lock().epoch.first_failure.get_or_init(|| error.clone());
    }

    pub(super) fn first_failure(&self) -> Option<Error> {
        self.0.lock().epoch.first_failure.get().cloned()
    }

    /// Runs `change` and, if it succeeds, cancels every waiting record. No record reaches librdkafka in between.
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
    /// Makes later records with one of these keys wait for this one, before it is ready to join the order.
    pub(super) fn hold_place(&mut self, order_keys: Vec<OrderKey>) {
        self.queue.0.lock().order.add_keys(self.sequence, order_keys.iter().copied());
        self.order_keys = order_keys;
    }

    /// Puts the record in the order, ahead of those that were accepted later and have not gone yet. Some of them may
    /// be waiting for it. `order_keys` must include those of a place that it holds.
    ///
    /// Returns whether no record is ahead of it.
    pub(super) fn join_order(&mut self, topic: &str, order_keys: Vec<OrderKey>) -> bool {
        self.order_keys = order_keys;
        self.memory_key = Some(OrderKey::memory(topic));
        let order = &mut self.queue.0.lock().order;
        order.add_keys(self.sequence, self.order_keys.iter().copied().chain(self.memory_key));
        order.is_first(&self.order_keys, self.sequence)
    }

    /// Waits until every record that must precede this one has been sent or has failed.
    pub(super) async fn wait_for_turn(&self) {
        self.first_in(&self.order_keys).await;
    }

    /// Waits until no earlier record of the topic holds memory. This one may then go over budget.
    pub(super) async fn wait_until_first_in_topic(&self) {
        self.first_in(self.memory_key.as_slice()).await;
    }

    /// Notes that the caller can no longer cancel the record. If the ticket is dropped before its next attempt ends,
    /// the record counts as failed.
    pub(super) fn mark_enqueued(&self) {
        self.is_enqueued.store(true, Ordering::Relaxed);
    }

    /// Runs a record's work, unless its transaction ends first. After a failure, that transaction cannot commit.
    pub(super) async fn attempt<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let result = self.epoch.ended.run_until_cancelled(work).await.unwrap_or_else(|| Err(ended()));
        self.is_enqueued.store(false, Ordering::Relaxed);
        result.inspect_err(|error| _ = self.epoch.first_failure.set(error.clone()))
    }

    /// Runs `send` under the queue's lock, so that the record cannot end up in a later transaction.
    pub(super) fn within_epoch<T>(&self, send: impl FnOnce() -> T) -> Result<T> {
        let _state = self.queue.0.lock();
        if self.epoch.ended.is_cancelled() { Err(ended()) } else { Ok(send()) }
    }

    /// Lets the next records be sent. The ticket keeps its position among the records that hold memory.
    pub(super) fn leave_order(&self) {
        self.leave(None);
    }

    async fn first_in(&self, order_keys: &[OrderKey]) {
        poll_fn(|cx| {
            let mut state = self.queue.0.lock();
            if state.order.is_first(order_keys, self.sequence) {
                return Poll::Ready(());
            }
            state.wakers.insert(self.sequence, cx.waker().clone());
            Poll::Pending
        })
        .await;
    }

    fn leave(&self, also: Option<OrderKey>) {
        let order_keys = self.order_keys.iter().copied().chain(also).chain([OrderKey::UNSENT]);
        let mut state = self.queue.0.lock();
        state.wakers.remove(&self.sequence);
        for order_key in order_keys {
            if let Some(waker) = state.order.leave(order_key, self.sequence).and_then(|next| state.wakers.remove(&next))
            {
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
        } else if *self.is_enqueued.get_mut() {
            let message = "the tokio runtime that a record was enqueued on has shut down";
            _ = self.epoch.first_failure.set(Error::new(ErrorKind::Aborted, message));
        }
        self.leave(self.memory_key);
    }
}

fn ended() -> Error {
    Error::new(ErrorKind::Aborted, "its transaction ended before the record was sent")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn keys(topic: &str) -> Vec<OrderKey> {
        crate::SendOrder::default().order_keys(topic, None, None)
    }

    fn joined(queue: &Queue, topic: &str) -> Ticket {
        let mut ticket = queue.accept();
        ticket.join_order(topic, keys(topic));
        ticket
    }

    #[test]
    fn a_record_holds_up_its_own_topic_until_it_leaves_the_order_or_its_epoch_ends() {
        let queue = Queue::default();
        let are_clear = || ["a", "b", "c"].map(|topic| queue.is_clear(|| keys(topic)));
        let tickets = ["a", "b"].map(|topic| joined(&queue, topic));
        assert_eq!(are_clear(), [false, false, true]);
        tickets[0].leave_order();
        assert_eq!(are_clear(), [true, false, true]);
        queue.end_epoch(|| Ok(())).unwrap();
        assert_eq!(are_clear(), [true; 3]);
    }

    #[test]
    fn an_epoch_fails_with_a_refused_record_or_one_that_is_dropped_once_enqueued() {
        let queue = Queue::default();
        drop(joined(&queue, "withdrawn"));
        assert!(queue.first_failure().is_none());
        joined(&queue, "lost").mark_enqueued();
        assert!(queue.first_failure().is_some());

        queue.end_epoch(|| Ok(())).unwrap();
        queue.note_failure(&Error::invalid("refused"));
        assert_eq!(queue.first_failure().unwrap().kind(), ErrorKind::InvalidInput);
    }
}
