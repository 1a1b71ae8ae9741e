//! `claim-check erase`

use std::ffi::OsString;
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::{ArgGroup, Args};
use kafka_claim_check::operator::{self, ErasedRecord};
use serde_json::json;

use crate::kafka::KafkaArgs;
use crate::output::{self, Output, position, printable};
use crate::signal::unless_stopped;
use crate::store::StoreArgs;

const EXAMPLES: &str = "\
Examples:
  claim-check erase -b localhost:9092 -t videos --store s3://bucket/payloads --key user-7
  claim-check erase -b localhost:9092 -t videos --store s3://bucket/payloads --at 0:1234 --delete";

const MAY_REMAIN: [&str; 4] = [
    "the records' keys and headers, which are in Kafka",
    "earlier values that compaction has replaced, until `gc` collects them",
    "copies that were uploaded again, to this or another topic",
    "old versions in a versioned bucket, replicas and backups",
];

/// Delete the payloads of chosen records, so that consumers skip them. A dry run without --delete
#[derive(Args)]
#[command(after_help = EXAMPLES, group = ArgGroup::new("records").required(true).args(["key", "at"]))]
pub struct Erase {
    /// Select every record with this key. This reads the whole topic
    #[arg(short, long)]
    key: Option<OsString>,

    /// Select the record at this position
    #[arg(long, value_name = "PARTITION:OFFSET", value_parser = crate::partition_and_offset)]
    at: Option<(i32, i64)>,

    /// Erase the payloads instead of only listing them
    #[arg(long)]
    delete: bool,

    #[command(flatten)]
    kafka: KafkaArgs,

    #[command(flatten)]
    store: StoreArgs,
}

impl Erase {
    pub async fn run(self, mut output: Output) -> Result<ExitCode> {
        let config = self.kafka.cluster.config(&[])?;
        let topic = &self.kafka.topic;
        let ((cluster, _), ()) = tokio::try_join!(self.kafka.connect(&config, None), self.store.check_reachable())?;
        let erase = match (self.at, self.key.clone()) {
            (Some((partition, offset)), _) => operator::Erase::at(topic, partition, offset),
            (None, key) => operator::Erase::key(topic, key.unwrap_or_default().into_encoded_bytes()),
        };
        let erase = erase.delete(self.delete).on_progress(output::cleanup_progress());
        let store = self.store.builder()?.build()?;
        let erased = unless_stopped(erase.run(&cluster, &store)).await?.context("interrupted: run it again")??;
        drop(erase);

        let done = if self.delete { "erased" } else { "would erase" };
        for ErasedRecord { partition, offset, uri, refusal, is_missing, .. } in &erased.records {
            let refusal = refusal.as_ref().map(|refusal| output::describe(refusal));
            let url = uri.as_deref().unwrap_or("");
            let outcome = match &refusal {
                Some(why) => format!("not erased: {why}"),
                None if *is_missing => format!("{done} {url} (not found in the store)"),
                None => format!("{done} {url}"),
            };
            let json = json!({
                "topic": topic,
                "partition": partition,
                "offset": offset,
                "uri": uri,
                "erased": self.delete && refusal.is_none(),
                "missing": is_missing,
                "error": refusal,
            });
            output.report(&format!("{}\t{}", position(topic, *partition, *offset), printable(&outcome)), json).await?;
        }

        let found = erased.records.len();
        let refused = erased.records.iter().filter(|it| it.refusal.is_some()).count();
        let missing = erased.records.iter().filter(|it| it.is_missing).count();
        let mut text = format!("Of {found} records, {done} {}.", found - refused);
        if missing > 0 {
            text +=
                &format!(" The store lacked {missing} of the objects: check that it is the right one, and is mounted.");
        }
        if !self.delete {
            text += " This was a dry run: add --delete.";
        }
        text += &format!(" These may remain:\n- {}", MAY_REMAIN.join("\n- "));
        let json = json!({
            "records": found,
            "refused": refused,
            "missing": missing,
            "dry_run": !self.delete,
            "versioned": erased.is_versioned,
            "may_remain": MAY_REMAIN,
        });
        output.report(&text, json).await?;
        if erased.is_versioned {
            output::note(
                "warning",
                "the bucket is versioned, and keeps these payloads until their old versions are deleted",
            );
        }
        if found == 0 {
            output::note("warning", "no record with a value was found");
        }
        Ok(if refused == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE })
    }
}
