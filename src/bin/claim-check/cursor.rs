//! Which records to read: where to start, and when to stop.

use std::collections::HashSet;

use anyhow::{Context, Result, bail};
use clap::{Args, value_parser};
use kafka_claim_check::Cluster;
use kafka_claim_check::rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use kafka_claim_check::rdkafka::{ClientConfig, Offset, TopicPartitionList};

use crate::Usage;
use crate::kafka::KafkaArgs;

/// librdkafka wants a group's name even to read alone. It is never joined, and nothing is committed for it.
const NO_GROUP: &str = "claim-check";

#[derive(Args)]
#[command(next_help_heading = "Records")]
pub struct RangeArgs {
    /// Read only this partition
    #[arg(short, long, value_parser = value_parser!(i32).range(0..))]
    pub partition: Option<i32>,

    /// Start each partition at: beginning, end, an offset, or -N for its last N records [default: beginning]
    #[arg(short, long, allow_negative_numbers = true, value_parser = offset)]
    offset: Option<Offset>,

    /// Stop after this many records
    #[arg(short, long)]
    count: Option<u64>,

    /// Stop at the end of the topic
    #[arg(short, long)]
    pub exit: bool,
}

/// How far the reading has come.
pub struct Cursor {
    cluster: Cluster,
    topic: String,
    in_group: bool,
    records_left: Option<u64>,
    at_end: HashSet<i32>,
}

impl RangeArgs {
    /// The consumer's properties. It reports the end of a partition only if that is where to stop.
    pub fn config(&self, kafka: &KafkaArgs, group: Option<&str>) -> Result<ClientConfig> {
        let mut config = kafka.cluster.config(&[("group.id", NO_GROUP), ("auto.offset.reset", "earliest")])?;
        config.set("enable.partition.eof", self.exit.to_string());
        config.set("enable.auto.commit", group.is_some().to_string()).set("enable.auto.offset.store", "false");
        if let Some(group) = group {
            config.set("group.id", group);
        }
        let reset = match (self.offset, group) {
            (Some(Offset::Beginning), _) => "earliest",
            (Some(Offset::End), _) => "latest",
            (Some(_), Some(_)) => bail!(Usage("a group resumes where it left off: with -G, -o is beginning or end")),
            // Otherwise an offset that the partition does not have would start it from the beginning.
            (Some(Offset::Offset(_)), None) => "error",
            _ => return Ok(config),
        };
        config.set("auto.offset.reset", reset);
        Ok(config)
    }

    pub fn starts(&self, topic: &str, partitions: &[i32]) -> Result<TopicPartitionList> {
        let mut starts = TopicPartitionList::new();
        for &partition in partitions {
            starts.add_partition_offset(topic, partition, self.offset.unwrap_or(Offset::Beginning))?;
        }
        Ok(starts)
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

    /// Takes what the consumer reported in place of a record, and fails unless reading can go on.
    pub async fn handle(&mut self, event: &KafkaError, assignment: &TopicPartitionList) -> Result<()> {
        if let KafkaError::PartitionEOF(partition) = event {
            self.at_end.insert(*partition);
            if assignment.elements().iter().all(|assigned| self.at_end.contains(&assigned.partition())) {
                self.records_left = Some(0);
            }
            return Ok(());
        }
        match event.rdkafka_error_code() {
            // librdkafka reconnects for ever. That is right for as long as the cluster answers at all.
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

fn offset(text: &str) -> Result<Offset> {
    // librdkafka packs "from the end" into the offsets below -2000.
    const FURTHEST_BACK: i64 = i64::MIN / 2;
    Ok(match text.trim().to_ascii_lowercase().as_str() {
        "beginning" => Offset::Beginning,
        "end" => Offset::End,
        number => match number.parse::<i64>().context("expected beginning, end or a number")? {
            back @ ..0 => Offset::OffsetTail(-back.max(FURTHEST_BACK)),
            offset => Offset::Offset(offset),
        },
    })
}
