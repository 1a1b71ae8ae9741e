//! One assigned partition: the records read ahead, and where the client should read next.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Instant;

use tokio::sync::oneshot;

use super::ledger::Ledger;

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct PartitionId {
    pub(crate) topic: Arc<str>,
    pub(crate) number: i32,
}

/// One unbroken stretch of reading a partition. A revoke or a seek ends it, and whatever names it is then stale.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Tenure(u64);

pub(super) struct Partition<R, E> {
    pub(super) id: PartitionId,
    pub(super) queue: VecDeque<Entry<R, E>>,
    pub(super) ledger: Ledger,
    /// The first offset that has not been taken from the client.
    pub(super) next: Option<i64>,
    /// The client is not where it should be, so what it delivers now is to be thrown away.
    pub(super) must_seek: bool,
    /// Offsets to read again, to learn whether Kafka still holds them.
    pub(super) probes: Vec<(i64, oneshot::Sender<bool>)>,
    /// Set while the first record is one whose failure the application has heard of.
    pub(super) blocked: Option<Blocked<E>>,
    /// Whether it is in the list of partitions with something to hand over.
    pub(super) listed: bool,
}

pub(super) struct Blocked<E> {
    pub(super) error: E,
    pub(super) failures: u32,
    pub(super) retry_at: Instant,
}

pub(super) struct Entry<R, E> {
    pub(super) offset: i64,
    pub(super) record: R,
    pub(super) status: Status<E>,
    pub(super) record_bytes: usize,
    /// The memory that its download takes, if it has one.
    pub(super) download_bytes: Option<usize>,
    /// End-of-partition events that must not overtake it.
    pub(super) ends_after: u32,
}

pub(super) enum Status<E> {
    WaitingForRoom,
    Downloading,
    Ready,
    /// Gone from Kafka and from the store.
    Expired,
    Failed(E),
    /// Failed and reported. It counts against no limit, so that the other partitions flow.
    Parked,
}

/// What entries count against the limits.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct Usage {
    pub(super) records: usize,
    pub(super) bytes: usize,
    /// Those that hold room for a payload.
    pub(super) downloads: usize,
}

impl Tenure {
    pub(super) fn new() -> Self {
        // Unique in the process, so that one consumer's message means nothing to another.
        static NEXT: AtomicU64 = AtomicU64::new(0);
        Self(NEXT.fetch_add(1, Ordering::Relaxed))
    }
}

impl<R, E> Partition<R, E> {
    pub(super) fn new(id: PartitionId) -> Self {
        let (queue, ledger, probes) = Default::default();
        Self { id, queue, ledger, probes, next: None, must_seek: false, blocked: None, listed: false }
    }

    pub(super) fn entry(&mut self, offset: i64) -> Option<&mut Entry<R, E>> {
        let index = self.queue.binary_search_by_key(&offset, |entry| entry.offset).ok()?;
        self.queue.get_mut(index)
    }

    pub(super) fn has_news(&self) -> bool {
        self.queue
            .front()
            .is_some_and(|entry| matches!(entry.status, Status::Ready | Status::Expired | Status::Failed(_)))
    }

    pub(super) fn is_probing(&self) -> bool {
        !self.probes.is_empty()
    }

    /// Whether what the client delivers is new.
    pub(super) fn is_reading(&self) -> bool {
        !self.must_seek && !self.is_probing()
    }

    pub(super) fn seek_target(&self) -> Option<i64> {
        self.probes.iter().map(|(offset, _)| *offset).min().or(self.next)
    }

    /// A record has been read again, so Kafka holds it, and none of the earlier ones asked about.
    pub(super) fn answer_probes(&mut self, seen: i64) {
        for (offset, answer) in self.probes.extract_if(.., |(offset, _)| *offset <= seen) {
            _ = answer.send(offset == seen);
        }
        self.must_seek = !self.is_probing();
    }

    /// Drops all but the first `keep` entries, to be read again.
    pub(super) fn give_up(&mut self, keep: usize, usage: &mut Usage) {
        if let Some(first) = self.queue.get(keep) {
            (self.next, self.must_seek) = (Some(first.offset), true);
            self.queue.drain(keep..).for_each(|entry| usage.remove(&entry));
        }
    }
}

impl<R, E> Entry<R, E> {
    /// The status that it had.
    pub(super) fn set(&mut self, status: Status<E>, usage: &mut Usage) -> Status<E> {
        usage.remove(self);
        let old = std::mem::replace(&mut self.status, status);
        usage.add(self);
        old
    }

    fn usage(&self) -> Usage {
        match (&self.status, self.download_bytes) {
            (Status::Parked, _) => Usage::default(),
            (Status::Downloading | Status::Ready, Some(bytes)) => {
                Usage { records: 1, bytes: self.record_bytes + bytes, downloads: 1 }
            }
            _ => Usage { records: 1, bytes: self.record_bytes, downloads: 0 },
        }
    }
}

impl Usage {
    pub(super) fn add<R, E>(&mut self, entry: &Entry<R, E>) {
        let Self { records, bytes, downloads } = entry.usage();
        *self =
            Self { records: self.records + records, bytes: self.bytes + bytes, downloads: self.downloads + downloads };
    }

    pub(super) fn remove<R, E>(&mut self, entry: &Entry<R, E>) {
        let Self { records, bytes, downloads } = entry.usage();
        *self =
            Self { records: self.records - records, bytes: self.bytes - bytes, downloads: self.downloads - downloads };
    }
}
