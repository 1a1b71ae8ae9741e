//! Brokers, stores and payloads for the tests.

pub mod brokers;
pub mod clients;
pub mod faulty;
pub mod fetched;
#[cfg(feature = "cli")]
pub mod gateway;
pub mod kafka;
pub mod kafka_proxy;
#[cfg(feature = "s3")]
pub mod mock_s3;
pub mod ports;
pub mod stores;
pub mod watching;

use std::time::Duration;

use bytes::Bytes;

pub const KIB: usize = 1 << 10;
pub const MIB: usize = 1 << 20;

/// Fails a test that would otherwise wait for ever.
pub async fn deadline<T>(test: impl Future<Output = T>) -> T {
    tokio::time::timeout(Duration::from_secs(150), Box::pin(test)).await.expect("the test ran past its deadline")
}

/// Like [`deadline`], but runs the test in a process of its own.
///
/// A test that calls `broker_down` needs this. The mock broker closes its port and binds it again, and aborts the
/// process if that fails. It fails while another test starts a program, because the child briefly holds every socket.
pub async fn in_own_process(test: impl Future<Output = ()>) {
    if is_child() {
        return deadline(test).await;
    }
    let report = String::from_utf8(deadline(output_of(&mut this_test_again(&[]))).await).unwrap();
    assert!(report.contains(" 1 passed"), "{report}");
}

/// Waits for something that no barrier can signal. The test's deadline bounds it.
pub async fn until(mut condition: impl AsyncFnMut() -> bool) {
    while !condition().await {
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
}

/// Waits until every task of this runtime is waiting, and none of its blocking work is running.
///
/// Only then does tokio's paused clock move on. This needs the current-thread runtime, and does not see what
/// librdkafka's threads or a server are doing.
pub async fn idle() {
    struct Paused;
    impl Drop for Paused {
        fn drop(&mut self) {
            tokio::time::resume();
        }
    }
    // The test's deadline stands still with the clock, so a thread keeps the time.
    let ((_running, ended), (expire, expired)) = (std::sync::mpsc::channel::<()>(), tokio::sync::oneshot::channel());
    std::thread::spawn(move || expire.send(ended.recv_timeout(kafka::WAIT)));
    tokio::time::pause();
    let _paused = Paused;
    tokio::select! {
        () = tokio::time::sleep(Duration::from_millis(1)) => {}
        _ = expired => panic!("the runtime never became idle"),
    }
}

/// Lets a future get as far as it can, and fails if it finishes.
pub async fn assert_waits(future: impl Future<Output: std::fmt::Debug>) {
    tokio::select! {
        biased;
        output = future => panic!("it did not wait, and gave {output:?}"),
        () = idle() => {}
    }
}

/// Lets a time limit pass that is kept by the real clock, for a test of what that limit does or does not do.
pub async fn outlast(limit: Duration) {
    tokio::time::sleep(2 * limit).await;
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

/// A command that runs the calling test again in a process of its own, where [`is_child`] is true.
pub fn this_test_again(wrapper: &[&str]) -> tokio::process::Command {
    let (test_binary, thread) = (std::env::current_exe().unwrap(), std::thread::current());
    let mut words = wrapper.iter().copied().chain([test_binary.to_str().unwrap()]);
    let mut command = tokio::process::Command::new(words.next().unwrap());
    command.args(words).args(["--exact", thread.name().unwrap(), "--include-ignored", "--nocapture"]);
    command.env("CLAIM_CHECK_TEST_CHILD", "1").kill_on_drop(true);
    command
}

pub fn is_child() -> bool {
    std::env::var_os("CLAIM_CHECK_TEST_CHILD").is_some()
}

/// The Java class path that `scripts/services` has for a server.
pub async fn classpath(name: &str) -> String {
    let mut services = tokio::process::Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/services"));
    String::from_utf8(output_of(services.args(["classpath", name])).await).unwrap().trim().to_owned()
}

/// Sends a signal, such as `-STOP`, to a process that the test has started.
pub async fn signal(process: &tokio::process::Child, signal: &str) {
    output_of(tokio::process::Command::new("kill").args([signal, &process.id().unwrap().to_string()])).await;
}

/// What a command that must succeed prints.
pub async fn output_of(command: &mut tokio::process::Command) -> Vec<u8> {
    let output = command.output().await.unwrap_or_else(|error| panic!("cannot run {command:?}: {error}"));
    assert!(output.status.success(), "{command:?} failed: {}", String::from_utf8_lossy(&output.stderr));
    output.stdout
}
