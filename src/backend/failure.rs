//! Converts object_store's errors to this crate's.

use std::io;
use std::sync::LazyLock;

use regex::Regex;

use super::error_response::{CUT_SHORT, ErrorResponse, regex};
use crate::error::causes;
use crate::{Error, ErrorKind};

/// object_store keeps the HTTP response in private types, so the status and body are parsed from the error's text.
static RESPONSE: LazyLock<Regex> = LazyLock::new(|| regex(r"(?s)status code: (\d{3})(.*)"));
static FAILED_KEY: LazyLock<Regex> =
    LazyLock::new(|| regex(r"DeleteObjects request failed for key .+?: (\PC*) \(code: ([\w.]+)\)"));
/// Matches the answer to one delete in an Azure batch, or to all of them. Its code is an HTTP status.
static FAILED_IN_BATCH: LazyLock<Regex> = LazyLock::new(|| {
    regex(r"Bulk delete request failed (?:for key .+?|due to invalid input): (\PC*) \(code: (\d{3})\)")
});
/// Matches a response that lacks what object_store needs. A retry would get the same.
static UNUSABLE_RESPONSE: LazyLock<Regex> = LazyLock::new(|| {
    regex(r"(?i)\S+ header (missing from|not present in partial) response|Received non-partial response")
});
static SAS_CANNOT_SIGN: LazyLock<Regex> = LazyLock::new(|| regex("^Generating SAS keys with SAS tokens"));
static NO_TOKEN_FILE: LazyLock<Regex> =
    LazyLock::new(|| regex("^(Failed to read (EKS )?|Error reading federated )token file"));
/// Matches what the stores without HTTP say in place of a 416.
static RANGE_PAST_END: LazyLock<Regex> = LazyLock::new(|| regex("^Wanted range starting at"));

/// Matches hdfs-native's messages for Kerberos and permission failures.
static HDFS_DENIAL: LazyLock<Regex> = LazyLock::new(|| {
    regex(
        r"^(GSSAPI error|SASL error|No valid SASL|(fatal )?RPC error: \S*(AccessControl|Authorization|Sasl|GSS|InvalidToken))",
    )
});
static HDFS_BAD_PATH: LazyLock<Regex> =
    LazyLock::new(|| regex(r"^(invalid path|path is a directory|RPC error: \S*(ParentNotDirectory|InvalidPath))"));

/// Describes a failed request in one line.
///
/// The original error is not kept as a source, because a response can echo the signed request, including its session
/// token.
pub(crate) fn describe(action: impl Into<String>, error: &object_store::Error) -> Error {
    use object_store::Error as Store;

    if let Some(ours) = causes(error).find_map(|cause| cause.downcast_ref::<Error>()) {
        return ours.clone().context(action);
    }
    let text = error.to_string();
    if let Some(error_response) = error_response(error, &text) {
        // This 404 came from the credential provider. Reported as `Missing`, it could make a consumer skip good
        // records.
        if error_response.is_bare_not_found() && !matches!(error, Store::NotFound { .. }) {
            return Error::caused_by(ErrorKind::Denied, action, "there are no credentials: their source answered 404");
        }
        return Error::caused_by(error_response.kind(), action, error_response);
    }
    let is_said = |pattern: &Regex| causes(error).any(|cause| pattern.is_match(&cause.to_string()));
    if is_said(&RANGE_PAST_END) {
        return Error::caused_by(ErrorKind::Corrupt, action, CUT_SHORT);
    }
    if is_said(&SAS_CANNOT_SIGN) {
        let why = "a SAS cannot sign URLs: use the account's key or an Entra identity";
        return Error::caused_by(ErrorKind::Unsupported, action, why);
    }
    if let Some(fault) = UNUSABLE_RESPONSE.find(&text) {
        let why = format!("{} (a proxy may have changed it)", fault.as_str());
        return Error::caused_by(ErrorKind::Unsupported, action, why);
    }
    let kind = match error {
        Store::NotFound { .. } => ErrorKind::Missing,
        Store::PermissionDenied { .. } | Store::Unauthenticated { .. } => ErrorKind::Denied,
        Store::NotSupported { .. } | Store::NotImplemented { .. } => ErrorKind::Unsupported,
        Store::InvalidPath { .. } => ErrorKind::InvalidInput,
        _ if is_said(&HDFS_DENIAL) || is_said(&NO_TOKEN_FILE) => ErrorKind::Denied,
        _ if is_said(&HDFS_BAD_PATH) => ErrorKind::InvalidInput,
        // No file can have such a name, so a retry cannot succeed.
        _ if text.contains("Filenames containing trailing") => ErrorKind::Missing,
        _ => match causes(error).find_map(|cause| cause.downcast_ref::<io::Error>()).map(io::Error::kind) {
            Some(io::ErrorKind::InvalidFilename) => ErrorKind::Missing,
            Some(io::ErrorKind::PermissionDenied | io::ErrorKind::ReadOnlyFilesystem) => ErrorKind::Denied,
            Some(io::ErrorKind::NotADirectory) => ErrorKind::InvalidInput,
            _ => ErrorKind::Unavailable,
        },
    };
    Error::caused_by(kind, action, with_root_cause(&text, error))
}

/// Carries one of this crate's errors through object_store. [`describe`] takes it out again.
pub(super) fn wrap(error: Error) -> object_store::Error {
    object_store::Error::Generic { store: "claim-check", source: error.into() }
}

/// Returns whether the object exists, but is in an archive storage class that cannot be read.
pub(crate) fn is_archived(error: &Error) -> bool {
    causes(error).filter_map(|cause| cause.downcast_ref()).any(ErrorResponse::is_archived)
}

fn error_response(error: &object_store::Error, text: &str) -> Option<ErrorResponse> {
    let seen_below = causes(error).find_map(|cause| cause.downcast_ref().cloned());
    seen_below
        .or_else(|| RESPONSE.captures(text).and_then(|it| Some(ErrorResponse::new(it[1].parse().ok()?, &it[2]))))
        .or_else(|| FAILED_KEY.captures(text).map(|it| ErrorResponse::from_parts(200, &it[2], &it[1])))
        .or_else(|| failed_in_batch(text))
        .or_else(|| text.contains("redirect without LOCATION").then(|| ErrorResponse::wrong_region(None)))
}

fn failed_in_batch(text: &str) -> Option<ErrorResponse> {
    let found = FAILED_IN_BATCH.captures(text)?;
    // A 404 without a code would be blamed on the credentials. object_store's own error says it better.
    let status = found[2].parse().ok().filter(|status| *status != 404)?;
    Some(ErrorResponse::from_parts(status, "", &found[1]))
}

/// Returns the error's first line without any XML, plus the root cause, which object_store's text often omits.
fn with_root_cause(text: &str, error: &object_store::Error) -> String {
    let head = |text: &str| -> String { text.chars().take_while(|c| *c != '<' && !c.is_control()).collect() };
    let text = head(text);
    let root = head(&causes(error).last().unwrap_or(error).to_string());
    if text.contains(&root) { text } else { format!("{text}: {root}") }
}
