//! Starting the workers that are written in Python and Java.
//!
//! Each takes the file for its history, its process number, the topic, the store's URL, and then `name=value` pairs.

use std::io::Write;
use std::time::Duration;

use tokio::process::Command;

use crate::history::{Id, file_of};
use crate::servers::{self, kafka, s3};
use crate::spec::{DELIVERY_TIMEOUT_MS, MAX_UPLOAD_AGE, Spec, threshold};
use crate::topics::{Group, Store, Topic};

const JAVA_PACE: Duration = Duration::from_millis(20);

pub fn python(spec: &Spec) -> Command {
    let mut python = Command::new("python3");
    python.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/campaign/workers/member.py"));
    let assignor = spec.assignor(Group::Sequential).map(|name| format!("partition.assignment.strategy={name}"));
    python.args(arguments(spec)).args(member_properties(spec)).args(assignor);
    python
}

/// Java's first choice of assignor is `range` already.
pub fn java_member(spec: &Spec) -> Command {
    let mut java = java(spec, "Member");
    java.args(member_properties(spec));
    java
}

pub fn java_producer(spec: &Spec) -> Command {
    let mut java = java(spec, "Sender");
    java.arg(format!("bootstrap.servers={}", kafka::LINKS));
    java.arg(format!("delivery.timeout.ms={DELIVERY_TIMEOUT_MS}"));
    java.args(["request.timeout.ms=5000", "linger.ms=50", "reconnect.backoff.max.ms=500"]);
    // With more, Kafka can take a producer's later batch before its first. See docs/guarantees.md.
    java.arg("max.in.flight.requests.per.connection=1");
    java.arg(format!("claim.check.threshold={}", threshold(Topic::Input)));
    java.arg(format!("claim.check.max.upload.age={}s", MAX_UPLOAD_AGE.as_secs()));
    java
}

/// Writes each payload of a Java producer to standard output, after its length, until that producer has gone.
pub fn write_payloads(process: u32) -> std::io::Result<()> {
    for count in 0.. {
        let payload = Id(process, count).payload();
        let mut output = std::io::stdout();
        output.write_all(&[&(payload.len() as u32).to_be_bytes(), &payload[..]].concat())?;
        output.flush()?;
        std::thread::sleep(JAVA_PACE);
    }
    Ok(())
}

fn java(spec: &Spec, class: &str) -> Command {
    let mut java = servers::java(&crate::from_script("MEMBER_CLASSPATH"));
    java.arg(format!("-Dcampaign={}", std::env::current_exe().unwrap().display()));
    // A heap that is resident from the start does not look like a leak.
    java.args(["-Xms128m", "-Xmx128m", "-XX:+AlwaysPreTouch", class]).args(arguments(spec));
    java.args(["claim.check.retry.for=2s", "claim.check.stall.timeout=3s"]);
    java.arg(format!("claim.check.batch.memory.budget={}", spec.memory_budget()));
    java
}

fn member_properties(spec: &Spec) -> impl Iterator<Item = String> {
    spec.member_properties(Group::Sequential).into_iter().map(|(name, value)| format!("{name}={value}"))
}

fn arguments(spec: &Spec) -> Vec<String> {
    let history = file_of(&spec.folder, spec.process).display().to_string();
    let mut arguments = vec![history, spec.process.to_string(), spec.topic(Topic::Input), spec.url(Store::S3)];
    arguments.extend(s3::OPTIONS.map(|(name, value)| format!("claim.check.store.option.{name}={value}")));
    arguments
}
