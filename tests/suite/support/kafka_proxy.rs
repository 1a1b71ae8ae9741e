//! A proxy in front of the real broker, which lets a test tamper with requests and responses.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{ReadHalf, WriteHalf};
use tokio::net::{TcpListener, TcpStream};

use super::kafka::BROKER;

const PRODUCE_API_KEY: [u8; 2] = [0, 0];

enum Fate {
    Passed,
    /// Until the next frame that is passed.
    Held,
    Lost,
}

/// Returns the proxy's address. `tamper` gets the first produce request, and says whether its connection still gets
/// responses from then on.
pub async fn start(tamper: impl Fn(&mut [u8]) -> bool + Send + Sync + 'static) -> String {
    serve(1, tamper, |_| true).await
}

/// The broker refuses the first produce request, because the topic is misspelt. A new leader that does not yet know its
/// partition answers the same. The broker gets that request only once `in_flight` of them have been sent.
pub async fn refusing_the_first_batch(topic: &str, in_flight: usize) -> String {
    let topic = topic.to_owned();
    let misspell = move |request: &mut [u8]| replace(request, topic.as_bytes(), topic.to_uppercase().as_bytes());
    serve(in_flight, misspell, |_| true).await
}

/// Each connection's first fetch from a log of this many records finds it empty, as it may at a new leader.
pub async fn ending_early(records: i64) -> String {
    // The high watermark, the last stable offset and the log start offset.
    let offsets = [records, records, 0].map(i64::to_be_bytes).concat();
    serve(1, |_| true, move |response| replace(response, &offsets, &[0; 24])).await
}

/// `rewrite` gets each connection's responses until it returns true.
async fn serve(
    in_flight: usize,
    tamper: impl Fn(&mut [u8]) -> bool + Send + Sync + 'static,
    rewrite: impl Fn(&mut [u8]) -> bool + Send + Sync + 'static,
) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    let shared = Arc::new((tamper, rewrite, AtomicUsize::new(0)));
    tokio::spawn(async move {
        loop {
            let (mut client, shared) = (listener.accept().await.unwrap().0, shared.clone());
            tokio::spawn(async move {
                let (tamper, rewrite, produced) = &*shared;
                let mut broker = TcpStream::connect(BROKER).await.unwrap();
                let ((from_client, to_client), (from_broker, to_broker)) = (client.split(), broker.split());
                let (gets_responses, is_rewritten) = (AtomicBool::new(true), AtomicBool::new(false));
                let requests = pass_frames(from_client, to_broker, |request| {
                    if request.starts_with(&PRODUCE_API_KEY) && produced.fetch_add(1, Ordering::Relaxed) == 0 {
                        gets_responses.store(tamper(request), Ordering::Relaxed);
                    }
                    if (1..in_flight).contains(&produced.load(Ordering::Relaxed)) { Fate::Held } else { Fate::Passed }
                });
                let responses = pass_frames(from_broker, to_client, |response| {
                    // The broker advertises its own port, and the client must come back to the proxy's.
                    replace(response, &host_and_port(9092), &host_and_port(address.port()));
                    if !is_rewritten.load(Ordering::Relaxed) {
                        is_rewritten.store(rewrite(response), Ordering::Relaxed);
                    }
                    if gets_responses.load(Ordering::Relaxed) { Fate::Passed } else { Fate::Lost }
                });
                tokio::try_join!(requests, responses)
            });
        }
    });
    address.to_string()
}

/// Replaces the first `old` with bytes of the same length. Returns whether there was one.
fn replace(bytes: &mut [u8], old: &[u8], new: &[u8]) -> bool {
    memchr::memmem::find(bytes, old).inspect(|start| bytes[*start..][..old.len()].copy_from_slice(new)).is_some()
}

fn host_and_port(port: u16) -> Vec<u8> {
    [&b"127.0.0.1"[..], &u32::from(port).to_be_bytes()].concat()
}

async fn pass_frames(
    mut from: ReadHalf<'_>,
    mut to: WriteHalf<'_>,
    fate: impl Fn(&mut [u8]) -> Fate,
) -> std::io::Result<()> {
    let mut held = Vec::new();
    loop {
        let len = from.read_u32().await?;
        let mut frame = vec![0; len as usize];
        from.read_exact(&mut frame).await?;
        match fate(&mut frame) {
            Fate::Passed => {
                to.write_all(&[&std::mem::take(&mut held), &len.to_be_bytes()[..], &frame].concat()).await?
            }
            Fate::Held => held.extend([&len.to_be_bytes()[..], &frame].concat()),
            Fate::Lost => {}
        }
    }
}
