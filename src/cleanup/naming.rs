//! Finds the object that a record refers to. It does no I/O.

use std::sync::LazyLock;

use memchr::memrchr;
use object_store::path::Path;
use rdkafka::Message;
use regex::bytes::Regex;
use url::Url;

use crate::kafka::adapter::is_marked;
use crate::reference::{uri_fast_path, uri_of_any_version};
use crate::store::name::ObjectId;
use crate::{Reference, Result};

static UUID: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new("[[:xdigit:]]{8}(-[[:xdigit:]]{4}){3}-[[:xdigit:]]{12}").expect("the pattern is valid")
});

/// Returns the id of the object that a record refers to, under any base URL. The `claim-check` header is not required,
/// because a copy may have lost it.
///
/// Fails if a record with the header has no readable reference, or is in a newer format, which may refer to more
/// objects than its `uri`.
pub(super) fn named_by(record: &impl Message) -> Result<Option<ObjectId>> {
    let Some(value) = record.payload() else { return Ok(None) };
    match fast_path(value) {
        Some(id) => Ok(Some(id)),
        None => parsed(value, is_marked(record.headers())),
    }
}

/// Returns every id that appears in a value which cannot be parsed. Their objects are kept, since someone may still
/// repair the record.
pub(super) fn mentioned_in(value: &[u8]) -> impl Iterator<Item = ObjectId> {
    UUID.find_iter(value).filter_map(|id| ObjectId::parse(id.as_bytes()))
}

/// Extracts the id without parsing, from a value that is laid out as this crate writes it.
fn fast_path(value: &[u8]) -> Option<ObjectId> {
    uri_fast_path(value).and_then(id_at_the_end)
}

fn parsed(value: &[u8], is_marked: bool) -> Result<Option<ObjectId>> {
    let uri = uri_of_any_version(value).filter(|(_, is_newer)| !(is_marked && *is_newer));
    match uri.and_then(|(uri, _)| id_in_url(&uri).or_else(|| id_at_the_end(uri.as_bytes()))) {
        None if is_marked => Reference::parse(value).map(|_| None),
        id => Ok(id),
    }
}

/// Returns the id of the file that a consumer would request from the store.
fn id_in_url(uri: &str) -> Option<ObjectId> {
    ObjectId::parse(Path::from_url_path(Url::parse(uri).ok()?.path()).ok()?.filename()?)
}

fn id_at_the_end(uri: &[u8]) -> Option<ObjectId> {
    ObjectId::parse(&uri[memrchr(b'/', uri)? + 1..])
}

/// Panics if the scan would miss an object that a consumer resolves, or the fast path one that the slow path finds.
#[cfg(any(test, fuzzing))]
pub fn fuzz_naming(value: &[u8]) {
    let resolved = Reference::parse(value).ok().and_then(|reference| id_in_url(reference.uri()));
    for is_marked in [false, true] {
        let slow = parsed(value, is_marked).ok().flatten();
        assert!(resolved.is_none() || slow == resolved, "the slow path misses {resolved:?}");
        let fast = fast_path(value);
        assert!(slow.is_none() || fast.is_none() || fast == slow, "the fast path misses {slow:?}");
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::sample::{Index, select};
    use rdkafka::Timestamp;
    use rdkafka::message::OwnedMessage;

    use super::*;

    const ID: &str = "01a2abc2-cc80-7a52-8f3d-52d1c0a4be9f";
    const OTHER_ID: &str = "01a2abc2-cc80-7a52-8f3d-000000000000";

    fn usual() -> String {
        format!(r#"{{"v":1,"uri":"s3://b/t/{ID}","size":5,"checksum":"blake3:{:064}"}}"#, 0)
    }

    /// What a reference to `ID` names once `from` has been changed to `to`.
    fn named_with(from: &str, to: &str) -> Option<ObjectId> {
        let value = usual().replace(from, to).into_bytes();
        named_by(&OwnedMessage::new(Some(value), None, "t".into(), Timestamp::NotAvailable, 0, 0, None)).unwrap()
    }

    #[test]
    fn the_fast_path_reads_what_this_crate_writes() {
        assert_eq!(fast_path(usual().as_bytes()), Some(ObjectId::parse(ID).unwrap()));
    }

    #[test]
    fn every_spelling_that_a_consumer_resolves_names_the_id() {
        let spellings = [
            ("", ""),
            ("/", r"\/"),
            ("/01a2", "/%301a2"),
            ("t/01a2", "t%2F01a2"),
            ("be9f", "be9f/"),
            (r#""v":1"#, r#""v":2"#),
            (r#"{"v":1,"uri":"s3://"#, "\u{feff}{\"v\": 2, \"uri\": \"s3:\\/\\/"),
            ("{", "\u{feff} {\n"),
        ];
        for (from, to) in spellings {
            assert_eq!(named_with(from, to).unwrap().to_string(), ID, "{to}");
        }
    }

    #[test]
    fn of_two_uris_the_last_counts_as_it_does_for_a_consumer() {
        for name in ["uri", r"\u0075ri"] {
            let named = named_with("}", &format!(r#","{name}":"s3://b/t/{OTHER_ID}"}}"#));
            assert_eq!(named.unwrap().to_string(), OTHER_ID, "{name}");
        }
    }

    /// Text that means something in JSON or in a URL, and the text that it is to be put before.
    fn insertion() -> impl Strategy<Value = (String, &'static str)> {
        let pieces = [
            " ",
            "\r\n",
            "\"",
            "\\\"",
            "\\\\",
            "\\/",
            "/",
            "/..",
            "/.",
            "%2F",
            "?",
            "#",
            "\\t",
            "\\u002f",
            "/ID",
            "\\\"/ID",
            r#","v":2"#,
            r#","uri":"s3://b/ID""#,
            r#","\u0075ri":"s3://b/ID""#,
            r#","um":{"uri":"s3://b/ID"}"#,
        ];
        let places = ["{", "\"v", ",\"uri", "/t/", "/01a2", "\",\"size", ",\"size", ",\"checksum", "}"];
        (select(pieces.to_vec()).prop_map(|piece| piece.replace("ID", OTHER_ID)), select(places.to_vec()))
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 5_000, ..crate::seeded() })]

        #[test]
        fn the_fast_path_never_finds_less_than_the_parser(
            insertions in prop::collection::vec(insertion(), 0..4),
            damage in prop::option::weighted(0.2, any::<(Index, u8)>()),
        ) {
            let insert = |value: String, (piece, before): &(String, &str)| {
                value.replacen(before, &format!("{piece}{before}"), 1)
            };
            let mut value = insertions.iter().fold(usual(), insert).into_bytes();
            if let Some((at, byte)) = damage {
                *at.get_mut(&mut value) = byte;
            }
            fuzz_naming(&value);
        }
    }
}
