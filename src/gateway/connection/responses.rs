//! Reads the broker's responses, rewrites them, and writes them to the client.

use bytes::Bytes;
use tokio::sync::mpsc;

use super::{Expected, Session};
use crate::gateway::memory::Allowance;
use crate::gateway::protocol::api::{Api, Header};
use crate::gateway::protocol::metadata::{self, Metadata};
use crate::gateway::protocol::{Rope, api_versions, endpoints, malformed};
use crate::gateway::socket::{FrameReader, FrameWriter};
use crate::gateway::{fetch, produce};
use crate::{ErrorKind, Result};

/// Runs until the broker hangs up, or no more responses are expected.
pub(super) async fn write(
    session: &Session,
    mut broker: FrameReader,
    client: &mut FrameWriter,
    mut queue: mpsc::Receiver<Expected>,
) -> Result<()> {
    let (gateway, allowance) = (&session.gateway, Allowance::new());
    let is_short = || {
        let memory = &gateway.memory;
        memory.responses.is_exhausted() || memory.resolving.is_exhausted() || gateway.resolver.is_short_of_memory()
    };
    let mut written = Ok(());
    loop {
        let expected = tokio::select! {
            biased;
            expected = queue.recv() => expected,
            has_more = broker.has_more() => match queue.try_recv() {
                Ok(expected) => Some(expected),
                Err(_) if has_more => return Err(malformed("the broker has sent a response that nobody asked for")),
                Err(_) => None,
            },
        };
        let response = match expected {
            None => return written,
            Some(Expected::Answered(answer)) => Some(answer),
            Some(expected) => {
                let Some(frame) = next_frame(session, &mut broker, &allowance).await? else { return written };
                rewrite(session, expected, frame)
                    .await
                    .map_err(|error| error.context("a response cannot be passed on"))?
            }
        };
        // It reads on without the client, because a request with `acks=0` may be waiting for the answer to a question.
        if let (Some(response), Ok(())) = (response, &written) {
            written = match client.write(&response, &is_short).await {
                Err(too_slow) if too_slow.kind() != ErrorKind::Io => return Err(too_slow),
                written => written.inspect_err(|_| session.client_gone.cancel()),
            };
        }
    }
}

async fn next_frame(session: &Session, broker: &mut FrameReader, allowance: &Allowance) -> Result<Option<Bytes>> {
    let memory = &session.gateway.memory;
    let Some(len) = broker.next_len(memory.max_frame).await? else { return Ok(None) };
    let frame = match allowance.try_take(len) {
        Some(own) => broker.read(len, own, &|| false).await?,
        None => broker.read(len, memory.responses.take(len).await, &|| memory.responses.is_exhausted()).await?,
    };
    Ok(Some(frame))
}

/// Returns `None` if the client gets nothing.
async fn rewrite(session: &Session, expected: Expected, frame: Bytes) -> Result<Option<Rope>> {
    let header = match &expected {
        Expected::Other(header) | Expected::Produce(header, _) => *header,
        Expected::Fetch(request, _) => request.header,
        Expected::Question(_) | Expected::Answered(_) => metadata::header(),
    };
    header.require_answered_by(&frame)?;
    if !header.api.precedes_sign_in() {
        session.access.note_signed_in();
    }
    match expected {
        Expected::Question(answer) => {
            _ = answer.send(Metadata::parse(&frame)?);
            Ok(None)
        }
        Expected::Fetch(..) if session.client_gone.is_cancelled() => Ok(None),
        Expected::Fetch(request, _memory) => fetch::resolve(session, &request, frame).await.map(Some),
        Expected::Produce(header, refusals) => produce::answer(session, header, &frame, &refusals).map(Some),
        Expected::Other(_) | Expected::Answered(_) => rewrite_other(session, header, frame).map(Some),
    }
}

fn rewrite_other(session: &Session, header: Header, frame: Bytes) -> Result<Rope> {
    match header.api {
        Api::ApiVersions => api_versions::cap(header, &frame),
        Api::Metadata | Api::FindCoordinator | Api::DescribeCluster => {
            endpoints::readdress(header, &frame, &|broker| session.gateway.advertise(broker))
        }
        _ => Ok(frame.into()),
    }
}
