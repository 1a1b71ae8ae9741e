//! `claim-check link`

use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use clap::Args;
use kafka_claim_check::internal::{link_lifetime, parse_duration};
use kafka_claim_check::operator;
use serde_json::json;

use crate::options::kafka::KafkaArgs;
use crate::options::store::StoreArgs;
use crate::output::{Output, note};

const EXAMPLES: &str = "\
Examples:
  claim-check link -b localhost:9092 -t videos --store s3://bucket/payloads --at 0:1234
  claim-check link -b localhost:9092 -t videos --store s3://bucket/payloads --at 0:1234 --expires 10m";

/// Print a presigned URL from which anyone can download one payload
#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub struct Link {
    /// The record's position
    #[arg(long, value_name = "PARTITION:OFFSET", value_parser = crate::options::partition_and_offset)]
    at: (i32, i64),

    /// How long the URL works, up to 7 days
    #[arg(long, default_value = "1h", value_name = "DURATION", value_parser = parse_duration)]
    expires: Duration,

    #[command(flatten)]
    kafka: KafkaArgs,

    #[command(flatten)]
    store: StoreArgs,
}

impl Link {
    pub async fn run(self, mut output: Output) -> Result<ExitCode> {
        let (partition, offset) = self.at;
        let (cluster, _) = self.kafka.connect(&self.kafka.cluster.config(&[])?, Some(partition)).await?;
        let store = self.store.with_short_timeouts()?;
        let url = operator::link(&cluster, &store, &self.kafka.topic, partition, offset, self.expires).await?;
        let lifetime = link_lifetime(&store, &url, self.expires).map(|lifetime| lifetime.as_secs());
        output.report(&url, json!({ "url": url, "expires_in_seconds": lifetime })).await?;
        match lifetime {
            None => note("warning", "the link stops working when the temporary credentials that signed it expire"),
            Some(seconds) if seconds < self.expires.as_secs() => {
                let left = humantime::format_duration(Duration::from_secs(seconds));
                note(
                    "warning",
                    format!("the link works for only {left}, because the credentials that signed it then expire"),
                );
            }
            Some(_) => {}
        }
        Ok(ExitCode::SUCCESS)
    }
}
