//! The integration tests, in one binary so that they link once.
//!
//! Tests that need a server are ignored: run `scripts/services up`, then pass `--include-ignored`.

mod support;
