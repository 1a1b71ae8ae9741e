//! Starting the members that are written in Python and Java.
//!
//! Each takes the file for its history, its process number, the topic, the store's URL, and then `name=value` pairs.

use tokio::process::Command;

use crate::history::file_of;
use crate::servers::{self, s3};
use crate::spec::Spec;
use crate::topics::{Group, Store, Topic};

pub fn python(spec: &Spec) -> Command {
    let mut python = Command::new("python3");
    python.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/campaign/workers/member.py"));
    let assignor = spec.assignor(Group::Sequential).map(|name| format!("partition.assignment.strategy={name}"));
    python.args(arguments(spec)).args(assignor);
    python
}

/// Java's first choice of assignor is `range` already.
pub fn java(spec: &Spec) -> Command {
    let mut java = servers::java(&crate::from_script("MEMBER_CLASSPATH"));
    // A heap that is resident from the start does not look like a leak.
    java.args(["-Xms128m", "-Xmx128m", "-XX:+AlwaysPreTouch", "Member"]).args(arguments(spec));
    java
}

fn arguments(spec: &Spec) -> Vec<String> {
    let history = file_of(&spec.folder, spec.process).display().to_string();
    let mut arguments = vec![history, spec.process.to_string(), spec.topic(Topic::Input), spec.url(Store::S3)];
    arguments.extend(s3::OPTIONS.map(|(name, value)| format!("claim.check.store.option.{name}={value}")));
    arguments.extend(spec.member_properties(Group::Sequential).iter().map(|(name, value)| format!("{name}={value}")));
    arguments
}
