//! Finds the objects that a record refers to. It does no I/O.

use memchr::memrchr;
use object_store::path::Path;
use rdkafka::Message;
use url::Url;

use crate::Result;
use crate::claim::reference_in;
use crate::kafka::adapter::is_marked;
use crate::wire::names::ObjectId;
use crate::wire::search::{ids_mentioned_in, ids_within, may_hold_reference};
use crate::wire::{uri_fast_path, uri_of_any_version};

/// Adds the ids of the objects that a record refers to, under any base URL. The `claim-check` header is not required,
/// and a reference may be anywhere in the value, because a copy may have been wrapped.
///
/// Fails if a reader takes the record for a reference and cannot read it. Every id that it mentions is added then,
/// since someone may still repair it. One in a newer format may refer to more objects than those.
pub(super) fn add_referenced(record: &impl Message, ids: &mut Vec<ObjectId>) -> Result<()> {
    let Some(value) = record.payload() else { return Ok(()) };
    match fast_path(value) {
        Some(id) => ids.push(id),
        None => slow_path(value, is_marked(record), ids)?,
    }
    Ok(())
}

fn slow_path(value: &[u8], is_marked: bool, ids: &mut Vec<ObjectId>) -> Result<()> {
    if is_marked || may_hold_reference(value) {
        ids.extend(ids_within(value));
        let whole = parsed(value, is_marked).inspect_err(|_| ids.extend(ids_mentioned_in(value)))?;
        ids.extend(whole);
    }
    Ok(())
}

/// Extracts the id without parsing, from a value that is laid out as this crate writes it.
fn fast_path(value: &[u8]) -> Option<ObjectId> {
    uri_fast_path(value).and_then(id_at_the_end)
}

fn parsed(value: &[u8], is_marked: bool) -> Result<Option<ObjectId>> {
    let read = || reference_in(Some(value), is_marked, None);
    let Some((uri, is_newer)) = uri_of_any_version(value) else { return read().map(|_| None) };
    let id = id_in_url(&uri).or_else(|| id_at_the_end(uri.as_bytes()));
    if id.is_none() || is_newer {
        read()?;
    }
    Ok(id)
}

/// Returns the id of the file that a consumer would request from the store.
fn id_in_url(uri: &str) -> Option<ObjectId> {
    ObjectId::parse(Path::from_url_path(Url::parse(uri).ok()?.path()).ok()?.filename()?)
}

fn id_at_the_end(uri: &[u8]) -> Option<ObjectId> {
    ObjectId::parse(&uri[memrchr(b'/', uri)? + 1..])
}

/// Panics if the scan would miss an object that a consumer resolves or `verify` checks, or the fast path one that the
/// parser finds.
#[cfg(any(test, fuzzing))]
pub fn fuzz_scan(value: &[u8]) {
    use base64::prelude::{BASE64_STANDARD, Engine};

    let found = |value: &[u8], is_marked| {
        let mut ids = Vec::new();
        _ = slow_path(value, is_marked, &mut ids);
        ids
    };
    if let Some(id) = crate::Reference::parse(value).ok().and_then(|reference| id_in_url(reference.uri())) {
        assert!(found(value, true).contains(&id), "the slow path misses {id}");
        assert!(!crate::Reference::resembles(value) || found(value, false).contains(&id), "it misses unmarked {id}");
    }
    if let (Some(fast), Ok(Some(slow))) = (fast_path(value), parsed(value, false)) {
        assert_eq!(fast, slow, "the fast path disagrees");
    }
    crate::wire::search::references_within(value);
    if memchr::memmem::find(value, b"checksum").is_some() {
        // Whatever surrounds a reference, base64 does not hide it.
        let (plain, encoded) = (ids_within(value), found(BASE64_STANDARD.encode(value).as_bytes(), false));
        let is_plain = |id: &&ObjectId| memchr::memmem::find(value, id.to_string().as_bytes()).is_some();
        assert!(plain.iter().filter(is_plain).all(|id| encoded.contains(id)), "base64 hides an id");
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
        let mut ids = Vec::new();
        let record = OwnedMessage::new(Some(value), None, "t".into(), Timestamp::NotAvailable, 0, 0, None);
        add_referenced(&record, &mut ids).unwrap();
        ids.pop()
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
            fuzz_scan(&value);
        }
    }
}
