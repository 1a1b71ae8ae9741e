//! Clients for the stores that speak HTTP.

use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use object_store::{BackoffConfig, ClientOptions, RetryConfig};
use url::Url;

use super::backend::{Clients, Options};
use crate::{Error, Result};

/// object_store's three builders have the same methods, and no trait in common.
macro_rules! configure {
    ($builder:expr, $url:expr, $settings:expr, $retry_for:expr) => {{
        let settings = $settings;
        let builder = $builder
            .with_url($url.as_str())
            .with_retry(retry($retry_for))
            .with_client_options(client_options(&settings));
        let builder = settings.into_iter().fold(builder, |builder, (key, value)| builder.with_config(key, value));
        match builder.build().map(Arc::new) {
            Ok(store) => Ok((store.clone(), Some(store))),
            Err(error) => Err(Error::invalid(format!("cannot set up {}: {error}", $url))),
        }
    }};
}

#[cfg(feature = "s3")]
pub(super) fn s3(url: &Url, options: Options, retry_for: Duration) -> Result<Clients> {
    // A signed body would be hashed a second time, on an async thread. Ours is checked end to end.
    let mut builder = object_store::aws::AmazonS3Builder::new().with_unsigned_payload(true);
    if let Some(credentials) = options.s3_credentials {
        builder = builder.with_credentials(credentials);
    }
    configure!(builder, url, settings::<object_store::aws::AmazonS3ConfigKey>("AWS_", options.named)?, retry_for)
}

#[cfg(feature = "azure")]
pub(super) fn azure(url: &Url, options: Options, retry_for: Duration) -> Result<Clients> {
    use object_store::azure::{AzureConfigKey, MicrosoftAzureBuilder};
    // `from_env` also knows the variables of managed identities, which have no prefix.
    configure!(MicrosoftAzureBuilder::from_env(), url, settings::<AzureConfigKey>("AZURE_", options.named)?, retry_for)
}

#[cfg(feature = "gcs")]
pub(super) fn gcs(url: &Url, options: Options, retry_for: Duration) -> Result<Clients> {
    use object_store::gcp::{GoogleCloudStorageBuilder, GoogleConfigKey};
    configure!(GoogleCloudStorageBuilder::new(), url, settings::<GoogleConfigKey>("GOOGLE_", options.named)?, retry_for)
}

/// The environment's settings and then the caller's, which win. Only the caller's must all be known.
fn settings<K: FromStr + AsRef<str>>(prefix: &str, options: Vec<(String, String)>) -> Result<Vec<(K, String)>> {
    let key = |name: &str| name.trim().to_ascii_lowercase().parse::<K>().ok();
    let environment = std::env::vars_os().filter_map(|(name, value)| {
        let name = name.to_str().filter(|name| name.starts_with(prefix))?;
        Some(Ok((key(name)?, value.into_string().ok().filter(|value| !value.trim().is_empty())?)))
    });
    let given = options.into_iter().map(|(name, value)| match key(&name) {
        Some(key) => Ok((key, value)),
        None => Err(Error::invalid(format!("unknown store option {name:?}"))),
    });
    environment.chain(given).map(|setting| setting.and_then(|(key, value)| checked(key, value.trim()))).collect()
}

/// object_store puts these values in requests as they are, and panics on one that does not fit there.
fn checked<K: AsRef<str>>(key: K, value: &str) -> Result<(K, String)> {
    let name = key.as_ref();
    let is_server = |url: Url| ["http", "https"].contains(&url.scheme()) && url.password().is_none();
    let is_one_word = value.bytes().all(|byte| byte.is_ascii_graphic());
    if is_endpoint(name) && !(is_one_word && Url::parse(value).is_ok_and(is_server)) {
        return Err(Error::invalid(format!("{name} must be an http:// or https:// URL without a password")));
    }
    if ["access_key_id", "token", "region"].iter().any(|end| name.ends_with(end)) && !is_one_word {
        return Err(Error::invalid(format!("{name} holds white space, or a character that is not ASCII")));
    }
    Ok((key, value.to_owned()))
}

fn is_endpoint(name: &str) -> bool {
    name.contains("endpoint") || name.ends_with("base_url")
}

fn client_options<K: AsRef<str>>(settings: &[(K, String)]) -> ClientOptions {
    let asks_for_http = |(key, value): &(K, String)| is_endpoint(key.as_ref()) && value.starts_with("http://");
    // The default limit on a whole request ends slow and healthy transfers. Ours watch for a stall instead.
    ClientOptions::new().with_timeout_disabled().with_allow_http(settings.iter().any(asks_for_http))
}

fn retry(retry_for: Duration) -> RetryConfig {
    let backoff = BackoffConfig { max_backoff: super::retry::MAX_PAUSE, ..BackoffConfig::default() };
    RetryConfig { backoff, max_retries: usize::MAX, retry_timeout: retry_for }
}
