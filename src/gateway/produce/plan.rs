//! Which records of a produced batch are changed. `claim` decides for each record, and this adds the batch's own limit.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use bytes::Bytes;

use crate::claim::{Policy, RecordHeaders, Route};
use crate::gateway::protocol::{Rope, Splice, malformed};
use crate::gateway::records::{Batch, HEADER_LEN, Record, records};
use crate::{Error, ErrorKind, Reference, Result};

/// A smaller value is not worth an object of its own, merely to shrink its batch.
const FLOOR: usize = 16 << 10;
/// A codec adds less than this to a batch that it cannot shrink.
const CODEC_OVERHEAD: usize = 1 << 10;
/// A reference's checksum and id take this much even if they are compressed.
const SMALLEST_REFERENCE: usize = 48;

pub(crate) struct Rules {
    pub(crate) threshold: usize,
    pub(crate) max_value: usize,
    pub(crate) max_batch: usize,
}

/// The records to change, by where they start in the batch's body.
pub(crate) struct Plan(BTreeMap<usize, Change>);

#[derive(PartialEq, Eq)]
enum Change {
    Offload,
    /// It has the marker, and its value is not a reference.
    Unmark,
}

impl Plan {
    /// `reference_len` returns the most that a new reference and its header take.
    pub(crate) fn new(
        batch: &Batch,
        body: &[u8],
        rules: &Rules,
        reference_len: impl FnOnce() -> Result<usize>,
    ) -> Result<Self> {
        let policy = Policy::without_client(rules.threshold);
        let mut changes = BTreeMap::new();
        let mut optional = Vec::new();
        let (mut count, mut offloaded_bytes) = (0, 0);
        for record in records(body, 0) {
            let Record { range, key_len, value, mut headers, .. } = record?;
            let (len, was_marked) = (value.map_or(0, <[u8]>::len), headers.is_marked());
            if len > rules.max_value {
                let why = format!("a value has {len} bytes, and --max-record-size allows {}", rules.max_value);
                return Err(Error::new(ErrorKind::TooLarge, why));
            }
            match policy.route("", key_len, value, &mut headers, || Ok(0))? {
                Route::Offload => {
                    offloaded_bytes += len;
                    changes.insert(range.start, Change::Offload);
                }
                Route::Inline => {
                    changes.extend(was_marked.then_some((range.start, Change::Unmark)));
                    optional.extend((len >= FLOOR).then_some((range.start, len)));
                }
                Route::Forward => {}
            }
            if changes.len() > rules.max_batch / SMALLEST_REFERENCE {
                let why = "its references alone would be too large for the topic: send fewer records in a batch";
                return Err(Error::new(ErrorKind::TooLargeForTopic, why));
            }
            count += 1;
        }
        if count != i64::from(batch.count()) {
            return Err(malformed(format!("it says that it has {} records, and has {count}", batch.count())));
        }
        if changes.is_empty() && batch.bytes().len() <= rules.max_batch {
            return Ok(Self(changes));
        }

        // How well the rest will compress is unknown, so it is made to fit uncompressed.
        let reference_len = reference_len()?;
        let mut size = HEADER_LEN + CODEC_OVERHEAD + body.len() - offloaded_bytes + changes.len() * reference_len;
        optional.sort_by_key(|(_, len)| Reverse(*len));
        for (start, len) in optional {
            if size <= rules.max_batch {
                break;
            }
            size = size - len + reference_len;
            changes.insert(start, Change::Offload);
        }
        Ok(Self(changes))
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Returns the values to upload, in order. `body` must be the one that was planned for.
    pub(crate) fn values(&self, body: &Bytes) -> Vec<Bytes> {
        let offloads = self.changed(body).filter(|(_, change)| **change == Change::Offload);
        offloads.map(|(record, _)| body.slice_ref(record.value.unwrap_or_default())).collect()
    }

    /// Returns the body with a reference in place of each of the [values](Self::values).
    pub(crate) fn apply(&self, body: &Bytes, references: &[&Reference]) -> Rope {
        let mut references = references.iter();
        let mut splice = Splice::new(body);
        for (mut record, change) in self.changed(body) {
            record.headers.unmark();
            let value = match change {
                Change::Unmark => record.value.map(|value| body.slice_ref(value)),
                Change::Offload => {
                    record.headers.mark();
                    Some(references.next().expect("each value has a reference").to_json().into())
                }
            };
            splice.replace(record.range.clone(), record.rewrite(value));
        }
        splice.finish()
    }

    fn changed<'a>(&'a self, body: &'a [u8]) -> impl Iterator<Item = (Record<'a>, &'a Change)> {
        let record_at = |start| records(body, start).next().and_then(Result::ok).expect("it has been parsed before");
        self.0.iter().map(move |(start, change)| (record_at(*start), change))
    }
}
