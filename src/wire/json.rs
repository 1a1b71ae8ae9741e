//! Converts a reference to and from JSON.
//!
//! No error here quotes the value, which may hold an encryption key or user data.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use memchr::memmem::Finder;
use memchr::{memchr3, memchr3_iter};
use serde::Serialize;
use serde_json::value::RawValue;
use serde_json::{Map, Value};
use url::Url;

use super::{Checksum, ChecksumAlgorithm, Encoding, Reference};
use crate::{Error, ErrorKind, Result};

const VERSION: u64 = 1;
const TYPE: &str = "claim-check";
pub(crate) const MAX_LEN: usize = 64 << 10;

/// A reference holds at least one of these. Searching for them spares other JSON a parse.
static TELLTALES: LazyLock<[Finder<'static>; 2]> =
    LazyLock::new(|| [Finder::new(r#""claim-check""#), Finder::new(r#""checksum""#)]);

/// What both telltales and the marker's name have in common.
static CHECK: LazyLock<Finder<'static>> = LazyLock::new(|| Finder::new("check"));

/// What a value is, to judge by its bytes alone.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Likeness {
    Data,
    /// A complete reference of version 1, without the field `type`.
    Untyped,
    /// A reference that says what it is. It may be too new to read.
    Typed,
}

#[derive(Serialize)]
struct Fields<'a> {
    v: u64,
    uri: &'a str,
    size: u64,
    checksum: String,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    encoding: Vec<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    stored_size: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    key: Option<&'a str>,
    /// It comes last, because cleanup's fast path in every release expects `v` and `uri` first.
    r#type: &'static str,
}

pub(super) fn encode(reference: &Reference) -> String {
    let fields = Fields {
        v: VERSION,
        uri: reference.uri(),
        size: reference.size,
        checksum: reference.checksum(),
        encoding: reference.encoding(),
        stored_size: (!reference.encoding.is_plain()).then_some(reference.stored_size),
        key: reference.expose_key(),
        r#type: TYPE,
    };
    serde_json::to_string(&fields).expect("strings and numbers serialize")
}

pub(super) fn decode(value: &[u8]) -> Result<Reference> {
    read_fields(&Object::parse(value)?)
}

fn read_fields(object: &Object) -> Result<Reference> {
    // The version comes first, since a newer one may have changed any other field.
    match object.number("v")? {
        0 => return Err(malformed("`v` is 0")),
        VERSION => {}
        newer => return Err(unsupported(&format!("format version {newer}"))),
    }
    let uri = parse_uri(object.text("uri")?)?;
    let size = object.number("size")?;
    let checksum = checksum(object.text("checksum")?)?;
    let encoding = encoding(object)?;
    let stored_size = if encoding.is_plain() { size } else { object.number("stored_size")? };
    Ok(Reference { uri, size, checksum, encoding, stored_size })
}

/// Returns false for bytes that hold no reference and no marker anywhere. It takes one quick pass.
pub(crate) fn may_hold_reference(bytes: &[u8]) -> bool {
    CHECK.find(bytes).is_some()
}

pub(crate) fn likeness(value: &[u8]) -> Likeness {
    let is_object = value.len() <= MAX_LEN && without_bom(value).trim_ascii_start().starts_with(b"{");
    if !is_object || !may_hold_reference(value) || TELLTALES.iter().all(|telltale| telltale.find(value).is_none()) {
        return Likeness::Data;
    }
    let Ok(object) = Object::parse(value) else { return Likeness::Data };
    let is_typed = object.text("type").is_ok_and(|name| name == TYPE);
    match read_fields(&object).map_err(|error| error.kind()) {
        Ok(_) | Err(ErrorKind::Unsupported) if is_typed => Likeness::Typed,
        Ok(_) => Likeness::Untyped,
        Err(_) => Likeness::Data,
    }
}

/// Extracts the `uri` from a value that is laid out as [`encode`] writes it. Cleanup's scan uses this because a full
/// parse is slower than fetching the record.
///
/// The other fields are checked only for anything that could make [`decode`] read a different version or URL.
pub(crate) fn uri_fast_path(value: &[u8]) -> Option<&[u8]> {
    let fields = value.strip_prefix(br#"{"v":1,"uri":""#)?.strip_suffix(b"}")?;
    // A `?` or `#` would end the URL's path early, so such a value is left to the full parser.
    let (uri, rest) = fields.split_at(memchr3(b'"', b'?', b'#', fields).filter(|at| fields[*at] == b'"')?);
    // A second `v` or `uri` field would contain one of these bytes. `encode` writes one only in "checksum".
    memchr3_iter(b'v', b'u', b'\\', rest).all(|at| rest[at..].starts_with(b"um")).then_some(uri)
}

/// Returns the `uri` of any JSON object, and whether its `v` is a newer version. The other fields are not checked.
pub(crate) fn uri_of_any_version(value: &[u8]) -> Option<(String, bool)> {
    // As in `decode`, the last of two fields with one name counts.
    let fields: BTreeMap<String, &RawValue> = serde_json::from_slice(without_bom(value)).ok()?;
    let is_newer = fields.get("v").is_some_and(|v| v.get().parse().is_ok_and(|v: u64| v > VERSION));
    Some((serde_json::from_str(fields.get("uri")?.get()).ok()?, is_newer))
}

fn without_bom(value: &[u8]) -> &[u8] {
    value.strip_prefix("\u{feff}".as_bytes()).unwrap_or(value)
}

struct Object(Map<String, Value>);

impl Object {
    fn parse(value: &[u8]) -> Result<Self> {
        if value.len() > MAX_LEN {
            return Err(malformed(&format!("it has {} bytes, and a reference has at most {MAX_LEN}", value.len())));
        }
        serde_json::from_slice(without_bom(value)).map(Self).map_err(|_| malformed("it is not a JSON object"))
    }

    fn number(&self, name: &str) -> Result<u64> {
        let number = self.0.get(name).and_then(Value::as_u64);
        number.ok_or_else(|| malformed(&format!("`{name}` is missing or not a whole number")))
    }

    fn text(&self, name: &str) -> Result<&str> {
        let text = self.0.get(name).and_then(Value::as_str);
        text.ok_or_else(|| malformed(&format!("`{name}` is missing or not a string")))
    }
}

pub(crate) fn parse_uri(text: &str) -> Result<Url> {
    let uri = Url::parse(text).ok().filter(|uri| !uri.cannot_be_a_base());
    let uri = uri.ok_or_else(|| malformed("`uri` is not an absolute URL"))?;
    if !uri.username().is_empty() || uri.password().is_some() || uri.query().is_some() || uri.fragment().is_some() {
        return Err(malformed("`uri` has credentials, a query or a fragment"));
    }
    Ok(uri)
}

fn checksum(text: &str) -> Result<Checksum> {
    let (name, hex) = text.split_once(':').ok_or_else(|| malformed("`checksum` is not `algorithm:hex`"))?;
    let algorithm =
        ChecksumAlgorithm::from_name(name).ok_or_else(|| unsupported("a checksum other than blake3 and sha256"))?;
    let mut digest = [0; 32];
    hex::decode_to_slice(hex, &mut digest).map_err(|_| malformed("`checksum` does not have 64 hex digits"))?;
    Ok(Checksum { algorithm, digest })
}

fn encoding(object: &Object) -> Result<Encoding> {
    let names: Option<Vec<&str>> = match object.0.get("encoding") {
        None | Some(Value::Null) => Some(Vec::new()),
        Some(list) => list.as_array().and_then(|list| list.iter().map(Value::as_str).collect()),
    };
    let (zstd, age) = match names.ok_or_else(|| malformed("`encoding` is not a list of strings"))?[..] {
        [] => (false, false),
        ["zstd"] => (true, false),
        ["age"] => (false, true),
        ["zstd", "age"] => (true, true),
        _ => return Err(unsupported("an encoding other than zstd, age, or both in that order")),
    };
    let age_key = age.then(|| object.text("key")).transpose()?.map(str::to_owned);
    Ok(Encoding { zstd, age_key })
}

fn malformed(why: &str) -> Error {
    Error::new(ErrorKind::Malformed, format!("the value is not a claim-check reference: {why}"))
}

fn unsupported(what: &str) -> Error {
    let message = format!("the reference uses {what}, which this release cannot read: upgrade kafka-claim-check");
    Error::new(ErrorKind::Unsupported, message)
}
