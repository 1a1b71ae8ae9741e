//! Handing records over to the application.

use std::sync::Arc;
use std::time::Instant;

use rdkafka::consumer::ConsumerContext;
use rdkafka::error::KafkaError;

use super::pending::{PendingRecord, StoredValue};
use super::shared::{DoneWhen, Shared, State, closed};
use crate::consumer::RecvError;
use crate::consumer::ack::Acker;
use crate::consumer::buffer::prefetch::STALL;
use crate::consumer::buffer::{AckToken, Event, Output};
use crate::consumer::record::Record;
use crate::telemetry::{self, Direction};

/// A record on its way to the application.
pub(crate) struct Handover {
    pub(crate) record: Record,
    /// Set if the value was downloaded from the store, or is still there for a lazy read.
    pub(crate) stored: Option<StoredValue>,
    pub(crate) acker: Acker,
}

type Taken = Result<(PendingRecord, AckToken), RecvError>;

impl<C: ConsumerContext + 'static> Shared<C> {
    /// Receives one record. This is cancel safe because all its state is in `self`.
    ///
    /// `wanted` is the size of the caller's batch. That many records are read ahead if they are available.
    pub(crate) async fn recv(self: &Arc<Self>, wanted: usize) -> Result<Handover, RecvError> {
        let now = Instant::now();
        // Only this first attempt may skip the buffer. Tasks that collide over the client then fill it for each other.
        let direct = if self.begin_recv(wanted, now) { self.poll_direct(now) } else { None };
        let taken = match direct.map(Ok).or_else(|| self.try_take(now)) {
            Some(taken) => taken,
            // Boxed, so that the common path above does not carry this future's size.
            None => Box::pin(self.wait()).await,
        };
        let (pending, token) = taken.inspect_err(report)?;
        Ok(self.hand_over(pending, token))
    }

    /// Hands over up to `limit` more of the records that have been read ahead. An error is left for the next call.
    ///
    /// It does not poll, because a revoke callback must not see records as handed over before the application has them.
    pub(crate) fn recv_ready(self: &Arc<Self>, limit: usize, mut receive: impl FnMut(Handover)) {
        if !self.driver.is_idle() {
            return;
        }
        let mut state = self.state.lock();
        let now = Instant::now();
        let mut taken = Vec::with_capacity(limit.min(state.buffer.prefetcher.usage().items));
        while taken.len() < limit && !state.is_closed() && state.buffer.is_record_next() {
            taken.extend(self.next(&mut state, now).and_then(Result::ok));
        }
        self.start_downloads(&mut state, now);
        drop(state);
        self.driver.changed().notify_waiters();
        taken.into_iter().for_each(|(pending, token)| receive(self.hand_over(pending, token)));
    }

    async fn wait(self: &Arc<Self>) -> Taken {
        loop {
            let changed = self.driver.changed().notified();
            let now = Instant::now();
            if let Some(taken) = self.try_take(now) {
                return taken;
            }
            let deadline =
                if self.driver.is_idle() { self.state.lock().buffer.next_deadline(now) } else { now + STALL };
            _ = tokio::time::timeout_at(deadline.into(), changed).await;
            // The client may always have more, and other tasks need the thread too.
            tokio::task::coop::consume_budget().await;
        }
    }

    /// Marks the dropped records done. Returns whether the next polled record may skip the buffer.
    fn begin_recv(self: &Arc<Self>, wanted: usize, now: Instant) -> bool {
        let mut state = self.state.lock();
        state.buffer.want(wanted);
        state.finish_dropped(now);
        self.start_downloads(&mut state, now);
        wanted == 1 && state.may_poll_direct()
    }

    /// Takes a record or an error without waiting.
    fn try_take(self: &Arc<Self>, now: Instant) -> Option<Taken> {
        let is_idle = self.driver.is_idle();
        let mut state = self.state.lock();
        self.start_downloads(&mut state, now);
        if !state.is_closed() && (!is_idle || state.should_poll(now) || state.buffer.pauses.has_changes()) {
            drop(state);
            let has_polled = self.poll_client(now);
            state = self.state.lock();
            if !has_polled && !state.is_closed() {
                return None;
            }
        }
        if state.is_closed() {
            return Some(Err(RecvError::other(closed())));
        }
        // Another `recv` may be waiting for the capacity that this frees.
        let others_may_wait = state.buffer.prefetcher.has_downloads() || !state.buffer.should_poll_again();
        let next = self.next(&mut state, now);
        self.start_downloads(&mut state, now);
        drop(state);
        if next.is_some() && others_may_wait {
            self.driver.changed().notify_waiters();
        }
        Some(next?.map_err(|event| match event {
            Event::Error(error) => error,
            Event::EndOfPartition(number) => RecvError::kafka(KafkaError::PartitionEOF(number)),
        }))
    }

    #[inline]
    fn next(&self, state: &mut State<C>, now: Instant) -> Option<Result<(PendingRecord, AckToken), Event<RecvError>>> {
        loop {
            match state.buffer.next(now)? {
                Output::Expired(token) => {
                    state.finish(token, now);
                    // Skipping the record has freed capacity.
                    self.driver.changed().notify_waiters();
                }
                Output::Event(event) => return Some(Err(event)),
                Output::Record(pending, token) => {
                    self.note_handover(state, token, now);
                    return Some(Ok((pending, token)));
                }
            }
        }
    }

    pub(super) fn note_handover(&self, state: &mut State<C>, token: AckToken, now: Instant) {
        if matches!(self.done_when, DoneWhen::HandedOver | DoneWhen::Polled) {
            state.finish(token, now);
        }
    }

    #[inline]
    fn hand_over(self: &Arc<Self>, pending: PendingRecord, token: AckToken) -> Handover {
        let (record, stored) = self.claims.restore(pending);
        Handover { record, stored, acker: Acker::new(self.clone(), token, self.done_when) }
    }
}

fn report(error: &RecvError) {
    if !matches!(error.kafka_error(), Some(KafkaError::PartitionEOF(_))) && error.kind() != crate::ErrorKind::Closed {
        telemetry::error(Direction::Consume, error.kind());
    }
}
