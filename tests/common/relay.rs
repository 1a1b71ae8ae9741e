//! A TCP relay on loopback that stands between an HTTP client and its server, and spoils the responses.

use std::io::{self, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::Duration;

/// What happens to one response. The server has carried the request out either way.
pub enum Fate {
    Delayed(Duration),
    Refused,
    CutShort,
}

/// The relay's URL. It runs until the process ends.
pub fn start(server: SocketAddr, fate: impl Fn() -> Fate + Send + Sync + 'static) -> String {
    let (listener, fate) = (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::new(fate));
    let url = format!("http://{}", listener.local_addr().unwrap());
    thread::spawn(move || {
        for client in listener.incoming().flatten() {
            let fate = fate.clone();
            thread::spawn(move || relay(&client, &TcpStream::connect(server)?, &*fate));
        }
    });
    url
}

fn relay(client: &TcpStream, server: &TcpStream, fate: &(dyn Fn() -> Fate + Sync)) -> io::Result<()> {
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    let asked = AtomicBool::new(false);
    let request = |bytes: &[u8], mut server: &TcpStream| {
        asked.store(true, Ordering::SeqCst);
        server.write_all(bytes)
    };
    let response = |bytes: &[u8], mut client: &TcpStream| {
        if bytes.starts_with(b"HTTP/1.1 100") || !asked.swap(false, Ordering::SeqCst) {
            return client.write_all(bytes);
        }
        let last_words = match fate() {
            Fate::Delayed(delay) => {
                thread::sleep(delay);
                return client.write_all(bytes);
            }
            Fate::Refused => b"HTTP/1.1 503 Slow Down\r\nconnection: close\r\ncontent-length: 0\r\n\r\n",
            Fate::CutShort => &bytes[..bytes.len() / 2],
        };
        client.write_all(last_words).and(Err(io::ErrorKind::ConnectionAborted.into()))
    };
    thread::scope(|scope| {
        scope.spawn(|| pump(client, server, request));
        pump(server, client, response);
    });
    Ok(())
}

fn pump(mut from: &TcpStream, to: &TcpStream, pass_on: impl Fn(&[u8], &TcpStream) -> io::Result<()>) {
    let mut buffer = vec![0; 256 << 10];
    while let Ok(len @ 1..) = from.read(&mut buffer)
        && pass_on(&buffer[..len], to).is_ok()
    {}
    _ = (from.shutdown(Shutdown::Both), to.shutdown(Shutdown::Both));
}
