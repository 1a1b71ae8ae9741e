//! The settings of a live client.

use std::ffi::CStr;
use std::ptr;
use std::str::FromStr;

use rdkafka::bindings::{rd_kafka_conf, rd_kafka_conf_get};
use rdkafka::client::{Client, ClientContext};
use rdkafka::error::KafkaError;
use rdkafka::types::RDKafkaConfRes;

use crate::{Error, ErrorKind, Result};

/// The value in effect of a global property.
pub(crate) fn effective<T: FromStr>(client: &Client<impl ClientContext>, name: &CStr) -> Result<T> {
    read(client, name)
        .and_then(|value| value.parse().ok())
        .ok_or_else(|| Error::invalid(format!("cannot read the Kafka client's setting {name:?}")))
}

/// `None` for a property that is unknown, or is text and has not been set.
pub(crate) fn read(client: &Client<impl ClientContext>, name: &CStr) -> Option<String> {
    let get = |buffer: *mut u8, size: &mut usize| {
        // SAFETY: the configuration lives as long as the client and is only read.
        // `buffer` is null, which asks for the size, or has room for `size` bytes.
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

/// Why a client could not be made. rdkafka's own error would print the property's value, which may be a password.
pub(crate) fn rejected(error: KafkaError) -> Error {
    match error {
        KafkaError::ClientConfig(_, why, name, value) => {
            let why = why.replace(&format!(" value \"{value}\""), " value");
            Error::invalid(format!("bad Kafka client property {name:?}: {}", why.trim_end()))
        }
        error => Error::caused_by(ErrorKind::InvalidInput, "cannot create the Kafka client", error),
    }
}
