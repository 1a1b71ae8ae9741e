//! No request or response makes the gateway panic, and a rewrite changes only what it is meant to.
#![no_main]

libfuzzer_sys::fuzz_target!(|frame: &[u8]| {
    kafka_claim_check::fuzz_frame(frame);
});
