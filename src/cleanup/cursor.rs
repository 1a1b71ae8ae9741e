//! How far one partition has been read. No I/O.

use std::ops::Range;

#[derive(Debug, Clone, Default)]
pub(super) struct Cursor {
    /// Every record below this offset has been read, or is gone.
    pub(super) next: i64,
    /// The end offset to reach.
    pub(super) end: i64,
    /// Where the broker last had nothing more to give.
    ran_dry_at: Option<i64>,
}

/// The log has lost its end, so new records may sit at offsets that count as read.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct Truncated;

impl Cursor {
    pub(super) fn is_complete(&self) -> bool {
        self.next >= self.end
    }

    pub(super) fn aim_at(&mut self, end: i64) {
        (self.end, self.ran_dry_at) = (end.max(self.end), None);
    }

    /// Takes in the offsets that the log spans now, and tells whether its start has overtaken the cursor.
    pub(super) fn follow(&mut self, log: &Range<i64>) -> Result<bool, Truncated> {
        if log.end < self.next.max(self.end) {
            return Err(Truncated);
        }
        let overtaken = log.start > self.next;
        self.next = self.next.max(log.start);
        Ok(overtaken)
    }

    /// Takes in the next record, and gives the offsets before it that held none.
    pub(super) fn read(&mut self, offset: i64) -> Range<i64> {
        std::mem::replace(&mut self.next, offset + 1)..offset
    }

    /// The broker has nothing past `next`. Gives the offsets that are now known to hold no record.
    ///
    /// The last offsets may hold no record: transaction markers, or what compaction took. But a new leader can also
    /// run dry early. So it is believed the second time, after [`follow`](Self::follow) has confirmed the end.
    pub(super) fn ran_dry(&mut self) -> Range<i64> {
        let from = self.next;
        if self.ran_dry_at.replace(from) == Some(from) {
            self.next = from.max(self.end);
        }
        from..self.next
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn cursor(next: i64, end: i64) -> Cursor {
        Cursor { next, end, ran_dry_at: None }
    }

    #[test]
    fn a_gap_before_the_end_is_believed_only_when_seen_twice() {
        let mut cursor = cursor(5, 10);
        cursor.ran_dry();
        cursor.next = 8;
        cursor.ran_dry();
        assert!(!cursor.is_complete());
        assert_eq!(cursor.ran_dry(), 8..10);
        assert!(cursor.is_complete());
    }

    #[test]
    fn a_cursor_follows_the_start_of_the_log_and_never_a_lower_end() {
        let mut cursor = cursor(5, 10);
        assert_eq!((cursor.follow(&(5..10)), cursor.next), (Ok(false), 5));
        assert_eq!((cursor.follow(&(7..12)), cursor.next), (Ok(true), 7));
        cursor.aim_at(9);
        assert_eq!(cursor.follow(&(7..9)), Err(Truncated));
    }
}
