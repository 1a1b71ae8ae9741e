//! Tells which batches a `read_committed` consumer will drop, by the rule that clients follow.

use std::cmp::Reverse;
use std::collections::HashSet;

use super::Batch;
use crate::gateway::protocol::fetch::AbortedTransaction;

pub(crate) struct Aborted {
    /// The transactions that no batch has reached yet, the earliest last.
    ahead: Vec<AbortedTransaction>,
    /// The producers whose open transaction is going to be aborted.
    producers: HashSet<i64>,
}

impl Aborted {
    pub(crate) fn new(mut transactions: Vec<AbortedTransaction>) -> Self {
        transactions.sort_by_key(|transaction| Reverse(transaction.first_offset));
        Self { ahead: transactions, producers: HashSet::new() }
    }

    /// It must be given every batch of the partition, in order.
    pub(crate) fn includes(&mut self, batch: &Batch) -> bool {
        let last_offset = batch.offset_at(batch.last_offset_delta());
        while let Some(begun) = self.ahead.pop_if(|transaction| transaction.first_offset <= last_offset) {
            self.producers.insert(begun.producer_id);
        }
        match batch.transaction() {
            Some(producer) if batch.is_control() => self.producers.remove(&producer),
            Some(producer) => self.producers.contains(&producer),
            None => false,
        }
    }
}
