//! Choosing what to read: subscriptions, assignments, seeks and pauses.

use rdkafka::consumer::{Consumer, ConsumerContext, StreamConsumer};
use rdkafka::error::KafkaResult;
use rdkafka::metadata::Metadata;
use rdkafka::util::Timeout;
use rdkafka::{Offset, TopicPartitionList};

use super::ClaimCheckConsumer;
use super::poll::ids;
use crate::{Error, Result};

/// These mean what they mean on rdkafka's [`Consumer`], and block as they do there. They fail with the
/// Kafka client's error, or with [`Closed`](crate::ErrorKind::Closed).
impl<C: ConsumerContext + 'static, M> ClaimCheckConsumer<C, M> {
    /// Subscribes to these topics, in place of any others.
    pub fn subscribe(&self, topics: &[&str]) -> Result<()> {
        self.steering("cannot subscribe", |client| {
            client.subscribe(topics).inspect(|()| self.engine.change(|buffer| buffer.rewind_all()))
        })
    }

    /// Ends the subscription, and drops what was read ahead.
    pub fn unsubscribe(&self) -> Result<()> {
        self.steering("cannot unsubscribe", |client| {
            client.unsubscribe();
            self.engine.change(|buffer| buffer.rewind_all());
            Ok(())
        })
    }

    /// Reads these partitions, in place of any others.
    pub fn assign(&self, assignment: &TopicPartitionList) -> Result<()> {
        self.steering("cannot assign partitions", |client| {
            client.assign(assignment).inspect(|()| self.engine.change(|buffer| buffer.assign(&Default::default())))
        })
    }

    /// Stops reading every partition.
    pub fn unassign(&self) -> Result<()> {
        self.steering("cannot unassign partitions", Consumer::unassign)
    }

    /// Reads these partitions too.
    pub fn incremental_assign(&self, assignment: &TopicPartitionList) -> Result<()> {
        self.steering("cannot assign partitions", |client| client.incremental_assign(assignment))
    }

    /// Stops reading these partitions.
    pub fn incremental_unassign(&self, assignment: &TopicPartitionList) -> Result<()> {
        self.steering("cannot unassign partitions", |client| client.incremental_unassign(assignment))
    }

    /// Moves one partition, and drops what was read ahead of it. Earlier messages can no longer be acknowledged.
    ///
    /// A seek involves no broker, so it is always waited for. The timeout is here to match rdkafka.
    pub fn seek(&self, topic: &str, partition: i32, offset: Offset, _timeout: impl Into<Timeout>) -> Result<()> {
        // librdkafka would fail these only after it had stopped the partition.
        if matches!(offset, Offset::Stored | Offset::Invalid) || topic.contains('\0') {
            return Err(Error::invalid(format!("cannot seek {topic:?} to {offset:?}")));
        }
        self.steering("cannot seek", |client| {
            // A seek that timed out would still be carried out, and one with no timeout would hide a refusal.
            client
                .seek(topic, partition, offset, Timeout::Never)
                .inspect(|()| self.engine.change(|buffer| buffer.restart(topic, partition)))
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

    /// The brokers, and one topic or all of them.
    pub fn fetch_metadata(&self, topic: Option<&str>, timeout: impl Into<Timeout>) -> Result<Metadata> {
        self.asking("cannot fetch metadata", |client| client.fetch_metadata(topic, timeout))
    }

    /// A partition's first offset, and its end.
    pub fn fetch_watermarks(&self, topic: &str, partition: i32, timeout: impl Into<Timeout>) -> Result<(i64, i64)> {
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

    pub(super) fn asking<T>(&self, failed: &str, ask: impl FnOnce(&StreamConsumer<C>) -> KafkaResult<T>) -> Result<T> {
        ask(&*self.engine.client()?).map_err(|error| Error::kafka(failed, error))
    }

    /// Changes the client and the buffer together, with no poll in between.
    fn steering(&self, failed: &str, change: impl FnOnce(&StreamConsumer<C>) -> KafkaResult<()>) -> Result<()> {
        let _polling = self.engine.polling.lock();
        self.asking(failed, |client| {
            let result = change(client);
            self.engine.follow_assignment(client);
            self.engine.steer(client);
            result
        })
    }

    fn set_paused(&self, partitions: &TopicPartitionList, paused: bool) -> Result<()> {
        self.steering("cannot pause or resume", |_| {
            self.engine.change(|buffer| ids(partitions).for_each(|id| buffer.set_paused(id, paused)));
            Ok(())
        })
    }
}
