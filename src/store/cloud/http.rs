//! The layer below object_store's retries, where each attempt and each whole answer can be seen.
//!
//! object_store retries by status alone, and takes some good answers for errors. This puts both right.

use async_trait::async_trait;
use http::{Method, StatusCode};
use object_store::ClientOptions;
use object_store::client::{
    HttpClient, HttpConnector, HttpError, HttpErrorKind, HttpRequest, HttpResponse, HttpService, ReqwestConnector,
};

use super::hedge::Hedging;
use crate::ErrorKind;
use crate::store::refusal::Refusal;

#[derive(Debug)]
pub(super) struct Connector {
    pub(super) hedges: bool,
}

#[derive(Debug)]
struct Interpreting(HttpClient);

impl HttpConnector for Connector {
    fn connect(&self, options: &ClientOptions) -> object_store::Result<HttpClient> {
        let client = ReqwestConnector::default().connect(options)?;
        Ok(HttpClient::new(Interpreting(if self.hedges { HttpClient::new(Hedging::new(client)) } else { client })))
    }
}

#[async_trait]
impl HttpService for Interpreting {
    async fn call(&self, request: HttpRequest) -> Result<HttpResponse, HttpError> {
        let method = request.method().clone();
        let response = self.0.execute(request).await?;
        let status = response.status();
        if method == Method::HEAD && is_archived(&response) {
            return Err(refuse(Refusal::archived()));
        }
        if status == StatusCode::MOVED_PERMANENTLY {
            return Err(refuse(Refusal::wrong_region(header(&response, "x-amz-bucket-region"))));
        }
        if status.is_success() && method != Method::POST {
            return Ok(response);
        }

        let (head, body) = response.into_parts();
        let body = body.bytes().await?;
        let text = String::from_utf8_lossy(&body);
        let refusal = Refusal::new(status.as_u16(), &text);
        if status.is_success() && !Refusal::is_error_document(&text) {
            // Either word anywhere, as in a key, passes for a failure. An XML parser reads these the same.
            let text = text.replace("InternalError", "Internal&#69;rror").replace("SlowDown", "Slow&#68;own");
            return Ok(HttpResponse::from_parts(head, text.into()));
        }
        let would_be_retried = status.is_server_error() || [408, 429].contains(&status.as_u16());
        if status.is_success() || would_be_retried != (refusal.kind() == ErrorKind::Unavailable) {
            return Err(refuse(refusal));
        }
        Ok(HttpResponse::from_parts(head, body.into()))
    }
}

/// object_store retries the first of these kinds for any request, and never the second.
fn refuse(refusal: Refusal) -> HttpError {
    let may_pass = refusal.kind() == ErrorKind::Unavailable;
    HttpError::new(if may_pass { HttpErrorKind::Request } else { HttpErrorKind::Unknown }, refusal)
}

/// A HEAD succeeds for an object that a GET is refused.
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
