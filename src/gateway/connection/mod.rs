//! One client's connection, and its own connection to a broker.
//!
//! Three loops run side by side, joined by queues that keep the client's order:
//!
//! 1. [`requests`] reads the client's frames, and starts each one's uploads at once.
//! 2. [`forward`] waits for each request in turn, and writes it to the broker.
//! 3. [`responses`] reads the broker's answer to each, resolves it, and writes it to the client.

mod forward;
mod requests;
mod responses;

use std::future::pending;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use bytes::Bytes;
use futures::future::BoxFuture;
use tokio::net::TcpStream;
use tokio::sync::{mpsc, oneshot};
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::Shared;
use super::access::Access;
use super::fetch::Turns;
use super::produce::Refusals;
use super::protocol::Rope;
use super::protocol::api::Header;
use super::protocol::fetch::FetchRequest;
use super::protocol::metadata::Metadata;
use super::socket::{self, FrameReader, FrameWriter, Peer};
use crate::{Error, ErrorKind, Result};

/// How many requests may wait in each queue. It bounds one client's concurrent uploads of a record each.
const QUEUE_LEN: usize = 64;
const HANDSHAKE_WITHIN: Duration = Duration::from_secs(10);
/// How long the requests that have been read may take, once no more are.
const FINISH_WITHIN: Duration = Duration::from_secs(60);
/// How long a client gets to read its last answer and hang up.
const LINGER: Duration = Duration::from_secs(1);

/// What the loops and the uploads of one connection share.
pub(super) struct Session {
    pub(super) gateway: Arc<Shared>,
    pub(super) access: Access,
    pub(super) turns: Turns,
    /// It has a token for each batch that waits for the store.
    pub(super) uploads: TaskTracker,
    /// The client is one of this project's tools, such as `gc`.
    needs_references: AtomicBool,
    client_gone: CancellationToken,
}

impl Session {
    pub(super) fn resolves(&self, topic: &str) -> bool {
        self.gateway.options.selects(topic) && !self.needs_references.load(Ordering::Relaxed)
    }
}

/// A request that has been read. Its future completes when it can be forwarded.
struct Accepted {
    action: BoxFuture<'static, Action>,
    /// The client does not wait for an answer, so it will not send the request again.
    is_fire_and_forget: bool,
}

pub(super) enum Action {
    Forward(Rope, Option<Expected>),
    Answer(Rope),
    /// Gives this answer, if there is one, and closes the connection. No later request reaches the broker.
    Fail(Option<Rope>, Error),
}

/// The client's next response, or the gateway's.
pub(super) enum Expected {
    Other(Header),
    Produce(Header, Refusals),
    /// The frame keeps the request's memory charged.
    Fetch(Box<FetchRequest>, Bytes),
    Question(oneshot::Sender<Metadata>),
    Answered(Rope),
}

/// `node` is the broker whose port the client has dialled.
pub(super) async fn serve(gateway: Arc<Shared>, client: TcpStream, node: Option<i32>) -> Result<()> {
    let (mut from_client, mut to_client) = tokio::select! {
        accepted = accept(&gateway, client) => match accepted? {
            Some(halves) => halves,
            None => return Ok(()),
        },
        () = gateway.draining.cancelled() => return Ok(()),
    };
    let address = node.map(|node| gateway.upstream.address_of(node));
    let (from_broker, mut to_broker) = match &address {
        Some(Some(broker)) => gateway.upstream.connect(broker).await,
        Some(None) | None => gateway.upstream.connect_to_any().await,
    }?;

    let (access, questions) = Access::new();
    let session = Arc::new(Session {
        gateway,
        access,
        turns: Turns::default(),
        uploads: TaskTracker::new(),
        needs_references: false.into(),
        client_gone: CancellationToken::new(),
    });
    let ((accept, accepted), (expect, expected)) = (mpsc::channel(QUEUE_LEN), mpsc::channel(QUEUE_LEN));
    let (mut read, mut forwarded) = (Ok(()), Ok(()));
    let reading = async {
        read = requests::read(&session, &mut from_client, accept, address == Some(None)).await;
        sleep(FINISH_WITHIN).await;
    };
    let forwarding = async {
        forwarded = forward::run(&session, &mut to_broker, accepted, questions, expect).await;
        pending().await
    };
    let responded = tokio::select! {
        biased;
        () = reading => Ok(()),
        () = forwarding => Ok(()),
        responded = responses::write(&session, from_broker, &mut to_client, expected) => responded,
    };
    let part = async {
        tokio::join!(to_broker.shutdown(), to_client.shutdown());
        from_client.discard_the_rest().await;
    };
    _ = timeout(LINGER, part).await;
    forwarded.and(responded).and(read)
}

/// Returns `None` for a peer that sends nothing, such as a balancer's health check.
async fn accept(gateway: &Shared, client: TcpStream) -> Result<Option<(FrameReader, FrameWriter)>> {
    client.set_nodelay(true).map_err(|error| Error::io("cannot set up the connection", error))?;
    let Some(tls) = gateway.options.client_tls.clone() else { return Ok(Some(socket::split(client, Peer::Client))) };
    let handshake = async {
        match client.peek(&mut [0]).await {
            Ok(1..) => Ok(Some(socket::split(TlsAcceptor::from(tls).accept(client).await?, Peer::Client))),
            Ok(0) | Err(_) => Ok(None),
        }
    };
    let shaken = timeout(HANDSHAKE_WITHIN, handshake).await.unwrap_or(Err(io::ErrorKind::TimedOut.into()));
    let failed = "the TLS handshake has failed: check the client's security.protocol and certificates";
    shaken.map_err(|error: io::Error| Error::caused_by(ErrorKind::Denied, failed, error))
}
