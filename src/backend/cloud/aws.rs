//! S3's settings, and the credentials that only the AWS SDK can provide, such as those of profiles and SSO.
//!
//! object_store's own sources keep their order: access keys, a web identity, a container's role, the instance's role.
//! A profile that the user has chosen ranks second, after access keys. Otherwise the default profile ranks last.

use std::fmt;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use async_trait::async_trait;
use aws_config::default_provider::credentials::DefaultCredentialsChain;
use aws_config::ecs::EcsCredentialsProvider;
use aws_config::{Region, imds};
use aws_credential_types::Credentials;
use aws_credential_types::provider::ProvideCredentials;
use aws_credential_types::provider::error::CredentialsError;
use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey as Key, AwsCredential, AwsCredentialProvider};
use object_store::{CredentialProvider, RetryConfig};
use tokio::sync::OnceCell;
use tokio::time::timeout;

use super::aws_profile::Profile;
use super::renewal::{RENEW_BEFORE, Renewing};
use super::settings::{Alternatives, ClientSettings, variable};
use super::{hints, in_one_line};
use crate::backend::Revealed;
use crate::backend::connect::BackendOptions;
use crate::{Error, ErrorKind, Result};

const ALTERNATIVES: Alternatives = &[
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

const KEYS: &[Key] = &[Key::AccessKeyId, Key::SecretAccessKey];
/// The settings that object_store needs for each kind of role.
const ROLES: [&[Key]; 3] = [
    &[Key::WebIdentityTokenFile, Key::RoleArn],
    &[Key::ContainerCredentialsRelativeUri],
    &[Key::ContainerCredentialsFullUri, Key::ContainerAuthorizationTokenFile],
];

/// Keys in a file have no expiry, and another program may replace them, so the file is read again this often.
const READ_AGAIN_AFTER: Duration = Duration::from_secs(60);
const INSTANCE_ANSWERS_WITHIN: Duration = Duration::from_secs(2);

/// Merges the options, the environment and the AWS files, in that order of precedence.
pub(super) fn settings(options: &BackendOptions) -> Result<(ClientSettings<Key>, Profile)> {
    let (mut profile, unreadable) = match Profile::read() {
        Ok(profile) => (profile, None),
        Err(error) => (Profile::default(), Some(error)),
    };
    let is_ignored = |name: &str| name.starts_with("AWS_ENDPOINT_URL") && profile.ignores_endpoints();
    let is_read = |name: &str| name.starts_with("AWS_") && !is_ignored(name);
    let mut settings = ClientSettings::read(is_read, &options.named, ALTERNATIVES)?;
    let has_keys = options.s3_credentials.is_some() || settings.has_any(KEYS);
    let needs_files = !has_keys || !settings.has_any(&[Key::Endpoint, Key::S3Endpoint]);
    if needs_files && let Some(error) = unreadable {
        return Err(error);
    }
    profile.complete(&mut settings)?;
    Ok((settings, profile))
}

/// Returns when the session token in the environment expires, if the program that exported it has said so.
pub(super) fn expiry_in_environment(settings: &ClientSettings<Key>) -> Option<SystemTime> {
    if settings.is_option(&Key::Token) { None } else { hints::parse_time(&variable("AWS_CREDENTIAL_EXPIRATION")?) }
}

/// Returns a provider of credentials, or `None` if object_store's own choice is right.
pub(super) fn credentials(
    builder: &AmazonS3Builder,
    settings: &ClientSettings<Key>,
    profile: &Profile,
    revealed: &Arc<Revealed>,
) -> Result<Option<AwsCredentialProvider>> {
    let has_role = ROLES.iter().any(|role| role.iter().all(|key| settings.get(key).is_some()));
    let role_is_option = ROLES.iter().any(|role| role.iter().any(|key| settings.is_option(key)));
    let prefers_profile = profile.is_chosen && !role_is_option;
    if settings.has_any(KEYS) || (has_role && !prefers_profile) {
        return Ok(None);
    }

    let has_no_metadata = variable("AWS_EC2_METADATA_DISABLED").is_some_and(|value| value.eq_ignore_ascii_case("true"));
    let from_profile = Source::Profile {
        name: profile.name().into(),
        region: builder.get_config_value(&Key::Region).unwrap_or_else(|| "us-east-1".into()),
        metadata_endpoint: settings.get(&Key::MetadataEndpoint).map(Into::into),
    };
    let mut instance_role = None;
    let source = if prefers_profile {
        from_profile
    } else if settings.is_option(&Key::ContainerCredentialsFullUri) {
        return Err(Error::invalid(
            "the option `container_credentials_full_uri` needs `container_authorization_token_file`. \
             Without a token file, set AWS_CONTAINER_CREDENTIALS_FULL_URI",
        ));
    } else if settings.has_any(&[Key::ContainerCredentialsFullUri]) {
        Source::Container
    } else if profile.exists() {
        if !has_no_metadata {
            let brief = RetryConfig { max_retries: 1, ..RetryConfig::default() };
            instance_role = builder.clone().with_retry(brief).build().ok().map(|client| client.credentials().clone());
        }
        from_profile
    } else if has_no_metadata {
        Source::Nowhere
    } else {
        return Ok(None);
    };
    Ok(Some(Arc::new(Provider {
        instance_role,
        is_on_instance: OnceCell::new(),
        source,
        cached: Renewing::new(),
        revealed: revealed.clone(),
    })))
}

struct Provider {
    /// The instance's role. It is used if it supplies credentials on the first request.
    instance_role: Option<AwsCredentialProvider>,
    is_on_instance: OnceCell<bool>,
    source: Source,
    /// The SDK's providers have no cache of their own.
    cached: Renewing<AwsCredential>,
    revealed: Arc<Revealed>,
}

enum Source {
    Profile {
        name: String,
        region: String,
        metadata_endpoint: Option<String>,
    },
    Container,
    /// The store is still built, because it may be one that signs no request.
    Nowhere,
}

#[async_trait]
impl CredentialProvider for Provider {
    type Credential = AwsCredential;

    async fn get_credential(&self) -> object_store::Result<Arc<AwsCredential>> {
        if let Some(role) = &self.instance_role {
            let answers = async || matches!(timeout(INSTANCE_ANSWERS_WITHIN, role.get_credential()).await, Ok(Ok(_)));
            if *self.is_on_instance.get_or_init(answers).await {
                return role.get_credential().await;
            }
        }
        let note = |fresh: &Credentials| *self.revealed.credentials_expire.lock() = fresh.expiry();
        self.cached.get(async { self.source.ask().await.inspect(note).map(with_expiry) }).await
    }
}

impl Source {
    async fn ask(&self) -> Result<Credentials> {
        match self {
            // A chain is not reused, because it reports a bad profile only once and never rereads the files.
            Self::Profile { name, region, metadata_endpoint } => {
                let mut chain = DefaultCredentialsChain::builder().region(Region::new(region.clone()));
                if let Some(Ok(client)) = metadata_endpoint.as_ref().map(|url| imds::Client::builder().endpoint(url)) {
                    chain = chain.imds_client(client.build());
                }
                let answer = chain.profile_name(name).build().await.provide_credentials().await;
                answer.map_err(|error| failed(&format!("the AWS profile {name:?}"), &error))
            }
            Self::Container => {
                let answer = EcsCredentialsProvider::builder().build().provide_credentials().await;
                answer.map_err(|error| failed("AWS_CONTAINER_CREDENTIALS_FULL_URI", &error))
            }
            Self::Nowhere => Err(Error::new(
                ErrorKind::Denied,
                "there are no credentials, and AWS_EC2_METADATA_DISABLED rules out the instance's role",
            )),
        }
    }
}

impl fmt::Debug for Provider {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Provider").finish_non_exhaustive()
    }
}

fn with_expiry(fresh: Credentials) -> (AwsCredential, SystemTime) {
    let credential = AwsCredential {
        key_id: fresh.access_key_id().into(),
        secret_key: fresh.secret_access_key().into(),
        token: fresh.session_token().map(Into::into),
    };
    (credential, fresh.expiry().unwrap_or_else(|| SystemTime::now() + RENEW_BEFORE + READ_AGAIN_AFTER))
}

/// Converts the SDK's error. An unreachable credential server is transient, but a bad profile, an expired login or a
/// wrong token is not.
fn failed(source: &str, error: &CredentialsError) -> Error {
    const DENIALS: [&str; 4] = ["SSO token", "UnauthorizedException", "StatusCode(401)", "StatusCode(403)"];
    let why = in_one_line(error);
    let kind = match error {
        CredentialsError::CredentialsNotLoaded(_) | CredentialsError::InvalidConfiguration(_) => ErrorKind::Denied,
        _ if DENIALS.iter().any(|words| why.contains(words)) => ErrorKind::Denied,
        _ => ErrorKind::Unavailable,
    };
    Error::new(kind, format!("{source} gave no credentials: {why}"))
}
