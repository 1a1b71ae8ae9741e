//! S3 credentials from profiles and SSO, through the AWS SDK's provider chain.
//!
//! object_store's own sources keep their order: access keys, a web identity, a container's role, the instance's role.
//! `AWS_PROFILE` ranks second, after access keys. The default profile ranks last.

use std::fmt;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use async_trait::async_trait;
use aws_config::default_provider::credentials::DefaultCredentialsChain;
use aws_config::profile::ProfileSet;
use aws_config::{Region, imds};
use aws_credential_types::provider::ProvideCredentials;
use aws_credential_types::provider::error::CredentialsError;
use futures::FutureExt;
use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey as Key, AwsCredential, AwsCredentialProvider};
use object_store::{CredentialProvider, RetryConfig};
use tokio::sync::{Mutex, OnceCell};
use tokio::time::timeout;

use super::settings::{Alternatives, Settings};
use crate::error::causes;
use crate::{Error, ErrorKind, Result};

pub(super) const ALTERNATIVES: Alternatives = &[
    &[&["aws_endpoint"], &["aws_endpoint_url_s3"]],
    &[&["aws_region"], &["aws_default_region"]],
    &[
        &["aws_access_key_id", "aws_secret_access_key"],
        &["aws_web_identity_token_file", "aws_role_arn"],
        &["aws_container_credentials_relative_uri"],
        &["aws_container_credentials_full_uri", "aws_container_authorization_token_file"],
        &["aws_skip_signature"],
    ],
];

const RENEW_BEFORE: Duration = Duration::from_secs(5 * 60);
/// Keys in a file have no expiry, and another program may replace them, so the file is read again this often.
const READ_AGAIN_AFTER: Duration = Duration::from_secs(60);
const INSTANCE_ANSWERS_WITHIN: Duration = Duration::from_secs(2);

/// Adds a credential provider if a profile may supply the credentials. Otherwise returns the builder unchanged.
pub(super) fn with_profiles(mut builder: AmazonS3Builder, settings: &Settings<Key>) -> Result<AmazonS3Builder> {
    let setting = |key: Key| settings.iter().filter(|(name, _)| *name == key).map(|(_, value)| value.clone()).last();
    let has_any = |keys: &[Key]| keys.iter().any(|key| setting(*key).is_some());
    let roles = [Key::WebIdentityTokenFile, Key::ContainerCredentialsRelativeUri, Key::ContainerAuthorizationTokenFile];
    let is_named = variable("AWS_PROFILE").is_some() && !roles.iter().any(|role| settings.is_option(role));
    if has_any(&[Key::AccessKeyId, Key::SecretAccessKey]) || (!is_named && has_any(&roles)) {
        return Ok(builder);
    }
    let profiles = read_profiles();
    let mut instance_role = None;
    if is_named {
        // For an unknown profile, the SDK would silently fall back to the instance's role.
        let name = profile_name();
        let profile = profiles.as_ref().and_then(|profiles| profiles.get_profile(&name)).ok_or_else(|| {
            Error::invalid(format!("AWS_PROFILE is {name:?}, and the AWS files lack that profile or cannot be parsed"))
        })?;
        let property = |name| profile.get(name);
        if let Some(region) = property("region") {
            builder = builder.with_config(Key::DefaultRegion, region);
        }
        if let Some(endpoint) = property("endpoint_url").filter(|_| !has_any(&[Key::Endpoint, Key::S3Endpoint])) {
            builder = builder.with_endpoint(endpoint).with_allow_http(endpoint.starts_with("http://"));
        }
    } else if profiles.is_none_or(|profiles| profiles.get_profile("default").is_none()) {
        return Ok(builder);
    } else if !variable("AWS_EC2_METADATA_DISABLED").is_some_and(|value| value.eq_ignore_ascii_case("true")) {
        let brief = RetryConfig { max_retries: 1, ..RetryConfig::default() };
        instance_role = builder.clone().with_retry(brief).build().ok().map(|client| client.credentials().clone());
    }
    let region = builder.get_config_value(&Key::Region);
    let metadata_endpoint = setting(Key::MetadataEndpoint);
    Ok(builder.with_credentials(Arc::new(Provider {
        instance_role,
        is_on_instance: OnceCell::new(),
        region,
        metadata_endpoint,
        cached: Mutex::default(),
    })))
}

fn profile_name() -> String {
    variable("AWS_PROFILE").unwrap_or_else(|| "default".into())
}

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().map(|value| value.trim().to_owned()).filter(|value| !value.is_empty())
}

/// Reads the AWS profiles, or returns `None` if the files cannot be parsed. The SDK's call is async, but never waits.
fn read_profiles() -> Option<ProfileSet> {
    let (files, environment, locations) = Default::default();
    aws_config::profile::load(&files, &environment, &locations, None).now_or_never()?.ok()
}

struct Provider {
    /// The instance's role. It is used if it supplies credentials on the first request.
    instance_role: Option<AwsCredentialProvider>,
    is_on_instance: OnceCell<bool>,
    region: Option<String>,
    metadata_endpoint: Option<String>,
    /// The credentials and their expiry. The SDK's chain has no cache of its own.
    cached: Mutex<Option<(Arc<AwsCredential>, SystemTime)>>,
}

#[async_trait]
impl CredentialProvider for Provider {
    type Credential = AwsCredential;

    async fn get_credential(&self) -> object_store::Result<Arc<AwsCredential>> {
        let Some(role) = &self.instance_role else { return self.ask_chain().await };
        let answers = async || matches!(timeout(INSTANCE_ANSWERS_WITHIN, role.get_credential()).await, Ok(Ok(_)));
        if *self.is_on_instance.get_or_init(answers).await {
            role.get_credential().await
        } else {
            self.ask_chain().await
        }
    }
}

impl Provider {
    /// Builds a new provider chain. One is not reused, because it reports a bad profile only once and never rereads the
    /// files.
    async fn chain(&self) -> DefaultCredentialsChain {
        let region = Region::new(self.region.clone().unwrap_or_else(|| "us-east-1".into()));
        let mut chain = DefaultCredentialsChain::builder().region(region).profile_name(&profile_name());
        if let Some(Ok(client)) = self.metadata_endpoint.as_ref().map(|url| imds::Client::builder().endpoint(url)) {
            chain = chain.imds_client(client.build());
        }
        chain.build().await
    }

    async fn ask_chain(&self) -> object_store::Result<Arc<AwsCredential>> {
        let mut cached = self.cached.lock().await;
        let lasts = |margin| cached.clone().filter(|(_, expiry)| *expiry > SystemTime::now() + margin);
        if let Some((credential, _)) = lasts(RENEW_BEFORE) {
            return Ok(credential);
        }
        let fresh = match self.chain().await.provide_credentials().await {
            Ok(fresh) => fresh,
            Err(error) => return lasts(Duration::ZERO).map(|(credential, _)| credential).ok_or_else(|| failed(&error)),
        };
        let credential = Arc::new(AwsCredential {
            key_id: fresh.access_key_id().into(),
            secret_key: fresh.secret_access_key().into(),
            token: fresh.session_token().map(Into::into),
        });
        let expiry = fresh.expiry().unwrap_or_else(|| SystemTime::now() + RENEW_BEFORE + READ_AGAIN_AFTER);
        *cached = Some((credential.clone(), expiry));
        Ok(credential)
    }
}

impl fmt::Debug for Provider {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Provider").finish_non_exhaustive()
    }
}

/// Converts the SDK's error. An unreachable credential server is transient, but a bad profile or an expired login is
/// not.
fn failed(error: &CredentialsError) -> object_store::Error {
    let profile = profile_name();
    let why = Vec::from_iter(causes(error).map(ToString::to_string)).join(": ");
    let message = format!("the AWS profile {profile:?} gave no credentials: {}", why.replace(char::is_control, " "));
    let kind = match error {
        CredentialsError::CredentialsNotLoaded(_) | CredentialsError::InvalidConfiguration(_) => ErrorKind::Denied,
        _ if ["SSO token", "UnauthorizedException"].iter().any(|words| why.contains(words)) => ErrorKind::Denied,
        _ => ErrorKind::Unavailable,
    };
    object_store::Error::Generic { store: "S3", source: Error::new(kind, message).into() }
}
