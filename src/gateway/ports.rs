//! The gateway's ports: one for bootstrapping, and one for each broker.
//!
//! A broker's port follows from the options alone, so it is the same after a restart and on every instance.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::ops::Range;

use parking_lot::Mutex;
use tokio::net::{TcpListener, TcpSocket};
use tokio::sync::mpsc;

use super::protocol::endpoints::Endpoint;
use super::{Address, GatewayOptions};
use crate::{Error, ErrorKind, Result};

const BACKLOG: u32 = 1024;
const LIKELY_NODES: Range<i32> = 0..10;

/// An open port, and the node id of its broker.
pub(super) type Listener = (TcpListener, Option<i32>);

pub(super) struct Ports {
    listen: SocketAddr,
    advertised_host: String,
    open: Mutex<BTreeMap<i32, u16>>,
    opened: mpsc::UnboundedSender<Listener>,
}

impl Ports {
    /// Opens the bootstrap port and those that the options name. The receiver gets each port that is opened.
    pub(super) fn open(options: &GatewayOptions) -> Result<(Self, mpsc::UnboundedReceiver<Listener>)> {
        let (opened, listeners) = mpsc::unbounded_channel();
        let ports = Self {
            listen: options.listen,
            advertised_host: options.advertised_host.clone(),
            open: Mutex::new(options.broker_ports.clone()),
            opened,
        };
        ports.bind(options.listen.port(), None)?;
        for (node, port) in &options.broker_ports {
            ports.bind(*port, Some(*node))?;
        }
        Ok((ports, listeners))
    }

    /// Opens the ports of the usual node ids. After a restart, a client may dial one before any has asked for metadata.
    pub(super) fn open_likely(&self) {
        for node in LIKELY_NODES {
            // It is an error only if that broker turns out to exist.
            _ = self.advertise(node);
        }
    }

    /// Returns the address that clients are told for a broker, and opens its port if that is new.
    pub(super) fn advertise(&self, node: i32) -> Result<Endpoint> {
        let mut open = self.open.lock();
        let port = match open.get(&node) {
            Some(port) => *port,
            None => {
                let port = u16::try_from(i64::from(self.listen.port()) + 1 + i64::from(node)).map_err(|_| {
                    Error::invalid(format!(
                        "the id of broker {node} is too high for a port: add --broker-port {node}=PORT"
                    ))
                })?;
                self.bind(port, Some(node))?;
                *open.entry(node).or_insert(port)
            }
        };
        Ok(Endpoint { node, host: self.advertised_host.clone(), port: port.into() })
    }

    pub(super) fn list(&self) -> Vec<(i32, Address)> {
        let address = |port| Address { host: self.advertised_host.clone(), port };
        self.open.lock().iter().map(|(node, port)| (*node, address(*port))).collect()
    }

    fn bind(&self, port: u16, node: Option<i32>) -> Result<()> {
        let address = SocketAddr::new(self.listen.ip(), port);
        let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() };
        let listener = socket.and_then(|socket| {
            socket.set_reuseaddr(true)?;
            socket.bind(address)?;
            socket.listen(BACKLOG)
        });
        let listener = listener.map_err(|error| {
            let advice = node.map(|node| format!(" for broker {node}, so add --broker-port {node}=PORT"));
            let message = format!("cannot listen on {address}{}", advice.unwrap_or_default());
            Error::caused_by(ErrorKind::InvalidInput, message, error)
        })?;
        _ = self.opened.send((listener, node));
        Ok(())
    }
}
