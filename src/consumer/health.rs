//! The health of each assigned partition.

use std::fmt;
use std::time::{Duration, Instant};

use rdkafka::consumer::{Consumer, ConsumerContext};

use super::RecvError;
use super::buffer::prefetch::STALL;
use super::buffer::{Buffer, Partition};
use super::client::pending::PendingRecord;
use super::client::shared::Shared;
use crate::Result;
use crate::kafka::offsets::cached_high_watermark;

/// How long a handler may work on a record before its partition is reported as held.
const HELD_AFTER: Duration = Duration::from_secs(30);

/// The state and lag of one assigned partition, from [`ClaimCheckConsumer::health`](crate::ClaimCheckConsumer::health).
///
/// ```no_run
/// # fn example(consumer: kafka_claim_check::ClaimCheckConsumer) -> kafka_claim_check::Result<()> {
/// for health in consumer.health()? {
///     println!("{} [{}]: {}, lag {:?}", health.topic, health.partition, health.state, health.lag);
/// }
/// # Ok(()) }
/// ```
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct PartitionHealth {
    /// The partition's topic.
    pub topic: String,
    /// The partition's number.
    pub partition: i32,
    /// Whether the partition is making progress, and if not, why.
    pub state: PartitionState,
    /// How many offsets lie between the first record that is not done and the end of the log, as of the last fetch.
    ///
    /// It is `None` until a record has been fetched from the partition.
    pub lag: Option<u64>,
}

/// Whether a partition is making progress, and if not, why. If several states apply, the first one listed here is
/// reported.
///
/// ```
/// use kafka_claim_check::PartitionState;
///
/// fn needs_attention(state: &PartitionState) -> bool {
///     matches!(state, PartitionState::Blocked { .. }) || state.stuck_for().as_secs() > 60
/// }
/// ```
#[derive(Debug, Clone)]
#[non_exhaustive]
pub enum PartitionState {
    /// A record cannot be resolved. It is retried until it resolves, or you [skip](crate::ClaimCheckConsumer::skip) it.
    #[non_exhaustive]
    Blocked {
        /// The record's offset.
        offset: i64,
        /// When the partition began to wait for it.
        since: Instant,
        /// Its latest error.
        error: RecvError,
    },
    /// `recv` has returned a record that is not done yet, so nothing past it can be committed.
    ///
    /// This is reported once a later record is done, the record was dropped after a failed read or in a panic, or 30
    /// seconds have passed. With concurrent handlers it is normal for short periods.
    #[non_exhaustive]
    Held {
        /// The offset that commits stop at.
        offset: i64,
        /// When commits began to stop there.
        since: Instant,
    },
    /// The application has paused it.
    Paused,
    /// The next record's download has been running, or waiting for memory, for over a second. It has not failed.
    #[non_exhaustive]
    Downloading {
        /// The record's offset.
        offset: i64,
        /// When the partition began to wait for it.
        since: Instant,
    },
    /// The partition is making progress, or has no new records.
    Flowing,
}

impl PartitionState {
    /// Returns how long the partition has been blocked, held or downloading. It is zero if the partition is flowing or
    /// paused.
    pub fn stuck_for(&self) -> Duration {
        match self {
            Self::Blocked { since, .. } | Self::Held { since, .. } | Self::Downloading { since, .. } => since.elapsed(),
            Self::Paused | Self::Flowing => Duration::ZERO,
        }
    }
}

impl fmt::Display for PartitionState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let seconds = self.stuck_for().as_secs();
        match self {
            Self::Blocked { offset, error, .. } => write!(f, "blocked at offset {offset} for {seconds} s: {error}"),
            Self::Held { offset, .. } => {
                write!(f, "held at offset {offset} for {seconds} s by a record that is not done")
            }
            Self::Paused => f.write_str("paused"),
            Self::Downloading { offset, .. } => write!(f, "downloading offset {offset} for {seconds} s"),
            Self::Flowing => f.write_str("flowing"),
        }
    }
}

impl<C: ConsumerContext + 'static> Shared<C> {
    pub(super) fn health(&self) -> Result<Vec<PartitionHealth>> {
        let client = self.client()?;
        let now = Instant::now();
        let mut partitions: Vec<_> = {
            let buffer = &self.state.lock().buffer;
            buffer
                .partitions()
                .map(|it| (it.id.clone(), state_of(buffer, it, now), first_not_done(buffer, it)))
                .collect()
        };
        partitions.sort_by(|a, b| a.0.cmp(&b.0));
        let health = partitions.into_iter().map(|(id, state, first)| {
            let lag =
                first.and_then(|first| Some(cached_high_watermark(client.client(), &id.topic, id.number)? - first));
            let lag = lag.map(|lag| lag.max(0).cast_unsigned());
            PartitionHealth { topic: id.topic.to_string(), partition: id.number, state, lag }
        });
        Ok(health.collect())
    }
}

fn first_not_done(buffer: &Buffer<PendingRecord, RecvError>, partition: &Partition) -> Option<i64> {
    let buffered = || Some(buffer.prefetcher.first(partition.epoch.lane)?.offset);
    partition.offsets.done().map(|done| done.offset).or_else(buffered)
}

fn state_of(buffer: &Buffer<PendingRecord, RecvError>, partition: &Partition, now: Instant) -> PartitionState {
    let prefetcher = &buffer.prefetcher;
    let offsets = &partition.offsets;
    let lane = partition.epoch.lane;
    let unready = prefetcher.first(lane).map(|first| first.offset).zip(prefetcher.unready_since(lane));
    let is_held = |offset: &i64| {
        offsets.has_open_records()
            && (offsets.has_out_of_order_acks()
                || partition.abandoned >= Some(*offset)
                || now - partition.open_since >= HELD_AFTER)
    };
    let held = offsets.done().map(|done| done.offset).filter(is_held);
    match (unready, prefetcher.blocked_by(lane), held) {
        (Some((offset, since)), Some(error), _) => PartitionState::Blocked { offset, since, error: error.clone() },
        (_, _, Some(offset)) => PartitionState::Held { offset, since: partition.open_since },
        _ if buffer.pauses.is_by_user(&partition.id) => PartitionState::Paused,
        (Some((offset, since)), ..) if now - since >= STALL => PartitionState::Downloading { offset, since },
        _ => PartitionState::Flowing,
    }
}
