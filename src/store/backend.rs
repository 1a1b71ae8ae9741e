//! From a URL and options to an object_store client.

use std::sync::Arc;
use std::time::Duration;

use object_store::ObjectStore;
use object_store::list::PaginatedListStore;
use object_store::local::LocalFileSystem;
use url::Url;

use crate::{Error, Result};

/// A client, and the same one as a lister of pages if it is one.
pub(super) type Clients = (Arc<dyn ObjectStore>, Option<Arc<dyn PaginatedListStore>>);

#[derive(Default)]
#[cfg_attr(not(feature = "s3"), allow(dead_code))]
pub(super) struct Options {
    pub(super) named: Vec<(String, String)>,
    #[cfg(feature = "s3")]
    pub(super) s3_credentials: Option<object_store::aws::AwsCredentialProvider>,
}

/// A client whose root is the URL's server: the bucket, the NameNode or `/`.
#[cfg_attr(not(any(feature = "s3", feature = "azure", feature = "gcs")), allow(unused_variables))]
pub(super) fn connect(url: &Url, options: Options, retry_for: Duration) -> Result<Clients> {
    let has_host = url.host_str().is_some_and(|host| !host.is_empty());
    match url.scheme() {
        "file" if has_host => Err(Error::invalid(format!("{url} names a host: a local path follows three slashes"))),
        "file" => {
            options.expect_none("a filesystem")?;
            Ok((Arc::new(LocalFileSystem::new().with_fsync(true)), None))
        }
        "s3" | "az" | "gs" | "hdfs" if !has_host => Err(Error::invalid(format!("{url} names no bucket or host"))),
        #[cfg(feature = "s3")]
        "s3" => super::cloud::s3(url, options, retry_for),
        #[cfg(feature = "azure")]
        "az" => super::cloud::azure(url, options, retry_for),
        #[cfg(feature = "gcs")]
        "gs" => super::cloud::gcs(url, options, retry_for),
        #[cfg(feature = "hdfs")]
        "hdfs" => hdfs_native_object_store::HdfsObjectStoreBuilder::new()
            .with_url(&url[..url::Position::BeforePath])
            .with_config(options.named)
            .build()
            .map(|store| (Arc::new(store) as _, None))
            .map_err(|error| Error::invalid(format!("cannot set up {url}: {error}"))),
        scheme => Err(unknown_scheme(scheme)),
    }
}

impl Options {
    pub(super) fn expect_none(&self, store: &str) -> Result<()> {
        match self.named.first() {
            Some((name, _)) => Err(Error::invalid(format!("{store} takes no options, and was given {name:?}"))),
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
