//! From object_store's errors to ours.

use std::io;
use std::sync::LazyLock;

use regex::Regex;

use crate::error::causes;
use crate::{Error, ErrorKind};

/// object_store keeps the status and the body of a response in private types, so they are read from its text.
static RESPONSE: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"(?s)status code: (\d{3})([^:]*)(?:.*?<Code>(\w{1,64})</Code>)?").expect("the pattern is valid")
});

/// Describes a failed request in one line.
///
/// The original is not kept as a source: a server's answer can echo the signed request, session token and all.
pub(crate) fn describe(action: impl Into<String>, error: &object_store::Error) -> Error {
    use object_store::Error as Store;

    let text = error.to_string();
    let response = RESPONSE.captures(&text);
    let part = |index: usize| response.as_ref().and_then(|parts| parts.get(index)).map_or("", |part| part.as_str());
    let (status, code) = (part(1), part(3));
    let io_kind = causes(error).find_map(|cause| cause.downcast_ref::<io::Error>()).map(io::Error::kind);

    let no_bucket = ["NoSuchBucket", "ContainerNotFound"].contains(&code);
    let kind = match error {
        _ if no_bucket => ErrorKind::InvalidInput,
        Store::NotFound { .. } => ErrorKind::Missing,
        Store::PermissionDenied { .. } | Store::Unauthenticated { .. } => ErrorKind::Denied,
        Store::NotSupported { .. } | Store::NotImplemented { .. } => ErrorKind::Unsupported,
        Store::InvalidPath { .. } => ErrorKind::InvalidInput,
        _ if ["401", "403"].contains(&status) || ["ExpiredToken", "InvalidToken"].contains(&code) => ErrorKind::Denied,
        _ if status == "400" && code != "RequestTimeout" => ErrorKind::InvalidInput,
        _ if text.contains("AccessControlException") => ErrorKind::Denied,
        // No file can have such a name, so asking again is no use.
        _ if text.contains("Filenames containing trailing") => ErrorKind::Missing,
        _ => match io_kind {
            Some(io::ErrorKind::InvalidFilename) => ErrorKind::Missing,
            Some(io::ErrorKind::PermissionDenied | io::ErrorKind::ReadOnlyFilesystem) => ErrorKind::Denied,
            Some(io::ErrorKind::NotADirectory) => ErrorKind::InvalidInput,
            _ => ErrorKind::Unavailable,
        },
    };
    let cause = match (no_bucket, status) {
        (true, _) => "the bucket does not exist".to_owned(),
        (_, "") => with_root_cause(&text, error),
        _ => format!("the store answered {status}{} {code}", part(2)).trim_end().to_owned(),
    };
    Error::caused_by(kind, action, cause)
}

/// The first line without any XML, and the one cause that object_store's text tends to leave out.
fn with_root_cause(text: &str, error: &object_store::Error) -> String {
    let head = |text: &str| -> String { text.chars().take_while(|c| *c != '<' && !c.is_control()).collect() };
    let (text, root) = (head(text), head(&causes(error).last().unwrap_or(error).to_string()));
    if text.contains(&root) { text } else { format!("{text}: {root}") }
}
