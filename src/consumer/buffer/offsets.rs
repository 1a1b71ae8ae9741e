//! Tracks which of a partition's records are done, and so which offset may be stored. It does no I/O.

use std::collections::BTreeMap;

use crate::kafka::offsets::{NO_LEADER_EPOCH, OffsetAndEpoch};

/// The offsets that a record, or a run of records, accounts for: its own, and any gap that compaction or a transaction
/// left before it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Span {
    start: i64,
    end: Boundary,
}

/// A point between two records that were handed over.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
struct Boundary {
    /// The offset, shifted so that it never decreases, even when the log is truncated.
    index: i64,
    position: OffsetAndEpoch,
}

/// One partition's progress. It records the ranges that are done rather than each pending record, so it stays small if
/// nothing is ever marked done.
#[derive(Debug, Default)]
pub(crate) struct Offsets {
    /// The end of the last record handed over.
    handed_over: Option<Boundary>,
    /// The point up to which every record is done. Until one is, this is the start of the first record.
    done: Option<Boundary>,
    /// Ranges of done records beyond `done`, keyed by their start. No two are adjacent.
    done_ranges: BTreeMap<i64, Boundary>,
    /// The end of the furthest record that the application has given to `commit_message`.
    committed: Option<Boundary>,
    /// One entry for each truncation of the log: the index at that moment, and the start of the first new record.
    truncations: Vec<Boundary>,
}

impl Span {
    pub(crate) fn offset(&self) -> i64 {
        self.end.position.offset - 1
    }

    /// Returns the span of both, if `next` begins where this one ends.
    pub(crate) fn join(self, next: Self) -> Option<Self> {
        (self.end.index == next.start).then_some(Self { end: next.end, ..self })
    }
}

impl Offsets {
    /// Returns the position after the last record handed over.
    pub(crate) fn position(&self) -> Option<OffsetAndEpoch> {
        Some(self.handed_over?.position)
    }

    /// Returns the position at which a new owner of the partition would have to start.
    pub(crate) fn done(&self) -> Option<OffsetAndEpoch> {
        self.done.map(|done| self.within_log(done))
    }

    /// Returns whether a record has been handed over and is not done.
    pub(crate) fn has_open_records(&self) -> bool {
        self.done != self.handed_over
    }

    /// Returns whether a record is done while an earlier one is not.
    pub(crate) fn has_out_of_order_acks(&self) -> bool {
        !self.done_ranges.is_empty()
    }

    #[inline]
    pub(crate) fn hand_over(&mut self, offset: i64, leader_epoch: i32) -> Span {
        let position = OffsetAndEpoch { offset, leader_epoch };
        let before = self.handed_over.unwrap_or_else(|| *self.done.insert(Boundary { index: offset, position }));
        if offset < before.position.offset {
            self.truncations.push(Boundary { index: before.index, position });
        }
        let index = before.index + (offset - before.position.offset).max(0) + 1;
        let end =
            *self.handed_over.insert(Boundary { index, position: OffsetAndEpoch { offset: offset + 1, leader_epoch } });
        Span { start: before.index, end }
    }

    /// Marks a span's records done. Returns the position to store, if that has moved.
    pub(crate) fn finish(&mut self, Span { start, end }: Span) -> Option<OffsetAndEpoch> {
        if start <= self.done?.index {
            return self.advance(end);
        }
        let before = self.done_ranges.range(..=start).next_back().map(|(start, end)| (*start, end.index));
        let (start, range_end) = before.filter(|(_, range_end)| *range_end >= start).unwrap_or((start, start));
        if range_end < end.index {
            let end = self.done_ranges.remove(&end.index).unwrap_or(end);
            self.done_ranges.insert(start, end);
        }
        None
    }

    /// Marks this record and all before it done.
    pub(crate) fn finish_through(&mut self, span: Span) {
        self.advance(span.end);
    }

    /// Marks the records below `offset` done, but only those that have been handed over.
    pub(crate) fn finish_below(&mut self, offset: i64) {
        let Some(last) = self.handed_over else { return };
        self.advance(match last.position.offset.saturating_sub(offset) {
            ..=0 => last,
            back => Boundary {
                index: last.index.saturating_sub(back),
                position: OffsetAndEpoch { offset, leader_epoch: NO_LEADER_EPOCH },
            },
        });
    }

    /// Returns the position to commit for this record: its end, unless a later record has been committed.
    pub(crate) fn commit_through(&mut self, span: Span) -> OffsetAndEpoch {
        let furthest = self.committed.filter(|committed| committed.index > span.end.index).unwrap_or(span.end);
        self.committed = Some(furthest);
        self.within_log(furthest)
    }

    fn advance(&mut self, mut end: Boundary) -> Option<OffsetAndEpoch> {
        if end.index <= self.done?.index {
            return None;
        }
        while let Some(range) = self.done_ranges.first_entry().filter(|range| *range.key() <= end.index) {
            let range_end = range.remove();
            if range_end.index > end.index {
                end = range_end;
            }
        }
        self.done = Some(end);
        self.done()
    }

    /// Limits a position to the lowest later truncation point. The offset of a truncated record now belongs to a newer
    /// record, which is not done.
    fn within_log(&self, boundary: Boundary) -> OffsetAndEpoch {
        let later = self.truncations.iter().filter(|it| boundary.index <= it.index).map(|it| it.position);
        later.fold(boundary.position, |lowest, point| if point.offset < lowest.offset { point } else { lowest })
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
        assert_eq!(offsets.finish(new), Some(OffsetAndEpoch { offset: 11, leader_epoch: 1 }));
    }

    #[test]
    fn a_second_truncation_does_not_hide_the_first() {
        let mut offsets = Offsets::default();
        let [lost, ..] = [(19, 0), (5, 1), (30, 1), (25, 2)].map(|(offset, epoch)| offsets.hand_over(offset, epoch));
        assert_eq!(offsets.finish(lost).unwrap().offset, 5);
    }

    #[test]
    fn records_across_a_gap_know_their_offsets_and_count_back_from_the_last() {
        let mut offsets = Offsets::default();
        let spans = [10, 11, 20].map(|offset| offsets.hand_over(offset, 0));
        assert_eq!(spans.map(|span| span.offset()), [10, 11, 20]);
        offsets.finish_below(11);
        assert_eq!(offsets.finish(spans[1]).unwrap().offset, 12);
        assert_eq!(offsets.finish(spans[1]), None, "it was done already");
        assert_eq!(offsets.finish(spans[2]).unwrap().offset, 21);
    }

    #[test]
    fn a_record_that_ends_where_the_log_was_cut_keeps_its_own_leader_epoch() {
        let mut offsets = Offsets::default();
        let [kept, ..] = [(9, 0), (10, 0), (10, 1)].map(|(offset, epoch)| offsets.hand_over(offset, epoch));
        assert_eq!(offsets.finish(kept), Some(OffsetAndEpoch { offset: 10, leader_epoch: 0 }));
    }

    #[test]
    fn a_run_is_finished_as_one_and_never_covers_a_record_between_its_ends() {
        let mut offsets = Offsets::default();
        let [first, second, third, fourth] = [10, 11, 20, 21].map(|offset| offsets.hand_over(offset, 0));
        assert_eq!((first.join(third), second.join(first)), (None, None));
        assert_eq!(offsets.finish(second.join(third).unwrap()), None);
        assert_eq!(offsets.finish(first).unwrap().offset, 21);
        assert_eq!(offsets.finish(fourth).unwrap().offset, 22);
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn the_stored_offset_is_the_end_of_the_unbroken_run_with_its_leader_epoch(
            gaps in prop::collection::vec(1..4i64, 1..30),
            acks in prop::collection::vec((any::<Index>(), prop::bool::weighted(0.05)), 0..80),
        ) {
            let records: Vec<i64> = gaps.iter().scan(100, |offset, gap| { *offset += gap; Some(*offset) }).collect();
            let mut offsets = Offsets::default();
            let epoch = |offset: i64| offset as i32 / 10;
            let spans: Vec<_> = records.iter().map(|offset| offsets.hand_over(*offset, epoch(*offset))).collect();

            let mut done = vec![false; spans.len()];
            let mut stored = None;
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
                prop_assert_eq!(stored, last.map(|last| OffsetAndEpoch { offset: last + 1, leader_epoch: epoch(last) }));
                prop_assert_eq!(offsets.done_ranges.len(), done.windows(2).filter(|pair| !pair[0] && pair[1]).count());
                prop_assert_eq!(offsets.has_open_records(), done.contains(&false));
            }
        }
    }
}
