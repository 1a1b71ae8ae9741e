//! Which object a record names. No I/O.

use memchr::memrchr;
use object_store::path::Path;
use rdkafka::Message;
use serde::Deserialize;

use crate::reference::{is_marked, uri_at_a_glance};
use crate::store::name::ObjectId;
use crate::{Reference, Result};

/// The id that a record names, under whatever base. A copy may have lost its header, so that is not required.
pub(super) fn named_by(record: &impl Message) -> Result<Option<ObjectId>> {
    let Some(value) = record.payload() else { return Ok(None) };
    if let Some(id) = uri_at_a_glance(value).and_then(id_at_the_end) {
        return Ok(Some(id));
    }
    match Reference::parse(value) {
        Ok(reference) => {
            Ok(Path::from_url_path(reference.uri.path()).ok().and_then(|path| ObjectId::parse(path.filename()?)))
        }
        Err(error) if is_marked(record.headers()) => Err(error),
        Err(_) => Ok(serde_json::from_slice(value).ok().and_then(|AnyVersion { uri }| id_at_the_end(uri.as_bytes()))),
    }
}

/// It may be a newer reference that has lost its header.
#[derive(Deserialize)]
struct AnyVersion<'a> {
    uri: &'a str,
}

fn id_at_the_end(uri: &[u8]) -> Option<ObjectId> {
    ObjectId::parse(&uri[memrchr(b'/', uri)? + 1..])
}

#[cfg(test)]
mod tests {
    use rdkafka::Timestamp;
    use rdkafka::message::OwnedMessage;

    use super::*;

    const ID: &str = "01a2abc2-cc80-7a52-8f3d-52d1c0a4be9f";
    const OTHER_ID: &str = "01a2abc2-cc80-7a52-8f3d-000000000000";

    /// What a reference to `ID` names once `from` has been changed to `to`.
    fn named_with(from: &str, to: &str) -> Option<ObjectId> {
        let usual = format!(r#"{{"v":1,"uri":"s3://b/t/{ID}","size":5,"checksum":"blake3:{:064}"}}"#, 0);
        let value = usual.replace(from, to).into_bytes();
        named_by(&OwnedMessage::new(Some(value), None, "t".into(), Timestamp::NotAvailable, 0, 0, None)).unwrap()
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
}
