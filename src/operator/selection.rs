//! Which of a topic's records a command reads, and how its consumer gets to them.

use rdkafka::consumer::{CommitMode, Consumer, ConsumerContext, StreamConsumer};
use rdkafka::error::RDKafkaErrorCode as Code;
use rdkafka::message::OwnedMessage;
use rdkafka::{ClientConfig, Message, Offset, TopicPartitionList};

use super::start::{Start, list};
use crate::kafka::config::Reset;
use crate::scan::{COMMITTED, Goal, OffsetRanges, RangeReader, RecordSource, UntilEnd, with_reader};
use crate::{Cluster, Error, LazyConsumer, LazyMessage, RecvError, Result};

/// librdkafka requires a `group.id` even with `assign`. This group is never joined, and nothing is committed for it.
const NO_GROUP: &str = "claim-check";

/// The records that `consume`, `inspect` or `copy` reads.
#[derive(Debug, Clone)]
pub struct Selection {
    /// The topic.
    pub topic: String,
    /// Where to start. By default that is the beginning, or for a group whatever the client's properties say.
    pub start: Option<Start>,
    /// The group to join and to commit for.
    pub group: Option<String>,
    /// How many records to read at most.
    pub count: Option<u64>,
    /// Whether to stop at the end of the topic, or wait for more.
    pub stops_at_end: bool,
}

impl Selection {
    /// Sets the properties that the consumer needs.
    ///
    /// # Errors
    ///
    /// [`InvalidInput`](crate::ErrorKind::InvalidInput) for a start that a group cannot have.
    pub fn configure(&self, config: &mut ClientConfig) -> Result<()> {
        let reset = match (&self.start, &self.group) {
            (None, _) => config.get("auto.offset.reset").unwrap_or("earliest").to_owned(),
            (Some(Start::End), _) => "latest".into(),
            // Otherwise an offset that the partition does not have would start it from the beginning.
            (Some(Start::Offset(_)), None) => "error".into(),
            (Some(Start::Beginning), _) | (_, None) => "earliest".into(),
            _ => {
                return Err(Error::invalid("a group resumes where it left off, or starts at the beginning or the end"));
            }
        };
        let group = self.group.as_deref().or(config.get("group.id")).unwrap_or(NO_GROUP).to_owned();
        config.set("group.id", group).set("auto.offset.reset", reset);
        config.set("enable.auto.commit", self.group.is_some().to_string()).set("enable.auto.offset.store", "false");
        config.set("enable.partition.eof", self.stops_at_end.to_string());
        Ok(())
    }

    /// Prepares to read these partitions with a [configured](Self::configure) consumer. Returns the loop, and what to
    /// assign. A member of a group subscribes instead.
    ///
    /// # Errors
    ///
    /// Those of [`Start::assignment`], and [`Kafka`](crate::ErrorKind::Kafka) if the group's offsets cannot be read or
    /// committed.
    pub async fn begin(
        &self,
        cluster: &Cluster,
        config: &ClientConfig,
        partitions: &[i32],
    ) -> Result<(UntilEnd, TopicPartitionList)> {
        let reset = Reset::in_config(config)?;
        let pins_group = self.group.is_some() && reset == Reset::Latest;
        let mut logs = OffsetRanges::new();
        if pins_group || self.stops_at_end {
            let settings = [COMMITTED, ("group.id", config.get("group.id").unwrap_or(NO_GROUP))];
            let partitions = partitions.to_vec();
            let look = move |reader: &mut RangeReader, topic: &str| {
                let logs = reader.spans(topic, &partitions)?;
                if pins_group {
                    pin_group(reader, topic, &logs)?;
                }
                Ok(logs)
            };
            logs = with_reader(cluster, &self.topic, &settings, look).await?;
        }

        let mut goal = Goal { logs, next: Default::default(), resets_to_start: reset == Reset::Earliest };
        let mut assignment = TopicPartitionList::new();
        if self.group.is_none() {
            assignment = self.start.clone().unwrap_or_default().assignment(cluster, &self.topic, partitions).await?;
        }
        for element in assignment.elements() {
            let Some(log) = goal.logs.get(&element.partition()) else { continue };
            let next = match element.offset() {
                Offset::Beginning => log.start,
                Offset::Offset(offset) => offset,
                _ => log.end,
            };
            goal.next.insert(element.partition(), next);
        }
        let goal = self.stops_at_end.then_some(goal);
        Ok((UntilEnd::new(cluster, &self.topic, self.group.as_deref(), self.count, goal), assignment))
    }

    /// Like [`begin`](Self::begin), and also subscribes or assigns.
    ///
    /// # Errors
    ///
    /// Those of [`begin`](Self::begin) and of the consumer.
    pub async fn begin_with<C: ConsumerContext + 'static>(
        &self,
        consumer: &LazyConsumer<C>,
        cluster: &Cluster,
        config: &ClientConfig,
        partitions: &[i32],
    ) -> Result<UntilEnd> {
        let (records, assignment) = self.begin(cluster, config, partitions).await?;
        match self.group {
            Some(_) => consumer.subscribe(&[&self.topic])?,
            None => consumer.assign(&assignment)?,
        }
        Ok(records)
    }
}

/// Commits the end of each partition for which the group has no offset. Otherwise a run that finds no record would
/// leave no trace, and the next run would start at a later end.
fn pin_group(reader: &RangeReader, topic: &str, logs: &OffsetRanges) -> Result<()> {
    let committed = reader.committed(topic, &Vec::from_iter(logs.keys().copied()))?;
    let unpinned = logs.iter().filter(|(number, _)| !committed.contains_key(number));
    let ends = list(topic, unpinned.map(|(number, log)| (*number, Offset::Offset(log.end))).collect())?;
    if ends.count() == 0 {
        return Ok(());
    }
    reader.consumer().commit(&ends, CommitMode::Sync).or_else(|error| match error.rdkafka_error_code() {
        // Only members may commit for a running group. They began before this run, and they go on after it.
        Some(Code::UnknownMemberId | Code::IllegalGeneration | Code::RebalanceInProgress) => Ok(()),
        _ => Err(Error::kafka("cannot commit where the group starts", error)),
    })
}

impl<C: ConsumerContext + 'static> RecordSource for LazyConsumer<C> {
    type Record = Result<LazyMessage, RecvError>;

    async fn next_record(&self) -> Result<(i32, i64, Self::Record)> {
        match self.recv().await {
            Ok(message) => Ok((message.partition(), message.offset(), Ok(message))),
            Err(error) => match error.record() {
                Some(record) => Ok((record.partition(), record.offset(), Err(error))),
                None => Err(error.into()),
            },
        }
    }

    fn assigned(&self) -> Result<TopicPartitionList> {
        self.assignment()
    }
}

impl<C: ConsumerContext + 'static> RecordSource for StreamConsumer<C> {
    type Record = OwnedMessage;

    async fn next_record(&self) -> Result<(i32, i64, OwnedMessage)> {
        let record = self.recv().await.map_err(|error| Error::kafka("the Kafka client has no record", error))?;
        Ok((record.partition(), record.offset(), record.detach()))
    }

    fn assigned(&self) -> Result<TopicPartitionList> {
        self.assignment().map_err(|error| Error::kafka("cannot read the assignment", error))
    }
}
