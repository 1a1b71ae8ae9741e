//! A proxy in front of the real broker, which lets a test tamper with one producer's requests.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{ReadHalf, WriteHalf};
use tokio::net::{TcpListener, TcpStream};

use super::kafka::BROKER;

const PRODUCE_API_KEY: [u8; 2] = [0, 0];

/// Returns the proxy's address. `tamper` gets the first produce request, and says whether its connection still gets
/// responses from then on.
pub async fn start(tamper: impl Fn(&mut [u8]) -> bool + Send + Sync + 'static) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    let shared = Arc::new((tamper, AtomicBool::new(true)));
    tokio::spawn(async move {
        loop {
            let (mut client, shared) = (listener.accept().await.unwrap().0, shared.clone());
            tokio::spawn(async move {
                let (tamper, is_first) = &*shared;
                let mut broker = TcpStream::connect(BROKER).await.unwrap();
                let ((from_client, to_client), (from_broker, to_broker)) = (client.split(), broker.split());
                let gets_responses = AtomicBool::new(true);
                let requests = pass_frames(from_client, to_broker, |request| {
                    if request.starts_with(&PRODUCE_API_KEY) && is_first.swap(false, Ordering::Relaxed) {
                        gets_responses.store(tamper(request), Ordering::Relaxed);
                    }
                    true
                });
                let responses = pass_frames(from_broker, to_client, |response| {
                    // The broker advertises its own port, and the client must come back to the proxy's.
                    replace(response, &host_and_port(9092), &host_and_port(address.port()));
                    gets_responses.load(Ordering::Relaxed)
                });
                tokio::try_join!(requests, responses)
            });
        }
    });
    address.to_string()
}

/// Replaces the first `old`, if there is one, with bytes of the same length.
pub fn replace(bytes: &mut [u8], old: &[u8], new: &[u8]) {
    if let Some(start) = memchr::memmem::find(bytes, old) {
        bytes[start..start + old.len()].copy_from_slice(new);
    }
}

fn host_and_port(port: u16) -> Vec<u8> {
    [&b"127.0.0.1"[..], &u32::from(port).to_be_bytes()].concat()
}

async fn pass_frames(
    mut from: ReadHalf<'_>,
    mut to: WriteHalf<'_>,
    passes: impl Fn(&mut [u8]) -> bool,
) -> std::io::Result<()> {
    loop {
        let len = from.read_u32().await?;
        let mut frame = vec![0; len as usize];
        from.read_exact(&mut frame).await?;
        if passes(&mut frame) {
            to.write_all(&[&len.to_be_bytes()[..], &frame].concat()).await?;
        }
    }
}
