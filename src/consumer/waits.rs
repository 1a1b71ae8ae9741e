//! Waits that can be ended from outside.
//!
//! A waiting `recv` holds the Kafka client, which leaves its group only when dropped. A stream that has lost a
//! `select!` to the shutdown signal is such a wait, and nobody will poll it again.

use std::future::poll_fn;
use std::sync::{Arc, Weak};
use std::task::Poll;

use futures::FutureExt;
use futures::future::BoxFuture;
use parking_lot::Mutex;

type Wait<T> = Mutex<Option<BoxFuture<'static, T>>>;

pub(super) struct Waits<T>(Mutex<Vec<Weak<Wait<T>>>>);

impl<T> Waits<T> {
    pub(super) fn new() -> Self {
        Self(Mutex::default())
    }

    /// `None` if it has been [dropped](Self::drop_all).
    pub(super) fn run(&self, wait: BoxFuture<'static, T>) -> impl Future<Output = Option<T>> + use<T> {
        let (wait, mut waits) = (Arc::new(Mutex::new(Some(wait))), self.0.lock());
        waits.retain(|wait| wait.strong_count() > 0);
        waits.push(Arc::downgrade(&wait));
        poll_fn(move |cx| wait.lock().as_mut().map_or(Poll::Ready(None), |wait| wait.poll_unpin(cx).map(Some)))
    }

    /// Wakes nobody, and blocks while one of them is being polled.
    pub(super) fn drop_all(&self) {
        let waits = std::mem::take(&mut *self.0.lock());
        waits.iter().filter_map(Weak::upgrade).for_each(|wait| *wait.lock() = None);
    }
}
