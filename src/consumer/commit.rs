//! Storing and committing offsets, and leaving the group.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use rdkafka::consumer::{CommitMode, Consumer, ConsumerContext, ConsumerGroupMetadata, StreamConsumer};
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode};
use rdkafka::topic_partition_list::TopicPartitionListElem;
use rdkafka::util::Timeout;
use rdkafka::{Offset, TopicPartitionList};

use super::buffer::offsets::Offsets;
use super::buffer::{AckToken, AssignmentEpoch, PartitionId};
use super::client::shared::{DoneWhen, Shared, closed, wait_until_unshared};
use super::{ClaimCheckConsumer, Received};
use crate::kafka::config::Reset;
use crate::kafka::offsets::{OffsetAndEpoch, add_position};
use crate::{Error, ErrorKind, Result, task};

const CLOSE_WITHIN: Duration = Duration::from_secs(15);

/// Offsets and commits. These methods behave like those of rdkafka's [`Consumer`], and block where those do.
#[allow(private_bounds, reason = "only the two message types")]
impl<C: ConsumerContext + 'static, M: Received> ClaimCheckConsumer<C, M> {
    /// Marks this record and all before it done. After a revoke or a seek it does nothing.
    ///
    /// # Errors
    ///
    /// [`Closed`](crate::ErrorKind::Closed) after [`close`](Self::close).
    pub fn store_offset_from_message(&self, message: &M) -> Result<()> {
        self.finish_through(message.ack_token()).map(drop)
    }

    /// Marks this record and all before it done, and commits.
    ///
    /// # Errors
    ///
    /// [`Kafka`](crate::ErrorKind::Kafka) if the commit fails, or [`Closed`](crate::ErrorKind::Closed) after
    /// [`close`](Self::close). After a revoke or a seek, the Kafka error is `AssignmentLost`, because committing could
    /// move the group's offset back.
    pub fn commit_message(&self, message: &M, mode: CommitMode) -> Result<()> {
        let _committing = self.shared.committing.lock();
        let mut done = self.finish_through(message.ack_token())?;
        if let (DoneWhen::HandedOver, Some(token), Some((_, position))) =
            (self.shared.done_when, message.ack_token(), &mut done)
            && let Some(partition) = self.shared.state.lock().buffer.partition_mut(token.epoch)
        {
            // In this mode later records are already marked done, though the application may not have processed them.
            *position = partition.offsets.commit_through(token.span);
        }
        self.with_client("cannot commit", |client| {
            let (partition, position) = done.ok_or(KafkaError::ConsumerCommit(RDKafkaErrorCode::AssignmentLost))?;
            let mut list = TopicPartitionList::with_capacity(1);
            add_position(&mut list, &partition.topic, partition.number, position)?;
            client.commit(&list, mode)
        })
    }

    /// Marks the records up to and including `offset` done. Records that `recv` has not returned yet are not marked.
    ///
    /// # Errors
    ///
    /// [`Closed`](crate::ErrorKind::Closed) after [`close`](Self::close).
    pub fn store_offset(&self, topic: &str, partition: i32, offset: i64) -> Result<()> {
        self.finish_below(topic, partition, offset.saturating_add(1))
    }

    /// Marks the records below each of these offsets done. Records that `recv` has not returned yet are not marked.
    ///
    /// As in rdkafka, and unlike in [`store_offset`](Self::store_offset), each offset is the next one to read. An
    /// offset that is not set is ignored.
    ///
    /// # Errors
    ///
    /// [`InvalidInput`](crate::ErrorKind::InvalidInput) for a logical offset such as `Offset::End`, in which case
    /// nothing is marked. [`Closed`](crate::ErrorKind::Closed) after [`close`](Self::close).
    pub fn store_offsets(&self, offsets: &TopicPartitionList) -> Result<()> {
        let mut elements = offsets.elements();
        elements.retain(|element| element.offset() != Offset::Invalid);
        let number = |element: &TopicPartitionListElem<'_>| match element.offset() {
            Offset::Offset(offset) => Ok(offset),
            other => {
                Err(Error::invalid(format!("cannot store {other:?} for {} [{}]", element.topic(), element.partition())))
            }
        };
        let numbers = elements.iter().map(number).collect::<Result<Vec<_>>>()?;
        elements.iter().zip(numbers).try_for_each(|(it, offset)| self.finish_below(it.topic(), it.partition(), offset))
    }

    /// Commits the offsets of the records that are done.
    ///
    /// # Errors
    ///
    /// [`Kafka`](crate::ErrorKind::Kafka) if the Kafka client fails, or [`Closed`](crate::ErrorKind::Closed) after
    /// [`close`](Self::close).
    pub fn commit_consumer_state(&self, mode: CommitMode) -> Result<()> {
        self.with_client("cannot commit", |client| client.commit_consumer_state(mode))
    }

    /// Commits these offsets.
    ///
    /// # Errors
    ///
    /// [`InvalidInput`](crate::ErrorKind::InvalidInput) if an offset is past a record that has been read ahead and that
    /// `recv` has not returned. [`Kafka`](crate::ErrorKind::Kafka) if the commit fails, or
    /// [`Closed`](crate::ErrorKind::Closed) after [`close`](Self::close).
    pub fn commit(&self, offsets: &TopicPartitionList, mode: CommitMode) -> Result<()> {
        for element in offsets.elements() {
            let first = self.shared.state.lock().buffer.first_buffered(element.topic(), element.partition());
            if let Some(first) = first.filter(|first| element.offset().to_raw() > Some(*first)) {
                let place = format!("{} [{}]", element.topic(), element.partition());
                return Err(Error::invalid(format!(
                    "cannot commit {place} past offset {first}, which has not been handed over"
                )));
            }
        }
        for element in offsets.elements() {
            self.shared.state.lock().supersede_start(element.topic(), element.partition(), element.offset());
        }
        self.with_client("cannot commit", |client| client.commit(offsets, mode))
    }

    /// Returns, for each assigned partition, the offset after the last record that was returned or skipped. Records
    /// that are only read ahead do not count.
    ///
    /// # Errors
    ///
    /// [`Kafka`](crate::ErrorKind::Kafka) if the Kafka client fails, or [`Closed`](crate::ErrorKind::Closed) after
    /// [`close`](Self::close).
    pub fn position(&self) -> Result<TopicPartitionList> {
        self.with_client("cannot read the position", |client| {
            let assignment = client.assignment()?;
            let mut position = TopicPartitionList::new();
            let buffer = &self.shared.state.lock().buffer;
            for element in assignment.elements() {
                let topic = element.topic();
                let number = element.partition();
                match buffer.find(topic, number).and_then(|partition| partition.offsets.position()) {
                    Some(at) => add_position(&mut position, topic, number, at)?,
                    None => _ = position.add_partition(topic, number),
                }
            }
            Ok(position)
        })
    }

    /// Fetches the group's committed offsets for the assigned partitions.
    ///
    /// # Errors
    ///
    /// [`Kafka`](crate::ErrorKind::Kafka) if the Kafka client fails, or [`Closed`](crate::ErrorKind::Closed) after
    /// [`close`](Self::close).
    pub fn committed(&self, timeout: impl Into<Timeout>) -> Result<TopicPartitionList> {
        self.with_client("cannot fetch the committed offsets", |client| client.committed(timeout))
    }

    /// Fetches the group's committed offsets for these partitions, whether or not they are assigned.
    ///
    /// # Errors
    ///
    /// [`Kafka`](crate::ErrorKind::Kafka) if the Kafka client fails, or [`Closed`](crate::ErrorKind::Closed) after
    /// [`close`](Self::close).
    pub fn committed_offsets(
        &self,
        partitions: TopicPartitionList,
        timeout: impl Into<Timeout>,
    ) -> Result<TopicPartitionList> {
        self.with_client("cannot fetch the committed offsets", |client| client.committed_offsets(partitions, timeout))
    }

    /// Returns the group metadata that a producer needs to add this consumer's offsets to a transaction.
    ///
    /// The first call logs a warning if `auto.offset.reset` is `latest`, with which such a consumer can skip records.
    ///
    /// # Errors
    ///
    /// [`Kafka`](crate::ErrorKind::Kafka) if the Kafka client fails, or [`Closed`](crate::ErrorKind::Closed) after
    /// [`close`](Self::close).
    pub fn group_metadata(&self) -> Result<ConsumerGroupMetadata> {
        let client = self.shared.client()?;
        let is_first_call = !self.shared.is_transactional.swap(true, Ordering::Relaxed);
        if is_first_call && Reset::of(client.client()) == Reset::Latest {
            tracing::warn!(
                "librdkafka can reset an offset that an open transaction holds during a rebalance, which skips records \
                 with `auto.offset.reset=latest`: set `auto.offset.reset=earliest` or `error`"
            );
        }
        client.group_metadata().ok_or_else(|| Error::new(ErrorKind::Kafka, "the consumer has no group"))
    }

    /// Commits what is done and leaves the group, within 15 seconds. Any `recv` then fails with
    /// [`Closed`](ErrorKind::Closed), and the stream ends.
    ///
    /// It marks no record done, so [`ack`](crate::ClaimCheckMessage::ack) the last message first. With
    /// `enable.auto.commit=false` and `enable.auto.offset.store=true` it commits nothing, because returning a record
    /// does not show that it was processed.
    ///
    /// # Errors
    ///
    /// [`Kafka`](crate::ErrorKind::Kafka) if the commit fails, or [`Unavailable`](crate::ErrorKind::Unavailable) if the
    /// time runs out.
    ///
    /// # Cancel safety
    ///
    /// Once the future has been polled, closing continues in the background even if it is dropped.
    pub async fn close(&self) -> Result<()> {
        let Some(client) = self.shared.close() else { return Ok(()) };
        let shared = self.shared.clone();
        let end_clients = move || {
            let result = leave(&shared, client);
            shared.lookups.join();
            result
        };
        match task::abandonable(CLOSE_WITHIN.into(), end_clients).await? {
            Some(result) => result.map_err(|error| Error::kafka("cannot commit before closing", error)),
            None => Err(Error::new(
                ErrorKind::Unavailable,
                format!("the consumer did not leave its group within {CLOSE_WITHIN:?}"),
            )),
        }
    }

    fn finish_through(&self, token: Option<AckToken>) -> Result<Option<(PartitionId, OffsetAndEpoch)>> {
        self.mark_done(token.map(|token| token.epoch), |offsets| {
            if let Some(token) = token {
                offsets.finish_through(token.span);
            }
        })
    }

    fn finish_below(&self, topic: &str, partition: i32, offset: i64) -> Result<()> {
        let epoch = self.shared.state.lock().buffer.find(topic, partition).map(|partition| partition.epoch);
        self.mark_done(epoch, |offsets| offsets.finish_below(offset)).map(drop)
    }

    /// Applies `mark`, then stores and returns the partition's position, even if it has not moved. Returns `None` if
    /// the epoch has ended.
    fn mark_done(
        &self,
        epoch: Option<AssignmentEpoch>,
        mark: impl FnOnce(&mut Offsets),
    ) -> Result<Option<(PartitionId, OffsetAndEpoch)>> {
        let mut state = self.shared.state.lock();
        if state.is_closed() {
            return Err(closed());
        }
        state.has_acknowledged = true;
        let Some(partition) = epoch.and_then(|epoch| state.buffer.partition_mut(epoch)) else { return Ok(None) };
        let before = partition.offsets.done();
        mark(&mut partition.offsets);
        let id = partition.id.clone();
        let epoch = partition.epoch;
        let done = partition.offsets.done();
        if done != before {
            partition.open_since = Instant::now();
        }
        Ok(done.inspect(|done| state.store(epoch, *done)).map(|done| (id, done)))
    }
}

fn leave<C: ConsumerContext>(shared: &Shared<C>, mut client: Arc<StreamConsumer<C>>) -> KafkaResult<()> {
    let commit = match shared.done_when {
        DoneWhen::Dropped => true,
        // An application that commits only in transactions may still have a stored offset, from a skipped record.
        // Committing that could move the group far back.
        DoneWhen::Acknowledged => shared.state.lock().has_acknowledged,
        DoneWhen::HandedOver | DoneWhen::Polled => false,
    };
    // A call on another thread may still hold the client.
    wait_until_unshared(&mut client, Duration::MAX);
    match commit.then(|| client.commit_consumer_state(CommitMode::Sync)) {
        None | Some(Err(KafkaError::ConsumerCommit(RDKafkaErrorCode::NoOffset))) => Ok(()),
        Some(result) => result,
    }
}
