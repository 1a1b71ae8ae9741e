//! Reads a client's requests, and decides what each needs.

use std::collections::BTreeSet;
use std::future::ready;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use bytes::Bytes;
use futures::FutureExt;
use parking_lot::Mutex;
use tokio::sync::mpsc;
use tokio::time::Instant;

use super::{Accepted, Action, Expected, Session};
use crate::gateway::memory::Allowance;
use crate::gateway::protocol::api::{Api, Header};
use crate::gateway::protocol::api_versions;
use crate::gateway::protocol::fetch::FetchRequest;
use crate::gateway::protocol::produce::ProduceRequest;
use crate::gateway::socket::FrameReader;
use crate::gateway::{fetch, produce};
use crate::wire::TOOL_SOFTWARE_NAME;
use crate::{ErrorKind, Result};

/// What a topic or a partition of a request takes once it is parsed and has an outcome.
const BYTES_PER_ENTRY: usize = 256;
/// Each frame is charged at least a KiB anyway.
const FREE_ENTRIES: usize = 4;

/// The keys that a warning has been logged for. There are only 65,536.
static UNKNOWN_KEYS: Mutex<BTreeSet<i16>> = Mutex::new(BTreeSet::new());

/// Runs until the client hangs up, the gateway drains, or no more requests can be forwarded.
///
/// `is_astray` is set if the client's broker has no known address yet, so that it is connected to another.
pub(super) async fn read(
    session: &Arc<Session>,
    client: &mut FrameReader,
    queue: mpsc::Sender<Accepted>,
    is_astray: bool,
) -> Result<()> {
    let allowance = Allowance::new();
    loop {
        let next = tokio::select! {
            biased;
            () = queue.closed() => return Ok(()),
            () = session.gateway.draining.cancelled() => return Ok(()),
            next = next_frame(session, client, &allowance) => next,
        };
        let (frame, arrived) = match next {
            Ok(Some(next)) => next,
            Err(error) if error.kind() != ErrorKind::Io => return Err(error),
            hung_up => {
                session.client_gone.cancel();
                return hung_up.map(drop);
            }
        };
        let header = Header::parse(&frame).map_err(|error| error.context("a request is malformed"))?;
        if is_astray && !header.api.precedes_sign_in() {
            // The client has signed in, so the brokers can be listed. It then dials again, and reaches the right one.
            let brokers = session.access.ask(&[]).await?.brokers;
            return brokers.iter().try_for_each(|broker| session.gateway.advertise(broker).map(drop));
        }
        let accepted = accept(session, &allowance, header, frame, arrived).await;
        let accepted = accepted.map_err(|error| error.context(format!("a request to {:?} is refused", header.api)))?;
        if queue.send(accepted).await.is_err() {
            return Ok(());
        }
    }
}

async fn next_frame(
    session: &Session,
    client: &mut FrameReader,
    allowance: &Allowance,
) -> Result<Option<(Bytes, Instant)>> {
    let memory = &session.gateway.memory;
    let Some(len) = client.next_len(memory.max_frame).await? else { return Ok(None) };
    let arrived = Instant::now();
    let frame = match allowance.try_take(len) {
        Some(own) => client.read(len, own, &|| false).await?,
        None => {
            // A stranger must not hold any of a shared budget.
            session.access.require_signed_in().await?;
            let budget = memory.for_request(len, !session.uploads.is_empty());
            client.read(len, budget.take(len).await, &|| budget.is_exhausted()).await?
        }
    };
    Ok(Some((frame, arrived)))
}

async fn accept(
    session: &Arc<Session>,
    allowance: &Allowance,
    header: Header,
    frame: Bytes,
    arrived: Instant,
) -> Result<Accepted> {
    let action = match (header.api, header.require_served()) {
        (Api::ApiVersions, Err(_)) => ready(Action::Answer(api_versions::too_new(header))).boxed(),
        (_, Err(unserved)) => return Err(unserved),
        (Api::Produce, _) => {
            let entries = ProduceRequest::parse(header, &frame)?.partitions.len();
            let frame = with_bookkeeping(session, allowance, frame, entries).await?;
            let request = ProduceRequest::parse(header, &frame)?;
            // A stranger's batches are not even decompressed.
            session.access.require_signed_in().await?;
            let is_fire_and_forget = !request.is_answered;
            return Ok(Accepted { action: produce::start(session, request, frame, arrived).await, is_fire_and_forget });
        }
        (Api::Fetch, _) => {
            let entries = FetchRequest::parse(header, &frame)?.entries();
            let frame = with_bookkeeping(session, allowance, frame, entries).await?;
            fetch::prepare(session.clone(), FetchRequest::parse(header, &frame)?, frame).boxed()
        }
        (api, _) => {
            if api == Api::ApiVersions && api_versions::software_name(header, &frame) == Some(TOOL_SOFTWARE_NAME) {
                session.needs_references.store(true, Ordering::Relaxed);
            }
            if api == Api::SaslHandshake {
                session.access.forget_rights();
            }
            if api == Api::Unknown && UNKNOWN_KEYS.lock().insert(header.key) {
                tracing::warn!(key = header.key, "an unknown request passes unread, and may hold records or addresses");
            }
            ready(Action::Forward(frame.into(), Some(Expected::Other(header)))).boxed()
        }
    };
    Ok(Accepted { action, is_fire_and_forget: false })
}

/// Charges a frame for the topics and partitions that it lists. The caller parses it again afterwards, so that nothing
/// uncharged is held during the wait.
async fn with_bookkeeping(session: &Session, allowance: &Allowance, frame: Bytes, entries: usize) -> Result<Bytes> {
    let bytes = entries * BYTES_PER_ENTRY;
    let memory = match allowance.try_take(bytes) {
        _ if entries <= FREE_ENTRIES => return Ok(frame),
        Some(own) => own,
        None => {
            session.access.require_signed_in().await?;
            session.gateway.memory.bookkeeping.take(bytes).await
        }
    };
    Ok(memory.attach(frame))
}
