//! Connects the README and the pages in `docs/` to rustdoc.

/// The URL of a file of this package. docs.rs serves the package's files, and a local build has them on disk.
#[cfg(docsrs)]
macro_rules! url_of {
    ($path:literal) => {
        concat!("https://docs.rs/crate/", env!("CARGO_PKG_NAME"), "/", env!("CARGO_PKG_VERSION"), "/source/", $path)
    };
}
#[cfg(not(docsrs))]
macro_rules! url_of {
    ($path:literal) => {
        concat!("file://", env!("CARGO_MANIFEST_DIR"), "/", $path)
    };
}

/// Markdown link definitions, each of which has a file's path as its label.
macro_rules! link_definitions {
    ($($path:literal),* $(,)?) => {
        concat!($("[", $path, "]: <", crate::manual::url_of!($path), ">\n"),*)
    };
}

/// Replaces the README's relative links, which lead nowhere in rustdoc. It has to come before the README, because
/// Markdown uses the first definition of a label.
macro_rules! readme_links {
    () => {
        crate::manual::link_definitions!(
            "CHANGELOG.md",
            "CONTRIBUTING.md",
            "docs/cleanup.md",
            "docs/cli.md",
            "docs/format.md",
            "docs/gateway.md",
            "docs/guarantees.md",
            "docs/java.md",
            "docs/limits.md",
            "docs/operations.md",
            "docs/performance.md",
            "docs/python.md",
            "docs/rust.md",
            "docs/stores.md",
        )
    };
}

pub(crate) use {link_definitions, readme_links, url_of};

/// Makes doctests of the Rust code in the manual.
#[cfg(doctest)]
#[doc = include_str!("../docs/rust.md")]
mod page {}
