//! Polling the Kafka client into the buffer.
//!
//! The client is polled only while the application waits in `recv` or reads a lazy payload.
//! So a stuck application still trips `max.poll.interval.ms`.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll, Wake};
use std::time::{Duration, Instant};

use futures::StreamExt;
use rdkafka::consumer::{Consumer, ConsumerContext, MessageStream, StreamConsumer};
use rdkafka::error::{KafkaError, KafkaResult};
use rdkafka::message::BorrowedMessage;
use rdkafka::{Message, Offset, TopicPartitionList};
use tokio::sync::Notify;

use super::RecvError;
use super::buffer::{Arrival, Commands, PartitionId};
use super::engine::{Engine, Slot};
use super::record::Record;
use crate::kafka::log::DebugLog;

/// Keeps one call from holding an async thread for long.
const POLLS_PER_TURN: usize = 1_024;

/// A seek is a round trip to librdkafka's main thread, without any network.
const SEEK_TIMEOUT: Duration = Duration::from_secs(5);

/// The waker that the client is polled with.
#[derive(Default)]
pub(super) struct Signal {
    woken: AtomicBool,
    pub(super) changed: Notify,
}

impl Wake for Signal {
    fn wake(self: Arc<Self>) {
        self.woken.store(true, Ordering::Relaxed);
        self.changed.notify_waiters();
    }
}

impl<C: ConsumerContext + 'static> Engine<C> {
    /// Reads ahead until the buffer is full or the client idle. `true` if it stopped short of that.
    pub(super) fn pump(
        self: &Arc<Self>,
        client: &StreamConsumer<C>,
        stream: &mut MessageStream<'_, C>,
        now: Instant,
    ) -> bool {
        let _polling = self.polling.lock();
        self.debug_log.lock().iter().for_each(DebugLog::serve);
        for _ in 0..POLLS_PER_TURN {
            if !self.prepare_poll(client, now) {
                return false;
            }
            self.signal.woken.store(false, Ordering::Relaxed);
            match stream.poll_next_unpin(&mut Context::from_waker(&self.waker)) {
                Poll::Ready(Some(Ok(message))) => {
                    if self.admit(&message) {
                        return true;
                    }
                }
                Poll::Ready(Some(Err(KafkaError::PartitionEOF(number)))) => {
                    self.state.lock().buffer.admit_end_of_partition(number)
                }
                Poll::Ready(Some(Err(error))) => {
                    self.state.lock().buffer.admit_error(RecvError::kafka(error));
                    // A fatal error unassigns without an event.
                    self.follow_assignment(client);
                }
                // rdkafka serves one event in a poll and then wakes its caller. Looking after each one shows
                // every revoke, even of a partition that the next event gives back.
                Poll::Pending if self.signal.woken.load(Ordering::Relaxed) => self.follow_assignment(client),
                Poll::Pending | Poll::Ready(None) => return false,
            }
        }
        true
    }

    /// Brings the client and the downloads in step with the buffer. Whether the client is to be polled now.
    fn prepare_poll(self: &Arc<Self>, client: &StreamConsumer<C>, now: Instant) -> bool {
        loop {
            let mut state = self.state.lock();
            self.start_downloads(&mut state.buffer);
            let overdue = now.saturating_duration_since(state.last_poll) >= self.poll_period;
            let should_poll = state.buffer.should_poll(overdue);
            let Some(commands) = state.buffer.commands(now) else {
                if should_poll {
                    state.last_poll = now;
                }
                return should_poll;
            };
            drop(state);
            // Working out commands can free room, so look again after them.
            self.carry_out(client, commands, now);
        }
    }

    /// For a change that the application made itself, under the polling lock.
    pub(super) fn steer(self: &Arc<Self>, client: &StreamConsumer<C>) {
        let now = Instant::now();
        if let Some(commands) = self.change(|buffer| buffer.commands(now)) {
            self.carry_out(client, commands, now);
        }
    }

    pub(super) fn follow_assignment(&self, client: &StreamConsumer<C>) {
        if let Ok(assignment) = client.assignment() {
            self.state.lock().buffer.assign(&ids(&assignment).collect());
        }
    }

    /// Whether to stop, because the record can be handed over and there is nothing to download.
    fn admit(&self, message: &BorrowedMessage<'_>) -> bool {
        let buffer = &mut self.state.lock().buffer;
        buffer.admit(message.topic(), message.partition(), message.offset(), |partition| {
            let record = Record::copy(message, partition.topic.clone());
            let claim = self.resolver.claim(&record);
            let download = match &claim {
                Ok(claim) => claim.as_ref().map_or(Ok(None), |claim| self.resolver.download_bytes(claim)),
                Err(error) => Err(error.clone()),
            };
            let (bytes, download) = (record.memory(), download.map_err(|error| RecvError::unresolved(&record, error)));
            Arrival {
                bytes,
                download,
                record: Slot { record, claim: claim.unwrap_or_default(), fetched: None, download: None },
            }
        });
        buffer.holds_only_a_ready_record()
    }

    fn carry_out(&self, client: &StreamConsumer<C>, Commands { pause, seek, resume }: Commands, now: Instant) {
        let apply = |partitions: Vec<PartitionId>,
                     call: fn(&StreamConsumer<C>, &TopicPartitionList) -> KafkaResult<()>| {
            let mut list = TopicPartitionList::new();
            partitions.iter().for_each(|id| _ = list.add_partition(&id.topic, id.number));
            if let Some(Err(error)) = (list.count() > 0).then(|| call(client, &list)) {
                tracing::warn!(%error, ?partitions, "cannot pause or resume");
            }
        };
        apply(pause, Consumer::pause);
        for (partition, offset) in seek {
            let result = client.seek(&partition.topic, partition.number, Offset::Offset(offset), SEEK_TIMEOUT);
            if let Err(error) = result {
                tracing::warn!(%error, ?partition, offset, "cannot seek, and will try again");
                self.state.lock().buffer.seek_failed(&partition, now);
            }
        }
        apply(resume, Consumer::resume);
    }
}

pub(super) fn ids(list: &TopicPartitionList) -> impl Iterator<Item = PartitionId> {
    list.elements()
        .into_iter()
        .map(|element| PartitionId { topic: element.topic().into(), number: element.partition() })
}
