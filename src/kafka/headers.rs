//! Header access by raw name. rdkafka's accessors panic on a name that is not UTF-8, and cannot remove a header.

use std::ffi::CStr;
use std::{ptr, slice};

use rdkafka::bindings::{rd_kafka_header_get_all, rd_kafka_header_get_last, rd_kafka_header_remove};
use rdkafka::message::{BorrowedHeaders, Headers, OwnedHeaders};
use rdkafka::types::{RDKafkaHeaders, RDKafkaRespErr};

use crate::wire::sizes::header_size;

const OK: RDKafkaRespErr = RDKafkaRespErr::RD_KAFKA_RESP_ERR_NO_ERROR;

/// Returns the value of the last header with that name. A null value is returned as empty.
pub(crate) fn last<'a, H: Headers>(headers: &'a H, name: &CStr) -> Option<&'a [u8]> {
    let Some(headers) = as_native(headers) else {
        let header = headers.iter().filter(|header| header.key.as_bytes() == name.to_bytes()).last()?;
        return Some(header.value.unwrap_or_default());
    };
    let mut value = ptr::null();
    let mut size = 0;
    // SAFETY: the list is borrowed for `'a`, so it cannot change, and the call only reads it. On success, `value` is
    // null or points to `size` bytes that the list owns.
    unsafe {
        let found = rd_kafka_header_get_last(pointer(headers), name.as_ptr(), &mut value, &mut size) == OK;
        found.then(|| if value.is_null() { &[] } else { slice::from_raw_parts(value.cast(), size) })
    }
}

pub(crate) fn to_owned(headers: &impl Headers) -> OwnedHeaders {
    match as_native(headers) {
        Some(headers) => headers.detach(),
        None => headers.iter().fold(OwnedHeaders::new(), OwnedHeaders::insert),
    }
}

/// Removes every header with that name. An empty list becomes `None`, as on a record that never had headers.
pub(crate) fn without(headers: Option<OwnedHeaders>, name: &CStr) -> Option<OwnedHeaders> {
    let headers = headers?;
    // SAFETY: this function owns the list, so nothing borrows the headers that are freed. The name is a C string.
    unsafe { rd_kafka_header_remove(pointer(headers.as_borrowed()), name.as_ptr()) };
    (headers.count() > 0).then_some(headers)
}

/// Estimates the headers' memory. librdkafka allocates each header separately, even an empty one.
pub(crate) fn memory(headers: &OwnedHeaders) -> usize {
    const PER_HEADER: usize = 72;
    wire_size(headers) + headers.count() * PER_HEADER
}

/// Returns the bytes that the headers add to a record.
pub(crate) fn wire_size(headers: &OwnedHeaders) -> usize {
    each(headers).map(|(name, value)| header_size(name.count_bytes(), value.map(<[u8]>::len))).sum()
}

/// Iterates over the names and values, in order.
pub(crate) fn each(headers: &OwnedHeaders) -> impl Iterator<Item = (&CStr, Option<&[u8]>)> {
    (0..).map_while(|index| {
        let mut name = ptr::null();
        let mut value = ptr::null();
        let mut size = 0;
        // SAFETY: the list is borrowed for as long as the results, and the call checks the index. On success, `name` is
        // a C string and `value` is null or `size` bytes, both owned by the list.
        unsafe {
            let found =
                rd_kafka_header_get_all(pointer(headers.as_borrowed()), index, &mut name, &mut value, &mut size) == OK;
            found.then(|| (CStr::from_ptr(name), (!value.is_null()).then(|| slice::from_raw_parts(value.cast(), size))))
        }
    })
}

/// Returns librdkafka's list if `H` is one of rdkafka's two header types, and `None` for a user's own implementation.
fn as_native<H>(headers: &H) -> Option<&BorrowedHeaders> {
    let address = ptr::from_ref(headers);
    // SAFETY: each cast is to the type that `H` has been found to be. `typeid::of` ignores lifetimes, but neither type
    // has one. The result borrows from `headers`.
    unsafe {
        if typeid::of::<H>() == typeid::of::<BorrowedHeaders>() {
            Some(&*address.cast::<BorrowedHeaders>())
        } else if typeid::of::<H>() == typeid::of::<OwnedHeaders>() {
            Some((*address.cast::<OwnedHeaders>()).as_borrowed())
        } else {
            None
        }
    }
}

/// Returns the list's address. `BorrowedHeaders` is zero-sized, and rdkafka makes a reference to it by casting that
/// address. rdkafka does not document this, so the tests below check it.
fn pointer(headers: &BorrowedHeaders) -> *mut RDKafkaHeaders {
    ptr::from_ref(headers).cast_mut().cast()
}

#[cfg(test)]
mod tests {
    use rdkafka::bindings::rd_kafka_header_add;

    use super::*;

    fn one_header(key: &str) -> OwnedHeaders {
        OwnedHeaders::new().insert(rdkafka::message::Header { key, value: Some("1") })
    }

    #[test]
    fn a_name_that_is_not_utf8_is_passed_over_and_kept() {
        let headers = one_header("marker");
        // SAFETY: the list is alive, and the name has the stated length.
        unsafe { rd_kafka_header_add(pointer(headers.as_borrowed()), c"\xff\xfe".as_ptr(), 2, ptr::null(), 0) };

        assert_eq!(last(&headers, c"marker"), Some(&b"1"[..]));
        assert_eq!(wire_size(&headers), 9 + 4);
        let rest = without(Some(to_owned(&headers)), c"marker").unwrap();
        assert_eq!((rest.count(), last(&rest, c"\xff\xfe")), (1, Some(&[][..])));
    }

    #[test]
    fn a_name_is_compared_whole() {
        let headers = one_header("marker\0more");
        assert_eq!(last(&headers, c"marker"), None);
    }
}
