//! The wire format: the small JSON value that stands in for a payload. No I/O.

mod checksum;
mod wire;

use std::fmt;

use url::Url;

pub use checksum::ChecksumAlgorithm;
pub(crate) use checksum::{Checksum, Hasher};
#[cfg(feature = "bakdata")]
pub(crate) use wire::parse_uri;
pub(crate) use wire::{uri_fast_path, uri_of_any_version};

use crate::Result;
use crate::kafka::framing::header_size;

/// The header that marks a reference.
pub(crate) const HEADER_NAME: &str = "claim-check";
pub(crate) const HEADER_VALUE: &str = "1";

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
        wire::decode(value)
    }

    /// Returns whether a value looks like a reference, whether or not its record has the header. Other values are
    /// rejected quickly.
    ///
    /// A value looks like a reference if it [parses](Self::parse), or is in a newer format and has a `uri`.
    pub fn resembles(value: &[u8]) -> bool {
        wire::resembles(value)
    }

    /// Returns the value to send, together with the [header](Self::HEADER). It includes the key of an encrypted object.
    pub fn to_json(&self) -> String {
        wire::encode(self)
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
        self.to_json().len() + header_size(HEADER_NAME.len(), Some(HEADER_VALUE.len()))
    }
}

impl Encoding {
    pub(crate) fn is_plain(&self) -> bool {
        *self == Self::default()
    }

    fn names(&self) -> Vec<&'static str> {
        self.zstd.then_some("zstd").into_iter().chain(self.age_key.as_ref().map(|_| "age")).collect()
    }
}

impl fmt::Debug for Encoding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.names().fmt(f)
    }
}
