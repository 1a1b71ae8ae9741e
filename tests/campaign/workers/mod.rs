//! The clients under test, each a process of its own on the public API. One stops when its standard input closes.

mod bindings;
mod group;
mod member;
mod operator;
mod pipeline;
mod plain;
mod producer;

use std::fmt::Display;

use serde::{Deserialize, Serialize};
use tokio::io::AsyncReadExt;
use tokio::process::Command;

use crate::history::Recorder;
use crate::spec::Spec;
use crate::topics::{Group, Topic};
use member::Member;

pub use bindings::write_payloads;
pub use operator::{collect_all, collect_slowly};
pub use plain::Plain;
pub use producer::{fill_before_recreation, resend_one_reference, send_lasting_records};

/// The status of a worker that met an error which calls for a restart, such as being fenced.
pub const GAVE_UP: i32 = 3;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Role {
    /// It also erases some of its records.
    Producer(Topic),
    /// Writes a few records to each topic that has no other writer.
    SideProducer,
    Member(Group, Style),
    PythonMember,
    JavaMember,
    JavaProducer,
    Pipeline,
    Copier,
    Collector,
    Plain(Plain),
    Gateway,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Style {
    Eager,
    /// It calls `recv_many`.
    Batches,
    Lazy,
}

pub fn command(spec: &Spec) -> Command {
    match spec.role {
        Role::PythonMember => bindings::python(spec),
        Role::JavaMember => bindings::java_member(spec),
        Role::JavaProducer => bindings::java_producer(spec),
        Role::Gateway => crate::gateway::command(spec),
        _ => {
            let mut command = Command::new(std::env::current_exe().unwrap());
            command.args(["worker", &serde_json::to_string(spec).unwrap()]);
            command
        }
    }
}

pub async fn play(spec: Spec) -> ! {
    // A panic in any task is a finding.
    std::panic::set_hook(Box::new(|panic| {
        eprintln!("{panic}");
        std::process::exit(101);
    }));
    let recorder = Recorder::open(&spec.folder, spec.process);
    let outcome = match spec.role {
        Role::Producer(topic) => producer::run(&spec, &[topic], &recorder).await,
        Role::SideProducer => producer::run(&spec, &producer::SIDE_TOPICS, &recorder).await,
        Role::Member(group, Style::Lazy) => {
            let member = Member::join(&spec, group, recorder, |builder| builder.build_lazy());
            member.until_stopped(member.consume(&spec, 1)).await
        }
        Role::Member(group, style) => {
            let member = Member::join(&spec, group, recorder, |builder| builder.build());
            member.until_stopped(member.consume(&spec, if style == Style::Batches { 50 } else { 1 })).await
        }
        Role::Pipeline => {
            let member = Member::join(&spec, Group::Pipeline, recorder, |builder| builder.build());
            member.until_stopped(pipeline::run(&spec, &member)).await
        }
        Role::Copier => operator::copy(&spec).await,
        Role::Collector => operator::collect(&spec, &recorder).await,
        Role::Plain(role) => exit(plain::run(&spec, role, recorder).await),
        Role::PythonMember | Role::JavaMember | Role::JavaProducer | Role::Gateway => {
            unreachable!("they are other programs")
        }
    };
    exit(outcome)
}

/// Returning would wait for the thread that reads standard input.
fn exit(outcome: Result<(), impl Display>) -> ! {
    std::process::exit(outcome.inspect_err(|error| eprintln!("{error}")).map_or(GAVE_UP, |()| 0))
}

async fn told_to_stop() {
    _ = tokio::io::stdin().read(&mut [0]).await;
}
