//! Offsets with their leader epochs, which rdkafka's safe API leaves out.
//!
//! Without its epoch, a committed offset cannot be checked for a truncation of the log.

use std::ffi::CString;
use std::sync::Arc;

use rdkafka::bindings as sys;
use rdkafka::client::{Client, ClientContext};
use rdkafka::consumer::{Consumer, ConsumerContext, StreamConsumer};
use rdkafka::error::{KafkaResult, RDKafkaErrorCode as Code};
use rdkafka::message::BorrowedMessage;
use rdkafka::{Offset, TopicPartitionList};

pub(crate) const NO_LEADER_EPOCH: i32 = -1;

/// The next offset to read, and the leader epoch of the record before it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct OffsetAndEpoch {
    pub(crate) offset: i64,
    pub(crate) leader_epoch: i32,
}

/// Stores one partition's offsets.
///
/// The list caches librdkafka's handle to the partition. rdkafka's `store_offset` searches all topics for it on every
/// call, under a lock.
pub(crate) struct OffsetStore<C: ConsumerContext + 'static> {
    /// Declared first, so that the cached handle is released before its client is destroyed.
    list: TopicPartitionList,
    consumer: Arc<StreamConsumer<C>>,
}

impl<C: ConsumerContext + 'static> OffsetStore<C> {
    pub(crate) fn new(consumer: Arc<StreamConsumer<C>>, topic: &str, partition: i32) -> Self {
        let mut list = TopicPartitionList::with_capacity(1);
        list.add_partition(topic, partition);
        Self { list, consumer }
    }

    pub(crate) fn store(&mut self, position: OffsetAndEpoch) -> Code {
        // SAFETY: the list is borrowed mutably and has exactly one element. The partition handle that librdkafka caches
        // in it belongs to `self.consumer`, which outlives the list.
        unsafe {
            let element = (*self.list.ptr()).elems;
            (*element).offset = position.offset;
            sys::rd_kafka_topic_partition_set_leader_epoch(element, position.leader_epoch);
            sys::rd_kafka_offsets_store(self.consumer.client().native_ptr(), self.list.ptr()).into()
        }
    }
}

pub(crate) fn add_position(
    list: &mut TopicPartitionList,
    topic: &str,
    partition: i32,
    at: OffsetAndEpoch,
) -> KafkaResult<()> {
    list.add_partition(topic, partition).set_offset(Offset::Offset(at.offset))?;
    // SAFETY: the list is borrowed mutably, and an element has just been appended, so `count() - 1` is in bounds.
    unsafe {
        sys::rd_kafka_topic_partition_set_leader_epoch((*list.ptr()).elems.add(list.count() - 1), at.leader_epoch)
    };
    Ok(())
}

/// Returns the leader epoch of each element, in order.
pub(crate) fn leader_epochs(list: &TopicPartitionList) -> impl Iterator<Item = i32> {
    // SAFETY: the iterator borrows the list, each index is in bounds, and the call only reads the element.
    (0..list.count())
        .map(|index| unsafe { sys::rd_kafka_topic_partition_get_leader_epoch((*list.ptr()).elems.add(index)) })
}

pub(crate) fn leader_epoch(message: &BorrowedMessage<'_>) -> i32 {
    // SAFETY: the borrow keeps the message alive, and the call only reads it.
    unsafe { sys::rd_kafka_message_leader_epoch(message.ptr()) }
}

/// Returns the partition's high watermark as of the last fetch, without asking a broker.
pub(crate) fn cached_high_watermark(client: &Client<impl ClientContext>, topic: &str, partition: i32) -> Option<i64> {
    let topic = CString::new(topic).ok()?;
    let mut low = -1;
    let mut high = -1;
    // SAFETY: the client, the C string and the two integers all outlive the call, which keeps no pointer to them.
    unsafe { sys::rd_kafka_get_watermark_offsets(client.native_ptr(), topic.as_ptr(), partition, &mut low, &mut high) };
    (high >= 0).then_some(high)
}
