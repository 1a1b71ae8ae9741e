//! Small records that skip the buffer, because nothing is ahead of them.

use std::sync::Barrier;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use rdkafka::config::RDKafkaLogLevel;

use super::*;
use crate::support::until;

/// Receives without ever waiting in `recv`, because a `recv` that waits fills the buffer.
async fn direct(consumer: &ClaimCheckConsumer) -> ClaimCheckMessage {
    loop {
        match consumer.recv().now_or_never() {
            Some(message) => return message.unwrap(),
            None => idle().await,
        }
    }
}

#[tokio::test]
async fn a_record_that_skips_the_buffer_is_done_when_its_offset_mode_says() {
    deadline(async {
        let on_handover = &[("enable.auto.commit", "false")][..];
        for (settings, expected) in [(&[][..], [1, 2, 4]), (on_handover, [2, 4, 5]), (MANUAL_ACKS, [1, 1, 1])] {
            let (topic, faulty) = filled(1, [10]).await;
            let consumer = topic.assigned(&faulty.store(), settings);
            // A partition's first record is always buffered.
            consumer.recv().await.unwrap().ack();
            topic.fill(&faulty.store(), 0, [10; 4]).await;

            drop(direct(&consumer).await);
            let after_a_drop = stored(&topic, &consumer);
            let run = [direct(&consumer).await, direct(&consumer).await];
            drop(run);
            let after_a_run = stored(&topic, &consumer);
            let last = direct(&consumer).await;
            assert_eq!(last.offset(), 4);
            assert_eq!([after_a_drop, after_a_run, stored(&topic, &consumer)], expected.map(Some), "{settings:?}");
        }
    })
    .await;
}

/// Holds the next log callback between two meetings at the barrier.
struct SlowLog {
    is_armed: AtomicBool,
    barrier: Barrier,
}

impl rdkafka::ClientContext for SlowLog {
    fn log(&self, _: RDKafkaLogLevel, _: &str, _: &str) {
        if self.is_armed.swap(false, SeqCst) {
            self.barrier.wait();
            self.barrier.wait();
        }
    }
}

impl rdkafka::consumer::ConsumerContext for SlowLog {}

#[tokio::test]
async fn a_seek_that_has_returned_takes_effect_before_the_next_record() {
    deadline(async {
        let mut got = Vec::new();
        // A limit of 2 takes the buffered path, and a limit of 1 the direct one.
        for limit in [2, 1] {
            let (topic, faulty) = filled(1, [10]).await;
            let mut config = topic.group_config(&[("debug", "fetch")]);
            config.set_log_level(RDKafkaLogLevel::Debug);
            let context = SlowLog { is_armed: false.into(), barrier: Barrier::new(2) };
            let consumer = ClaimCheckConsumer::from_config_and_context(&config, context, faulty.store());
            let consumer = Arc::new(topic.assign(consumer.unwrap()));
            consumer.recv().await.unwrap();
            topic.fill(&faulty.store(), 0, [10; 3]).await;
            // The fetch that has brought them has also left lines in the log.
            until(async || consumer.health().unwrap()[0].lag == Some(4)).await;

            consumer.context().is_armed.store(true, SeqCst);
            let (other, name) = (consumer.clone(), topic.name.clone());
            let seeking = std::thread::spawn(move || {
                other.context().barrier.wait();
                let sought = other.seek(&name, 0, Offset::Beginning, WAIT);
                other.context().barrier.wait();
                sought.unwrap();
            });
            let mut batch = Vec::new();
            consumer.recv_many(&mut batch, limit).await.unwrap();
            seeking.join().unwrap();
            while batch.len() < 3 {
                batch.push(consumer.recv().await.unwrap());
            }
            got.push(Vec::from_iter(batch.iter().map(Message::offset)));
        }
        assert_eq!(got, [[0, 1, 2], [0, 1, 2]]);
    })
    .await;
}
