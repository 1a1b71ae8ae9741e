//! Flushing and transactions, which have to take in the records that librdkafka has not seen yet.

use std::time::{Duration, Instant};

use rdkafka::consumer::ConsumerGroupMetadata;
use rdkafka::error::KafkaResult;
use rdkafka::producer::{FutureProducer, Producer};
use rdkafka::util::Timeout;
use rdkafka::{ClientContext, TopicPartitionList};

use super::ClaimCheckProducer;
use crate::{Error, ErrorKind, Result, task};

const OVERRUN: Duration = Duration::from_secs(5);

impl<C: ClientContext + 'static> ClaimCheckProducer<C> {
    /// Waits until every record sent so far, uploads and streams included, is delivered or has failed.
    ///
    /// It also waits for the notes that those records leave for cleanup, and never fails because of one.
    ///
    /// # Errors
    ///
    /// If the time runs out. A record's own failure is reported by its [`DeliveryFuture`](super::DeliveryFuture).
    ///
    /// # Cancel safety
    ///
    /// Dropping it affects no record.
    pub async fn flush(&self, timeout: impl Into<Timeout>) -> Result<()> {
        let settled = async {
            self.0.queue.drained().await;
            self.0.store.settings().aborts.wait().await;
        };
        let left = await_uploads(timeout.into(), settled).await?;
        let flushed = self.on_client("cannot flush the producer", move |client| client.flush(left));
        // A note that is late fails nothing.
        tokio::join!(flushed, task::within(left, self.0.notes.written())).0
    }

    /// Readies a producer that has a `transactional.id`, and fences off its predecessors.
    ///
    /// # Errors
    ///
    /// The Kafka client's.
    pub async fn init_transactions(&self, timeout: impl Into<Timeout>) -> Result<()> {
        let timeout = timeout.into();
        self.on_client("cannot initialize transactions", move |client| client.init_transactions(timeout)).await
    }

    /// Begins a transaction. A record sent before it, and still waiting, fails rather than join it.
    ///
    /// # Errors
    ///
    /// The Kafka client's.
    pub fn begin_transaction(&self) -> Result<()> {
        let begin =
            || self.0.client.begin_transaction().map_err(|error| Error::kafka("cannot begin a transaction", error));
        self.0.queue.end_epoch(begin)
    }

    /// Adds a consumer's offsets to the transaction: give it the consumer's `position` and `group_metadata`.
    ///
    /// # Errors
    ///
    /// The Kafka client's: see [`Error::requires_abort`]. If the client overruns the timeout by 5 seconds, it is
    /// given up on, and the producer is of no more use.
    pub async fn send_offsets_to_transaction(
        &self,
        offsets: &TopicPartitionList,
        group: ConsumerGroupMetadata,
        timeout: impl Into<Timeout>,
    ) -> Result<()> {
        let (offsets, timeout) = (offsets.clone(), timeout.into());
        let (client, failed) = (self.0.client.clone(), "cannot add offsets to the transaction");
        // librdkafka can overrun this timeout without end when a coordinator has crashed.
        let limit = match timeout {
            Timeout::After(limit) => Timeout::After(limit.saturating_add(OVERRUN)),
            Timeout::Never => Timeout::Never,
        };
        match task::abandonable(limit, move || client.send_offsets_to_transaction(&offsets, &group, timeout)).await? {
            Some(result) => result.map_err(|error| Error::kafka(failed, error)),
            None => Err(Error::new(
                ErrorKind::Kafka,
                format!("{failed}: the Kafka client is stuck, so make a new producer"),
            )),
        }
    }

    /// Waits for the transaction's uploads, then commits it. Upload time counts against `transaction.timeout.ms`.
    ///
    /// # Errors
    ///
    /// [`Aborted`](ErrorKind::Aborted) if one of its records was not sent, and else a timeout or the Kafka
    /// client's error. Call this again if that [is retriable](Error::is_retriable), and abort if it
    /// [says so](Error::requires_abort).
    ///
    /// # Cancel safety
    ///
    /// Once the uploads have ended, the commit goes on if this is dropped.
    pub async fn commit_transaction(&self, timeout: impl Into<Timeout>) -> Result<()> {
        let left = await_uploads(timeout.into(), self.0.queue.drained()).await?;
        if let Some(failure) = self.0.queue.first_failure() {
            return Err(Error::caused_by(
                ErrorKind::Aborted,
                "the transaction lacks a record, and must be aborted",
                failure,
            ));
        }
        self.on_client("cannot commit the transaction", move |client| client.commit_transaction(left)).await
    }

    /// Cancels the records that have not been sent, uploads included, and aborts the transaction.
    ///
    /// # Errors
    ///
    /// The Kafka client's. After a timeout, call this again.
    ///
    /// # Cancel safety
    ///
    /// Once polled, the abort goes on if this is dropped.
    pub async fn abort_transaction(&self, timeout: impl Into<Timeout>) -> Result<()> {
        let timeout = timeout.into();
        self.0.queue.end_epoch(|| Ok(()))?;
        // Records are gone now, so even if the client's abort fails, no commit may follow.
        self.0.queue.note_failure(&Error::new(ErrorKind::Aborted, "an abort has cancelled its records"));
        self.on_client("cannot abort the transaction", move |client| client.abort_transaction(timeout)).await
    }

    async fn on_client(
        &self,
        failed: &str,
        call: impl FnOnce(&FutureProducer<C>) -> KafkaResult<()> + Send + 'static,
    ) -> Result<()> {
        let client = self.0.client.clone();
        task::blocking(move || call(&client)).await?.map_err(|error| Error::kafka(failed, error))
    }
}

/// The time that is left afterwards.
async fn await_uploads(timeout: Timeout, uploads: impl Future<Output = ()>) -> Result<Timeout> {
    let started = Instant::now();
    task::within(timeout, uploads)
        .await
        .ok_or_else(|| Error::new(ErrorKind::Unavailable, "uploads did not end in time"))?;
    Ok(match timeout {
        Timeout::Never => Timeout::Never,
        Timeout::After(limit) => Timeout::After(limit.saturating_sub(started.elapsed())),
    })
}
