//! How a key or a value says that it is inline or stored. No I/O.

use std::ffi::CStr;

use rdkafka::Message;
use rdkafka::message::{Header, OwnedHeaders};
use url::Url;

use super::Bakdata;
use super::codec::Codec;
use crate::format::Contents;
use crate::kafka::framing::header_size;
use crate::kafka::headers;
use crate::reference::parse_uri;
use crate::{Error, ErrorKind, Result};

const INLINE: u8 = 0;
const BACKED: u8 = 1;

const KEY_FLAG: &CStr = c"__large.message.backed.key";
const VALUE_FLAG: &CStr = c"__large.message.backed.value";
/// The name from 4.0.0, and the one before it, which does have two dots.
const CODECS: [&CStr; 2] = [c"__large.message.backed.compression", c"__large.message.backed..compression"];

/// S3 allows a key of 1,024 bytes.
const MAX_URI_LEN: usize = 4 << 10;

/// What a key or a value is.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) enum Side<Stored = Url> {
    Plain,
    AfterFlagByte,
    Stored(Stored),
}

impl Bakdata {
    /// The key, the value, and the codec of whichever is stored.
    pub(super) fn parse(
        &self,
        key: Option<&[u8]>,
        value: Option<&[u8]>,
        all: Option<&OwnedHeaders>,
    ) -> Result<(Side, Side, Option<Codec>)> {
        let header = |name: &CStr| headers::last(all?, name);
        let key = parse_side(key, header(KEY_FLAG), self.keys && !self.accept_no_headers);
        let key = key.map_err(|error| error.context("the key is not in the bakdata format"))?;
        let value = parse_side(value, header(VALUE_FLAG), !self.accept_no_headers);
        let value = value.map_err(|error| error.context("the value is not in the bakdata format"))?;
        let codec = CODECS.into_iter().find_map(header).map(Codec::from_id).transpose()?.flatten();
        Ok((key, value, codec))
    }

    /// `uri` is where the value is stored, if it is.
    pub(super) fn frame(
        &self,
        key: Option<&[u8]>,
        value: Option<&[u8]>,
        uri: Option<&str>,
        all: Option<OwnedHeaders>,
    ) -> Contents {
        let mut headers = without_flags(all);
        let mut frame = |name: &CStr, flag: u8, bytes: &[u8]| {
            if !self.use_headers {
                return [&[flag], bytes].concat();
            }
            let header = Header { key: &name.to_string_lossy(), value: Some(&[flag]) };
            headers = Some(headers.take().unwrap_or_default().insert(header));
            bytes.to_vec()
        };
        let key = key.map(|key| if self.keys { frame(KEY_FLAG, INLINE, key) } else { key.to_vec() });
        let value = match uri {
            Some(uri) => Some(frame(VALUE_FLAG, BACKED, rename_scheme(uri, "az://", "abs://").as_bytes())),
            None => value.map(|value| frame(VALUE_FLAG, INLINE, value)),
        };
        Contents { key, value, headers }
    }

    /// The most that framing adds to a record.
    pub(super) fn flags_len(&self) -> usize {
        let of = |name: &CStr| if self.use_headers { header_size(name.count_bytes(), Some(1)) } else { 1 };
        of(VALUE_FLAG) + if self.keys { of(KEY_FLAG) } else { 0 }
    }
}

/// Whether a record's key or value is stored, under any of the format's options.
pub(crate) fn is_stored(record: &impl Message) -> bool {
    [(record.payload(), VALUE_FLAG), (record.key(), KEY_FLAG)].into_iter().any(|(bytes, flag)| {
        let header = record.headers().and_then(|all| headers::last(all, flag));
        matches!(parse_side(bytes, header, true), Ok(Side::Stored(_)))
    })
}

pub(super) fn without_flags(all: Option<OwnedHeaders>) -> Option<OwnedHeaders> {
    [KEY_FLAG, VALUE_FLAG].into_iter().chain(CODECS).fold(all, headers::without)
}

pub(super) fn parse_side(bytes: Option<&[u8]>, header: Option<&[u8]>, has_flag_byte: bool) -> Result<Side> {
    let malformed = |why: &str| Error::new(ErrorKind::Malformed, why);
    let (flag, rest, inline) = match (bytes, header) {
        (Some(bytes), Some(header)) => (header.first(), bytes, Side::Plain),
        (Some(bytes), None) if has_flag_byte => {
            (bytes.first(), bytes.get(1..).unwrap_or_default(), Side::AfterFlagByte)
        }
        _ => return Ok(Side::Plain),
    };
    match flag.copied() {
        Some(INLINE) => Ok(inline),
        Some(BACKED) => {
            let text = str::from_utf8(rest).ok().filter(|text| text.len() <= MAX_URI_LEN);
            let uri = text.and_then(|text| parse_uri(&rename_scheme(text, "abs://", "az://")).ok());
            uri.map(Side::Stored).ok_or_else(|| malformed("it is flagged as stored, and is not an object's URL"))
        }
        _ => Err(malformed("its flag is neither 0 nor 1; for a topic with plain records too, set `accept_no_headers`")),
    }
}

fn rename_scheme(uri: &str, from: &str, to: &str) -> String {
    uri.strip_prefix(from).map_or_else(|| uri.to_owned(), |rest| format!("{to}{rest}"))
}
