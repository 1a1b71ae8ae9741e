//! Clients for the stores that speak HTTP.

#[cfg(feature = "s3")]
mod aws;
#[cfg(feature = "s3")]
mod aws_profile;
#[cfg(feature = "gcs")]
mod google;
#[cfg(feature = "gcs")]
mod google_bucket;
mod hedge;
mod hints;
mod http;
mod length;
mod part_safety;
#[cfg(any(feature = "s3", feature = "gcs"))]
mod renewal;
mod resigning;
mod settings;
mod timings;

use std::sync::Arc;

use futures::FutureExt;
use object_store::ObjectStore;
use object_store::list::PaginatedListStore;
use object_store::multipart::MultipartStore;
use object_store::signer::Signer;
use url::Url;

use super::Revealed;
use super::connect::{BackendOptions, Clients};
use crate::{Error, Result};
use resigning::Resigning;

/// Configures a client builder. It is a macro because object_store's three builders share no trait.
macro_rules! configure {
    ($builder:expr, $url:expr, $settings:expr, $options:expr, $revealed:expr) => {{
        let builder = $builder
            .with_url($url.as_str())
            .with_retry(resigning::round($options.retry_for))
            .with_http_connector(http::Connector {
                hedges: $options.hedge,
                revealed: Arc::clone(&$revealed),
                signs_for_s3: $url.scheme() == "s3" && !$settings.skips_signatures(),
            })
            .with_client_options($settings.client_options());
        $settings.iter().fold(builder, |builder, (key, value)| builder.with_config(*key, value))
    }};
}

macro_rules! build {
    ($builder:expr, $url:expr) => {
        $builder.build().map_err(|error| Error::invalid(format!("cannot set up {}: {error}", $url)))
    };
}

#[cfg(feature = "s3")]
pub(super) fn s3(url: &Url, options: &BackendOptions) -> Result<Clients> {
    let (settings, profile) = aws::settings(options)?;
    // Signing the body would hash it a second time, on a runtime thread. The reference's checksum already covers it.
    let builder = object_store::aws::AmazonS3Builder::new().with_unsigned_payload(true);
    let revealed = Arc::<Revealed>::default();
    *revealed.credentials_expire.lock() = aws::expiry_in_environment(&settings);
    let mut builder = configure!(builder, url, settings, options, revealed);
    if let Some(provider) = options.s3_credentials.clone() {
        builder = builder.with_credentials(provider);
    } else if let Some(provider) = aws::credentials(&builder, &settings, &profile, &revealed)? {
        builder = builder.with_credentials(provider);
    }
    Ok(Clients { revealed, ..clients(build!(builder, url)?, options, !settings.skips_signatures()) })
}

#[cfg(feature = "azure")]
pub(super) fn azure(url: &Url, options: &BackendOptions) -> Result<Clients> {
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
    let settings = settings::ClientSettings::read(|name| name.starts_with("AZURE_"), &options.named, ALTERNATIVES)?;
    // object_store reads this variable for managed identities, and it is the only one without the `AZURE_` prefix.
    let mut builder = object_store::azure::MicrosoftAzureBuilder::new();
    if let Ok(endpoint) = std::env::var("IDENTITY_ENDPOINT") {
        builder = builder.with_msi_endpoint(endpoint);
    }
    let revealed = Arc::<Revealed>::default();
    let store = build!(configure!(builder, url, settings, options, revealed), url)?;
    Ok(Clients { revealed, ..clients(store, options, !settings.skips_signatures()) })
}

#[cfg(feature = "gcs")]
pub(super) fn gcs(url: &Url, options: &BackendOptions) -> Result<Clients> {
    const ALTERNATIVES: settings::Alternatives = &[&[
        &["google_service_account"],
        &["google_service_account_key"],
        &["google_application_credentials"],
        &["google_bearer_token"],
        &["google_skip_signature"],
    ]];
    let settings = settings::ClientSettings::read(|name| name.starts_with("GOOGLE_"), &options.named, ALTERNATIVES)?;
    let revealed = Arc::<Revealed>::default();
    let builder = configure!(object_store::gcp::GoogleCloudStorageBuilder::new(), url, settings, options, revealed);
    let store = build!(google::with_external_account(builder, &settings)?, url)?;
    let bucket = Arc::new(google_bucket::Bucket::new(url, &store, &settings));
    revealed.ask_the_bucket.get_or_init(|| Box::new(move || bucket.clone().keeps_deleted().boxed()));
    Ok(Clients { revealed, ..clients(store, options, !settings.skips_signatures()) })
}

fn clients<S>(store: S, options: &BackendOptions, has_credentials: bool) -> Clients
where
    S: ObjectStore + MultipartStore + PaginatedListStore + Signer + Clone,
{
    let mut clients = if resigning::is_needed(options.retry_for) {
        with_pages(Resigning { store: store.clone(), retry_for: options.retry_for })
    } else {
        with_pages(store.clone())
    };
    if has_credentials {
        clients.signer = Some(Arc::new(move |path, expires| {
            let store = store.clone();
            async move { store.signed_url(::http::Method::GET, &path, expires).await }.boxed()
        }));
    }
    clients
}

fn with_pages(store: impl ObjectStore + PaginatedListStore) -> Clients {
    let store = Arc::new(store);
    Clients { objects: store.clone(), pages: Some(store), signer: None, revealed: Arc::default() }
}

/// Joins the messages of an error and its causes.
#[cfg(any(feature = "s3", feature = "gcs"))]
fn in_one_line(error: &(dyn std::error::Error + 'static)) -> String {
    Vec::from_iter(crate::error::causes(error).map(ToString::to_string)).join(": ").replace(char::is_control, " ")
}
