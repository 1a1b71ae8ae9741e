//! A store's error response, and whether a retry can help.

use std::fmt;
use std::sync::LazyLock;

use regex::Regex;

use crate::ErrorKind::{self, Corrupt, Denied, InvalidInput, Missing, Unavailable, Unsupported};

pub(super) const CUT_SHORT: &str = "the object is shorter than its reference says";

/// The error codes of S3, Azure and Google whose HTTP status is misleading. Only `Unavailable` is transient and
/// retried.
const CODES: &[(ErrorKind, &[&str])] = &[
    // The request was cut short or conflicted with another, or the store or its key service is busy.
    (Unavailable, &["RequestTimeout", "IncompleteBody", "OperationAborted", "ConditionalRequestConflict"]),
    (Unavailable, &["InternalError", "ServiceUnavailable", "ServerBusy", "OperationTimedOut", "SlowDown"]),
    (Unavailable, &["Throttling", "ThrottlingException", "KMS.ThrottlingException", "RequestLimitExceeded"]),
    (Denied, &["AccessDenied", "ExpiredToken", "InvalidToken", "TokenRefreshRequired"]),
    (Denied, &["KMS.DisabledException", "KMS.KMSInvalidStateException"]),
    (Denied, ARCHIVED),
    (InvalidInput, NO_BUCKET),
    (InvalidInput, &["NoSuchUpload"]),
];
const ARCHIVED: &[&str] = &["InvalidObjectState", "BlobArchived", "BlobBeingRehydrated"];
const NO_BUCKET: &[&str] = &["NoSuchBucket", "ContainerNotFound"];

static CODE: LazyLock<Regex> = LazyLock::new(|| regex(r"<Code>([[:word:].]{1,64})</Code>"));
static MESSAGE: LazyLock<Regex> = LazyLock::new(|| regex(r"<Message>([^<\pC]*)"));
static ERROR_DOCUMENT: LazyLock<Regex> = LazyLock::new(|| regex(r"^\s*(<\?xml[^>]*>)?\s*<Error[ >]"));
/// Matches text that is long enough to be a secret key, a signature or a token.
static OPAQUE: LazyLock<Regex> = LazyLock::new(|| regex("[A-Za-z0-9+/=%]{40,}"));

/// The status, code and message of an error response. The rest is dropped, because it can echo the signed request,
/// including its session token.
#[derive(Debug, Clone)]
pub(super) struct ErrorResponse {
    status: u16,
    code: String,
    message: String,
}

#[cfg_attr(not(any(feature = "s3", feature = "azure", feature = "gcs")), allow(dead_code))]
impl ErrorResponse {
    pub(super) fn new(status: u16, body: &str) -> Self {
        let find = |pattern: &Regex| pattern.captures(body).and_then(|it| it.get(1)).map_or("", |it| it.as_str());
        Self::from_parts(status, find(&CODE), find(&MESSAGE))
    }

    pub(super) fn from_parts(status: u16, code: &str, message: &str) -> Self {
        let message = OPAQUE.replace_all(message.trim(), "...").chars().take(400).collect();
        Self { status, code: code.into(), message }
    }

    pub(super) fn archived() -> Self {
        Self::from_parts(200, ARCHIVED[0], "")
    }

    pub(super) fn wrong_region(region: Option<&str>) -> Self {
        let message = format!("the bucket is in {}", region.unwrap_or("another region"));
        Self::from_parts(301, "PermanentRedirect", &message)
    }

    /// S3 can report a failure in the body of a 200.
    pub(super) fn is_error_document(body: &str) -> bool {
        ERROR_DOCUMENT.is_match(body)
    }

    pub(super) fn is_archived(&self) -> bool {
        ARCHIVED.contains(&&*self.code)
    }

    pub(super) fn is_bare_not_found(&self) -> bool {
        self.status == 404 && self.kind() == Missing && !["NoSuchKey", "BlobNotFound"].contains(&&*self.code)
    }

    pub(super) fn kind(&self) -> ErrorKind {
        let by_code = CODES.iter().find(|(_, codes)| codes.contains(&&*self.code));
        by_code.map(|(kind, _)| *kind).unwrap_or(match self.status {
            401 | 403 => Denied,
            404 => Missing,
            416 => Corrupt,
            501 | 505 => Unsupported,
            408 | 429 | 500.. => Unavailable,
            _ => InvalidInput,
        })
    }

    fn advice(&self) -> Option<&'static str> {
        Some(match &*self.code {
            code if NO_BUCKET.contains(&code) => "the bucket does not exist",
            _ if self.is_archived() => "the object is in an archive class, and must be restored",
            _ if self.status == 416 => CUT_SHORT,
            "PermanentRedirect" | "AuthorizationHeaderMalformed" => "check the option `region`, or AWS_REGION",
            "InvalidRequest" if self.message.contains("Object Lock") => {
                "set the option `aws_checksum_algorithm`, or AWS_CHECKSUM_ALGORITHM, to sha256"
            }
            _ => return None,
        })
    }
}

impl fmt::Display for ErrorResponse {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // A status of 200 adds nothing to the error code, so it is omitted.
        let status = Some(self.status).filter(|status| *status != 200).map(|status| format!("{status} "));
        write!(f, "the store answered {}", format!("{}{}", status.unwrap_or_default(), self.code).trim_end())?;
        if !self.message.is_empty() {
            write!(f, ": {}", self.message)?;
        }
        self.advice().map_or(Ok(()), |advice| write!(f, " ({advice})"))
    }
}

impl std::error::Error for ErrorResponse {}

pub(super) fn regex(pattern: &str) -> Regex {
    Regex::new(pattern).expect("the pattern is valid")
}
