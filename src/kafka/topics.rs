//! Fetches the ids and partition counts of many topics in one request.

use std::collections::HashMap;
use std::ptr;

use rdkafka::ClientContext;
use rdkafka::bindings::{self as sys, rd_kafka_admin_op_t as Operation};
use rdkafka::client::Client;
use rdkafka::error::RDKafkaErrorCode as Code;

use super::admin::{c_string, call_with, check, list};
use super::cluster::{RequestError, TIMEOUT};
use super::native::{Owned, raw, text};

#[derive(Debug, Clone, Copy)]
pub(crate) struct Description {
    /// The topic's id, which changes if the topic is recreated. Brokers before Kafka 2.8 report zero.
    pub(crate) id: u128,
    pub(crate) partitions: usize,
}

/// Describes the topics, in the order given. No name may repeat. This call blocks.
pub(crate) fn describe(
    client: &Client<impl ClientContext>,
    topics: &[String],
) -> Result<Vec<Result<Description, RequestError>>, RequestError> {
    let Some(first) = topics.first() else { return Ok(Vec::new()) };
    let ask = || {
        // Any broker can answer, so choose one. librdkafka would ask the controller, and its mock cluster has none.
        let metadata = client.fetch_metadata(Some(first), TIMEOUT);
        let metadata = metadata.map_err(|error| error.rdkafka_error_code().unwrap_or(Code::Fail))?;
        let answered = Some(metadata.orig_broker_id()).filter(|id| *id >= 0);
        let broker = answered.or(metadata.brokers().first().map(|broker| broker.id()));
        describe_at(client, topics, broker.ok_or(Code::BrokerNotAvailable)?)
    };
    // If that broker has just crashed, another answers the second time.
    let mut answers = ask().or_else(|_| ask())?;
    Ok(topics.iter().map(|topic| answers.remove(topic).unwrap_or(Err(Code::BadMessage.into()))).collect())
}

fn describe_at(
    client: &Client<impl ClientContext>,
    topics: &[String],
    broker: i32,
) -> Result<HashMap<String, Result<Description, RequestError>>, RequestError> {
    let names = topics.iter().map(|topic| c_string(topic)).collect::<Result<Vec<_>, _>>()?;
    let mut pointers: Vec<_> = names.iter().map(|name| name.as_ptr()).collect();
    // SAFETY: `pointers` holds live C strings, which the new collection copies. The request copies the collection in
    // turn. The event is the result of this DescribeTopics request. It owns everything that is read here, and is
    // destroyed only afterwards. `list` gives no null pointers.
    unsafe {
        let topics = sys::rd_kafka_TopicCollection_of_topic_names(pointers.as_mut_ptr(), pointers.len());
        let topics = Owned::new(topics, sys::rd_kafka_TopicCollection_destroy).ok_or(Code::InvalidArgument)?;
        let start = |client, options, queue| {
            sys::rd_kafka_AdminOptions_set_broker(options, broker, ptr::null_mut(), 0);
            sys::rd_kafka_DescribeTopics(client, topics.ptr(), options, queue);
        };
        let event = call_with(client, Operation::RD_KAFKA_ADMIN_OP_DESCRIBETOPICS, false, start)?;
        let result = sys::rd_kafka_event_DescribeTopics_result(event.ptr());
        let answers = list(sys::rd_kafka_DescribeTopics_result_topics, result).into_iter();
        Ok(answers.filter_map(|topic| Some((text(sys::rd_kafka_TopicDescription_name(topic))?, read(topic)))).collect())
    }
}

/// # Safety
///
/// `topic` must point to a live description.
unsafe fn read(topic: *const sys::rd_kafka_TopicDescription_t) -> Result<Description, RequestError> {
    // SAFETY: the caller promises that the description is alive. It owns its error, which may be null, its partitions,
    // and its id, which is never null.
    unsafe {
        let error = sys::rd_kafka_TopicDescription_error(topic);
        if !error.is_null() {
            check(raw::rd_kafka_error_code(error), sys::rd_kafka_error_string(error))?;
        }
        let id = sys::rd_kafka_TopicDescription_topic_id(topic);
        let high = sys::rd_kafka_Uuid_most_significant_bits(id).cast_unsigned();
        let low = sys::rd_kafka_Uuid_least_significant_bits(id).cast_unsigned();
        let partitions = list(sys::rd_kafka_TopicDescription_partitions, topic).len();
        Ok(Description { id: u128::from(high) << 64 | u128::from(low), partitions })
    }
}
