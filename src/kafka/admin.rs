//! Admin requests.
//!
//! rdkafka's own calls discard the broker's errors, and its `alter_configs` deletes every override that it is not
//! given.

use std::collections::HashMap;
use std::ffi::{CString, c_char, c_int, c_uint};
use std::{fmt, ptr, slice};

use rdkafka::ClientContext;
use rdkafka::admin::ConfigSource;
use rdkafka::bindings::{self as sys, rd_kafka_ConfigSource_t as RawSource, rd_kafka_admin_op_t as Operation};
use rdkafka::client::Client;
use rdkafka::error::RDKafkaErrorCode as Code;
use rdkafka::types::{RDKafka, RDKafkaAdminOptions, RDKafkaConfigResource, RDKafkaEvent, RDKafkaQueue, RDKafkaRespErr};

use super::cluster::{Cluster, RequestError, TIMEOUT};
use super::context::SharedContext;
use super::native::{Owned, raw, text};
use crate::Result;

/// A topic or broker whose settings are read or changed.
#[derive(Clone)]
pub(crate) enum Resource {
    Topic(String),
    Broker(i32),
}

/// Each setting's value and source, by name. Settings without a value, such as secrets, are omitted.
pub(crate) type ResourceConfig = HashMap<String, (String, ConfigSource)>;

/// A change to one setting of one topic.
#[derive(Clone)]
pub(crate) struct Override {
    pub(crate) topic: String,
    pub(crate) name: &'static str,
    pub(crate) value: String,
    /// The broker says whether it would make the change, and does not make it.
    pub(crate) validate_only: bool,
}

impl Cluster {
    pub(crate) async fn settings(&self, resource: Resource) -> Result<ResourceConfig> {
        self.request(format!("cannot read the settings of {resource}"), move |client| describe(client, &resource)).await
    }

    /// Changes one setting, and leaves the topic's other overrides as they are.
    pub(crate) async fn set(&self, change: Override) -> Result<()> {
        let failed = format!("cannot change the settings of topic {}", change.topic);
        self.request(failed, move |client| alter(client, &change)).await
    }

    /// Creates a topic with one override. A count of -1 means the broker's default.
    pub(crate) async fn create_topic(&self, change: Override, partitions: i32, replicas: i32) -> Result<()> {
        let failed = format!("cannot create topic {}", change.topic);
        self.request(failed, move |client| create(client, &change, partitions, replicas)).await
    }
}

impl fmt::Display for Resource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Topic(name) => write!(f, "topic {name}"),
            Self::Broker(id) => write!(f, "broker {id}"),
        }
    }
}

fn describe(client: &Client<SharedContext>, resource: &Resource) -> Result<ResourceConfig, RequestError> {
    let resource = native_resource(resource)?;
    // SAFETY: the operation and the start function both match the result that is read from the event. The event owns
    // everything that is read here, and is destroyed only afterwards. `list` gives no null pointers.
    unsafe {
        let event = call(
            client,
            Operation::RD_KAFKA_ADMIN_OP_DESCRIBECONFIGS,
            false,
            sys::rd_kafka_DescribeConfigs,
            &resource,
        )?;
        let result = sys::rd_kafka_event_DescribeConfigs_result(event.ptr());
        let resource = only(list(sys::rd_kafka_DescribeConfigs_result_resources, result))?;
        check(raw::rd_kafka_ConfigResource_error(resource), sys::rd_kafka_ConfigResource_error_string(resource))?;
        let entries = list(sys::rd_kafka_ConfigResource_configs, resource).into_iter().filter_map(|entry| {
            let name = text(sys::rd_kafka_ConfigEntry_name(entry))?;
            let value = text(sys::rd_kafka_ConfigEntry_value(entry))?;
            Some((name, (value, source(raw::rd_kafka_ConfigEntry_source(entry)))))
        });
        Ok(entries.collect())
    }
}

fn alter(client: &Client<SharedContext>, change: &Override) -> Result<(), RequestError> {
    let resource = native_resource(&Resource::Topic(change.topic.clone()))?;
    let name = c_string(change.name)?;
    let value = c_string(&change.value)?;
    let set = sys::rd_kafka_AlterConfigOpType_t::RD_KAFKA_ALTER_CONFIG_OP_TYPE_SET;
    // SAFETY: the resource is alive, and it copies both C strings. The result is null, or an error that the caller must
    // destroy.
    let error = unsafe {
        let error =
            sys::rd_kafka_ConfigResource_add_incremental_config(resource.ptr(), name.as_ptr(), set, value.as_ptr());
        Owned::new(error, sys::rd_kafka_error_destroy)
    };
    if error.is_some() {
        return Err(Code::InvalidArgument.into());
    }
    let operation = Operation::RD_KAFKA_ADMIN_OP_INCREMENTALALTERCONFIGS;
    // SAFETY: the operation and the start function both match the result that is read from the event. The event owns
    // everything that is read here, and is destroyed only afterwards. `list` gives no null pointers.
    unsafe {
        let event = call(client, operation, change.validate_only, sys::rd_kafka_IncrementalAlterConfigs, &resource)?;
        let result = sys::rd_kafka_event_IncrementalAlterConfigs_result(event.ptr());
        let resource = only(list(sys::rd_kafka_IncrementalAlterConfigs_result_resources, result))?;
        check(raw::rd_kafka_ConfigResource_error(resource), sys::rd_kafka_ConfigResource_error_string(resource))
    }
}

fn create(
    client: &Client<SharedContext>,
    change: &Override,
    partitions: i32,
    replicas: i32,
) -> Result<(), RequestError> {
    let topic = c_string(&change.topic)?;
    let name = c_string(change.name)?;
    let value = c_string(&change.value)?;
    let mut reason = [0; 256];
    // SAFETY: the three C strings are copied. librdkafka writes to `reason` with `snprintf`, so it stays within the
    // given length and NUL-terminated. The caller must destroy the new topic.
    let topic = unsafe {
        let topic = sys::rd_kafka_NewTopic_new(topic.as_ptr(), partitions, replicas, reason.as_mut_ptr(), reason.len());
        let topic = Owned::new(topic, sys::rd_kafka_NewTopic_destroy).ok_or_else(|| RequestError {
            code: Code::InvalidArgument,
            reason: text(reason.as_ptr()).unwrap_or_default(),
        })?;
        check(sys::rd_kafka_NewTopic_set_config(topic.ptr(), name.as_ptr(), value.as_ptr()) as c_int, ptr::null())?;
        topic
    };
    let operation = Operation::RD_KAFKA_ADMIN_OP_CREATETOPICS;
    // SAFETY: the operation and the start function both match the result that is read from the event. The event owns
    // everything that is read here, and is destroyed only afterwards. `list` gives no null pointers.
    unsafe {
        let event = call(client, operation, change.validate_only, sys::rd_kafka_CreateTopics, &topic)?;
        let result = sys::rd_kafka_event_CreateTopics_result(event.ptr());
        let topic = only(list(sys::rd_kafka_CreateTopics_result_topics, result))?;
        check(raw::rd_kafka_topic_result_error(topic), sys::rd_kafka_topic_result_error_string(topic))
    }
}

/// One of librdkafka's functions that start an admin request about a list of `T`.
type Start<T> = unsafe extern "C" fn(*mut RDKafka, *mut *mut T, usize, *const RDKafkaAdminOptions, *mut RDKafkaQueue);

/// Makes a request about one subject and waits for the answer.
///
/// # Safety
///
/// `start` must be librdkafka's function for `operation`.
unsafe fn call<T>(
    client: &Client<SharedContext>,
    operation: Operation,
    validate_only: bool,
    start: Start<T>,
    subject: &Owned<T>,
) -> Result<Owned<RDKafkaEvent>, RequestError> {
    // SAFETY: the caller promises that `start` is an admin function. It gets an array of one live subject, which it
    // copies before it returns, and `call_with` provides the other pointers.
    let start = |client, options: *mut _, queue| unsafe { start(client, &mut subject.ptr(), 1, options, queue) };
    call_with(client, operation, validate_only, start)
}

/// Makes a request and waits for the answer. `start` gets a client, options and a queue that stay alive until then.
pub(super) fn call_with(
    client: &Client<impl ClientContext>,
    operation: Operation,
    validate_only: bool,
    start: impl FnOnce(*mut RDKafka, *mut RDKafkaAdminOptions, *mut RDKafkaQueue),
) -> Result<Owned<RDKafkaEvent>, RequestError> {
    let client = client.native_ptr();
    let timeout = TIMEOUT.as_millis() as i32;
    // SAFETY: the client is borrowed for the whole block. The queue, the options and the event are new, and `Owned`
    // destroys each once. The event does not point into the queue. An error buffer of length 0 is not written to. The
    // event's error string is a C string that lives as long as the event.
    unsafe {
        let queue = Owned::new(sys::rd_kafka_queue_new(client), sys::rd_kafka_queue_destroy).ok_or(Code::Fail)?;
        let options = sys::rd_kafka_AdminOptions_new(client, operation);
        let options = Owned::new(options, sys::rd_kafka_AdminOptions_destroy).ok_or(Code::InvalidArgument)?;
        check(
            sys::rd_kafka_AdminOptions_set_request_timeout(options.ptr(), timeout, ptr::null_mut(), 0) as c_int,
            ptr::null(),
        )?;
        if validate_only {
            check(
                sys::rd_kafka_AdminOptions_set_validate_only(options.ptr(), 1, ptr::null_mut(), 0) as c_int,
                ptr::null(),
            )?;
        }
        start(client, options.ptr(), queue.ptr());
        // The request's own timeout ends this wait.
        let event =
            Owned::new(sys::rd_kafka_queue_poll(queue.ptr(), -1), sys::rd_kafka_event_destroy).ok_or(Code::Fail)?;
        check(raw::rd_kafka_event_error(event.ptr()), sys::rd_kafka_event_error_string(event.ptr()))?;
        Ok(event)
    }
}

fn native_resource(resource: &Resource) -> Result<Owned<RDKafkaConfigResource>, Code> {
    let (kind, name) = match resource {
        Resource::Topic(name) => (sys::rd_kafka_ResourceType_t::RD_KAFKA_RESOURCE_TOPIC, c_string(name)?),
        Resource::Broker(id) => (sys::rd_kafka_ResourceType_t::RD_KAFKA_RESOURCE_BROKER, c_string(&id.to_string())?),
    };
    // SAFETY: the name is a C string, which is copied. The result is null, or a resource that the caller must destroy.
    unsafe { Owned::new(sys::rd_kafka_ConfigResource_new(kind, name.as_ptr()), sys::rd_kafka_ConfigResource_destroy) }
        .ok_or(Code::InvalidArgument)
}

fn source(number: c_uint) -> ConfigSource {
    let known = [
        (RawSource::RD_KAFKA_CONFIG_SOURCE_DYNAMIC_TOPIC_CONFIG, ConfigSource::DynamicTopic),
        (RawSource::RD_KAFKA_CONFIG_SOURCE_DYNAMIC_BROKER_CONFIG, ConfigSource::DynamicBroker),
        (RawSource::RD_KAFKA_CONFIG_SOURCE_DYNAMIC_DEFAULT_BROKER_CONFIG, ConfigSource::DynamicDefaultBroker),
        (RawSource::RD_KAFKA_CONFIG_SOURCE_STATIC_BROKER_CONFIG, ConfigSource::StaticBroker),
        (RawSource::RD_KAFKA_CONFIG_SOURCE_DEFAULT_CONFIG, ConfigSource::Default),
    ];
    known.into_iter().find(|(raw, _)| *raw as c_uint == number).map_or(ConfigSource::Unknown, |(_, source)| source)
}

pub(super) fn c_string(text: &str) -> Result<CString, Code> {
    CString::new(text).map_err(|_| Code::InvalidArgument)
}

/// A request about one subject has one result.
fn only<T>(results: Vec<T>) -> Result<T, Code> {
    results.into_iter().next().ok_or(Code::BadMessage)
}

/// Copies an array of results, without the null entries that librdkafka leaves for those that the broker omitted.
///
/// # Safety
///
/// `owner` must be null or alive. `items` must return an array that `owner` owns, and write that array's length.
pub(super) unsafe fn list<O, T>(
    items: unsafe extern "C" fn(*const O, *mut usize) -> *mut *const T,
    owner: *const O,
) -> Vec<*const T> {
    if owner.is_null() {
        return Vec::new();
    }
    let mut count = 0;
    // SAFETY: `owner` is not null, so the caller's promise applies. An empty array may be null, and is not read.
    unsafe {
        let first = items(owner, &mut count);
        let all = if count == 0 { &[] } else { slice::from_raw_parts(first, count) };
        all.iter().copied().filter(|item| !item.is_null()).collect()
    }
}

/// Turns an error code into a `Result`.
///
/// # Safety
///
/// `reason` must be null or point to a C string.
pub(super) unsafe fn check(code: c_int, reason: *const c_char) -> Result<(), RequestError> {
    match RDKafkaRespErr::try_from(code).map_or(Code::Unknown, Code::from) {
        Code::NoError => Ok(()),
        // SAFETY: the caller promises that `reason` is null or a C string.
        code => Err(unsafe { text(reason) }.map_or(code.into(), |reason| RequestError { code, reason })),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_from_a_newer_broker_are_unknown() {
        // SAFETY: the reason may be null.
        let error = unsafe { check(30_000, ptr::null()) }.err().unwrap();
        assert_eq!(error.code, Code::Unknown);
        assert_eq!(source(6), ConfigSource::Unknown);
    }

    #[test]
    fn a_list_leaves_out_the_results_that_the_broker_did_not_send() {
        type Results = [*const u8; 2];
        unsafe extern "C" fn items(owner: *const Results, count: *mut usize) -> *mut *const u8 {
            // SAFETY: `list` passes a pointer to its own variable.
            unsafe { *count = 2 };
            owner.cast_mut().cast()
        }
        let results: Results = [ptr::null(), &7];
        // SAFETY: `items` returns the two elements of a live owner, and is not called for a null one.
        unsafe {
            assert_eq!(list(items, &results), [results[1]]);
            assert!(list(items, ptr::null()).is_empty());
        }
    }
}
