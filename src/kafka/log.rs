//! A consumer's `debug` log, kept out of the queue that its records and rebalances come through.
//!
//! The wrapper reads the assignment after each event of that queue. With `debug=cgrp` that writes a line, which
//! would be the next event, ahead of every record, and so on for ever.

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
    /// First, so that it is destroyed before its client.
    queue: Owned<rd_kafka_queue_t>,
    consumer: Arc<StreamConsumer<C>>,
}

// SAFETY: librdkafka's queues may be used from any thread.
unsafe impl<C: ConsumerContext + 'static> Send for DebugLog<C> {}

impl<C: ConsumerContext + 'static> DebugLog<C> {
    /// `None` if `debug` is not set.
    pub(crate) fn divert(consumer: &Arc<StreamConsumer<C>>) -> Option<Self> {
        config::read(consumer.client(), c"debug").filter(|contexts| !contexts.is_empty())?;
        let client = consumer.client().native_ptr();
        // SAFETY: the client is live, and `Self` keeps it so for as long as the queue.
        let queue = unsafe {
            let queue = Owned::new(rd_kafka_queue_new(client), rd_kafka_queue_destroy)?;
            rd_kafka_set_log_queue(client, queue.ptr());
            queue
        };
        Some(Self { queue, consumer: consumer.clone() })
    }

    /// Gives the lines so far to the consumer's context, as a poll would have.
    pub(crate) fn serve(&self) {
        while let Some((level, facility, line)) = self.next_line() {
            self.consumer.context().log(level, facility.trim(), line.trim());
        }
    }

    fn next_line(&self) -> Option<(RDKafkaLogLevel, String, String)> {
        let (mut facility, mut line, mut level) = (ptr::null(), ptr::null(), 0);
        // SAFETY: the queue is live. A log event owns its two strings, which are copied before it is destroyed.
        unsafe {
            let event = Owned::new(rd_kafka_queue_poll(self.queue.ptr(), 0), rd_kafka_event_destroy)?;
            if rd_kafka_event_log(event.ptr(), &mut facility, &mut line, &mut level) != 0 {
                return None;
            }
            Some((*LEVELS.get(level as usize).unwrap_or(&Debug), text(facility)?, text(line)?))
        }
    }
}

/// Later lines go the usual way, so that closing the consumer serves them.
impl<C: ConsumerContext + 'static> Drop for DebugLog<C> {
    fn drop(&mut self) {
        // SAFETY: the client is live, and null stands for its main queue.
        unsafe { rd_kafka_set_log_queue(self.consumer.client().native_ptr(), ptr::null_mut()) };
        self.serve();
    }
}
