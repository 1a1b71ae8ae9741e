//! `claim-check gc`

use std::ops::RangeInclusive;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use clap::Args;
use indicatif::HumanBytes;
use kafka_claim_check::cleanup::{self, Collected, Report, Tally};
use serde_json::{Value, json};

use crate::Usage;
use crate::output::{self, Output};
use crate::signal::unless_stopped;
use crate::store::StoreArgs;
use crate::topics::{TopicsArgs, count_refused, print_gone, print_refused};

const EXAMPLES: &str = r"Examples:
  claim-check gc -b localhost:9092 -t videos --store s3://bucket/payloads
  claim-check gc -b localhost:9092 -t videos --store s3://bucket/payloads --no-copies --delete
  claim-check gc -F client.properties -t videos --store /mnt/nas --also-scan '^videos(\.retry|\.dlq)?$' --delete
  claim-check gc -b localhost:9092 --all-topics --store s3://bucket/payloads --also-scan '\.dlq$' --delete";

/// Delete the objects that no record needs any more. A dry run without --delete
#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub struct Gc {
    /// Delete the objects instead of only counting them. Requires --also-scan or --no-copies
    #[arg(long)]
    delete: bool,

    /// Also scan the topics that match, such as dead-letter and retry topics, and keep the objects that they refer to
    #[arg(long, value_name = "REGEX", value_parser = pattern)]
    also_scan: Vec<String>,

    /// Declare that references are never copied from one topic to another
    #[arg(long, conflicts_with = "also_scan")]
    no_copies: bool,

    /// Keep objects younger than this. It must exceed the sum of the producers' max_upload_age, delivery timeout and
    /// clock skew
    #[arg(long, default_value = "24h", value_name = "DURATION", value_parser = duration)]
    grace: Duration,

    /// Wait this long between the scan and the first delete
    #[arg(long, default_value = "5m", value_name = "DURATION", value_parser = duration)]
    settle: Duration,

    /// Ignore malformed references at these positions, separated by commas. OFFSET may be a range, FIRST..LAST
    #[arg(long, value_name = "TOPIC:PARTITION:OFFSET", value_parser = positions, value_delimiter = ',')]
    ignore: Vec<(String, i32, RangeInclusive<i64>)>,

    /// Skip the check that this cluster owns the folders of the -t topics. Against the wrong cluster, this deletes
    /// every object older than --grace
    #[arg(long, requires = "topics")]
    adopt: bool,

    /// Treat a -t topic that no longer exists as empty, and collect its objects
    #[arg(long, requires = "topics")]
    deleted_topic: bool,

    #[command(flatten)]
    kafka: TopicsArgs,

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
        let (cluster, ()) = tokio::try_join!(self.kafka.connect(!self.deleted_topic), self.store.check_reachable())?;
        let gc = self.options().on_progress(output::cleanup_progress());
        let store = self.store.builder()?.build()?;
        let interrupted = "interrupted: it is safe to run again";
        if self.kafka.single().is_none() {
            let report = unless_stopped(gc.run_each(&cluster, &store)).await?.context(interrupted)??;
            drop(gc);
            return self.print_each(&report, &mut output).await;
        }

        let collected = unless_stopped(gc.run(&cluster, &store)).await?.context(interrupted)??;
        drop(gc);
        let Collected { referenced, young, foreign, garbage, .. } = collected;
        if collected.records > 0 && referenced.count + young.count + foreign.count + garbage.count == 0 {
            output::note(
                "warning",
                format!("{} has no objects of this topic: is it the right store?", store.base_url()),
            );
        }
        let mut json = self.json(&collected);
        json["topics"] = json!(collected.topics);
        output.report(&self.text(&collected), json).await?;
        Ok(ExitCode::SUCCESS)
    }

    async fn print_each(&self, report: &Report<Collected>, output: &mut Output) -> Result<ExitCode> {
        for (topic, outcome) in &report.topics {
            match outcome {
                Ok(collected) => {
                    let mut json = self.json(collected);
                    json["topic"] = json!(topic);
                    json["status"] = json!("collected");
                    output.report(&format!("{topic}\t{}", self.line(collected)), json).await?;
                }
                Err(error) => print_refused(output, topic, error).await?,
            }
        }
        print_gone(output, report).await?;

        let Report { records, scanned, .. } = report;
        let refused = count_refused(report);
        let text = format!(
            "Scanned {records} records in: {}\n{refused} of {} topics were refused.{}",
            scanned.join(", "),
            report.topics.len(),
            if self.delete { "" } else { " This was a dry run: add --delete." },
        );
        let json = json!({ "dry_run": !self.delete, "topics": scanned, "records": records, "refused": refused });
        output.report(&text, json).await?;
        Ok(if refused == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE })
    }

    fn options(&self) -> cleanup::Gc {
        let gc = self
            .kafka
            .select(cleanup::Gc::all_topics, cleanup::Gc::new, cleanup::Gc::topic)
            .delete(self.delete)
            .no_copies(self.no_copies)
            .grace(self.grace)
            .settle(self.settle)
            .adopt(self.adopt)
            .deleted_topic(self.deleted_topic);
        let gc = self.also_scan.iter().fold(gc, cleanup::Gc::also_scan);
        self.ignore
            .iter()
            .fold(gc, |gc, (topic, partition, offsets)| gc.ignore_range(topic, *partition, offsets.clone()))
    }

    fn text(&self, collected: &Collected) -> String {
        let row = |name: &str, tally: Tally| format!("{name:<36}{:>10}  {}", tally.count, HumanBytes(tally.bytes));
        let (verb, last) = match self.delete {
            true => ("Deleted", format!("{:<36}{:>10}", "Deleted empty folders", collected.folders)),
            false => ("Would delete", "This was a dry run: add --delete.".into()),
        };
        let mut rows = vec![
            format!("Scanned {} records in: {}", collected.records, collected.topics.join(", ")),
            row("Kept, named by a record", collected.referenced),
            row(&format!("Kept, younger than {}", humantime::format_duration(self.grace)), collected.young),
            row(&format!("{verb} objects"), collected.garbage),
            row(&format!("{verb} unfinished uploads"), collected.unfinished),
            last,
        ];
        rows.extend(foreign(collected));
        rows.join("\n")
    }

    fn line(&self, collected: &Collected) -> String {
        let Collected { records, referenced, young, garbage, unfinished, .. } = collected;
        let line = format!(
            "{records} records; kept {} named and {} young; {} {} objects ({}) and {} unfinished uploads",
            referenced.count,
            young.count,
            if self.delete { "deleted" } else { "would delete" },
            garbage.count,
            HumanBytes(garbage.bytes),
            unfinished.count,
        );
        foreign(collected).into_iter().fold(line, |line, foreign| format!("{line}. {foreign}"))
    }

    fn json(&self, collected: &Collected) -> Value {
        let tally = |tally: Tally| json!({ "count": tally.count, "bytes": tally.bytes });
        let mut json = json!({
            "dry_run": !self.delete,
            "records": collected.records,
            "referenced": tally(collected.referenced),
            "young": tally(collected.young),
            "garbage": tally(collected.garbage),
            "unfinished": tally(collected.unfinished),
            "folders": collected.folders,
        });
        if !collected.foreign_days.is_empty() {
            json["foreign"] = tally(collected.foreign);
            json["foreign_days"] = json!(collected.foreign_days);
        }
        json
    }
}

fn foreign(Collected { foreign, foreign_days, .. }: &Collected) -> Option<String> {
    let days = foreign_days.iter().cloned().reduce(|days, day| format!("{days}, {day}"))?;
    Some(format!(
        "Kept {} more objects ({}): another cluster may have written on {days}. If none needs them, use --adopt.",
        foreign.count,
        HumanBytes(foreign.bytes)
    ))
}

pub fn duration(text: &str) -> Result<Duration> {
    let is_bare_m = |unit: &str| unit.trim() == "M";
    ensure!(!text.split(char::is_numeric).any(is_bare_m), "M could be minutes or months: write 5m or 30d");
    Ok(humantime::parse_duration(&text.to_lowercase())?)
}

fn pattern(text: &str) -> Result<String> {
    Ok(regex::Regex::new(text.trim())?.as_str().into())
}

/// Parses `TOPIC:PARTITION:OFFSET`. It also accepts hyphens, as the other commands print a position.
fn positions(text: &str) -> Result<(String, i32, RangeInclusive<i64>)> {
    let [offsets, partition, topic] = text.rsplitn(3, [':', '-']).map(str::trim).collect::<Vec<_>>()[..] else {
        bail!("write it as TOPIC:PARTITION:OFFSET or TOPIC:PARTITION:FIRST..LAST");
    };
    // `t:0:5-9` would otherwise be taken for offset 9 of partition 5.
    ensure!(!topic.contains(':'), "write a range of offsets as FIRST..LAST");
    let (first, last) = offsets.split_once("..").unwrap_or((offsets, offsets));
    let offsets = first.trim().parse()?..=last.trim().parse()?;
    ensure!(!offsets.is_empty(), "the first offset is above the last");
    Ok((topic.into(), partition.parse()?, offsets))
}
