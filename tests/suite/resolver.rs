//! The resolver, which the jar's consumer stands on. The clock is tokio's paused one.

use std::time::Duration;

use kafka_claim_check::ErrorKind;
use kafka_claim_check::bytes::Bytes;
use kafka_claim_check::internal::{Resolution, Resolver};

use crate::support::faulty::{Faulty, Op};
use crate::support::{KIB, MIB};

const A_MOMENT: Duration = Duration::from_millis(100);

struct Setup {
    faulty: Faulty,
    resolver: Resolver,
    /// A queue of references for each list of sizes.
    queues: Vec<Vec<Bytes>>,
}

async fn setup(budget: usize, sizes: &[&[usize]]) -> Setup {
    let faulty = Faulty::default();
    let store = faulty.builder().batch_memory_budget(budget).build().unwrap();
    let mut queues = Vec::new();
    for sizes in sizes {
        let mut queue = Vec::new();
        for size in *sizes {
            queue.push(store.offload("t", vec![7; *size]).await.unwrap().to_json().into());
        }
        queues.push(queue);
    }
    Setup { faulty, resolver: Resolver::new(store), queues }
}

impl Setup {
    /// Asks for all queues until this one's first is ready, and takes it off.
    async fn next(&mut self, queue: usize) -> Bytes {
        for _ in 0..100 {
            self.resolver.prepare(&self.queues, A_MOMENT).await;
            tokio::time::sleep(A_MOMENT / 100).await;
            if let Resolution::Ready(payload) = self.resolver.take(&self.queues[queue][0], usize::MAX) {
                self.queues[queue].remove(0);
                return payload;
            }
        }
        panic!("the first of queue {queue} never came");
    }
}

#[tokio::test(start_paused = true)]
async fn read_ahead_stays_within_the_budget_and_downloads_each_payload_once() {
    let mut it = setup(4 * MIB, &[&[MIB; 10]]).await;
    let gate = it.faulty.hold(|_| true);
    it.resolver.prepare(&it.queues, A_MOMENT).await;
    assert_eq!(it.faulty.count(Op::Get), 4);
    gate.open();
    for _ in 0..10 {
        assert_eq!(it.next(0).await.len(), MIB);
    }
    assert_eq!(it.faulty.count(Op::Get), 10);
}

#[tokio::test(start_paused = true)]
async fn a_payload_counts_against_the_budget_until_its_taker_drops_it() {
    let mut it = setup(2 * MIB, &[&[MIB; 3]]).await;
    let held = (it.next(0).await, it.next(0).await);
    it.resolver.prepare(&it.queues, 10 * A_MOMENT).await;
    assert_eq!(it.faulty.count(Op::Get), 2);
    drop(held);
    it.next(0).await;
}

#[tokio::test(start_paused = true)]
async fn a_stalled_queue_does_not_keep_another_from_memory() {
    let mut it = setup(4 * MIB, &[&[MIB; 10], &[MIB - 1; 3]]).await;
    let _gate = it.faulty.hold(|request| request.size == MIB);
    it.resolver.prepare(&it.queues[..1], A_MOMENT).await;
    for _ in 0..3 {
        it.next(1).await;
    }
}

#[tokio::test(start_paused = true)]
async fn small_payloads_do_not_starve_one_that_is_larger_than_the_budget() {
    let small = [256 * KIB; 40];
    let mut it = setup(MIB, &[&small, &small, &[2 * MIB]]).await;
    it.next(0).await;
    it.next(1).await;
    assert_eq!(it.next(2).await.len(), 2 * MIB);
}

#[tokio::test(start_paused = true)]
async fn a_payload_is_served_again_for_a_minute() {
    let mut it = setup(MIB, &[&[KIB]]).await;
    let reference = it.queues[0][0].clone();
    it.next(0).await;
    assert!(matches!(it.resolver.take(&reference, KIB - 1), Resolution::Pending(None)));
    tokio::time::sleep(Duration::from_secs(55)).await;
    assert!(matches!(it.resolver.take(&reference, KIB), Resolution::Ready(_)));
    tokio::time::sleep(Duration::from_secs(10)).await;
    assert!(matches!(it.resolver.take(&reference, KIB), Resolution::Pending(None)));
}

#[tokio::test(start_paused = true)]
async fn an_outage_is_retried_slowly_and_a_malformed_reference_fails_at_once() {
    let mut it = setup(MIB, &[&[KIB]]).await;
    it.faulty.fail(|_| true);
    it.resolver.prepare(&it.queues, Duration::from_secs(10)).await;
    assert!((5..=11).contains(&it.faulty.count(Op::Get)));
    let resolution = it.resolver.take(&it.queues[0][0], usize::MAX);
    assert!(matches!(resolution, Resolution::Pending(Some(error)) if error.kind() == ErrorKind::Unavailable));
    it.faulty.heal();
    it.next(0).await;

    let started = tokio::time::Instant::now();
    it.resolver.prepare(&[vec!["{}".into()]], A_MOMENT).await;
    assert!(started.elapsed().is_zero());
    assert!(matches!(it.resolver.take(b"{}", 0), Resolution::Failed(error) if error.kind() == ErrorKind::Malformed));
}
