//! `claim-check verify`

use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::Args;
use kafka_claim_check::cleanup::{self, Fault, Verified};
use serde_json::json;

use crate::kafka::KafkaArgs;
use crate::output::{self, Output, position, printable};
use crate::signal::unless_stopped;
use crate::store::StoreArgs;

const EXAMPLES: &str = "\
Examples:
  claim-check verify -b localhost:9092 -t videos --store s3://bucket/payloads
  claim-check verify -F client.properties -t videos --store /mnt/nas --deep --json";

/// List the records whose object is missing or has the wrong size
#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub struct Verify {
    /// Also download each payload and compare its checksum
    #[arg(long)]
    deep: bool,

    #[command(flatten)]
    kafka: KafkaArgs,

    #[command(flatten)]
    store: StoreArgs,
}

impl Verify {
    pub async fn run(self, mut output: Output) -> Result<ExitCode> {
        let (config, topic) = (self.kafka.config(&[])?, &self.kafka.topic);
        let ((cluster, _), ()) = tokio::try_join!(self.kafka.connect(&config, None), self.store.check_read_only())?;
        let store = self.store.builder()?.build()?;
        let verify = cleanup::Verify::new(topic).deep(self.deep).on_progress(output::cleanup_progress());
        let Verified { references, faults, .. } =
            unless_stopped(verify.run(&cluster, &store)).await?.context("interrupted")??;
        drop(verify);

        for Fault { partition, offset, error, .. } in &faults {
            let (kind, reason) = (format!("{:?}", error.kind()), error.to_string());
            let text = format!("{}\t{kind}\t{}", position(topic, *partition, *offset), printable(&reason));
            let json =
                json!({ "topic": topic, "partition": partition, "offset": offset, "kind": kind, "error": reason });
            output.report(&text, json).await?;
        }
        let summary = format!("{} of {references} references cannot be resolved", faults.len());
        output.report(&summary, json!({ "references": references, "faults": faults.len() })).await?;
        Ok(if faults.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
    }
}
