//! An HTTP layer below object_store's retries, which sees each attempt and its whole response.
//!
//! object_store retries by HTTP status alone, and treats some successful responses as errors. This layer corrects both.

use std::sync::Arc;

use async_trait::async_trait;
use http::{Method, StatusCode};
use object_store::ClientOptions;
use object_store::client::{
    HttpClient, HttpConnector, HttpError, HttpErrorKind, HttpRequest, HttpResponse, HttpService, ReqwestConnector,
};

use super::hedge::Hedging;
use super::hints;
use super::length::with_length;
use crate::ErrorKind;
use crate::backend::Revealed;
use crate::backend::error_response::ErrorResponse;

#[derive(Debug, Clone)]
pub(super) struct Connector {
    pub(super) hedges: bool,
    pub(super) revealed: Arc<Revealed>,
    /// If so, a request without a signature is one for credentials.
    pub(super) signs_for_s3: bool,
}

#[derive(Debug)]
struct Interpreting(HttpClient, Connector);

impl HttpConnector for Connector {
    fn connect(&self, options: &ClientOptions) -> object_store::Result<HttpClient> {
        let client = ReqwestConnector::default().connect(options)?;
        let client = if self.hedges { HttpClient::new(Hedging::new(client)) } else { client };
        Ok(HttpClient::new(Interpreting(client, self.clone())))
    }
}

#[async_trait]
impl HttpService for Interpreting {
    async fn call(&self, request: HttpRequest) -> Result<HttpResponse, HttpError> {
        let method = request.method().clone();
        let asks_for_credentials = self.1.signs_for_s3 && !request.headers().contains_key("x-amz-date");
        let response = self.0.execute(request).await?;
        let status = response.status();
        if method == Method::HEAD && is_archived(&response) {
            return Err(refuse(ErrorResponse::archived()));
        }
        if status == StatusCode::MOVED_PERMANENTLY {
            return Err(refuse(ErrorResponse::wrong_region(header(&response, "x-amz-bucket-region"))));
        }
        if status.is_success() && method != Method::POST && !asks_for_credentials {
            return if method == Method::GET { with_length(response).await } else { Ok(response) };
        }

        let (head, body) = response.into_parts();
        let body = body.bytes().await?;
        let text = String::from_utf8_lossy(&body);
        if asks_for_credentials {
            hints::note_credentials(&self.1.revealed, &text);
            if status.is_success() {
                return Ok(HttpResponse::from_parts(head, body.into()));
            }
        }
        hints::note_deletions(&self.1.revealed, &text);
        let error_response = ErrorResponse::new(status.as_u16(), &text);
        if status.is_success() && !ErrorResponse::is_error_document(&text) {
            // object_store treats a body with either word in it as a failure, even if the word is part of a key.
            // Escaping one letter hides the word without changing what an XML parser reads.
            let text = text.replace("InternalError", "Internal&#69;rror").replace("SlowDown", "Slow&#68;own");
            return Ok(HttpResponse::from_parts(head, text.into()));
        }
        let would_be_retried = status.is_server_error() || [408, 429].contains(&status.as_u16());
        if status.is_success() || would_be_retried != (error_response.kind() == ErrorKind::Unavailable) {
            return Err(refuse(error_response));
        }
        Ok(HttpResponse::from_parts(head, body.into()))
    }
}

/// Wraps an error response. object_store retries `Request` errors for any request, and never retries `Unknown` ones.
fn refuse(error_response: ErrorResponse) -> HttpError {
    let may_pass = error_response.kind() == ErrorKind::Unavailable;
    HttpError::new(if may_pass { HttpErrorKind::Request } else { HttpErrorKind::Unknown }, error_response)
}

/// Detects an archived object from the headers, because HEAD succeeds for an object that GET would refuse.
fn is_archived(response: &HttpResponse) -> bool {
    let is_restored = header(response, "x-amz-restore").is_some_and(|it| it.contains(r#"ongoing-request="false""#));
    let is_in_archive_class = matches!(header(response, "x-amz-storage-class"), Some("GLACIER" | "DEEP_ARCHIVE"));
    (is_in_archive_class && !is_restored)
        || header(response, "x-amz-archive-status").is_some()
        || header(response, "x-ms-access-tier") == Some("Archive")
}

pub(super) fn header<'a>(response: &'a HttpResponse, name: &str) -> Option<&'a str> {
    response.headers().get(name)?.to_str().ok()
}
