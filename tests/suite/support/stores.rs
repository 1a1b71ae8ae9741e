//! The stores that tests run on, each in a folder of the test's own.

use std::sync::Arc;
use std::time::Duration;

use futures::TryStreamExt;
use kafka_claim_check::{PayloadStore, PayloadStoreBuilder};
use object_store::path::Path;
use object_store::{ObjectMeta, ObjectStore};
use tempfile::TempDir;

use super::unique;

#[cfg(feature = "s3")]
pub const S3_OPTIONS: [(&str, &str); 4] = [
    ("endpoint", "http://127.0.0.1:8333"),
    ("access_key_id", "claim-check"),
    ("secret_access_key", "claim-check-secret"),
    ("region", "us-east-1"),
];

pub struct Place {
    pub url: String,
    pub options: Vec<(&'static str, &'static str)>,
    /// A client that is not the crate's, for looking at what it did.
    pub client: Arc<dyn ObjectStore>,
    pub prefix: Path,
    _folder: Option<TempDir>,
}

impl Place {
    pub fn filesystem() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let (url, prefix) =
            (folder.path().to_str().unwrap().to_owned(), Path::from_absolute_path(folder.path()).unwrap());
        Self {
            url,
            options: Vec::new(),
            client: Arc::new(object_store::local::LocalFileSystem::new().with_fsync(true)),
            prefix,
            _folder: Some(folder),
        }
    }

    pub fn memory() -> Self {
        let (url, client) = ("test://bucket/base".into(), Arc::new(object_store::memory::InMemory::new()));
        Self { url, options: Vec::new(), client, prefix: "base".into(), _folder: None }
    }

    #[cfg(feature = "s3")]
    pub fn s3() -> Self {
        Self::s3_at(S3_OPTIONS[0].1)
    }

    /// The same bucket, through a relay.
    #[cfg(feature = "s3")]
    pub fn s3_at(endpoint: &'static str) -> Self {
        let options = [("endpoint", endpoint), ("allow_http", "true"), ("unsigned_payload", "true")];
        Self::cloud("s3://claim-check", [&options, &S3_OPTIONS[1..]].concat())
    }

    #[cfg(feature = "azure")]
    pub fn azure() -> Self {
        // The emulator's address, on loopback, and its well-known key are built into object_store.
        Self::cloud("az://claim-check", vec![("use_emulator", "true")])
    }

    #[cfg(feature = "hdfs")]
    pub fn hdfs() -> Self {
        let (server, name) = ("hdfs://127.0.0.1:8020", unique("test"));
        let client = hdfs_native_object_store::HdfsObjectStoreBuilder::new().with_url(server).build().unwrap();
        Self {
            url: format!("{server}/{name}"),
            options: Vec::new(),
            client: Arc::new(client),
            prefix: name.into(),
            _folder: None,
        }
    }

    #[cfg(any(feature = "s3", feature = "azure"))]
    fn cloud(bucket: &str, options: Vec<(&'static str, &'static str)>) -> Self {
        let url = format!("{bucket}/{}", unique("test"));
        let (client, prefix) = object_store::parse_url_opts(&url.parse().unwrap(), options.clone()).unwrap();
        Self { url, options, client: client.into(), prefix, _folder: None }
    }

    pub fn builder(&self) -> PayloadStoreBuilder {
        let builder = PayloadStore::builder(&self.url).retry_for(Duration::from_secs(10));
        let builder = if self.url.starts_with("test:") { builder.object_store(self.client.clone()) } else { builder };
        self.options.iter().fold(builder, |builder, (name, value)| builder.option(*name, *value))
    }

    pub fn store(&self) -> PayloadStore {
        self.builder().build().unwrap()
    }

    /// The same store, as the command's arguments.
    #[cfg(feature = "cli")]
    pub fn arguments(&self) -> String {
        let options = self.options.iter().map(|(name, value)| format!(" --store-option {name}={value}"));
        format!("--store {}{}", self.url, String::from_iter(options))
    }

    /// Every file but the writers' notes.
    pub async fn objects(&self) -> Vec<ObjectMeta> {
        self.files().await.into_iter().filter(|file| !is_writer_note(&file.location)).collect()
    }

    pub async fn writer_notes(&self) -> Vec<Path> {
        self.files().await.into_iter().map(|file| file.location).filter(is_writer_note).collect()
    }

    async fn files(&self) -> Vec<ObjectMeta> {
        self.client.list(Some(&self.prefix)).try_collect().await.unwrap()
    }
}

/// Or the temporary file of one.
pub fn is_writer_note(path: &Path) -> bool {
    path.filename().is_some_and(|name| name.contains("_writer."))
}

/// An object's path in the client of its store.
pub fn path_of(uri: &str) -> Path {
    Path::from_url_path(url::Url::parse(uri).unwrap().path()).unwrap()
}
