//! A Fetch request. Each partition's answer is the longest prefix of the broker's that is resolved and fits.
//!
//! The client asks again from where that prefix ends, while the downloads go on. So the gateway never holds a position
//! for anyone, and a record that is not delivered now is not lost.

mod assemble;
mod blocked;
mod survey;
mod turns;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use tokio::time::{Instant, sleep_until};

pub(super) use assemble::{Prefix, Room};
pub(super) use blocked::Blocked;
pub(super) use survey::{Obstacle, Survey};
pub(super) use turns::Turns;

use super::connection::{Action, Expected, Session};
use super::protocol::fetch::{FetchRequest, FetchResponse, Fetched, Replacement};
use super::protocol::{Rope, code};
use super::records::Aborted;
use crate::claim::Resolution;
use crate::telemetry::{self, Carried, Direction};
use crate::{ErrorKind, Result};

/// The most that a response holds, unless one record is larger. A few slow clients so cannot take all the memory.
const MAX_BYTES: usize = 16 << 20;
/// How long a response without records is held back. The broker would answer the next request at once, so the client
/// would spin. New records in its other partitions wait this long.
const HOLD: Duration = Duration::from_millis(250);
/// A partition that has waited this long is reported, even if nothing has failed.
const SLOW_AFTER: Duration = Duration::from_secs(10);

/// A partition for which the broker has returned records.
struct Offered<'a> {
    /// Its place in the response.
    index: usize,
    fetched: &'a Fetched,
    topic: Arc<str>,
    survey: Survey,
}

pub(super) async fn prepare(session: Arc<Session>, request: FetchRequest, frame: Bytes) -> Action {
    if let Some(answer) = request.session_not_found() {
        return Action::Answer(answer);
    }
    if let Err(error) = session.access.prepare_fetch(request.topics()).await {
        return Action::Fail(None, error);
    }
    let rewritten = session.turns.with_rank(|rank| request.rewrite(&frame, MAX_BYTES, rank));
    Action::Forward(rewritten, Some(Expected::Fetch(Box::new(request), frame)))
}

/// Rewrites the broker's response.
pub(super) async fn resolve(session: &Session, request: &FetchRequest, frame: Bytes) -> Result<Rope> {
    let response = FetchResponse::parse(request.header, &frame, &|broker| session.gateway.advertise(broker))?;
    let offered = survey_all(session, request, &response, &frame).await;
    let mut replacements = Vec::from_iter(response.partitions.iter().map(|_| None));
    let mut is_cut = false;
    if offered.iter().any(|partition| !partition.survey.is_untouched()) {
        let prefixes = ready_prefixes(session, &offered, request.max_bytes.min(MAX_BYTES)).await;
        for (partition, prefix) in offered.iter().zip(prefixes) {
            is_cut |= prefix.obstacle.is_some();
            replacements[partition.index] = Some(conclude(session, partition, prefix));
        }
    }
    session.turns.note_response(response.partitions.iter().filter(|it| has_records(it)).map(|it| &it.key), is_cut);
    drop(offered);
    Ok(response.rewrite(&frame, replacements))
}

/// Returns the partitions that have records, the least recently served first.
async fn survey_all<'a>(
    session: &Session,
    request: &FetchRequest,
    response: &'a FetchResponse,
    frame: &Bytes,
) -> Vec<Offered<'a>> {
    let mut partitions = Vec::from_iter(response.partitions.iter().enumerate().filter(|(_, it)| has_records(it)));
    if partitions.is_empty() {
        return Vec::new();
    }
    partitions.sort_by_cached_key(|(_, fetched)| session.turns.place_in_line(&fetched.key));
    let offsets = HashMap::<_, _>::from_iter(request.offsets());
    let mut offered = Vec::new();
    let mut holds_memory = false;
    for (index, fetched) in partitions {
        let records = frame.slice(fetched.records.value.clone());
        let topic = session.access.name_of(&fetched.key.0);
        let survey = match (&topic, offsets.get(&fetched.key)) {
            (Some(topic), Some(offset)) if session.resolves(topic) => {
                let aborted =
                    Aborted::new(if request.is_read_committed { fetched.aborted.clone() } else { Vec::new() });
                Survey::of(session, topic, records, *offset, aborted, &mut holds_memory).await
            }
            (Some(_), Some(offset)) => Survey::unopened(records, *offset),
            // The topic is newer than the answer to our question. The next fetch asks again.
            _ => Survey::withheld(),
        };
        session.turns.note_crowded_out(&fetched.key, survey.is_crowded_out);
        offered.push(Offered { index, fetched, topic: topic.unwrap_or_default(), survey });
    }
    offered
}

/// Starts the downloads, and returns what is ready. If that is nothing, it waits a little.
async fn ready_prefixes(session: &Session, offered: &[Offered<'_>], max_bytes: usize) -> Vec<Prefix> {
    let resolver = &session.gateway.resolver;
    // Reading ahead behind an unreadable record would only take memory from other partitions.
    let queue = |Offered { fetched, survey, .. }: &Offered<'_>| {
        let wanted = if session.turns.has_failed_from(&fetched.key, survey.offset) { 1 } else { usize::MAX };
        survey.references().take(wanted).collect()
    };
    let queues = Vec::from_iter(offered.iter().map(queue));
    let assemble = || {
        let mut room = Room::new(max_bytes);
        let take = |reference: &[u8], room| -> Resolution { resolver.take(reference, room) };
        Vec::from_iter(offered.iter().map(|partition| Prefix::of(&partition.survey, &mut room, take)))
    };
    // kafkajs does not move past erased records until a later record comes with them.
    let advances = |(partition, prefix): (&Offered<'_>, &Prefix)| {
        prefix.has_records
            || !(prefix.batches.is_empty()
                || session.turns.was_served_from(&partition.fetched.key, partition.survey.offset))
    };
    let is_idle = |prefixes: &[Prefix]| !offered.iter().zip(prefixes).any(advances) && !session.access.has_questions();

    let hold_until = Instant::now() + HOLD;
    resolver.prepare(&queues, Duration::ZERO).await;
    let mut prefixes = assemble();
    // The resolver tells of a failure only once.
    if is_idle(&prefixes) && !prefixes.iter().any(|it| matches!(it.obstacle, Some((_, Obstacle::Unreadable(_))))) {
        resolver.prepare(&queues, HOLD).await;
        prefixes = assemble();
    }
    if is_idle(&prefixes) {
        sleep_until(hold_until).await;
    }
    prefixes
}

/// An obstacle is reported only when it is first in line, so that the client has all that precedes it.
fn conclude(session: &Session, partition: &Offered<'_>, prefix: Prefix) -> Replacement {
    let Offered { fetched: Fetched { key, .. }, topic, survey, .. } = partition;
    if !prefix.batches.is_empty() {
        session.turns.note_served(key, survey.offset);
        for size in prefix.payload_sizes {
            telemetry::record(Direction::Consume, Carried::Offloaded, size);
        }
        for offset in prefix.erased {
            tracing::info!(?topic, partition = key.1, offset, "an erased record is passed over");
            telemetry::erased_record();
        }
        return Replacement::Records(prefix.batches);
    }
    let withheld = Replacement::Records(Rope::default());
    let Some((offset, obstacle)) = prefix.obstacle else { return withheld };
    let failed_at = matches!(obstacle, Obstacle::Unreadable(_)).then_some(offset);
    let (earlier, blocked) = (session.turns.note_stuck(key, survey.offset, failed_at), &session.gateway.blocked);
    match obstacle {
        // The record may have expired since the broker read it, and its object with it. The next fetch will show.
        Obstacle::Unreadable(error) if error.kind() == ErrorKind::Missing && earlier.failed_at != failed_at => {}
        Obstacle::Unreadable(error) => {
            telemetry::error(Direction::Consume, error.kind());
            blocked.note_unreadable(topic, key.1, offset, &error);
            // Of the codes that no client skips for, this one reaches the application in the most clients.
            return Replacement::Error(code::RESOURCE_NOT_FOUND);
        }
        Obstacle::Pending(Some(error)) => blocked.note_delayed(topic, key.1, offset, &error),
        // An unreadable record is tried again and again, and has been named already.
        _ if earlier.failed_at.is_none() && earlier.since.elapsed() > SLOW_AFTER => {
            blocked.note_delayed(topic, key.1, offset, &"its download is slow, or memory is short");
        }
        Obstacle::Pending(None) | Obstacle::Unsurveyed => {}
    }
    withheld
}

fn has_records(fetched: &Fetched) -> bool {
    !fetched.records.value.is_empty()
}
