//! Collects the crate's metrics for a program that has no recorder of its own.

use std::time::Duration;

pub use metrics;
pub use metrics_exporter_prometheus::{PrometheusHandle, PrometheusRecorder};

use metrics_exporter_prometheus::PrometheusBuilder;

const SECONDS: &[f64] = &[0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0, 300.0];
const UPKEEP_EVERY: Duration = Duration::from_secs(5);

/// Returns a builder whose recorder reports durations as histograms.
#[allow(clippy::missing_panics_doc, reason = "the buckets are a constant")]
pub fn builder() -> PrometheusBuilder {
    PrometheusBuilder::new().set_buckets(SECONDS).expect("there are buckets")
}

pub fn recorder() -> PrometheusRecorder {
    builder().build_recorder()
}

/// Makes a new recorder that of the process, unless it has one already.
pub fn install() -> PrometheusHandle {
    let recorder = recorder();
    let handle = recorder.handle();
    _ = metrics::set_global_recorder(recorder);
    handle
}

/// Runs for ever. Without it, a recorder that nobody reads keeps every sample.
pub async fn upkeep(handle: PrometheusHandle) {
    loop {
        tokio::time::sleep(UPKEEP_EVERY).await;
        handle.run_upkeep();
    }
}
