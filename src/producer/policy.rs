//! Decides which payloads are offloaded.

use std::collections::HashMap;

use crate::kafka::framing::RECORD_OVERHEAD;
use crate::{Error, ErrorKind, Result};

#[derive(Debug, Clone, Default)]
pub(super) struct Thresholds {
    pub(super) default: Option<usize>,
    /// `None` for a topic that never offloads.
    pub(super) by_topic: HashMap<String, Option<usize>>,
}

#[derive(Debug)]
pub(super) struct Policy {
    pub(super) thresholds: Thresholds,
    /// The largest record that the client accepts, framing included, and the property that sets this limit.
    pub(super) client_limit: (usize, &'static str),
}

/// A record's topic, and the sizes of its key and headers, which count against the client's limit with its payload.
#[derive(Debug, Clone, Copy)]
pub(super) struct RecordSizes<'a> {
    pub(super) topic: &'a str,
    pub(super) key: usize,
    pub(super) headers: usize,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Route {
    Inline,
    /// Inline, in a format that frames every record.
    Framed,
    Offload,
}

impl Policy {
    /// Chooses between inline and offloaded. `reference_len` returns the size of a reference with its header.
    pub(super) fn route(
        &self,
        sizes: RecordSizes<'_>,
        payload: usize,
        reference_len: impl FnOnce() -> Result<usize>,
    ) -> Result<Route> {
        let threshold = self.threshold(sizes.topic);
        let fits = self.fits(sizes, payload);
        if fits && threshold.is_none_or(|threshold| payload <= threshold) {
            return Ok(Route::Inline);
        }
        if threshold.is_none() || payload == 0 {
            return Err(self.too_large(sizes, "a payload that is never offloaded", payload));
        }
        match reference_len()? {
            reference_len if self.fits(sizes, reference_len) => Ok(Route::Offload),
            _ if fits => Ok(Route::Inline),
            reference_len => Err(self.too_large(sizes, "a reference", reference_len)),
        }
    }

    /// Checks the size of a reference that must be sent as it is.
    pub(super) fn require_fit(&self, sizes: RecordSizes<'_>, reference: usize) -> Result<()> {
        if self.fits(sizes, reference) { Ok(()) } else { Err(self.too_large(sizes, "a reference", reference)) }
    }

    /// Returns the length above which a payload's route no longer depends on its length.
    pub(super) fn largest_inline(&self, sizes: RecordSizes<'_>) -> usize {
        let room = self.client_limit.0.saturating_sub(sizes.total());
        room.min(self.threshold(sizes.topic).unwrap_or(usize::MAX))
    }

    fn threshold(&self, topic: &str) -> Option<usize> {
        let default = || Some(self.thresholds.default.unwrap_or(usize::MAX));
        self.thresholds.by_topic.get(topic).copied().unwrap_or_else(default)
    }

    fn fits(&self, sizes: RecordSizes<'_>, value: usize) -> bool {
        sizes.total().saturating_add(value) <= self.client_limit.0
    }

    fn too_large(&self, sizes: RecordSizes<'_>, what: &str, value: usize) -> Error {
        let RecordSizes { key, headers, .. } = sizes;
        let (limit, setting) = self.client_limit;
        let message = format!(
            "the record takes {} bytes ({key} of key, {headers} of headers, {value} of {what}), \
             and this client's `{setting}` allows {limit}",
            sizes.total().saturating_add(value),
        );
        Error::new(ErrorKind::TooLarge, message)
    }
}

impl RecordSizes<'_> {
    pub(super) fn total(self) -> usize {
        RECORD_OVERHEAD + self.key + self.headers
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const LIMIT: usize = 1_000;
    const REFERENCE_LEN: usize = 200;

    fn policy(default: Option<usize>) -> Policy {
        let by_topic = HashMap::from([("never".into(), None), ("tiny".into(), Some(10))]);
        Policy { thresholds: Thresholds { default, by_topic }, client_limit: (LIMIT, "message.max.bytes") }
    }

    #[test]
    fn a_topic_can_have_its_own_threshold_or_never_offload() {
        let route = |topic, payload| {
            policy(Some(500)).route(RecordSizes { topic, key: 0, headers: 0 }, payload, || Ok(REFERENCE_LEN))
        };
        assert_eq!(route("tiny", 10).unwrap(), Route::Inline);
        assert_eq!(route("tiny", 11).unwrap(), Route::Offload);
        assert_eq!(route("other", 11).unwrap(), Route::Inline);
        assert_eq!(route("never", 964).unwrap(), Route::Inline);
        assert_eq!(route("never", 965).unwrap_err().kind(), ErrorKind::TooLarge);
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_record_is_refused_only_if_it_fits_neither_way(
            threshold in proptest::option::of(0..1_200usize),
            key in 0..600usize,
            headers in 0..600usize,
            payload in prop_oneof![Just(0), 0..1_200usize],
        ) {
            let fits = |value: usize| 36 + key + headers + value <= LIMIT;
            let over_threshold = threshold.is_some_and(|threshold| payload > threshold);
            match policy(threshold).route(RecordSizes { topic: "t", key, headers }, payload, || Ok(REFERENCE_LEN)) {
                Ok(Route::Inline) => prop_assert!(fits(payload) && !(over_threshold && fits(REFERENCE_LEN))),
                Ok(Route::Offload) => prop_assert!(payload > 0 && fits(REFERENCE_LEN) && (over_threshold || !fits(payload))),
                Ok(Route::Framed) => unreachable!("only a format frames"),
                Err(_) => prop_assert!(!fits(payload) && !fits(REFERENCE_LEN)),
            }
        }
    }
}
