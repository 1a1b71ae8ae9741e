//! How many bytes a consumer fetches for an application that is slow.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use kafka_claim_check::{ClaimCheckConsumer, Payload, PayloadStore};
use rdkafka::consumer::{Consumer, ConsumerContext, StreamConsumer};
use rdkafka::{ClientContext, Offset, Statistics};

use super::kafka::{Topic, WAIT};
use super::{KIB, MIB};

/// Longer than the wrapper lets its client go unpolled.
const REST: Duration = Duration::from_millis(1_100);

#[derive(Default)]
struct Counting {
    bytes: AtomicU64,
    reported_at: AtomicU64,
}

impl ClientContext for Counting {
    fn stats(&self, statistics: Statistics) {
        self.bytes.store(statistics.rx_bytes.cast_unsigned(), Ordering::Relaxed);
        self.reported_at.store(statistics.ts.cast_unsigned(), Ordering::Relaxed);
    }
}

impl ConsumerContext for Counting {}

/// The bytes that plain rdkafka and the wrapper receive for `count` records, with a rest after each of the first hundreds.
///
/// The records have 1 KiB, but every tenth is a reference to 1 MiB.
pub async fn by_plain_and_wrapper(count: usize, rests: usize) -> [u64; 2] {
    let (topic, store) = (Topic::real(1, &[]).await, PayloadStore::in_memory());
    let (producer, reference) = (topic.producer(&store, &[]).build().unwrap(), store.offload("t", vec![0; MIB]).await);
    for index in 0..count {
        let payload = if index % 10 == 0 { Payload::from(reference.clone().unwrap()) } else { vec![0; KIB].into() };
        drop(producer.enqueue_payload(topic.envelope(), payload).await.unwrap());
    }
    producer.flush(WAIT).await.unwrap();

    let config = topic.group_config(&[("statistics.interval.ms", "100")]);
    let plain: StreamConsumer<Counting> = config.create_with_context(Counting::default()).unwrap();
    let wrapper = ClaimCheckConsumer::from_config_and_context(&config, Counting::default(), store).unwrap();
    plain.assign(&topic.all_partitions(Offset::Beginning)).unwrap();
    wrapper.assign(&topic.all_partitions(Offset::Beginning)).unwrap();
    tokio::join!(
        fetched(plain.context(), count, rests, async || drop(plain.recv().await.unwrap())),
        fetched(wrapper.context(), count, rests, async || drop(wrapper.recv().await.unwrap())),
    )
    .into()
}

async fn fetched(context: &Counting, count: usize, rests: usize, recv: impl AsyncFn()) -> u64 {
    for received in 1..=count {
        recv().await;
        if received % 100 == 0 && received / 100 <= rests {
            tokio::time::sleep(REST).await;
        }
    }
    // The first report to come may have been made before the last fetch.
    for _ in 0..2 {
        let last = context.reported_at.load(Ordering::Relaxed);
        while context.reported_at.load(Ordering::Relaxed) == last {
            tokio::time::timeout(Duration::from_millis(20), recv()).await.expect_err("there is no further record");
        }
    }
    context.bytes.load(Ordering::Relaxed)
}
