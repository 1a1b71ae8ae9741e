//! The small JSON value that stands in for a payload.

use std::fmt;

use url::Url;

use super::sizes::header_size;
use super::{Checksum, Likeness, json, marker};
use crate::Result;

/// The location, size and checksum of a stored payload.
///
/// Its JSON form is the value of an offloaded record. `docs/format.md` in the repository specifies the format.
///
/// ```
/// use kafka_claim_check::Reference;
///
/// let value = format!(r#"{{"v":1,"uri":"s3://bucket/a.mp4","size":5,"checksum":"blake3:{:064}"}}"#, 0);
/// let reference = Reference::parse(value.as_bytes())?;
/// assert_eq!((reference.uri(), reference.size()), ("s3://bucket/a.mp4", 5));
/// # Ok::<(), kafka_claim_check::Error>(())
/// ```
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Reference {
    pub(crate) uri: Url,
    pub(crate) size: u64,
    pub(crate) checksum: Checksum,
    pub(crate) encoding: Encoding,
    pub(crate) stored_size: u64,
}

/// What was applied to a payload before it was stored: compression first, then encryption.
#[derive(Clone, Default, PartialEq, Eq)]
pub(crate) struct Encoding {
    pub(crate) zstd: bool,
    pub(crate) age_key: Option<String>,
}

impl Reference {
    /// Parses a record's value. It is safe to call on untrusted input.
    ///
    /// # Errors
    ///
    /// [`Unsupported`](crate::ErrorKind::Unsupported) for a newer version or an unknown checksum or encoding, and
    /// [`Malformed`](crate::ErrorKind::Malformed) for any other value that is not a reference.
    pub fn parse(value: &[u8]) -> Result<Self> {
        json::decode(value)
    }

    /// Returns whether a value is a whole reference, so that a reader could take it for one without the header. Other
    /// values are rejected quickly.
    ///
    /// That is a value which [parses](Self::parse), or one in a newer format that says `"type":"claim-check"`.
    pub fn resembles(value: &[u8]) -> bool {
        json::likeness(value) != Likeness::Data
    }

    /// Returns the value to send, together with the [header](Self::HEADER). It includes the key of an encrypted object.
    pub fn to_json(&self) -> String {
        json::encode(self)
    }

    /// Returns the object's absolute URL.
    pub fn uri(&self) -> &str {
        self.uri.as_str()
    }

    /// Returns the payload's length in bytes.
    pub fn size(&self) -> u64 {
        self.size
    }

    /// Returns the object's length in bytes. It differs from the payload's if the object is compressed or encrypted.
    pub fn stored_size(&self) -> u64 {
        self.stored_size
    }

    /// Returns the payload's checksum, as `algorithm:hex`.
    pub fn checksum(&self) -> String {
        self.checksum.to_string()
    }

    /// Returns the encodings that were applied to the payload before it was stored, in order: `zstd`, `age`.
    pub fn encoding(&self) -> Vec<&str> {
        self.encoding.names()
    }

    /// Returns the age identity that decrypts an encrypted object. Treat it as a secret.
    pub fn expose_key(&self) -> Option<&str> {
        self.encoding.age_key.as_deref()
    }
}

impl Reference {
    /// Returns how many bytes the reference and its header add to a record.
    pub(crate) fn record_len(&self) -> usize {
        self.to_json().len() + header_size(marker::NAME.len(), Some(marker::VALUE.len()))
    }
}

impl Encoding {
    pub(crate) fn is_plain(&self) -> bool {
        *self == Self::default()
    }

    fn names(&self) -> Vec<&'static str> {
        [self.zstd.then_some("zstd"), self.age_key.is_some().then_some("age")].into_iter().flatten().collect()
    }
}

impl fmt::Debug for Encoding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.names().fmt(f)
    }
}
