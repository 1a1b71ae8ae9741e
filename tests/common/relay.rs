//! A TCP relay on loopback that stands between an HTTP client and its server, and spoils the responses.

use std::io::{self, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use parking_lot::Mutex;

const SLOW_DOWN: &[u8] = b"HTTP/1.1 503 Slow Down\r\nconnection: close\r\ncontent-length: 0\r\n\r\n";

/// What happens to one request. Unless it is turned away, the server carries it out.
pub enum Fate {
    Delayed(Duration),
    TurnedAway,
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
    let asked: Mutex<Option<Fate>> = Mutex::default();
    let hang_up =
        |last_words: &[u8]| (&*client).write_all(last_words).and(Err(io::ErrorKind::ConnectionAborted.into()));
    let request = |bytes: &[u8], mut server: &TcpStream| {
        let is_turned_away = matches!(asked.lock().get_or_insert_with(fate), Fate::TurnedAway);
        if is_turned_away { hang_up(SLOW_DOWN) } else { server.write_all(bytes) }
    };
    let response = |bytes: &[u8], mut client: &TcpStream| {
        let fate = asked.lock().take_if(|_| !bytes.starts_with(b"HTTP/1.1 100"));
        match fate {
            None => client.write_all(bytes),
            Some(Fate::Delayed(delay)) => {
                thread::sleep(delay);
                client.write_all(bytes)
            }
            Some(Fate::TurnedAway | Fate::Refused) => hang_up(SLOW_DOWN),
            Some(Fate::CutShort) => hang_up(&bytes[..bytes.len() / 2]),
        }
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
