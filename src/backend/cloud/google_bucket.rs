//! Asks Google whether a bucket keeps deleted objects. Every object there has a generation, so no write shows that.

use std::sync::Arc;
use std::time::Duration;

use object_store::ClientOptions;
use object_store::client::{HttpConnector, ReqwestConnector};
use object_store::gcp::{GcpCredentialProvider, GoogleCloudStorage, GoogleConfigKey as Key};
use serde_json::Value;
use url::Url;

use super::settings::ClientSettings;

const ANSWER_WITHIN: Duration = Duration::from_secs(10);

pub(super) struct Bucket {
    settings_url: String,
    credentials: GcpCredentialProvider,
    options: ClientOptions,
}

impl Bucket {
    pub(super) fn new(url: &Url, store: &GoogleCloudStorage, settings: &ClientSettings<Key>) -> Self {
        let server = settings.get(&Key::BaseUrl).unwrap_or("https://storage.googleapis.com").trim_end_matches('/');
        let name = url.host_str().unwrap_or_default();
        let options = settings.iter().fold(settings.client_options(), |options, (key, value)| match key {
            Key::Client(key) => options.with_config(*key, value),
            _ => options,
        });
        let settings_url = format!("{server}/storage/v1/b/{name}?fields=versioning,softDeletePolicy");
        Self { settings_url, credentials: store.credentials().clone(), options: options.with_timeout(ANSWER_WITHIN) }
    }

    /// Soft delete is on by default, so without an answer the bucket is assumed to keep them.
    pub(super) async fn keeps_deleted(self: Arc<Self>) -> bool {
        let Some(bucket) = self.settings().await else { return true };
        let seconds = bucket["softDeletePolicy"]["retentionDurationSeconds"].as_str();
        bucket["versioning"]["enabled"] == true || seconds.is_some_and(|seconds| seconds != "0")
    }

    async fn settings(&self) -> Option<Value> {
        // An emulator has no token.
        let credential = self.credentials.get_credential().await.ok().filter(|it| !it.bearer.is_empty())?;
        let request =
            http::Request::get(&self.settings_url).header("authorization", format!("Bearer {}", credential.bearer));
        let client = ReqwestConnector::default().connect(&self.options).ok()?;
        let response = client
            .execute(request.body(String::new().into()).ok()?)
            .await
            .ok()
            .filter(|it| it.status().is_success())?;
        serde_json::from_slice(&response.into_body().bytes().await.ok()?).ok()
    }
}
