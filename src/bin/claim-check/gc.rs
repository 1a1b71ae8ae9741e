//! `claim-check gc`

use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use clap::Args;
use indicatif::HumanBytes;
use kafka_claim_check::cleanup::{self, Collected, Tally};
use serde_json::{Value, json};

use crate::Usage;
use crate::kafka::KafkaArgs;
use crate::output::{self, Output};
use crate::signal::unless_stopped;
use crate::store::StoreArgs;

const EXAMPLES: &str = r"Examples:
  claim-check gc -b localhost:9092 -t videos --store s3://bucket/payloads
  claim-check gc -b localhost:9092 -t videos --store s3://bucket/payloads --no-copies --delete
  claim-check gc -F client.properties -t videos --store /mnt/nas --also-scan '^videos\.(retry|dlq)$' --delete";

/// Delete the objects that no record needs any more. A dry run without --delete
#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub struct Gc {
    /// Delete for real. Needs --also-scan or --no-copies
    #[arg(long)]
    delete: bool,

    /// Also keep what is named in the topics that match: dead-letter and retry topics, say
    #[arg(long, value_name = "REGEX", value_parser = pattern)]
    also_scan: Vec<String>,

    /// State that nothing copies this topic's references to another
    #[arg(long, conflicts_with = "also_scan")]
    no_copies: bool,

    /// Keep objects this young. It must exceed the producers' max_upload_age, delivery time and clock skew
    #[arg(long, default_value = "24h", value_name = "DURATION", value_parser = duration)]
    grace: Duration,

    /// Wait this long between the scan and the first delete
    #[arg(long, default_value = "5m", value_name = "DURATION", value_parser = duration)]
    settle: Duration,

    /// Take the malformed reference at this position to name no object
    #[arg(long, value_name = "TOPIC:PARTITION:OFFSET", value_parser = position)]
    ignore: Vec<(String, i32, i64)>,

    /// Take the folder for this cluster's without evidence. Against the wrong cluster, this deletes everything
    #[arg(long)]
    adopt: bool,

    /// Collect the objects of a topic that has been deleted
    #[arg(long)]
    deleted_topic: bool,

    #[command(flatten)]
    kafka: KafkaArgs,

    #[command(flatten)]
    store: StoreArgs,
}

impl Gc {
    pub async fn run(self, mut output: Output) -> Result<ExitCode> {
        if self.delete && self.also_scan.is_empty() && !self.no_copies {
            bail!(Usage(
                "references may have been copied to dead-letter or retry topics: \
                 --delete needs --also-scan REGEX to name those, or --no-copies"
            ));
        }
        let config = self.kafka.config(&[])?;
        let kafka = async {
            if self.deleted_topic {
                return Ok(kafka_claim_check::Cluster::connect(&config).await?);
            }
            Ok(self.kafka.connect(&config, None).await?.0)
        };
        let (cluster, ()) = tokio::try_join!(kafka, self.store.check_read_only())?;
        let (gc, store) = (self.options().on_progress(output::cleanup_progress()), self.store.builder()?.build()?);
        let collected =
            unless_stopped(gc.run(&cluster, &store)).await?.context("interrupted: it is safe to run again")??;
        drop(gc);
        let Collected { referenced, young, garbage, .. } = collected;
        if collected.records > 0 && referenced.count + young.count + garbage.count == 0 {
            output::note(
                "warning",
                format!("{} has no objects of this topic: is it the right store?", store.base_url()),
            );
        }
        output.report(&self.text(&collected), self.json(&collected)).await?;
        Ok(ExitCode::SUCCESS)
    }

    fn options(&self) -> cleanup::Gc {
        let gc = cleanup::Gc::new(&self.kafka.topic)
            .delete(self.delete)
            .no_copies(self.no_copies)
            .grace(self.grace)
            .settle(self.settle)
            .adopt(self.adopt)
            .deleted_topic(self.deleted_topic);
        let gc = self.also_scan.iter().fold(gc, cleanup::Gc::also_scan);
        self.ignore.iter().fold(gc, |gc, (topic, partition, offset)| gc.ignore(topic, *partition, *offset))
    }

    fn text(&self, collected: &Collected) -> String {
        let row = |name: &str, tally: Tally| format!("{name:<36}{:>10}  {}", tally.count, HumanBytes(tally.bytes));
        let (verb, last) = match self.delete {
            true => ("Deleted", format!("{:<36}{:>10}", "Deleted empty folders", collected.folders)),
            false => ("Would delete", "This was a dry run: add --delete.".into()),
        };
        [
            format!("Scanned {} records in: {}", collected.records, collected.topics.join(", ")),
            row("Kept, named by a record", collected.referenced),
            row(&format!("Kept, younger than {}", humantime::format_duration(self.grace)), collected.young),
            row(&format!("{verb} objects"), collected.garbage),
            row(&format!("{verb} unfinished uploads"), collected.unfinished),
            last,
        ]
        .join("\n")
    }

    fn json(&self, collected: &Collected) -> Value {
        let tally = |tally: Tally| json!({ "count": tally.count, "bytes": tally.bytes });
        json!({
            "dry_run": !self.delete,
            "topics": collected.topics,
            "records": collected.records,
            "referenced": tally(collected.referenced),
            "young": tally(collected.young),
            "garbage": tally(collected.garbage),
            "unfinished": tally(collected.unfinished),
            "folders": collected.folders,
        })
    }
}

fn duration(text: &str) -> Result<Duration> {
    let is_bare_m = |unit: &str| unit.trim() == "M";
    ensure!(!text.split(char::is_numeric).any(is_bare_m), "M could be minutes or months: write 5m or 30d");
    Ok(humantime::parse_duration(&text.to_lowercase())?)
}

fn pattern(text: &str) -> Result<String> {
    Ok(regex::Regex::new(text.trim())?.as_str().into())
}

/// Also as the other commands print it, with hyphens.
fn position(text: &str) -> Result<(String, i32, i64)> {
    let [offset, partition, topic] = text.rsplitn(3, [':', '-']).map(str::trim).collect::<Vec<_>>()[..] else {
        bail!("write it as TOPIC:PARTITION:OFFSET");
    };
    Ok((topic.into(), partition.parse()?, offset.parse()?))
}
