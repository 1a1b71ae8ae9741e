//! Clients for the stores that speak HTTP.

#[cfg(feature = "s3")]
mod aws;
mod hedge;
mod http;
mod part_safety;
mod settings;
mod timings;

use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use object_store::list::PaginatedListStore;
use object_store::signer::Signer;
use object_store::{BackoffConfig, ObjectStore, RetryConfig};
use url::Url;

use super::backend::{Clients, Options};
use crate::{Error, Result};
use settings::Settings;

/// Configures a client builder. It is a macro because object_store's three builders share no trait.
macro_rules! configure {
    ($builder:expr, $url:expr, $settings:expr, $options:expr) => {{
        let builder = $builder
            .with_url($url.as_str())
            .with_retry(retry($options.retry_for))
            .with_http_connector(http::Connector { hedges: $options.hedge })
            .with_client_options($settings.client_options());
        $settings.iter().fold(builder, |builder, (key, value)| builder.with_config(*key, value))
    }};
}

macro_rules! build {
    ($builder:expr, $url:expr) => {
        match $builder.build().map(Arc::new) {
            Ok(store) => Ok(clients(store)),
            Err(error) => Err(Error::invalid(format!("cannot set up {}: {error}", $url))),
        }
    };
}

#[cfg(feature = "s3")]
pub(super) fn s3(url: &Url, options: &Options) -> Result<Clients> {
    let settings = Settings::read("AWS_", &options.named, aws::ALTERNATIVES)?;
    // Signing the body would hash it a second time, on a runtime thread. The reference's checksum already covers it.
    let builder = object_store::aws::AmazonS3Builder::new().with_unsigned_payload(true);
    let builder = configure!(builder, url, settings, options);
    match options.s3_credentials.clone() {
        Some(provider) => build!(builder.with_credentials(provider), url),
        None => build!(aws::with_profiles(builder, &settings)?, url),
    }
}

#[cfg(feature = "azure")]
pub(super) fn azure(url: &Url, options: &Options) -> Result<Clients> {
    const ALTERNATIVES: settings::Alternatives = &[
        &[&["azure_storage_endpoint"], &["azure_storage_use_emulator"]],
        &[
            &["azure_storage_account_key"],
            &["azure_storage_token"],
            &["azure_storage_sas_key"],
            &["azure_storage_client_secret"],
            &["azure_federated_token_file"],
            &["azure_use_azure_cli"],
            &["azure_fabric_session_token"],
            &["azure_skip_signature"],
        ],
    ];
    let settings = Settings::read("AZURE_", &options.named, ALTERNATIVES)?;
    // object_store reads this variable for managed identities, and it is the only one without the `AZURE_` prefix.
    let identity = std::env::var("IDENTITY_ENDPOINT").into_iter();
    let builder = identity.fold(object_store::azure::MicrosoftAzureBuilder::new(), |it, url| it.with_msi_endpoint(url));
    build!(configure!(builder, url, settings, options), url)
}

#[cfg(feature = "gcs")]
pub(super) fn gcs(url: &Url, options: &Options) -> Result<Clients> {
    const ALTERNATIVES: settings::Alternatives = &[&[
        &["google_service_account"],
        &["google_service_account_key"],
        &["google_application_credentials"],
        &["google_bearer_token"],
        &["google_skip_signature"],
    ]];
    let settings = Settings::read("GOOGLE_", &options.named, ALTERNATIVES)?;
    build!(configure!(object_store::gcp::GoogleCloudStorageBuilder::new(), url, settings, options), url)
}

fn clients(store: Arc<impl ObjectStore + PaginatedListStore + Signer>) -> Clients {
    let objects = store.clone();
    let pages = store.clone();
    let sign = move |path, expires| {
        let store = store.clone();
        async move { store.signed_url(::http::Method::GET, &path, expires).await }.boxed()
    };
    Clients { objects, pages: Some(pages), signer: Some(Arc::new(sign)) }
}

fn retry(retry_for: Duration) -> RetryConfig {
    let backoff = BackoffConfig { max_backoff: super::retry::MAX_PAUSE, ..BackoffConfig::default() };
    RetryConfig { backoff, max_retries: usize::MAX, retry_timeout: retry_for }
}
