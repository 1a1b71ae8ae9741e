//! `kafka_claim_check._native`, which `_native.pyi` documents.
//!
//! A call that waits returns an `Operation`. Python blocks on that, or awaits it.

mod callbacks;
mod consumer;
mod convert;
mod errors;
mod ledger;
mod message;
mod operation;
mod process;
mod producer;
mod questions;
mod store;

#[pyo3::pymodule]
mod _native {
    #[pymodule_export]
    use crate::consumer::{Consumer, GroupMetadata};
    #[pymodule_export]
    use crate::errors::Unresolved;
    #[pymodule_export]
    use crate::ledger::Sent;
    #[pymodule_export]
    use crate::message::{Message, Reader, Reference};
    #[pymodule_export]
    use crate::operation::{Notifier, Operation};
    #[pymodule_export]
    use crate::process::{forget_process, render_metrics, send_log_to, take_log, undelivered_records};
    #[pymodule_export]
    use crate::producer::Producer;
    #[pymodule_export]
    use crate::store::{Batch, Store};
}
