//! The options that name a cluster and a topic.

use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use kafka_claim_check::Cluster;
use kafka_claim_check::rdkafka::ClientConfig;

use crate::Usage;
use crate::options::properties;
use crate::options::sign_in::{self, SignIn};

const BROKERS: &str = "bootstrap.servers";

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

    /// A properties file, in the format of kcat or of Kafka's Java client
    #[arg(short = 'F', long = "config", value_name = "FILE")]
    property_files: Vec<PathBuf>,
}

impl ClusterArgs {
    /// Builds the client's properties. The user's override `defaults`. Call it only once, because a file may be a pipe.
    pub fn config(&self, defaults: &[(&str, &str)]) -> Result<ClientConfig> {
        config(defaults, &self.property_files, &self.properties, self.brokers.as_deref())
    }
}

/// Merges client properties. Each argument overrides the ones before it.
pub fn config(
    defaults: &[(&str, &str)],
    files: &[PathBuf],
    arguments: &[String],
    brokers: Option<&str>,
) -> Result<ClientConfig> {
    let mut config: ClientConfig = defaults.iter().map(|&(name, value)| (name.into(), value.into())).collect();
    for file in files {
        config.extend(properties::from_file(file)?);
    }
    config.extend(properties::from_arguments(arguments)?);
    config.extend(brokers.map(|brokers| (BROKERS.into(), brokers.into())));
    if config.get(BROKERS).is_none() {
        return Err(Usage("name the brokers with bootstrap.servers in the properties file, or with -b").into());
    }
    sign_in::prepare(&mut config)?;
    // The released command has an OpenSSL of its own, which does not know where the system keeps its CAs.
    if !names_authorities(&config) {
        config.set("ssl.ca.location", "probe");
    }
    Ok(config)
}

fn names_authorities(config: &ClientConfig) -> bool {
    ["ssl.ca.location", "ssl.ca.pem"].iter().any(|name| config.get(name).is_some())
        || ["SSL_CERT_FILE", "SSL_CERT_DIR"].iter().any(|name| std::env::var_os(name).is_some())
}

pub async fn connect(config: &ClientConfig) -> Result<Cluster> {
    Ok(Cluster::connect_with_context(config, SignIn).await?)
}

impl KafkaArgs {
    /// Connects and checks the topic, to fail early with the cause where a client would keep retrying. Returns the
    /// topic's partitions, or only the requested one.
    pub async fn connect(&self, config: &ClientConfig, partition: Option<i32>) -> Result<(Cluster, Vec<i32>)> {
        let cluster = connect(config).await?;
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
