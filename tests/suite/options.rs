//! The store's options by name.

use kafka_claim_check::{ErrorKind, PayloadStore, RecordBody};

use crate::support::faulty::{Faulty, Op};
use crate::support::stores::Place;
use crate::support::{MIB, deadline, payload};

#[tokio::test]
async fn options_take_effect_however_they_are_typed() {
    deadline(async {
        let faulty = Faulty::default();
        let options = [("Checksum", " SHA-256\r"), ("part.size", "5 MiB"), ("check-in-threshold", "\u{feff}1kb")];
        let store = options.iter().fold(faulty.builder(), |builder, (name, value)| builder.option(*name, *value));
        let store = store.option("max_payload_size", "2KB").build().unwrap();

        let reference = store.offload("t", payload(0, 20 * MIB)).await.unwrap();
        assert!(reference.checksum().starts_with("sha256:"));
        assert_eq!(faulty.count(Op::Part), 4);
        assert_eq!(store.fetch(&reference).await.unwrap_err().kind(), ErrorKind::TooLarge);
        for (size, headers) in [(1_000, 0), (1_001, 1)] {
            let record = RecordBody::new(Some(payload(0, size)), Vec::new());
            assert_eq!(store.check_in("t", record).await.unwrap().headers.len(), headers);
        }
    })
    .await;
}

#[tokio::test]
async fn another_base_can_be_given_by_its_url() {
    deadline(async {
        let (old, new) = (Place::filesystem(), Place::filesystem());
        let reference = old.store().offload("t", vec![7]).await.unwrap();
        let store = new.builder().option("also_read", &old.url).build().unwrap();
        assert_eq!(store.fetch(&reference).await.unwrap(), vec![7]);
    })
    .await;
}

#[test]
fn a_bad_value_is_refused_with_its_options_name_and_is_not_quoted() {
    let bad = [
        ("checksum", "hunter2", "blake3 or sha256"),
        ("concurrency", "-17", "whole number"),
        ("hedge", "hunter2", "true or false"),
        ("part_size", "17.5", "unit"),
        ("retry_for", "17", "unit"),
        ("stall_timeout", "17M", "minutes or months"),
    ];
    for (name, value, cause) in bad {
        let error = PayloadStore::builder("/payloads").option(name, value).build().unwrap_err().to_string();
        assert!(error.contains(name) && error.contains(cause) && !error.contains(value), "{error}");
    }
}
