//! `claim-check status`

use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::Args;
use kafka_claim_check::ErrorKind;
use kafka_claim_check::operator::{self, PartitionStatus};
use serde_json::json;

use crate::options::kafka::KafkaArgs;
use crate::options::store::StoreArgs;
use crate::output::{self, Output, printable};
use crate::signal::unless_stopped;

const EXAMPLES: &str = "\
Examples:
  claim-check status -b localhost:9092 -t videos -G viewers --store s3://bucket/payloads
  claim-check status -F client.properties -t videos -G viewers --store /mnt/nas --json";

/// The default of the consumers' `max_payload_size`.
const EAGER_LIMIT: u64 = 256 << 20;

/// Show a consumer group's offset and lag in each partition, and whether its next record can be resolved
#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub struct Status {
    /// The consumer group. This command does not join it
    #[arg(short = 'G', long)]
    group: String,

    #[command(flatten)]
    kafka: KafkaArgs,

    #[command(flatten)]
    store: StoreArgs,
}

impl Status {
    pub async fn run(self, mut output: Output) -> Result<ExitCode> {
        let (cluster, _) = self.kafka.connect(&self.kafka.cluster.config(&[])?, None).await?;
        let store = self.store.with_short_timeouts()?;
        let topic = &self.kafka.topic;
        let spinner = output::spinner();
        spinner.set_message("checking each partition's next record");
        let partitions = operator::status(&cluster, &store, topic, &self.group);
        let partitions = unless_stopped(partitions).await?.context("interrupted")??;
        drop(spinner);

        for status @ PartitionStatus { partition, committed, lag, waits_at, error, .. } in &partitions {
            let cause = error.as_ref().map(|error| output::describe(error));
            let advice = next_step(status);
            let state = match (waits_at, &cause) {
                (None, _) => "caught up".into(),
                (Some(offset), None) => format!("nothing blocks offset {offset}"),
                (Some(offset), Some(cause)) => format!("stuck at offset {offset}: {}", printable(cause)),
            };
            let position = committed.map_or("none".into(), |offset| offset.to_string());
            let mut text = format!("{topic}-{partition}\tcommitted {position}\tlag {lag}\t{state}");
            text.extend(advice.iter().map(|advice| format!("\n\tnext: {advice}")));
            let json = json!({
                "topic": topic,
                "partition": partition,
                "committed": committed,
                "lag": lag,
                "waits_at": waits_at,
                "kind": error.as_ref().map(|error| format!("{:?}", error.kind())),
                "error": cause,
                "next_step": advice,
            });
            output.report(&text, json).await?;
        }
        if partitions.iter().any(|status| status.error.is_some()) {
            return Ok(ExitCode::FAILURE);
        }
        // If each next record is inline, nothing has shown yet that the store is there.
        self.store.check_reachable().await.map(|()| ExitCode::SUCCESS)
    }
}

fn next_step(status: &PartitionStatus) -> Option<String> {
    let partition = status.partition;
    let offset = status.waits_at?;
    let reset =
        format!("stop the group, and move it to offset {} with kafka-consumer-groups.sh --reset-offsets", offset + 1);
    Some(match status.error.as_ref().map(|error| error.kind()) {
        None if status.stored_payload_size > Some(EAGER_LIMIT) => {
            "its payload is over 256 MiB, so the consumers must be lazy or have a higher max_payload_size".into()
        }
        None => return None,
        Some(ErrorKind::Missing | ErrorKind::Corrupt) if !status.is_erasable => {
            format!("restore the object; or {reset}")
        }
        Some(ErrorKind::Missing | ErrorKind::Corrupt) => {
            format!("restore the object, or give it up with `claim-check erase --at {partition}:{offset} --delete`")
        }
        Some(ErrorKind::OutsideStore) => {
            format!("give the consumers that store too, and this command --also-read; or {reset}")
        }
        Some(ErrorKind::Unsupported) => "upgrade the consumers, and this command".into(),
        Some(ErrorKind::Malformed) => reset,
        Some(ErrorKind::Denied) => "give these credentials, and the consumers', the right to read the object".into(),
        Some(_) => "check the store and its address; the consumers go on by themselves once it answers".into(),
    })
}
