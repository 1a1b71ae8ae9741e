//! librdkafka's objects and strings.

use std::ffi::{CStr, c_char};
use std::ptr::NonNull;

/// librdkafka's functions that return a number from a broker's response, declared here with integer results.
///
/// rdkafka-sys declares the results as Rust enums. A newer broker can send a number that those enums lack, and such an
/// enum value would be undefined behaviour.
pub(super) mod raw {
    use std::ffi::{c_int, c_uint};

    use rdkafka::bindings as sys;

    unsafe extern "C" {
        pub(crate) fn rd_kafka_ConfigEntry_source(entry: *const sys::rd_kafka_ConfigEntry_t) -> c_uint;
        pub(crate) fn rd_kafka_ConfigResource_error(resource: *const sys::rd_kafka_ConfigResource_t) -> c_int;
        pub(crate) fn rd_kafka_error_code(error: *const sys::rd_kafka_error_t) -> c_int;
        pub(crate) fn rd_kafka_event_error(event: *mut sys::rd_kafka_event_t) -> c_int;
        pub(crate) fn rd_kafka_topic_result_error(result: *const sys::rd_kafka_topic_result_t) -> c_int;
    }
}

/// A librdkafka object that is destroyed on drop. One that belongs to a client must be dropped before that client.
pub(super) struct Owned<T> {
    object: NonNull<T>,
    destroy: unsafe extern "C" fn(*mut T),
}

impl<T> Owned<T> {
    /// # Safety
    ///
    /// `object` must be null, or the caller must own it and `destroy` must be its destructor.
    pub(super) unsafe fn new(object: *mut T, destroy: unsafe extern "C" fn(*mut T)) -> Option<Self> {
        NonNull::new(object).map(|object| Self { object, destroy })
    }

    pub(super) fn ptr(&self) -> *mut T {
        self.object.as_ptr()
    }
}

impl<T> Drop for Owned<T> {
    fn drop(&mut self) {
        // SAFETY: the caller of `new` gave this value ownership of the object, with its destructor. It runs only once.
        unsafe { (self.destroy)(self.ptr()) }
    }
}

/// # Safety
///
/// `text` must be null or point to a C string.
pub(super) unsafe fn text(text: *const c_char) -> Option<String> {
    // SAFETY: `text` is not null, so the caller promises that it is a C string. It is copied at once.
    (!text.is_null()).then(|| unsafe { CStr::from_ptr(text) }.to_string_lossy().into_owned())
}
