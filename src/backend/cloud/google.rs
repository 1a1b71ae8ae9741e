//! Google's workload identity federation, which object_store lacks: <https://google.aip.dev/auth/4117>.
//!
//! The workload's own token is exchanged for one of Google's, and that one for a service account's if the file says so.

use std::collections::HashMap;
use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use async_trait::async_trait;
use bytes::Bytes;
use http::header::{AUTHORIZATION, CONTENT_TYPE};
use http::{Request, request};
use object_store::client::{HttpClient, HttpConnector, ReqwestConnector};
use object_store::gcp::{GcpCredential, GcpSigningCredential, GoogleCloudStorageBuilder, GoogleConfigKey as Key};
use object_store::{ClientOptions, CredentialProvider};
use serde::Deserialize;
use serde_json::{Value, json};

use super::in_one_line;
use super::renewal::Renewing;
use super::settings::{ClientSettings, is_server, variable};
use crate::backend::error_response::ErrorResponse;
use crate::backend::failure::wrap;
use crate::{Error, ErrorKind, Result};

const SCOPE: &str = "https://www.googleapis.com/auth/cloud-platform";

/// Adds credential providers if the application's credentials are an external account. object_store reads any other
/// file, and reports one that is missing or damaged.
pub(super) fn with_external_account(
    builder: GoogleCloudStorageBuilder,
    settings: &ClientSettings<Key>,
) -> Result<GoogleCloudStorageBuilder> {
    if settings.has_any(&[Key::ServiceAccount, Key::ServiceAccountKey, Key::BearerToken]) {
        return Ok(builder);
    }
    let path = settings.get(&Key::ApplicationCredentials).map(PathBuf::from).or_else(file_of_gcloud);
    let Some((path, Ok(file))) = path.as_ref().map(|path| (path, std::fs::read(path))) else { return Ok(builder) };
    if field(&file, "type").as_deref() != Some("external_account") {
        return Ok(builder);
    }
    let account = Account::parse(&file).map_err(|error| error.context(format!("cannot use {path:?}")))?;
    let options = settings.iter().fold(ClientOptions::new(), |options, (key, value)| match key {
        Key::Client(key) => options.with_config(*key, value),
        _ => options,
    });
    // The source of the workload's token is usually a local server without TLS.
    let client = ReqwestConnector::default().connect(&options.with_allow_http(true));
    let client = client.map_err(|error| Error::invalid(format!("cannot set up Google's client: {error}")))?;
    Ok(builder
        .with_signing_credentials(Arc::new(Signatory(account.service_account().map(Into::into))))
        .with_credentials(Arc::new(Provider { account, client, cached: Renewing::new() })))
}

fn file_of_gcloud() -> Option<PathBuf> {
    let folder = if cfg!(windows) { variable("APPDATA")? } else { variable("HOME")? + "/.config" };
    Some(PathBuf::from(folder).join("gcloud/application_default_credentials.json"))
}

#[derive(Deserialize)]
struct Account {
    audience: String,
    subject_token_type: String,
    token_url: String,
    credential_source: Source,
    service_account_impersonation_url: Option<String>,
    #[serde(default)]
    service_account_impersonation: Impersonation,
    workforce_pool_user_project: Option<String>,
}

#[derive(Deserialize)]
struct Source {
    file: Option<PathBuf>,
    url: Option<String>,
    #[serde(default)]
    headers: HashMap<String, String>,
    #[serde(default)]
    format: Format,
    /// Marks an AWS role, whose `url` gives keys instead of a token.
    environment_id: Option<String>,
}

#[derive(Default, Deserialize)]
struct Format {
    /// Without it, the token is the whole text.
    subject_token_field_name: Option<String>,
}

#[derive(Default, Deserialize)]
struct Impersonation {
    token_lifetime_seconds: Option<u32>,
}

impl Account {
    fn parse(file: &[u8]) -> Result<Self> {
        let account: Self = serde_json::from_slice(file).map_err(|error| match error.to_string() {
            message if message.starts_with("missing field") => Error::invalid(message),
            // serde's message would quote the value, which may be a secret.
            _ => Error::invalid(format!("line {} has a value of the wrong type", error.line())),
        })?;
        let Source { file, url, environment_id, .. } = &account.credential_source;
        if environment_id.is_some() || (file.is_none() && url.is_none()) {
            let why = "its credential_source must be a `file` or a `url`, not an AWS role, a program or a certificate";
            return Err(Error::new(ErrorKind::Unsupported, why));
        }
        Ok(account)
    }

    fn service_account(&self) -> Option<&str> {
        self.service_account_impersonation_url.as_ref()?.rsplit('/').next()?.strip_suffix(":generateAccessToken")
    }
}

struct Provider {
    account: Account,
    client: HttpClient,
    cached: Renewing<GcpCredential>,
}

#[async_trait]
impl CredentialProvider for Provider {
    type Credential = GcpCredential;

    async fn get_credential(&self) -> object_store::Result<Arc<GcpCredential>> {
        self.cached.get(self.sign_in()).await
    }
}

impl Provider {
    async fn sign_in(&self) -> Result<(GcpCredential, SystemTime)> {
        let at = |step: &'static str| move |error: Error| error.context(format!("Google's {step} gave no token"));
        let own = self.own_token().await.map_err(at("credential_source"))?;
        let (mut bearer, mut expiry) = self.exchange(&own).await.map_err(at("token_url"))?;
        if let Some(url) = &self.account.service_account_impersonation_url {
            (bearer, expiry) = self.impersonate(url, &bearer).await.map_err(at("service_account_impersonation_url"))?;
        }
        Ok((GcpCredential { bearer }, expiry))
    }

    async fn own_token(&self) -> Result<String> {
        let Source { file, url, headers, format, .. } = &self.account.credential_source;
        let content = if let Some(path) = file {
            let unreadable = |error| Error::caused_by(ErrorKind::Denied, format!("cannot read {path:?}"), error);
            tokio::fs::read(path).await.map_err(unreadable)?.into()
        } else {
            let request = Request::get(url.as_deref().unwrap_or_default());
            let request = headers.iter().fold(request, |request, (name, value)| request.header(name, value));
            self.send(request, String::new()).await?
        };
        match &format.subject_token_field_name {
            Some(name) => field(&content, name).ok_or_else(|| lacks(name)),
            None => Ok(String::from_utf8_lossy(&content).trim().into()),
        }
    }

    async fn exchange(&self, own_token: &str) -> Result<(String, SystemTime)> {
        let Account { audience, subject_token_type, token_url, workforce_pool_user_project, .. } = &self.account;
        let options = workforce_pool_user_project.as_ref().map(|project| json!({"userProject": project}).to_string());
        let form = url::form_urlencoded::Serializer::new(String::new())
            .append_pair("grant_type", "urn:ietf:params:oauth:grant-type:token-exchange")
            .append_pair("requested_token_type", "urn:ietf:params:oauth:token-type:access_token")
            .append_pair("scope", SCOPE)
            .append_pair("audience", audience)
            .append_pair("subject_token_type", subject_token_type)
            .append_pair("subject_token", own_token)
            .extend_pairs(options.map(|options| ("options", options)))
            .finish();
        let request = Request::post(token_url).header(CONTENT_TYPE, "application/x-www-form-urlencoded");
        let answer = self.send(request, form).await?;
        let seconds = field(&answer, "expires_in").and_then(|seconds| seconds.parse::<u32>().ok());
        let lifetime = Duration::from_secs(seconds.ok_or_else(|| lacks("expires_in"))?.into());
        Ok((token(&answer, "access_token")?, SystemTime::now() + lifetime))
    }

    async fn impersonate(&self, url: &str, bearer: &str) -> Result<(String, SystemTime)> {
        let seconds = self.account.service_account_impersonation.token_lifetime_seconds.unwrap_or(3600);
        let request = Request::post(url).header(CONTENT_TYPE, "application/json");
        let request = request.header(AUTHORIZATION, format!("Bearer {bearer}"));
        let answer =
            self.send(request, json!({"scope": [SCOPE], "lifetime": format!("{seconds}s")}).to_string()).await?;
        let expiry = field(&answer, "expireTime").and_then(|time| humantime::parse_rfc3339(&time).ok());
        Ok((token(&answer, "accessToken")?, expiry.ok_or_else(|| lacks("expireTime"))?))
    }

    async fn send(&self, request: request::Builder, body: String) -> Result<Bytes> {
        let request = request.body(body.into()).map_err(|error| Error::invalid(error.to_string()))?;
        if !is_server(&request.uri().to_string()) {
            return Err(Error::invalid("it must be an http:// or https:// URL without a password"));
        }
        let unreachable = |error| Error::new(ErrorKind::Unavailable, in_one_line(&error));
        let (head, body) = self.client.execute(request).await.map_err(unreachable)?.into_parts();
        let body = body.bytes().await.map_err(unreachable)?;
        if head.status.is_success() { Ok(body) } else { Err(refused(head.status.as_u16(), &body)) }
    }
}

impl fmt::Debug for Provider {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Provider").finish_non_exhaustive()
    }
}

/// The service account in whose name Google signs links. Without this, object_store would ask the metadata server.
#[derive(Debug)]
struct Signatory(Option<String>);

#[async_trait]
impl CredentialProvider for Signatory {
    type Credential = GcpSigningCredential;

    async fn get_credential(&self) -> object_store::Result<Arc<GcpSigningCredential>> {
        let why = "an external account signs URLs only if it impersonates a service account";
        let email = self.0.clone().ok_or_else(|| wrap(Error::new(ErrorKind::Unsupported, why)))?;
        Ok(Arc::new(GcpSigningCredential { email, private_key: None }))
    }
}

/// Converts an error response, which has OAuth's form or that of Google's other services.
fn refused(status: u16, body: &[u8]) -> Error {
    let body: Value = serde_json::from_slice(body).unwrap_or_default();
    let text = |oauth, google| body[oauth].as_str().or(body["error"][google].as_str()).unwrap_or_default();
    let response = ErrorResponse::from_parts(status, text("error", "status"), text("error_description", "message"));
    let kind = if response.kind() == ErrorKind::Unavailable { ErrorKind::Unavailable } else { ErrorKind::Denied };
    Error::new(kind, in_one_line(&response))
}

/// Returns a string or a number in a JSON object, as text.
fn field(json: &[u8], name: &str) -> Option<String> {
    match serde_json::from_slice::<Value>(json).ok()?.get(name)? {
        Value::String(text) => Some(text.clone()),
        Value::Number(number) => Some(number.to_string()),
        _ => None,
    }
}

/// object_store panics on a token that cannot be a header's value.
fn token(json: &[u8], name: &str) -> Result<String> {
    field(json, name).filter(|token| token.bytes().all(|byte| byte.is_ascii_graphic())).ok_or_else(|| lacks(name))
}

fn lacks(field: &str) -> Error {
    Error::new(ErrorKind::Denied, format!("expected JSON with a valid {field:?}"))
}
