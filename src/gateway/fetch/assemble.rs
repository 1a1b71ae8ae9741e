//! Puts together what a client gets for one partition. It does no I/O.

use bytes::Bytes;

use super::survey::{Obstacle, Opened, Piece, Survey};
use crate::ErrorKind;
use crate::claim::{RecordHeaders, Resolution};
use crate::gateway::protocol::{Rope, Splice};
use crate::gateway::records::{Codec, HEADER_LEN, records};

/// The bytes that a response may still take. Its first record fits, however large it is.
pub(crate) struct Room {
    left: usize,
    is_empty: bool,
}

/// The batches that can be delivered now. They end just before the obstacle, if there is one.
#[derive(Default)]
pub(crate) struct Prefix {
    pub(crate) batches: Rope,
    /// It is false if the batches only pass over erased records.
    pub(crate) has_records: bool,
    pub(crate) obstacle: Option<(i64, Obstacle)>,
    pub(crate) payload_sizes: Vec<u64>,
    pub(crate) erased: Vec<i64>,
}

impl Room {
    pub(crate) fn new(bytes: usize) -> Self {
        Self { left: bytes, is_empty: true }
    }

    fn for_next(&self) -> usize {
        if self.is_empty { usize::MAX } else { self.left }
    }

    fn take(&mut self, bytes: usize) -> bool {
        let fits = bytes <= self.for_next();
        if fits {
            *self = Self { left: self.left.saturating_sub(bytes), is_empty: false };
        }
        fits
    }
}

impl Prefix {
    /// `take` returns a reference's payload if that is ready and has at most so many bytes.
    pub(crate) fn of(survey: &Survey, room: &mut Room, take: impl Fn(&[u8], usize) -> Resolution) -> Self {
        let mut prefix = Self::default();
        for piece in &survey.pieces {
            match piece {
                Piece::AsIs(range) if room.take(range.len()) => {
                    prefix.batches.push(survey.source.slice(range.clone()));
                    prefix.has_records = true;
                }
                Piece::AsIs(_) => prefix.obstacle = Some((survey.offset, Obstacle::Pending(None))),
                Piece::Opened(opened) => prefix.add(survey, opened, room, &take),
            }
            if prefix.obstacle.is_some() {
                break;
            }
        }
        let obstacle = prefix.obstacle.take().or_else(|| survey.obstacle.clone());
        // Empty batches wait for the record behind them. Alone, they stall kafkajs, and librdkafka doubts its limits.
        if !prefix.has_records && matches!(obstacle, Some((_, Obstacle::Pending(_)))) {
            return Self { obstacle, ..Self::default() };
        }
        Self { obstacle, ..prefix }
    }

    fn add(&mut self, survey: &Survey, opened: &Opened, room: &mut Room, take: impl Fn(&[u8], usize) -> Resolution) {
        let Opened { batch, body, references } = opened;
        let mut references = references.iter().peekable();
        let mut kept = Splice::new(body);
        let (mut count, erased_before) = (0, self.erased.len());
        let (mut end, mut last_offset_delta) = (body.len(), batch.last_offset_delta());
        // The survey has parsed each record up to its obstacle.
        for mut record in records(body, 0).map_while(Result::ok) {
            let (offset, range) = (batch.offset_at(record.offset_delta), record.range.clone());
            if offset < survey.offset {
                kept.replace(range, Rope::default());
                continue;
            }
            let framing = range.len() + if count == 0 { HEADER_LEN } else { 0 };
            let reference = references.next_if(|(start, _)| *start == range.start);
            let payload = match (&survey.obstacle, reference) {
                (Some((at, obstacle)), _) if offset >= *at => Err(obstacle.clone()),
                (_, Some((_, reference))) => match take(reference, room.for_next().saturating_sub(framing)) {
                    Resolution::Ready(payload) => Ok(Some(payload)),
                    Resolution::Pending(error) => Err(Obstacle::Pending(error)),
                    Resolution::Failed(error) if error.kind() == ErrorKind::Erased => {
                        // The batch keeps its range of offsets, as after compaction.
                        kept.replace(range, Rope::default());
                        self.erased.push(offset);
                        continue;
                    }
                    Resolution::Failed(error) => Err(Obstacle::Unreadable(error)),
                },
                (_, None) => Ok(None),
            };
            let payload = match payload {
                Ok(payload) if room.take(framing + payload.as_ref().map_or(0, Bytes::len)) => payload,
                withheld => {
                    self.obstacle = Some((offset, withheld.err().unwrap_or(Obstacle::Pending(None))));
                    // Clients go on from the batch's last offset, so the original one would make them skip.
                    (end, last_offset_delta) = (range.start, record.offset_delta.saturating_sub(1));
                    break;
                }
            };
            self.payload_sizes.extend(payload.as_ref().map(|payload| payload.len() as u64));
            if payload.is_some() || record.headers.is_marked() {
                // Without a payload, it is a tombstone with a stale marker.
                record.headers.unmark();
                kept.replace(range, record.rewrite(payload));
            }
            count += 1;
        }
        if count > 0 || self.erased.len() > erased_before || self.obstacle.is_none() {
            self.batches.push(batch.rewrite(kept.finish_at(end), Codec::None, count, last_offset_delta));
            self.has_records |= count > 0;
        }
    }
}
