//! librdkafka's delivery reports, of which one kind cannot be believed.
//!
//! If a broker refuses an idempotent producer's first batch and takes its second, librdkafka drops the first and
//! reports it as delivered, without an offset. A duplicate that the broker has recognized can look the same. So the
//! outcome of such a record is unknown, and its transaction must not commit.

use std::collections::VecDeque;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use futures::FutureExt;
use futures::channel::oneshot::Canceled;
use futures::future::{Either, Map, Shared};
use parking_lot::Mutex;
use rdkafka::Timestamp;
use rdkafka::error::KafkaError;
use rdkafka::message::OwnedMessage;
use rdkafka::producer::DeliveryFuture;
use rdkafka::producer::future_producer::{Delivery, OwnedDeliveryResult};

use super::SendError;
use crate::{Error, ErrorKind, Result};

pub(super) struct Reports {
    is_idempotent: bool,
    /// The open transaction's reports that are not yet known to be sound. The application need not await them.
    unchecked: Option<Mutex<VecDeque<Shared<Pending>>>>,
}

/// Completes with the outcome of a record that librdkafka has accepted.
pub(super) struct Report {
    pending: Either<Pending, Shared<Pending>>,
    is_idempotent: bool,
}

type Pending = Map<DeliveryFuture, fn(Result<OwnedDeliveryResult, Canceled>) -> Outcome>;

/// rdkafka's own type cannot be cloned.
#[derive(Clone)]
enum Outcome {
    Delivered { partition: i32, offset: i64, timestamp: Timestamp },
    Failed(Box<(KafkaError, OwnedMessage)>),
    ProducerDropped,
}

impl Reports {
    pub(super) fn new(is_idempotent: bool, is_transactional: bool) -> Self {
        Self { is_idempotent, unchecked: is_transactional.then(Mutex::default) }
    }

    pub(super) fn track(&self, report: DeliveryFuture) -> Report {
        let pending: Pending = report.map(Outcome::from);
        let Some(unchecked) = &self.unchecked else {
            return Report { pending: Either::Left(pending), is_idempotent: self.is_idempotent };
        };
        let mut unchecked = unchecked.lock();
        let is_sound =
            |report: &mut Shared<Pending>| report.clone().now_or_never().is_some_and(|it| it.check().is_ok());
        while unchecked.pop_front_if(is_sound).is_some() {}
        let pending = pending.shared();
        unchecked.push_back(pending.clone());
        Report { pending: Either::Right(pending), is_idempotent: self.is_idempotent }
    }

    /// Waits for the transaction's reports, and fails if librdkafka may have lost a record without noticing.
    pub(super) async fn check_transaction(&self) -> Result<()> {
        let unchecked = self.unchecked.as_ref().map(|unchecked| unchecked.lock().clone());
        for report in unchecked.unwrap_or_default() {
            report.await.check()?;
        }
        Ok(())
    }

    pub(super) fn begin_transaction(&self) {
        if let Some(unchecked) = &self.unchecked {
            unchecked.lock().clear();
        }
    }
}

impl Future for Report {
    type Output = Result<Delivery, SendError>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let outcome = ready!(self.pending.poll_unpin(cx));
        // With `acks=0` no record has an offset, but such a producer is not idempotent.
        if self.is_idempotent {
            outcome.check().map_err(SendError::outcome_unknown)?;
        }
        Poll::Ready(match outcome {
            Outcome::Delivered { partition, offset, timestamp } => Ok(Delivery { partition, offset, timestamp }),
            Outcome::Failed(failure) => {
                let (cause, carried) = *failure;
                Err(SendError::undelivered(cause, &carried).with_record(Some(carried.into())))
            }
            Outcome::ProducerDropped => {
                Err(SendError::outcome_unknown(Error::new(ErrorKind::Kafka, "the producer was dropped")))
            }
        })
    }
}

impl Outcome {
    fn check(&self) -> Result<()> {
        let Self::Delivered { partition, offset: ..0, .. } = self else { return Ok(()) };
        let why = "librdkafka can lose a first batch that a broker refuses, unless `max.in.flight` is 1";
        Err(Error::new(ErrorKind::Kafka, format!("partition {partition} gave the record no offset: {why}")))
    }
}

impl From<Result<OwnedDeliveryResult, Canceled>> for Outcome {
    fn from(report: Result<OwnedDeliveryResult, Canceled>) -> Self {
        match report {
            Ok(Ok(Delivery { partition, offset, timestamp })) => Self::Delivered { partition, offset, timestamp },
            Ok(Err(failure)) => Self::Failed(Box::new(failure)),
            Err(Canceled) => Self::ProducerDropped,
        }
    }
}
