//! The loop that consumes a topic to its end, for `consume`, `inspect` and `copy`.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use rdkafka::TopicPartitionList;
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use tokio::time::sleep;

use super::consumer::is_harmless;
use super::{COMMITTED, OffsetRanges, with_reader};
use crate::{Cluster, Error, Result};

/// How often a member with nothing to read checks whether the rest of its group has reached the end.
const LOOK_AGAIN_AFTER: Duration = Duration::from_secs(2);

/// A consumer of any kind.
pub trait RecordSource: Sync {
    /// What the consumer returns for one record.
    type Record: Send;

    /// Returns the next record with its partition and offset. A partition EOF is an error, as in rdkafka. It is
    /// cancel safe.
    fn next_record(&self) -> impl Future<Output = Result<(i32, i64, Self::Record)>> + Send;

    /// Returns the assigned partitions.
    ///
    /// # Errors
    ///
    /// Those of the consumer.
    fn assigned(&self) -> Result<TopicPartitionList>;
}

/// Yields a consumer's records until there have been enough, or the topic has ended.
#[derive(Debug)]
pub struct UntilEnd {
    cluster: Cluster,
    topic: String,
    group: Option<String>,
    records_left: Option<u64>,
    /// `None` if the loop waits for more records at the end.
    goal: Option<Goal>,
    at_eof: BTreeSet<i32>,
}

/// What must have been read before the topic counts as ended.
#[derive(Debug, Clone)]
pub(crate) struct Goal {
    /// Each partition's offsets when the reading began.
    pub(crate) logs: OffsetRanges,
    /// The next offset to read in each partition, as far as it is known.
    pub(crate) next: BTreeMap<i32, i64>,
    /// Whether a consumer without a valid offset starts at the beginning, rather than at the end.
    pub(crate) resets_to_start: bool,
}

impl UntilEnd {
    pub(crate) fn new(
        cluster: &Cluster,
        topic: &str,
        group: Option<&str>,
        count: Option<u64>,
        goal: Option<Goal>,
    ) -> Self {
        let (cluster, topic, group) = (cluster.clone(), topic.to_owned(), group.map(str::to_owned));
        Self { cluster, topic, group, records_left: count, goal, at_eof: BTreeSet::new() }
    }

    /// Returns the next record, or `None` after the last.
    ///
    /// # Errors
    ///
    /// Any error of the consumer that it does not get over by itself.
    pub async fn next<S: RecordSource>(&mut self, source: &S) -> Result<Option<S::Record>> {
        while self.records_left != Some(0) {
            let next = tokio::select! {
                next = source.next_record() => Some(next),
                () = sleep(LOOK_AGAIN_AFTER), if self.group.is_some() && self.goal.is_some() => None,
            };
            match next {
                Some(Ok((partition, offset, record))) => {
                    self.records_left = self.records_left.map(|left| left - 1);
                    if let Some(goal) = &mut self.goal {
                        goal.next.insert(partition, offset + 1);
                    }
                    return Ok(Some(record));
                }
                Some(Err(error)) => self.handle(error).await?,
                None => {}
            }
            let assigned = Vec::from_iter(source.assigned()?.elements().iter().map(|it| it.partition()));
            if assigned.iter().all(|partition| self.at_eof.contains(partition)) && self.has_reached_goal().await? {
                self.records_left = Some(0);
            }
        }
        Ok(None)
    }

    /// Fails unless reading can continue.
    async fn handle(&mut self, error: Error) -> Result<()> {
        let Some(event) = error.kafka_error() else { return Err(error) };
        let failed = || Error::kafka(format!("cannot read topic {}", self.topic), event.clone());
        match (event, event.rdkafka_error_code()) {
            (KafkaError::PartitionEOF(partition), _) => _ = self.at_eof.insert(*partition),
            (_, Some(Code::GroupAuthorizationFailed)) if self.group.is_some() => return Err(failed()),
            (_, Some(Code::AutoOffsetReset)) => {
                return Err(Error::invalid(format!(
                    "a partition of {} does not have the offset to start at",
                    self.topic
                )));
            }
            // The client reconnects forever. Let it, as long as the cluster still answers a metadata request.
            _ if is_harmless(event) => _ = self.cluster.partitions(&self.topic).await?,
            _ => return Err(failed()),
        }
        Ok(())
    }

    /// Checks the partitions' EOFs by a scan of the offsets that gave no record. A partition whose EOF was early gets
    /// another one after its real end.
    ///
    /// A group has reached the end only when its other members have committed the end of their partitions too. If one
    /// has died, its partitions come to this member meanwhile.
    async fn has_reached_goal(&mut self) -> Result<bool> {
        let Some(mut goal) = self.goal.clone() else { return Ok(false) };
        goal.logs.retain(|number, log| goal.next.get(number).map_or(log.start, |next| *next) < log.end);
        if goal.logs.is_empty() {
            return Ok(true);
        }
        let in_group = self.group.is_some();
        let settings =
            Vec::from_iter(self.group.as_deref().map(|group| ("group.id", group)).into_iter().chain([COMMITTED]));
        let unread = with_reader(&self.cluster, &self.topic, &settings, move |reader, topic| {
            // An earlier run, or another member, may have read further.
            let mut committed = BTreeMap::new();
            if in_group {
                let open = Vec::from_iter(goal.logs.keys().copied());
                committed = reader.committed(topic, &open)?;
                // An offset past the end is left from another log, and the consumer will reset it.
                let logs = reader.spans(topic, &open)?;
                committed.retain(|partition, offset| *offset <= logs[partition].end);
            }
            reader.first_records(topic, &goal.unread(&committed))
        });
        let unread = unread.await?;
        self.at_eof.retain(|partition| !unread.contains_key(partition));
        Ok(unread.is_empty())
    }
}

impl Goal {
    /// Returns the offsets at which the consumer would still find a record, if there is one.
    fn unread(&self, committed: &BTreeMap<i32, i64>) -> OffsetRanges {
        let unread = self.logs.iter().filter_map(|(number, log)| {
            let from = match self.next.get(number).max(committed.get(number)) {
                Some(&next) if next >= log.start => next,
                _ => self.resets_to_start.then_some(log.start)?,
            };
            Some((*number, from..log.end))
        });
        unread.collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_the_consumer_will_fetch_counts_as_unread() {
        let logs = OffsetRanges::from_iter((0..4).map(|number| (number, 10..20)));
        let mut goal = Goal { logs, next: [(0, 12), (1, 12)].into(), resets_to_start: true };
        let committed = [(1, 15), (2, 5)].into();
        assert_eq!(goal.unread(&committed), [(0, 12..20), (1, 15..20), (2, 10..20), (3, 10..20)].into());
        goal.resets_to_start = false;
        assert_eq!(goal.unread(&committed), [(0, 12..20), (1, 15..20)].into());
    }
}
