//! Kafka client properties as people write them. No message repeats a line: it may hold a password.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};

use crate::Usage;

pub type Property = (String, String);

/// A file as kcat reads it: `name=value` lines and `#` comments.
pub fn from_file(path: &Path) -> Result<Vec<Property>> {
    let bytes = fs::read(path).with_context(|| format!("cannot read {path:?}"))?;
    let (text, ..) = encoding_rs::UTF_8.decode(&bytes);
    let lines = (1..).zip(text.lines().map(str::trim)).filter(|(_, line)| !line.is_empty() && !line.starts_with('#'));
    lines
        .map(|(number, line)| {
            ensure!(!line.contains(char::REPLACEMENT_CHARACTER), "line {number} of {path:?} is not UTF-8");
            parse(line).with_context(|| format!("line {number} of {path:?} is not name=value"))
        })
        .collect()
}

pub fn from_arguments(arguments: &[String]) -> Result<Vec<Property>, Usage> {
    arguments.iter().map(|text| parse(text).ok_or(Usage("a client property must be given as name=value"))).collect()
}

fn parse(text: &str) -> Option<Property> {
    let (name, value) = text.split_once('=')?;
    let name = name.trim().to_ascii_lowercase();
    let is_name = !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._".contains(&byte));
    // librdkafka takes both names, and which one won would be chance.
    let name = name.replace("topic.auto.offset.reset", "auto.offset.reset");
    is_name.then(|| (name, value.trim().to_owned()))
}
