//! Offsets with their leader epochs, which rdkafka's safe API leaves out.
//!
//! Without its epoch, a committed offset cannot be checked for a truncation of the log.

use std::ffi::CString;

use rdkafka::bindings as sys;
use rdkafka::client::{Client, ClientContext};
use rdkafka::error::{KafkaResult, RDKafkaErrorCode as Code};
use rdkafka::message::BorrowedMessage;
use rdkafka::{Offset, TopicPartitionList};

pub(crate) const NO_LEADER_EPOCH: i32 = -1;

/// Where to read on from, and the leader epoch of the record before that.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Position {
    pub(crate) offset: i64,
    pub(crate) leader_epoch: i32,
}

/// Stores one partition's offsets. It must be dropped before the client that it is used with.
///
/// The list remembers its partition. rdkafka's `store_offset` searches all topics for it each time, under a lock.
pub(crate) struct OffsetStore(TopicPartitionList);

impl OffsetStore {
    pub(crate) fn new(topic: &str, partition: i32) -> Self {
        let mut list = TopicPartitionList::with_capacity(1);
        list.add_partition(topic, partition);
        Self(list)
    }

    pub(crate) fn store(&mut self, client: &Client<impl ClientContext>, position: Position) -> Code {
        // SAFETY: the client is live. The list is borrowed mutably, and has one element.
        unsafe {
            let element = (*self.0.ptr()).elems;
            (*element).offset = position.offset;
            sys::rd_kafka_topic_partition_set_leader_epoch(element, position.leader_epoch);
            sys::rd_kafka_offsets_store(client.native_ptr(), self.0.ptr()).into()
        }
    }
}

pub(crate) fn add_position(
    list: &mut TopicPartitionList,
    topic: &str,
    partition: i32,
    at: Position,
) -> KafkaResult<()> {
    list.add_partition(topic, partition).set_offset(Offset::Offset(at.offset))?;
    // SAFETY: the list is borrowed mutably, and its last element has just been added.
    unsafe {
        sys::rd_kafka_topic_partition_set_leader_epoch((*list.ptr()).elems.add(list.count() - 1), at.leader_epoch)
    };
    Ok(())
}

pub(crate) fn leader_epoch(message: &BorrowedMessage<'_>) -> i32 {
    // SAFETY: the message is live.
    unsafe { sys::rd_kafka_message_leader_epoch(message.ptr()) }
}

/// The partition's end as of the last fetch, without asking a broker.
pub(crate) fn cached_high_watermark(client: &Client<impl ClientContext>, topic: &str, partition: i32) -> Option<i64> {
    let (topic, mut low, mut high) = (CString::new(topic).ok()?, -1, -1);
    // SAFETY: the client and the name are live, and the two numbers are only written.
    unsafe { sys::rd_kafka_get_watermark_offsets(client.native_ptr(), topic.as_ptr(), partition, &mut low, &mut high) };
    (high >= 0).then_some(high)
}
