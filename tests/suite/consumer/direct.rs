//! Small records that skip the buffer, because nothing is ahead of them.

use super::*;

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
