//! The options that name a cluster and a topic.

use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use kafka_claim_check::Cluster;
use kafka_claim_check::rdkafka::ClientConfig;

use crate::{Usage, properties};

const BROKERS: &str = "bootstrap.servers";
const BROKERS_ALIAS: &str = "metadata.broker.list";

#[derive(Args)]
#[command(next_help_heading = "Kafka")]
pub struct KafkaArgs {
    /// The topic
    #[arg(short, long)]
    pub topic: String,

    #[command(flatten)]
    pub cluster: ClusterArgs,
}

#[derive(Args)]
#[command(next_help_heading = "Kafka")]
pub struct ClusterArgs {
    /// Brokers to connect to, as HOST:PORT[,HOST:PORT...]
    #[arg(short, long)]
    brokers: Option<String>,

    /// A librdkafka property. It overrides those of -F
    #[arg(short = 'X', long = "property", value_name = "NAME=VALUE")]
    properties: Vec<String>,

    /// A file of librdkafka properties, one NAME=VALUE to a line
    #[arg(short = 'F', long = "config", value_name = "FILE")]
    property_files: Vec<PathBuf>,
}

impl ClusterArgs {
    /// `defaults` give way to the user's properties. Call it once: a file may be a pipe.
    pub fn config(&self, defaults: &[(&str, &str)]) -> Result<ClientConfig> {
        let mut config: ClientConfig = defaults.iter().map(|&(name, value)| (name.into(), value.into())).collect();
        for file in &self.property_files {
            config.extend(properties::from_file(file)?);
        }
        config.extend(properties::from_arguments(&self.properties)?);
        if let Some(brokers) = &self.brokers {
            config.remove(BROKERS_ALIAS).set(BROKERS, brokers);
        }
        if config.get(BROKERS).or(config.get(BROKERS_ALIAS)).is_none() {
            return Err(Usage("name the brokers with -b, or with bootstrap.servers in the file of -F").into());
        }
        Ok(config)
    }
}

impl KafkaArgs {
    /// Fails soon and with the cause, where a client would go on trying.
    /// Gives the topic's partitions, or the one asked for.
    pub async fn connect(&self, config: &ClientConfig, partition: Option<i32>) -> Result<(Cluster, Vec<i32>)> {
        let cluster = Cluster::connect(config).await?;
        let all = cluster.partitions(&self.topic).await?;
        cluster.check_leaders(&self.topic).await?;
        let Some(partition) = partition else { return Ok((cluster, all)) };
        anyhow::ensure!(
            all.contains(&partition),
            "topic {} has no partition {partition}: it has {}, from 0",
            self.topic,
            all.len()
        );
        Ok((cluster, vec![partition]))
    }
}
