//! Any value is refused, or is a reference that survives being written again.
#![no_main]

use kafka_claim_check::Reference;

libfuzzer_sys::fuzz_target!(|value: &[u8]| {
    if let Ok(reference) = Reference::parse(value) {
        assert_eq!(Reference::parse(reference.to_json().as_bytes()).unwrap(), reference);
    }
});
