//! `claim-check gc`

use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use clap::Args;
use indicatif::HumanBytes;
use kafka_claim_check::PayloadStore;
use kafka_claim_check::cleanup::{self, Collected, Report, Tally};
use kafka_claim_check::internal::parse_duration;
use serde_json::{Value, json};

use crate::metrics_file::{Gauges, MetricsArgs};
use crate::options::kafka;
use crate::options::store::StoreArgs;
use crate::options::topics::{TopicsArgs, count_refused, print_gone, print_refused};
use crate::output::{self, Output};
use crate::signal::unless_stopped;

const EXAMPLES: &str = "Examples:
  claim-check gc -b localhost:9092 --all-topics --store s3://bucket/payloads
  claim-check gc -b localhost:9092 --all-topics --store s3://bucket/payloads --delete
  claim-check gc -F source.properties --also-cluster mirror.properties --all-topics --store /mnt/nas --delete
  claim-check gc -b localhost:9092 -t videos --store s3://bucket/payloads --also-scan '^videos' --delete";

/// Delete the objects that no record in any topic needs any more. A dry run without --delete
#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub struct Gc {
    /// Delete the objects instead of only counting them.
    #[arg(long)]
    delete: bool,

    /// Scan only the collected topics and those that match. A reference in any other topic keeps nothing
    #[arg(long, value_name = "REGEX", value_parser = pattern)]
    also_scan: Vec<String>,

    /// Scan only the collected topics, because references are never copied from one topic to another
    #[arg(long, conflicts_with = "also_scan")]
    no_copies: bool,

    /// Also scan every topic of the cluster that this properties file names, such as a mirror
    #[arg(long, value_name = "FILE")]
    also_cluster: Vec<PathBuf>,

    /// Keep objects younger than this. It must exceed the sum of the producers' max_upload_age, delivery timeout and
    /// clock skew [default: 24h]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    grace: Option<Duration>,

    /// Wait this long between the scan and the first delete
    #[arg(long, default_value = "5m", value_name = "DURATION", value_parser = parse_duration)]
    settle: Duration,

    /// Ignore malformed references at these positions, separated by commas. OFFSET may be a range, FIRST..LAST
    #[arg(long, value_name = "TOPIC:PARTITION:OFFSET", value_parser = positions, value_delimiter = ',')]
    ignore: Vec<(String, i32, RangeInclusive<i64>)>,

    /// Declare that the days whose writers name no cluster are this cluster's. For a -t topic, also take the days of
    /// other clusters. Against the wrong cluster, this deletes live objects
    #[arg(long)]
    adopt: bool,

    /// Treat a -t topic that no longer exists as empty, and collect its objects
    #[arg(long, requires = "topics")]
    deleted_topic: bool,

    #[command(flatten)]
    kafka: TopicsArgs,

    #[command(flatten)]
    store: StoreArgs,

    #[command(flatten)]
    metrics: MetricsArgs,
}

impl Gc {
    pub async fn run(self, mut output: Output) -> Result<ExitCode> {
        let mut gauges = Gauges::of("gc");
        gauges.set("dry_run", "Whether the garbage was only counted.", &[], (!self.delete).into());
        let outcome = self.collect(&mut output, &mut gauges).await;
        self.metrics.write(gauges, outcome)
    }

    async fn collect(&self, output: &mut Output, gauges: &mut Gauges) -> Result<ExitCode> {
        let (cluster, ()) = tokio::try_join!(self.kafka.connect(!self.deleted_topic), self.store.check_reachable())?;
        let mut gc = self.options().on_progress(output::cleanup_progress());
        for file in &self.also_cluster {
            let connect = async { kafka::connect(&kafka::config(&[], std::slice::from_ref(file), &[], None)?).await };
            gc = gc.also_cluster(connect.await.with_context(|| format!("cannot use the cluster of {file:?}"))?);
        }
        let store = self.store.builder()?.build()?;
        let report =
            unless_stopped(gc.run_each(&cluster, &store)).await?.context("interrupted: it is safe to run again")??;
        drop(gc);

        set_gauges(gauges, &report);
        if let Some(why) = &report.left_out {
            output::note("warning", format!("--delete would be refused: {}", output::describe(why)));
        }
        let is_done = report.topics.values().all(|outcome| outcome.as_ref().is_ok_and(|it| it.foreign.count == 0));
        match self.kafka.single() {
            Some(topic) => self.print_one(topic, report, &store, output).await?,
            None => self.print_each(&report, output).await?,
        }
        Ok(if is_done { ExitCode::SUCCESS } else { ExitCode::FAILURE })
    }

    /// Prints a table, in which the records are those of every scanned topic.
    async fn print_one(
        &self,
        topic: &str,
        mut report: Report<Collected>,
        store: &PayloadStore,
        output: &mut Output,
    ) -> Result<()> {
        let mut collected = report.topics.remove(topic).context("the report lacks the topic")??;
        (collected.topics, collected.records) = (report.scanned, report.records);
        let Collected { referenced, young, foreign, garbage, .. } = collected;
        if collected.records > 0 && referenced.count + young.count + foreign.count + garbage.count == 0 {
            output::note(
                "warning",
                format!("{} has no objects of this topic: is it the right store?", store.base_url()),
            );
        }
        let mut json = self.json(&collected);
        json["topics"] = json!(collected.topics);
        output.report(&self.text(&collected), json).await
    }

    async fn print_each(&self, report: &Report<Collected>, output: &mut Output) -> Result<()> {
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
            listed(scanned),
            report.topics.len(),
            if self.delete { "" } else { " This was a dry run: add --delete." },
        );
        let json = json!({ "dry_run": !self.delete, "topics": scanned, "records": records, "refused": refused });
        output.report(&text, json).await
    }

    fn options(&self) -> cleanup::Gc {
        let gc = self
            .kafka
            .select(cleanup::Gc::all_topics, cleanup::Gc::new, cleanup::Gc::topic)
            .delete(self.delete)
            .no_copies(self.no_copies)
            .settle(self.settle)
            .adopt(self.adopt)
            .deleted_topic(self.deleted_topic);
        let gc = if let Some(grace) = self.grace { gc.grace(grace) } else { gc };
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
            format!("Scanned {} records in: {}", collected.records, listed(&collected.topics)),
            row("Kept, named by a record", collected.referenced),
            row(
                &format!(
                    "Kept, younger than {}",
                    humantime::format_duration(self.grace.unwrap_or(cleanup::Gc::DEFAULT_GRACE))
                ),
                collected.young,
            ),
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
        match foreign(collected) {
            Some(foreign) => format!("{line}. {foreign}"),
            None => line,
        }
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
        "Kept {} more objects ({}): another cluster may have written on {days}. If none needs them, use --adopt, \
         with -t if a note names another cluster or an earlier topic.",
        foreign.count,
        HumanBytes(foreign.bytes)
    ))
}

/// A whole cluster's topics would fill the screen. `--json` lists them all.
fn listed(topics: &[String]) -> String {
    if topics.len() > 20 { format!("{} topics", topics.len()) } else { topics.join(", ") }
}

fn set_gauges(gauges: &mut Gauges, report: &Report<Collected>) {
    gauges.set("scanned_records", "The records that were read.", &[], report.records);
    for (topic, outcome) in &report.topics {
        gauges.set("refused", "Whether the topic was refused.", &[("topic", topic)], outcome.is_err().into());
        let Ok(Collected { referenced, young, foreign, garbage, unfinished, .. }) = outcome else { continue };
        let states = [
            ("referenced", referenced),
            ("young", young),
            ("foreign", foreign),
            ("garbage", garbage),
            ("unfinished", unfinished),
        ];
        for (state, tally) in states {
            let labels = [("topic", &**topic), ("state", state)];
            gauges.set("objects", "The objects in the topic's folder when the run began.", &labels, tally.count);
            gauges.set("bytes", "Their stored size.", &labels, tally.bytes);
        }
    }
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
