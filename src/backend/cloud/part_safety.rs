//! Whether a part of an upload may be sent twice.
//!
//! A duplicate request that arrives late replaces the part. If that changes the part's ETag, as it does under SSE-KMS,
//! the upload cannot be completed. So parts are hedged only after the store has shown that a part's ETag is the MD5 of
//! its bytes.

use std::sync::atomic::{AtomicBool, Ordering};

use futures::TryStreamExt;
use http_body_util::BodyExt;
use md5::{Digest, Md5};
use object_store::client::{HttpRequest, HttpResponse};

use super::http::header;
use crate::task;

#[derive(Debug, Default)]
pub(super) struct PartSafety {
    is_sampled: AtomicBool,
    etag_was_md5: AtomicBool,
    /// A bucket's default encryption can change at any time. The response that starts an upload then shows it.
    has_seen_encryption: AtomicBool,
}

/// Returns whether the request uploads a part. Azure's blocks do not count, because they are committed by their ids,
/// which a duplicate does not change.
pub(super) fn is_part(request: &HttpRequest) -> bool {
    request.uri().query().is_some_and(|query| query.contains("partNumber="))
}

impl PartSafety {
    pub(super) fn allows_a_second_copy(&self) -> bool {
        self.etag_was_md5.load(Ordering::Relaxed) && !self.has_seen_encryption.load(Ordering::Relaxed)
    }

    /// Checks a response for signs of encryption. For the first part that is stored, returns the ETag to
    /// [`compare`](Self::compare).
    pub(super) fn observe(&self, request: &HttpRequest, response: &HttpResponse) -> Option<String> {
        let has_own_key = header(response, "x-amz-server-side-encryption-customer-algorithm").is_some();
        if has_own_key || header(response, "x-amz-server-side-encryption").is_some_and(|kind| kind != "AES256") {
            self.has_seen_encryption.store(true, Ordering::Relaxed);
        }
        if !is_part(request) || !response.status().is_success() {
            return None;
        }
        let etag = header(response, "etag")?;
        (!self.is_sampled.swap(true, Ordering::Relaxed)).then(|| etag.trim_matches('"').to_ascii_lowercase())
    }

    pub(super) async fn compare(&self, request: HttpRequest, etag: Option<String>) {
        let Some(etag) = etag else { return };
        let pieces: Vec<_> = request.into_body().into_data_stream().try_collect().await.unwrap_or_default();
        let md5 = task::blocking(move || hex::encode(pieces.iter().fold(Md5::new(), Md5::chain_update).finalize()));
        self.etag_was_md5.store(md5.await.is_ok_and(|md5| md5 == etag), Ordering::Relaxed);
    }
}
