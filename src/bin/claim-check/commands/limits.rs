//! `claim-check limits`

use std::process::ExitCode;

use anyhow::Result;
use clap::{Args, Subcommand, value_parser};
use kafka_claim_check::internal::{GatewayOptions, parse_size, snippets_behind_gateway};
use kafka_claim_check::limits::{self, Finding, Raised, Report, Scope, Snippet, Verdict};
use serde_json::{Value, json};

use crate::options::kafka::{self, KafkaArgs};
use crate::options::properties;
use crate::output::{Output, printable};

const CHECK_EXAMPLES: &str = "\
Examples:
  claim-check limits check -b localhost:9092 -t images --size 5MB
  claim-check limits check -F client.properties -t images --size 5MB --producer message.max.bytes=6000000";

const RAISE_EXAMPLES: &str = "\
Examples:
  claim-check limits raise -b localhost:9092 -t images --size 5MB --dry-run
  claim-check limits raise -b localhost:9092 -t scans --size 8MiB --create --partitions 6";

const CLAIM_CHECK_ADVICE: &str =
    "Above 10 MiB a claim check serves better than higher limits: see `claim-check produce --help`.";

const ABOVE_THE_GATEWAYS_DEFAULT: &str = "Clients also limit a frame to about 100 MB, so raise librdkafka's \
receive.message.max.bytes, sarama's MaxRequestSize and MaxResponseSize, and franz-go's BrokerMaxWriteBytes and \
BrokerMaxReadBytes.";

/// Check or raise Kafka's own size limits, or print those of the gateway's clients
#[derive(Subcommand)]
pub enum Limits {
    Check(Check),
    Raise(Raise),
    Gateway(BehindGateway),
}

/// Print the settings that each kind of client needs behind `claim-check gateway`
#[derive(Args)]
#[command(after_help = "Example:\n  claim-check limits gateway --size 50MB")]
pub struct BehindGateway {
    /// The size of the largest value, such as 10MB or 8MiB
    #[arg(long, value_parser = parse_size)]
    size: usize,
}

/// Show whether a record of some size can travel inline, and what to change
#[derive(Args)]
#[command(after_help = CHECK_EXAMPLES)]
pub struct Check {
    /// The size of the record's value, such as 10MB or 8MiB
    #[arg(long, value_parser = parse_size)]
    size: usize,

    /// A librdkafka property for the producer only
    #[arg(long, value_name = "NAME=VALUE")]
    producer: Vec<String>,

    /// A librdkafka property for the consumer only
    #[arg(long, value_name = "NAME=VALUE")]
    consumer: Vec<String>,

    /// Exit with 0 if nothing fails, even if the brokers do not show some of their settings
    #[arg(long)]
    accept_unchecked: bool,

    #[command(flatten)]
    kafka: KafkaArgs,
}

/// Raise a topic's max.message.bytes to fit records of some size. It is never lowered
#[derive(Args)]
#[command(after_help = RAISE_EXAMPLES)]
pub struct Raise {
    /// The size of the record's value, such as 10MB or 8MiB
    #[arg(long, value_parser = parse_size)]
    size: usize,

    /// Show what would change, and change nothing
    #[arg(long)]
    dry_run: bool,

    /// Create the topic if it does not exist
    #[arg(long)]
    create: bool,

    /// How many partitions a created topic gets [default: the brokers']
    #[arg(long, requires = "create", value_name = "COUNT", value_parser = value_parser!(i32).range(1..))]
    partitions: Option<i32>,

    /// How many replicas a created topic gets [default: the brokers']
    #[arg(long, requires = "create", value_name = "COUNT", value_parser = value_parser!(i32).range(1..))]
    replication_factor: Option<i32>,

    #[command(flatten)]
    kafka: KafkaArgs,
}

impl Limits {
    pub async fn run(self, output: Output) -> Result<ExitCode> {
        let passes = match self {
            Self::Check(check) => check.run(output).await?,
            Self::Raise(raise) => raise.run(output).await?,
            Self::Gateway(gateway) => gateway.run(output).await?,
        };
        Ok(if passes { ExitCode::SUCCESS } else { ExitCode::FAILURE })
    }
}

impl Check {
    async fn run(self, mut output: Output) -> Result<bool> {
        let config = self.kafka.cluster.config(&[])?;
        let topic = &self.kafka.topic;
        let size = self.size;
        let mut producer = config.clone();
        let mut consumer = config.clone();
        producer.extend(properties::from_arguments(&self.producer)?);
        consumer.extend(properties::from_arguments(&self.consumer)?);
        let check = limits::Check::new(topic, size).producer(&producer).consumer(&consumer);
        let report = check.run(&kafka::connect(&config).await?).await?;

        let mut paragraphs = vec![table(&report.findings), self.conclusion(&report)];
        paragraphs.extend(report.snippets.iter().map(snippet_text));
        let json = json!({
            "topic": topic,
            "size": size,
            "verdict": report.verdict().to_string(),
            "threshold": report.threshold,
            "claim_check_advised": report.claim_check_advised,
            "findings": Value::from_iter(report.findings.iter().map(finding_json)),
            "snippets": Value::from_iter(report.snippets.iter().map(snippet_json)),
        });
        output.report(&paragraphs.join("\n\n"), json).await?;
        Ok(report.verdict().passes() || (self.accept_unchecked && report.verdict() == Verdict::Unknown))
    }

    fn conclusion(&self, report: &Report) -> String {
        let topic = &self.kafka.topic;
        let size = self.size;
        let mut lines = vec![match report.verdict() {
            verdict if verdict.passes() => format!("A record of {size} bytes can travel inline through {topic}."),
            Verdict::Fails => format!("A record of {size} bytes would fail on {topic}."),
            _ => format!("Could not check whether a record of {size} bytes can travel inline through {topic}."),
        }];
        if report.claim_check_advised {
            lines.push(CLAIM_CHECK_ADVICE.into());
        } else if report.findings.iter().any(|finding| is_topic_limit(finding) && finding.verdict == Verdict::Fails) {
            lines.push("`claim-check limits raise`, with the same topic and size, sets the topic's limit.".into());
        }
        if let Some(threshold) = report.threshold.filter(|threshold| *threshold < size && !report.verdict().passes()) {
            lines.push(format!("With a claim check, the topic as it is takes a threshold of up to {threshold} bytes."));
        }
        lines.join("\n")
    }
}

impl Raise {
    async fn run(self, mut output: Output) -> Result<bool> {
        let cluster = kafka::connect(&self.kafka.cluster.config(&[])?).await?;
        let topic = &self.kafka.topic;
        let mut raise = limits::Raise::new(topic, self.size).create(self.create).dry_run(self.dry_run);
        if let Some(partitions) = self.partitions {
            raise = raise.partitions(partitions);
        }
        if let Some(replication_factor) = self.replication_factor {
            raise = raise.replication_factor(replication_factor);
        }
        let raised = raise.run(&cluster).await?;

        let mut paragraphs = vec![self.change(raised)];
        let mut problems = Vec::new();
        let mut snippets = Vec::new();
        if !self.dry_run || raised.before.is_some() {
            let report = limits::Check::new(topic, self.size).run(&cluster).await?;
            let on_cluster = |finding: &Finding| matches!(finding.scope, Scope::Topic | Scope::Broker(_));
            let would_be_fixed = |f: &Finding| self.dry_run && (is_topic_limit(f) || f.setting == "message.max.bytes");
            let stands = |f: &Finding| on_cluster(f) && !f.verdict.passes() && !would_be_fixed(f);
            problems.extend(report.findings.into_iter().filter(stands));
            paragraphs.extend((!problems.is_empty()).then(|| table(&problems)));
            paragraphs.extend(report.claim_check_advised.then(|| CLAIM_CHECK_ADVICE.into()));
            snippets = report.snippets;
            paragraphs.extend(snippets.iter().map(snippet_text));
        }
        let json = json!({
            "topic": topic,
            "before": raised.before,
            "after": raised.after,
            "dry_run": self.dry_run,
            "findings": Value::from_iter(problems.iter().map(finding_json)),
            "snippets": Value::from_iter(snippets.iter().map(snippet_json)),
        });
        output.report(&paragraphs.join("\n\n"), json).await?;
        Ok(problems.iter().all(|finding| finding.verdict != Verdict::Fails))
    }

    fn change(&self, Raised { before, after, .. }: Raised) -> String {
        let (create, raise) = if self.dry_run { ("Would create", "Would raise") } else { ("Created", "Raised") };
        let topic = &self.kafka.topic;
        match before {
            None => format!("{create} {topic} with max.message.bytes={after}."),
            Some(before) if before == after => format!("max.message.bytes of {topic} is {after}, which is enough."),
            Some(before) => format!("{raise} max.message.bytes of {topic} from {before} to {after}."),
        }
    }
}

impl BehindGateway {
    async fn run(self, mut output: Output) -> Result<bool> {
        let snippets = snippets_behind_gateway(self.size)?;
        let mut paragraphs = Vec::from_iter(snippets.iter().map(snippet_text));
        paragraphs.push(if self.size <= GatewayOptions::MAX_RECORD_SIZE {
            "Consumers, Logstash's input, kafkajs, topics and brokers need no change.".into()
        } else {
            format!("Give the gateway --max-record-size {}. {ABOVE_THE_GATEWAYS_DEFAULT}", self.size)
        });
        let json = json!({ "size": self.size, "snippets": Value::from_iter(snippets.iter().map(snippet_json)) });
        output.report(&paragraphs.join("\n\n"), json).await.map(|()| true)
    }
}

fn is_topic_limit(finding: &Finding) -> bool {
    finding.setting == "max.message.bytes"
}

fn table(findings: &[Finding]) -> String {
    let row = |[scope, setting, value, source, verdict]: [&dyn std::fmt::Display; 5]| {
        format!("{scope:<11} {setting:<26} {value:>10}  {source:<17}  {verdict}")
    };
    let mut lines = vec![row([&"WHOSE", &"SETTING", &"VALUE", &"FROM", &"VERDICT"])];
    for Finding { scope, setting, value, source, verdict, reason, fix, .. } in findings {
        lines.push(row([scope, setting, &value.map_or("?".into(), |value| value.to_string()), source, verdict]));
        lines.extend(reason.iter().map(|reason| format!("{:14}why: {}", "", printable(reason))));
        lines.extend(fix.iter().map(|fix| format!("{:14}fix: {fix}", "")));
    }
    lines.join("\n")
}

fn finding_json(finding: &Finding) -> Value {
    json!({
        "scope": finding.scope.to_string(),
        "setting": finding.setting,
        "value": finding.value,
        "source": finding.source.to_string(),
        "verdict": finding.verdict.to_string(),
        "reason": finding.reason,
        "fix": finding.fix,
    })
}

fn snippet_text(snippet: &Snippet) -> String {
    format!("# {}\n{}", snippet.client, snippet.text)
}

fn snippet_json(snippet: &Snippet) -> Value {
    json!({ "client": snippet.client, "text": snippet.text })
}
