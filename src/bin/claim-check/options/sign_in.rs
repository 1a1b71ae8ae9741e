//! OAUTHBEARER tokens, from an OIDC provider or signed for MSK's IAM.
//!
//! The inputs for a token are passed in `sasl.oauthbearer.config`, which librdkafka hands back at each refresh and
//! never logs.

use std::error::Error;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::{Context, Result, anyhow, bail, ensure};
use aws_credential_types::Credentials;
use aws_sigv4::http_request::{SignableBody, SignableRequest, SignatureLocation, SigningSettings, sign};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use kafka_claim_check::rdkafka::client::OAuthToken;
use kafka_claim_check::rdkafka::consumer::ConsumerContext;
use kafka_claim_check::rdkafka::{ClientConfig, ClientContext};
use serde::{Deserialize, Serialize};
use url::Url;

use crate::options::aws_role;
use crate::output;

/// The `sasl.mechanism` that MSK's Java library has.
pub const MSK_IAM: &str = "AWS_MSK_IAM";

const MSK_LIFETIME: Duration = Duration::from_secs(15 * 60);
/// Shorter than the connection timeout, so that the user sees why no token came.
const ANSWER_WITHIN: Duration = Duration::from_secs(8);

/// The context of all the command's clients.
pub struct SignIn;

#[derive(Serialize, Deserialize)]
enum Source {
    Oidc { url: String, id: String, secret: String, scope: Option<String> },
    Msk { region: String },
}

/// Moves the OIDC or MSK settings into `sasl.oauthbearer.config`. Without curl, librdkafka rejects the OIDC ones.
pub fn prepare(config: &mut ClientConfig) -> Result<()> {
    let source = if config.get("sasl.mechanism").is_some_and(|it| it.eq_ignore_ascii_case(MSK_IAM)) {
        Source::Msk { region: msk_region(config.get("bootstrap.servers").unwrap_or_default())? }
    } else if config.get("sasl.oauthbearer.token.endpoint.url").is_some() {
        ensure!(config.get("sasl.oauthbearer.extensions").is_none(), "sasl.oauthbearer.extensions are not supported");
        let mut take = |name: &str| {
            let name = format!("sasl.oauthbearer.{name}");
            let value = config.get(&name).map(str::to_owned);
            config.remove(&name);
            value.with_context(|| format!("signing in with OIDC needs {name}"))
        };
        _ = take("method");
        Source::Oidc {
            url: take("token.endpoint.url")?,
            id: take("client.id")?,
            secret: take("client.secret")?,
            scope: take("scope").ok(),
        }
    } else {
        return Ok(());
    };
    config.set("sasl.mechanism", "OAUTHBEARER").set("sasl.oauthbearer.config", serde_json::to_string(&source)?);
    Ok(())
}

impl ClientContext for SignIn {
    const ENABLE_REFRESH_OAUTH_TOKEN: bool = true;

    fn generate_oauth_token(&self, config: Option<&str>) -> Result<OAuthToken, Box<dyn Error>> {
        let source = config.and_then(|config| serde_json::from_str::<Source>(config).ok());
        let source =
            source.ok_or("OAUTHBEARER needs sasl.oauthbearer.token.endpoint.url, or sasl.mechanism=AWS_MSK_IAM")?;
        // The caller may be a tokio task, where `block_on` would panic, so the fetch gets its own thread.
        let fetch = move || {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
            runtime.block_on(async {
                tokio::time::timeout(ANSWER_WITHIN, source.token()).await.context("no token came in time")?
            })
        };
        let token = std::thread::spawn(fetch).join().unwrap_or_else(|_| Err(anyhow!("fetching a token panicked")));
        Ok(token.map_err(|error| output::describe(&*error))?)
    }
}

impl ConsumerContext for SignIn {}

impl Source {
    async fn token(self) -> Result<OAuthToken> {
        let (token, lifetime) = match self {
            Self::Oidc { url, id, secret, scope } => oidc_token(&url, &id, &secret, scope).await?,
            Self::Msk { region } => {
                let credentials =
                    aws_role::credentials(&region).await.context("there are no AWS credentials for MSK")?;
                (msk_token(&region, credentials, SystemTime::now())?, MSK_LIFETIME)
            }
        };
        let lifetime_ms =
            SystemTime::now().duration_since(UNIX_EPOCH)?.saturating_add(lifetime).as_millis().try_into()?;
        Ok(OAuthToken { token, principal_name: "claim-check".into(), lifetime_ms })
    }
}

/// Fetches a token and its lifetime with the client credentials grant of RFC 6749.
async fn oidc_token(url: &str, id: &str, secret: &str, scope: Option<String>) -> Result<(String, Duration)> {
    let mut form = "grant_type=client_credentials".to_owned();
    form.extend(
        scope.map(|scope| {
            format!("&scope={}", String::from_iter(url::form_urlencoded::byte_serialize(scope.as_bytes())))
        }),
    );
    let request = reqwest::Client::builder().build()?.post(url).basic_auth(id, Some(secret)).body(form);
    let response = request.header("content-type", "application/x-www-form-urlencoded").send().await;
    let response = response.map_err(reqwest::Error::without_url).context("cannot reach the token endpoint")?;
    let status = response.status();
    let answer: serde_json::Value = serde_json::from_slice(&response.bytes().await?).unwrap_or_default();
    let (Some(token), true) = (answer["access_token"].as_str(), status.is_success()) else {
        bail!("the token endpoint answered {status} {}", answer["error"].as_str().unwrap_or("without a token"));
    };
    Ok((token.to_owned(), Duration::from_secs(answer["expires_in"].as_u64().unwrap_or(300))))
}

/// Builds an MSK token: a presigned `Connect` request, which the broker presents to IAM.
fn msk_token(region: &str, credentials: Credentials, now: SystemTime) -> Result<String> {
    let mut url = Url::parse(&format!("https://kafka.{region}.amazonaws.com/?Action=kafka-cluster%3AConnect"))?;
    let mut settings = SigningSettings::default();
    let identity = credentials.into();
    settings.signature_location = SignatureLocation::QueryParams;
    settings.expires_in = Some(MSK_LIFETIME);
    let parameters =
        aws_sigv4::sign::v4::SigningParams::builder().identity(&identity).region(region).name("kafka-cluster");
    let parameters = parameters.time(now).settings(settings).build()?.into();
    let request = SignableRequest::new("GET", url.as_str(), std::iter::empty(), SignableBody::Bytes(&[]))?;
    let (signature, _) = sign(request, &parameters)?.into_parts();
    url.query_pairs_mut().extend_pairs(signature.params()).append_pair("User-Agent", "kafka-claim-check");
    Ok(BASE64_URL_SAFE_NO_PAD.encode(url.as_str()))
}

/// Takes the region from a broker name such as `b-1.x.c2.kafka.eu-west-1.amazonaws.com:9098`, or from `AWS_REGION`.
fn msk_region(brokers: &str) -> Result<String> {
    let in_name = brokers.split_once(".amazonaws.com").and_then(|(start, _)| start.rsplit('.').next());
    let region = in_name.map(str::to_owned).or_else(|| std::env::var("AWS_REGION").ok());
    Ok(region.context("MSK's region is not in the brokers' names: set AWS_REGION")?.trim().to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The signature is the one that botocore's `SigV4QueryAuth` gives.
    #[test]
    fn an_msk_token_is_a_presigned_request_for_the_brokers_region() {
        let region = msk_region("b-1.x.c2.kafka.eu-west-1.amazonaws.com:9098").unwrap();
        let credentials = Credentials::new("key", "secret", None, None, "test");
        let token = msk_token(&region, credentials, UNIX_EPOCH + Duration::from_secs(1_800_000_000)).unwrap();
        let url = String::from_utf8(BASE64_URL_SAFE_NO_PAD.decode(token).unwrap()).unwrap();
        assert!(url.starts_with("https://kafka.eu-west-1.amazonaws.com/?Action=kafka-cluster%3AConnect&"), "{url}");
        assert!(
            url.contains("X-Amz-Signature=550d3007f78c774aa70e8feb06991f6c97d2d10d4fb20cbe882341098968c810&"),
            "{url}"
        );
    }
}
