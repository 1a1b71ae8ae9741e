//! Passes librdkafka's events to a client's `Callbacks` in `_callbacks.py`, and keeps what those raise.

use std::error::Error;
use std::sync::Arc;

use parking_lot::Mutex;
use pyo3::prelude::*;
use pyo3::types::PyTuple;
use rdkafka::client::{DefaultClientContext, OAuthToken};
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::consumer::{BaseConsumer, Consumer, ConsumerContext, Rebalance};
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode as Code};
use rdkafka::{ClientContext, TopicPartitionList};
use tokio::sync::Notify;

use crate::convert::from_list;
use crate::errors::Failure;

/// A token, when it expires in seconds since 1970, its principal, and its SASL extensions.
pub(crate) type Token = (String, f64, String, Vec<(String, String)>);

#[derive(Clone)]
pub(crate) struct Callbacks(Arc<Inner>);

struct Inner {
    python: Py<PyAny>,
    /// Whether the user has a `logger` for librdkafka's lines.
    has_logger: bool,
    /// The first exception that no call has raised yet. Python has logged each.
    raised: Mutex<Option<PyErr>>,
    has_raised: Notify,
}

impl Callbacks {
    pub(crate) fn new(python: Bound<'_, PyAny>) -> PyResult<Self> {
        let has_logger = !python.getattr("logger")?.is_none();
        Ok(Self(Arc::new(Inner {
            python: python.unbind(),
            has_logger,
            raised: Mutex::default(),
            has_raised: Notify::new(),
        })))
    }

    /// Completes once there is an exception to raise.
    pub(crate) async fn raised(&self) {
        loop {
            let notified = self.0.has_raised.notified();
            if self.0.raised.lock().is_some() {
                return;
            }
            notified.await;
        }
    }

    pub(crate) fn raise(&self) -> PyResult<()> {
        let raised = self.0.raised.lock().take();
        raised.map_or(Ok(()), Err)
    }

    fn keep(&self, error: PyErr) {
        self.0.raised.lock().get_or_insert(error);
        self.0.has_raised.notify_waiters();
    }

    fn call(&self, event: &str, arguments: impl for<'py> FnOnce(Python<'py>) -> PyResult<Bound<'py, PyTuple>>) {
        let outcome = Python::try_attach(|py| self.0.python.call_method1(py, event, arguments(py)?).map(drop));
        if let Some(Err(error)) = outcome {
            self.keep(error);
        }
    }
}

pub(crate) fn split((token, expires, principal_name, extensions): Token) -> (OAuthToken, Vec<(String, String)>) {
    (OAuthToken { token, principal_name, lifetime_ms: (expires * 1e3) as i64 }, extensions)
}

impl ClientContext for Callbacks {
    const ENABLE_REFRESH_OAUTH_TOKEN: bool = true;

    fn log(&self, level: RDKafkaLogLevel, facility: &str, line: &str) {
        if self.0.has_logger {
            self.call("log", |py| (level as u8, facility, line).into_pyobject(py));
        } else {
            DefaultClientContext.log(level, facility, line);
        }
    }

    fn stats_raw(&self, json: &[u8]) {
        self.call("stats", |py| (String::from_utf8_lossy(json),).into_pyobject(py));
    }

    fn error(&self, error: KafkaError, reason: &str) {
        if error.rdkafka_error_code() != Some(Code::PartitionEOF) {
            self.call("error", |py| (Failure::of_client(reason, error).into_exception(py)?,).into_pyobject(py));
        }
    }

    /// Only the client that looks up expired records asks. The main client is given its tokens by `_tokens.py`.
    fn generate_oauth_token(&self, _: Option<&str>) -> Result<OAuthToken, Box<dyn Error>> {
        let token = Python::try_attach(|py| self.0.python.call_method0(py, "token")?.extract::<Token>(py));
        Ok(split(token.ok_or("Python is ending")??).0)
    }
}

impl ConsumerContext for Callbacks {
    fn pre_rebalance(&self, client: &BaseConsumer<Self>, rebalance: &Rebalance<'_>) {
        if let Rebalance::Revoke(partitions) = rebalance {
            let event = if client.assignment_lost() { "on_lost" } else { "on_revoke" };
            self.call("rebalance", |py| (event, from_list(partitions)).into_pyobject(py));
        }
    }

    fn post_rebalance(&self, _: &BaseConsumer<Self>, rebalance: &Rebalance<'_>) {
        if let Rebalance::Assign(partitions) = rebalance {
            self.call("rebalance", |py| ("on_assign", from_list(partitions)).into_pyobject(py));
        }
    }

    fn commit_callback(&self, result: KafkaResult<()>, offsets: &TopicPartitionList) {
        let failure = match result {
            Err(KafkaError::ConsumerCommit(Code::NoOffset)) => return,
            result => result.err().map(|error| Failure::of_client("cannot commit", error)),
        };
        self.call("commit", |py| {
            (failure.map(|it| it.into_exception(py)).transpose()?, from_list(offsets)).into_pyobject(py)
        });
    }
}
