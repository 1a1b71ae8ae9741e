//! Exclusive access to the Kafka client, without ever blocking on it.
//!
//! A poll runs the user's callbacks, which may block on anything. So a thread moves the client out of the mutex while
//! it uses it, which is called a *turn*. A thread that finds the client gone queues a request, and the request is
//! served before that turn ends.

use std::collections::VecDeque;
use std::marker::PhantomData;

/// A mutex: parking_lot's, or loom's in the tests.
pub(super) trait Lock<T> {
    fn new(value: T) -> Self;
    fn with<U>(&self, work: impl FnOnce(&mut T) -> U) -> U;
}

impl<T> Lock<T> for parking_lot::Mutex<T> {
    fn new(value: T) -> Self {
        Self::new(value)
    }

    fn with<U>(&self, work: impl FnOnce(&mut T) -> U) -> U {
        work(&mut self.lock())
    }
}

/// Gives out the value `T` to one thread at a time. `R` is a request to the thread that has it.
pub(super) struct Turns<T, R, L = parking_lot::Mutex<Slot<T, R>>>(L, PhantomData<fn(T, R)>);

pub(super) struct Slot<T, R> {
    value: Option<T>,
    requests: VecDeque<R>,
    /// A caller found the value gone, and must be woken when it is back.
    is_missed: bool,
    is_closed: bool,
}

/// Exclusive use of the value. If it is dropped without [`end`](Self::end), as in a panic, the next turn serves the
/// queued requests.
pub(super) struct Turn<'a, T, R, L: Lock<Slot<T, R>> = parking_lot::Mutex<Slot<T, R>>> {
    turns: &'a Turns<T, R, L>,
    value: Option<T>,
}

impl<T, R, L: Lock<Slot<T, R>>> Turns<T, R, L> {
    pub(super) fn new(value: T) -> Self {
        Self(
            L::new(Slot { value: Some(value), requests: VecDeque::new(), is_missed: false, is_closed: false }),
            PhantomData,
        )
    }

    pub(super) fn try_take(&self) -> Option<Turn<'_, T, R, L>> {
        self.request_and_take(None)
    }

    /// Queues a request. If this returns a turn, the caller must serve the request itself.
    pub(super) fn request(&self, request: R) -> Option<Turn<'_, T, R, L>> {
        self.request_and_take(Some(request))
    }

    /// Returns whether no turn is running and no request is queued. If a turn is running, its [`Turn::end`] reports
    /// that a caller is waiting.
    pub(super) fn is_idle(&self) -> bool {
        self.0.with(|slot| {
            slot.is_missed |= slot.value.is_none();
            slot.value.is_some() && slot.requests.is_empty()
        })
    }

    pub(super) fn has_requests(&self) -> bool {
        self.0.with(|slot| !slot.requests.is_empty())
    }

    /// Drops the value and the requests: now, or at the end of the turn that is under way.
    pub(super) fn close(&self) {
        drop(self.0.with(|slot| {
            slot.is_closed = true;
            (slot.value.take(), std::mem::take(&mut slot.requests))
        }));
    }

    fn request_and_take(&self, mut request: Option<R>) -> Option<Turn<'_, T, R, L>> {
        let value = self.0.with(|slot| {
            slot.requests.extend(request.take_if(|_| !slot.is_closed));
            slot.is_missed |= slot.value.is_none();
            slot.value.take()
        });
        value.map(|value| Turn { turns: self, value: Some(value) })
    }
}

impl<T, R, L: Lock<Slot<T, R>>> Turn<'_, T, R, L> {
    pub(super) fn value(&mut self) -> &mut T {
        self.value.as_mut().expect("it is only taken when the turn ends")
    }

    pub(super) fn next_request(&self) -> Option<R> {
        self.turns.0.with(|slot| slot.requests.pop_front())
    }

    /// Serves the queued requests, and puts the value back under the same lock that finds the queue empty. Returns
    /// whether a caller found the value gone and must be woken.
    pub(super) fn end(mut self, mut serve: impl FnMut(R)) -> bool {
        loop {
            let next = self.turns.0.with(|slot| {
                slot.requests.pop_front().ok_or_else(|| {
                    slot.value = self.value.take_if(|_| !slot.is_closed);
                    std::mem::take(&mut slot.is_missed)
                })
            });
            match next {
                Ok(request) => serve(request),
                Err(was_missed) => return was_missed,
            }
        }
    }
}

impl<T, R, L: Lock<Slot<T, R>>> Drop for Turn<'_, T, R, L> {
    fn drop(&mut self) {
        if self.value.is_some() {
            self.turns.0.with(|slot| slot.value = self.value.take_if(|_| !slot.is_closed));
        }
    }
}

#[cfg(test)]
mod tests {
    use loom::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
    use loom::sync::{Arc, Mutex};
    use loom::thread;

    use super::*;

    impl<T> Lock<T> for Mutex<T> {
        fn new(value: T) -> Self {
            Self::new(value)
        }

        fn with<U>(&self, work: impl FnOnce(&mut T) -> U) -> U {
            work(&mut self.lock().unwrap())
        }
    }

    /// A request is a number to add up.
    type Checked<T> = Turns<T, usize, Mutex<Slot<T, usize>>>;

    fn submit<T>(turns: &Checked<T>, request: usize, served: &AtomicUsize) {
        if let Some(turn) = turns.request(request) {
            turn.end(|request| _ = served.fetch_add(request, SeqCst));
        }
    }

    #[test]
    fn every_request_is_served_once_whoever_has_the_turn() {
        loom::model(|| {
            let shared = Arc::new((Checked::new(()), AtomicUsize::new(0)));
            let callers = [1, 10].map(|request| {
                let shared = shared.clone();
                thread::spawn(move || submit(&shared.0, request, &shared.1))
            });
            submit(&shared.0, 100, &shared.1);
            callers.into_iter().for_each(|caller| caller.join().unwrap());
            assert!(shared.1.load(SeqCst) == 111 && shared.0.is_idle());
        });
    }

    /// loom fails a model that deadlocks.
    #[test]
    fn a_callback_can_wait_for_a_thread_that_makes_a_request() {
        loom::model(|| {
            let shared = Arc::new((Checked::new(()), AtomicUsize::new(0)));
            let handler = shared.clone();
            let handler = thread::spawn(move || submit(&handler.0, 1, &handler.1));
            let polling = shared.0.try_take();
            handler.join().unwrap();
            polling.map(|turn| turn.end(|request| _ = shared.1.fetch_add(request, SeqCst)));
            assert_eq!(shared.1.load(SeqCst), 1);
        });
    }

    #[test]
    fn whoever_finds_a_turn_under_way_is_woken_at_its_end() {
        loom::model(|| {
            let shared = Arc::new((Checked::new(()), AtomicBool::new(false)));
            let other = shared.clone();
            let other = thread::spawn(move || other.1.store(other.0.try_take().unwrap().end(drop), SeqCst));
            let was_idle = shared.0.is_idle();
            other.join().unwrap();
            assert_eq!(shared.1.load(SeqCst), !was_idle);
        });
    }

    #[test]
    fn closing_lets_go_of_the_client_even_during_a_turn() {
        loom::model(|| {
            let client = std::sync::Arc::new(());
            let turns = Arc::new(Checked::new(client.clone()));
            let other = turns.clone();
            let other = thread::spawn(move || other.try_take().map(|turn| turn.end(drop)));
            turns.close();
            other.join().unwrap();
            assert!(std::sync::Arc::strong_count(&client) == 1 && turns.try_take().is_none());
        });
    }
}
