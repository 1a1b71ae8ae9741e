//! Offsets and membership in real consumer groups.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use futures::{FutureExt, StreamExt};
use kafka_claim_check::{ClaimCheckConsumer, ClaimCheckMessage, ErrorKind};
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::consumer::{BaseConsumer, CommitMode, ConsumerContext, Rebalance};
use rdkafka::{ClientContext, Message, Offset};

use crate::support::clients::{MANUAL_ACKS, assert_whole, offsets, silent_until};
use crate::support::faulty::{Faulty, Op};
use crate::support::kafka::{Settings, Topic, WAIT};
use crate::support::watching::Watching;
use crate::support::{KIB, deadline, idle, in_own_process, outlast, until};

const QUICK: Settings = &[("heartbeat.interval.ms", "200")];
/// The `max.poll.interval.ms` of [`SHORT_POLL_INTERVAL`].
pub const POLL_INTERVAL: Duration = Duration::from_secs(7);
pub const SHORT_POLL_INTERVAL: Settings =
    &[("session.timeout.ms", "6000"), ("max.poll.interval.ms", "7000"), ("heartbeat.interval.ms", "200")];

/// Commits before each revoke, as rdkafka's users do, and counts the revokes.
#[derive(Default)]
pub struct Committing {
    pub revokes: AtomicUsize,
    watching: Watching,
}

impl ClientContext for Committing {
    fn log(&self, level: RDKafkaLogLevel, facility: &str, message: &str) {
        self.watching.log(level, facility, message);
    }
}

impl ConsumerContext for Committing {
    fn pre_rebalance(&self, consumer: &BaseConsumer<Self>, rebalance: &Rebalance<'_>) {
        if let Rebalance::Revoke(_) = rebalance {
            _ = rdkafka::consumer::Consumer::commit_consumer_state(consumer, CommitMode::Sync);
        }
    }

    /// Until now, the member has owned the partitions and could store their offsets.
    fn post_rebalance(&self, _: &BaseConsumer<Self>, rebalance: &Rebalance<'_>) {
        self.revokes.fetch_add(matches!(rebalance, Rebalance::Revoke(_)).into(), Ordering::Relaxed);
    }
}

type Member = ClaimCheckConsumer<Committing>;

fn join(topic: &Topic, faulty: &Faulty, settings: Settings<'_>) -> Member {
    let builder = ClaimCheckConsumer::builder_with_context(
        &topic.watched_config(&[settings, &[("statistics.interval.ms", "0")]].concat()),
        Committing::default(),
        faulty.store(),
    );
    let member = builder.memory_budget(50 * KIB).build().unwrap();
    member.subscribe(&[&topic.name]).unwrap();
    member
}

async fn filled(sizes: impl IntoIterator<Item = usize>) -> (Topic, Faulty) {
    let (topic, faulty) = (Topic::real(1, &[]).await, Faulty::default());
    topic.fill(&faulty.store(), 0, sizes).await;
    (topic, faulty)
}

/// What the group as a whole has been handed. A record may come again after a rebalance, and none may be jumped.
#[derive(Default)]
struct History(parking_lot::Mutex<BTreeMap<i32, i64>>);

impl History {
    async fn follow(&self, member: &Member) {
        loop {
            let message = member.recv().await.unwrap();
            assert_whole(&message);
            let mut handed = self.0.lock();
            let next = handed.entry(message.partition()).or_default();
            assert!(message.offset() <= *next, "{message:?} came before offset {next}");
            *next = (*next).max(message.offset() + 1);
            message.ack();
        }
    }

    /// Whether this offset is the next of some partition.
    fn has_reached(&self, offset: i64) -> bool {
        self.0.lock().values().any(|next| *next == offset)
    }

    async fn run(&self, members: &[&Member], until: impl Future<Output = ()>) {
        tokio::select! {
            _ = futures::future::join_all(members.iter().map(|member| self.follow(member))) => unreachable!(),
            () = until => {}
        }
    }
}

/// Members come and go while the buffers are full, each time after the wrapper has paused a partition.
async fn no_record_is_lost_across_rebalances(protocol: Settings<'_>) {
    const RECORDS: usize = 200;
    let (topic, faulty, history) = (Topic::real(4, &[]).await, Faulty::default(), History::default());
    for partition in 0..4 {
        topic
            .fill(
                &faulty.store(),
                partition,
                (0..RECORDS).map(|offset| if offset % 3 == 2 { 10 } else { 10 * KIB + offset }),
            )
            .await;
    }
    let held_at = |offset: usize| faulty.hold(move |request| request.size == 10 * KIB + offset);
    let owns = |member: &Member, count: usize| member.assignment().unwrap().count() == count;
    let pauses = |member: &Member| member.context().watching.pauses();
    let assert_commits_trail = || {
        let committed = [0, 1, 2, 3].map(|partition| topic.committed(partition).unwrap_or(0));
        let handed = [0, 1, 2, 3].map(|partition| history.0.lock().get(&partition).copied().unwrap_or(0));
        assert_ne!(committed, [0; 4], "the revoke committed nothing");
        assert!(
            committed.iter().zip(&handed).all(|(committed, handed)| committed <= handed),
            "{committed:?} {handed:?}"
        );
    };

    let (first_gate, a) = (held_at(10), join(&topic, &faulty, protocol));
    history.run(&[&a], until(async || history.has_reached(10) && pauses(&a) > 0)).await;
    let b = join(&topic, &faulty, protocol);
    history.run(&[&a, &b], until(async || owns(&a, 2) && owns(&b, 2))).await;
    assert_commits_trail();

    let second_gate = held_at(40);
    let earlier_pauses = pauses(&a) + pauses(&b);
    first_gate.open();
    history.run(&[&a, &b], until(async || history.has_reached(40) && pauses(&a) + pauses(&b) > earlier_pauses)).await;
    b.close().await.unwrap();
    history.run(&[&a], until(async || owns(&a, 4))).await;
    assert_commits_trail();

    second_gate.open();
    history.run(&[&a], until(async || history.0.lock().values().sum::<i64>() == 4 * RECORDS as i64)).await;
    assert!(a.context().revokes.load(Ordering::Relaxed) > 0);
    a.close().await.unwrap();
    assert_eq!([0, 1, 2, 3].map(|partition| topic.committed(partition)), [Some(RECORDS as i64); 4]);
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn no_record_is_lost_across_eager_rebalances() {
    deadline(no_record_is_lost_across_rebalances(QUICK)).await;
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn no_record_is_lost_across_cooperative_rebalances() {
    deadline(no_record_is_lost_across_rebalances(
        &[QUICK, &[("partition.assignment.strategy", "cooperative-sticky")]].concat(),
    ))
    .await;
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn no_record_is_lost_across_kip_848_rebalances() {
    deadline(no_record_is_lost_across_rebalances(&[("group.protocol", "consumer")])).await;
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn a_consumer_dropped_with_records_read_ahead_commits_none_of_them() {
    deadline(async {
        let (topic, faulty) = filled([10, 500, 10, 600]).await;
        let gate = faulty.hold(|request| request.size == 500);
        let consumer = topic.consumer(&faulty.store(), &[("auto.commit.interval.ms", "50")]).build().unwrap();
        consumer.subscribe(&[&topic.name]).unwrap();
        assert_eq!(offsets(&consumer, 1).await, [0]);
        silent_until(&consumer, faulty.reaches(Op::Get, 2).then(|()| idle())).await;
        silent_until(&consumer, until(async || topic.committed(0).is_some())).await;
        drop(consumer);
        assert_eq!(topic.committed(0), Some(1));

        gate.open();
        assert_eq!(offsets(&topic.assigned(&faulty.store(), &[]), 3).await, [1, 2, 3]);
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka"]
async fn handlers_that_finish_out_of_order_commit_up_to_the_first_gap() {
    deadline(async {
        let (topic, faulty) = filled([500; 12]).await;
        let member = Arc::new(join(&topic, &faulty, MANUAL_ACKS));
        let messages: Vec<ClaimCheckMessage> = member.stream().take(10).map(Result::unwrap).collect().await;
        for message in messages.into_iter().rev().filter(|message| message.offset() != 3) {
            tokio::spawn(async move { message.ack() }).await.unwrap();
        }
        member.close().await.unwrap();
        assert_eq!(join(&topic, &faulty, MANUAL_ACKS).recv().await.unwrap().offset(), 3);
    })
    .await;
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn a_late_acknowledgement_does_not_move_the_group_back() {
    deadline(async {
        let (topic, faulty) = filled([500; 21]).await;
        let a = join(&topic, &faulty, MANUAL_ACKS);
        let late: Vec<_> = a.stream().take(6).map(Result::unwrap).collect().await;
        a.unsubscribe().unwrap();
        tokio::select! {
            next = a.recv() => panic!("{next:?} was handed over after unsubscribing"),
            () = until(async || a.assignment().unwrap().count() == 0) => {}
        }
        let b = join(&topic, &faulty, MANUAL_ACKS);
        b.commit_message(&b.stream().skip(19).next().await.unwrap().unwrap(), CommitMode::Sync).unwrap();
        b.close().await.unwrap();

        a.subscribe(&[&topic.name]).unwrap();
        assert_eq!(a.recv().await.unwrap().offset(), 20);
        late.iter().for_each(ClaimCheckMessage::ack);
        a.store_offset_from_message(&late[5]).unwrap();
        assert_eq!(a.commit_message(&late[5], CommitMode::Sync).unwrap_err().kind(), ErrorKind::Kafka);
        a.close().await.unwrap();
        assert_eq!(topic.committed(0), Some(20));
    })
    .await;
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn a_seek_drops_the_read_ahead_of_that_partition_alone() {
    deadline(async {
        let (topic, faulty) = (Topic::real(2, &[]).await, Faulty::default());
        topic.fill(&faulty.store(), 0, [500; 10]).await;
        topic.fill(&faulty.store(), 1, [600; 10]).await;
        let gate = faulty.hold(|request| request.size == 600);
        let consumer = topic.assigned(&faulty.store(), MANUAL_ACKS);
        let stale: Vec<_> = consumer.stream().take(10).map(Result::unwrap).collect().await;
        silent_until(&consumer, faulty.reaches(Op::Get, 20)).await;

        assert_eq!(consumer.seek(&topic.name, 0, Offset::Stored, WAIT).unwrap_err().kind(), ErrorKind::InvalidInput);
        consumer.seek(&topic.name, 0, Offset::Offset(2), WAIT).unwrap();
        assert_eq!(offsets(&consumer, 1).await, [2]);
        stale.iter().for_each(ClaimCheckMessage::ack);
        consumer.seek(&topic.name, 0, Offset::Offset(8), Duration::ZERO).unwrap();
        assert_eq!(offsets(&consumer, 2).await, [8, 9]);

        gate.open();
        assert_eq!(offsets(&consumer, 10).await, Vec::from_iter(0..10));
        consumer.close().await.unwrap();
        assert_eq!(topic.committed(0), None);
    })
    .await;
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn a_download_longer_than_the_poll_interval_keeps_the_membership() {
    deadline(async {
        let (topic, faulty) = filled([20 * KIB; 10]).await;
        let gate = faulty.hold(|_| true);
        let member = join(&topic, &faulty, SHORT_POLL_INTERVAL);
        let open = faulty.reaches(Op::Get, 1).then(|()| outlast(POLL_INTERVAL)).map(|()| gate.open());
        let (seen, ()) =
            tokio::join!(member.stream().take(10).map(|message| message.unwrap().offset()).collect::<Vec<_>>(), open);
        assert_eq!(seen, Vec::from_iter(0..10));
        assert_eq!((member.context().revokes.load(Ordering::Relaxed), faulty.count(Op::Get)), (0, 10));
    })
    .await;
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn a_stuck_application_still_loses_its_partitions_and_their_read_ahead() {
    deadline(async {
        let (topic, faulty) = filled([20 * KIB; 10]).await;
        let stuck = join(&topic, &faulty, SHORT_POLL_INTERVAL);
        let _held = stuck.recv().await.unwrap();
        let other = join(&topic, &faulty, SHORT_POLL_INTERVAL);
        assert_eq!(other.recv().await.unwrap().offset(), 0);
        other.close().await.unwrap();

        // Offset 1 was in its buffer, and must not come from there.
        let next = stuck.stream().filter_map(async |next| next.ok()).boxed().next().await.unwrap();
        assert_eq!((next.offset(), stuck.context().revokes.load(Ordering::Relaxed)), (0, 1));
    })
    .await;
}

#[tokio::test]
async fn close_gives_up_on_a_broker_that_has_gone() {
    in_own_process(async {
        let (topic, faulty) = (Topic::embedded(1), Faulty::default());
        topic.fill(&faulty.store(), 0, [10]).await;
        let consumer = topic.assigned(&faulty.store(), &[]);
        consumer.recv().await.unwrap().ack();
        topic.mock.as_ref().unwrap().broker_down(1).unwrap();
        let began = Instant::now();
        assert_eq!(consumer.close().await.unwrap_err().kind(), ErrorKind::Unavailable);
        // It promises 15 seconds. Left to itself, librdkafka gives the commit up after 45.
        assert!((15..25).contains(&began.elapsed().as_secs()), "{:?}", began.elapsed());
        assert_eq!(consumer.recv().await.unwrap_err().kind(), ErrorKind::Closed);
    })
    .await;
}

#[derive(Default)]
struct Logging(parking_lot::Mutex<Vec<String>>);

impl ClientContext for Logging {
    fn log(&self, _: RDKafkaLogLevel, facility: &str, _: &str) {
        self.0.lock().push(facility.into());
    }
}

impl ConsumerContext for Logging {}

#[tokio::test]
async fn the_clients_debug_log_arrives_and_holds_up_neither_records_nor_errors() {
    in_own_process(async {
        let (topic, store) = (Topic::embedded(1), Faulty::default().store());
        topic.fill(&store, 0, [500]).await;
        let mut config = topic.group_config(&[("debug", "all"), ("reconnect.backoff.max.ms", "200")]);
        config.set_log_level(RDKafkaLogLevel::Debug);
        topic.mock.as_ref().unwrap().broker_down(1).unwrap();
        let consumer = ClaimCheckConsumer::from_config_and_context(&config, Logging::default(), store).unwrap();
        consumer.subscribe(&[&topic.name]).unwrap();
        assert_eq!(consumer.recv().await.unwrap_err().kind(), ErrorKind::Kafka);

        topic.mock.as_ref().unwrap().broker_up(1).unwrap();
        while consumer.recv().await.is_err() {}
        consumer.close().await.unwrap();
        assert!(consumer.context().0.lock().iter().any(|facility| facility == "ASSIGN"));
    })
    .await;
}
