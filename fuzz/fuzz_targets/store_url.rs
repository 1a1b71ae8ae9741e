//! The first line is a base URL, and the second the end of a reference's URL.
#![no_main]

use std::path::Component;
use std::sync::Arc;

use kafka_claim_check::object_store::memory::InMemory;
use kafka_claim_check::{PayloadStore, Reference};
use url::Url;

libfuzzer_sys::fuzz_target!(|text: &str| {
    let (base, rest) = text.split_once('\n').unwrap_or((text, ""));
    let open = |url: &str| PayloadStore::new(Arc::new(InMemory::new()), url);
    let Ok(store) = open(base) else { return };
    let base = store.base_url();
    assert_eq!(open(base).unwrap().base_url(), base, "a base URL must mean the same when it is read again");

    let follow = |rest: &str| {
        let json = format!(r#"{{"v":1,"uri":{:?},"size":1,"checksum":"blake3:{:064}"}}"#, format!("{base}{rest}"), 0);
        Reference::parse(json.as_bytes()).ok().filter(|reference| store.open(reference).is_ok())
    };
    let file = |url: &str| Url::parse(url).ok().filter(|url| url.scheme() == "file")?.to_file_path().ok();
    if let (Some(folder), Some(file)) = (file(base), follow(rest).and_then(|reference| file(reference.uri()))) {
        assert!(
            file.starts_with(folder) && file.components().all(|part| part != Component::ParentDir),
            "{file:?} escapes"
        );
    }
});
