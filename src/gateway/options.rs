//! A gateway's settings. The command's help explains them.

use std::collections::BTreeMap;
use std::fmt;
use std::net::SocketAddr;
use std::str::FromStr;
use std::sync::Arc;

use regex::Regex;
use tokio_rustls::rustls::{ClientConfig, ServerConfig};

use crate::claim::DEFAULT_CHECK_IN_THRESHOLD;
use crate::{Error, Result};

#[derive(Debug, Clone)]
pub struct GatewayOptions {
    pub bootstrap: Vec<Address>,
    pub listen: SocketAddr,
    pub advertised_host: String,
    pub broker_ports: BTreeMap<i32, u16>,
    /// `None` selects every topic.
    pub topics: Option<Regex>,
    pub shared_folders: Option<Regex>,
    pub threshold: usize,
    pub max_batch_size: usize,
    pub max_connections: usize,
    pub client_tls: Option<Arc<ServerConfig>>,
    pub broker_tls: Option<Arc<ClientConfig>>,
}

/// A host and a port. An IPv6 host has no brackets.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Address {
    pub host: String,
    pub port: u16,
}

impl GatewayOptions {
    /// Kafka's default `message.max.bytes`.
    pub const MAX_BATCH_SIZE: usize = 1_048_588;
    pub const MAX_CONNECTIONS: usize = 4_000;
    /// A response with such a value stays under librdkafka's default `receive.message.max.bytes`.
    pub const MAX_RECORD_SIZE: usize = 95_000_000;

    pub fn new(bootstrap: Vec<Address>, listen: SocketAddr) -> Self {
        Self {
            bootstrap,
            listen,
            advertised_host: listen.ip().to_string(),
            broker_ports: BTreeMap::new(),
            topics: None,
            shared_folders: None,
            threshold: DEFAULT_CHECK_IN_THRESHOLD,
            max_batch_size: Self::MAX_BATCH_SIZE,
            max_connections: Self::MAX_CONNECTIONS,
            client_tls: None,
            broker_tls: None,
        }
    }

    pub(super) fn selects(&self, topic: &str) -> bool {
        self.topics.as_ref().is_none_or(|topics| topics.is_match(topic))
    }

    pub(super) fn shares(&self, folder: &str) -> bool {
        self.shared_folders.as_ref().is_some_and(|folders| folders.is_match(folder))
    }
}

/// Reads one entry of `bootstrap.servers`, which may name a protocol and may lack its port.
impl FromStr for Address {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let text = text.trim();
        let url = url::Url::parse(&format!("kafka://{}", text.split_once("://").map_or(text, |(_, rest)| rest))).ok();
        let address = url.and_then(|url| {
            Some(Self { host: url.host_str()?.trim_matches(['[', ']']).into(), port: url.port().unwrap_or(9092) })
        });
        address.ok_or_else(|| Error::invalid("a broker must be given as HOST:PORT"))
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { host, port } = self;
        if host.contains(':') { write!(f, "[{host}]:{port}") } else { write!(f, "{host}:{port}") }
    }
}
