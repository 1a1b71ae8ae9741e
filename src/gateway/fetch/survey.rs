//! Finds the references in what the broker has returned for one partition.

use std::ops::Range;

use bytes::Bytes;

use crate::claim::{RecordHeaders, Resolver};
use crate::gateway::connection::Session;
use crate::gateway::records::{Aborted, Batch, Codec, batches, records};
use crate::wire::may_hold_reference;
use crate::wire::names::MAX_TOPIC_LEN;
use crate::{Error, ErrorKind, Reference, Result};

pub(crate) struct Survey {
    /// The first offset that the client wants.
    pub(crate) offset: i64,
    /// The batches, as the broker has sent them.
    pub(crate) source: Bytes,
    pub(crate) pieces: Vec<Piece>,
    /// The first offset that cannot be delivered, whatever the store does, and why.
    pub(crate) obstacle: Option<(i64, Obstacle)>,
    /// Whether the obstacle is that other partitions hold the memory to decompress a batch in.
    pub(super) is_crowded_out: bool,
}

pub(crate) enum Piece {
    /// Whole batches in the source, which pass byte for byte.
    AsIs(Range<usize>),
    Opened(Opened),
}

/// A batch that has a reference or a marker.
pub(crate) struct Opened {
    pub(crate) batch: Batch,
    pub(crate) body: Bytes,
    /// The references that the client is to get resolved, and where their records start in the body.
    pub(crate) references: Vec<(usize, Bytes)>,
}

#[derive(Debug, Clone)]
pub(crate) enum Obstacle {
    /// It is not ready, or does not fit. If the store has failed, this has its error.
    Pending(Option<Error>),
    /// There are too many references before it.
    Unsurveyed,
    /// Waiting would not help.
    Unreadable(Error),
}

/// Says whether a record's value, with or without the marker, is a reference that this client may have resolved.
pub(crate) type Classify<'a> = &'a (dyn Fn(Option<&[u8]>, bool) -> Result<bool, Obstacle> + Sync);

impl Survey {
    pub(crate) fn new(source: Bytes, offset: i64) -> Self {
        Self { offset, source, pieces: Vec::new(), obstacle: None, is_crowded_out: false }
    }

    pub(super) fn unopened(source: Bytes, offset: i64) -> Self {
        Self { pieces: vec![Piece::AsIs(0..source.len())], ..Self::new(source, offset) }
    }

    pub(super) fn withheld() -> Self {
        Self { obstacle: Some((0, Obstacle::Pending(None))), ..Self::new(Bytes::new(), 0) }
    }

    /// `holds_memory` is set once the response holds a decompressed batch. It then must not wait for more memory.
    pub(super) async fn of(
        session: &Session,
        topic: &str,
        source: Bytes,
        offset: i64,
        mut aborted: Aborted,
        holds_memory: &mut bool,
    ) -> Self {
        let memory = &session.gateway.memory;
        let classify = |value: Option<&[u8]>, is_marked| classify(session, topic, value, is_marked);
        let mut survey = Self::new(source.clone(), offset);
        let (mut end, mut next_offset) = (0, offset);
        for bytes in batches(source) {
            let range = end..end + bytes.len();
            end = range.end;
            let batch = match Batch::parse(bytes) {
                Ok(Some(batch)) => batch,
                Ok(None) => {
                    survey.pass(range);
                    continue;
                }
                Err(error) => return survey.stopped_at(next_offset, Obstacle::Unreadable(error)),
            };
            next_offset = batch.offset_at(batch.last_offset_delta()).saturating_add(1);
            // No application sees these, so their references are not downloaded.
            if aborted.includes(&batch) || batch.is_control() || batch.count() == 0 {
                survey.pass(range);
                continue;
            }
            let first_offset = batch.offset_at(0).max(offset);
            let body = match holds_memory {
                true => memory.try_unpack(&batch, &memory.resolving).await,
                false => memory.unpack(&batch, &memory.resolving).await.map(Some),
            };
            let is_compressed = batch.codec().is_ok_and(|codec| codec != Codec::None);
            match body.and_then(|body| body.map(|body| survey.search(range, batch, body, &classify)).transpose()) {
                Ok(Some(is_opened)) => *holds_memory |= is_opened && is_compressed,
                Ok(None) => {
                    return Self { is_crowded_out: true, ..survey.stopped_at(first_offset, Obstacle::Pending(None)) };
                }
                Err(error) => return survey.stopped_at(first_offset, Obstacle::Unreadable(error)),
            }
            if survey.obstacle.is_some() {
                break;
            }
        }
        survey
    }

    /// Adds a batch, which is at `range` in the source. Returns whether it has to be rewritten.
    pub(crate) fn search(
        &mut self,
        range: Range<usize>,
        batch: Batch,
        body: Bytes,
        classify: Classify<'_>,
    ) -> Result<bool> {
        if !may_hold_reference(&body) {
            self.pass(range);
            return Ok(false);
        }
        let mut references = Vec::new();
        let mut obstacle = None;
        let mut needs_rewrite = false;
        let mut room = None;
        for record in records(&body, 0) {
            let record = record?;
            let (offset, is_marked) = (batch.offset_at(record.offset_delta), record.headers.is_marked());
            // The client has these already. If one is a reference, it is dropped without a look.
            if offset < self.offset && is_marked {
                needs_rewrite = true;
                continue;
            }
            let is_reference = classify(record.value, is_marked);
            needs_rewrite |= is_marked || !matches!(is_reference, Ok(false));
            match is_reference {
                _ if offset < self.offset => {}
                Ok(false) => {}
                Ok(true) if references.len() < *room.get_or_insert_with(|| self.lookahead_left()) => {
                    references.push((record.range.start, body.slice_ref(record.value.unwrap_or_default())));
                }
                beyond => {
                    obstacle = Some((offset, beyond.err().unwrap_or(Obstacle::Unsurveyed)));
                    break;
                }
            }
        }
        if needs_rewrite {
            batch.require_intact()?;
            self.pieces.push(Piece::Opened(Opened { batch, body, references }));
            self.obstacle = obstacle;
        } else {
            self.pass(range);
        }
        Ok(needs_rewrite)
    }

    pub(super) fn is_untouched(&self) -> bool {
        self.obstacle.is_none() && self.opened().next().is_none()
    }

    pub(super) fn references(&self) -> impl Iterator<Item = Bytes> {
        self.opened().flat_map(|opened| &opened.references).map(|(_, reference)| reference.clone())
    }

    fn lookahead_left(&self) -> usize {
        Resolver::LOOKAHEAD - self.opened().map(|opened| opened.references.len()).sum::<usize>()
    }

    fn opened(&self) -> impl Iterator<Item = &Opened> {
        self.pieces.iter().filter_map(|piece| if let Piece::Opened(opened) = piece { Some(opened) } else { None })
    }

    fn pass(&mut self, range: Range<usize>) {
        match self.pieces.last_mut() {
            Some(Piece::AsIs(earlier)) => earlier.end = range.end,
            _ => self.pieces.push(Piece::AsIs(range)),
        }
    }

    fn stopped_at(self, offset: i64, obstacle: Obstacle) -> Self {
        Self { obstacle: Some((offset, obstacle)), ..self }
    }
}

fn classify(session: &Session, topic: &str, value: Option<&[u8]>, is_marked: bool) -> Result<bool, Obstacle> {
    match session.gateway.store.reference_in(value, is_marked).map_err(Obstacle::Unreadable)? {
        Some(reference) => require_readable(session, topic, &reference).map(|()| true),
        None => Ok(false),
    }
}

/// The gateway reads with its own credentials. Without this, a copied reference would open another topic's object.
fn require_readable(session: &Session, topic: &str, reference: &Reference) -> Result<(), Obstacle> {
    let folder = session.gateway.store.folder_of(reference).map_err(Obstacle::Unreadable)?;
    if folder == topic || session.gateway.options.shares(&folder) {
        return Ok(());
    }
    match if folder.len() <= MAX_TOPIC_LEN { session.access.may_read(&folder) } else { Some(false) } {
        Some(true) => Ok(()),
        None => Err(Obstacle::Pending(None)),
        Some(false) => {
            let why = format!("its object is in {folder:?}, and the client may not read a topic of that name");
            Err(Obstacle::Unreadable(Error::new(ErrorKind::Denied, why + ": grant that, or see --shared-folders")))
        }
    }
}
