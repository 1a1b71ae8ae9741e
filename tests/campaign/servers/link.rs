//! A network link that can be cut or slow.

use std::net::SocketAddr;
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;

/// A TCP proxy. While it is cut, no byte passes and neither side is told. Those connections are then closed.
pub struct Link {
    is_cut: watch::Sender<bool>,
}

impl Link {
    pub async fn open(from: &str, to: &str) -> Self {
        Self::with_delay(from, to, Duration::ZERO).await
    }

    /// Each request takes this much longer.
    pub async fn with_delay(from: &str, to: &str, delay: Duration) -> Self {
        let listener = TcpListener::bind(from).await.unwrap();
        let to = to.parse().unwrap();
        let (is_cut, watched) = watch::channel(false);
        tokio::spawn(async move {
            loop {
                tokio::spawn(carry(listener.accept().await.unwrap().0, to, delay, watched.clone()));
            }
        });
        Self { is_cut }
    }

    pub fn set_cut(&self, is_cut: bool) {
        self.is_cut.send_replace(is_cut);
    }
}

async fn carry(
    mut client: TcpStream,
    to: SocketAddr,
    delay: Duration,
    mut is_cut: watch::Receiver<bool>,
) -> std::io::Result<()> {
    let mut server = TcpStream::connect(to).await?;
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    let ((from_client, to_client), (from_server, to_server)) = (client.split(), server.split());
    tokio::select! {
        biased;
        _ = is_cut.wait_for(|is_cut| *is_cut) => {}
        ended = pass_on(from_client, to_server, delay) => return ended,
        ended = pass_on(from_server, to_client, Duration::ZERO) => return ended,
    }
    _ = is_cut.wait_for(|is_cut| !is_cut).await;
    Ok(())
}

async fn pass_on(
    mut from: impl AsyncRead + Unpin,
    mut to: impl AsyncWrite + Unpin,
    delay: Duration,
) -> std::io::Result<()> {
    let mut buffer = vec![0; 64 << 10];
    while let len @ 1.. = from.read(&mut buffer).await? {
        if !delay.is_zero() {
            tokio::time::sleep(delay).await;
        }
        to.write_all(&buffer[..len]).await?;
    }
    Ok(())
}
