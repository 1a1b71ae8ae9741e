//! How far one partition has been read. No I/O.

use std::ops::Range;

use super::log::Span;

#[derive(Debug, Clone, Default)]
pub(super) struct Cursor {
    /// Every record below this offset has been read, or is gone.
    pub(super) next: i64,
    /// The end offset to reach.
    pub(super) end: i64,
    /// The offset at which the partition last reported EOF.
    eof_at: Option<i64>,
    /// The epoch of the leader from which the records were read.
    leader_epoch: Option<i32>,
}

/// The log was truncated, so new records may be at offsets that count as read.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct Truncated;

impl Cursor {
    pub(super) fn over(offsets: &Range<i64>) -> Self {
        Self { next: offsets.start, end: offsets.end, ..Self::default() }
    }

    pub(super) fn is_complete(&self) -> bool {
        self.next >= self.end
    }

    pub(super) fn raise_end(&mut self, end: i64) {
        self.end = end.max(self.end);
        self.eof_at = None;
    }

    /// Goes back to the start of the log if it has another leader, and returns whether it did.
    ///
    /// A new leader may lack the last records, and have taken new ones at their offsets. Only its epoch shows that once
    /// the log has grown back.
    pub(super) fn rewind_for_new_leader(&mut self, log: &Span) -> bool {
        let is_new = self.leader_epoch.is_some_and(|epoch| epoch != log.leader_epoch);
        if is_new {
            *self = Self::over(&log.offsets);
        }
        self.leader_epoch = Some(log.leader_epoch);
        is_new
    }

    /// Updates the cursor from the log's start and end offsets. Returns whether the start offset had passed it.
    pub(super) fn follow(&mut self, log: &Range<i64>) -> Result<bool, Truncated> {
        if log.end < self.next.max(self.end) {
            return Err(Truncated);
        }
        let overtaken = log.start > self.next;
        self.next = self.next.max(log.start);
        Ok(overtaken)
    }

    /// Advances past a record, and returns the offsets before it that had no record.
    pub(super) fn read(&mut self, offset: i64) -> Range<i64> {
        std::mem::replace(&mut self.next, offset + 1)..offset
    }

    /// Handles a partition EOF at `next`. Returns the offsets that are now known to hold no record.
    ///
    /// The last offsets may hold transaction markers, or records that compaction removed. But a new leader can also
    /// report EOF too early. So EOF is trusted only the second time, after [`follow`](Self::follow) has confirmed the
    /// end offset.
    pub(super) fn reach_eof(&mut self) -> Range<i64> {
        let from = self.next;
        if self.eof_at.replace(from) == Some(from) {
            self.next = from.max(self.end);
        }
        from..self.next
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn cursor(next: i64, end: i64) -> Cursor {
        Cursor::over(&(next..end))
    }

    #[test]
    fn a_gap_before_the_end_is_believed_only_when_seen_twice() {
        let mut cursor = cursor(5, 10);
        cursor.reach_eof();
        cursor.next = 8;
        cursor.reach_eof();
        assert!(!cursor.is_complete());
        assert_eq!(cursor.reach_eof(), 8..10);
        assert!(cursor.is_complete());
    }

    #[test]
    fn a_cursor_follows_the_start_of_the_log_and_never_a_lower_end() {
        let mut cursor = cursor(5, 10);
        assert_eq!((cursor.follow(&(5..10)), cursor.next), (Ok(false), 5));
        assert_eq!((cursor.follow(&(7..12)), cursor.next), (Ok(true), 7));
        cursor.raise_end(9);
        assert_eq!(cursor.follow(&(7..9)), Err(Truncated));
    }
}
