//! Choosing what to read: subscriptions, assignments, seeks and pauses.

use std::collections::BTreeSet;

use rdkafka::consumer::{Consumer, ConsumerContext, StreamConsumer};
use rdkafka::error::KafkaResult;
use rdkafka::metadata::Metadata;
use rdkafka::util::Timeout;
use rdkafka::{Offset, TopicPartitionList};

use super::ClaimCheckConsumer;
use super::driver::ids;
use crate::kafka::cluster::check_topic_name;
use crate::{Error, Result};

/// These mean what they mean on rdkafka's [`Consumer`], and block as they do there. They fail with the
/// Kafka client's error, or with [`Closed`](crate::ErrorKind::Closed).
///
/// None of them waits for a rebalance callback. While one runs on another thread, a call that changes the subscription,
/// the assignment or a position returns `Ok`. It takes effect before the next record, and `recv` reports its failure.
impl<C: ConsumerContext + 'static, M> ClaimCheckConsumer<C, M> {
    /// Subscribes to these topics, in place of any others.
    pub fn subscribe(&self, topics: &[&str]) -> Result<()> {
        // A pattern can be of any length.
        if let Some(topic) = topics.iter().find(|topic| topic.contains('\0')) {
            return check_topic_name(topic);
        }
        let topics: Vec<String> = topics.iter().map(|&topic| topic.into()).collect();
        self.shared.steer("cannot subscribe", move |shared, client| {
            client.subscribe(&Vec::from_iter(topics.iter().map(String::as_str)))?;
            shared.state.lock().buffer.require_poll();
            Ok(())
        })
    }

    /// Ends the subscription, and drops what was read ahead.
    pub fn unsubscribe(&self) -> Result<()> {
        self.shared.steer("cannot unsubscribe", |shared, client| {
            client.unsubscribe();
            shared.state.lock().buffer.require_poll();
            Ok(())
        })
    }

    /// Reads these partitions, in place of any others.
    pub fn assign(&self, assignment: &TopicPartitionList) -> Result<()> {
        let assignment = assignment.clone();
        self.shared.steer("cannot assign partitions", move |shared, client| {
            client.assign(&assignment).map(|()| shared.state.lock().assign(&BTreeSet::new()))
        })
    }

    /// Stops reading every partition.
    pub fn unassign(&self) -> Result<()> {
        self.shared.steer("cannot unassign partitions", |_, client| client.unassign())
    }

    /// Reads these partitions too.
    pub fn incremental_assign(&self, assignment: &TopicPartitionList) -> Result<()> {
        let assignment = assignment.clone();
        self.shared.steer("cannot assign partitions", move |_, client| client.incremental_assign(&assignment))
    }

    /// Stops reading these partitions.
    pub fn incremental_unassign(&self, assignment: &TopicPartitionList) -> Result<()> {
        let assignment = assignment.clone();
        self.shared.steer("cannot unassign partitions", move |_, client| client.incremental_unassign(&assignment))
    }

    /// Moves one partition, and drops what was read ahead of it. Earlier messages can no longer be acknowledged.
    ///
    /// A seek involves no broker, so it is always waited for. The timeout is here to match rdkafka.
    pub fn seek(&self, topic: &str, partition: i32, offset: Offset, _timeout: impl Into<Timeout>) -> Result<()> {
        // librdkafka would fail these only after it had stopped the partition.
        if matches!(offset, Offset::Stored | Offset::Invalid) {
            return Err(Error::invalid(format!("cannot seek {topic:?} to {offset:?}")));
        }
        // rdkafka panics on a name that librdkafka refuses.
        check_topic_name(topic)?;
        let topic = topic.to_owned();
        self.shared.steer("cannot seek", move |shared, client| {
            // A seek that timed out would still be carried out, and one with no timeout would hide a refusal.
            client.seek(&topic, partition, offset, Timeout::Never)?;
            shared.change(|state, now| state.buffer.restart(&topic, partition, now));
            Ok(())
        })
    }

    /// Hands over nothing more from these partitions until they are resumed, even after a rebalance.
    pub fn pause(&self, partitions: &TopicPartitionList) -> Result<()> {
        self.set_paused(partitions, true)
    }

    /// Undoes [`pause`](Self::pause). A partition that a record blocks stays blocked.
    pub fn resume(&self, partitions: &TopicPartitionList) -> Result<()> {
        self.set_paused(partitions, false)
    }

    /// The topics subscribed to.
    pub fn subscription(&self) -> Result<TopicPartitionList> {
        self.asking("cannot read the subscription", Consumer::subscription)
    }

    /// The partitions being read.
    pub fn assignment(&self) -> Result<TopicPartitionList> {
        self.asking("cannot read the assignment", Consumer::assignment)
    }

    /// Whether the assignment was lost, and not handed back in good order. It tells only during a revoke callback.
    pub fn assignment_lost(&self) -> bool {
        self.shared.client().is_ok_and(|client| client.assignment_lost())
    }

    /// The brokers, and one topic or all of them.
    pub fn fetch_metadata(&self, topic: Option<&str>, timeout: impl Into<Timeout>) -> Result<Metadata> {
        topic.map_or(Ok(()), check_topic_name)?;
        self.asking("cannot fetch metadata", |client| client.fetch_metadata(topic, timeout))
    }

    /// A partition's first offset, and its end.
    pub fn fetch_watermarks(&self, topic: &str, partition: i32, timeout: impl Into<Timeout>) -> Result<(i64, i64)> {
        check_topic_name(topic)?;
        self.asking("cannot fetch watermarks", |client| client.fetch_watermarks(topic, partition, timeout))
    }

    /// For each partition in the list, the first offset at or after the timestamp given as its offset.
    pub fn offsets_for_times(
        &self,
        timestamps: TopicPartitionList,
        timeout: impl Into<Timeout>,
    ) -> Result<TopicPartitionList> {
        self.asking("cannot look up offsets", |client| client.offsets_for_times(timestamps, timeout))
    }

    /// For each assigned partition, the first offset at or after a timestamp, in milliseconds since 1970.
    pub fn offsets_for_timestamp(&self, timestamp: i64, timeout: impl Into<Timeout>) -> Result<TopicPartitionList> {
        self.asking("cannot look up offsets", |client| client.offsets_for_timestamp(timestamp, timeout))
    }

    pub(super) fn asking<T>(&self, failed: &str, ask: impl FnOnce(&StreamConsumer<C>) -> KafkaResult<T>) -> Result<T> {
        ask(&*self.shared.client()?).map_err(|error| Error::kafka(failed, error))
    }

    fn set_paused(&self, partitions: &TopicPartitionList, is_paused: bool) -> Result<()> {
        self.shared.client()?;
        self.shared.change(|state, now| ids(partitions).for_each(|id| state.buffer.set_paused(id, is_paused, now)));
        self.shared.request_pauses();
        Ok(())
    }
}
