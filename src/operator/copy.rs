//! Copies a topic's records and their payloads to another topic, store or cluster.

use std::fmt;
use std::sync::Arc;

use futures::{Stream, StreamExt, TryStreamExt, stream};
use rdkafka::Message;

use super::Start;
use super::selection::Selection;
use super::sink::Sink;
use super::transfer::Transfer;
use crate::kafka::context::SharedContext;
use crate::scan::{COMMITTED, UntilEnd};
use crate::wire::names::topic_folder;
use crate::{ClaimCheckConsumer, Cluster, Error, LazyConsumer, LazyMessage, PayloadStore, Result};

/// The most records that may be waiting for the broker's acknowledgement.
const MAX_UNACKNOWLEDGED: usize = 1_000;

/// Copies a topic's committed records with their keys, headers, timestamps and partition numbers, in order.
///
/// Each stored payload is copied to a new object in the target topic's folder, with the same compression and
/// encryption. Inline records stay inline, except the text of a reference, which every writer offloads.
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
    source: Selection,
    to: String,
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
            source: Selection {
                topic: from.into(),
                start: Some(Start::Beginning),
                group: None,
                count: None,
                stops_at_end: false,
            },
            to: to.into(),
            inline: false,
            #[cfg(feature = "bakdata")]
            bakdata: None,
            report: None,
        }
    }

    /// Sets where to start. With a [group](Self::group), only the beginning and the end are allowed, and they apply
    /// only to partitions without a committed offset.
    pub fn start(mut self, start: Start) -> Self {
        self.source.start = Some(start);
        self
    }

    /// Commits the offsets of copied records for this consumer group, so that a later run resumes there. That run may
    /// copy some records again.
    pub fn group(mut self, group: impl Into<String>) -> Self {
        self.source.group = Some(group.into());
        self
    }

    /// Stops after this many records.
    pub fn count(mut self, records: u64) -> Self {
        self.source.count = Some(records);
        self
    }

    /// Stops at the end of the topic. Without this, it waits for more records.
    pub fn stop_at_end(mut self, stops_at_end: bool) -> Self {
        self.source.stops_at_end = stops_at_end;
        self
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
        let (consumer, records) = self.consumer(source, &partitions).await?;
        let transfer =
            Transfer::new(target.1, &self.to, self.inline.then_some(sink.max_message_bytes), self.reads_bakdata());

        let sink = &sink;
        let transfer = &transfer;
        let copies = messages(&consumer, records)
            .map(|message| async move {
                let message = message?;
                Ok::<_, Error>((transfer.value_of(&message).await, message))
            })
            .buffered(target.1.options().concurrency)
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
            if let Some(report) = &self.report {
                report(total.clone());
            }
            std::future::ready(Ok(total))
        });
        let copied = copied.await;
        // What has been copied is committed, however the copy ended.
        let closed = if self.source.group.is_some() { consumer.close().await } else { Ok(()) };
        copied.and_then(|copied| closed.map(|()| copied))
    }

    /// Checks that the copy is possible and safe, and returns the partitions, which are the same in both topics.
    async fn check(
        &self,
        (source, from): (&Cluster, &PayloadStore),
        (target, to): (&Cluster, &PayloadStore),
    ) -> Result<Vec<i32>> {
        let (partitions, theirs) =
            tokio::try_join!(source.partitions(&self.source.topic), target.partitions(&self.to))?;
        if partitions != theirs {
            let counts = format!(
                "{} has {} partitions, and {} has {}",
                self.source.topic,
                partitions.len(),
                self.to,
                theirs.len()
            );
            return Err(Error::invalid(format!("{counts}: a copy keeps each record's partition")));
        }
        if self.source.topic == self.to
            && source.topic_id(&self.source.topic).await? == target.topic_id(&self.to).await?
        {
            return Err(Error::invalid(format!("{} cannot be copied to itself", self.source.topic)));
        }
        if self.source.topic == self.to && !self.inline && from.shares_folder(to, &topic_folder(&self.to)?).await? {
            let danger = "the copies would be in the source's own folder, where its `gc` would delete them";
            return Err(Error::invalid(format!("{danger}: give the target another store or another name")));
        }
        Ok(partitions)
    }

    async fn consumer(
        &self,
        (cluster, store): (&Cluster, &PayloadStore),
        partitions: &[i32],
    ) -> Result<(Consumer, UntilEnd)> {
        let (mut config, context) = cluster.client_setup();
        self.source.configure(config.set(COMMITTED.0, COMMITTED.1))?;
        let builder = ClaimCheckConsumer::builder_with_context(&config, context, store.clone());
        #[cfg(feature = "bakdata")]
        let builder = match self.bakdata.clone() {
            Some(format) => builder.bakdata(format),
            None => builder,
        };
        let consumer = builder.build_lazy()?;
        let records = self.source.begin_with(&consumer, cluster, &config, partitions).await?;
        Ok((consumer, records))
    }

    fn reads_bakdata(&self) -> bool {
        #[cfg(feature = "bakdata")]
        return self.bakdata.is_some();
        #[cfg(not(feature = "bakdata"))]
        false
    }
}

/// Ends with an error at the first record that cannot be resolved.
fn messages(consumer: &Consumer, records: UntilEnd) -> impl Stream<Item = Result<LazyMessage>> + Send {
    stream::try_unfold(records, move |mut records| async move {
        let Some(next) = records.next(consumer).await? else { return Ok(None) };
        let message = next.map_err(|error| match error.record() {
            Some(it) => Error::from(error.clone()).context(position(it.topic(), it.partition(), it.offset())),
            None => error.into(),
        })?;
        Ok(Some((message, records)))
    })
}

fn position(topic: &str, partition: i32, offset: i64) -> String {
    format!("stopped at {topic} [{partition}] at offset {offset}")
}

fn stopped_at(message: &LazyMessage, error: Error) -> Error {
    error.context(position(message.topic(), message.partition(), message.offset()))
}

impl fmt::Debug for CopyTopic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CopyTopic").field("from", &self.source.topic).field("to", &self.to).finish_non_exhaustive()
    }
}
