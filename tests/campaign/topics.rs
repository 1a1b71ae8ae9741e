//! The topics and consumer groups of a run.

use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Topic {
    /// It takes most of the records.
    Input,
    /// The transactional pipeline copies `Input` here.
    Output,
    /// Its last partition has only inline records. The others have only references, which its consumer cannot download
    /// until the faults end.
    Mixed,
    /// `copy` copies `Mixed` here.
    Copy,
    /// It loses its newest records in an unclean leader election.
    Unclean,
    /// It is deleted and created again.
    Recreated,
    Compacted,
    /// Its retention is a few seconds.
    Expiring,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Group {
    /// Its members are written in Rust, Python and Java, and one is behind the gateway.
    Sequential,
    /// Its members acknowledge records out of order.
    Concurrent,
    Pipeline,
    /// A second reader of `Unclean`, which is killed and rebalanced, and so resumes from its committed offsets.
    Resuming,
    /// The reader of a topic other than `Input`.
    Of(Topic),
    /// A second reader of `Output`, which gets all of it through the gateway.
    Plain,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Store {
    S3,
    Hdfs,
    Disk,
}

/// The partition of `Mixed` that needs no store.
pub const INLINE_PARTITION: i32 = 2;

/// The brokers that hold `Unclean`, by their place among the servers.
pub const UNCLEAN_REPLICAS: [usize; 2] = [1, 2];

impl Topic {
    pub const ALL: [Self; 8] = [
        Self::Input,
        Self::Output,
        Self::Mixed,
        Self::Copy,
        Self::Unclean,
        Self::Recreated,
        Self::Compacted,
        Self::Expiring,
    ];

    /// Whether Kafka keeps every record that it has acknowledged.
    pub fn is_durable(self) -> bool {
        matches!(self, Self::Input | Self::Output | Self::Mixed | Self::Copy)
    }

    /// Whether an offset can come to hold another record.
    pub fn reuses_offsets(self) -> bool {
        matches!(self, Self::Unclean | Self::Recreated)
    }

    pub fn partitions(self) -> i32 {
        match self {
            Self::Input | Self::Output => 4,
            Self::Mixed | Self::Copy => INLINE_PARTITION + 1,
            Self::Unclean | Self::Recreated | Self::Expiring => 2,
            Self::Compacted => 1,
        }
    }

    pub fn store(self) -> Store {
        match self {
            Self::Copy => Store::Hdfs,
            Self::Compacted | Self::Expiring => Store::Disk,
            _ => Store::S3,
        }
    }

    pub fn settings(self) -> &'static [(&'static str, &'static str)] {
        match self {
            Self::Unclean => &[("min.insync.replicas", "1"), ("unclean.leader.election.enable", "true")],
            Self::Compacted => {
                &[("cleanup.policy", "compact"), ("segment.ms", "500"), ("min.cleanable.dirty.ratio", "0.01")]
            }
            Self::Expiring => &[("retention.ms", "8000"), ("segment.ms", "2000")],
            _ => &[],
        }
    }
}

impl Group {
    pub fn all() -> impl Iterator<Item = Self> {
        let others = Topic::ALL.into_iter().filter(|topic| *topic != Topic::Input).map(Self::Of);
        [Self::Sequential, Self::Concurrent, Self::Pipeline, Self::Resuming]
            .into_iter()
            .chain(others)
            .chain([Self::Plain])
    }

    pub fn topic(self) -> Topic {
        match self {
            Self::Sequential | Self::Concurrent | Self::Pipeline => Topic::Input,
            Self::Resuming => Topic::Unclean,
            Self::Of(topic) => topic,
            Self::Plain => Topic::Output,
        }
    }
}

impl Store {
    pub const ALL: [Self; 3] = [Self::S3, Self::Hdfs, Self::Disk];
}
