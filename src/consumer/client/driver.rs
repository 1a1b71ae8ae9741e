//! The only code that polls, pauses or seeks the Kafka client.
//!
//! The client is polled only while the application waits in `recv` or reads a lazy payload.
//! So a stuck application still trips `max.poll.interval.ms`.

use std::cell::Cell;
use std::ptr;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, mpsc};
use std::task::{Context, Poll, Wake, Waker};
use std::time::{Duration, Instant};

use rdkafka::consumer::{Consumer, ConsumerContext, StreamConsumer};
use rdkafka::error::{KafkaError, KafkaResult};
use rdkafka::message::BorrowedMessage;
use rdkafka::{Message, Offset, TopicPartitionList};
use tokio::sync::Notify;

use super::pending::PendingRecord;
use super::shared::{Shared, closed};
use super::turns::{Turn, Turns};
use crate::consumer::RecvError;
use crate::consumer::buffer::pauses::Changes;
use crate::consumer::buffer::{AckToken, Admitted, PartitionId};
use crate::kafka::log::DebugLog;
use crate::kafka::offsets::{OffsetAndEpoch, leader_epoch};
use crate::kafka::stream::OwnedStream;
use crate::{Error, Result};

/// Limits how long one turn can occupy a runtime thread or delay a request.
const POLLS_PER_TURN: usize = 1_024;

/// How long a caller waits for its request. A longer turn is assumed to be in a user's callback, so the caller leaves
/// the request queued and returns.
const ANSWER_WITHIN: Duration = Duration::from_millis(100);

thread_local! {
    /// The driver that this thread is polling, so that calls made from one of its callbacks run at once.
    static POLLING: Cell<*const ()> = const { Cell::new(ptr::null()) };
}

pub(crate) struct Driver<C: ConsumerContext + 'static> {
    turns: Turns<Box<Poller<C>>, Request<C>>,
    signal: Arc<Signal>,
}

struct Poller<C: ConsumerContext + 'static> {
    stream: OwnedStream<C>,
    debug_log: Option<DebugLog<C>>,
    waker: Waker,
    client: Arc<StreamConsumer<C>>,
}

type Request<C> = Box<dyn FnOnce(&Arc<Shared<C>>) + Send>;

type PollerTurn<'a, C> = Turn<'a, Box<Poller<C>>, Request<C>>;

/// What one poll has brought.
enum Polled {
    /// A record that has skipped the buffer, and counts as handed over.
    Direct(PendingRecord, AckToken),
    Record {
        wants_more: bool,
    },
    Event,
    Nothing,
}

/// The waker that the client is polled with.
#[derive(Default)]
struct Signal {
    was_woken: AtomicBool,
    changed: Notify,
}

impl Wake for Signal {
    fn wake(self: Arc<Self>) {
        self.was_woken.store(true, Ordering::Relaxed);
        self.changed.notify_waiters();
    }
}

impl<C: ConsumerContext + 'static> Driver<C> {
    pub(crate) fn new(client: Arc<StreamConsumer<C>>) -> Self {
        let signal = Arc::<Signal>::default();
        let stream = OwnedStream::new(client.clone());
        let debug_log = DebugLog::divert(&client);
        Self { turns: Turns::new(Box::new(Poller { stream, debug_log, waker: signal.clone().into(), client })), signal }
    }

    /// Returns the `Notify` that wakes every waiting `recv`.
    pub(crate) fn changed(&self) -> &Notify {
        &self.signal.changed
    }

    /// Returns whether no turn is running and no request is queued. Otherwise a revoke or a seek may be in progress,
    /// and no record may be handed over.
    pub(crate) fn is_idle(&self) -> bool {
        self.turns.is_idle()
    }

    /// Releases the client.
    pub(crate) fn close(&self) {
        self.turns.close();
    }
}

impl<C: ConsumerContext + 'static> Shared<C> {
    /// Polls for one turn. Returns `false` if another thread has the client; that thread notifies when it has finished.
    pub(crate) fn poll_client(self: &Arc<Self>, now: Instant) -> bool {
        let Some(mut turn) = self.driver.turns.try_take() else { return false };
        let has_output = self.while_polling(&mut turn, |turn| self.read_ahead(turn, now));
        self.state.lock().commit_starts(&turn.value().client);
        self.end_turn(turn, has_output);
        true
    }

    /// Polls once, for a `recv` that has found the buffer empty. Most records need no download, and then skip the
    /// buffer. Anything else is buffered as usual.
    pub(crate) fn poll_direct(self: &Arc<Self>, now: Instant) -> Option<(PendingRecord, AckToken)> {
        let mut turn = self.driver.turns.try_take()?;
        match self.while_polling(&mut turn, |turn| self.poll_once(turn.value(), true, now)) {
            Polled::Direct(record, token) => {
                self.end_turn(turn, false);
                Some((record, token))
            }
            polled => {
                self.state.lock().commit_starts(&turn.value().client);
                self.end_turn(turn, !matches!(polled, Polled::Nothing));
                None
            }
        }
    }

    /// Changes the client and the buffer together, with no poll in between.
    ///
    /// If a callback is running on another thread, this returns `Ok` without waiting for it. If the change then fails,
    /// `recv` reports the error.
    pub(crate) fn change_client(
        self: &Arc<Self>,
        failed: &'static str,
        change: impl FnOnce(&Arc<Self>, &StreamConsumer<C>) -> KafkaResult<()> + Send + 'static,
    ) -> Result<()> {
        let (answer, answered) = mpsc::sync_channel(1);
        let is_awaited = Arc::new(AtomicBool::new(true));
        let is_still_awaited = is_awaited.clone();
        self.request(Box::new(move |shared| {
            let result = shared.client().and_then(|client| {
                let result = change(shared, &client);
                shared.follow_assignment(&client);
                shared.update_pauses(&client);
                result.map_err(|error| Error::kafka(failed, error))
            });
            match (is_still_awaited.swap(false, Ordering::AcqRel), result) {
                (true, result) => _ = answer.send(result),
                (false, Err(error)) => shared.state.lock().buffer.admit_error(RecvError::other(error)),
                (false, Ok(())) => {}
            }
        }));
        match answered.recv_timeout(ANSWER_WITHIN) {
            Err(mpsc::RecvTimeoutError::Timeout) if is_awaited.swap(false, Ordering::AcqRel) => Ok(()),
            answer => answer.or_else(|_| answered.recv()).unwrap_or_else(|_| Err(closed())),
        }
    }

    /// Applies pending pauses and resumes, either now or on the thread that is polling.
    pub(crate) fn request_pauses(self: &Arc<Self>) {
        self.request(Box::new(|shared| {
            if let Ok(client) = shared.client() {
                shared.update_pauses(&client);
            }
        }));
    }

    pub(crate) fn request(self: &Arc<Self>, request: Request<C>) {
        if Polling::is_within(&self.driver) {
            return request(self);
        }
        if let Some(turn) = self.driver.turns.request(request) {
            self.end_turn(turn, true);
        }
    }

    pub(crate) fn follow_assignment(&self, client: &StreamConsumer<C>) {
        let Ok(assignment) = client.assignment() else { return };
        let mut state = self.state.lock();
        state.assign(&ids(&assignment).collect());
        for element in
            assignment.elements().iter().filter(|it| !matches!(it.offset(), Offset::Stored | Offset::Invalid))
        {
            state.buffer.choose_start(element.topic(), element.partition());
        }
    }

    fn while_polling<T>(&self, turn: &mut PollerTurn<'_, C>, poll: impl FnOnce(&mut PollerTurn<'_, C>) -> T) -> T {
        let _polling = Polling::begin(&self.driver);
        if let Some(debug_log) = &turn.value().debug_log {
            debug_log.serve();
        }
        poll(turn)
    }

    fn end_turn(self: &Arc<Self>, turn: PollerTurn<'_, C>, has_output: bool) {
        if turn.end(|request| request(self)) || has_output {
            self.driver.changed().notify_waiters();
        }
    }

    /// Polls until the buffer has enough or the client has nothing more. Returns whether anything arrived.
    fn read_ahead(self: &Arc<Self>, turn: &mut PollerTurn<'_, C>, now: Instant) -> bool {
        let mut follows_record = false;
        for polls in 0..POLLS_PER_TURN {
            if !follows_record {
                std::iter::from_fn(|| turn.next_request()).for_each(|request| request(self));
                let should_poll = self.state.lock().should_poll(now);
                self.update_pauses(&turn.value().client);
                if !should_poll {
                    return polls > 0;
                }
            }
            follows_record = match self.poll_once(turn.value(), false, now) {
                Polled::Record { wants_more: true } => true,
                Polled::Record { wants_more: false } => break,
                Polled::Event => false,
                Polled::Nothing => return polls > 0,
                Polled::Direct(..) => unreachable!("nobody has asked for it"),
            };
        }
        true
    }

    fn poll_once(self: &Arc<Self>, poller: &mut Poller<C>, is_asking: bool, now: Instant) -> Polled {
        let (Poller { stream, waker, client, .. }, signal) = (poller, &self.driver.signal);
        signal.was_woken.store(false, Ordering::Relaxed);
        match stream.poll_next(&mut Context::from_waker(waker)) {
            Poll::Ready(Some(Ok(message))) => return self.admit(&message, is_asking, now),
            Poll::Ready(Some(Err(KafkaError::PartitionEOF(number)))) => {
                self.state.lock().buffer.admit_end_of_partition(number, 0);
            }
            Poll::Ready(Some(Err(error))) => {
                self.state.lock().buffer.admit_error(RecvError::kafka(error));
                // A fatal error unassigns without an event.
                self.follow_assignment(client);
            }
            // rdkafka serves one event per poll and then wakes its caller. Reading the assignment after each event
            // catches every revoke, even if the next event assigns the same partition again.
            Poll::Pending if signal.was_woken.load(Ordering::Relaxed) => self.follow_assignment(client),
            Poll::Pending | Poll::Ready(None) => {
                self.state.lock().buffer.polled(now);
                return Polled::Nothing;
            }
        }
        Polled::Event
    }

    fn admit(self: &Arc<Self>, message: &BorrowedMessage<'_>, is_asking: bool, now: Instant) -> Polled {
        let partition = (message.topic(), message.partition());
        let (offset, leader_epoch) = (message.offset(), leader_epoch(message));
        // A seek that was queued during this poll may have returned already, and must be able to discard the record.
        let is_asking = is_asking && !self.driver.turns.has_requests();
        let mut state = self.state.lock();
        let is_asking = is_asking && !state.is_closed();
        let arrival = |partition: &_| self.claims.arrival(message, partition);
        match state.buffer.admit(partition, (offset, leader_epoch), is_asking, now, arrival) {
            Admitted::Queued => {}
            Admitted::First(epoch) => state.store_start(epoch, OffsetAndEpoch { offset, leader_epoch }),
            Admitted::Direct(record, token) => {
                self.note_handover(&mut state, token, now);
                return Polled::Direct(record, token);
            }
        }
        self.start_downloads(&mut state, now);
        Polled::Record { wants_more: !state.is_closed() && state.buffer.should_poll_again() }
    }

    pub(super) fn update_pauses(&self, client: &StreamConsumer<C>) {
        let Some(Changes { pause, resume }) = self.state.lock().buffer.pauses.take_changes() else { return };
        for (partitions, is_paused) in [(pause, true), (resume, false)].into_iter().filter(|(ids, _)| !ids.is_empty()) {
            let mut list = TopicPartitionList::new();
            partitions.iter().for_each(|id| _ = list.add_partition(&id.topic, id.number));
            if let Err(error) = if is_paused { client.pause(&list) } else { client.resume(&list) } {
                tracing::warn!(%error, ?partitions, "cannot pause or resume");
            }
        }
    }
}

/// Marks this thread as polling. Dropping it restores the previous mark, which it holds.
struct Polling(*const ());

impl Polling {
    fn begin<T>(driver: &T) -> Self {
        Self(POLLING.replace(ptr::from_ref(driver).cast()))
    }

    fn is_within<T>(driver: &T) -> bool {
        POLLING.get() == ptr::from_ref(driver).cast()
    }
}

impl Drop for Polling {
    fn drop(&mut self) {
        POLLING.set(self.0);
    }
}

pub(crate) fn ids(list: &TopicPartitionList) -> impl Iterator<Item = PartitionId> {
    let elements = list.elements().into_iter();
    elements.map(|element| PartitionId { topic: element.topic().into(), number: element.partition() })
}
