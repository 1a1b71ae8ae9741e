//! Cleanup's fast path finds every object that the parser finds.
#![no_main]

libfuzzer_sys::fuzz_target!(|value: &[u8]| kafka_claim_check::fuzz_naming(value));
