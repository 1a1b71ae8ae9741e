//! The workers behind the gateway. They use rdkafka alone, and know nothing of stores or references.

mod member;
mod pipeline;
mod producer;

use rdkafka::error::KafkaResult;
use serde::{Deserialize, Serialize};

use crate::history::{Event, Recorder};
use crate::spec::Spec;
use crate::topics::Group;
use member::Member;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Plain {
    /// It writes to `Input`.
    Producer,
    Member(Group),
    Pipeline,
}

pub async fn run(spec: &Spec, role: Plain, recorder: Recorder) -> KafkaResult<()> {
    recorder.record(Event::BehindGateway);
    match role {
        Plain::Producer => producer::run(spec, &recorder).await,
        Plain::Member(group) => {
            let member = Member::join(spec, group, recorder);
            member.until_stopped(member.consume()).await
        }
        Plain::Pipeline => {
            let member = Member::join(spec, Group::Pipeline, recorder);
            member.until_stopped(pipeline::run(spec, &member)).await
        }
    }
}
