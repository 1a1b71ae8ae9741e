//! The settings of a live client.

use std::ffi::CStr;
use std::str::FromStr;
use std::{ptr, slice};

use rdkafka::ClientConfig;
use rdkafka::bindings::{rd_kafka_conf, rd_kafka_conf_dump, rd_kafka_conf_dump_free, rd_kafka_conf_get};
use rdkafka::client::{Client, ClientContext};
use rdkafka::error::KafkaError;
use rdkafka::types::RDKafkaConfRes;

use super::native::text;
use crate::{Error, ErrorKind, Result};

/// The prefixes of the properties that say where and how a client connects.
const CONNECTION: [&str; 12] = [
    "metadata.broker.list",
    "security.",
    "ssl.",
    "sasl.",
    "enable.ssl.",
    "enable.sasl.",
    "https.",
    "socket.",
    "broker.",
    "client.",
    "group.id",
    "fetch.wait.max.ms",
];

/// Returns the properties with which another client can connect as this one does. The value of `ssl.key.pem` is lost,
/// because librdkafka wipes it.
pub(crate) fn of_connection(client: &Client<impl ClientContext>) -> Result<ClientConfig> {
    let mut count = 0;
    // SAFETY: the configuration lives as long as the client, and the dump only reads it. The dump is a new array, never
    // null, of `count` C strings: names and values in turn. They are copied before the array is freed, once.
    let words: Vec<_> = unsafe {
        let dump = rd_kafka_conf_dump(rd_kafka_conf(client.native_ptr()).cast_mut(), &mut count);
        let words = slice::from_raw_parts(dump, count).iter().map(|word| text(*word).unwrap_or_default()).collect();
        rd_kafka_conf_dump_free(dump, count);
        words
    };
    let defaults = ClientConfig::new().create_native_config().map_err(rejected)?;
    let is_wanted = |[name, value]: &&[String; 2]| {
        // A callback is dumped as its address.
        let is_text = !name.ends_with("_cb") && !name.ends_with("_data");
        let is_default = defaults.get(name).is_ok_and(|default| default.trim_end_matches('\0') == value);
        CONNECTION.iter().any(|start| name.starts_with(start)) && is_text && !is_default && !value.is_empty()
    };
    Ok(words.as_chunks().0.iter().filter(is_wanted).map(|[name, value]| (name.clone(), value.clone())).collect())
}

/// Parses the effective value of a global property.
pub(crate) fn effective<T: FromStr>(client: &Client<impl ClientContext>, name: &CStr) -> Result<T> {
    read(client, name)
        .and_then(|value| value.parse().ok())
        .ok_or_else(|| Error::invalid(format!("cannot read the Kafka client's setting {name:?}")))
}

/// Reads a property. Returns `None` if it is unknown, or is a string that has not been set.
pub(crate) fn read(client: &Client<impl ClientContext>, name: &CStr) -> Option<String> {
    let get = |buffer: *mut u8, size: &mut usize| {
        // SAFETY: the configuration lives as long as the client, and is only read. `buffer` is either null, which asks
        // for the size, or valid for `size` bytes, and librdkafka writes no more than that.
        let result =
            unsafe { rd_kafka_conf_get(rd_kafka_conf(client.native_ptr()), name.as_ptr(), buffer.cast(), size) };
        (result == RDKafkaConfRes::RD_KAFKA_CONF_OK).then_some(())
    };
    let mut size = 0;
    get(ptr::null_mut(), &mut size)?;
    let mut value = vec![0; size];
    get(value.as_mut_ptr(), &mut size)?;
    Some(CStr::from_bytes_until_nul(&value).ok()?.to_string_lossy().into_owned())
}

/// Converts the error from creating a client. rdkafka's own would print the property's value, which may be a password.
pub(crate) fn rejected(error: KafkaError) -> Error {
    match error {
        KafkaError::ClientConfig(_, why, name, value) => {
            let why = why.replace(&format!(" value \"{value}\""), " value");
            Error::invalid(format!("bad Kafka client property {name:?}: {}", why.trim_end()))
        }
        error => Error::caused_by(ErrorKind::InvalidInput, "cannot create the Kafka client", error),
    }
}

/// The values of `auto.offset.reset`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Reset {
    Earliest,
    Latest,
    Error,
}

impl Reset {
    pub(crate) fn of(client: &Client<impl ClientContext>) -> Self {
        Self::from_reported(read(client, c"auto.offset.reset").as_deref())
    }

    pub(crate) fn in_config(config: &ClientConfig) -> Result<Self> {
        let parsed = config.create_native_config().map_err(rejected)?;
        Ok(Self::from_reported(parsed.get("auto.offset.reset").ok().as_deref()))
    }

    /// librdkafka accepts several names for each value, and reports one. It may report none for its default.
    fn from_reported(name: Option<&str>) -> Self {
        match name.map(|name| name.trim_end_matches('\0')) {
            Some("smallest") => Self::Earliest,
            Some("error") => Self::Error,
            _ => Self::Latest,
        }
    }
}
