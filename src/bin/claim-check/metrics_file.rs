//! Writes a run's totals in Prometheus's text format, for node_exporter's textfile collector.

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::UNIX_EPOCH;

use anyhow::{Context, Result};
use clap::Args;

#[derive(Args)]
#[command(next_help_heading = "Output")]
pub struct MetricsArgs {
    /// Write the totals to this file in Prometheus's text format, even if the run fails
    #[arg(long, value_name = "FILE")]
    metrics_file: Option<PathBuf>,
}

/// One command's gauges. Each has its help text and its samples.
pub struct Gauges {
    command: &'static str,
    by_name: BTreeMap<&'static str, (&'static str, Vec<String>)>,
}

impl Gauges {
    pub fn of(command: &'static str) -> Self {
        Self { command, by_name: BTreeMap::new() }
    }

    pub fn set(&mut self, name: &'static str, help: &'static str, labels: &[(&str, &str)], value: u64) {
        let escaped = |text: &str| text.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n");
        let labels = Vec::from_iter(labels.iter().map(|(name, value)| format!("{name}=\"{}\"", escaped(value))));
        let labels = if labels.is_empty() { String::new() } else { format!("{{{}}}", labels.join(",")) };
        self.by_name.entry(name).or_insert((help, Vec::new())).1.push(format!("{labels} {value}"));
    }

    fn text(&self) -> String {
        let family = |(name, (help, samples)): (&&str, &(&str, Vec<String>))| {
            let name = format!("claim_check_{}_{name}", self.command);
            let samples: String = samples.iter().map(|sample| format!("{name}{sample}\n")).collect();
            format!("# HELP {name} {help}\n# TYPE {name} gauge\n{samples}")
        };
        self.by_name.iter().map(family).collect()
    }
}

impl MetricsArgs {
    /// Adds the outcome to the gauges, writes them, and passes the outcome on.
    pub fn write(&self, mut gauges: Gauges, outcome: Result<ExitCode>) -> Result<ExitCode> {
        let Some(path) = &self.metrics_file else { return outcome };
        let is_success = outcome.as_ref().is_ok_and(|status| *status == ExitCode::SUCCESS);
        gauges.set("success", "Whether the exit status was 0.", &[], is_success.into());
        gauges.set("last_run_timestamp_seconds", "When the run ended.", &[], UNIX_EPOCH.elapsed()?.as_secs());
        // The collector may read at any moment, and ignores this extension.
        let partial = path.with_added_extension(format!("{}.tmp", std::process::id()));
        let written = fs::write(&partial, gauges.text()).and_then(|()| fs::rename(&partial, path));
        let written = written.inspect_err(|_| _ = fs::remove_file(&partial));
        outcome.and_then(|status| written.map(|()| status).with_context(|| format!("cannot write {path:?}")))
    }
}
