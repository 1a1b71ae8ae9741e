//! Choosing what to read: subscriptions, assignments, seeks and pauses.

use std::collections::BTreeSet;

use rdkafka::consumer::{Consumer, ConsumerContext, StreamConsumer};
use rdkafka::error::KafkaResult;
use rdkafka::metadata::Metadata;
use rdkafka::util::Timeout;
use rdkafka::{Offset, TopicPartitionList};

use super::ClaimCheckConsumer;
use super::client::driver::ids;
use crate::wire::names::check_topic_name;
use crate::{Error, Result};

/// Subscriptions, assignments and metadata. These methods behave like those of rdkafka's [`Consumer`], and block where
/// those do.
///
/// None of them waits for a rebalance callback. While one runs on another thread, a call that changes the subscription,
/// the assignment or a position returns `Ok`. The change takes effect before the next record, and if it fails, `recv`
/// returns the error.
impl<C: ConsumerContext + 'static, M> ClaimCheckConsumer<C, M> {
    /// Subscribes to these topics, replacing the current subscription.
    ///
    /// # Errors
    ///
    /// [`InvalidInput`](crate::ErrorKind::InvalidInput) for a name that contains a NUL byte,
    /// [`Kafka`](crate::ErrorKind::Kafka) if the Kafka client fails, or [`Closed`](crate::ErrorKind::Closed) after
    /// [`close`](Self::close).
    pub fn subscribe(&self, topics: &[&str]) -> Result<()> {
        // Check only for NUL, because a regular expression need not be a legal topic name.
        if let Some(topic) = topics.iter().find(|topic| topic.contains('\0')) {
            return check_topic_name(topic);
        }
        let topics: Vec<String> = topics.iter().map(|&topic| topic.into()).collect();
        self.shared.change_client("cannot subscribe", move |shared, client| {
            client.subscribe(&Vec::from_iter(topics.iter().map(String::as_str)))?;
            shared.state.lock().buffer.require_poll();
            Ok(())
        })
    }

    /// Ends the subscription, and discards the records read ahead.
    ///
    /// # Errors
    ///
    /// [`Closed`](crate::ErrorKind::Closed) after [`close`](Self::close).
    pub fn unsubscribe(&self) -> Result<()> {
        self.shared.change_client("cannot unsubscribe", |shared, client| {
            client.unsubscribe();
            shared.state.lock().buffer.require_poll();
            Ok(())
        })
    }

    /// Assigns these partitions, replacing the current assignment.
    ///
    /// # Errors
    ///
    /// [`Kafka`](crate::ErrorKind::Kafka) if the Kafka client fails, or [`Closed`](crate::ErrorKind::Closed) after
    /// [`close`](Self::close).
    pub fn assign(&self, assignment: &TopicPartitionList) -> Result<()> {
        let assignment = assignment.clone();
        self.shared.change_client("cannot assign partitions", move |shared, client| {
            client.assign(&assignment).map(|()| shared.state.lock().assign(&BTreeSet::new()))
        })
    }

    /// Clears the assignment.
    ///
    /// # Errors
    ///
    /// [`Kafka`](crate::ErrorKind::Kafka) if the Kafka client fails, or [`Closed`](crate::ErrorKind::Closed) after
    /// [`close`](Self::close).
    pub fn unassign(&self) -> Result<()> {
        self.shared.change_client("cannot unassign partitions", |_, client| client.unassign())
    }

    /// Adds these partitions to the assignment.
    ///
    /// # Errors
    ///
    /// [`Kafka`](crate::ErrorKind::Kafka) if the Kafka client fails, or [`Closed`](crate::ErrorKind::Closed) after
    /// [`close`](Self::close).
    pub fn incremental_assign(&self, assignment: &TopicPartitionList) -> Result<()> {
        let assignment = assignment.clone();
        self.shared.change_client("cannot assign partitions", move |_, client| client.incremental_assign(&assignment))
    }

    /// Removes these partitions from the assignment.
    ///
    /// # Errors
    ///
    /// [`Kafka`](crate::ErrorKind::Kafka) if the Kafka client fails, or [`Closed`](crate::ErrorKind::Closed) after
    /// [`close`](Self::close).
    pub fn incremental_unassign(&self, assignment: &TopicPartitionList) -> Result<()> {
        let assignment = assignment.clone();
        self.shared
            .change_client("cannot unassign partitions", move |_, client| client.incremental_unassign(&assignment))
    }

    /// Seeks one partition, and discards its records that were read ahead. Its earlier messages can no longer be
    /// acknowledged.
    ///
    /// The timeout is ignored, because a seek involves no broker. The argument is there to match rdkafka.
    ///
    /// # Errors
    ///
    /// [`InvalidInput`](crate::ErrorKind::InvalidInput) for an illegal topic name, `Offset::Stored` or
    /// `Offset::Invalid`. [`Kafka`](crate::ErrorKind::Kafka) if the Kafka client fails, or
    /// [`Closed`](crate::ErrorKind::Closed) after [`close`](Self::close).
    pub fn seek(&self, topic: &str, partition: i32, offset: Offset, _timeout: impl Into<Timeout>) -> Result<()> {
        // librdkafka would reject these only after it had stopped fetching the partition.
        if matches!(offset, Offset::Stored | Offset::Invalid) {
            return Err(Error::invalid(format!("cannot seek {topic:?} to {offset:?}")));
        }
        // rdkafka panics on a name that librdkafka refuses.
        check_topic_name(topic)?;
        let topic = topic.to_owned();
        self.shared.change_client("cannot seek", move |shared, client| {
            // A seek that timed out would still be carried out, and a zero timeout would hide an error.
            client.seek(&topic, partition, offset, Timeout::Never)?;
            shared.change(|state, now| state.buffer.restart(&topic, partition, now));
            Ok(())
        })
    }

    /// Pauses these partitions. `recv` returns none of their records until they are resumed, even after a rebalance.
    ///
    /// # Errors
    ///
    /// [`Closed`](crate::ErrorKind::Closed) after [`close`](Self::close).
    pub fn pause(&self, partitions: &TopicPartitionList) -> Result<()> {
        self.set_paused(partitions, true)
    }

    /// Undoes [`pause`](Self::pause). A partition that a record blocks stays blocked.
    ///
    /// # Errors
    ///
    /// [`Closed`](crate::ErrorKind::Closed) after [`close`](Self::close).
    pub fn resume(&self, partitions: &TopicPartitionList) -> Result<()> {
        self.set_paused(partitions, false)
    }

    /// Returns the subscribed topics.
    ///
    /// # Errors
    ///
    /// [`Kafka`](crate::ErrorKind::Kafka) if the Kafka client fails, or [`Closed`](crate::ErrorKind::Closed) after
    /// [`close`](Self::close).
    pub fn subscription(&self) -> Result<TopicPartitionList> {
        self.with_client("cannot read the subscription", Consumer::subscription)
    }

    /// Returns the assigned partitions.
    ///
    /// # Errors
    ///
    /// [`Kafka`](crate::ErrorKind::Kafka) if the Kafka client fails, or [`Closed`](crate::ErrorKind::Closed) after
    /// [`close`](Self::close).
    pub fn assignment(&self) -> Result<TopicPartitionList> {
        self.with_client("cannot read the assignment", Consumer::assignment)
    }

    /// Returns whether the assignment was lost involuntarily, for example by a session timeout. It is meaningful only
    /// during a revoke callback.
    pub fn assignment_lost(&self) -> bool {
        self.shared.client().is_ok_and(|client| client.assignment_lost())
    }

    /// Fetches metadata about the brokers, and about one topic or all of them.
    ///
    /// # Errors
    ///
    /// [`InvalidInput`](crate::ErrorKind::InvalidInput) for an illegal topic name, [`Kafka`](crate::ErrorKind::Kafka)
    /// if the Kafka client fails, or [`Closed`](crate::ErrorKind::Closed) after [`close`](Self::close).
    pub fn fetch_metadata(&self, topic: Option<&str>, timeout: impl Into<Timeout>) -> Result<Metadata> {
        topic.map_or(Ok(()), check_topic_name)?;
        self.with_client("cannot fetch metadata", |client| client.fetch_metadata(topic, timeout))
    }

    /// Fetches a partition's low and high watermarks.
    ///
    /// # Errors
    ///
    /// [`InvalidInput`](crate::ErrorKind::InvalidInput) for an illegal topic name, [`Kafka`](crate::ErrorKind::Kafka)
    /// if the Kafka client fails, or [`Closed`](crate::ErrorKind::Closed) after [`close`](Self::close).
    pub fn fetch_watermarks(&self, topic: &str, partition: i32, timeout: impl Into<Timeout>) -> Result<(i64, i64)> {
        check_topic_name(topic)?;
        self.with_client("cannot fetch watermarks", |client| client.fetch_watermarks(topic, partition, timeout))
    }

    /// Looks up, for each partition in the list, the first offset at or after the timestamp given as its offset.
    ///
    /// # Errors
    ///
    /// [`Kafka`](crate::ErrorKind::Kafka) if the Kafka client fails, or [`Closed`](crate::ErrorKind::Closed) after
    /// [`close`](Self::close).
    pub fn offsets_for_times(
        &self,
        timestamps: TopicPartitionList,
        timeout: impl Into<Timeout>,
    ) -> Result<TopicPartitionList> {
        self.with_client("cannot look up offsets", |client| client.offsets_for_times(timestamps, timeout))
    }

    /// Looks up, for each assigned partition, the first offset at or after a timestamp in milliseconds since 1970.
    ///
    /// # Errors
    ///
    /// [`Kafka`](crate::ErrorKind::Kafka) if the Kafka client fails, or [`Closed`](crate::ErrorKind::Closed) after
    /// [`close`](Self::close).
    pub fn offsets_for_timestamp(&self, timestamp: i64, timeout: impl Into<Timeout>) -> Result<TopicPartitionList> {
        self.with_client("cannot look up offsets", |client| client.offsets_for_timestamp(timestamp, timeout))
    }

    pub(crate) fn with_client<T>(
        &self,
        failed: &str,
        ask: impl FnOnce(&StreamConsumer<C>) -> KafkaResult<T>,
    ) -> Result<T> {
        ask(&*self.shared.client()?).map_err(|error| Error::kafka(failed, error))
    }

    fn set_paused(&self, partitions: &TopicPartitionList, is_paused: bool) -> Result<()> {
        self.shared.client()?;
        self.shared.change(|state, now| ids(partitions).for_each(|id| state.buffer.set_paused(id, is_paused, now)));
        self.shared.request_pauses();
        Ok(())
    }
}
