//! Offloads the large values of one produced batch.

use std::sync::Arc;

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};

use super::plan::{Plan, Rules};
use crate::claim::{Purpose, Uploaded};
use crate::gateway::Shared;
use crate::gateway::access::Rights;
use crate::gateway::connection::Session;
use crate::gateway::protocol::{Rope, code, malformed};
use crate::gateway::records::{Batch, Codec, batches};
use crate::store::TopicIdentity;
use crate::{Error, ErrorKind, Result, task};

pub(super) enum Outcome {
    Unchanged,
    Rewritten(Rope, Vec<Uploaded>),
    /// Sending it again would not help. The client is given this code.
    Refused(i16, Error),
}

/// An error means that the client should send the batch again.
pub(super) async fn offload(session: &Session, topic: &str, records: Bytes) -> Result<Outcome> {
    let gateway = &session.gateway;
    if !gateway.options.selects(topic) || records.is_empty() {
        return Ok(Outcome::Unchanged);
    }
    let (batch, plan) = match plan(gateway, topic, records).await {
        Ok((_, plan)) if plan.is_empty() => return Ok(Outcome::Unchanged),
        Ok(planned) => planned,
        Err(error) if error.kind() == ErrorKind::Unavailable => return Err(error),
        // Java splits its batch for this code.
        Err(error) if error.kind() == ErrorKind::TooLargeForTopic => {
            return Ok(Outcome::Refused(code::MESSAGE_TOO_LARGE, error));
        }
        Err(error) => return Ok(Outcome::Refused(code::INVALID_RECORD, error)),
    };
    // Boxed, so that the common path above does not carry this future's size.
    Box::pin(carry_out(session, topic, batch, plan)).await
}

/// It drops what it has decompressed, so that no batch waits for the store with memory that every batch needs.
async fn plan(gateway: &Shared, topic: &str, records: Bytes) -> Result<(Batch, Plan)> {
    let only = batches(records.clone()).next().filter(|first| first.len() == records.len());
    let batch = only.map(Batch::parse).transpose()?.flatten();
    let batch = batch.ok_or_else(|| malformed("a partition's records must be exactly one batch of format 2"))?;
    let body = gateway.memory.unpack(&batch, &gateway.memory.searching).await?;
    let rules = Rules {
        threshold: gateway.options.threshold,
        max_value: gateway.store.transfers().max_payload_size,
        max_batch: gateway.options.max_batch_size,
    };
    let plan = Plan::new(&batch, &body, &rules, || gateway.store.reference_len(topic, u64::MAX))?;
    Ok((batch, plan))
}

async fn carry_out(session: &Session, topic: &str, batch: Batch, plan: Plan) -> Result<Outcome> {
    let (gateway, _uploading) = (&session.gateway, session.uploads.token());
    let rights = session.access.rights_to_write(topic).await?;
    if !rights.topic.may_write() {
        let error = Error::new(ErrorKind::Denied, "the broker does not say that this client may write to the topic");
        return Ok(Outcome::Refused(code::TOPIC_AUTHORIZATION_FAILED, error));
    }
    if rights.topic.id == 0 {
        return Err(Error::new(ErrorKind::Missing, format!("the broker does not know the topic {topic:?}")));
    }

    let checked = batch.clone();
    task::blocking(move || checked.require_intact()).await??;
    let body = gateway.memory.unpack(&batch, &gateway.memory.uploading).await?;
    let uploads = stream::iter(plan.values(&body)).map(|value| upload(gateway, &rights, value));
    let uploads: Vec<_> = uploads.buffered(gateway.store.options().concurrency).try_collect().await?;
    let references = uploads.iter().map(Uploaded::reference).collect::<Result<Vec<_>>>()?;
    let body = plan.apply(&body, &references);

    // The same codec again, or the other records might outgrow the topic's limit.
    let codec = batch.codec()?;
    let pack = move || {
        let body = if codec == Codec::None { body } else { codec.compress(&body.to_vec())?.into() };
        Ok(batch.rewrite(body, codec, batch.count(), batch.last_offset_delta()))
    };
    task::blocking(pack).await?.map(|batch| Outcome::Rewritten(batch, uploads))
}

async fn upload(gateway: &Arc<Shared>, rights: &Rights, value: Bytes) -> Result<Uploaded> {
    let topic = &rights.topic.name;
    let reservation = gateway.uploader.reserve(value.len()).await;
    let uploaded = gateway.uploader.upload(topic, value, Purpose::Send, reservation).await?;
    if let Some(note) = gateway.notes.due(topic, uploaded.day()) {
        let identity = TopicIdentity { cluster_id: rights.cluster_id.clone(), topic_id: rights.topic.id };
        let gateway = gateway.clone();
        // It has a task of its own, so that it is written even if this request is dropped.
        let written =
            tokio::spawn(async move { gateway.notes.write(note, &gateway.store, async { Ok(identity) }).await });
        written.await.map_err(task::interrupted)?;
    }
    Ok(uploaded)
}
