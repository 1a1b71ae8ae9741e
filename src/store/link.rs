//! Presigned URLs.

use std::time::{Duration, SystemTime};

use super::PayloadStore;
use crate::telemetry::Direction;
use crate::{Error, ErrorKind, Reference, Result};

/// The longest that S3 and Google allow.
const MAX_LIFETIME: Duration = Duration::from_secs(7 * 24 * 60 * 60);

impl PayloadStore {
    /// Returns a presigned URL from which anyone can download the payload. It works until `expires` has passed, or
    /// until the credentials that signed it expire.
    ///
    /// # Errors
    ///
    /// - [`Unsupported`](ErrorKind::Unsupported) for a compressed or encrypted object, and for a store that cannot sign
    ///   URLs: a filesystem, HDFS, a ready-made client, or one with no credentials or only an Azure SAS.
    /// - [`InvalidInput`](ErrorKind::InvalidInput) if `expires` is under a second or over 7 days.
    /// - [`OutsideStore`](ErrorKind::OutsideStore) if the reference is not under one of the store's base URLs.
    /// - [`Missing`](ErrorKind::Missing) or [`Erased`](ErrorKind::Erased) if the object does not exist.
    /// - [`Denied`](ErrorKind::Denied) or [`Unavailable`](ErrorKind::Unavailable) if the store fails.
    pub async fn link(&self, reference: &Reference, expires: Duration) -> Result<String> {
        let (location, relative) = self.split(&reference.uri)?;
        let object = self.object_at(location, &relative);
        let action = format!("cannot link to {}", reference.uri);
        let unsupported = |why: &str| Error::new(ErrorKind::Unsupported, format!("{action}: {why}"));
        if !reference.encoding.is_plain() {
            return Err(unsupported("it is compressed or encrypted, so a browser would not get the payload"));
        }
        let sign = location
            .signer
            .as_ref()
            .ok_or_else(|| unsupported("only S3, Azure and Google sign URLs, and only with credentials"))?;
        if expires.as_secs() == 0 || expires > MAX_LIFETIME {
            return Err(Error::invalid(format!("{action}: it must expire after 1 second to 7 days")));
        }
        if let Err(error) = object.size().await {
            return Err(object.unless_erased(error).await);
        }
        let timeouts = self.timeouts();
        let signed = || timeouts.response(&action, sign(object.path.clone(), expires));
        Ok(timeouts.retrying(Direction::Consume, signed).await?.into())
    }

    /// Returns how long a link that has just been signed will work. That is `None` if it was signed with temporary
    /// credentials whose expiry is unknown.
    pub(crate) fn lifetime_of(&self, link: &str, expires: Duration) -> Option<Duration> {
        if !link.contains("X-Amz-Security-Token=") {
            return Some(expires);
        }
        let expiry = self.locations().filter_map(|location| *location.revealed.credentials_expire.lock()).min()?;
        Some(expires.min(expiry.duration_since(SystemTime::now()).unwrap_or_default()))
    }
}
