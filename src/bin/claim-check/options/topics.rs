//! The options that name the topics of `gc`, `verify` and `erase`, and the lines that are printed about them.

use anyhow::Result;
use clap::Args;
use kafka_claim_check::cleanup::Report;
use kafka_claim_check::{Cluster, Error};
use serde_json::json;

use crate::options::kafka::{self, ClusterArgs};
use crate::output::{Output, describe, note, printable};

#[derive(Args)]
#[command(next_help_heading = "Kafka")]
pub struct TopicsArgs {
    /// The topic. Repeat the option for more topics
    #[arg(short, long = "topic", value_name = "TOPIC", required_unless_present = "all_topics")]
    pub topics: Vec<String>,

    /// Select every topic that has a folder in the store. `erase` searches every topic of the cluster
    #[arg(long)]
    pub all_topics: bool,

    #[command(flatten)]
    cluster: ClusterArgs,
}

impl TopicsArgs {
    /// Returns the topic if the run has only one. The report then has no line per topic.
    pub fn single(&self) -> Option<&str> {
        match &self.topics[..] {
            [topic] if !self.all_topics => Some(topic),
            _ => None,
        }
    }

    /// Applies the selection to one of the library's builders.
    pub fn select<T>(&self, all: impl FnOnce() -> T, one: impl FnOnce(String) -> T, add: fn(T, String) -> T) -> T {
        let mut topics = self.topics.iter().cloned();
        let first = if self.all_topics { all() } else { one(topics.next().expect("clap requires a topic")) };
        topics.fold(first, add)
    }

    /// Connects to the cluster. A single topic that must exist is checked at once, to fail early with the cause.
    pub async fn connect(&self, must_exist: bool) -> Result<Cluster> {
        let cluster = kafka::connect(&self.cluster.config(&[])?).await?;
        if must_exist && let Some(topic) = self.single() {
            cluster.check_leaders(topic).await?;
        }
        Ok(cluster)
    }
}

pub async fn print_refused(output: &mut Output, topic: &str, error: &Error) -> Result<()> {
    let kind = format!("{:?}", error.kind());
    let cause = describe(error);
    let json = json!({ "topic": topic, "status": "refused", "kind": kind, "error": cause });
    output.report(&format!("{topic}\trefused: {}", printable(&cause)), json).await
}

pub async fn print_gone<T>(output: &mut Output, report: &Report<T>) -> Result<()> {
    if report.topics.is_empty() {
        note("warning", "the store has no folder of any topic of this cluster: is it the right store?");
    }
    for topic in &report.gone {
        let text = format!("{topic}\tgone: no such topic exists, and its folder is kept");
        output.report(&text, json!({ "topic": topic, "status": "gone" })).await?;
    }
    Ok(())
}

pub fn count_refused<T>(report: &Report<T>) -> usize {
    report.topics.values().filter(|outcome| outcome.is_err()).count()
}
