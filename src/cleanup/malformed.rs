//! Records that have the `claim-check` header but no valid reference: which to ignore, and how to report the rest.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use rdkafka::Message;

use crate::Error;

/// Offsets, by topic and partition.
type Ranges<T> = BTreeMap<(String, i32), T>;

#[derive(Debug, Clone, Default)]
pub(super) struct Ignored(Ranges<Vec<RangeInclusive<i64>>>);

/// The malformed records that are not ignored.
#[derive(Default)]
pub(super) struct Malformed {
    /// The first and last malformed offset of each partition.
    spans: Ranges<RangeInclusive<i64>>,
    count: u64,
    first_error: Option<Error>,
}

impl Ignored {
    pub(super) fn insert(&mut self, topic: String, partition: i32, offsets: RangeInclusive<i64>) {
        self.0.entry((topic, partition)).or_default().push(offsets);
    }

    pub(super) fn contains(&self, record: &impl Message) -> bool {
        let ranges = self.0.get(&(record.topic().to_owned(), record.partition()));
        ranges.is_some_and(|ranges| ranges.iter().any(|range| range.contains(&record.offset())))
    }
}

impl Malformed {
    pub(super) fn add(&mut self, record: &impl Message, error: Error) {
        let offset = record.offset();
        let span = self.spans.entry((record.topic().to_owned(), record.partition())).or_insert(offset..=offset);
        *span = *span.start()..=offset;
        self.count += 1;
        self.first_error.get_or_insert(error);
    }

    /// Returns an error for each topic with malformed records. It lists all of them in the syntax of `--ignore`.
    pub(super) fn into_failures(self) -> Vec<(String, Error)> {
        let Some(cause) = self.first_error else { return Vec::new() };
        let spans = self.spans.iter().map(|((topic, partition), span)| match (span.start(), span.end()) {
            (first, last) if first == last => format!("{topic}:{partition}:{first}"),
            (first, last) => format!("{topic}:{partition}:{first}..{last}"),
        });
        let spans = spans.collect::<Vec<_>>().join(",");
        let error = cause.context(match self.count {
            1 => format!(
                "cannot tell which object the record at {spans} needs (if none, pass that position to `ignore_range`)"
            ),
            count => format!(
                "cannot tell which objects {count} records at {spans} need (if none, pass those positions to `ignore_range`)"
            ),
        });
        self.spans.into_keys().map(|(topic, _)| (topic, error.clone())).collect()
    }
}
