//! Waiting for a record's delivery report.

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use futures::FutureExt;
use rdkafka::ClientContext;
use rdkafka::producer::future_producer::Delivery;
use tokio::task::JoinHandle;

use super::report::Report;
use super::unawaited::Unawaited;
use super::{SendError, Shared};
use crate::task;

/// A future that completes when the broker has acknowledged a record, or the record has failed.
///
/// The record is sent whether or not this is awaited. If it is dropped, a failure is logged.
///
/// ```no_run
/// # use kafka_claim_check::{ClaimCheckProducer, rdkafka::producer::FutureRecord};
/// # async fn example(producer: ClaimCheckProducer, video: Vec<u8>) -> kafka_claim_check::Result<()> {
/// let delivery = producer.enqueue(FutureRecord::to("videos").key("cam-1").payload(&video)).await?;
/// // The upload runs in the background.
/// println!("delivered at offset {}", delivery.await?.offset);
/// # Ok(()) }
/// ```
pub struct DeliveryFuture {
    /// `None` once it has completed.
    state: Option<DeliveryState>,
    unawaited: Arc<Unawaited>,
}

pub(super) enum DeliveryState {
    Direct(Report),
    Queued(JoinHandle<Result<Delivery, SendError>>),
}

impl<C: ClientContext + 'static> Shared<C> {
    pub(super) fn delivery(&self, state: DeliveryState) -> DeliveryFuture {
        DeliveryFuture::new(state, self.unawaited.clone())
    }
}

impl DeliveryFuture {
    pub(super) fn new(state: DeliveryState, unawaited: Arc<Unawaited>) -> Self {
        Self { state: Some(state), unawaited }
    }
}

impl Future for DeliveryFuture {
    type Output = Result<Delivery, SendError>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let outcome = ready!(self.state.as_mut().expect("it has completed already").poll_unpin(cx));
        self.state = None;
        Poll::Ready(outcome)
    }
}

impl Future for DeliveryState {
    type Output = Result<Delivery, SendError>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        Poll::Ready(match &mut *self {
            Self::Direct(report) => ready!(report.poll_unpin(cx)),
            Self::Queued(task) => {
                ready!(task.poll_unpin(cx)).map_err(|error| SendError::outcome_unknown(task::interrupted(error)))?
            }
        })
    }
}

impl Drop for DeliveryFuture {
    fn drop(&mut self) {
        if let Some(state) = self.state.take() {
            self.unawaited.clone().add(state);
        }
    }
}

impl fmt::Debug for DeliveryFuture {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("DeliveryFuture").finish_non_exhaustive()
    }
}
