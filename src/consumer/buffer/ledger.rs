//! Which of a partition's records are done, and so which offset may be stored.

use std::collections::BTreeMap;

/// The offsets that one record accounts for: its own, and any gap that compaction or a transaction left before it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Span {
    start: i64,
    pub(crate) end: i64,
}

/// It keeps the done stretches rather than the open records, so it stays small if nothing is ever marked done.
#[derive(Debug, Default)]
pub(super) struct Ledger {
    /// One past the last record handed over.
    position: Option<i64>,
    /// The end of the unbroken run of done records.
    done: i64,
    /// Done stretches beyond that run, from start to end. No two touch.
    islands: BTreeMap<i64, i64>,
    /// The end of the furthest record that the application has committed by name.
    pub(super) committed: i64,
}

impl Ledger {
    pub(super) fn position(&self) -> Option<i64> {
        self.position
    }

    pub(super) fn done(&self) -> i64 {
        self.done
    }

    pub(super) fn hand_over(&mut self, offset: i64) -> Span {
        let start = self.position.replace(offset + 1).unwrap_or_else(|| {
            self.done = offset;
            offset
        });
        Span { start, end: offset + 1 }
    }

    /// The offset to store, if it has moved.
    pub(super) fn finish(&mut self, Span { start, end }: Span) -> Option<i64> {
        if start <= self.done {
            return self.finish_through(end);
        }
        let before = self.islands.range(..=start).next_back().map(|(start, end)| (*start, *end));
        let (start, island_end) = before.filter(|(_, island_end)| *island_end >= start).unwrap_or((start, start));
        if island_end < end {
            let end = self.islands.remove(&end).unwrap_or(end);
            self.islands.insert(start, end);
        }
        None
    }

    /// Marks all before `end` done, as far as it has been handed over. The offset to store, if it has moved.
    pub(super) fn finish_through(&mut self, end: i64) -> Option<i64> {
        self.done = Some(end.min(self.position?)).filter(|end| *end > self.done)?;
        while let Some(island) = self.islands.first_entry().filter(|island| *island.key() <= self.done) {
            self.done = self.done.max(island.remove());
        }
        Some(self.done)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::sample::Index;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn the_stored_offset_is_the_end_of_the_unbroken_run(
            gaps in prop::collection::vec(1..4i64, 1..30),
            acks in prop::collection::vec((any::<Index>(), prop::bool::weighted(0.05)), 0..80),
        ) {
            let offsets: Vec<i64> = gaps.iter().scan(100, |offset, gap| { *offset += gap; Some(*offset) }).collect();
            let mut ledger = Ledger::default();
            let spans: Vec<_> = offsets.iter().map(|offset| ledger.hand_over(*offset)).collect();

            let (mut done, mut stored) = (vec![false; spans.len()], None);
            for (index, with_all_before) in acks {
                let index = index.index(spans.len());
                done[if with_all_before { 0 } else { index }..=index].fill(true);
                let moved = if with_all_before { ledger.finish_through(spans[index].end) } else { ledger.finish(spans[index]) };
                prop_assert!(moved.is_none() || moved > stored);
                stored = moved.or(stored);

                let run = done.iter().take_while(|done| **done).count();
                prop_assert_eq!(stored, run.checked_sub(1).map(|last| offsets[last] + 1));
                prop_assert_eq!(ledger.islands.len(), done.windows(2).filter(|pair| !pair[0] && pair[1]).count());
            }
        }
    }
}
