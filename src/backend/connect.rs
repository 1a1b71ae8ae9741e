//! Builds an object_store client from a URL and options.

use std::sync::Arc;
use std::time::Duration;

use futures::future::BoxFuture;
use object_store::ObjectStore;
use object_store::list::PaginatedListStore;
use object_store::local::LocalFileSystem;
use object_store::path::Path;
use url::Url;

use super::Revealed;
use super::address::Address;
use super::filesystem::Mounted;
use crate::{Error, Result};

/// Signs a URL. It is a closure because object_store's `Signer` trait exists only with a cloud feature.
pub(crate) type Signer = Arc<dyn Fn(Path, Duration) -> BoxFuture<'static, object_store::Result<Url>> + Send + Sync>;

/// One client, as a trait object for each trait that it implements.
pub(crate) struct Clients {
    pub(crate) objects: Arc<dyn ObjectStore>,
    pub(crate) pages: Option<Arc<dyn PaginatedListStore>>,
    pub(crate) signer: Option<Signer>,
    pub(crate) revealed: Arc<Revealed>,
}

#[derive(Clone)]
pub(crate) struct BackendOptions {
    pub(crate) named: Vec<(String, String)>,
    pub(crate) retry_for: Duration,
    pub(crate) stall_timeout: Duration,
    #[cfg_attr(not(any(feature = "s3", feature = "azure", feature = "gcs")), allow(dead_code))]
    pub(crate) hedge: bool,
    #[cfg(feature = "s3")]
    pub(crate) s3_credentials: Option<object_store::aws::AwsCredentialProvider>,
}

/// Parses the URL of a store for which this crate builds the client.
pub(crate) fn address(text: &str) -> Result<Address> {
    let address = Address::parse(text)?;
    let url = address.url();
    match url.scheme() {
        // Hadoop's names for S3.
        "s3a" | "s3n" => self::address(&format!("s3{}", &url[url::Position::AfterScheme..])),
        "s3" | "az" | "gs" if url.port().is_some() => Err(Error::invalid(format!(
            "{url} has a port, but its host is the bucket. The server's address goes in the option `endpoint`, \
             or AWS_ENDPOINT. Stored references with a port still resolve without it"
        ))),
        _ => Ok(address),
    }
}

/// Builds a client whose root is the URL's server: the bucket, the NameNode or `/`.
pub(crate) fn connect(url: &Url, options: &BackendOptions) -> Result<Clients> {
    let has_host = url.host_str().is_some_and(|host| !host.is_empty());
    match url.scheme() {
        "file" if has_host => Err(Error::invalid(format!("{url} names a host: a local path follows three slashes"))),
        "file" => {
            options.expect_none("a filesystem")?;
            Ok(Clients::from(Arc::new(LocalFileSystem::new().with_fsync(true)) as Arc<dyn ObjectStore>))
        }
        "s3" | "az" | "gs" | "hdfs" if !has_host => Err(Error::invalid(format!("{url} names no bucket or host"))),
        #[cfg(feature = "s3")]
        "s3" => super::cloud::s3(url, options),
        #[cfg(feature = "azure")]
        "az" => super::cloud::azure(url, options),
        #[cfg(feature = "gcs")]
        "gs" => super::cloud::gcs(url, options),
        #[cfg(feature = "hdfs")]
        "hdfs" => super::hdfs::connect(url, options).map(Clients::from),
        scheme => Err(unknown_scheme(scheme)),
    }
}

impl Clients {
    /// Adds the check that a base on a filesystem is mounted.
    pub(crate) fn guarding(mut self, base: &Address) -> Self {
        if let Some(folder) = base.local_folder() {
            self.objects = Arc::new(Mounted::new(self.objects, folder));
        }
        self
    }
}

impl From<Arc<dyn ObjectStore>> for Clients {
    fn from(objects: Arc<dyn ObjectStore>) -> Self {
        Self { objects, pages: None, signer: None, revealed: Arc::default() }
    }
}

impl Default for BackendOptions {
    fn default() -> Self {
        Self {
            named: Vec::new(),
            retry_for: Duration::from_secs(30),
            stall_timeout: Duration::from_secs(20),
            hedge: true,
            #[cfg(feature = "s3")]
            s3_credentials: None,
        }
    }
}

impl BackendOptions {
    pub(crate) fn expect_none(&self, store: &str) -> Result<()> {
        match self.named.first() {
            Some((name, _)) => {
                Err(Error::invalid(format!("{name:?} is none of the store's own options, and {store} has no others")))
            }
            None => Ok(()),
        }
    }
}

fn unknown_scheme(scheme: &str) -> Error {
    let feature = match scheme {
        "s3" | "hdfs" => scheme,
        "az" => "azure",
        "gs" => "gcs",
        _ => {
            return Error::invalid(format!(
                "{scheme}:// is not a store: use s3://, hdfs://, az://, gs://, file:// or a path \
                 (an S3 server's address goes in the option `endpoint`, or AWS_ENDPOINT)"
            ));
        }
    };
    Error::needs_feature(&format!("a store at {scheme}://"), feature)
}
