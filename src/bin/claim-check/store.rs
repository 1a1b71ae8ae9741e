//! The options that name a store.

use std::time::Duration;

use anyhow::Result;
use clap::Args;
use kafka_claim_check::{ErrorKind, PayloadStore, PayloadStoreBuilder};

#[derive(Args)]
#[command(next_help_heading = "Store")]
pub struct StoreArgs {
    /// Where payloads are kept: s3://BUCKET/PREFIX, hdfs://HOST:PORT/DIR, az://..., gs://... or a folder
    ///
    /// Keys, region and endpoint come from the AWS_*, AZURE_* or GOOGLE_* environment variables, or an AWS profile.
    #[arg(long, env = "CLAIM_CHECK_STORE", hide_env_values = true, value_name = "URL")]
    store: String,

    /// The store's URL in references, if this machine finds it elsewhere
    #[arg(long, value_name = "URL")]
    known_as: Option<String>,

    /// Another store that references may point to
    #[arg(long, value_name = "URL")]
    also_read: Vec<String>,

    /// Also follow references that have lost their header
    #[arg(long)]
    resolve_unmarked: bool,
}

impl StoreArgs {
    pub fn builder(&self) -> Result<PayloadStoreBuilder> {
        let mut builder = PayloadStore::builder(&self.store).resolve_unmarked(self.resolve_unmarked);
        if let Some(url) = &self.known_as {
            builder = builder.known_as(url);
        }
        for url in &self.also_read {
            builder = builder.also_read(PayloadStore::from_url(url)?);
        }
        Ok(builder)
    }

    pub async fn check(&self) -> Result<()> {
        Ok(self.impatient()?.check().await?)
    }

    pub async fn check_read_only(&self) -> Result<()> {
        Ok(self.impatient()?.check_read_only().await?)
    }

    /// The role of `gc` or `verify` may be limited to some topics' folders. The run itself tells if those are denied.
    pub async fn check_reachable(&self) -> Result<()> {
        match self.impatient()?.check_read_only().await {
            Err(error) if error.kind() == ErrorKind::Denied => Ok(()),
            checked => Ok(checked?),
        }
    }

    /// A transfer rides out an outage. At the start, someone is waiting to hear of a wrong address.
    pub fn impatient(&self) -> Result<PayloadStore> {
        Ok(self.builder()?.retry_for(Duration::from_secs(2)).stall_timeout(Duration::from_secs(10)).build()?)
    }
}
