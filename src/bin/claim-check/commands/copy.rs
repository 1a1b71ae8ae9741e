//! `claim-check copy`

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result, bail};
use clap::Args;
use indicatif::HumanBytes;
use kafka_claim_check::internal::builder_like;
use kafka_claim_check::operator::{Copied, CopyTopic};
use serde_json::json;

use crate::Usage;
use crate::options::format::FormatArgs;
use crate::options::kafka::{self, KafkaArgs};
use crate::options::range::RangeArgs;
use crate::options::store::StoreArgs;
use crate::output::{self, Output};
use crate::signal::unless_stopped;

const EXAMPLES: &str = "\
Examples:
  claim-check copy -b localhost:9092 -t videos --store s3://old/payloads --to videos2 --to-store s3://new/payloads -G move -e
  claim-check copy -F old.properties -t videos --store s3://old/payloads --to videos --to-config new.properties --to-store s3://new/payloads
  claim-check copy -b localhost:9092 -t images --store /mnt/nas --to images.plain --inline -e";

/// Copy a topic's records and their payloads to another topic, store or cluster, or back to plain records
#[derive(Args)]
#[command(after_help = EXAMPLES, mut_arg("partition", |partition| partition.hide(true)))]
pub struct Copy {
    /// The target topic. It must exist and have the same number of partitions
    #[arg(long, value_name = "TOPIC")]
    to: String,

    /// The store for the copies' payloads [default: that of --store]
    #[arg(long, value_name = "URL")]
    to_store: Option<String>,

    /// The target's brokers [default: the source's]
    #[arg(long, value_name = "BROKERS")]
    to_brokers: Option<String>,

    /// A properties file for the target cluster. With this or --to-brokers, -F and -X apply only to the source
    #[arg(long, value_name = "FILE")]
    to_config: Option<PathBuf>,

    /// Put each payload inline in its record, and use no store for the copies
    #[arg(long, conflicts_with = "to_store")]
    inline: bool,

    /// Commit the offsets of copied records for this consumer group, and resume from them
    #[arg(short = 'G', long)]
    group: Option<String>,

    #[command(flatten)]
    kafka: KafkaArgs,

    #[command(flatten)]
    range: RangeArgs,

    #[command(flatten)]
    store: StoreArgs,

    #[command(flatten)]
    format: FormatArgs,
}

impl Copy {
    pub async fn run(self, mut output: Output) -> Result<ExitCode> {
        let copy = self.options()?;
        let config = self.kafka.cluster.config(&[])?;
        let ((source, _), ()) = tokio::try_join!(self.kafka.connect(&config, None), self.store.check_read_only())?;
        let target = match (&self.to_brokers, &self.to_config) {
            (None, None) => source.clone(),
            (brokers, file) => kafka::connect(&kafka::config(&[], file.as_slice(), &[], brokers.as_deref())?).await?,
        };
        let from = self.store.builder()?.build()?;
        let to = match &self.to_store {
            Some(url) => builder_like(&self.store.builder()?, url).build()?,
            None => from.clone(),
        };

        let spinner = output::spinner();
        let copy = copy.on_progress(move |copied| spinner.set_message(describe(&copied)));
        let copied = unless_stopped(copy.run((&source, &from), (&target, &to))).await?.context("interrupted")??;
        drop(copy);
        let json = json!({ "records": copied.records, "bytes": copied.bytes, "erased": copied.erased });
        output.report(&describe(&copied), json).await?;
        Ok(ExitCode::SUCCESS)
    }

    fn options(&self) -> Result<CopyTopic> {
        if self.range.partition.is_some() {
            bail!(Usage("copy takes every partition, and has no -p"));
        }
        let mut copy = CopyTopic::new(&self.kafka.topic, &self.to).inline(self.inline).stop_at_end(self.range.exit);
        if let Some(start) = self.range.offset.clone() {
            copy = copy.start(start);
        }
        if let Some(count) = self.range.count {
            copy = copy.count(count);
        }
        if let Some(group) = &self.group {
            copy = copy.group(group);
        }
        if let Some(format) = self.format.bakdata()? {
            copy = copy.bakdata(format);
        }
        Ok(copy)
    }
}

fn describe(Copied { records, bytes, erased, .. }: &Copied) -> String {
    format!("copied {records} records ({}), and skipped {erased} that were erased", HumanBytes(*bytes))
}
