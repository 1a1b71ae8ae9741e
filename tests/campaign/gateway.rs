//! The process of `claim-check gateway`: how it is started, and what its files tell of it.

use std::fs::File;
use std::path::{Path, PathBuf};

use tokio::process::Command;

use crate::history::{Entry, Event, now};
use crate::servers::kafka;
use crate::spec::{Spec, log_of, store_options, threshold};
use crate::topics::{Store, Topic};
use crate::workers::Role;

/// The brokers' ports follow this one.
pub const ADDRESS: &str = "127.0.0.1:22000";

/// It reaches the brokers and S3 through the same links as the library's workers, so it meets the same faults.
pub fn command(spec: &Spec) -> Command {
    let mut command = Command::new(crate::from_script("GATEWAY"));
    command.args(["gateway", "--listen", ADDRESS, "--brokers", kafka::LINKS, "--store", &spec.url(Store::S3)]);
    command.args(["--threshold", &threshold(Topic::Input).to_string()]);
    let budget = ("batch_memory_budget", spec.memory_budget().to_string());
    for (name, value) in store_options(Store::S3).into_iter().chain([budget]) {
        command.args(["--store-option", &format!("{name}={value}")]);
    }
    command.args(spec.compresses().then_some("--compress")).args(spec.encrypts().then_some("--encrypt"));
    command.env("AWS_EC2_METADATA_DISABLED", "true");
    command.stdout(File::create(announcement(&spec.folder, spec.process)).unwrap());
    command
}

/// It prints its addresses once it has checked the store and the brokers.
pub fn has_started(folder: &Path, process: u32) -> bool {
    announcement(folder, process).metadata().is_ok_and(|file| file.len() > 0)
}

/// A panic in one of its tasks does not end the process, so only the log shows it.
pub fn panics(folder: &Path) -> Vec<Entry> {
    let panic_of = |process| {
        let log = std::fs::read(log_of(folder, process, Role::Gateway)).ok()?;
        let line = String::from_utf8_lossy(&log).lines().find(|line| line.contains("panicked at"))?.to_owned();
        Some(Entry { micros: now(), process, event: Event::Crashed(line) })
    };
    // Each process has at least one file.
    (1..=folder.read_dir().unwrap().count() as u32).filter_map(panic_of).collect()
}

fn announcement(folder: &Path, process: u32) -> PathBuf {
    folder.join(format!("{process}-Gateway.out"))
}
