//! Reads from responses what belongs in [`Revealed`].

use std::sync::LazyLock;
use std::sync::atomic::Ordering;
use std::time::SystemTime;

use regex::Regex;

use crate::backend::Revealed;

/// Azure gives this header for each blob of a batch, within the body.
static SOFT_DELETE: LazyLock<Regex> =
    LazyLock::new(|| Regex::new("(?i)x-ms-delete-type-permanent: *false").expect("the pattern is valid"));
/// STS answers in XML, and the endpoints of containers and instances in JSON.
static EXPIRATION: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r#"(?:<Expiration>|"Expiration"\s*:\s*")([^"<]+)"#).expect("the pattern is valid"));

pub(super) fn note_credentials(revealed: &Revealed, body: &str) {
    if let Some(expiry) = EXPIRATION.captures(body).and_then(|found| parse_time(&found[1])) {
        *revealed.credentials_expire.lock() = Some(expiry);
    }
}

pub(super) fn note_deletions(revealed: &Revealed, body: &str) {
    revealed.soft_deletes.fetch_or(SOFT_DELETE.is_match(body), Ordering::Relaxed);
}

pub(super) fn parse_time(text: &str) -> Option<SystemTime> {
    chrono::DateTime::parse_from_rfc3339(text.trim()).ok().map(Into::into)
}
