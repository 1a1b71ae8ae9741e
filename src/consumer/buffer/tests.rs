//! The buffer's single decisions. `model` tests how they work together.

use std::rc::Rc;

use super::prefetch::STALL;
use super::throttle::{BATCH, MAX_POLL_GAP};
use super::*;
use crate::consumer::buffer::prefetch::Outcome;

const POLL_PERIOD: Duration = Duration::from_secs(10);
/// One partition's share is half of this.
const MAX_RECORDS: usize = 200;

/// It holds a clone of `Rig::downloads` while its download runs.
struct Download(Option<Rc<()>>);

impl Item for Download {
    fn cancel_download(&mut self) {
        self.0 = None;
    }
}

struct Rig {
    buffer: Buffer<Download, ()>,
    now: Instant,
    started: Vec<ItemId>,
    downloads: Rc<()>,
}

fn id(topic: &str, number: i32) -> PartitionId {
    PartitionId { topic: topic.into(), number }
}

impl Rig {
    fn new() -> Self {
        let mut buffer = Buffer::new(Limits { bytes: 1 << 20, items: MAX_RECORDS, concurrency: 8 }, POLL_PERIOD);
        let now = Instant::now();
        buffer.assign(&[id("a", 0), id("a", 1), id("b", 0)].into(), now);
        Self { buffer, now, started: Vec::new(), downloads: Rc::default() }
    }

    fn admit(&mut self, partition: (&str, i32), offsets: impl IntoIterator<Item = i64>, download: Option<usize>) {
        for offset in offsets {
            let arrival = |_: &_| Arrival { item: Download(None), bytes: 1, download: Ok(download) };
            self.buffer.admit(partition, (offset, 0), false, self.now, arrival);
        }
        self.start_downloads();
    }

    fn start_downloads(&mut self) {
        self.buffer.start_downloads(self.now, |id, _, download| {
            download.0 = Some(self.downloads.clone());
            self.started.push(id);
        });
    }

    fn complete(&mut self, outcome: Outcome<()>) {
        self.buffer.prefetcher.complete(self.started.pop().unwrap(), |_| outcome);
    }

    fn take(&mut self, count: usize) -> Vec<String> {
        let outputs = Vec::from_iter(std::iter::from_fn(|| self.buffer.next(self.now)).take(count));
        let describe = |output| match output {
            Output::Record(_, token) | Output::Expired(token) => {
                format!("{}{}", self.buffer.at(token.epoch.lane).unwrap().id.topic, token.span.offset())
            }
            Output::Event(Event::EndOfPartition(number)) => format!("eof{number}"),
            Output::Event(Event::Error(())) => "error".to_owned(),
        };
        outputs.into_iter().map(describe).collect()
    }

    /// Answers the queries, and returns the partitions that must start over.
    fn topics_have_id(&mut self, topic_id: u128) -> Vec<PartitionId> {
        self.buffer.topic_id_queries().iter().filter_map(|query| self.buffer.learn_topic_id(query, topic_id)).collect()
    }

    /// Whether it polls this much later, and how many partitions are throttled then.
    fn after(&mut self, wait: Duration) -> (bool, usize) {
        (self.buffer.should_poll(self.now + wait), self.buffer.pauses.throttled())
    }

    /// Gives a partition its whole share, behind a download that does not end.
    fn stall(&mut self, partition: (&str, i32)) -> i64 {
        let share = (MAX_RECORDS - self.buffer.prefetcher.usage().items).div_ceil(2) as i64;
        self.admit(partition, [0], Some(1));
        self.admit(partition, 1..share, None);
        share
    }
}

#[test]
fn when_the_client_goes_back_only_the_records_from_that_offset_on_are_dropped() {
    for (again, expected) in
        [([13, 14], "a10 a11 a12 a13 a14"), ([11, 14], "a10 a11 a14"), ([14, 15], "a10 a11 a12 a13 a14 a15")]
    {
        let mut rig = Rig::new();
        rig.admit(("a", 0), (10..14).chain(again), None);
        assert_eq!(rig.take(9).join(" "), expected);
    }
}

#[test]
fn partitions_with_one_number_in_two_topics_are_kept_apart() {
    let mut rig = Rig::new();
    rig.admit(("a", 0), [5], None);
    rig.admit(("b", 0), [1], None);
    assert_eq!(rig.take(9), ["a5", "b1"]);
}

#[test]
fn an_eof_waits_for_the_partitions_with_its_number_and_for_no_other() {
    let mut rig = Rig::new();
    rig.admit(("a", 1), [0], Some(1));
    rig.admit(("b", 0), [7], Some(1));
    rig.buffer.admit_end_of_partition(0, 0);
    assert_eq!(rig.take(9), [""; 0]);
    rig.complete(Outcome::Resolved);
    assert_eq!(rig.take(9), ["b7", "eof0"]);
}

#[test]
fn it_polls_while_that_can_find_a_record_a_download_or_a_rebalance() {
    let mut rig = Rig::new();
    let decisions = |rig: &mut Rig| (rig.after(Duration::ZERO).0, rig.buffer.should_poll_again());
    rig.buffer.polled(rig.now);
    assert_eq!(decisions(&mut rig), (true, true));
    rig.admit(("a", 0), [0], None);
    assert_eq!(decisions(&mut rig), (false, true));
    assert!(rig.after(MAX_POLL_GAP).0);
    rig.admit(("a", 0), 1..BATCH as i64, None);
    assert_eq!(decisions(&mut rig), (false, false));

    rig.buffer.want(BATCH + 1);
    assert_eq!(decisions(&mut rig), (true, true));
    rig.buffer.want(1);
    rig.buffer.require_poll();
    assert_eq!(decisions(&mut rig), (true, false));
    rig.buffer.polled(rig.now);
    assert_eq!(decisions(&mut rig), (false, false));
    rig.admit(("a", 1), [0], Some(1));
    assert_eq!(decisions(&mut rig), (true, true));

    let mut waiting = Rig::new();
    waiting.buffer.polled(waiting.now);
    waiting.buffer.admit_error(());
    assert!(!waiting.after(Duration::ZERO).0, "the error comes first");
}

#[test]
fn a_partition_with_its_whole_share_stops_the_polling_and_is_paused_only_if_it_stalls() {
    let mut flowing = Rig::new();
    flowing.admit(("a", 0), 0..MAX_RECORDS as i64 / 2, None);
    assert!(!flowing.buffer.should_poll_again());
    assert_eq!([STALL, POLL_PERIOD].map(|wait| flowing.after(wait)), [(false, 0), (true, 0)]);

    let mut stalled = Rig::new();
    stalled.stall(("a", 0));
    assert!(!stalled.buffer.should_poll_again());
    assert_eq!([STALL * 9 / 10, STALL].map(|wait| stalled.after(wait)), [(false, 0), (true, 1)]);
    stalled.stall(("b", 0));
    assert_eq!([STALL * 4 / 10, STALL / 2].map(|wait| stalled.after(wait)), [(false, 1), (true, 2)]);
}

#[test]
fn a_paused_partition_resumes_at_half_of_its_share_and_within_the_log() {
    let mut rig = Rig::new();
    let next = rig.stall(("a", 0));
    let epoch = rig.buffer.find("a", 0).unwrap().epoch;
    assert_eq!(rig.buffer.resume_point(epoch, next + 1), None, "the client is still fetching it");
    rig.after(STALL);
    let seeks = [next - 1, next, next + 1, next + 1].map(|start| rig.buffer.resume_point(epoch, start).is_some());
    assert_eq!(seeks, [false, false, true, false]);

    rig.complete(Outcome::Resolved);
    // With 66 records left, it holds less than half of the 134 that are free.
    let throttled_after =
        [33, 1].map(|count| (rig.take(count), rig.topics_have_id(1), rig.buffer.pauses.throttled()).2);
    assert_eq!(throttled_after, [1, 0]);
}

#[test]
fn a_paused_partition_resumes_only_once_its_topic_id_is_known_and_starts_over_if_that_is_new() {
    for (later_id, starts_over) in [(1, vec![]), (2, vec![id("a", 0)])] {
        let mut rig = Rig::new();
        rig.stall(("a", 0));
        rig.after(STALL);
        assert!(rig.buffer.take_wants_topic_ids() && rig.topics_have_id(1).is_empty());
        rig.complete(Outcome::Resolved);
        rig.take(MAX_RECORDS);
        assert!(rig.buffer.take_wants_topic_ids() && rig.buffer.pauses.throttled() == 1);
        assert_eq!((rig.topics_have_id(later_id), rig.buffer.pauses.throttled()), (starts_over, 0));
    }
}

#[test]
fn a_download_that_outgrows_its_charge_takes_memory_from_later_ones_or_waits_without_any() {
    let mut rig = Rig::new();
    rig.admit(("a", 0), 0..3, Some(300 << 10));
    rig.admit(("a", 1), [0], Some(100 << 10));
    let [first, second, ..] = rig.started[..] else { panic!("all four fit") };
    assert!(rig.buffer.prefetcher.grow(first, 600 << 10));
    assert_eq!(rig.buffer.prefetcher.usage().downloads, 3);
    assert!(!rig.buffer.prefetcher.grow(second, 600 << 10));
    assert_eq!(rig.buffer.prefetcher.usage().download_bytes, 700 << 10);

    rig.started = vec![first];
    rig.complete(Outcome::Resolved);
    assert_eq!(rig.take(9), ["a0"]);
    rig.start_downloads();
    assert_eq!(rig.started.first(), Some(&second));
}

#[test]
fn pausing_a_partition_cancels_its_downloads() {
    let mut rig = Rig::new();
    rig.admit(("a", 0), 0..2, Some(1));
    assert_eq!(Rc::strong_count(&rig.downloads), 3);
    rig.buffer.set_paused(id("a", 0), true, rig.now);
    assert_eq!(Rc::strong_count(&rig.downloads), 1);
}

#[test]
fn a_failed_download_is_retried_after_ever_longer_waits() {
    let mut rig = Rig::new();
    rig.admit(("a", 0), [0], Some(1));
    for millis in [500, 1_000, 2_000] {
        rig.complete(Outcome::Failed(()));
        assert_eq!(rig.take(9), ["error"]);
        rig.now += Duration::from_millis(millis);
        assert_eq!(rig.buffer.prefetcher.next_deadline(), Some(rig.now));
        rig.start_downloads();
    }
}

#[test]
fn a_download_that_waits_for_memory_starts_when_a_record_is_handed_over() {
    let mut rig = Rig::new();
    rig.admit(("a", 0), [0], Some(600 << 10));
    rig.admit(("a", 1), [0], Some(600 << 10));
    rig.complete(Outcome::Resolved);
    rig.start_downloads();
    assert!(rig.started.is_empty());
    rig.take(1);
    rig.start_downloads();
    assert_eq!(rig.started.len(), 1);
}
