//! The first byte is a flag and a codec's id. The rest is a value, and a compressed object.
#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| kafka_claim_check::fuzz_bakdata(bytes));
