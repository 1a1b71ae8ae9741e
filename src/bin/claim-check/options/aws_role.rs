//! AWS credentials whose identity stays the same for as long as a command runs.
//!
//! The SDK gives each session of a role a new name. That name is part of the identity, and MSK closes a connection whose
//! identity changes when it authenticates again.

use std::env;

use anyhow::Result;
use aws_config::Region;
use aws_config::default_provider::credentials::DefaultCredentialsChain;
use aws_config::environment::EnvironmentVariableCredentialsProvider;
use aws_config::meta::credentials::CredentialsProviderChain;
use aws_config::profile::ProfileFileCredentialsProvider;
use aws_config::provider_config::ProviderConfig;
use aws_config::web_identity_token::{StaticConfiguration, WebIdentityTokenCredentialsProvider};
use aws_credential_types::Credentials;
use aws_credential_types::provider::ProvideCredentials;
use aws_runtime::env_config::file::{EnvConfigFileKind, EnvConfigFiles};

const SESSION_NAME: &str = "claim-check";

/// Looks in the same places, and in the same order, as the SDK.
pub async fn credentials(region: &str) -> Result<Credentials> {
    let region = Region::new(region.to_owned());
    let config = ProviderConfig::without_region().with_region(Some(region.clone()));
    let profile = ProfileFileCredentialsProvider::builder().configure(&config).profile_files(profile_files().await?);
    let mut chain = CredentialsProviderChain::first_try("Environment", EnvironmentVariableCredentialsProvider::new())
        .or_else("Profile", profile.build());
    if let (Some(token_file), Ok(role_arn)) = (env::var_os("AWS_WEB_IDENTITY_TOKEN_FILE"), env::var("AWS_ROLE_ARN")) {
        let session_name = env::var("AWS_ROLE_SESSION_NAME").unwrap_or(SESSION_NAME.into());
        let role = StaticConfiguration { web_identity_token_file: token_file.into(), role_arn, session_name };
        let provider = WebIdentityTokenCredentialsProvider::builder().configure(&config).static_configuration(role);
        chain = chain.or_else("WebIdentityToken", provider.build());
    }
    let others = DefaultCredentialsChain::builder().region(region).build().await;
    Ok(chain.or_else("Others", others).provide_credentials().await?)
}

/// Returns the AWS files, with a session name added if the profile has a role without one.
async fn profile_files() -> Result<EnvConfigFiles> {
    let (filesystem, environment, files) = Default::default();
    let profiles = aws_config::profile::load(&filesystem, &environment, &files, None).await?;
    if profiles.get("role_arn").is_none() || profiles.get("role_session_name").is_some() {
        return Ok(files);
    }
    let addition = format!("[{}]\nrole_session_name = {SESSION_NAME}", profiles.selected_profile());
    let files = EnvConfigFiles::builder().include_default_config_file(true).include_default_credentials_file(true);
    Ok(files.with_contents(EnvConfigFileKind::Credentials, addition).build())
}
