//! The flags that mark a key or a value as inline or stored. This module does no I/O.

use std::ffi::CStr;

use url::Url;

use super::{Bakdata, codec};
use crate::claim::{Decoder, RecordHeaders, Wrapped};
use crate::wire::parse_uri;
use crate::wire::sizes::header_size;
use crate::{Error, ErrorKind, Result};

const INLINE: u8 = 0;
const BACKED: u8 = 1;

const KEY_FLAG: &CStr = c"__large.message.backed.key";
const VALUE_FLAG: &CStr = c"__large.message.backed.value";
/// The compression header's name since the serde's version 4.0.0, and its earlier name, which really has two dots.
const CODECS: [&CStr; 2] = [c"__large.message.backed.compression", c"__large.message.backed..compression"];

/// S3 allows a key of 1,024 bytes.
const MAX_URI_LEN: usize = 4 << 10;

/// What the flag says of a key or a value.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) enum Flagged {
    Plain,
    AfterFlagByte,
    Stored(Url),
}

impl Bakdata {
    /// Parses a record's key and value, and the decoder of whichever is stored.
    pub(super) fn parse(
        &self,
        key: Option<&[u8]>,
        value: Option<&[u8]>,
        headers: &dyn RecordHeaders,
    ) -> Result<(Flagged, Flagged, Option<Decoder>)> {
        let header = |name: &CStr| headers.last(name);
        let key = parse_field(key, header(KEY_FLAG), self.keys && !self.accept_no_headers);
        let key = key.map_err(|error| error.context("the key is not in the bakdata format"))?;
        let value = parse_field(value, header(VALUE_FLAG), !self.accept_no_headers);
        let value = value.map_err(|error| error.context("the value is not in the bakdata format"))?;
        let decoder = CODECS.into_iter().find_map(header).map(codec::decoder).transpose()?.flatten();
        Ok((key, value, decoder))
    }

    /// Adds the format's flags to a record. `uri` is the value's object, if the value is stored.
    pub(super) fn frame(
        &self,
        key: Option<&[u8]>,
        value: Option<&[u8]>,
        uri: Option<&str>,
        headers: &mut dyn RecordHeaders,
    ) -> Wrapped {
        remove_flags(headers);
        let mut frame = |name: &CStr, flag: u8, bytes: &[u8]| {
            if !self.use_headers {
                return [&[flag], bytes].concat();
            }
            headers.append(name, &[flag]);
            bytes.to_vec()
        };
        let key = key.map(|key| if self.keys { frame(KEY_FLAG, INLINE, key) } else { key.to_vec() });
        let value = match uri {
            Some(uri) => Some(frame(VALUE_FLAG, BACKED, rename_scheme(uri, "az://", "abs://").as_bytes())),
            None => value.map(|value| frame(VALUE_FLAG, INLINE, value)),
        };
        Wrapped { key, value }
    }

    /// Returns the most bytes that the flags add to a record.
    pub(super) fn flags_len(&self) -> usize {
        let of = |name: &CStr| if self.use_headers { header_size(name.count_bytes(), Some(1)) } else { 1 };
        of(VALUE_FLAG) + if self.keys { of(KEY_FLAG) } else { 0 }
    }
}

/// Returns whether a record's key or value is stored, under any of the format's options. `header` finds one by name.
pub(crate) fn is_stored<'a>(
    key: Option<&[u8]>,
    value: Option<&[u8]>,
    header: impl Fn(&CStr) -> Option<&'a [u8]>,
) -> bool {
    [(value, VALUE_FLAG), (key, KEY_FLAG)]
        .into_iter()
        .any(|(bytes, flag)| matches!(parse_field(bytes, header(flag), true), Ok(Flagged::Stored(_))))
}

pub(super) fn remove_flags(headers: &mut dyn RecordHeaders) {
    for name in [KEY_FLAG, VALUE_FLAG].into_iter().chain(CODECS) {
        headers.remove(name);
    }
}

pub(super) fn parse_field(bytes: Option<&[u8]>, header: Option<&[u8]>, has_flag_byte: bool) -> Result<Flagged> {
    let malformed = |why: &str| Error::new(ErrorKind::Malformed, why);
    let (flag, rest, inline) = match (bytes, header) {
        (Some(bytes), Some(header)) => (header.first(), bytes, Flagged::Plain),
        (Some(bytes), None) if has_flag_byte => {
            (bytes.first(), bytes.get(1..).unwrap_or_default(), Flagged::AfterFlagByte)
        }
        _ => return Ok(Flagged::Plain),
    };
    match flag.copied() {
        Some(INLINE) => Ok(inline),
        Some(BACKED) => {
            let text = str::from_utf8(rest).ok().filter(|text| text.len() <= MAX_URI_LEN);
            let uri = text.and_then(|text| parse_uri(&rename_scheme(text, "abs://", "az://")).ok());
            uri.map(Flagged::Stored).ok_or_else(|| malformed("it is flagged as stored, and is not an object's URL"))
        }
        _ => Err(malformed("its flag is neither 0 nor 1; for a topic with plain records too, set `accept_no_headers`")),
    }
}

fn rename_scheme(uri: &str, from: &str, to: &str) -> String {
    uri.strip_prefix(from).map_or_else(|| uri.to_owned(), |rest| format!("{to}{rest}"))
}
