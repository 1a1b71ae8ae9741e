//! Connections to the brokers, whose addresses are learnt from the responses that pass by.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_rustls::TlsConnector;
use tokio_rustls::rustls::pki_types::ServerName;

use super::protocol::endpoints::Endpoint;
use super::protocol::metadata::{self, Metadata};
use super::protocol::{Rope, api_versions};
use super::socket::{FrameReader, FrameWriter, Peer, split};
use super::{Address, GatewayOptions};
use crate::claim::budget::Permit;
use crate::{Error, ErrorKind, Result};

/// It leaves a client the time to try another broker before its own request times out.
const CONNECT_WITHIN: Duration = Duration::from_secs(5);
/// For the gateway's own requests, whose answers are short.
const MAX_ANSWER_LEN: usize = 1 << 20;

pub(super) struct Upstream {
    bootstrap: Vec<Address>,
    tls: Option<TlsConnector>,
    known: Mutex<BTreeMap<i32, Address>>,
    /// Spreads the bootstrap connections over the brokers.
    turn: AtomicUsize,
}

impl Upstream {
    pub(super) fn new(options: &GatewayOptions) -> Self {
        let tls = options.broker_tls.as_ref().map(|config| Arc::clone(config).into());
        Self { bootstrap: options.bootstrap.clone(), tls, known: Mutex::default(), turn: AtomicUsize::new(0) }
    }

    pub(super) fn learn(&self, broker: &Endpoint) {
        if let Ok(port) = broker.port.try_into() {
            self.known.lock().insert(broker.node, Address { host: broker.host.clone(), port });
        }
    }

    pub(super) fn address_of(&self, node: i32) -> Option<Address> {
        self.known.lock().get(&node).cloned()
    }

    pub(super) async fn connect(&self, broker: &Address) -> Result<(FrameReader, FrameWriter)> {
        let connect = async {
            let tcp = TcpStream::connect((&*broker.host, broker.port)).await?;
            tcp.set_nodelay(true)?;
            let Some(tls) = &self.tls else { return Ok(split(tcp, Peer::Broker)) };
            let name = ServerName::try_from(broker.host.clone()).map_err(io::Error::other)?;
            let advice = |error| io::Error::other(format!("{error}: check security.protocol and ssl.ca.location"));
            Ok(split(tls.connect(name, tcp).await.map_err(advice)?, Peer::Broker))
        };
        let connected = timeout(CONNECT_WITHIN, connect).await.unwrap_or(Err(io::ErrorKind::TimedOut.into()));
        let failed = format!("cannot connect to the broker at {broker}");
        connected.map_err(|error: io::Error| Error::caused_by(ErrorKind::Unavailable, failed, error))
    }

    pub(super) async fn connect_to_any(&self) -> Result<(FrameReader, FrameWriter)> {
        self.with_any(|broker| async move { self.connect(&broker).await }).await
    }

    /// Returns `None` if the brokers answer only a client that has signed in.
    pub(super) async fn list_brokers(&self) -> Result<Option<Vec<Endpoint>>> {
        self.with_any(|broker| async move {
            let silent = |_| Err(Error::new(ErrorKind::Unavailable, format!("the broker at {broker} does not answer")));
            timeout(2 * CONNECT_WITHIN, self.list_brokers_at(&broker)).await.unwrap_or_else(silent)
        })
        .await
    }

    async fn list_brokers_at(&self, broker: &Address) -> Result<Option<Vec<Endpoint>>> {
        let (mut reader, mut writer) = self.connect(broker).await?;
        let (header, request) = api_versions::request();
        let versions = ask(&mut reader, &mut writer, request).await.and_then(|answer| {
            let hint = "it has closed the connection: check security.protocol and the gateway's certificate";
            api_versions::cap(header, &answer.ok_or_else(|| Error::new(ErrorKind::Unavailable, hint))?)
        });
        versions.map_err(|error| error.context(format!("cannot use the broker at {broker}")))?;
        let answer = ask(&mut reader, &mut writer, metadata::request(&[])).await?;
        answer.map(|answer| Ok(Metadata::parse(&answer)?.brokers)).transpose()
    }

    /// Tries the bootstrap servers, and then the brokers that they have named.
    async fn with_any<T, F: Future<Output = Result<T>>>(&self, attempt: impl Fn(Address) -> F) -> Result<T> {
        let mut brokers = self.bootstrap.clone();
        let turn = self.turn.fetch_add(1, Ordering::Relaxed).checked_rem(brokers.len());
        brokers.rotate_left(turn.unwrap_or(0));
        brokers.extend(self.known.lock().values().filter(|known| !self.bootstrap.contains(known)).cloned());
        let mut failure = Error::invalid("there is no broker to connect to");
        for broker in brokers {
            match attempt(broker).await {
                Ok(done) => return Ok(done),
                Err(error) => failure = error,
            }
        }
        Err(failure)
    }
}

/// Returns `None` if the broker hangs up.
async fn ask(reader: &mut FrameReader, writer: &mut FrameWriter, request: Rope) -> Result<Option<Bytes>> {
    writer.write(&request, &|| false).await?;
    let Some(len) = reader.next_len(MAX_ANSWER_LEN).await? else { return Ok(None) };
    reader.read(len, Permit::default(), &|| false).await.map(Some)
}
