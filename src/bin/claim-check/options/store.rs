//! The options that name a store.

use std::time::Duration;

use anyhow::Result;
use clap::Args;
use kafka_claim_check::{ErrorKind, PayloadStore, PayloadStoreBuilder};

use crate::Usage;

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

    /// Also resolve old references that lack both the claim-check header and the field "type". With =false, resolve no
    /// value that lacks the header
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    resolve_unmarked: Option<String>,

    /// An option of the store, such as checksum=sha256, part_size=16MiB, hedge=false or region=eu-west-1
    #[arg(long = "store-option", value_name = "NAME=VALUE")]
    store_options: Vec<String>,
}

#[derive(Args)]
pub struct EncodingArgs {
    /// Compress offloaded values with zstd. Add --threshold 0 to include small ones
    #[arg(long)]
    compress: bool,

    /// Encrypt each offloaded value with its own key, which is stored only in its record. Add --threshold 0 to include
    /// small ones
    #[arg(long)]
    encrypt: bool,
}

impl EncodingArgs {
    /// An absent flag leaves the store's own option as it is.
    pub fn apply(&self, mut store: PayloadStoreBuilder) -> PayloadStoreBuilder {
        if self.compress {
            store = store.compress(true);
        }
        if self.encrypt {
            store = store.encrypt(true);
        }
        store
    }
}

impl StoreArgs {
    pub fn builder(&self) -> Result<PayloadStoreBuilder> {
        let mut builder = PayloadStore::builder(&self.store);
        let flags = [
            ("known_as", self.known_as.as_slice()),
            ("also_read", &self.also_read),
            ("resolve_unmarked", self.resolve_unmarked.as_slice()),
        ];
        for (name, values) in flags {
            for value in values {
                builder = builder.option(name, value);
            }
        }
        for option in &self.store_options {
            let (name, value) = option.split_once('=').ok_or(Usage("a store option must be given as name=value"))?;
            builder = builder.option(name, value);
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
