//! The state that a consumer's calls, downloads and messages share.
//!
//! One lock guards [`State`]. It is held briefly, and never across a poll or a callback.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rdkafka::consumer::{ConsumerContext, StreamConsumer};
use tokio::runtime::Handle;

use super::driver::Driver;
use super::lookup::Lookups;
use super::pending::{Claims, PendingRecord};
use super::start::Starts;
use crate::consumer::RecvError;
use crate::consumer::buffer::{AckToken, AssignmentEpoch, Buffer, PartitionId};
use crate::kafka::offsets::{OffsetAndEpoch, OffsetStore};
use crate::{Error, ErrorKind, Result};

pub(crate) struct Shared<C: ConsumerContext + 'static> {
    pub(crate) state: Mutex<State<C>>,
    pub(crate) driver: Driver<C>,
    pub(crate) claims: Claims,
    pub(crate) lookups: Lookups,
    pub(crate) done_when: DoneWhen,
    pub(crate) runtime: Handle,
    pub(crate) expired: AtomicU64,
    pub(crate) erased: AtomicU64,
    /// Whether the application has asked for the group metadata, which only a transaction needs.
    pub(crate) is_transactional: AtomicBool,
    /// Keeps explicit commits in order, so that a slow one cannot move the group back.
    pub(crate) committing: Mutex<()>,
}

pub(crate) struct State<C: ConsumerContext + 'static> {
    pub(crate) buffer: Buffer<PendingRecord, RecvError>,
    /// The records that count as done at the next `recv`.
    dropped: VecDeque<AckToken>,
    /// Whether the application marks records done here, and not just in its transactions.
    pub(crate) has_acknowledged: bool,
    pub(super) starts: Starts,
    pub(super) is_fetching_topic_ids: bool,
    /// Indexed by lane. `None` if librdkafka stores offsets by itself.
    offset_stores: Option<Vec<Option<EpochOffsetStore<C>>>>,
    /// Taken on close.
    client: Option<Arc<StreamConsumer<C>>>,
}

/// An offset store, and the assignment epoch that it was made for.
type EpochOffsetStore<C> = (AssignmentEpoch, OffsetStore<C>);

/// When a record counts as done, besides when it is acknowledged.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum DoneWhen {
    /// It has been dropped, and the application asks for another.
    Dropped,
    HandedOver,
    Acknowledged,
    /// librdkafka stores offsets by itself.
    Polled,
}

impl<C: ConsumerContext + 'static> Shared<C> {
    pub(crate) fn client(&self) -> Result<Arc<StreamConsumer<C>>> {
        self.state.lock().client.clone().ok_or_else(closed)
    }

    /// Changes the state from outside `recv`, and wakes every waiting `recv`.
    pub(crate) fn change<T>(self: &Arc<Self>, change: impl FnOnce(&mut State<C>, Instant) -> T) -> T {
        let mut state = self.state.lock();
        let now = Instant::now();
        let result = change(&mut state, now);
        self.start_downloads(&mut state, now);
        drop(state);
        self.driver.changed().notify_waiters();
        result
    }

    /// Ends the downloads and every `recv`, and returns the client. Messages may keep the rest of the state alive.
    pub(crate) fn close(self: &Arc<Self>) -> Option<Arc<StreamConsumer<C>>> {
        let client = self.change(|state, _| {
            state.assign(&BTreeSet::new());
            state.client.take()
        });
        self.driver.close();
        self.lookups.close();
        client
    }
}

impl<C: ConsumerContext + 'static> State<C> {
    pub(crate) fn new(
        client: Arc<StreamConsumer<C>>,
        buffer: Buffer<PendingRecord, RecvError>,
        done_when: DoneWhen,
    ) -> Result<Self> {
        let offset_stores = (done_when != DoneWhen::Polled).then(Vec::new);
        let starts = Starts::new(&client, done_when)?;
        Ok(Self {
            buffer,
            dropped: VecDeque::new(),
            has_acknowledged: false,
            starts,
            is_fetching_topic_ids: false,
            offset_stores,
            client: Some(client),
        })
    }

    /// Returns whether the consumer is closed. Closing discards the records read ahead, so a record from a later poll
    /// would follow a gap and must not be handed over.
    pub(crate) fn is_closed(&self) -> bool {
        self.client.is_none()
    }

    pub(crate) fn should_poll(&mut self, now: Instant) -> bool {
        !self.is_closed() && self.buffer.should_poll(now)
    }

    /// Returns whether the next polled record could be the application's next, with nothing to do before the poll.
    pub(crate) fn may_poll_direct(&self) -> bool {
        !self.is_closed() && self.buffer.is_empty() && !self.buffer.pauses.has_changes()
    }

    pub(crate) fn assign(&mut self, assigned: &BTreeSet<PartitionId>) {
        self.buffer.assign(assigned, Instant::now());
        for store in self.offset_stores.iter_mut().flatten() {
            store.take_if(|(epoch, _)| self.buffer.partition_mut(*epoch).is_none());
        }
    }

    /// Marks one record done.
    pub(crate) fn finish(&mut self, token: AckToken, now: Instant) {
        if let Some(position) = self.buffer.finish(token, now) {
            self.store(token.epoch, position);
        }
    }

    /// Notes a record that is done at the next `recv`. Consecutive records become one run, which is finished as one.
    pub(crate) fn add_dropped(&mut self, token: AckToken) {
        if let Some(last) = self.dropped.back_mut().filter(|last| last.epoch == token.epoch)
            && let Some(run) = last.span.join(token.span)
        {
            last.span = run;
        } else {
            self.dropped.push_back(token);
        }
    }

    pub(crate) fn finish_dropped(&mut self, now: Instant) {
        while let Some(token) = self.dropped.pop_front() {
            self.finish(token, now);
        }
    }

    /// Stores a partition's offset. This runs under the lock, which keeps the stored offsets in order.
    pub(crate) fn store(&mut self, epoch: AssignmentEpoch, position: OffsetAndEpoch) {
        let (Some(client), Some(stores)) = (&self.client, &mut self.offset_stores) else { return };
        stores.resize_with(stores.len().max(epoch.lane + 1), || None);
        let Some(partition) = self.buffer.partition_mut(epoch) else { return };
        let store = &mut stores[epoch.lane];
        store.take_if(|(of, _)| *of != epoch);
        let (_, store) = store
            .get_or_insert_with(|| (epoch, OffsetStore::new(client.clone(), &partition.id.topic, partition.id.number)));
        // This fails only for a partition that is being revoked.
        store.store(position);
    }
}

/// Waits until no other thread holds the client, or the time is up.
pub(crate) fn wait_until_unshared<T>(client: &mut Arc<T>, limit: Duration) {
    let began = Instant::now();
    while Arc::get_mut(client).is_none() && began.elapsed() < limit {
        std::thread::sleep(Duration::from_millis(5));
    }
}

pub(crate) fn closed() -> Error {
    Error::new(ErrorKind::Closed, "the consumer has been closed")
}
