//! Brokers, stores and payloads for the tests.

pub mod kafka;

use std::time::Duration;

use bytes::Bytes;

pub const KIB: usize = 1 << 10;
pub const MIB: usize = 1 << 20;

/// Fails a test that would otherwise wait for ever.
pub async fn deadline<T>(test: impl Future<Output = T>) -> T {
    tokio::time::timeout(Duration::from_secs(150), Box::pin(test)).await.expect("the test ran past its deadline")
}

/// Waits for something that no barrier can signal. The test's deadline bounds it.
pub async fn until(mut condition: impl AsyncFnMut() -> bool) {
    while !condition().await {
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
}

/// A name for a topic, group or folder that no other test or run uses.
pub fn unique(name: &str) -> String {
    format!("{name}-{}", uuid::Uuid::new_v4().simple())
}

/// Bytes that do not compress, the same for the same seed.
pub fn payload(seed: u64, size: usize) -> Bytes {
    let mut bytes = vec![0; size];
    blake3::Hasher::new().update(&seed.to_le_bytes()).finalize_xof().fill(&mut bytes);
    bytes.into()
}
