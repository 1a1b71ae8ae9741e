//! Flushing and transactions, which must include the records that librdkafka has not seen yet.

use std::time::{Duration, Instant};

use rdkafka::consumer::ConsumerGroupMetadata;
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode};
use rdkafka::producer::{FutureProducer, Producer, PurgeConfig};
use rdkafka::util::Timeout;
use rdkafka::{ClientContext, TopicPartitionList};

use super::ClaimCheckProducer;
use crate::{Error, ErrorKind, Result, task};

const OVERRUN: Duration = Duration::from_secs(5);
const FLUSH_STEP: Timeout = Timeout::After(Duration::from_millis(100));

impl<C: ClientContext + 'static> ClaimCheckProducer<C> {
    /// Waits until every record sent so far, uploads and streams included, is delivered or has failed.
    ///
    /// It also waits for the writer notes that those records leave in the store for cleanup. A note never makes it
    /// fail.
    ///
    /// # Errors
    ///
    /// If the time runs out: [`Unavailable`](crate::ErrorKind::Unavailable) while uploads are running, and
    /// [`Kafka`](crate::ErrorKind::Kafka) after them. A record's own failure is reported by its
    /// [`DeliveryFuture`](super::DeliveryFuture).
    ///
    /// # Cancel safety
    ///
    /// It is cancel safe: dropping the future affects no record.
    pub async fn flush(&self, timeout: impl Into<Timeout>) -> Result<()> {
        let unawaited = self.0.unawaited.settle();
        let settled = async {
            self.0.queue.drained().await;
            self.0.store.transfers().aborts.wait().await;
        };
        let left = await_uploads(timeout.into(), settled).await?;
        // A late note does not fail the flush.
        let afterwards = async { tokio::join!(unawaited, self.0.notes.written()) };
        tokio::join!(self.flush_client(left), task::within(left, afterwards)).0
    }

    /// Initializes a producer that has a `transactional.id`, and fences earlier producers with that id.
    ///
    /// # Errors
    ///
    /// [`Kafka`](crate::ErrorKind::Kafka) if the client fails.
    ///
    /// # Cancel safety
    ///
    /// Once the future has been polled, the call continues in the background even if it is dropped.
    pub async fn init_transactions(&self, timeout: impl Into<Timeout>) -> Result<()> {
        let timeout = timeout.into();
        self.on_client("cannot initialize transactions", move |client| client.init_transactions(timeout)).await
    }

    /// Begins a transaction. A record that was sent before this call and is still queued fails, rather than join it.
    ///
    /// # Errors
    ///
    /// [`Kafka`](crate::ErrorKind::Kafka) if the client fails.
    pub fn begin_transaction(&self) -> Result<()> {
        self.0.queue.end_epoch(|| {
            self.0.client.begin_transaction().map_err(|error| Error::kafka("cannot begin a transaction", error))?;
            self.0.reports.begin_transaction();
            Ok(())
        })
    }

    /// Adds a consumer's offsets to the transaction: give it the consumer's `position` and `group_metadata`.
    ///
    /// # Errors
    ///
    /// [`Kafka`](crate::ErrorKind::Kafka) if the client fails; see [`Error::requires_abort`]. If the client overruns
    /// the timeout by 5 seconds, the call is abandoned and the producer must be replaced.
    ///
    /// # Cancel safety
    ///
    /// Once the future has been polled, the call continues in the background even if it is dropped.
    pub async fn send_offsets_to_transaction(
        &self,
        offsets: &TopicPartitionList,
        group: ConsumerGroupMetadata,
        timeout: impl Into<Timeout>,
    ) -> Result<()> {
        let offsets = offsets.clone();
        let timeout = timeout.into();
        let client = self.0.client.clone();
        let failed = "cannot add offsets to the transaction";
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
    /// [`Aborted`](crate::ErrorKind::Aborted) if one of the transaction's records was not sent or may be lost,
    /// [`Unavailable`](crate::ErrorKind::Unavailable) if the uploads do not finish in time, or
    /// [`Kafka`](crate::ErrorKind::Kafka) if the client fails. Call this again if the error [is
    /// retriable](Error::is_retriable), and abort if it [requires that](Error::requires_abort).
    ///
    /// # Cancel safety
    ///
    /// If the future is dropped while uploads are running, nothing is committed. After that, the commit continues in
    /// the background.
    pub async fn commit_transaction(&self, timeout: impl Into<Timeout>) -> Result<()> {
        let failed = "cannot commit the transaction";
        let incomplete =
            |cause| Error::caused_by(ErrorKind::Aborted, "the transaction lacks a record, and must be aborted", cause);
        let left = await_uploads(timeout.into(), self.0.queue.drained()).await?;
        if let Some(failure) = self.0.queue.first_failure() {
            return Err(incomplete(failure));
        }
        let flushing = Instant::now();
        self.on_client(failed, move |client| client.flush(left)).await?;
        self.0.reports.check_transaction().await.map_err(incomplete)?;
        let left = remaining(left, flushing);
        self.on_client(failed, move |client| client.commit_transaction(left)).await
    }

    /// Cancels the records that have not been sent, uploads included, and aborts the transaction.
    ///
    /// # Errors
    ///
    /// [`Kafka`](crate::ErrorKind::Kafka) if the client fails. After a timeout, call this again.
    ///
    /// # Cancel safety
    ///
    /// Once the future has been polled, the abort continues in the background even if it is dropped.
    pub async fn abort_transaction(&self, timeout: impl Into<Timeout>) -> Result<()> {
        let timeout = timeout.into();
        self.0.queue.end_epoch(|| Ok(()))?;
        // Records are gone now, so even if the client's abort fails, no commit may follow.
        self.0.queue.note_failure(&Error::new(ErrorKind::Aborted, "an abort has cancelled its records"));
        self.on_client("cannot abort the transaction", move |client| client.abort_transaction(timeout)).await
    }

    /// Cancels every record that has not been delivered, here and in librdkafka.
    pub(crate) fn purge(&self) {
        _ = self.0.queue.end_epoch(|| Ok(()));
        self.0.client.purge(PurgeConfig::default().queue().inflight().non_blocking());
    }

    /// Blocks a thread for a moment at a time, so that a flush which is dropped leaves none behind.
    async fn flush_client(&self, timeout: Timeout) -> Result<()> {
        let started = Instant::now();
        loop {
            let left = remaining(timeout, started);
            let flushed =
                self.on_client("cannot flush the producer", move |client| client.flush(left.min(FLUSH_STEP))).await;
            let timed_out = Some(&KafkaError::Flush(RDKafkaErrorCode::OperationTimedOut));
            if left <= FLUSH_STEP || !flushed.as_ref().is_err_and(|error| error.kafka_error() == timed_out) {
                return flushed;
            }
        }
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

/// Waits for `uploads`, and returns what is left of the timeout.
async fn await_uploads(timeout: Timeout, uploads: impl Future<Output = ()>) -> Result<Timeout> {
    let started = Instant::now();
    task::within(timeout, uploads)
        .await
        .ok_or_else(|| Error::new(ErrorKind::Unavailable, "uploads did not end in time"))?;
    Ok(remaining(timeout, started))
}

fn remaining(timeout: Timeout, started: Instant) -> Timeout {
    match timeout {
        Timeout::Never => Timeout::Never,
        Timeout::After(limit) => Timeout::After(limit.saturating_sub(started.elapsed())),
    }
}
