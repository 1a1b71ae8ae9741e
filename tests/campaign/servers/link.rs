//! A network link that can be cut.

use std::net::SocketAddr;

use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;

/// A TCP proxy. While it is cut, no byte passes and neither side is told. Those connections are then closed.
pub struct Link {
    is_cut: watch::Sender<bool>,
}

impl Link {
    pub async fn open(from: &str, to: &str) -> Self {
        let listener = TcpListener::bind(from).await.unwrap();
        let to = to.parse().unwrap();
        let (is_cut, watched) = watch::channel(false);
        tokio::spawn(async move {
            loop {
                tokio::spawn(carry(listener.accept().await.unwrap().0, to, watched.clone()));
            }
        });
        Self { is_cut }
    }

    pub fn set_cut(&self, is_cut: bool) {
        self.is_cut.send_replace(is_cut);
    }
}

async fn carry(mut client: TcpStream, to: SocketAddr, mut is_cut: watch::Receiver<bool>) -> std::io::Result<()> {
    let mut server = TcpStream::connect(to).await?;
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    tokio::select! {
        biased;
        _ = is_cut.wait_for(|is_cut| *is_cut) => {}
        _ = tokio::io::copy_bidirectional_with_sizes(&mut client, &mut server, 64 << 10, 64 << 10) => return Ok(()),
    }
    _ = is_cut.wait_for(|is_cut| !is_cut).await;
    Ok(())
}
