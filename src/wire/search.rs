//! Finds references inside other values: framed by a serde, escaped in JSON, or in base64.
//!
//! Every reference has the field `checksum`. No framing or escaping changes that word, and base64 spells it in only three
//! ways. So one search for a few fixed strings rules out nearly every value.

use std::sync::LazyLock;

use base64::Engine;
use base64::alphabet::STANDARD;
use base64::engine::GeneralPurpose;
use base64::engine::general_purpose::NO_PAD;
use regex::bytes::Regex;

use super::names::ObjectId;
use super::{Likeness, MAX_REFERENCE_LEN, Reference, likeness};
use crate::Result;

const FIELD: &str = "checksum";
const UUID: &str = "[[:xdigit:]]{8}(?:-[[:xdigit:]]{4}){3}-[[:xdigit:]]{12}";

/// A dead letter of a dead letter is encoded twice.
const MAX_BASE64_DEPTH: usize = 2;
const MAX_ESCAPE_DEPTH: usize = 4;
/// A run may end in any character, because what follows it may look like base64 too.
const BASE64: GeneralPurpose = GeneralPurpose::new(&STANDARD, NO_PAD.with_decode_allow_trailing_bits(true));

/// The other two strings are for a whole value that is damaged, or in a newer format.
static ANY_SIGN: LazyLock<Regex> =
    LazyLock::new(|| regex(&format!(r#"{FIELD}|{}|"uri"|"claim-check""#, encoded_fields())));
static PLAIN_FIELD: LazyLock<Regex> = LazyLock::new(|| regex(FIELD));
static ENCODED_FIELD: LazyLock<Regex> = LazyLock::new(|| regex(&encoded_fields()));
/// The end of an object's name, however its slash is escaped.
static NAME: LazyLock<Regex> = LazyLock::new(|| regex(&format!(r"[[:xdigit:]]{{2}}(?:\\*/|\\+u002[fF]){UUID}")));
static ID: LazyLock<Regex> = LazyLock::new(|| regex(UUID));
static FLAT_OBJECT: LazyLock<Regex> = LazyLock::new(|| regex(&format!(r"\{{[^{{}}]*{FIELD}[^{{}}]*\}}")));

/// Returns `false` only if the value neither is a reference nor holds one.
pub(crate) fn may_hold_reference(value: &[u8]) -> bool {
    ANY_SIGN.is_match(value)
}

/// Returns the ids of the objects that the references within a value name. It errs towards finding too many.
pub(crate) fn ids_within(value: &[u8]) -> Vec<ObjectId> {
    let mut ids = Vec::new();
    for_each_layer(value, MAX_BASE64_DEPTH, &mut |layer| {
        ids.extend(NAME.find_iter(layer).filter_map(|name| ObjectId::parse(&layer[name.end() - 36..name.end()])));
    });
    ids
}

/// Returns the complete references within a value. One that is too new to read is an error.
pub(crate) fn references_within(value: &[u8]) -> Vec<Result<Reference>> {
    let mut references = Vec::new();
    for_each_layer(value, MAX_BASE64_DEPTH, &mut |layer| {
        references.extend(FLAT_OBJECT.find_iter(layer).filter_map(|object| unescaped_reference(object.as_bytes())));
    });
    references
}

/// Returns every id that appears in a value, in whatever setting.
pub(crate) fn ids_mentioned_in(value: &[u8]) -> impl Iterator<Item = ObjectId> {
    ID.find_iter(value).filter_map(|id| ObjectId::parse(id.as_bytes()))
}

/// Visits the value, and what its runs of base64 decode to, if they have the field.
fn for_each_layer(value: &[u8], depth: usize, visit: &mut impl FnMut(&[u8])) {
    if PLAIN_FIELD.is_match(value) {
        visit(value);
    }
    let is_base64 = |byte: &&u8| byte.is_ascii_alphanumeric() || b"+/-_".contains(byte);
    let mut searched = 0;
    while depth > 0
        && let Some(field) = ENCODED_FIELD.find_at(value, searched)
    {
        let start = field.start() - value[..field.start()].iter().rev().take_while(is_base64).count();
        searched = field.end() + value[field.end()..].iter().take_while(is_base64).count();
        // What precedes the run may look like base64 too, so its first group may begin at any of these.
        for first in start..start + 4 {
            for_each_layer(&decode(&value[first..searched]), depth - 1, visit);
        }
    }
}

/// Takes the standard alphabet and the one for URLs.
fn decode(run: &[u8]) -> Vec<u8> {
    let standard = |byte: &u8| match byte {
        b'-' => b'+',
        b'_' => b'/',
        other => *other,
    };
    let whole_bytes = &run[..run.len() - usize::from(run.len() % 4 == 1)];
    BASE64.decode(Vec::from_iter(whole_bytes.iter().map(standard))).unwrap_or_default()
}

fn unescaped_reference(text: &[u8]) -> Option<Result<Reference>> {
    let unescape =
        |text: &Vec<u8>| serde_json::from_slice::<String>(&[b"\"", &text[..], b"\""].concat()).ok().map(Vec::from);
    let texts = std::iter::successors((text.len() <= MAX_REFERENCE_LEN).then(|| text.to_vec()), unescape);
    texts.take(1 + MAX_ESCAPE_DEPTH).find(|text| likeness(text) != Likeness::Data).map(|text| Reference::parse(&text))
}

/// Returns a pattern for the field at every depth of base64.
fn encoded_fields() -> String {
    let encode = |texts: &Vec<String>| Some(texts.iter().flat_map(|text| spellings(text)).collect());
    let depths = std::iter::successors(Some(vec![FIELD.to_owned()]), encode).skip(1).take(MAX_BASE64_DEPTH);
    depths.flatten().collect::<Vec<_>>().join("|")
}

/// Returns the characters that depend on `text` alone, for each place that it can have in a group of three bytes.
fn spellings(text: &str) -> [String; 3] {
    std::array::from_fn(|place| {
        let encoded = BASE64.encode(" ".repeat(place) + text);
        encoded[(place * 4).div_ceil(3)..(place + text.len()) * 4 / 3].to_owned()
    })
}

fn regex(pattern: &str) -> Regex {
    Regex::new(&format!("(?-u){pattern}")).expect("the pattern is valid")
}

#[cfg(test)]
mod tests {
    use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD};
    use proptest::prelude::*;

    use super::*;

    /// One way in which a framework wraps a value.
    #[derive(Debug, Clone)]
    enum Wrapping {
        Frame(Vec<u8>, Vec<u8>),
        /// With the replacements that a JSON library makes on top of the required ones.
        JsonString(&'static [(&'static str, &'static str)]),
        Base64 {
            is_url_safe: bool,
        },
    }

    impl Wrapping {
        fn apply(&self, value: Vec<u8>) -> Vec<u8> {
            match self {
                Self::Frame(before, after) => [&before[..], &value, after].concat(),
                Self::JsonString(extras) => {
                    let escape = |c: char| {
                        let extra = extras.iter().find(|(plain, _)| plain.starts_with(c));
                        let json = serde_json::to_string(&c).unwrap();
                        extra.map_or(&json[1..json.len() - 1], |(_, escaped)| escaped).to_owned()
                    };
                    format!(
                        r#"{{"value":"{}"}}"#,
                        String::from_iter(String::from_utf8_lossy(&value).chars().map(escape))
                    )
                    .into()
                }
                Self::Base64 { is_url_safe: false } => BASE64_STANDARD.encode(value).into(),
                Self::Base64 { is_url_safe: true } => BASE64_URL_SAFE_NO_PAD.encode(value).into(),
            }
        }
    }

    fn wrappings() -> impl Strategy<Value = Vec<Wrapping>> {
        let padding = || prop_oneof![any::<Vec<u8>>(), "[A-Za-z0-9]{0,5}".prop_map(Vec::from)];
        let extras: Vec<&[_]> = vec![&[], &[("/", r"\/")], &[("\"", r"\u0022"), ("+", r"\u002B"), ("/", r"\u002F")]];
        let wrapping = prop_oneof![
            (padding(), padding()).prop_map(|(before, after)| Wrapping::Frame(before, after)),
            prop::sample::select(extras).prop_map(Wrapping::JsonString),
            any::<bool>().prop_map(|is_url_safe| Wrapping::Base64 { is_url_safe }),
        ];
        let depth = |all: &Vec<Wrapping>| all.iter().filter(|it| matches!(it, Wrapping::Base64 { .. })).count();
        prop::collection::vec(wrapping, 0..5).prop_filter("too deep", move |all| depth(all) <= MAX_BASE64_DEPTH)
    }

    fn reference() -> impl Strategy<Value = (ObjectId, String)> {
        (any::<(u32, [u8; 10], u32, bool)>(), "[a-z][a-z._-]{0,9}").prop_map(
            |((millis, random, size, is_typed), topic)| {
                let uuid = uuid::Builder::from_unix_timestamp_millis(millis.into(), &random).into_uuid();
                let id = ObjectId::parse(uuid.to_string()).unwrap();
                let (path, kind) = (id.path(&topic).unwrap(), if is_typed { r#","type":"claim-check""# } else { "" });
                (id, format!(r#"{{"v":1,"uri":"s3://b/{path}","size":{size},"checksum":"blake3:{size:064}"{kind}}}"#))
            },
        )
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 3_000, ..crate::seeded() })]

        #[test]
        fn every_reference_is_found_however_it_is_wrapped(
            references in prop::collection::vec(reference(), 1..3),
            wrappings in wrappings(),
        ) {
            let (ids, texts): (Vec<_>, Vec<_>) = references.into_iter().unzip();
            let value = wrappings.iter().fold(texts.concat().into_bytes(), |value, wrapping| wrapping.apply(value));
            prop_assert!(may_hold_reference(&value));
            prop_assert_eq!(ids_within(&value), ids);
            let found = Vec::from_iter(references_within(&value).into_iter().map(Result::unwrap));
            prop_assert_eq!(found, Vec::from_iter(texts.iter().map(|text| Reference::parse(text.as_bytes()).unwrap())));
        }
    }

    #[test]
    fn an_event_with_ids_of_its_own_names_no_object() {
        let event = format!(r#"{{"id":"{0}","checksum":"sha256:0","uri":"/files/{0}"}}"#, ObjectId::new());
        assert!(ids_within(event.as_bytes()).is_empty() && references_within(event.as_bytes()).is_empty());
    }
}
