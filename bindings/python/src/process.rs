//! State that belongs to one process. A forked child lacks the parent's threads, so it must not use or free this state.

use std::io::{self, Write};
use std::mem::ManuallyDrop;
use std::ptr;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicPtr, Ordering};
use std::task::Waker;

use parking_lot::Mutex;
use pyo3::prelude::*;
use tokio::runtime::{Builder, Runtime};
use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::prelude::*;

use crate::errors;
use crate::operation::Notifier;

/// Log lines past this are dropped until Python has caught up.
const MAX_LOG_BYTES: usize = 1 << 20;

/// This is an atomic because another thread could be holding a lock at the moment of a fork.
static CURRENT: AtomicPtr<Process> = AtomicPtr::new(ptr::null_mut());

pub(crate) struct Process {
    pub(crate) runtime: Runtime,
    log: Mutex<Vec<u8>>,
    log_reader: OnceLock<Waker>,
}

/// A value that stays in the process that made it. It is dropped within that process's runtime.
pub(crate) struct Local<T> {
    value: ManuallyDrop<Option<T>>,
    pub(crate) process: &'static Process,
}

impl Process {
    /// Returns this process's state, and creates it on first use. The GIL keeps two threads from both creating it.
    pub(crate) fn get(_: Python<'_>) -> PyResult<&'static Self> {
        if let Some(process) = Self::current() {
            return Ok(process);
        }
        let runtime = Builder::new_multi_thread().thread_name("claim-check").enable_all().build()?;
        let process: &'static Self =
            Box::leak(Box::new(Self { runtime, log: Mutex::default(), log_reader: OnceLock::new() }));
        CURRENT.store(ptr::from_ref(process).cast_mut(), Ordering::Release);
        Ok(process)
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
        self.value.as_ref().filter(|_| self.is_here()).ok_or_else(|| {
            errors::invalid("this object was made before a fork, and its threads are gone: make a new one in the child")
        })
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

/// No native thread calls `logging`, so none can meet an interpreter that is shutting down.
#[pyfunction]
pub(crate) fn send_log_to(py: Python<'_>, notifier: &Notifier, token: u64) -> PyResult<()> {
    _ = Process::get(py)?.log_reader.set(notifier.waker(token));
    // The debug lines of other crates can hold a signed request.
    let verbose = ["kafka_claim_check", "librdkafka"].map(|target| (target, LevelFilter::DEBUG));
    let filter = Targets::new().with_default(LevelFilter::WARN).with_targets(verbose);
    let lines = tracing_subscriber::fmt::layer().without_time().with_ansi(false).with_writer(|| Log);
    _ = tracing_subscriber::registry().with(lines).with(filter).try_init();
    Ok(())
}

#[pyfunction]
pub(crate) fn take_log(py: Python<'_>) -> PyResult<String> {
    Ok(String::from_utf8_lossy(&std::mem::take(&mut *Process::get(py)?.log.lock())).into_owned())
}

struct Log;

impl Write for Log {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        if let Some(Process { log, log_reader, .. }) = Process::current() {
            let mut log = log.lock();
            if log.len() < MAX_LOG_BYTES {
                log.extend(line);
                log_reader.get().into_iter().for_each(Waker::wake_by_ref);
            }
        }
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
