//! Copies a topic's records and their payloads to another topic, store or cluster.

use std::collections::HashSet;
use std::fmt;
use std::sync::Arc;

use futures::{Stream, StreamExt, TryStreamExt, stream};
use rdkafka::Message;
use rdkafka::error::KafkaError;

use super::Start;
use super::sink::Sink;
use super::transfer::Transfer;
use crate::kafka::context::SharedContext;
use crate::kafka::reader::is_harmless;
use crate::store::name::topic_folder;
use crate::{ClaimCheckConsumer, Cluster, Error, LazyConsumer, LazyMessage, PayloadStore, Result};

/// The most records that may be waiting for the broker's acknowledgement.
const MAX_UNACKNOWLEDGED: usize = 1_000;

/// Copies a topic's committed records with their keys, headers, timestamps and partition numbers, in order.
///
/// Each stored payload is copied to a new object in the target topic's folder, with the same compression and
/// encryption. Inline records stay inline.
///
/// ```no_run
/// use kafka_claim_check::PayloadStore;
/// use kafka_claim_check::operator::CopyTopic;
///
/// # async fn example(cluster: kafka_claim_check::Cluster) -> kafka_claim_check::Result<()> {
/// let old = PayloadStore::from_url("s3://old/payloads")?;
/// let new = PayloadStore::from_url("s3://new/payloads")?;
/// let copy = CopyTopic::new("videos", "videos2").group("move").stop_at_end(true);
/// let copied = copy.run((&cluster, &old), (&cluster, &new)).await?;
/// println!("copied {} records", copied.records);
/// # Ok(()) }
/// ```
#[derive(Clone)]
#[must_use]
pub struct CopyTopic {
    from: String,
    to: String,
    start: Start,
    group: Option<String>,
    count: Option<u64>,
    stops_at_end: bool,
    inline: bool,
    #[cfg(feature = "bakdata")]
    bakdata: Option<crate::Bakdata>,
    report: Option<Arc<dyn Fn(Copied) + Send + Sync>>,
}

/// What a [`CopyTopic`] has done.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct Copied {
    /// The number of records that the target has acknowledged.
    pub records: u64,
    /// The total size of their payloads in bytes.
    pub bytes: u64,
    /// The number of records that were skipped because their payloads have been erased.
    pub erased: u64,
}

type Consumer = LazyConsumer<SharedContext>;

impl CopyTopic {
    /// Creates a copy from the beginning of one topic to another. The target must exist and have the same number of
    /// partitions.
    pub fn new(from: impl Into<String>, to: impl Into<String>) -> Self {
        Self {
            from: from.into(),
            to: to.into(),
            start: Start::Beginning,
            group: None,
            count: None,
            stops_at_end: false,
            inline: false,
            #[cfg(feature = "bakdata")]
            bakdata: None,
            report: None,
        }
    }

    /// Sets where to start. With a [group](Self::group), only the beginning and the end are allowed, and they apply
    /// only to partitions without a committed offset.
    pub fn start(self, start: Start) -> Self {
        Self { start, ..self }
    }

    /// Commits the offsets of copied records for this consumer group, so that a later run resumes there. That run may
    /// copy some records again.
    pub fn group(self, group: impl Into<String>) -> Self {
        Self { group: Some(group.into()), ..self }
    }

    /// Stops after this many records.
    pub fn count(self, records: u64) -> Self {
        Self { count: Some(records), ..self }
    }

    /// Stops at the end of the topic. Without this, it waits for more records.
    pub fn stop_at_end(self, stops_at_end: bool) -> Self {
        Self { stops_at_end, ..self }
    }

    /// Puts every payload inline in its record. The copy stops at a payload that is encrypted, is too large for the
    /// target, or itself [looks like a reference](crate::Reference::resembles).
    pub fn inline(self, inline: bool) -> Self {
        Self { inline, ..self }
    }

    /// Also reads the records of bakdata's Java serde. The copies are in this crate's format.
    #[cfg(feature = "bakdata")]
    pub fn bakdata(self, format: crate::Bakdata) -> Self {
        Self { bakdata: Some(format), ..self }
    }

    /// Sets a callback that receives the totals after each record. The callback must not block.
    pub fn on_progress(self, report: impl Fn(Copied) + Send + Sync + 'static) -> Self {
        Self { report: Some(Arc::new(report)), ..self }
    }

    /// Copies from the source cluster and store to the target cluster and store. The clusters may be the same, and so
    /// may the stores.
    ///
    /// # Errors
    ///
    /// - [`InvalidInput`](crate::ErrorKind::InvalidInput) if the target has a different number of partitions, is the
    ///   source topic, or would have its objects in the source's own folder.
    /// - [`Missing`](crate::ErrorKind::Missing), [`Denied`](crate::ErrorKind::Denied),
    ///   [`Unavailable`](crate::ErrorKind::Unavailable) or [`Kafka`](crate::ErrorKind::Kafka) if a topic cannot be read
    ///   or written.
    /// - The error of the first record that cannot be copied, such as [`Corrupt`](crate::ErrorKind::Corrupt) or
    ///   [`TooLarge`](crate::ErrorKind::TooLarge). The message has the record's position.
    ///
    /// # Cancel safety
    ///
    /// It can be dropped at any point. The group never commits the offset of a record that was not copied.
    pub async fn run(&self, source: (&Cluster, &PayloadStore), target: (&Cluster, &PayloadStore)) -> Result<Copied> {
        let partitions = self.check(source, target).await?;
        let sink = Sink::connect(target, &self.to).await?;
        let consumer = self.consumer(source, &partitions).await?;
        let transfer =
            Transfer::new(target.1, &self.to, self.inline.then_some(sink.max_message_bytes), self.reads_bakdata());

        let sink = &sink;
        let transfer = &transfer;
        let copies = self
            .records(&consumer, source.0)
            .map(|message| async move {
                let message = message?;
                Ok::<_, Error>((transfer.value_of(&message).await, message))
            })
            .buffered(target.1.settings().concurrency)
            .and_then(|(value, message)| async move {
                let sent = async { sink.send(&message, value?).await }.await;
                Ok((sent.map_err(|error| stopped_at(&message, error))?, message))
            });
        // Nothing is sent after a failure, but the records sent before it are still awaited.
        let copies = stream::try_unfold(copies.boxed(), |mut copies| async move {
            Ok(copies.try_next().await?.map(|it| (it, copies)))
        })
        .map(|sent: Result<_>| async move {
            let (sent, message) = sent?;
            let copied = sink.delivered(sent).await.map_err(|error| stopped_at(&message, error))?;
            message.ack();
            Ok(copied)
        })
        .buffered(MAX_UNACKNOWLEDGED);
        let copied = copies.boxed().try_fold(Copied::default(), |total, one| {
            let total = Copied {
                records: total.records + one.records,
                bytes: total.bytes + one.bytes,
                erased: total.erased + one.erased,
            };
            self.report.iter().for_each(|report| report(total.clone()));
            std::future::ready(Ok(total))
        });
        let copied = copied.await;
        // What has been copied is committed, however the copy ended.
        let closed = if self.group.is_some() { consumer.close().await } else { Ok(()) };
        copied.and_then(|copied| closed.map(|()| copied))
    }

    /// Checks that the copy is possible and safe, and returns the partitions, which are the same in both topics.
    async fn check(
        &self,
        (source, from): (&Cluster, &PayloadStore),
        (target, to): (&Cluster, &PayloadStore),
    ) -> Result<Vec<i32>> {
        let (partitions, theirs) = tokio::try_join!(source.partitions(&self.from), target.partitions(&self.to))?;
        if partitions != theirs {
            let counts =
                format!("{} has {} partitions, and {} has {}", self.from, partitions.len(), self.to, theirs.len());
            return Err(Error::invalid(format!("{counts}: a copy keeps each record's partition")));
        }
        if self.from == self.to && source.topic_id(&self.from).await? == target.topic_id(&self.to).await? {
            return Err(Error::invalid(format!("{} cannot be copied to itself", self.from)));
        }
        if self.from == self.to && !self.inline && from.shares_folder(to, &topic_folder(&self.to)?).await? {
            let danger = "the copies would be in the source's own folder, where its `gc` would delete them";
            return Err(Error::invalid(format!("{danger}: give the target another store or another name")));
        }
        Ok(partitions)
    }

    async fn consumer(&self, (cluster, store): (&Cluster, &PayloadStore), partitions: &[i32]) -> Result<Consumer> {
        let reset = match (&self.start, &self.group) {
            (Start::End, _) => "latest",
            (Start::Offset(_), None) => "error",
            (Start::Beginning, _) | (_, None) => "earliest",
            _ => {
                return Err(Error::invalid("a group resumes where it left off, or starts at the beginning or the end"));
            }
        };
        let (mut config, context) = cluster.client_setup();
        config.set("group.id", self.group.as_deref().unwrap_or("claim-check")).set("auto.offset.reset", reset);
        config.set("enable.auto.commit", self.group.is_some().to_string()).set("enable.auto.offset.store", "false");
        config.set("isolation.level", "read_committed").set("enable.partition.eof", self.stops_at_end.to_string());
        let builder = ClaimCheckConsumer::builder_with_context(&config, context, store.clone());
        #[cfg(feature = "bakdata")]
        let builder = self.bakdata.iter().cloned().fold(builder, crate::ConsumerBuilder::bakdata);
        let consumer = builder.build_lazy()?;
        match self.group {
            Some(_) => consumer.subscribe(&[&self.from])?,
            None => consumer.assign(&self.start.assignment(cluster, &self.from, partitions).await?)?,
        }
        Ok(consumer)
    }

    fn reads_bakdata(&self) -> bool {
        #[cfg(feature = "bakdata")]
        return self.bakdata.is_some();
        #[cfg(not(feature = "bakdata"))]
        false
    }

    fn records<'a>(
        &'a self,
        consumer: &'a Consumer,
        cluster: &'a Cluster,
    ) -> impl Stream<Item = Result<LazyMessage>> + Send + 'a {
        let records = stream::try_unfold(HashSet::new(), move |mut ended| async move {
            loop {
                let error = match consumer.recv().await {
                    Ok(message) => return Ok(Some((message, ended))),
                    Err(error) => error,
                };
                match (error.kafka_error(), error.record()) {
                    (Some(KafkaError::PartitionEOF(partition)), _) => _ = ended.insert(*partition),
                    // The client reconnects forever. Let it, as long as the cluster still answers a metadata request.
                    (Some(cause), _) if is_harmless(cause) && (self.group.is_none() || !is_denial(cause)) => {
                        _ = cluster.partitions(&self.from).await?;
                    }
                    (_, Some(record)) => {
                        let position =
                            format!("stopped at {} [{}] at offset {}", self.from, record.partition(), record.offset());
                        return Err(Error::from(error).context(position));
                    }
                    _ => return Err(error.into()),
                }
                let assigned = Vec::from_iter(consumer.assignment()?.elements().iter().map(|it| it.partition()));
                if is_finished(&assigned, &ended) {
                    return Ok(None);
                }
            }
        });
        records.take(self.count.map_or(usize::MAX, |count| count as usize))
    }
}

/// A group member has no partitions in the middle of a rebalance, which does not mean that it has read them all.
fn is_finished(assigned: &[i32], ended: &HashSet<i32>) -> bool {
    !assigned.is_empty() && assigned.iter().all(|partition| ended.contains(partition))
}

fn is_denial(error: &KafkaError) -> bool {
    error.rdkafka_error_code() == Some(rdkafka::error::RDKafkaErrorCode::GroupAuthorizationFailed)
}

fn stopped_at(message: &LazyMessage, error: Error) -> Error {
    error.context(format!("stopped at {} [{}] at offset {}", message.topic(), message.partition(), message.offset()))
}

impl fmt::Debug for CopyTopic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CopyTopic").field("from", &self.from).field("to", &self.to).finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_copy_is_finished_only_at_the_end_of_every_assigned_partition() {
        let ended = HashSet::from([0]);
        assert!(is_finished(&[0], &ended));
        assert!(!is_finished(&[0, 1], &ended));
        assert!(!is_finished(&[], &ended), "the group is rebalancing");
    }
}
