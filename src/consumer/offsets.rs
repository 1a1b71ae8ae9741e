//! Which of a partition's records are done, and so which offset may be stored. No I/O.

use std::collections::BTreeMap;

use crate::kafka::offsets::{NO_LEADER_EPOCH, Position};

/// The offsets that one record accounts for: its own, and any gap that compaction or a transaction left before it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Span {
    start: i64,
    end: Mark,
}

/// A point between two records that were handed over.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
struct Mark {
    /// The offset, shifted so that it never goes back, even when the log does.
    index: i64,
    position: Position,
}

/// It keeps the done stretches rather than the open records, so it stays small if nothing is ever marked done.
#[derive(Debug, Default)]
pub(super) struct Offsets {
    /// The end of the last record handed over.
    handed_over: Option<Mark>,
    /// The end of the unbroken run of done records. Before any is, the start of the first record.
    done: Option<Mark>,
    /// Done stretches beyond that run, by their start. No two touch.
    islands: BTreeMap<i64, Mark>,
    /// The end of the furthest record that the application has committed by name.
    committed: Option<Mark>,
    /// Each time that the log went back: the index at that moment, and the start of the first new record.
    cuts: Vec<Mark>,
}

impl Span {
    pub(super) fn offset(&self) -> i64 {
        self.end.position.offset - 1
    }
}

impl Offsets {
    /// One past the last record handed over.
    pub(super) fn position(&self) -> Option<Position> {
        Some(self.handed_over?.position)
    }

    /// Where a new owner of the partition would have to start.
    pub(super) fn done(&self) -> Option<Position> {
        self.done.map(|done| self.within_log(done))
    }

    /// Whether a record has been handed over and is not done.
    pub(super) fn has_open_records(&self) -> bool {
        self.done != self.handed_over
    }

    /// Whether a record is done that has to wait for an earlier one.
    pub(super) fn has_islands(&self) -> bool {
        !self.islands.is_empty()
    }

    pub(super) fn hand_over(&mut self, offset: i64, leader_epoch: i32) -> Span {
        let position = Position { offset, leader_epoch };
        let before = self.handed_over.unwrap_or_else(|| *self.done.insert(Mark { index: offset, position }));
        if offset < before.position.offset {
            self.cuts.push(Mark { index: before.index, position });
        }
        let index = before.index + (offset - before.position.offset).max(0) + 1;
        let end = *self.handed_over.insert(Mark { index, position: Position { offset: offset + 1, leader_epoch } });
        Span { start: before.index, end }
    }

    /// Marks one record done. The position to store, if it has moved.
    pub(super) fn finish(&mut self, Span { start, end }: Span) -> Option<Position> {
        if start <= self.done?.index {
            return self.advance(end);
        }
        let before = self.islands.range(..=start).next_back().map(|(start, end)| (*start, end.index));
        let (start, island_end) = before.filter(|(_, island_end)| *island_end >= start).unwrap_or((start, start));
        if island_end < end.index {
            let end = self.islands.remove(&end.index).unwrap_or(end);
            self.islands.insert(start, end);
        }
        None
    }

    /// Marks this record and all before it done.
    pub(super) fn finish_through(&mut self, span: Span) {
        self.advance(span.end);
    }

    /// Marks the records below `offset` done, as far as they have been handed over.
    pub(super) fn finish_below(&mut self, offset: i64) {
        let Some(last) = self.handed_over else { return };
        self.advance(match last.position.offset.saturating_sub(offset) {
            ..=0 => last,
            back => Mark {
                index: last.index.saturating_sub(back),
                position: Position { offset, leader_epoch: NO_LEADER_EPOCH },
            },
        });
    }

    /// The position to commit for this record: its end, unless a later one has been committed.
    pub(super) fn commit_through(&mut self, span: Span) -> Position {
        let furthest = self.committed.filter(|committed| committed.index > span.end.index).unwrap_or(span.end);
        self.committed = Some(furthest);
        self.within_log(furthest)
    }

    fn advance(&mut self, mut end: Mark) -> Option<Position> {
        if end.index <= self.done?.index {
            return None;
        }
        while let Some(island) = self.islands.first_entry().filter(|island| *island.key() <= end.index) {
            let island_end = island.remove();
            if island_end.index > end.index {
                end = island_end;
            }
        }
        self.done = Some(end);
        self.done()
    }

    /// The offset of a record that the log has lost is now that of a newer record, which is not done.
    fn within_log(&self, mark: Mark) -> Position {
        let later_cuts = self.cuts.iter().filter(|cut| mark.index <= cut.index).map(|cut| cut.position);
        later_cuts.fold(mark.position, |lowest, cut| if cut.offset < lowest.offset { cut } else { lowest })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::sample::Index;

    use super::*;

    #[test]
    fn after_a_truncation_neither_a_lost_record_nor_a_new_one_is_taken_for_the_other() {
        let mut offsets = Offsets::default();
        let [kept, lost, new] = [(9, 0), (10, 0), (10, 1)].map(|(offset, epoch)| offsets.hand_over(offset, epoch));
        assert_eq!(offsets.finish(lost), None);
        assert_eq!(offsets.finish(kept).unwrap().offset, 10);
        assert_eq!(offsets.finish(new), Some(Position { offset: 11, leader_epoch: 1 }));
    }

    #[test]
    fn a_second_truncation_does_not_hide_the_first() {
        let mut offsets = Offsets::default();
        let [lost, ..] = [(19, 0), (5, 1), (30, 1), (25, 2)].map(|(offset, epoch)| offsets.hand_over(offset, epoch));
        assert_eq!(offsets.finish(lost).unwrap().offset, 5);
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn the_stored_offset_is_the_end_of_the_unbroken_run_with_its_leader_epoch(
            gaps in prop::collection::vec(1..4i64, 1..30),
            acks in prop::collection::vec((any::<Index>(), prop::bool::weighted(0.05)), 0..80),
        ) {
            let records: Vec<i64> = gaps.iter().scan(100, |offset, gap| { *offset += gap; Some(*offset) }).collect();
            let (mut offsets, epoch) = (Offsets::default(), |offset: i64| offset as i32 / 10);
            let spans: Vec<_> = records.iter().map(|offset| offsets.hand_over(*offset, epoch(*offset))).collect();

            let (mut done, mut stored) = (vec![false; spans.len()], None);
            for (index, with_all_before) in acks {
                let index = index.index(spans.len());
                done[if with_all_before { 0 } else { index }..=index].fill(true);
                if with_all_before {
                    offsets.finish_through(spans[index]);
                    stored = offsets.done();
                } else {
                    stored = offsets.finish(spans[index]).or(stored);
                }

                let last = done.iter().take_while(|done| **done).count().checked_sub(1).map(|last| records[last]);
                prop_assert_eq!(stored, last.map(|last| Position { offset: last + 1, leader_epoch: epoch(last) }));
                prop_assert_eq!(offsets.islands.len(), done.windows(2).filter(|pair| !pair[0] && pair[1]).count());
                prop_assert_eq!(offsets.has_open_records(), done.contains(&false));
            }
        }
    }
}
