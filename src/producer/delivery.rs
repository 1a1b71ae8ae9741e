//! Waiting for a record's delivery report.

use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use futures::FutureExt;
use futures::channel::oneshot::Canceled;
use rdkafka::producer::future_producer::{Delivery, OwnedDeliveryResult};
use tokio::task::JoinHandle;

use super::SendError;
use crate::{Error, ErrorKind, task};

/// A future that completes when the broker has acknowledged a record, or the record has failed.
///
/// The record is sent whether or not this is awaited.
///
/// ```no_run
/// # use kafka_claim_check::{ClaimCheckProducer, rdkafka::producer::FutureRecord};
/// # async fn example(producer: ClaimCheckProducer, video: Vec<u8>) -> kafka_claim_check::Result<()> {
/// let delivery = producer.enqueue(FutureRecord::to("videos").key("cam-1").payload(&video)).await?;
/// // The upload runs in the background.
/// println!("delivered at offset {}", delivery.await?.offset);
/// # Ok(()) }
/// ```
pub struct DeliveryFuture(pub(super) DeliveryState);

pub(super) enum DeliveryState {
    Direct(rdkafka::producer::DeliveryFuture),
    Queued(JoinHandle<Result<Delivery, SendError>>),
}

impl Future for DeliveryFuture {
    type Output = Result<Delivery, SendError>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        Poll::Ready(match &mut self.0 {
            DeliveryState::Direct(report) => outcome(ready!(report.poll_unpin(cx))),
            DeliveryState::Queued(task) => {
                ready!(task.poll_unpin(cx)).map_err(|error| SendError::outcome_unknown(task::interrupted(error)))?
            }
        })
    }
}

impl fmt::Debug for DeliveryFuture {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("DeliveryFuture").finish_non_exhaustive()
    }
}

pub(super) fn outcome(report: Result<OwnedDeliveryResult, Canceled>) -> Result<Delivery, SendError> {
    let dropped = |Canceled| SendError::outcome_unknown(Error::new(ErrorKind::Kafka, "the producer was dropped"));
    report
        .map_err(dropped)?
        .map_err(|(cause, carried)| SendError::undelivered(cause, &carried).with_record(Some(carried.into())))
}
