//! A record's value and headers, for any Kafka client.

use std::ffi::CStr;
use std::fmt;

use bytes::Bytes;

use super::RecordHeaders;
use crate::wire::sizes::header_size;

/// The two parts of a record that a claim check changes: its value and its headers. A key is never offloaded.
///
/// ```
/// use kafka_claim_check::RecordBody;
///
/// let record = RecordBody::new(Some("hello".into()), vec![("trace".into(), Some("7".into()))]);
/// assert_eq!(record.value.as_deref(), Some(&b"hello"[..]));
/// ```
#[derive(Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct RecordBody {
    /// The value, or `None` for a tombstone.
    pub value: Option<Bytes>,
    /// The headers, in order. A name may occur more than once.
    pub headers: Vec<(String, Option<Bytes>)>,
}

impl RecordBody {
    /// Creates a record body from a value and headers.
    pub fn new(value: Option<Bytes>, headers: Vec<(String, Option<Bytes>)>) -> Self {
        Self { value, headers }
    }
}

/// Shows only sizes. The contents are user data, or a reference that may hold an encryption key.
impl fmt::Debug for RecordBody {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let value_len = self.value.as_ref().map(Bytes::len);
        f.debug_struct("RecordBody").field("value_len", &value_len).field("headers", &self.headers.len()).finish()
    }
}

impl RecordHeaders for Vec<(String, Option<Bytes>)> {
    fn last(&self, name: &CStr) -> Option<&[u8]> {
        let (_, value) = self.iter().rfind(|(own, _)| own.as_bytes() == name.to_bytes())?;
        Some(value.as_deref().unwrap_or_default())
    }

    fn remove(&mut self, name: &CStr) {
        self.retain(|(own, _)| own.as_bytes() != name.to_bytes());
    }

    fn append(&mut self, name: &CStr, value: &[u8]) {
        self.push((name.to_string_lossy().into(), Some(Bytes::copy_from_slice(value))));
    }

    fn wire_size(&self) -> usize {
        self.iter().map(|(name, value)| header_size(name.len(), value.as_ref().map(Bytes::len))).sum()
    }
}
