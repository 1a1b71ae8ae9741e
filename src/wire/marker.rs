//! The header that marks a record's value as a reference.

use std::ffi::CStr;

/// The name as librdkafka takes it.
pub(crate) const C_NAME: &CStr = c"claim-check";
pub(crate) const NAME: &str = "claim-check";
pub(crate) const VALUE: &str = "1";
