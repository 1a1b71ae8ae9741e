//! How each assigned partition is doing.

use std::fmt;
use std::time::{Duration, Instant};

use rdkafka::consumer::{Consumer, ConsumerContext};

use super::RecvError;
use super::buffer::{Buffer, Partition};
use super::prefetch::STALL;
use super::resolver::Pending;
use super::shared::Shared;
use crate::Result;
use crate::kafka::offsets::cached_high_watermark;

/// A record that is simply with its handler counts as holding its partition only after this long.
const HELD_AFTER: Duration = Duration::from_secs(30);

/// How one assigned partition is doing. [`ClaimCheckConsumer::health`](crate::ClaimCheckConsumer::health) gives them.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct PartitionHealth {
    /// The partition's topic.
    pub topic: String,
    /// The partition's number.
    pub partition: i32,
    /// Whether something holds it up.
    pub state: PartitionState,
    /// How many offsets lie between the first record that is not done and the end of the log, as of the last fetch.
    ///
    /// `None` until the partition has brought a record.
    pub lag: Option<u64>,
}

/// What holds a partition up, if anything. Of several causes, the first that is listed here shows.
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
    /// A record has been handed over and is not done, so nothing past it can be committed.
    ///
    /// This shows once a later record is done, the record was dropped after a failed read or in a panic, or 30 seconds
    /// have passed. It is normal for a moment with concurrent handlers.
    #[non_exhaustive]
    Held {
        /// The offset that commits stop at.
        offset: i64,
        /// When they began to stop there.
        since: Instant,
    },
    /// The application has paused it.
    Paused,
    /// The next record's download has taken over a second, or waited that long for room, and has not failed.
    #[non_exhaustive]
    Downloading {
        /// The record's offset.
        offset: i64,
        /// When the partition began to wait for it.
        since: Instant,
    },
    /// Nothing holds it up.
    Flowing,
}

impl PartitionState {
    /// For how long the partition has been blocked, held or downloading. Zero if it is flowing or paused.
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
        let (client, now) = (self.client()?, Instant::now());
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

fn first_not_done(buffer: &Buffer<Pending, RecvError>, partition: &Partition) -> Option<i64> {
    let buffered = || Some(buffer.prefetcher.first(partition.epoch.lane)?.offset);
    partition.offsets.done().map(|done| done.offset).or_else(buffered)
}

fn state_of(buffer: &Buffer<Pending, RecvError>, partition: &Partition, now: Instant) -> PartitionState {
    let (prefetcher, offsets, lane) = (&buffer.prefetcher, &partition.offsets, partition.epoch.lane);
    let unready = prefetcher.first(lane).map(|first| first.offset).zip(prefetcher.unready_since(lane));
    let is_held = |offset: &i64| {
        offsets.has_islands() || partition.abandoned >= Some(*offset) || now - partition.open_since >= HELD_AFTER
    };
    let held = offsets.done().map(|done| done.offset).filter(|_| offsets.has_open_records()).filter(is_held);
    match (unready, prefetcher.blocked_by(lane), held) {
        (Some((offset, since)), Some(error), _) => PartitionState::Blocked { offset, since, error: error.clone() },
        (_, _, Some(offset)) => PartitionState::Held { offset, since: partition.open_since },
        _ if buffer.pauses.is_by_user(&partition.id) => PartitionState::Paused,
        (Some((offset, since)), ..) if now - since >= STALL => PartitionState::Downloading { offset, since },
        _ => PartitionState::Flowing,
    }
}
