//! A Produce request: upload first, then forward. One batch goes in and one comes out, with the same producer id,
//! sequence and count, so idempotence and transactions do not notice.

mod offload;
mod plan;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures::future::BoxFuture;
use futures::{FutureExt, StreamExt, TryStreamExt, stream};
use tokio::time::{Instant, timeout_at};

use super::connection::{Action, Expected, Session};
use super::protocol::api::Header;
use super::protocol::produce::{PartitionError, ProduceRequest, ProduceResponse};
use super::protocol::{Rope, code};
use crate::telemetry::{self, Carried, Direction};
use crate::{Error, ErrorKind, Result, task};
use offload::{Outcome, offload};
#[cfg(any(test, fuzzing))]
pub(super) use plan::{Plan, Rules};

const BATCHES_AT_ONCE: usize = 32;
/// For a request whose own timeout means nothing, as with `acks=0`. It is the default of most clients.
const USUAL_TIMEOUT: Duration = Duration::from_secs(30);

/// The errors to give for the partitions that went to the broker without their records.
pub(super) struct Refusals {
    errors: HashMap<(Arc<str>, i32), PartitionError>,
    /// The request's frame, which keeps the errors' memory charged.
    _frame: Option<Bytes>,
}

/// Starts a request's uploads. The returned future is to be awaited when it is the request's turn.
pub(super) async fn start(
    session: &Arc<Session>,
    request: ProduceRequest,
    frame: Bytes,
    arrived: Instant,
) -> BoxFuture<'static, Action> {
    let request = Arc::new(request);
    let mut work = Box::pin(offload_all(session.clone(), request.clone(), frame.clone(), arrived));
    // Most requests need no upload, and are done here without a task.
    let outcomes = match futures::poll!(&mut work) {
        std::task::Poll::Ready(outcomes) => std::future::ready(outcomes).left_future(),
        std::task::Poll::Pending => task::spawn(work).map(|joined| joined.map_err(task::interrupted)?).right_future(),
    };
    let conclude = move |outcomes: Result<_>| match outcomes.and_then(|outcomes| forward(&request, &frame, outcomes)) {
        Ok(action) => action,
        Err(error) => fail(&request, error),
    };
    outcomes.map(conclude).boxed()
}

/// Rewrites the broker's response.
pub(super) fn answer(session: &Session, header: Header, frame: &Bytes, refusals: &Refusals) -> Result<Rope> {
    let response = ProduceResponse::parse(header, frame, &|broker| session.gateway.advertise(broker))?;
    for result in &response.partitions {
        match result.error.value {
            code::TOPIC_AUTHORIZATION_FAILED => session.access.forget_rights(),
            code::MESSAGE_TOO_LARGE => tracing::warn!(
                topic = ?result.topic,
                "the broker has refused a batch as too large. Limit the records in the client's batches, \
                 or set --max-batch-size to the topic's max.message.bytes"
            ),
            _ => {}
        }
    }
    Ok(response.rewrite(frame, |result| refusals.errors.get(&(result.topic.clone(), result.index))))
}

async fn offload_all(
    session: Arc<Session>,
    request: Arc<ProduceRequest>,
    frame: Bytes,
    arrived: Instant,
) -> Result<Vec<Outcome>> {
    // The client must hear of a failure before it gives up by itself, and the broker needs some of the time too.
    let limit =
        if request.is_answered && !request.timeout.is_zero() { request.timeout } else { USUAL_TIMEOUT }.mul_f32(0.9);
    let batches = stream::iter(0..request.partitions.len()).map(|index| {
        let partition = &request.partitions[index];
        offload(&session, &partition.topic, frame.slice(partition.records.value.clone()))
    });
    timeout_at(arrived + limit, batches.buffered(BATCHES_AT_ONCE).try_collect()).await.unwrap_or_else(|_| {
        let why = format!("the store has not taken them within {limit:.1?}, and the request's timeout allows no more");
        Err(Error::new(ErrorKind::Unavailable, why))
    })
}

/// A refused partition is forwarded without records. The broker rejects that, and answers the others as usual.
fn forward(request: &ProduceRequest, frame: &Bytes, outcomes: Vec<Outcome>) -> Result<Action> {
    let mut errors = HashMap::new();
    let mut records = Vec::new();
    for (partition, outcome) in request.partitions.iter().zip(outcomes) {
        records.push(match outcome {
            Outcome::Unchanged => None,
            Outcome::Rewritten(batch, uploads) => {
                for upload in uploads {
                    // It fails if the request has waited for so long that cleanup may take the object.
                    telemetry::record(Direction::Produce, Carried::Offloaded, upload.reference()?.size());
                }
                Some(batch)
            }
            Outcome::Refused(code, error) => {
                if errors.is_empty() {
                    tracing::warn!(topic = ?partition.topic, partition = partition.index, %error, "a batch is refused");
                }
                telemetry::error(Direction::Produce, error.kind());
                let message = format!("the claim-check gateway has refused the batch: {error}");
                errors.insert((partition.topic.clone(), partition.index), PartitionError { code, message });
                Some(Rope::default())
            }
        });
    }
    let refusals = Refusals { _frame: (!errors.is_empty()).then(|| frame.clone()), errors };
    let expected = request.is_answered.then_some(Expected::Produce(request.header, refusals));
    Ok(Action::Forward(request.rewrite(frame, records), expected))
}

/// Fails the whole request, and ends the connection. If a later batch were forwarded, a broker that does not yet know
/// the producer would take it, and librdkafka would report this one as delivered.
fn fail(request: &ProduceRequest, error: Error) -> Action {
    telemetry::error(Direction::Produce, error.kind());
    let error = Error::caused_by(ErrorKind::Unavailable, "the claim-check gateway cannot offload the records", error);
    // Every client retries this code, and none refreshes its metadata for it.
    let retriable = PartitionError { code: code::NOT_ENOUGH_REPLICAS, message: error.to_string() };
    Action::Fail(request.is_answered.then(|| request.failure(&retriable)), error)
}
