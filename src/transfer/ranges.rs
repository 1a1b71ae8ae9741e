//! Reads several ranges of an object at once, and yields them in order.
//!
//! A range needs its buffer only once the store has responded. So a few more ranges are requested early, and their
//! responses wait in their sockets until a buffer is free. That hides the store's delay.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use tokio_util::task::AbortOnDropHandle;

use super::budget::{Budget, Permit};
use super::chunk::{Chunk, Pool};
use super::object::{EarlyRequest, Object};
use crate::{Result, task};

pub(super) struct Ranges {
    object: Arc<Object>,
    size: u64,
    budget: Budget,
    pool: Pool,
    in_flight: VecDeque<(AbortOnDropHandle<Result<Chunk>>, Permit)>,
    /// The index of the first range that has no buffer yet.
    next: u64,
    /// The requests for the ranges from `next` on.
    early: VecDeque<EarlyRequest>,
}

impl Ranges {
    pub(super) fn new(object: Object, size: u64, budget: Budget) -> Self {
        let (object, pool) = (Arc::new(object), Pool::default());
        Self { object, size, budget, pool, in_flight: VecDeque::new(), next: 0, early: VecDeque::new() }
    }

    pub(super) async fn next(&mut self) -> Result<Option<Chunk>> {
        self.read_ahead();
        self.request_early();
        let Some((range, _permit)) = self.in_flight.pop_front() else { return Ok(None) };
        let buffer = range.await.map_err(task::interrupted)??;
        Ok((!buffer.is_empty()).then_some(buffer))
    }

    fn read_ahead(&mut self) {
        while self.in_flight.len() < self.object.options.parts_in_flight
            && let Some(range) = self.range(self.next)
        {
            let len = (range.end - range.start) as usize;
            let permit = if self.in_flight.is_empty() { Some(Permit::default()) } else { self.budget.try_take(len) };
            let Some(permit) = permit else { break };

            let (object, size) = (self.object.clone(), self.size);
            let (request, buffer) = (self.early.pop_front(), self.pool.take(len));
            // The read is spawned because its timeout runs whether or not the reader is polled.
            let read = task::spawn(async move { object.read_range(size, range, request, buffer).await });
            self.in_flight.push_back((read, permit));
            self.next += 1;
        }
    }

    /// The limit follows the buffers in use, so that the budget also bounds the connections of many readers.
    fn request_early(&mut self) {
        while self.object.streams_bodies
            && self.early.len() < self.in_flight.len() / 2
            && let Some(range) = self.range(self.next + self.early.len() as u64)
        {
            let (object, size) = (self.object.clone(), self.size);
            self.early.push_back(task::spawn(async move { object.request_range(size, range).await }));
        }
    }

    /// An empty object also has one range, to check that it exists.
    fn range(&self, index: u64) -> Option<Range<u64>> {
        let len = self.object.options.part_size as u64;
        let start = index.checked_mul(len).filter(|start| *start < self.size || index == 0)?;
        Some(start..start.saturating_add(len).min(self.size))
    }
}
