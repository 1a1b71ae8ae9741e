//! The buffer against a model of the Kafka client, under any order of events.

use proptest::prelude::*;
use proptest::sample::Index;

use super::*;

const TOPIC: &str = "t";
const PARTITIONS: usize = 3;
const END: i64 = 40;
const LIMITS: Limits = Limits { bytes: 100, records: 8 };

#[derive(Debug, Clone)]
enum Step {
    Poll { partition: usize, overdue: bool },
    Complete(Index, bool),
    Probe(Index),
    Next,
    Ack(Index),
    Skip(usize),
    Seek(usize, i64),
    Reassign(usize),
    Pause(usize, bool),
    Wait,
}

fn step() -> impl Strategy<Value = Step> {
    let partition = || 0..PARTITIONS;
    prop_oneof![
        12 => (partition(), prop::bool::weighted(0.2)).prop_map(|(partition, overdue)| Step::Poll { partition, overdue }),
        6 => (any::<Index>(), prop::bool::weighted(0.8)).prop_map(|(index, ok)| Step::Complete(index, ok)),
        8 => Just(Step::Next),
        5 => any::<Index>().prop_map(Step::Ack),
        1 => any::<Index>().prop_map(Step::Probe),
        1 => partition().prop_map(Step::Skip),
        1 => (partition(), 0..END).prop_map(|(partition, offset)| Step::Seek(partition, offset)),
        1 => partition().prop_map(Step::Reassign),
        2 => (partition(), any::<bool>()).prop_map(|(partition, paused)| Step::Pause(partition, paused)),
        1 => Just(Step::Wait),
    ]
}

#[derive(Default)]
struct Lane {
    client_at: i64,
    client_paused: bool,
    user_paused: bool,
    /// What the application must get next.
    expected: i64,
    unfinished: BTreeSet<i64>,
    stored: i64,
}

struct World {
    buffer: Buffer<(usize, i64), (usize, i64)>,
    lanes: [Lane; PARTITIONS],
    downloads: Vec<Address>,
    held: Vec<(usize, Stub)>,
    now: Instant,
}

/// Every third record is inline, and some downloads are larger than the whole budget.
fn download_bytes(offset: i64) -> Option<usize> {
    (offset % 3 != 0).then_some([10, 30, 60, 150][offset as usize % 4])
}

fn id(partition: usize) -> PartitionId {
    PartitionId { topic: TOPIC.into(), number: partition as i32 }
}

impl World {
    fn new() -> Self {
        let mut buffer = Buffer::new(LIMITS);
        buffer.assign(&(0..PARTITIONS).map(id).collect());
        Self { buffer, lanes: Default::default(), downloads: Vec::new(), held: Vec::new(), now: Instant::now() }
    }

    fn steer(&mut self, overdue: bool) -> bool {
        loop {
            self.buffer.start_downloads(|address, _| self.downloads.push(address));
            let should_poll = self.buffer.should_poll(overdue);
            let Some(commands) = self.buffer.commands(self.now) else { return should_poll };
            commands.pause.iter().for_each(|id| self.lanes[id.number as usize].client_paused = true);
            commands.seek.iter().for_each(|(id, offset)| self.lanes[id.number as usize].client_at = *offset);
            commands.resume.iter().for_each(|id| self.lanes[id.number as usize].client_paused = false);
        }
    }

    fn hand_over(&mut self, partition: usize, offset: i64, stub: Stub) {
        let lane = &mut self.lanes[partition];
        assert_eq!(offset, lane.expected, "a record was lost, repeated or reordered");
        lane.expected += 1;
        lane.unfinished.insert(offset);
        self.held.push((partition, stub));
    }

    fn restart(&mut self, partition: usize, offset: i64) {
        let lane = &mut self.lanes[partition];
        (lane.client_at, lane.expected, lane.stored) = (offset, offset, offset);
        lane.unfinished.clear();
    }

    fn take(&mut self, step: Step) {
        match step {
            Step::Poll { partition, overdue } => {
                let should_poll = self.steer(overdue);
                assert!(should_poll || !overdue, "the client would be thrown out of its group");
                let lane = &mut self.lanes[partition];
                if should_poll && !lane.client_paused && lane.client_at < END {
                    let offset = lane.client_at;
                    lane.client_at += 1;
                    let arrival =
                        Arrival { record: (partition, offset), bytes: 1, download: Ok(download_bytes(offset)) };
                    self.buffer.admit(TOPIC, partition as i32, offset, |_| arrival);
                }
            }
            Step::Complete(index, ok) if !self.downloads.is_empty() => {
                let address = self.downloads.swap_remove(index.index(self.downloads.len()));
                self.buffer.complete(address, |record| if ok { Outcome::Resolved } else { Outcome::Failed(*record) });
            }
            Step::Probe(index) if !self.downloads.is_empty() => _ = self.buffer.probe(*index.get(&self.downloads)),
            Step::Next => match self.buffer.next(self.now) {
                Some(Next::Record((partition, offset), stub)) => {
                    assert!(!self.lanes[partition].user_paused);
                    self.hand_over(partition, offset, stub);
                }
                Some(Next::Event(Event::Error((partition, offset)))) => {
                    assert_eq!(offset, self.lanes[partition].expected)
                }
                _ => {}
            },
            Step::Ack(index) if !self.held.is_empty() => {
                let (partition, stub) = self.held.swap_remove(index.index(self.held.len()));
                let (lane, is_current) =
                    (&mut self.lanes[partition], self.buffer.tenure(TOPIC, partition as i32) == Some(stub.tenure));
                if is_current {
                    lane.unfinished.remove(&(stub.span.end - 1));
                }
                lane.stored = self.buffer.finish(stub).map_or(lane.stored, |(_, offset)| offset);
                assert_eq!(lane.stored, lane.unfinished.first().copied().unwrap_or(lane.expected));
            }
            Step::Skip(partition) => {
                let offset = self.lanes[partition].expected;
                let is_blocked = self.buffer.blocked().any(|error| *error == (partition, offset));
                assert_eq!(self.buffer.skip(TOPIC, partition as i32, offset + 1), None);
                let skipped = self.buffer.skip(TOPIC, partition as i32, offset);
                assert_eq!(skipped.is_some(), is_blocked);
                skipped.into_iter().for_each(|stub| self.hand_over(partition, offset, stub));
            }
            Step::Seek(partition, offset) => {
                self.buffer.restart(TOPIC, partition as i32);
                self.restart(partition, offset);
            }
            Step::Reassign(partition) => {
                self.buffer.assign(&(0..PARTITIONS).filter(|other| *other != partition).map(id).collect());
                self.steer(false);
                self.buffer.assign(&(0..PARTITIONS).map(id).collect());
                self.restart(partition, self.lanes[partition].stored);
                self.steer(false);
            }
            Step::Pause(partition, paused) => {
                self.lanes[partition].user_paused = paused;
                self.buffer.set_paused(id(partition), paused);
                self.steer(false);
            }
            Step::Wait => self.now += MAX_BACKOFF,
            Step::Complete(..) | Step::Probe(_) | Step::Ack(_) => {}
        }
        let usage = self.buffer.usage;
        // A reference's own byte is taken before it is known what its download needs.
        assert!(usage.downloads <= 1 || usage.bytes <= LIMITS.bytes + usage.records, "{usage:?}");
        assert!(usage.records <= LIMITS.records + PARTITIONS, "{usage:?}");
    }
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn records_come_once_and_in_order_within_the_budget_and_nothing_sticks(
        steps in prop::collection::vec(step(), 0..300),
        index in any::<Index>(),
    ) {
        let mut world = World::new();
        steps.into_iter().for_each(|step| world.take(step));

        (0..PARTITIONS).for_each(|partition| world.take(Step::Pause(partition, false)));
        for round in 0..1_000 {
            let poll = Step::Poll { partition: round % PARTITIONS, overdue: false };
            [poll, Step::Complete(index, true), Step::Next, Step::Ack(index), Step::Wait].into_iter().for_each(|step| world.take(step));
        }
        prop_assert!(world.lanes.iter().all(|lane| lane.stored == END && !lane.client_paused));
        prop_assert_eq!(world.buffer.usage, Usage::default());
    }
}
