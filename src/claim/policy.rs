//! Decides which payloads are offloaded.

use std::collections::HashMap;

use super::RecordHeaders;
use crate::wire::sizes::RECORD_OVERHEAD;
use crate::wire::{Likeness, likeness};
use crate::{Error, ErrorKind, Result};

/// It leaves room for a key within the default limits of Kafka and of its clients.
pub(crate) const DEFAULT_CHECK_IN_THRESHOLD: usize = 990_000;

#[derive(Debug, Clone, Default)]
pub(crate) struct Thresholds {
    pub(crate) default: Option<usize>,
    /// `None` for a topic that never offloads.
    pub(crate) by_topic: HashMap<String, Option<usize>>,
    /// Whether a record's headers count towards its threshold.
    pub(crate) count_headers: bool,
}

#[derive(Debug)]
pub(crate) struct Policy {
    pub(crate) thresholds: Thresholds,
    /// The largest record that the client accepts, framing included, and the property that sets this limit.
    pub(crate) client_limit: (usize, &'static str),
}

/// A record's topic, and the sizes of its key and headers, which count against the client's limit with its payload.
#[derive(Debug, Clone, Copy)]
pub(crate) struct RecordSizes<'a> {
    pub(crate) topic: &'a str,
    pub(crate) key: usize,
    pub(crate) headers: usize,
}

/// What a writer does with a record.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Route {
    /// Kafka holds the payload.
    Inline,
    /// The record is a reference already, and goes as it is.
    Forward,
    /// The store holds the payload.
    Offload,
}

impl Policy {
    /// Returns the policy of a writer that cannot see its client's limit. The threshold stands in for that limit, so
    /// headers count towards it.
    pub(crate) fn without_client(threshold: usize) -> Self {
        let thresholds = Thresholds { default: Some(threshold), count_headers: true, ..Thresholds::default() };
        Self { thresholds, client_limit: (usize::MAX, "") }
    }

    /// Returns a threshold for such a writer that knows its client's limit. It leaves 1/32 of that, and at least 256
    /// bytes, for the key and the record's overhead. A limit above Kafka's default says nothing about the topic's.
    pub(crate) fn threshold_within(client_limit: usize) -> usize {
        let limit = client_limit.min(1 << 20);
        limit.saturating_sub((limit / 32).max(256))
    }

    /// Decides what to do with a record, and removes a marker that its value does not bear out. `reference_len`
    /// returns the size of a new reference with its header.
    pub(crate) fn route(
        &self,
        topic: &str,
        key_len: usize,
        value: Option<&[u8]>,
        headers: &mut impl RecordHeaders,
        reference_len: impl FnOnce() -> Result<usize>,
    ) -> Result<Route> {
        let value = value.unwrap_or_default();
        let likeness = likeness(value);
        let is_marked = headers.is_marked();
        if is_marked && likeness == Likeness::Data {
            headers.unmark();
        }
        let sizes = RecordSizes { topic, key: key_len, headers: headers.wire_size() };
        self.route_measured(sizes, (likeness, value.len()), is_marked, reference_len)
    }

    /// Does the same for a caller that has measured the record, and removes a stale marker itself.
    pub(crate) fn route_measured(
        &self,
        sizes: RecordSizes<'_>,
        (likeness, len): (Likeness, usize),
        is_marked: bool,
        reference_len: impl FnOnce() -> Result<usize>,
    ) -> Result<Route> {
        match likeness {
            Likeness::Data => self.route_by_size(sizes, len, reference_len),
            // One that is too new to read here may still be readable downstream.
            _ if is_marked => self.require_fit(sizes, len).map(|()| Route::Forward),
            // Inline, the text of a reference would come back as the bytes of the object that it names.
            _ if self.threshold(sizes).is_some() => self.require_fit(sizes, reference_len()?).map(|()| Route::Offload),
            Likeness::Untyped => self.route_by_size(sizes, len, reference_len),
            Likeness::Typed => Err(Error::invalid(
                "its payload is the text of a reference, which readers would resolve, and its topic is never offloaded. \
                 To forward the reference, add the header `claim-check`",
            )),
        }
    }

    /// Chooses between inline and offloaded for a payload that is plain data.
    pub(crate) fn route_by_size(
        &self,
        sizes: RecordSizes<'_>,
        payload: usize,
        reference_len: impl FnOnce() -> Result<usize>,
    ) -> Result<Route> {
        let threshold = self.threshold(sizes);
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
    pub(crate) fn require_fit(&self, sizes: RecordSizes<'_>, reference: usize) -> Result<()> {
        if self.fits(sizes, reference) { Ok(()) } else { Err(self.too_large(sizes, "a reference", reference)) }
    }

    /// Returns the length above which a payload's route no longer depends on its length.
    pub(crate) fn largest_inline(&self, sizes: RecordSizes<'_>) -> usize {
        let room = self.client_limit.0.saturating_sub(sizes.total());
        room.min(self.threshold(sizes).unwrap_or(usize::MAX))
    }

    /// Returns the longest payload to leave inline, or `None` if the record's topic is never offloaded.
    fn threshold(&self, sizes: RecordSizes<'_>) -> Option<usize> {
        let default = || Some(self.thresholds.default.unwrap_or(usize::MAX));
        let threshold = self.thresholds.by_topic.get(sizes.topic).copied().unwrap_or_else(default)?;
        Some(if self.thresholds.count_headers { threshold.saturating_sub(sizes.headers) } else { threshold })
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
    pub(crate) fn total(self) -> usize {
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
        Policy {
            thresholds: Thresholds { default, by_topic, count_headers: false },
            client_limit: (LIMIT, "message.max.bytes"),
        }
    }

    #[test]
    fn a_topic_can_have_its_own_threshold_or_never_offload() {
        let route = |topic, payload| {
            policy(Some(500)).route_by_size(RecordSizes { topic, key: 0, headers: 0 }, payload, || Ok(REFERENCE_LEN))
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
            match policy(threshold).route_by_size(RecordSizes { topic: "t", key, headers }, payload, || Ok(REFERENCE_LEN)) {
                Ok(Route::Inline) => prop_assert!(fits(payload) && !(over_threshold && fits(REFERENCE_LEN))),
                Ok(Route::Offload) => prop_assert!(payload > 0 && fits(REFERENCE_LEN) && (over_threshold || !fits(payload))),
                Ok(Route::Forward) => unreachable!("only a reference is forwarded"),
                Err(_) => prop_assert!(!fits(payload) && !fits(REFERENCE_LEN)),
            }
        }
    }
}
