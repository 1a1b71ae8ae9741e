//! No record batch makes the gateway panic, and one that it offloads and resolves comes back as it was.
#![no_main]

libfuzzer_sys::fuzz_target!(|batches: &[u8]| {
    kafka_claim_check::fuzz_batches(batches);
});
