//! State that belongs to one process. A forked child lacks the parent's threads, so it must not use or free this state.

use std::mem::ManuallyDrop;
use std::ptr;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicPtr, AtomicUsize, Ordering};
use std::task::Waker;

use kafka_claim_check::internal::prometheus::metrics::{
    self, Counter, Gauge, Histogram, Key, KeyName, Metadata, Recorder, SharedString, Unit,
};
use kafka_claim_check::internal::prometheus::{self, PrometheusRecorder};
use kafka_claim_check::internal::{self, LogQueue};
use pyo3::prelude::*;
use tokio::runtime::{Builder, Runtime};

use crate::errors;
use crate::operation::Notifier;

/// This is an atomic because another thread could be holding a lock at the moment of a fork.
static CURRENT: AtomicPtr<Process> = AtomicPtr::new(ptr::null_mut());

pub(crate) struct Process {
    pub(crate) runtime: Runtime,
    /// How many accepted records have no outcome yet, over all producers.
    pub(crate) undelivered: AtomicUsize,
    metrics: PrometheusRecorder,
    log: LogQueue,
    log_reader: OnceLock<Waker>,
}

/// A value that stays in the process that made it. It is dropped within that process's runtime.
pub(crate) struct Local<T> {
    value: ManuallyDrop<Option<T>>,
    pub(crate) process: &'static Process,
}

impl Process {
    /// Returns this process's state, and creates it on first use. The GIL keeps two threads from both creating it.
    pub(crate) fn get(py: Python<'_>) -> PyResult<&'static Self> {
        errors::make(py)?;
        if let Some(process) = Self::current() {
            return Ok(process);
        }
        let runtime = Builder::new_multi_thread().thread_name("claim-check").enable_all().build()?;
        let metrics = prometheus::recorder();
        runtime.spawn(prometheus::upkeep(metrics.handle()));
        _ = metrics::set_global_recorder(PerProcess);
        let process =
            Self { runtime, undelivered: 0.into(), metrics, log: LogQueue::new(), log_reader: OnceLock::new() };
        let process: &'static Self = Box::leak(Box::new(process));
        CURRENT.store(ptr::from_ref(process).cast_mut(), Ordering::Release);
        Ok(process)
    }

    pub(crate) fn log_error(&self, text: &str) {
        push_log_line(format!("ERROR {text}\n").as_bytes());
    }

    pub(crate) fn keep<T>(&'static self, value: T) -> Local<T> {
        Local { value: ManuallyDrop::new(Some(value)), process: self }
    }

    fn current() -> Option<&'static Self> {
        // SAFETY: the pointer is null, or `get` took it from a leaked `Box`. That `Process` is never freed, not even in
        // a forked child, and never borrowed mutably. This `Acquire` pairs with the `Release` that published it.
        unsafe { CURRENT.load(Ordering::Acquire).as_ref() }
    }
}

impl<T> Local<T> {
    pub(crate) fn get(&self) -> PyResult<&T> {
        match self.value.as_ref() {
            Some(value) if self.is_here() => Ok(value),
            _ => Err(errors::invalid(
                "this object was made before a fork, and its threads are gone: make a new one in the child",
            )),
        }
    }

    /// Drops the value on another thread, because dropping it can block.
    pub(crate) fn drop_in_background(&mut self)
    where
        T: Send + 'static,
    {
        if self.is_here() {
            let value = self.value.take();
            self.process.runtime.spawn_blocking(move || drop(value));
        }
    }

    fn is_here(&self) -> bool {
        ptr::eq(self.process, CURRENT.load(Ordering::Relaxed))
    }
}

impl<T> Drop for Local<T> {
    fn drop(&mut self) {
        if self.is_here() {
            let _within = self.process.runtime.enter();
            self.value.take();
        }
    }
}

#[pyfunction]
pub(crate) fn forget_process() {
    CURRENT.store(ptr::null_mut(), Ordering::Release);
}

#[pyfunction]
pub(crate) fn send_log_to(py: Python<'_>, notifier: &Notifier, token: u64) -> PyResult<()> {
    _ = Process::get(py)?.log_reader.set(notifier.waker(token));
    internal::send_log_to(push_log_line, true);
    Ok(())
}

#[pyfunction]
pub(crate) fn take_log(py: Python<'_>) -> PyResult<String> {
    Ok(Process::get(py)?.log.take())
}

#[pyfunction]
pub(crate) fn undelivered_records() -> usize {
    Process::current().map_or(0, |process| process.undelivered.load(Ordering::Relaxed))
}

#[pyfunction]
pub(crate) fn render_metrics(py: Python<'_>) -> PyResult<String> {
    Ok(Process::get(py)?.metrics.handle().render())
}

/// The global recorder cannot be replaced. This one gives a forked child counts and locks of its own.
struct PerProcess;

impl Recorder for PerProcess {
    fn describe_counter(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}
    fn describe_gauge(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}
    fn describe_histogram(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}

    fn register_counter(&self, key: &Key, metadata: &Metadata<'_>) -> Counter {
        Process::current().map_or_else(Counter::noop, |it| it.metrics.register_counter(key, metadata))
    }

    fn register_gauge(&self, key: &Key, metadata: &Metadata<'_>) -> Gauge {
        Process::current().map_or_else(Gauge::noop, |it| it.metrics.register_gauge(key, metadata))
    }

    fn register_histogram(&self, key: &Key, metadata: &Metadata<'_>) -> Histogram {
        Process::current().map_or_else(Histogram::noop, |it| it.metrics.register_histogram(key, metadata))
    }
}

fn push_log_line(line: &[u8]) {
    let Some(process) = Process::current() else { return };
    process.log.push(line);
    if let Some(reader) = process.log_reader.get() {
        reader.wake_by_ref();
    }
}
