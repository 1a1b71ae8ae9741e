//! Which budget each frame and each decompressed batch is charged to.
//!
//! Work takes its budgets in the order of the fields below, and never waits for one of which it holds a part. So
//! nothing deadlocks. What waits for the store has budgets of its own, so that other records flow during an outage.

use bytes::Bytes;

use super::records::{Batch, Codec};
use crate::claim::budget::{self, Budget, Permit};
use crate::{Error, ErrorKind, Result, task};

/// Kafka's default `socket.request.max.bytes`. Whatever a broker takes can pass through.
const KAFKA_MAX_FRAME: usize = 100 << 20;
/// For the keys, the headers and the other records beside the largest value.
const BESIDE_A_VALUE: usize = 4 << 20;
/// Clients with default settings stay under this, in a request or a decompressed batch.
const ORDINARY: usize = (1 << 20) + (64 << 10);
/// Less than this is decompressed sooner than it is handed to another thread.
const QUICK_TO_DECOMPRESS: usize = 32 << 10;

pub(super) struct Memory {
    /// The longest frame, and the most that a batch may decompress to.
    pub(super) max_frame: usize,
    ordinary_requests: Budget,
    large_requests: Budget,
    /// For what is known about the partitions of a request, which can be far more than its frame.
    pub(super) bookkeeping: Budget,
    /// For a look into a produced batch.
    pub(super) searching: Budget,
    /// For a produced batch while its values are uploaded.
    pub(super) uploading: Budget,
    pub(super) responses: Budget,
    /// For a fetched batch, until its client has the records.
    pub(super) resolving: Budget,
}

/// What one direction of a connection may hold without a budget. Heartbeats and commits so never wait for payloads.
pub(super) struct Allowance(Budget);

impl Memory {
    pub(super) fn new(max_value: usize) -> Self {
        Self {
            max_frame: max_value.saturating_add(BESIDE_A_VALUE).max(KAFKA_MAX_FRAME),
            ordinary_requests: Budget::new(budget::GATEWAY_PASSING),
            large_requests: Budget::new(budget::GATEWAY_WAITING),
            bookkeeping: Budget::new(budget::GATEWAY_PASSING),
            searching: Budget::new(budget::GATEWAY_PASSING),
            uploading: Budget::new(budget::GATEWAY_WAITING),
            responses: Budget::new(budget::GATEWAY_PASSING),
            resolving: Budget::new(budget::GATEWAY_PASSING),
        }
    }

    /// A request that is behind an upload waits for the store too, however small it is.
    pub(super) fn for_request(&self, len: usize, is_behind_upload: bool) -> &Budget {
        if len <= ORDINARY && !is_behind_upload { &self.ordinary_requests } else { &self.large_requests }
    }

    /// Returns a batch's records. If they had to be decompressed, they hold their memory until they are dropped.
    pub(super) async fn unpack(&self, batch: &Batch, budget: &Budget) -> Result<Bytes> {
        let unpacked = self.unpack_with(batch, |bytes| async move { Some(budget.take(bytes).await) }).await?;
        Ok(unpacked.expect("it has waited for its memory"))
    }

    /// Like [`unpack`](Self::unpack), but returns `None` instead of waiting for memory.
    pub(super) async fn try_unpack(&self, batch: &Batch, budget: &Budget) -> Result<Option<Bytes>> {
        self.unpack_with(batch, |bytes| async move { budget.take_now(bytes) }).await
    }

    /// No codec reliably states its result's size. So it guesses, and starts again with more if that was too little.
    async fn unpack_with<F: Future<Output = Option<Permit>>>(
        &self,
        batch: &Batch,
        reserve: impl Fn(usize) -> F,
    ) -> Result<Option<Bytes>> {
        let (codec, packed) = (batch.codec()?, batch.body());
        if codec == Codec::None {
            return Ok(Some(packed));
        }
        let mut guess = packed.len().saturating_mul(4).clamp(ORDINARY, self.max_frame);
        loop {
            let Some(mut memory) = reserve(guess).await else { return Ok(None) };
            let is_quick = guess == ORDINARY && packed.len() < QUICK_TO_DECOMPRESS;
            let packed = packed.clone();
            let decompress = move || -> Result<_> {
                let Some(mut plain) = codec.decompress(&packed, guess)? else { return Ok(None) };
                // If every buffer shrank, the allocator would map each new one afresh.
                if plain.len() < guess / 2 {
                    plain.shrink_to_fit();
                    memory.shrink_to(plain.len());
                }
                Ok(Some(memory.attach(plain)))
            };
            match if is_quick { decompress() } else { task::blocking(decompress).await? }? {
                Some(plain) => return Ok(Some(plain)),
                None if guess < self.max_frame => guess = guess.saturating_mul(5).min(self.max_frame),
                None => {
                    let why = format!("the batch decompresses to more than {} bytes", self.max_frame);
                    return Err(Error::new(ErrorKind::TooLarge, why));
                }
            }
        }
    }
}

impl Allowance {
    pub(super) fn new() -> Self {
        Self(Budget::new(budget::GATEWAY_CONNECTION))
    }

    pub(super) fn try_take(&self, len: usize) -> Option<Permit> {
        self.0.try_take(len.max(1))
    }
}
