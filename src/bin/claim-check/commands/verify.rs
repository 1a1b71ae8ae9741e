//! `claim-check verify`

use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::Args;
use kafka_claim_check::cleanup::{self, Fault, Report, Verified};
use serde_json::{Value, json};

use crate::metrics_file::{Gauges, MetricsArgs};
use crate::options::store::StoreArgs;
use crate::options::topics::{TopicsArgs, count_refused, print_gone, print_refused};
use crate::output::{self, Output, position, printable};
use crate::signal::unless_stopped;

const EXAMPLES: &str = "\
Examples:
  claim-check verify -b localhost:9092 -t videos --store s3://bucket/payloads
  claim-check verify -b localhost:9092 --all-topics -t videos.dlq --store s3://bucket/payloads
  claim-check verify -F client.properties -t videos --store /mnt/nas --deep --json";

/// List the records whose object is missing or has the wrong size
#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub struct Verify {
    /// Also download each payload and compare its checksum
    #[arg(long)]
    deep: bool,

    #[command(flatten)]
    kafka: TopicsArgs,

    #[command(flatten)]
    store: StoreArgs,

    #[command(flatten)]
    metrics: MetricsArgs,
}

impl Verify {
    pub async fn run(self, output: Output) -> Result<ExitCode> {
        let mut gauges = Gauges::of("verify");
        let outcome = self.check(output, &mut gauges).await;
        self.metrics.write(gauges, outcome)
    }

    async fn check(&self, mut output: Output, gauges: &mut Gauges) -> Result<ExitCode> {
        let (cluster, ()) = tokio::try_join!(self.kafka.connect(true), self.store.check_reachable())?;
        let store = self.store.builder()?.build()?;
        let verify = self.kafka.select(cleanup::Verify::all_topics, cleanup::Verify::new, cleanup::Verify::topic);
        let verify = verify.deep(self.deep).on_progress(output::cleanup_progress());
        let report = unless_stopped(verify.run_each(&cluster, &store)).await?.context("interrupted")??;
        drop(verify);

        set_gauges(gauges, &report);
        let is_single = self.kafka.single().is_some();
        for (topic, outcome) in &report.topics {
            match outcome {
                Err(error) if is_single => return Err(error.clone().into()),
                Err(error) => print_refused(&mut output, topic, error).await?,
                Ok(verified) => {
                    print_faults(&mut output, &verified.faults).await?;
                    if !is_single {
                        let (text, mut json) = summary(&[verified]);
                        json["topic"] = json!(topic);
                        json["status"] = json!("checked");
                        output.report(&format!("{topic}\t{text}"), json).await?;
                    }
                }
            }
        }
        print_gone(&mut output, &report).await?;

        let all = Vec::from_iter(report.topics.values().flatten());
        let refused = count_refused(&report);
        let (mut text, mut json) = summary(&all);
        if !is_single {
            text = format!("In all, {text}. {refused} of {} topics were refused", report.topics.len());
            json["refused"] = json!(refused);
        }
        output.report(&text, json).await?;
        let is_sound = refused == 0 && all.iter().all(|verified| verified.faults.is_empty());
        Ok(if is_sound { ExitCode::SUCCESS } else { ExitCode::FAILURE })
    }
}

fn set_gauges(gauges: &mut Gauges, report: &Report<Verified>) {
    for (topic, outcome) in &report.topics {
        let labels = [("topic", &**topic)];
        gauges.set("refused", "Whether the topic was refused.", &labels, outcome.is_err().into());
        let Ok(verified) = outcome else { continue };
        gauges.set("references", "The references that were checked.", &labels, verified.references);
        gauges.set("faults", "The references that cannot be resolved.", &labels, verified.faults.len() as u64);
        gauges.set("erased", "The references whose payload has been erased.", &labels, verified.erased);
    }
}

async fn print_faults(output: &mut Output, faults: &[Fault]) -> Result<()> {
    for Fault { topic, partition, offset, error, .. } in faults {
        let kind = format!("{:?}", error.kind());
        let reason = error.to_string();
        let text = format!("{}\t{kind}\t{}", position(topic, *partition, *offset), printable(&reason));
        let json = json!({ "topic": topic, "partition": partition, "offset": offset, "kind": kind, "error": reason });
        output.report(&text, json).await?;
    }
    Ok(())
}

fn summary(topics: &[&Verified]) -> (String, Value) {
    let references: u64 = topics.iter().map(|verified| verified.references).sum();
    let faults: usize = topics.iter().map(|verified| verified.faults.len()).sum();
    let unchecked: u64 = topics.iter().map(|verified| verified.unchecked).sum();
    let mut text = format!("{faults} of {references} references cannot be resolved");
    let mut json = json!({ "references": references, "faults": faults });
    if unchecked > 0 {
        text += &format!(", and {unchecked} records in bakdata's format were not checked");
        json["unchecked"] = json!(unchecked);
    }
    let erased: u64 = topics.iter().map(|verified| verified.erased).sum();
    if erased > 0 {
        text += &format!(", and {erased} have been erased");
        json["erased"] = json!(erased);
    }
    let unmarked: u64 = topics.iter().map(|verified| verified.unmarked).sum();
    if unmarked > 0 {
        text += &format!(", and {unmarked} records look like references but lack the header (see --resolve-unmarked)");
        json["unmarked"] = json!(unmarked);
    }
    (text, json)
}
