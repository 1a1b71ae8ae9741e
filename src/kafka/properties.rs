//! Checks a user's `ClientConfig`. No error repeats a value, because it may be a password.

use rdkafka::ClientConfig;
use rdkafka::config::NativeClientConfig;

use super::config::rejected;
use crate::{Error, Result};

/// Properties of the Java client that people often copy over, and their librdkafka equivalents.
const JAVA_NAMES: [(&str, &str); 6] = [
    ("max.request.size", "message.max.bytes"),
    ("buffer.memory", "queue.buffering.max.kbytes"),
    ("sasl.jaas.config", "sasl.username and sasl.password"),
    ("ssl.truststore.location", "ssl.ca.location, with a PEM file"),
    ("ssl.truststore.password", "ssl.ca.location, with a PEM file"),
    ("ssl.truststore.type", "ssl.ca.location, with a PEM file"),
];

/// Returns the properties as librdkafka parses them, defaults included.
pub(crate) fn parse(config: &ClientConfig) -> Result<NativeClientConfig> {
    if let Some((java, ours)) = JAVA_NAMES.iter().find(|(java, _)| config.get(java).is_some()) {
        return Err(Error::invalid(format!("{java} is a property of Kafka's Java client: for librdkafka, use {ours}")));
    }
    config.create_native_config().map_err(rejected)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn message(name: &str, value: &str) -> String {
        format!("{:?}", parse(ClientConfig::new().set(name, value)).err().unwrap())
    }

    #[test]
    fn a_java_name_points_to_librdkafkas() {
        assert!(message("max.request.size", "5242880").contains("use message.max.bytes"));
    }

    #[test]
    fn a_refused_property_is_named_without_its_value() {
        for name in ["sasl.pasword", "sasl.jaas.config", "security.protocol", "message.max.bytes"] {
            let message = message(name, "hunter2");
            assert!(message.contains(name) && !message.contains("hunter2"), "{message}");
        }
    }
}
