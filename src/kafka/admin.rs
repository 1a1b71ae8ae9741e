//! Admin requests.
//!
//! rdkafka's own calls drop the broker's refusals, and its `alter_configs` deletes every override it is not given.

use std::collections::HashMap;
use std::ffi::{CString, c_char};
use std::{fmt, ptr, slice};

use rdkafka::ClientContext;
use rdkafka::admin::ConfigSource;
use rdkafka::bindings::{self as sys, rd_kafka_ConfigSource_t as RawSource, rd_kafka_admin_op_t as Operation};
use rdkafka::client::Client;
use rdkafka::error::RDKafkaErrorCode as Code;
use rdkafka::types::{RDKafka, RDKafkaAdminOptions, RDKafkaConfigResource, RDKafkaEvent, RDKafkaQueue, RDKafkaRespErr};

use super::cluster::{Cluster, Refusal, TIMEOUT};
use super::context::SharedContext;
use super::native::{Owned, text};
use crate::Result;

/// What has settings.
#[derive(Clone)]
pub(crate) enum Resource {
    Topic(String),
    Broker(i32),
}

/// Each setting's value, and where that comes from. Those without a value, such as secrets, are left out.
pub(crate) type Settings = HashMap<String, (String, ConfigSource)>;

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
    pub(crate) async fn settings(&self, resource: Resource) -> Result<Settings> {
        self.request(format!("cannot read the settings of {resource}"), move |client| describe(client, &resource)).await
    }

    /// Leaves the topic's other overrides as they are.
    pub(crate) async fn set(&self, change: Override) -> Result<()> {
        let failed = format!("cannot change the settings of topic {}", change.topic);
        self.request(failed, move |client| alter(client, &change)).await
    }

    /// A count of -1 is the broker's default.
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

fn describe(client: &Client<SharedContext>, resource: &Resource) -> Result<Settings, Refusal> {
    let resource = native_resource(resource)?;
    let event =
        call(client, Operation::RD_KAFKA_ADMIN_OP_DESCRIBECONFIGS, false, sys::rd_kafka_DescribeConfigs, &resource)?;
    // SAFETY: the event answers this kind of request. It owns all that is read here, and outlives the block.
    unsafe {
        let result = sys::rd_kafka_event_DescribeConfigs_result(event.ptr());
        let resource = only(list(sys::rd_kafka_DescribeConfigs_result_resources, result))?;
        check(sys::rd_kafka_ConfigResource_error(resource), sys::rd_kafka_ConfigResource_error_string(resource))?;
        let entries = list(sys::rd_kafka_ConfigResource_configs, resource).into_iter().filter_map(|entry| {
            let name = text(sys::rd_kafka_ConfigEntry_name(entry))?;
            let value = text(sys::rd_kafka_ConfigEntry_value(entry))?;
            Some((name, (value, source(sys::rd_kafka_ConfigEntry_source(entry)))))
        });
        Ok(entries.collect())
    }
}

fn alter(client: &Client<SharedContext>, change: &Override) -> Result<(), Refusal> {
    let resource = native_resource(&Resource::Topic(change.topic.clone()))?;
    let (name, value) = (c_string(change.name)?, c_string(&change.value)?);
    let set = sys::rd_kafka_AlterConfigOpType_t::RD_KAFKA_ALTER_CONFIG_OP_TYPE_SET;
    // SAFETY: the resource is alive and copies both strings. The result is null, or an error that is ours to destroy.
    let error = unsafe {
        let error =
            sys::rd_kafka_ConfigResource_add_incremental_config(resource.ptr(), name.as_ptr(), set, value.as_ptr());
        Owned::new(error, sys::rd_kafka_error_destroy)
    };
    if error.is_some() {
        return Err(Code::InvalidArgument.into());
    }
    let operation = Operation::RD_KAFKA_ADMIN_OP_INCREMENTALALTERCONFIGS;
    let event = call(client, operation, change.validate_only, sys::rd_kafka_IncrementalAlterConfigs, &resource)?;
    // SAFETY: the event answers this kind of request. It owns all that is read here, and outlives the block.
    unsafe {
        let result = sys::rd_kafka_event_IncrementalAlterConfigs_result(event.ptr());
        let resource = only(list(sys::rd_kafka_IncrementalAlterConfigs_result_resources, result))?;
        check(sys::rd_kafka_ConfigResource_error(resource), sys::rd_kafka_ConfigResource_error_string(resource))
    }
}

fn create(client: &Client<SharedContext>, change: &Override, partitions: i32, replicas: i32) -> Result<(), Refusal> {
    let (topic, name, value) = (c_string(&change.topic)?, c_string(change.name)?, c_string(&change.value)?);
    let mut reason = [0; 256];
    // SAFETY: the strings are copied. `reason` has the stated length and stays terminated. The new topic is ours.
    let topic = unsafe {
        let topic = sys::rd_kafka_NewTopic_new(topic.as_ptr(), partitions, replicas, reason.as_mut_ptr(), reason.len());
        let topic = Owned::new(topic, sys::rd_kafka_NewTopic_destroy).ok_or_else(|| Refusal {
            code: Code::InvalidArgument,
            reason: text(reason.as_ptr()).unwrap_or_default(),
        })?;
        check(sys::rd_kafka_NewTopic_set_config(topic.ptr(), name.as_ptr(), value.as_ptr()), ptr::null())?;
        topic
    };
    let operation = Operation::RD_KAFKA_ADMIN_OP_CREATETOPICS;
    let event = call(client, operation, change.validate_only, sys::rd_kafka_CreateTopics, &topic)?;
    // SAFETY: the event answers this kind of request. It owns all that is read here, and outlives the block.
    unsafe {
        let result = sys::rd_kafka_event_CreateTopics_result(event.ptr());
        let topic = only(list(sys::rd_kafka_CreateTopics_result_topics, result))?;
        check(sys::rd_kafka_topic_result_error(topic), sys::rd_kafka_topic_result_error_string(topic))
    }
}

/// One of librdkafka's functions that start an admin request about a list of `T`.
type Start<T> = unsafe extern "C" fn(*mut RDKafka, *mut *mut T, usize, *const RDKafkaAdminOptions, *mut RDKafkaQueue);

/// Makes a request about one subject and waits for the answer.
fn call<T>(
    client: &Client<SharedContext>,
    operation: Operation,
    validate_only: bool,
    start: Start<T>,
    subject: &Owned<T>,
) -> Result<Owned<RDKafkaEvent>, Refusal> {
    // SAFETY: the subject is alive, and `start` copies it.
    let start = |client, options: *mut _, queue| unsafe { start(client, &mut subject.ptr(), 1, options, queue) };
    call_with(client, operation, validate_only, start)
}

/// `start` gets a client, options and a queue that stay alive until the answer has come.
pub(super) fn call_with(
    client: &Client<impl ClientContext>,
    operation: Operation,
    validate_only: bool,
    start: impl FnOnce(*mut RDKafka, *mut RDKafkaAdminOptions, *mut RDKafkaQueue),
) -> Result<Owned<RDKafkaEvent>, Refusal> {
    let (client, timeout) = (client.native_ptr(), TIMEOUT.as_millis() as i32);
    // SAFETY: the client outlives the block, and what is made here is ours to destroy.
    // A buffer of length 0 is not written to.
    unsafe {
        let queue = Owned::new(sys::rd_kafka_queue_new(client), sys::rd_kafka_queue_destroy).ok_or(Code::Fail)?;
        let options = sys::rd_kafka_AdminOptions_new(client, operation);
        let options = Owned::new(options, sys::rd_kafka_AdminOptions_destroy).ok_or(Code::InvalidArgument)?;
        check(sys::rd_kafka_AdminOptions_set_request_timeout(options.ptr(), timeout, ptr::null_mut(), 0), ptr::null())?;
        if validate_only {
            check(sys::rd_kafka_AdminOptions_set_validate_only(options.ptr(), 1, ptr::null_mut(), 0), ptr::null())?;
        }
        start(client, options.ptr(), queue.ptr());
        // The request's own timeout ends this wait.
        let event =
            Owned::new(sys::rd_kafka_queue_poll(queue.ptr(), -1), sys::rd_kafka_event_destroy).ok_or(Code::Fail)?;
        check(sys::rd_kafka_event_error(event.ptr()), sys::rd_kafka_event_error_string(event.ptr()))?;
        Ok(event)
    }
}

fn native_resource(resource: &Resource) -> Result<Owned<RDKafkaConfigResource>, Code> {
    let (kind, name) = match resource {
        Resource::Topic(name) => (sys::rd_kafka_ResourceType_t::RD_KAFKA_RESOURCE_TOPIC, c_string(name)?),
        Resource::Broker(id) => (sys::rd_kafka_ResourceType_t::RD_KAFKA_RESOURCE_BROKER, c_string(&id.to_string())?),
    };
    // SAFETY: the name is copied, and the new resource is ours to destroy.
    unsafe { Owned::new(sys::rd_kafka_ConfigResource_new(kind, name.as_ptr()), sys::rd_kafka_ConfigResource_destroy) }
        .ok_or(Code::InvalidArgument)
}

fn source(raw: RawSource) -> ConfigSource {
    match raw {
        RawSource::RD_KAFKA_CONFIG_SOURCE_DYNAMIC_TOPIC_CONFIG => ConfigSource::DynamicTopic,
        RawSource::RD_KAFKA_CONFIG_SOURCE_DYNAMIC_BROKER_CONFIG => ConfigSource::DynamicBroker,
        RawSource::RD_KAFKA_CONFIG_SOURCE_DYNAMIC_DEFAULT_BROKER_CONFIG => ConfigSource::DynamicDefaultBroker,
        RawSource::RD_KAFKA_CONFIG_SOURCE_STATIC_BROKER_CONFIG => ConfigSource::StaticBroker,
        RawSource::RD_KAFKA_CONFIG_SOURCE_DEFAULT_CONFIG => ConfigSource::Default,
        _ => ConfigSource::Unknown,
    }
}

pub(super) fn c_string(text: &str) -> Result<CString, Code> {
    CString::new(text).map_err(|_| Code::InvalidArgument)
}

/// A request about one subject has one result.
fn only<T>(results: Vec<T>) -> Result<T, Code> {
    results.into_iter().next().ok_or(Code::BadMessage)
}

/// # Safety
///
/// `owner` is alive, and `items` returns an array of it and writes that array's length.
pub(super) unsafe fn list<O, T>(
    items: unsafe extern "C" fn(*const O, *mut usize) -> *mut *const T,
    owner: *const O,
) -> Vec<*const T> {
    let mut count = 0;
    // SAFETY: the caller's promise. An empty array may be null.
    unsafe {
        let first = items(owner, &mut count);
        if count == 0 { Vec::new() } else { slice::from_raw_parts(first, count).to_vec() }
    }
}

/// # Safety
///
/// `reason` is null or a C string.
pub(super) unsafe fn check(code: RDKafkaRespErr, reason: *const c_char) -> Result<(), Refusal> {
    match Code::from(code) {
        Code::NoError => Ok(()),
        // SAFETY: the caller's promise.
        code => Err(unsafe { text(reason) }.map_or(code.into(), |reason| Refusal { code, reason })),
    }
}
