//! Cleanup's scan finds every object that a reader would resolve, and no value makes it panic.
#![no_main]

libfuzzer_sys::fuzz_target!(|value: &[u8]| kafka_claim_check::fuzz_scan(value));
