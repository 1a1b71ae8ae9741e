//! A proxy for Kafka's protocol that offloads in Produce and resolves in Fetch. `docs/gateway.md` is its manual.
//!
//! Each client connection has one broker connection of its own, so SASL passes through and the broker decides what the
//! client may do. The gateway keeps nothing that it could not learn again.
#![allow(missing_docs, clippy::missing_errors_doc, reason = "only the hidden module exports it")]

mod access;
mod connection;
mod fetch;
#[cfg(any(test, fuzzing))]
pub(crate) mod invariants;
mod memory;
mod options;
mod ports;
mod produce;
mod protocol;
mod records;
mod socket;
#[cfg(test)]
mod tests;
mod upstream;

use std::sync::Arc;
use std::time::Duration;

use tokio::net::TcpListener;
use tokio::sync::{Semaphore, mpsc};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tracing::Instrument;

pub use options::{Address, GatewayOptions};
pub use tokio_rustls::rustls;

use crate::claim::{Resolver, Uploader};
use crate::store::note_schedule::NoteSchedule;
use crate::{ErrorKind, PayloadStore, Result, telemetry};
use fetch::Blocked;
use memory::Memory;
use ports::{Listener, Ports};
use upstream::Upstream;

/// Under the 30 s that Kubernetes waits before it kills a process.
const DRAIN_WITHIN: Duration = Duration::from_secs(25);
const HOUSEKEEPING_EVERY: Duration = Duration::from_secs(5);
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

/// A gateway whose ports are open. Clients wait in their backlogs until it is [served](Self::serve).
pub struct Gateway {
    shared: Arc<Shared>,
    listeners: mpsc::UnboundedReceiver<Listener>,
    needs_sign_in: bool,
}

/// What all connections share.
struct Shared {
    options: GatewayOptions,
    store: PayloadStore,
    uploader: Uploader,
    resolver: Resolver,
    notes: NoteSchedule,
    memory: Memory,
    ports: Ports,
    upstream: Upstream,
    blocked: Blocked,
    free_connections: Arc<Semaphore>,
    connections: TaskTracker,
    draining: CancellationToken,
}

impl Gateway {
    /// Asks the cluster for its brokers, and opens a port for each.
    ///
    /// The store's `max_payload_size` is the largest value in either direction.
    pub async fn start(options: GatewayOptions, store: PayloadStore) -> Result<Self> {
        let upstream = Upstream::new(&options);
        let brokers = upstream.list_brokers().await?;
        let (ports, listeners) = Ports::open(&options)?;
        let shared = Arc::new(Shared {
            uploader: Uploader::new(store.clone()),
            resolver: Resolver::new(store.clone()),
            notes: NoteSchedule::new(),
            memory: Memory::new(store.transfers().max_payload_size),
            blocked: Blocked::default(),
            free_connections: Arc::new(Semaphore::new(options.max_connections.min(Semaphore::MAX_PERMITS))),
            connections: TaskTracker::new(),
            draining: CancellationToken::new(),
            options,
            store,
            ports,
            upstream,
        });
        match &brokers {
            Some(brokers) => brokers.iter().try_for_each(|broker| shared.advertise(broker).map(drop))?,
            None => shared.ports.open_likely(),
        }
        Ok(Self { shared, listeners, needs_sign_in: brokers.is_none() })
    }

    /// Returns whether the brokers name themselves only to a client that has signed in. The ports are then a guess.
    pub fn needs_sign_in(&self) -> bool {
        self.needs_sign_in
    }

    /// Returns the node id and the address of each port that is open for a broker.
    pub fn brokers(&self) -> Vec<(i32, Address)> {
        self.shared.ports.list()
    }

    /// Serves clients until `stop` completes. It then reads no more requests, and finishes those that it has read.
    pub async fn serve(mut self, stop: impl Future<Output = ()>) {
        let shared = &self.shared;
        let accept_all = async {
            let mut accepting = JoinSet::new();
            while let Some((listener, node)) = self.listeners.recv().await {
                accepting.spawn(accept(shared.clone(), listener, node));
            }
        };
        tokio::select! {
            () = stop => {}
            _ = async { tokio::join!(accept_all, keep_house(shared, self.needs_sign_in)) } => {}
        }
        shared.draining.cancel();
        tracing::info!(connections = shared.connections.len(), "draining");
        shared.connections.close();
        let drained = async {
            shared.connections.wait().await;
            tokio::join!(shared.notes.written(), shared.store.transfers().aborts.wait());
        };
        if timeout(DRAIN_WITHIN, drained).await.is_err() {
            tracing::warn!(connections = shared.connections.len(), "some requests have not been answered in time");
        }
    }
}

impl Shared {
    /// Notes where a broker is, and returns the address at which clients reach it through the gateway.
    fn advertise(&self, broker: &protocol::endpoints::Endpoint) -> Result<protocol::endpoints::Endpoint> {
        self.upstream.learn(broker);
        self.ports.advertise(broker.node)
    }
}

async fn accept(shared: Arc<Shared>, listener: TcpListener, node: Option<i32>) {
    loop {
        let (client, address) = match listener.accept().await {
            Ok(accepted) => accepted,
            Err(error) => {
                tracing::warn!(%error, "cannot accept a connection");
                sleep(ACCEPT_PAUSE).await;
                continue;
            }
        };
        let Ok(place) = shared.free_connections.clone().try_acquire_owned() else {
            tracing::warn!(client = %address, "a connection is refused: there are as many as --max-connections allows");
            continue;
        };
        let served = connection::serve(shared.clone(), client, node);
        let served = async move {
            telemetry::connections(1.0);
            let outcome = served.await;
            telemetry::connections(-1.0);
            drop(place);
            match outcome {
                Ok(()) => {}
                // Either side may hang up at any time.
                Err(error) if error.kind() == ErrorKind::Io => tracing::debug!(%error, "a connection has broken"),
                Err(error) => {
                    telemetry::connection_closed(error.kind());
                    tracing::warn!(%error, "a connection is closed");
                }
            }
        };
        shared.connections.spawn(served.instrument(tracing::warn_span!("client", %address)));
    }
}

async fn keep_house(shared: &Shared, needs_sign_in: bool) {
    loop {
        sleep(HOUSEKEEPING_EVERY).await;
        shared.blocked.forget_the_old();
        // Behind a balancer, a client may have heard of a new broker from another gateway.
        if !needs_sign_in && let Ok(Some(brokers)) = shared.upstream.list_brokers().await {
            for broker in brokers {
                _ = shared.advertise(&broker).inspect_err(|error| tracing::error!(%error, "a broker has no port"));
            }
        }
    }
}

impl std::fmt::Debug for Gateway {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Gateway").field(&self.shared.options.listen).finish()
    }
}
