//! Diverts a consumer's `debug` log from the queue that delivers its records and rebalances.
//!
//! The wrapper reads the assignment after each event from that queue. With `debug=cgrp`, reading it logs a line. That
//! line would be the next event, ahead of every record, and the loop would never end.

use std::ptr;
use std::sync::Arc;

use rdkafka::bindings::{
    rd_kafka_event_destroy, rd_kafka_event_log, rd_kafka_queue_destroy, rd_kafka_queue_new, rd_kafka_queue_poll,
    rd_kafka_queue_t, rd_kafka_set_log_queue,
};
use rdkafka::config::RDKafkaLogLevel::{self, Alert, Critical, Debug, Emerg, Error, Info, Notice, Warning};
use rdkafka::consumer::{Consumer, ConsumerContext, StreamConsumer};

use super::config;
use super::native::{Owned, text};

const LEVELS: [RDKafkaLogLevel; 8] = [Emerg, Alert, Critical, Error, Warning, Notice, Info, Debug];

pub(crate) struct DebugLog<C: ConsumerContext + 'static> {
    /// Declared first, so that it is destroyed before its client.
    queue: Owned<rd_kafka_queue_t>,
    consumer: Arc<StreamConsumer<C>>,
}

// SAFETY: only the queue's pointer is not `Send`. librdkafka's queues have their own lock, and may be polled and
// destroyed on any thread. The consumer is `Send` and `Sync`, because every context is.
unsafe impl<C: ConsumerContext + 'static> Send for DebugLog<C> {}

impl<C: ConsumerContext + 'static> DebugLog<C> {
    /// Sends the consumer's log to a new queue. Returns `None` if `debug` is not set.
    pub(crate) fn divert(consumer: &Arc<StreamConsumer<C>>) -> Option<Self> {
        config::read(consumer.client(), c"debug").filter(|contexts| !contexts.is_empty())?;
        let client = consumer.client().native_ptr();
        // SAFETY: the client is alive, and `Self` keeps it alive for longer than the queue. The queue is new, and the
        // client takes its own reference to it.
        let queue = unsafe {
            let queue = Owned::new(rd_kafka_queue_new(client), rd_kafka_queue_destroy)?;
            rd_kafka_set_log_queue(client, queue.ptr());
            queue
        };
        Some(Self { queue, consumer: consumer.clone() })
    }

    /// Passes the queued lines to the consumer's context, as a poll would have done.
    pub(crate) fn serve(&self) {
        while let Some((level, facility, line)) = self.next_line() {
            self.consumer.context().log(level, facility.trim(), line.trim());
        }
    }

    fn next_line(&self) -> Option<(RDKafkaLogLevel, String, String)> {
        let mut facility = ptr::null();
        let mut line = ptr::null();
        let mut level = 0;
        // SAFETY: the queue is alive, and the caller must destroy a polled event. The strings are read only from a log
        // event, which owns them, and are copied before it is destroyed.
        unsafe {
            let event = Owned::new(rd_kafka_queue_poll(self.queue.ptr(), 0), rd_kafka_event_destroy)?;
            if rd_kafka_event_log(event.ptr(), &mut facility, &mut line, &mut level) != 0 {
                return None;
            }
            Some((*LEVELS.get(level as usize).unwrap_or(&Debug), text(facility)?, text(line)?))
        }
    }
}

/// Sends later lines to the main queue again, so that closing the consumer serves them.
impl<C: ConsumerContext + 'static> Drop for DebugLog<C> {
    fn drop(&mut self) {
        // SAFETY: `self.consumer` keeps the client alive, and a null queue means its main queue.
        unsafe { rd_kafka_set_log_queue(self.consumer.client().native_ptr(), ptr::null_mut()) };
        self.serve();
    }
}
