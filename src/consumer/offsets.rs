//! Storing and committing offsets, and leaving the group.

use std::sync::Arc;
use std::thread;
use std::time::Duration;

use rdkafka::consumer::{CommitMode, Consumer, ConsumerContext, ConsumerGroupMetadata, StreamConsumer};
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode};
use rdkafka::util::Timeout;
use rdkafka::{Offset, TopicPartitionList};

use super::buffer::{PartitionId, Stub};
use super::engine::{DoneWhen, Engine, State};
use super::{ClaimCheckConsumer, Received};
use crate::{Error, ErrorKind, Result, task};

const CLOSE_WITHIN: Duration = Duration::from_secs(15);

/// These mean what they mean on rdkafka's [`Consumer`], and block as they do there. They fail with the
/// Kafka client's error, or with [`Closed`](crate::ErrorKind::Closed).
#[allow(private_bounds, reason = "only the two message types")]
impl<C: ConsumerContext + 'static, M: Received> ClaimCheckConsumer<C, M> {
    /// Marks this record and all before it done. After a revoke or a seek it does nothing.
    pub fn store_offset_from_message(&self, message: &M) -> Result<()> {
        self.finish_through(message.stub()).map(drop)
    }

    /// Marks this record and all before it done, and commits.
    ///
    /// After a revoke or a seek it fails with `AssignmentLost`, rather than move the group back.
    pub fn commit_message(&self, message: &M, mode: CommitMode) -> Result<()> {
        let _committing = self.engine.committing.lock();
        let mut done = self.finish_through(message.stub())?;
        if let (DoneWhen::HandedOver, Some(stub), Some((_, offset))) =
            (self.engine.done_when, message.stub(), &mut done)
        {
            // Later records count as done too, and their work may not be.
            *offset = self.engine.state.lock().buffer.commit_through(stub);
        }
        self.asking("cannot commit", |client| {
            let (partition, offset) = done.ok_or(KafkaError::ConsumerCommit(RDKafkaErrorCode::AssignmentLost))?;
            let mut list = TopicPartitionList::with_capacity(1);
            list.add_partition_offset(&partition.topic, partition.number, Offset::Offset(offset))?;
            client.commit(&list, mode)
        })
    }

    /// Marks the records up to and including `offset` done, as far as they have been handed over.
    pub fn store_offset(&self, topic: &str, partition: i32, offset: i64) -> Result<()> {
        let client = self.engine.client()?;
        let State { buffer, has_acknowledged, .. } = &mut *self.engine.state.lock();
        *has_acknowledged = true;
        let done =
            buffer.tenure(topic, partition).and_then(|tenure| buffer.finish_through(tenure, offset.saturating_add(1)));
        self.engine.store_offset(&client, done);
        Ok(())
    }

    /// Commits the offsets of the records that are done.
    pub fn commit_consumer_state(&self, mode: CommitMode) -> Result<()> {
        self.asking("cannot commit", |client| client.commit_consumer_state(mode))
    }

    /// Commits these offsets. One that is past a record read ahead and not handed over is refused.
    pub fn commit(&self, offsets: &TopicPartitionList, mode: CommitMode) -> Result<()> {
        for element in offsets.elements() {
            let first = self.engine.state.lock().buffer.first_buffered(element.topic(), element.partition());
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
            let buffer = &self.engine.state.lock().buffer;
            for element in assignment.elements() {
                let offset =
                    buffer.position(element.topic(), element.partition()).map_or(Offset::Invalid, Offset::Offset);
                position.add_partition_offset(element.topic(), element.partition(), offset)?;
            }
            Ok(position)
        })
    }

    /// The group's committed offsets for the assigned partitions.
    pub fn committed(&self, timeout: impl Into<Timeout>) -> Result<TopicPartitionList> {
        self.asking("cannot fetch the committed offsets", |client| client.committed(timeout))
    }

    /// What a producer needs to add this consumer's offsets to a transaction.
    pub fn group_metadata(&self) -> Result<ConsumerGroupMetadata> {
        self.engine.client()?.group_metadata().ok_or_else(|| Error::new(ErrorKind::Kafka, "the consumer has no group"))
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
        let Some(client) = self.take_client() else { return Ok(()) };
        let engine = self.engine.clone();
        match task::abandonable(CLOSE_WITHIN.into(), move || leave(&engine, client)).await? {
            Some(result) => result.map_err(|error| Error::kafka("cannot commit before closing", error)),
            None => Err(Error::new(
                ErrorKind::Unavailable,
                format!("the consumer did not leave its group within {CLOSE_WITHIN:?}"),
            )),
        }
    }

    fn finish_through(&self, stub: Option<Stub>) -> Result<Option<(PartitionId, i64)>> {
        let client = self.engine.client()?;
        let State { buffer, has_acknowledged, .. } = &mut *self.engine.state.lock();
        *has_acknowledged = true;
        let done = stub.and_then(|stub| buffer.finish_through(stub.tenure, stub.span.end));
        self.engine.store_offset(&client, done);
        Ok(done.map(|(partition, offset)| (partition.clone(), offset)))
    }
}

fn leave<C: ConsumerContext>(engine: &Engine<C>, mut client: Arc<StreamConsumer<C>>) -> KafkaResult<()> {
    let commit = match engine.done_when {
        DoneWhen::Dropped => true,
        // A skipped record's offset alone could be far behind what transactions have committed.
        DoneWhen::Acknowledged => engine.state.lock().has_acknowledged,
        DoneWhen::HandedOver | DoneWhen::Polled => false,
    };
    engine.waits.drop_all();
    // A call on another thread may still hold the client.
    while Arc::get_mut(&mut client).is_none() {
        thread::sleep(Duration::from_millis(5));
    }
    match commit.then(|| client.commit_consumer_state(CommitMode::Sync)) {
        None | Some(Err(KafkaError::ConsumerCommit(RDKafkaErrorCode::NoOffset))) => Ok(()),
        Some(result) => result,
    }
}
