//! Which fault comes when. It follows from the seed alone.

use std::ops::Range;
use std::time::Duration;

use fastrand::Rng;
use serde::{Deserialize, Serialize};

use crate::servers::s3::Responses;
use crate::supervisor::{STEADY, WORKERS};
use crate::topics::UNCLEAN_REPLICAS;

/// A killed broker needs about this long to be back in sync. Losing a second one meanwhile would only stop all traffic.
const BROKER_RECOVERY: Duration = Duration::from_secs(15);
/// A rebalance would mend a partition that is stuck, so no worker is disturbed for this long before the end.
const SERVERS_ALONE: Duration = Duration::from_secs(12);
/// A server is killed at least this long before the end, so that the clients meet it again while they are busy.
const RESTART: Duration = Duration::from_secs(12);
/// librdkafka does not find a topic again that was recreated after a leader change. So no leader changes before this.
const RECREATED_BY: Duration = Duration::from_secs(12);
/// The gateway has no clients to fail before this.
const GATEWAY_BUSY: Duration = Duration::from_secs(8);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Fault {
    KillWorker(usize),
    FreezeWorker(usize),
    RemoveWorker(usize),
    KillBroker(usize),
    FreezeBroker(usize),
    CutClientsFromBroker(usize),
    CutBrokersFromBroker(usize),
    RecreateTopic,
    KillS3,
    CutS3,
    SpoilS3(Responses),
    FreezeDataNode(usize),
    FillDisk,
    Gateway(Strike),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Strike {
    Kill,
    Freeze,
    /// With SIGTERM.
    Stop,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Outage {
    pub fault: Fault,
    pub during: Range<Duration>,
}

/// What only one fault at a time may strike.
#[derive(PartialEq, Eq)]
enum Target {
    Worker(usize),
    BrokerProcesses,
    BrokerLinks,
    Topic,
    S3,
    DataNodes,
    Disk,
    Gateway,
}

impl Outage {
    /// Its target, and how long that needs afterwards before the next fault.
    fn target(&self) -> (Target, Duration) {
        let second = Duration::from_secs(1);
        match self.fault {
            Fault::KillWorker(slot) | Fault::FreezeWorker(slot) | Fault::RemoveWorker(slot) => {
                (Target::Worker(slot), 2 * second)
            }
            Fault::KillBroker(_) | Fault::FreezeBroker(_) => (Target::BrokerProcesses, BROKER_RECOVERY),
            Fault::CutClientsFromBroker(_) | Fault::CutBrokersFromBroker(_) => (Target::BrokerLinks, 8 * second),
            Fault::RecreateTopic => (Target::Topic, second),
            Fault::KillS3 => (Target::S3, 10 * second),
            Fault::CutS3 | Fault::SpoilS3(_) => (Target::S3, 5 * second),
            Fault::FreezeDataNode(_) => (Target::DataNodes, 4 * second),
            Fault::FillDisk => (Target::Disk, 4 * second),
            Fault::Gateway(_) => (Target::Gateway, 3 * second),
        }
    }

    fn clashes_with(&self, other: &Self) -> bool {
        let ((target, rest), (other_target, other_rest)) = (self.target(), other.target());
        target == other_target
            && self.during.start < other.during.end + other_rest
            && other.during.start < self.during.end + rest
    }
}

pub fn schedule(seed: u64, duration: Duration) -> Vec<Outage> {
    let mut random = Rng::with_seed(seed);
    let mut outages = once_in_each_run(&mut random, duration);
    let mut start = Duration::from_secs(3);
    while start < duration {
        let (fault, longest_ms) = any_fault(&mut random, start + SERVERS_ALONE < duration);
        let next = Outage { fault, during: start..start + Duration::from_millis(random.u64(500..longest_ms)) };
        let is_kill = matches!(fault, Fault::KillBroker(_) | Fault::KillS3);
        let is_untimely = is_kill && (start < RECREATED_BY || start + RESTART > duration);
        if is_untimely || outages.iter().any(|other| other.clashes_with(&next)) {
            start += Duration::from_millis(20);
        } else {
            outages.push(next);
            start += Duration::from_millis(random.u64(300..1_700));
        }
    }
    outages.extend(of_the_gateway(&mut random, duration));
    outages
}

/// These come on top of the others, so that the gateway takes no faults away from the library's workers.
fn of_the_gateway(random: &mut Rng, duration: Duration) -> Vec<Outage> {
    let whole = GATEWAY_BUSY..duration.saturating_sub(SERVERS_ALONE).max(GATEWAY_BUSY);
    // The restarts are all early or all late, so that one process lives long enough to show a leak.
    let part = (whole.end - whole.start).mul_f64(0.4);
    let restarts = if random.bool() { whole.start..whole.start + part } else { whole.end - part..whole.end };
    let wanted = [
        (Strike::Kill, &restarts, 2_000),
        // Up to longer than a group's session.
        (Strike::Freeze, &whole, 8_000),
        (if random.u8(..4) == 0 { Strike::Kill } else { Strike::Stop }, &restarts, 2_000),
        (Strike::Freeze, &whole, 3_000),
    ];
    let mut outages: Vec<Outage> = Vec::new();
    for (strike, starts, longest_ms) in wanted {
        let mut tries = (0..100).map(|_| {
            let start = starts.start + (starts.end - starts.start).mul_f64(random.f64());
            let during = start..start + Duration::from_millis(random.u64(500..longest_ms));
            Outage { fault: Fault::Gateway(strike), during }
        });
        let free = tries.find(|next| !outages.iter().any(|other| other.clashes_with(next)));
        outages.extend(free);
    }
    outages
}

/// An unclean election, and a topic that is created again.
fn once_in_each_run(random: &mut Rng, duration: Duration) -> Vec<Outage> {
    let [mut follower, mut leader] = UNCLEAN_REPLICAS;
    if random.bool() {
        std::mem::swap(&mut follower, &mut leader);
    }
    // The follower leaves the in-sync set while it is frozen. It wakes as the leader is killed.
    let frozen = RECREATED_BY + duration.mul_f64(0.4 * random.f64());
    let killed = frozen + Duration::from_secs(9);
    let recreated = RECREATED_BY.mul_f64(0.4 + 0.2 * random.f64());
    vec![
        Outage { fault: Fault::KillBroker(leader), during: killed..killed + Duration::from_secs(4) },
        Outage { fault: Fault::FreezeBroker(follower), during: frozen..killed },
        Outage { fault: Fault::RecreateTopic, during: recreated..recreated + Duration::from_secs(1) },
    ]
}

/// A fault, and the most milliseconds that it lasts.
fn any_fault(random: &mut Rng, may_strike_workers: bool) -> (Fault, u64) {
    match random.u8(if may_strike_workers { 0..20 } else { 8..20 }) {
        0..3 => (Fault::KillWorker(random.usize(STEADY..WORKERS)), 2_000),
        // Up to longer than a group's session.
        3..6 => (Fault::FreezeWorker(random.usize(..WORKERS)), 8_000),
        6..8 => (Fault::RemoveWorker(random.usize(STEADY..WORKERS)), 6_000),
        8..10 => (Fault::KillBroker(random.usize(..3)), 3_000),
        10 => (Fault::CutClientsFromBroker(random.usize(..3)), 4_000),
        11 => (Fault::CutBrokersFromBroker(random.usize(..3)), 4_000),
        12 => (Fault::KillS3, 2_000),
        13 => (Fault::CutS3, 4_000),
        14..18 => (Fault::SpoilS3(random.choice(Responses::SPOILED).unwrap()), 4_000),
        18 => (Fault::FreezeDataNode(random.usize(..2)), 8_000),
        _ => (Fault::FillDisk, 4_000),
    }
}
