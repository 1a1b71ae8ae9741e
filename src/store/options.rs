//! The store's options by name. Every language and the command line set them through this table.
//!
//! No error here quotes a value, which may be a secret under a mistaken name.

use std::time::Duration;

use super::PayloadStoreBuilder as Builder;
use crate::ChecksumAlgorithm;

/// A value, or what was expected in its place.
type Parsed<T> = Result<T, &'static str>;

type Setter = fn(Builder, &str) -> Parsed<Builder>;

pub(crate) const OPTIONS: [(&str, Setter); 16] = [
    ("also_read", |mut builder, url| {
        builder.also_read_urls.push(url.into());
        Ok(builder)
    }),
    ("batch_memory_budget", |builder, text| Ok(builder.batch_memory_budget(size(text)?))),
    ("check_in_threshold", |builder, text| Ok(builder.check_in_threshold(size(text)?))),
    ("checksum", |builder, text| {
        let algorithm = ChecksumAlgorithm::from_name(&clean(text).replace('-', ""));
        Ok(builder.checksum(algorithm.ok_or("expected blake3 or sha256")?))
    }),
    ("compress", |mut builder, text| {
        builder.compress = switch(text)?;
        Ok(builder)
    }),
    ("concurrency", |builder, text| Ok(builder.concurrency(count(text)?))),
    ("encrypt", |mut builder, text| {
        builder.encrypt = switch(text)?;
        Ok(builder)
    }),
    ("hedge", |builder, text| Ok(builder.hedge(switch(text)?))),
    ("known_as", |builder, url| Ok(builder.known_as(url))),
    ("max_payload_size", |builder, text| Ok(builder.max_payload_size(size(text)?))),
    ("max_upload_age", |builder, text| Ok(builder.max_upload_age(duration(text)?))),
    ("part_size", |builder, text| Ok(builder.part_size(size(text)?))),
    ("parts_in_flight", |builder, text| Ok(builder.parts_in_flight(count(text)?))),
    ("resolve_unmarked", |builder, text| Ok(builder.resolve_unmarked(switch(text)?))),
    ("retry_for", |builder, text| Ok(builder.retry_for(duration(text)?))),
    ("stall_timeout", |builder, text| Ok(builder.stall_timeout(duration(text)?))),
];

/// Finds an option, whatever its letter case, and whether dots, hyphens or underscores separate its words.
pub(super) fn find(name: &str) -> Option<(&'static str, Setter)> {
    let name = clean(name).to_ascii_lowercase().replace(['.', '-'], "_");
    OPTIONS.into_iter().find(|(known, _)| *known == name)
}

/// Reads `10MB`, `10 MiB` or a plain number of bytes.
pub(crate) fn size(text: &str) -> Parsed<usize> {
    if text.contains('.') && !text.contains(char::is_alphabetic) {
        return Err("a fraction needs a unit, as in 1.5MB");
    }
    let bytes = parse_size::parse_size(clean(text)).ok().and_then(|bytes| bytes.try_into().ok());
    bytes.ok_or("expected a size, such as 1000000, 900KB or 1 MiB")
}

/// Reads `30s` or `1h 30m`. A number needs its unit, since some users would mean seconds and others milliseconds.
pub(crate) fn duration(text: &str) -> Parsed<Duration> {
    if text.split(char::is_numeric).any(|unit| unit.trim() == "M") {
        return Err("M could be minutes or months: write 5m or 30d");
    }
    humantime::parse_duration(&clean(text).to_lowercase())
        .map_err(|_| "expected a time with a unit, such as 30s or 12h")
}

fn switch(text: &str) -> Parsed<bool> {
    clean(text).to_ascii_lowercase().parse().map_err(|_| "expected true or false")
}

fn count(text: &str) -> Parsed<usize> {
    clean(text).parse().map_err(|_| "expected a whole number")
}

fn clean(text: &str) -> &str {
    text.trim_start_matches('\u{feff}').trim()
}
