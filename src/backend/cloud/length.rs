//! Restores the Content-Length that a proxy has dropped. object_store reads no object without it.

use http::header::{CONTENT_LENGTH, TRANSFER_ENCODING};
use http::{StatusCode, Version};
use http_body_util::{BodyExt, Limited};
use object_store::client::{HttpError, HttpErrorKind, HttpResponse};

use super::http::header;
use crate::{Error, ErrorKind};

/// A whole object is requested only if it fits in one range, so this is far more than the usual `part_size`.
const MAX_COLLECTED: usize = 64 << 20;

/// Takes a successful response to a GET.
pub(super) async fn with_length(mut response: HttpResponse) -> Result<HttpResponse, HttpError> {
    if response.headers().contains_key(CONTENT_LENGTH) {
        return Ok(response);
    }
    if response.status() == StatusCode::PARTIAL_CONTENT {
        if let Some(len) = header(&response, "content-range").and_then(range_len) {
            response.headers_mut().insert(CONTENT_LENGTH, len.into());
        }
        return Ok(response);
    }
    // If only the connection's end marks the body's, a lost connection would pass for an object that is too short.
    if response.version() < Version::HTTP_2 && !response.headers().contains_key(TRANSFER_ENCODING) {
        return Ok(response);
    }
    let (mut head, body) = response.into_parts();
    let collected = Limited::new(body, MAX_COLLECTED).collect().await;
    let body = collected.map_err(|error| error.downcast().map_or_else(|_| too_long(), |error| *error))?.to_bytes();
    head.headers.insert(CONTENT_LENGTH, body.len().into());
    Ok(HttpResponse::from_parts(head, body.into()))
}

/// Reads `bytes 0-99/1000`.
fn range_len(content_range: &str) -> Option<u64> {
    let (first, last) = content_range.strip_prefix("bytes ")?.split_once('/')?.0.split_once('-')?;
    last.parse::<u64>().ok()?.checked_sub(first.parse().ok()?)?.checked_add(1)
}

fn too_long() -> HttpError {
    let why = "the response has no Content-Length and is over 64 MiB: check the proxy, or lower `part_size`";
    HttpError::new(HttpErrorKind::Unknown, Error::new(ErrorKind::Unsupported, why))
}
