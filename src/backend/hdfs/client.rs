//! hdfs-native's object store, with a quicker `get` and `put`.

use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use chrono::DateTime;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use hdfs_native::{ClientBuilder, HdfsError};
use hdfs_native_object_store::HdfsObjectStore;
use object_store::path::Path;
use object_store::{
    CopyOptions, Error, GetOptions, GetRange, GetResult, GetResultPayload, ListResult, MultipartUpload, ObjectMeta,
    ObjectStore, PutMode, PutMultipartOptions, PutOptions, PutPayload, PutResult, Result,
};

use super::write::write_file;

pub(super) struct Client {
    files: hdfs_native::Client,
    objects: HdfsObjectStore,
}

impl Client {
    pub(super) fn connect(server: &str, properties: &[(String, String)]) -> Result<Arc<Self>> {
        let files = ClientBuilder::new().with_url(server).with_config(properties.iter().cloned()).build();
        let files = files.map_err(failed)?;
        Ok(Arc::new(Self { objects: files.clone().into(), files }))
    }

    /// Reads a file with one request to the NameNode. A second one would only add the modification time, which no
    /// reader uses.
    async fn read(&self, path: &Path, range: Option<GetRange>) -> Result<GetResult> {
        let file = self.files.read(&format!("/{path}")).await.map_err(|error| {
            if is_not_found(&error) {
                return Error::NotFound {
                    path: path.to_string(),
                    source: HdfsError::FileNotFound(format!("/{path}")).into(),
                };
            }
            failed(error)
        })?;
        let size = file.file_length() as u64;
        let range = range.map_or(Ok(0..size), |range| range.as_range(size)).map_err(failed)?;
        let bytes = file.read_range_stream(range.start as usize, (range.end - range.start) as usize);
        let last_modified = DateTime::UNIX_EPOCH;
        Ok(GetResult {
            payload: GetResultPayload::Stream(bytes.map_err(failed).boxed()),
            meta: ObjectMeta { location: path.clone(), last_modified, size, e_tag: None, version: None },
            range,
            attributes: Default::default(),
            extensions: Default::default(),
        })
    }
}

#[async_trait]
impl ObjectStore for Client {
    async fn put_opts(&self, path: &Path, payload: PutPayload, options: PutOptions) -> Result<PutResult> {
        if options.mode != PutMode::Overwrite {
            return self.objects.put_opts(path, payload, options).await;
        }
        write_file(&self.files, path, payload).await.map_err(failed)?;
        Ok(PutResult { e_tag: None, version: None, extensions: Default::default() })
    }

    async fn put_multipart_opts(&self, path: &Path, options: PutMultipartOptions) -> Result<Box<dyn MultipartUpload>> {
        self.objects.put_multipart_opts(path, options).await
    }

    async fn get_opts(&self, path: &Path, options: GetOptions) -> Result<GetResult> {
        match options {
            GetOptions {
                head: false,
                if_match: None,
                if_none_match: None,
                if_modified_since: None,
                if_unmodified_since: None,
                range,
                ..
            } => self.read(path, range).await,
            options => self.objects.get_opts(path, options).await,
        }
    }

    fn delete_stream(&self, paths: BoxStream<'static, Result<Path>>) -> BoxStream<'static, Result<Path>> {
        self.objects.delete_stream(paths)
    }

    fn list(&self, prefix: Option<&Path>) -> BoxStream<'static, Result<ObjectMeta>> {
        self.objects.list(prefix)
    }

    async fn list_with_delimiter(&self, prefix: Option<&Path>) -> Result<ListResult> {
        self.objects.list_with_delimiter(prefix).await
    }

    async fn copy_opts(&self, from: &Path, to: &Path, options: CopyOptions) -> Result<()> {
        self.objects.copy_opts(from, to, options).await
    }
}

impl fmt::Display for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("HDFS")
    }
}

/// Omits the configuration, which can hold secrets.
impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

fn is_not_found(error: &HdfsError) -> bool {
    match error {
        HdfsError::RPCError(exception, message) => match exception.as_str() {
            "java.io.FileNotFoundException" => true,
            // A file stands where the path has a folder.
            "org.apache.hadoop.security.AccessControlException" => message.contains("(is not a directory)"),
            _ => false,
        },
        other => matches!(other, HdfsError::FileNotFound(_)),
    }
}

fn failed(error: impl std::error::Error + Send + Sync + 'static) -> Error {
    Error::Generic { store: "HDFS", source: error.into() }
}
