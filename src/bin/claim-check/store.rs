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

    /// The store's URL as references have it, if this machine reaches the store at a different one
    #[arg(long, value_name = "URL")]
    known_as: Option<String>,

    /// Another store that references may point to
    #[arg(long, value_name = "URL")]
    also_read: Vec<String>,

    /// Also resolve references that have lost their claim-check header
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
        Ok(self.with_short_timeouts()?.check().await?)
    }

    pub async fn check_read_only(&self) -> Result<()> {
        Ok(self.with_short_timeouts()?.check_read_only().await?)
    }

    /// Checks that the store answers, and ignores a denial. The role of `gc` or `verify` may be limited to some topics'
    /// folders, and the run itself reports if those are denied.
    pub async fn check_reachable(&self) -> Result<()> {
        match self.with_short_timeouts()?.check_read_only().await {
            Err(error) if error.kind() == ErrorKind::Denied => Ok(()),
            checked => Ok(checked?),
        }
    }

    /// Builds the store with short timeouts. A transfer should outlast an outage, but a wrong address should be
    /// reported quickly.
    pub fn with_short_timeouts(&self) -> Result<PayloadStore> {
        Ok(self.builder()?.retry_for(Duration::from_secs(2)).stall_timeout(Duration::from_secs(10)).build()?)
    }
}
