//! Which records to read: where to start, and when to stop.

use std::collections::HashSet;
use std::time::{Duration, UNIX_EPOCH};

use anyhow::{Context, Result, bail};
use chrono::DateTime;
use clap::{Args, value_parser};
use kafka_claim_check::Cluster;
use kafka_claim_check::operator::Start;
use kafka_claim_check::rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use kafka_claim_check::rdkafka::{ClientConfig, TopicPartitionList};

use crate::Usage;
use crate::kafka::KafkaArgs;

/// librdkafka requires a `group.id` even with `assign`. This group is never joined, and nothing is committed for it.
const NO_GROUP: &str = "claim-check";

#[derive(Args)]
#[command(next_help_heading = "Records")]
pub struct RangeArgs {
    /// Read only this partition
    #[arg(short, long, value_parser = value_parser!(i32).range(0..))]
    pub partition: Option<i32>,

    /// Start each partition at: beginning, end, an offset, -N for its last N records, or s@TIME (milliseconds or RFC 3339) [default: beginning]
    #[arg(short, long, allow_negative_numbers = true, value_parser = offset)]
    pub offset: Option<Start>,

    /// Stop after this many records
    #[arg(short, long)]
    pub count: Option<u64>,

    /// Stop at the end of the topic
    #[arg(short, long)]
    pub exit: bool,
}

/// Tracks whether the command should read more records.
pub struct Cursor {
    cluster: Cluster,
    topic: String,
    in_group: bool,
    records_left: Option<u64>,
    at_end: HashSet<i32>,
}

impl RangeArgs {
    /// Builds the consumer's properties. Partition EOF is enabled only if the command stops there.
    pub fn config(&self, kafka: &KafkaArgs, group: Option<&str>) -> Result<ClientConfig> {
        let mut config = kafka.cluster.config(&[("group.id", NO_GROUP), ("auto.offset.reset", "earliest")])?;
        config.set("enable.partition.eof", self.exit.to_string());
        config.set("enable.auto.commit", group.is_some().to_string()).set("enable.auto.offset.store", "false");
        if let Some(group) = group {
            config.set("group.id", group);
        }
        let reset = match (&self.offset, group) {
            (Some(Start::Beginning), _) => "earliest",
            (Some(Start::End), _) => "latest",
            (Some(_), Some(_)) => bail!(Usage("a group resumes where it left off: with -G, -o is beginning or end")),
            // Otherwise an offset that the partition does not have would start it from the beginning.
            (Some(Start::Offset(_)), None) => "error",
            _ => return Ok(config),
        };
        config.set("auto.offset.reset", reset);
        Ok(config)
    }

    pub async fn starts(&self, cluster: &Cluster, topic: &str, partitions: &[i32]) -> Result<TopicPartitionList> {
        Ok(self.offset.clone().unwrap_or_default().assignment(cluster, topic, partitions).await?)
    }

    pub fn cursor(&self, cluster: Cluster, topic: &str, in_group: bool) -> Cursor {
        Cursor { cluster, topic: topic.to_owned(), in_group, records_left: self.count, at_end: HashSet::new() }
    }
}

impl Cursor {
    pub fn wants_more(&self) -> bool {
        self.records_left != Some(0)
    }

    pub fn count_record(&mut self) {
        self.records_left = self.records_left.map(|left| left.saturating_sub(1));
    }

    /// Handles an error or a partition EOF from the consumer. Fails unless reading can continue.
    pub async fn handle(&mut self, event: &KafkaError, assignment: &TopicPartitionList) -> Result<()> {
        if let KafkaError::PartitionEOF(partition) = event {
            self.at_end.insert(*partition);
            // The assignment is empty in the middle of a rebalance.
            let assigned = assignment.elements();
            if !assigned.is_empty() && assigned.iter().all(|it| self.at_end.contains(&it.partition())) {
                self.records_left = Some(0);
            }
            return Ok(());
        }
        match event.rdkafka_error_code() {
            // librdkafka reconnects forever. Let it, as long as the cluster still answers a metadata request.
            Some(Code::BrokerTransportFailure | Code::Resolve | Code::AllBrokersDown) => {
                self.cluster.partitions(&self.topic).await?;
                Ok(())
            }
            Some(Code::GroupAuthorizationFailed) if !self.in_group => Ok(()),
            Some(Code::AutoOffsetReset) => bail!("a partition of {} does not have the offset to start at", self.topic),
            _ => Err(event.clone()).with_context(|| format!("cannot read topic {}", self.topic)),
        }
    }
}

fn offset(text: &str) -> Result<Start> {
    let text = text.trim().to_ascii_uppercase();
    Ok(match (&*text, text.strip_prefix("S@")) {
        ("BEGINNING", _) => Start::Beginning,
        ("END", _) => Start::End,
        (_, Some(time)) => Start::Time(match time.parse::<u64>() {
            Ok(millis) => UNIX_EPOCH + Duration::from_millis(millis.min(i64::MAX.cast_unsigned())),
            Err(_) => DateTime::parse_from_rfc3339(time)
                .context("expected milliseconds, or a time such as 2026-01-31T09:00:00Z")?
                .into(),
        }),
        (number, None) => match number.parse::<i64>().context("expected beginning, end, a number or s@TIME")? {
            back @ ..0 => Start::Last(back.unsigned_abs()),
            offset => Start::Offset(offset),
        },
    })
}
