//! Follows every record that a producer has accepted to its outcome, whether or not Python asks for that.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use futures::FutureExt;
use futures::future::{BoxFuture, Shared};
use kafka_claim_check::{ClaimCheckProducer, DeliveryFuture};
use parking_lot::Mutex;
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedStr;
use tokio::task::coop::unconstrained;

use crate::callbacks::Callbacks;
use crate::convert::from_timestamp;
use crate::errors::Failure;
use crate::operation::Operation;
use crate::process::{Local, Process};

/// One look at many records costs less than a task for each.
const LOOK_EVERY: Duration = Duration::from_millis(50);

/// A delivered record's partition, offset and timestamp.
type Place = (i32, i64, (u8, i64));

pub(crate) struct Ledger {
    pub(crate) producer: ClaimCheckProducer<Callbacks>,
    process: &'static Process,
    books: Mutex<Books>,
}

#[derive(Default)]
struct Books {
    pending: Vec<Arc<Entry>>,
    /// The failures that Python still has a future for, and has not looked at.
    failed: Vec<(Arc<Entry>, Failure)>,
    /// The first failure that Python can no longer look at, and how many there are.
    lost: Option<(Failure, usize)>,
    is_watched: bool,
}

struct Entry {
    outcome: Shared<BoxFuture<'static, Result<Place, Failure>>>,
    is_seen: AtomicBool,
}

/// A record that has been accepted.
#[pyclass(frozen, module = "kafka_claim_check._native")]
pub(crate) struct Sent(Local<Arc<Entry>>);

impl Ledger {
    pub(crate) fn new(process: &'static Process, producer: ClaimCheckProducer<Callbacks>) -> Self {
        Self { producer, process, books: Mutex::default() }
    }

    pub(crate) fn enter(
        self: &Arc<Self>,
        delivery: DeliveryFuture,
        topic: PyBackedStr,
        partition: Option<i32>,
    ) -> Sent {
        let process = self.process;
        process.undelivered.fetch_add(1, Ordering::Relaxed);
        let outcome = delivery.map(move |outcome| {
            process.undelivered.fetch_sub(1, Ordering::Relaxed);
            let outcome = outcome.inspect_err(|error| process.log_error(&error.to_string()));
            let delivery = outcome.map_err(|error| Failure::from(error).at(&topic, partition, None))?;
            Ok((delivery.partition, delivery.offset, from_timestamp(delivery.timestamp)))
        });
        let entry = Arc::new(Entry { outcome: outcome.boxed().shared(), is_seen: false.into() });
        let mut books = self.books.lock();
        books.pending.push(entry.clone());
        if !std::mem::replace(&mut books.is_watched, true) {
            process.runtime.spawn(self.clone().watch());
        }
        Sent(process.keep(entry))
    }

    /// Waits for the outcome of each record that has been accepted so far.
    pub(crate) fn settled(&self) -> impl Future<Output = ()> + use<> {
        let pending = self.books.lock().pending.clone();
        async move {
            for entry in pending {
                _ = entry.outcome.clone().await;
            }
        }
    }

    /// Returns the first failure that Python has not been shown, and how many there are.
    pub(crate) fn take_unseen(&self) -> Option<(Failure, usize)> {
        let mut books = self.books.lock();
        books.update();
        let failed = std::mem::take(&mut books.failed);
        failed.into_iter().for_each(|(_, failure)| books.lose(failure));
        books.lost.take()
    }

    /// An abort is how a program deals with the failures of its transaction.
    pub(crate) fn forgive(&self) {
        let mut books = self.books.lock();
        books.pending.iter().for_each(|entry| entry.is_seen.store(true, Ordering::SeqCst));
        books.failed.clear();
        books.lost = None;
    }

    /// It keeps the producer alive, so that records are sent even if Python has dropped that.
    async fn watch(self: Arc<Self>) {
        loop {
            tokio::time::sleep(LOOK_EVERY).await;
            let mut books = self.books.lock();
            books.update();
            books.is_watched = !books.pending.is_empty();
            if !books.is_watched {
                break;
            }
        }
        // Dropping a producer blocks.
        tokio::task::spawn_blocking(move || drop(self));
    }
}

impl Books {
    fn update(&mut self) {
        self.pending.retain(|entry| {
            let Some(outcome) = unconstrained(entry.outcome.clone()).now_or_never() else { return true };
            self.failed.extend(outcome.err().map(|failure| (entry.clone(), failure)));
            false
        });
        for (entry, failure) in std::mem::take(&mut self.failed) {
            // Python marks a failure before it drops the future, so the count is read first.
            match (Arc::strong_count(&entry), entry.is_seen.load(Ordering::SeqCst)) {
                (_, true) => {}
                (1, false) => self.lose(failure),
                (_, false) => self.failed.push((entry, failure)),
            }
        }
    }

    fn lose(&mut self, failure: Failure) {
        self.lost.get_or_insert((failure, 0)).1 += 1;
    }
}

#[pymethods]
impl Sent {
    fn outcome(&self) -> PyResult<Operation> {
        Ok(Operation::new(self.0.process, self.0.get()?.outcome.clone()))
    }

    fn is_done(&self) -> PyResult<bool> {
        Ok(self.0.get()?.outcome.peek().is_some())
    }

    fn mark_seen(&self) {
        if let Ok(entry) = self.0.get() {
            entry.is_seen.store(true, Ordering::SeqCst);
        }
    }
}
