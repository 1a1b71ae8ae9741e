//! A record's headers, in whatever form its client has them.

use std::ffi::CStr;

use crate::wire::marker;

/// Names are compared as bytes, because Kafka does not make them UTF-8.
pub(crate) trait RecordHeaders {
    /// Returns the value of the last header with this name. A null value is returned as empty.
    fn last(&self, name: &CStr) -> Option<&[u8]>;

    /// Removes every header with this name.
    fn remove(&mut self, name: &CStr);

    fn append(&mut self, name: &CStr, value: &[u8]);

    /// Returns the bytes that the headers add to a record.
    fn wire_size(&self) -> usize;

    fn is_marked(&self) -> bool {
        self.last(marker::C_NAME).is_some()
    }

    fn mark(&mut self) {
        self.append(marker::C_NAME, marker::VALUE.as_bytes());
    }

    fn unmark(&mut self) {
        self.remove(marker::C_NAME);
    }
}
