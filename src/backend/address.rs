//! Store URLs, split into a server and a path of whole segments.

use std::fmt;
use std::path::PathBuf;

use object_store::path::Path;
use url::Url;

use crate::{Error, Result};

#[derive(Debug, Clone)]
pub(crate) struct Address {
    url: Url,
    /// The decoded path. It has no empty, `.` or `..` segments.
    path: Path,
}

impl Address {
    /// Reads a URL or a local path as a person typed it. No error quotes it, as it may hold a password.
    pub(crate) fn parse(text: &str) -> Result<Self> {
        let invalid = |why: &str| Error::invalid(format!("bad store URL: {why}"));
        let text = text.trim_start_matches('\u{feff}').trim();
        let url = match Url::parse(text) {
            _ if text.is_empty() => return Err(invalid("it is empty")),
            _ if text.starts_with('~') => return Err(invalid("`~` is not expanded here, so give the full path")),
            _ if lacks_its_colon(text) => {
                return Err(invalid("`://` must follow the scheme. For a local folder of that name, start with `./`"));
            }
            Ok(url) if url.scheme() == "file" && lacks_its_slash(text) => {
                return Err(invalid(
                    "a file URL is absolute, as in file:///mnt/nas. Give a relative path without `file:`",
                ));
            }
            // A single letter is a Windows drive.
            Ok(url) if url.scheme().len() > 1 => url,
            Ok(_) => file_url(text)?,
            Err(url::ParseError::RelativeUrlWithoutBase) if !text.contains("://") => file_url(text)?,
            Err(error) => return Err(invalid(&error.to_string())),
        };
        if ["abfs", "abfss", "wasb", "wasbs"].contains(&url.scheme()) && !url.username().is_empty() {
            return Err(invalid("write az://CONTAINER/PREFIX, and name the account in AZURE_STORAGE_ACCOUNT_NAME"));
        }
        if !url.username().is_empty() || url.password().is_some() {
            return Err(invalid("references would publish its credentials, so give them as options"));
        }
        if url.query().is_some() || url.fragment().is_some() {
            return Err(invalid("it has a query or a fragment; in a name, write `?` as %3F and `#` as %23"));
        }
        if url.cannot_be_a_base() {
            return Err(invalid("`//` must follow the scheme, as in s3://bucket/prefix"));
        }
        let path = Path::from_url_path(url.path())
            .map_err(|_| invalid("its path has an empty segment, a control character or bytes that are not UTF-8"))?;
        Ok(Self::new(url, path))
    }

    /// Builds the URL of `path` on the same server as `url`, percent-encoded once.
    fn new(mut url: Url, path: Path) -> Self {
        url.path_segments_mut().expect("checked to be a base").clear().extend(path.parts());
        Self { url, path }
    }

    pub(crate) fn url(&self) -> &Url {
        &self.url
    }

    pub(crate) fn path(&self) -> &Path {
        &self.path
    }

    /// Returns the folder, if the address is on a filesystem.
    pub(crate) fn local_folder(&self) -> Option<PathBuf> {
        if self.url.scheme() == "file" { self.url.to_file_path().ok() } else { None }
    }

    pub(crate) fn join(&self, relative: &Path) -> Self {
        Self::new(self.url.clone(), self.path.parts().chain(relative.parts()).collect())
    }

    /// Returns the path of `uri` relative to this address, if `uri` is strictly below it.
    pub(crate) fn relative(&self, uri: &Url) -> Option<Path> {
        let same_host = self.url.host_str().unwrap_or("").eq_ignore_ascii_case(uri.host_str().unwrap_or(""));
        // A bucket has no port, but a stored reference may name one.
        let same_port = self.url.port() == uri.port() || ["s3", "az", "gs"].contains(&uri.scheme());
        if !same_host || !same_port || self.url.scheme() != uri.scheme() {
            return None;
        }
        // The path is decoded before the comparison, so that `..%2F` is recognised as `../` and refused.
        let path = Path::from_url_path(uri.path()).ok()?;
        let relative: Path = path.prefix_match(&self.path)?.collect();
        (!relative.is_root()).then_some(relative)
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.url.fmt(f)
    }
}

/// Detects a typo such as `s3//bucket` or `s3;//bucket`, which would otherwise be read as a local path.
fn lacks_its_colon(text: &str) -> bool {
    const SCHEMES: [&str; 8] = ["s3", "s3a", "hdfs", "az", "abfss", "gs", "file", "https"];
    let start = text.split_once("//").map(|(start, _)| start.trim_end_matches([';', ' ']).to_ascii_lowercase());
    start.is_some_and(|start| SCHEMES.contains(&&*start))
}

/// Detects `file:data`, which would otherwise be read as `/data`.
fn lacks_its_slash(text: &str) -> bool {
    text.split_once(':').is_some_and(|(_, path)| !path.starts_with(['/', '\\']))
}

fn file_url(path: &str) -> Result<Url> {
    let path = std::path::absolute(path).map_err(|error| Error::io("cannot find the working directory", error))?;
    // Parsing the URL again resolves `..`.
    let url = Url::from_file_path(path).ok().and_then(|url| url.as_str().parse().ok());
    url.ok_or_else(|| Error::invalid("bad store URL: it is neither a URL nor a path"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn relative(base: &str, uri: &str) -> Option<String> {
        Address::parse(base).unwrap().relative(&uri.parse().unwrap()).map(String::from)
    }

    #[test]
    fn a_url_means_the_same_however_it_was_typed() {
        for text in ["s3://bucket/a b", "S3://bucket/a%20b/", " s3://bucket/a b\r\n", "\u{feff}s3://bucket/x/../a b"] {
            assert_eq!(Address::parse(text).unwrap().to_string(), "s3://bucket/a%20b", "{text:?}");
        }
        assert_eq!(Address::parse("/mnt/x/../50% #1/").unwrap().to_string(), "file:///mnt/50%25%20%231");
    }

    #[test]
    fn a_bad_url_is_refused_without_being_quoted() {
        for text in
            ["", "~/secret", "s3://a:secret@b", "s3://a:secret/x@b", "s3://b?secret", "s3:secret", "s3://b/a//secret"]
        {
            let error = Address::parse(text).unwrap_err();
            assert!(!format!("{error:?}").contains("secret"), "{error:?}");
        }
    }

    #[test]
    fn only_whole_segments_on_the_same_server_are_below_a_base() {
        assert_eq!(relative("s3://b/p", "s3://B/p/a%20b/c").as_deref(), Some("a b/c"));
        assert_eq!(relative("s3://b", "s3://b:9000/p").as_deref(), Some("p"));
        assert_eq!(relative("hdfs://b:1", "hdfs://b:2/p"), None);
        for uri in [
            "s3://b/p",
            "s3://b/private/x",
            "s3://b2/p/x",
            "gs://b/p/x",
            "s3://b/p/../x",
            "s3://b/p/%2e%2e/x",
            "s3://b/p/..%2Fx",
            "s3://b/p//x",
            "s3://b/p/x%00",
        ] {
            assert_eq!(relative("s3://b/p", uri), None, "{uri}");
        }
    }
}
