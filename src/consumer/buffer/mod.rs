//! The read-ahead buffer: what to download, what to hand over next, and what may be stored.
//!
//! It does no I/O and reads no clock. `R` is a record and `E` an error, and it looks into neither.
//! This file follows a record through the buffer; `steering` keeps the Kafka client in step.

mod ledger;
mod partition;
mod steering;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

pub(super) use ledger::Span;
pub(super) use partition::{PartitionId, Tenure};
pub(super) use steering::Commands;

use partition::{Blocked, Entry, Partition, Status, Usage};

const FIRST_BACKOFF: Duration = Duration::from_millis(500);
const MAX_BACKOFF: Duration = Duration::from_secs(30);

pub(super) struct Buffer<R, E> {
    limits: Limits,
    usage: Usage,
    partitions: BTreeMap<Tenure, Partition<R, E>>,
    tenures: BTreeMap<Arc<str>, BTreeMap<i32, Tenure>>,
    /// Partitions that may have something to hand over, which take turns.
    listed: VecDeque<Tenure>,
    /// Downloads that wait for room, oldest first.
    waiting: VecDeque<Address>,
    events: VecDeque<Event<E>>,
    next_retry: Option<Instant>,
    /// Every partition is paused, so that the client can be polled while the buffer is full.
    throttled: bool,
    paused_by_user: BTreeSet<PartitionId>,
    paused_in_client: BTreeSet<PartitionId>,
    /// Something has happened that may call for a command.
    unsettled: bool,
}

#[derive(Debug, Clone, Copy)]
pub(super) struct Limits {
    pub(super) bytes: usize,
    pub(super) records: usize,
}

/// Names a record in the buffer.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Address {
    pub(super) tenure: Tenure,
    pub(super) offset: i64,
}

/// Names a record that has been handed over.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Stub {
    pub(super) tenure: Tenure,
    pub(super) span: Span,
}

pub(super) struct Arrival<R, E> {
    pub(super) record: R,
    pub(super) bytes: usize,
    /// The memory that its download will take if it needs one, or why it cannot be resolved.
    pub(super) download: Result<Option<usize>, E>,
}

pub(super) enum Outcome<E> {
    Resolved,
    Expired,
    Failed(E),
}

pub(super) enum Next<R, E> {
    Record(R, Stub),
    Expired(Stub),
    Event(Event<E>),
}

pub(super) enum Event<E> {
    Error(E),
    EndOfPartition(i32),
}

impl<R, E: Clone> Buffer<R, E> {
    pub(super) fn new(limits: Limits) -> Self {
        let (usage, partitions, tenures, listed, waiting, events, paused_by_user, paused_in_client) =
            Default::default();
        Self {
            limits,
            usage,
            partitions,
            tenures,
            listed,
            waiting,
            events,
            paused_by_user,
            paused_in_client,
            next_retry: None,
            throttled: false,
            unsettled: false,
        }
    }

    /// Takes a record from the client. `arrival` is not called for one that is only being read again.
    pub(super) fn admit(
        &mut self,
        topic: &str,
        number: i32,
        offset: i64,
        arrival: impl FnOnce(&PartitionId) -> Arrival<R, E>,
    ) {
        let mut tenure = self.tenure(topic, number).unwrap_or_else(|| self.begin_tenure(topic, number));
        let partition = self.partitions.get_mut(&tenure).expect("every tenure has a partition");
        if !partition.is_reading() {
            if !partition.must_seek {
                partition.answer_probes(offset);
                self.unsettled = true;
            }
            return;
        }
        // The client went back on its own: the log was truncated, or a callback seeked.
        if partition.next.is_some_and(|next| offset < next) {
            tenure = self.begin_tenure(topic, number);
        }

        let partition = self.partitions.get_mut(&tenure).expect("every tenure has a partition");
        let Arrival { record, bytes, download } = arrival(&partition.id);
        let (status, download_bytes) = match download {
            Ok(None) => (Status::Ready, None),
            Ok(bytes) => (Status::WaitingForRoom, bytes),
            Err(error) => (Status::Failed(error), None),
        };
        let entry = Entry { offset, record, status, record_bytes: bytes, download_bytes, ends_after: 0 };
        self.usage.add(&entry);
        self.waiting.extend(download_bytes.map(|_| Address { tenure, offset }));
        partition.queue.push_back(entry);
        partition.next = Some(offset + 1);
        list(&mut self.listed, tenure, partition);
    }

    pub(super) fn admit_error(&mut self, error: E) {
        self.events.push_back(Event::Error(error));
    }

    /// rdkafka does not say of which topic, so the event waits for every partition of that number.
    pub(super) fn admit_end_of_partition(&mut self, number: i32) {
        let mut candidates = self.partitions.values().filter(|partition| partition.id.number == number).peekable();
        // Otherwise it comes again after the seek.
        if candidates.peek().is_none() || candidates.any(Partition::is_reading) {
            self.queue_end_of_partition(number, None);
        }
    }

    /// Grants room in order. With no other download under way, one may exceed the budget.
    pub(super) fn start_downloads(&mut self, mut start: impl FnMut(Address, &mut R)) {
        while let Some(&address) = self.waiting.front() {
            let entry = self.partitions.get_mut(&address.tenure).and_then(|partition| partition.entry(address.offset));
            if let Some(entry) = entry.filter(|entry| matches!(entry.status, Status::WaitingForRoom)) {
                let fits = self.usage.bytes.saturating_add(entry.download_bytes.unwrap_or(0)) <= self.limits.bytes;
                if !fits && self.usage.downloads > 0 {
                    return;
                }
                entry.set(Status::Downloading, &mut self.usage);
                start(address, &mut entry.record);
            }
            self.waiting.pop_front();
        }
    }

    /// Ends a download. `outcome` is not called if the record has been dropped since.
    pub(super) fn complete(&mut self, address: Address, outcome: impl FnOnce(&mut R) -> Outcome<E>) {
        let Some(partition) = self.partitions.get_mut(&address.tenure) else { return };
        let Some(entry) = partition.entry(address.offset).filter(|entry| matches!(entry.status, Status::Downloading))
        else {
            return;
        };
        let status = match outcome(&mut entry.record) {
            Outcome::Resolved => Status::Ready,
            Outcome::Expired => Status::Expired,
            Outcome::Failed(error) => Status::Failed(error),
        };
        entry.set(status, &mut self.usage);
        list(&mut self.listed, address.tenure, partition);
    }

    /// What the application is to hear of next. A record that failed stays where it is, and blocks its partition.
    pub(super) fn next(&mut self, now: Instant) -> Option<Next<R, E>> {
        if let Some(event) = self.events.pop_front() {
            return Some(Next::Event(event));
        }
        loop {
            let tenure = self.listed.pop_front()?;
            let Some(partition) = self.partitions.get_mut(&tenure) else { continue };
            partition.listed = false;
            if !partition.has_news() || self.paused_by_user.contains(&partition.id) {
                continue;
            }
            let first = partition.queue.front_mut()?;
            match &first.status {
                Status::Failed(error) => {
                    let error = error.clone();
                    first.set(Status::Parked, &mut self.usage);
                    let failures = partition.blocked.as_ref().map_or(0, |blocked| blocked.failures);
                    let retry_at = now + MAX_BACKOFF.min(FIRST_BACKOFF * (1 << failures.min(10)));
                    partition.blocked =
                        Some(Blocked { error: error.clone(), failures: failures.saturating_add(1), retry_at });
                    self.unsettled = true;
                    return Some(Next::Event(Event::Error(error)));
                }
                Status::Expired => return self.pop(tenure).map(|(_, stub)| Next::Expired(stub)),
                _ => return self.pop(tenure).map(|(record, stub)| Next::Record(record, stub)),
            }
        }
    }

    /// Passes over a record if it is the one that blocks its partition.
    pub(super) fn skip(&mut self, topic: &str, number: i32, offset: i64) -> Option<Stub> {
        let tenure = self.tenure(topic, number)?;
        let partition = self.partitions.get(&tenure).filter(|partition| partition.blocked.is_some())?;
        partition.queue.front().filter(|first| first.offset == offset)?;
        self.pop(tenure).map(|(_, stub)| stub)
    }

    /// Marks one record done. The offset to store, if it has moved.
    pub(super) fn finish(&mut self, stub: Stub) -> Option<(&PartitionId, i64)> {
        let partition = self.partitions.get_mut(&stub.tenure)?;
        Some((&partition.id, partition.ledger.finish(stub.span)?))
    }

    /// Marks all records before `end` done. The offset to store, moved or not, unless the tenure is over.
    pub(super) fn finish_through(&mut self, tenure: Tenure, end: i64) -> Option<(&PartitionId, i64)> {
        let partition = self.partitions.get_mut(&tenure).filter(|partition| partition.ledger.position().is_some())?;
        partition.ledger.finish_through(end);
        Some((&partition.id, partition.ledger.done()))
    }

    /// The offset to commit for this record: its end, unless a later one has been committed.
    pub(super) fn commit_through(&mut self, Stub { tenure, span }: Stub) -> i64 {
        let Some(Partition { ledger, .. }) = self.partitions.get_mut(&tenure) else { return span.end };
        ledger.committed = ledger.committed.max(span.end);
        ledger.committed
    }

    pub(super) fn tenure(&self, topic: &str, number: i32) -> Option<Tenure> {
        self.tenures.get(topic)?.get(&number).copied()
    }

    pub(super) fn partition(&self, tenure: Tenure) -> Option<&PartitionId> {
        Some(&self.partitions.get(&tenure)?.id)
    }

    /// One past the last record handed over.
    pub(super) fn position(&self, topic: &str, number: i32) -> Option<i64> {
        self.partitions.get(&self.tenure(topic, number)?)?.ledger.position()
    }

    /// The first record that has been read ahead and not handed over.
    pub(super) fn first_buffered(&self, topic: &str, number: i32) -> Option<i64> {
        Some(self.partitions.get(&self.tenure(topic, number)?)?.queue.front()?.offset)
    }

    /// The latest error of each blocked partition.
    pub(super) fn blocked(&self) -> impl Iterator<Item = &E> {
        self.partitions.values().filter_map(|partition| Some(&partition.blocked.as_ref()?.error))
    }

    /// Whether all there is is one record that needed no download, so that reading further would gain nothing.
    pub(super) fn holds_only_a_ready_record(&self) -> bool {
        self.usage.records == 1 && self.usage.downloads == 0 && self.waiting.is_empty() && !self.listed.is_empty()
    }

    fn pop(&mut self, tenure: Tenure) -> Option<(R, Stub)> {
        let partition = self.partitions.get_mut(&tenure)?;
        let entry = partition.queue.pop_front()?;
        self.usage.remove(&entry);
        self.unsettled |= partition.blocked.take().is_some();
        let (span, number) = (partition.ledger.hand_over(entry.offset), partition.id.number);
        list(&mut self.listed, tenure, partition);
        for _ in 0..entry.ends_after {
            self.queue_end_of_partition(number, Some(tenure));
        }
        Some((entry.record, Stub { tenure, span }))
    }

    /// Puts the event behind the records of the next partition of that number that has any.
    fn queue_end_of_partition(&mut self, number: i32, after: Option<Tenure>) {
        let mut rest = self
            .partitions
            .iter_mut()
            .filter(|(tenure, partition)| Some(**tenure) > after && partition.id.number == number);
        match rest.find_map(|(_, partition)| partition.queue.back_mut()) {
            Some(last) => last.ends_after += 1,
            None => self.events.push_back(Event::EndOfPartition(number)),
        }
    }
}

fn list<R, E>(listed: &mut VecDeque<Tenure>, tenure: Tenure, partition: &mut Partition<R, E>) {
    if !partition.listed && partition.has_news() {
        partition.listed = true;
        listed.push_back(tenure);
    }
}
