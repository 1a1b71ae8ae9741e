//! Parses Kafka client properties. No error quotes a line, which may hold a password.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};
use java_properties::{LineContent, PropertiesIter};

use crate::Usage;
use crate::options::java_client;

pub type Property = (String, String);

/// librdkafka accepts both names of each pair, and either may win if both are set. So the first is renamed to the
/// second.
const ALIASES: [(&str, &str); 11] = [
    ("metadata.broker.list", "bootstrap.servers"),
    ("max.in.flight", "max.in.flight.requests.per.connection"),
    ("sasl.mechanisms", "sasl.mechanism"),
    ("sasl.oauthbearer.client.credentials.client.id", "sasl.oauthbearer.client.id"),
    ("sasl.oauthbearer.client.credentials.client.secret", "sasl.oauthbearer.client.secret"),
    ("fetch.message.max.bytes", "max.partition.fetch.bytes"),
    ("queue.buffering.max.ms", "linger.ms"),
    ("message.send.max.retries", "retries"),
    ("compression.codec", "compression.type"),
    ("request.required.acks", "acks"),
    ("delivery.timeout.ms", "message.timeout.ms"),
];

/// Reads a properties file by kcat's rules. If they do not fit, or the file has properties of the Java client, it is
/// read by Java's rules.
pub fn from_file(path: &Path) -> Result<Vec<Property>> {
    let bytes = fs::read(path).with_context(|| format!("cannot read {path:?}"))?;
    let (text, ..) = encoding_rs::UTF_8.decode(&bytes);
    let lines = (1..).zip(text.lines().map(str::trim)).filter(|(_, line)| !line.is_empty() && !line.starts_with('#'));
    let as_kcat = lines.map(|(number, line)| {
        ensure!(!line.contains(char::REPLACEMENT_CHARACTER), "line {number} of {path:?} is not UTF-8");
        Ok(parse(line))
    });
    match Option::<Vec<_>>::from_iter(as_kcat.collect::<Result<Vec<_>>>()?) {
        Some(properties) if !properties.iter().any(java_client::is_own) => Ok(properties),
        _ => java_client::translate(as_java(&text, path)?).with_context(|| format!("cannot use {path:?}")),
    }
}

pub fn from_arguments(arguments: &[String]) -> Result<Vec<Property>, Usage> {
    arguments.iter().map(|text| parse(text).ok_or(Usage("a client property must be given as name=value"))).collect()
}

fn as_java(text: &str, path: &Path) -> Result<Vec<Property>> {
    let bad_line = |number: usize| anyhow!("line {number} of {path:?} is not name=value");
    let mut properties = Vec::new();
    for line in PropertiesIter::new_with_encoding(text.as_bytes(), encoding_rs::UTF_8) {
        let line = line.map_err(|error| bad_line(error.line_number().unwrap_or(1)))?;
        if let LineContent::KVPair(name, value) = line.content() {
            // Java reads any line as a property, so a stray password would be printed as an unknown name.
            let is_plausible = name.contains('.') || ["acks", "retries", "debug"].contains(&&**name);
            let property = if is_plausible { property(name, value) } else { None };
            properties.push(property.ok_or_else(|| bad_line(line.line_number()))?);
        }
    }
    Ok(properties)
}

fn parse(text: &str) -> Option<Property> {
    text.split_once('=').and_then(|(name, value)| property(name, value))
}

fn property(name: &str, value: &str) -> Option<Property> {
    let name = name.trim().to_ascii_lowercase();
    let is_name = !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._".contains(&byte));
    // A topic property may have this prefix, but a few global properties also start with it.
    let of_topic = name.strip_prefix("topic.").filter(|rest| !rest.starts_with("metadata.") && *rest != "blacklist");
    let name = of_topic.unwrap_or(&name);
    let name = ALIASES.iter().find(|(alias, _)| *alias == name).map_or(name, |(_, name)| name);
    is_name.then(|| (name.to_owned(), value.trim().to_owned()))
}
