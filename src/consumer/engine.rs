//! The consumer's shared state, and the hand-over of records to the application.

use std::sync::atomic::AtomicU64;
use std::sync::{Arc, Weak};
use std::task::Waker;
use std::time::{Duration, Instant};

use futures::FutureExt;
use futures::future::BoxFuture;
use parking_lot::{Mutex, ReentrantMutex, RwLock};
use rdkafka::consumer::{Consumer, ConsumerContext, StreamConsumer};
use rdkafka::error::KafkaError;
use tokio::runtime::Handle;
use tokio_util::task::AbortOnDropHandle;

use super::buffer::{Address, Buffer, Event, Next, Outcome, PartitionId, Stub};
use super::claim::{Claim, Fetched, Resolver, Unread};
use super::poll::Signal;
use super::receipt::{Origin, Receipt};
use super::record::Record;
use super::waits::Waits;
use super::{RecvError, expiry};
use crate::kafka::log::DebugLog;
use crate::telemetry::{self, Direction};
use crate::{Error, ErrorKind, Result};

pub(super) struct Engine<C: ConsumerContext + 'static> {
    /// Taken on close.
    pub(super) client: RwLock<Option<Arc<StreamConsumer<C>>>>,
    /// Taken on close, since it holds the client too.
    pub(super) debug_log: Mutex<Option<DebugLog<C>>>,
    /// Held while the client is polled, moved or paused. A rebalance callback runs under it and may call back in.
    pub(super) polling: ReentrantMutex<()>,
    /// Never held across a poll, so that a callback can wait for handlers to acknowledge.
    pub(super) state: Mutex<State>,
    pub(super) signal: Arc<Signal>,
    pub(super) waker: Waker,
    pub(super) waits: Waits<Result<Handover, RecvError>>,
    pub(super) resolver: Resolver,
    pub(super) done_when: DoneWhen,
    /// The longest that the client goes unpolled while the application waits.
    pub(super) poll_period: Duration,
    pub(super) runtime: Handle,
    pub(super) expired: AtomicU64,
    /// Keeps explicit commits in order, so that a slow one cannot move the group back.
    pub(super) committing: ReentrantMutex<()>,
}

pub(super) struct State {
    pub(super) buffer: Buffer<Slot, RecvError>,
    pub(super) last_poll: Instant,
    pub(super) dropped: Vec<Stub>,
    /// Whether the application marks records done here, and not just in its transactions.
    pub(super) has_acknowledged: bool,
    /// What was read ahead has been dropped, so whatever a late poll brings would come after a gap.
    pub(super) is_closed: bool,
}

/// When a record counts as done, besides when it is acknowledged.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum DoneWhen {
    /// It has been dropped, and the application asks for another.
    Dropped,
    HandedOver,
    Acknowledged,
    /// librdkafka stores offsets by itself.
    Polled,
}

/// A record in the buffer.
pub(super) struct Slot {
    pub(super) record: Record,
    pub(super) claim: Option<Claim>,
    pub(super) fetched: Option<Box<Fetched>>,
    pub(super) download: Option<AbortOnDropHandle<()>>,
}

/// A record on its way to the application.
pub(super) struct Handover {
    pub(super) record: Record,
    pub(super) unread: Option<Unread>,
    pub(super) receipt: Receipt,
}

impl<C: ConsumerContext + 'static> Engine<C> {
    pub(super) fn client(&self) -> Result<Arc<StreamConsumer<C>>> {
        self.client.read().clone().ok_or_else(closed)
    }

    /// All state is in `self`, which is what makes this cancel safe.
    pub(super) async fn recv(self: &Arc<Self>) -> Result<Handover, RecvError> {
        let client = self.client().map_err(RecvError::other)?;
        self.finish_dropped(&client);
        let now = Instant::now();
        self.pump(&client, &mut client.stream(), now);
        if let Some(next) = self.hand_over(&client, now) {
            return next;
        }
        drop(client);
        self.waits.run(self.clone().wait().boxed()).await.unwrap_or_else(|| Err(RecvError::other(closed())))
    }

    async fn wait(self: Arc<Self>) -> Result<Handover, RecvError> {
        let client = self.client().map_err(RecvError::other)?;
        // It must live while we wait, or the client forgets whom to wake.
        let mut stream = client.stream();
        loop {
            let changed = self.signal.changed.notified();
            let now = Instant::now();
            let more = self.pump(&client, &mut stream, now);
            if let Some(next) = self.hand_over(&client, now) {
                return next;
            }
            if more {
                tokio::task::yield_now().await;
                continue;
            }
            let (tick, retry) = (now + self.poll_period, self.state.lock().buffer.next_retry());
            _ = tokio::time::timeout_at(retry.map_or(tick, |retry| retry.min(tick)).into(), changed).await;
        }
    }

    /// Changes the buffer from outside `recv`, and lets every waiting `recv` look again.
    pub(super) fn change<T>(self: &Arc<Self>, change: impl FnOnce(&mut Buffer<Slot, RecvError>) -> T) -> T {
        let mut state = self.state.lock();
        let result = change(&mut state.buffer);
        self.start_downloads(&mut state.buffer);
        drop(state);
        self.signal.changed.notify_waiters();
        result
    }

    /// Called under the state's lock, which keeps a partition's stored offsets in order.
    pub(super) fn store_offset(&self, client: &StreamConsumer<C>, done: Option<(&PartitionId, i64)>) {
        let Some((partition, offset)) = done.filter(|_| self.done_when != DoneWhen::Polled) else { return };
        // rdkafka adds the one back. This fails only for a partition that is being revoked.
        if let Err(error) = client.store_offset(&partition.topic, partition.number, offset - 1) {
            tracing::debug!(%error, ?partition, offset, "offset not stored");
        }
    }

    pub(super) fn start_downloads(self: &Arc<Self>, buffer: &mut Buffer<Slot, RecvError>) {
        buffer.start_downloads(|address, slot| {
            slot.fetched = None;
            let partition = PartitionId { topic: slot.record.topic.clone(), number: slot.record.partition };
            let fetch = self.resolver.fetch(slot.claim.as_ref().expect("only a claim is downloaded"));
            let task = download(Arc::downgrade(self), fetch, partition, address);
            slot.download = Some(AbortOnDropHandle::new(self.runtime.spawn(task)));
        });
    }

    fn finish_dropped(&self, client: &StreamConsumer<C>) {
        let State { buffer, dropped, .. } = &mut *self.state.lock();
        for stub in dropped.drain(..) {
            self.store_offset(client, buffer.finish(stub));
        }
    }

    fn hand_over(self: &Arc<Self>, client: &StreamConsumer<C>, now: Instant) -> Option<Result<Handover, RecvError>> {
        let mut state = self.state.lock();
        if state.is_closed {
            return Some(Err(RecvError::other(closed())));
        }
        let buffer = &mut state.buffer;
        let others_may_wait = !buffer.holds_only_a_ready_record();
        let next = loop {
            match buffer.next(now) {
                None => return None,
                Some(Next::Expired(stub)) => {
                    self.store_offset(client, buffer.finish(stub));
                    // There is room again, and perhaps a partition to resume.
                    self.signal.changed.notify_waiters();
                }
                Some(Next::Event(Event::EndOfPartition(number))) => {
                    break Err(RecvError::kafka(KafkaError::PartitionEOF(number)));
                }
                Some(Next::Event(Event::Error(error))) => {
                    telemetry::error(Direction::Consume, error.kind());
                    break Err(error);
                }
                Some(Next::Record(slot, stub)) => {
                    if self.done_when == DoneWhen::HandedOver {
                        self.store_offset(client, buffer.finish(stub));
                    }
                    break Ok((slot, stub));
                }
            }
        };
        self.start_downloads(buffer);
        drop(state);
        if others_may_wait {
            self.signal.changed.notify_waiters();
        }
        Some(next.map(|(slot, stub)| self.wrap(slot, stub)))
    }

    fn wrap(self: &Arc<Self>, Slot { mut record, claim, fetched, .. }: Slot, stub: Stub) -> Handover {
        let unread = self.resolver.restore(&mut record, claim, fetched);
        let receipt = Receipt::new(Arc::<Self>::downgrade(self), stub, self.done_when == DoneWhen::Dropped);
        Handover { record, unread, receipt }
    }
}

impl<C: ConsumerContext + 'static> Origin for Engine<C> {
    fn finish(&self, stub: Stub) {
        if let Ok(client) = self.client() {
            let mut state = self.state.lock();
            state.has_acknowledged = true;
            self.store_offset(&client, state.buffer.finish(stub));
        }
    }

    fn dropped(&self, stub: Stub, read_failed: bool) {
        let mut state = self.state.lock();
        if !read_failed {
            state.dropped.push(stub);
        } else if let Some(PartitionId { topic, number: partition }) = state.buffer.partition(stub.tenure) {
            let offset = stub.span.end - 1;
            tracing::warn!(?topic, partition, offset, "nothing past a record dropped after a failed read is committed");
        }
    }

    fn keep_alive(self: Arc<Self>) {
        if self.state.lock().last_poll.elapsed() < self.poll_period / 8 || self.polling.is_locked() {
            return;
        }
        // Not within the read: a rebalance callback may wait for that very read to end.
        self.runtime.clone().spawn_blocking(move || {
            if let (Some(_polling), Ok(client)) = (self.polling.try_lock(), self.client()) {
                self.pump(&client, &mut client.stream(), Instant::now());
                self.signal.changed.notify_waiters();
            }
        });
    }

    fn explain_missing(
        self: Arc<Self>,
        partition: PartitionId,
        address: Address,
        missing: Error,
    ) -> BoxFuture<'static, Error> {
        expiry::explain_missing(Arc::downgrade(&self), partition, address, missing).boxed()
    }
}

fn closed() -> Error {
    Error::new(ErrorKind::Closed, "the consumer has been closed")
}

/// A task of its own, so that it survives a cancelled `recv`. Dropping the record aborts it.
async fn download<C: ConsumerContext + 'static>(
    engine: Weak<Engine<C>>,
    fetch: BoxFuture<'static, Result<Fetched>>,
    partition: PartitionId,
    address: Address,
) {
    // A panic in a store's client must not leave the partition waiting for ever.
    let panicked = |_| Err(Error::new(ErrorKind::Unavailable, "the download panicked"));
    let result = match std::panic::AssertUnwindSafe(fetch).catch_unwind().await.unwrap_or_else(panicked) {
        Err(error) if error.kind() == ErrorKind::Missing => {
            Err(expiry::explain_missing(engine.clone(), partition, address, error).await)
        }
        result => result,
    };
    let outcome = |slot: &mut Slot| match result {
        Ok(fetched) => {
            slot.fetched = Some(Box::new(fetched));
            Outcome::Resolved
        }
        Err(error) if error.kind() == ErrorKind::Expired => Outcome::Expired,
        Err(error) => Outcome::Failed(RecvError::unresolved(&slot.record, error)),
    };
    if let Some(engine) = engine.upgrade() {
        engine.change(|buffer| buffer.complete(address, outcome));
    }
}
