//! Storing and committing offsets, and leaving the group.

use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use rdkafka::consumer::{CommitMode, Consumer, ConsumerContext, ConsumerGroupMetadata, StreamConsumer};
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode};
use rdkafka::topic_partition_list::TopicPartitionListElem;
use rdkafka::util::Timeout;
use rdkafka::{Offset, TopicPartitionList};

use super::buffer::{AckToken, AssignmentEpoch, PartitionId};
use super::offsets::Offsets;
use super::shared::{DoneWhen, Shared, closed};
use super::{ClaimCheckConsumer, Received};
use crate::kafka::offsets::{Position, add_position};
use crate::{Error, ErrorKind, Result, task};

const CLOSE_WITHIN: Duration = Duration::from_secs(15);

/// These mean what they mean on rdkafka's [`Consumer`], and block as they do there. They fail with the
/// Kafka client's error, or with [`Closed`](crate::ErrorKind::Closed).
#[allow(private_bounds, reason = "only the two message types")]
impl<C: ConsumerContext + 'static, M: Received> ClaimCheckConsumer<C, M> {
    /// Marks this record and all before it done. After a revoke or a seek it does nothing.
    pub fn store_offset_from_message(&self, message: &M) -> Result<()> {
        self.finish_through(message.ack_token()).map(drop)
    }

    /// Marks this record and all before it done, and commits.
    ///
    /// After a revoke or a seek it fails with `AssignmentLost`, rather than move the group back.
    pub fn commit_message(&self, message: &M, mode: CommitMode) -> Result<()> {
        let _committing = self.shared.committing.lock();
        let mut done = self.finish_through(message.ack_token())?;
        if let (DoneWhen::HandedOver, Some(token), Some((_, position))) =
            (self.shared.done_when, message.ack_token(), &mut done)
            && let Some(partition) = self.shared.state.lock().buffer.partition_mut(token.epoch)
        {
            // Later records count as done too, and their work may not be.
            *position = partition.offsets.commit_through(token.span);
        }
        self.asking("cannot commit", |client| {
            let (partition, position) = done.ok_or(KafkaError::ConsumerCommit(RDKafkaErrorCode::AssignmentLost))?;
            let mut list = TopicPartitionList::with_capacity(1);
            add_position(&mut list, &partition.topic, partition.number, position)?;
            client.commit(&list, mode)
        })
    }

    /// Marks the records up to and including `offset` done, as far as they have been handed over.
    pub fn store_offset(&self, topic: &str, partition: i32, offset: i64) -> Result<()> {
        self.finish_below(topic, partition, offset.saturating_add(1))
    }

    /// Marks the records below each of these offsets done, as far as they have been handed over.
    ///
    /// As in rdkafka, and unlike [`store_offset`](Self::store_offset), each is the offset to read next.
    /// One that is not set is passed over. Any other that is not a number, such as `Offset::End`, is refused, and then nothing is marked.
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
    pub fn commit_consumer_state(&self, mode: CommitMode) -> Result<()> {
        self.asking("cannot commit", |client| client.commit_consumer_state(mode))
    }

    /// Commits these offsets. One that is past a record read ahead and not handed over is refused.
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
        self.asking("cannot commit", |client| client.commit(offsets, mode))
    }

    /// For each assigned partition, one past the last record handed over or skipped. Read-ahead does not count.
    pub fn position(&self) -> Result<TopicPartitionList> {
        self.asking("cannot read the position", |client| {
            let (assignment, mut position) = (client.assignment()?, TopicPartitionList::new());
            let buffer = &self.shared.state.lock().buffer;
            for element in assignment.elements() {
                let (topic, number) = (element.topic(), element.partition());
                match buffer.find(topic, number).and_then(|partition| partition.offsets.position()) {
                    Some(at) => add_position(&mut position, topic, number, at)?,
                    None => _ = position.add_partition(topic, number),
                }
            }
            Ok(position)
        })
    }

    /// The group's committed offsets for the assigned partitions.
    pub fn committed(&self, timeout: impl Into<Timeout>) -> Result<TopicPartitionList> {
        self.asking("cannot fetch the committed offsets", |client| client.committed(timeout))
    }

    /// The group's committed offsets for these partitions, whether or not they are assigned.
    pub fn committed_offsets(
        &self,
        partitions: TopicPartitionList,
        timeout: impl Into<Timeout>,
    ) -> Result<TopicPartitionList> {
        self.asking("cannot fetch the committed offsets", |client| client.committed_offsets(partitions, timeout))
    }

    /// What a producer needs to add this consumer's offsets to a transaction.
    pub fn group_metadata(&self) -> Result<ConsumerGroupMetadata> {
        self.shared.client()?.group_metadata().ok_or_else(|| Error::new(ErrorKind::Kafka, "the consumer has no group"))
    }

    /// Commits what is done and leaves the group, within 15 seconds. Any `recv` then fails with
    /// [`Closed`](ErrorKind::Closed), and the stream ends.
    ///
    /// It marks nothing done, so [`ack`](crate::ClaimCheckMessage::ack) the last message first. With auto-commit off
    /// and auto-store on, it commits nothing: being handed over does not show that a record's work was kept.
    ///
    /// # Errors
    ///
    /// The commit's failure, or [`Unavailable`](ErrorKind::Unavailable) if the time ran out.
    ///
    /// # Cancel safety
    ///
    /// Once polled, closing goes on in the background.
    pub async fn close(&self) -> Result<()> {
        let Some(client) = self.shared.close() else { return Ok(()) };
        let shared = self.shared.clone();
        match task::abandonable(CLOSE_WITHIN.into(), move || leave(&shared, client)).await? {
            Some(result) => result.map_err(|error| Error::kafka("cannot commit before closing", error)),
            None => Err(Error::new(
                ErrorKind::Unavailable,
                format!("the consumer did not leave its group within {CLOSE_WITHIN:?}"),
            )),
        }
    }

    fn finish_through(&self, token: Option<AckToken>) -> Result<Option<(PartitionId, Position)>> {
        self.mark_done(token.map(|token| token.epoch), |offsets| {
            token.into_iter().for_each(|it| offsets.finish_through(it.span))
        })
    }

    fn finish_below(&self, topic: &str, partition: i32, offset: i64) -> Result<()> {
        let epoch = self.shared.state.lock().buffer.find(topic, partition).map(|partition| partition.epoch);
        self.mark_done(epoch, |offsets| offsets.finish_below(offset)).map(drop)
    }

    /// Stores the partition's position, moved or not, and gives it. `None` if the epoch has ended.
    fn mark_done(
        &self,
        epoch: Option<AssignmentEpoch>,
        mark: impl FnOnce(&mut Offsets),
    ) -> Result<Option<(PartitionId, Position)>> {
        let mut state = self.shared.state.lock();
        if state.is_closed() {
            return Err(closed());
        }
        state.has_acknowledged = true;
        let Some(partition) = epoch.and_then(|epoch| state.buffer.partition_mut(epoch)) else { return Ok(None) };
        let before = partition.offsets.done();
        mark(&mut partition.offsets);
        let (id, epoch, done) = (partition.id.clone(), partition.epoch, partition.offsets.done());
        if done != before {
            partition.open_since = Instant::now();
        }
        Ok(done.inspect(|done| state.store(epoch, *done)).map(|done| (id, done)))
    }
}

fn leave<C: ConsumerContext>(shared: &Shared<C>, mut client: Arc<StreamConsumer<C>>) -> KafkaResult<()> {
    let commit = match shared.done_when {
        DoneWhen::Dropped => true,
        // A skipped record's offset alone could be far behind what transactions have committed.
        DoneWhen::Acknowledged => shared.state.lock().has_acknowledged,
        DoneWhen::HandedOver | DoneWhen::Polled => false,
    };
    // A call on another thread may still hold the client.
    while Arc::get_mut(&mut client).is_none() {
        thread::sleep(Duration::from_millis(5));
    }
    match commit.then(|| client.commit_consumer_state(CommitMode::Sync)) {
        None | Some(Err(KafkaError::ConsumerCommit(RDKafkaErrorCode::NoOffset))) => Ok(()),
        Some(result) => result,
    }
}
