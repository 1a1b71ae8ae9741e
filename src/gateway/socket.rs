//! Frames on a socket: a length, and that many bytes.
//!
//! A frame in transit holds memory. A slow peer may take its time with one only while nobody else needs that memory.

use std::io::{self, IoSlice};
use std::pin::pin;
use std::time::Duration;

use bytes::{BufMut, Bytes};
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::time::{Instant, timeout};

use super::protocol::{Rope, malformed};
use crate::claim::budget::Permit;
use crate::{Error, ErrorKind, Result};

/// While memory is short, a frame may stand still for this long, and take this long in all.
const STALL_IF_SHORT: Duration = Duration::from_secs(5);
const LIMIT_IF_SHORT: Duration = Duration::from_secs(60);
/// Kafka's default `max.poll.interval.ms`. A Java consumer may read nothing between two polls.
pub(super) const LIMIT: Duration = Duration::from_secs(5 * 60);

/// Returns whether others are waiting for the memory that a frame holds.
pub(super) type IsShort<'a> = &'a (dyn Fn() -> bool + Sync);

#[derive(Debug, Clone, Copy)]
pub(super) enum Peer {
    Client,
    Broker,
}

pub(super) struct FrameReader(BufReader<Box<dyn AsyncRead + Send + Unpin>>, Peer);

pub(super) struct FrameWriter(Box<dyn AsyncWrite + Send + Unpin>, Peer);

struct Transit<'a> {
    started: Instant,
    is_short: IsShort<'a>,
    peer: Peer,
}

pub(super) fn split(socket: impl AsyncRead + AsyncWrite + Send + 'static, peer: Peer) -> (FrameReader, FrameWriter) {
    let (reader, writer) = tokio::io::split(socket);
    (FrameReader(BufReader::new(Box::new(reader)), peer), FrameWriter(Box::new(writer), peer))
}

impl FrameReader {
    /// Waits until a frame begins or the peer hangs up. It is cancel safe.
    pub(super) async fn has_more(&mut self) -> bool {
        self.0.fill_buf().await.is_ok_and(|bytes| !bytes.is_empty())
    }

    /// Reads the next frame's length, or returns `None` if the peer has hung up.
    pub(super) async fn next_len(&mut self, max_len: usize) -> Result<Option<usize>> {
        let Ok(len) = self.0.read_u32().await else { return Ok(None) };
        match (len.to_be_bytes(), self.1) {
            _ if len as usize <= max_len => Ok(Some(len as usize)),
            // The first bytes of a TLS handshake, or of an alert.
            ([0x16, 3, ..], Peer::Client) => Err(malformed("the client speaks TLS, and the gateway has no --tls-cert")),
            ([0x15, 3, ..], Peer::Broker) => Err(malformed("the broker speaks TLS: add -X security.protocol=ssl")),
            (_, peer) => {
                let why = format!("the {} sent a frame of {len} bytes, and the limit is {max_len}", peer.name());
                Err(Error::new(ErrorKind::TooLarge, why))
            }
        }
    }

    /// Reads a frame, which keeps its memory until the last slice of it is dropped.
    pub(super) async fn read(&mut self, len: usize, memory: Permit, is_short: IsShort<'_>) -> Result<Bytes> {
        let transit = Transit { started: Instant::now(), is_short, peer: self.1 };
        let mut frame = Vec::with_capacity(len);
        while let missing @ 1.. = len - frame.len() {
            if transit.step(self.0.read_buf(&mut (&mut frame).limit(missing))).await? == 0 {
                return Err(transit.broken(io::ErrorKind::UnexpectedEof.into()));
            }
        }
        Ok(memory.attach(frame))
    }

    /// Reads until the peer hangs up. Closing with unread bytes would reset the connection, and lose the last answer.
    pub(super) async fn discard_the_rest(&mut self) {
        _ = tokio::io::copy_buf(&mut self.0, &mut tokio::io::sink()).await;
    }
}

impl FrameWriter {
    pub(super) async fn write(&mut self, frame: &Rope, is_short: IsShort<'_>) -> Result<()> {
        let transit = Transit { started: Instant::now(), is_short, peer: self.1 };
        let len = (frame.len() as u32).to_be_bytes();
        let mut pieces = vec![IoSlice::new(&len)];
        pieces.extend(frame.pieces().iter().map(|piece| IoSlice::new(piece)));
        let mut rest = &mut pieces[..];
        while !rest.is_empty() {
            match transit.step(self.0.write_vectored(rest)).await? {
                0 => return Err(transit.broken(io::ErrorKind::WriteZero.into())),
                written => IoSlice::advance_slices(&mut rest, written),
            }
        }
        transit.step(self.0.flush()).await
    }

    pub(super) async fn shutdown(&mut self) {
        _ = self.0.shutdown().await;
    }
}

impl Transit<'_> {
    async fn step<T>(&self, io: impl Future<Output = io::Result<T>>) -> Result<T> {
        let mut io = pin!(io);
        loop {
            let outcome = timeout(STALL_IF_SHORT, &mut io).await.ok();
            let elapsed = self.started.elapsed();
            if elapsed > LIMIT || ((outcome.is_none() || elapsed > LIMIT_IF_SHORT) && (self.is_short)()) {
                let why = format!("the {} is too slow: one frame has held memory for {elapsed:.0?}", self.peer.name());
                return Err(Error::new(ErrorKind::Unavailable, why));
            }
            if let Some(outcome) = outcome {
                return outcome.map_err(|error| self.broken(error));
            }
        }
    }

    fn broken(&self, cause: io::Error) -> Error {
        Error::io(format!("the connection to the {} has failed", self.peer.name()), cause)
    }
}

impl Peer {
    fn name(self) -> &'static str {
        match self {
            Self::Client => "client",
            Self::Broker => "broker",
        }
    }
}
