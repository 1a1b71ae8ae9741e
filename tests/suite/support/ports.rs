//! Ports for the servers that a test starts.

use std::net::{Ipv4Addr, SocketAddr, UdpSocket};

use parking_lot::Mutex;

/// The first of twenty TCP ports that no other test has. They are below those that the kernel hands out.
///
/// Some tests run in processes of their own, so a counter would not do. The UDP port of the same number is the lock.
pub fn free_ports() -> SocketAddr {
    static LOCKS: Mutex<Vec<UdpSocket>> = Mutex::new(Vec::new());
    let lock = (24_000..32_000).step_by(20).find_map(|port| UdpSocket::bind((Ipv4Addr::LOCALHOST, port)).ok()).unwrap();
    let first = lock.local_addr().unwrap();
    LOCKS.lock().push(lock);
    first
}
