//! Presigned URLs.

use std::sync::Arc;
use std::time::Duration;

use futures::future::BoxFuture;
use object_store::path::Path;
use url::Url;

use super::PayloadStore;
use crate::{Error, ErrorKind, Reference, Result};

/// The longest that S3 and Google allow.
const MAX_LIFETIME: Duration = Duration::from_secs(7 * 24 * 60 * 60);

/// object_store's trait for this exists only with a cloud's feature.
pub(super) type Signer = Arc<dyn Fn(Path, Duration) -> BoxFuture<'static, object_store::Result<Url>> + Send + Sync>;

impl PayloadStore {
    /// A URL at which anyone can download the payload until it expires, or until the credentials that signed it do.
    ///
    /// # Errors
    ///
    /// [`Unsupported`](ErrorKind::Unsupported) for an object that is compressed or encrypted, and for a store that cannot
    /// sign: a filesystem, HDFS or a ready-made client. [`InvalidInput`](ErrorKind::InvalidInput) for a time under a
    /// second or over 7 days. [`Missing`](ErrorKind::Missing) or [`Erased`](ErrorKind::Erased) if the object is not there.
    pub async fn link(&self, reference: &Reference, expires: Duration) -> Result<String> {
        let (location, relative) = self.split(&reference.uri)?;
        let (object, action) = (self.object_at(location, &relative), format!("cannot link to {}", reference.uri));
        let unsupported = |why: &str| Error::new(ErrorKind::Unsupported, format!("{action}: {why}"));
        if !reference.encoding.is_plain() {
            return Err(unsupported("it is compressed or encrypted, so a browser would not get the payload"));
        }
        let sign = location.signer.as_ref().ok_or_else(|| unsupported("only S3, Azure and Google sign URLs"))?;
        if expires.as_secs() == 0 || expires > MAX_LIFETIME {
            return Err(Error::invalid(format!("{action}: it must expire after 1 second to 7 days")));
        }
        if let Err(error) = object.size().await {
            return Err(object.unless_erased(error).await);
        }
        Ok(self.settings().timeouts.answer(&action, sign(object.path, expires)).await?.into())
    }
}
