//! A Rust future that Python drives from its own thread. Dropping it cancels it, just as in Rust.

use std::io::{self, Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use futures::future::{BoxFuture, MaybeDone, maybe_done};
use futures::{FutureExt, stream};
use kafka_claim_check::bytes::Bytes;
use parking_lot::Mutex;
use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;
use tokio::io::AsyncRead;
use tokio_util::io::StreamReader;

use crate::errors::{self, Failure};
use crate::process::{Local, Process};

/// How often a wait looks for Ctrl-C.
const TICK: Duration = Duration::from_millis(100);

type Output = Box<dyn FnOnce(Python<'_>) -> PyResult<Py<PyAny>> + Send>;

#[pyclass(frozen, module = "kafka_claim_check._native")]
pub(crate) struct Operation {
    future: Local<Mutex<MaybeDone<BoxFuture<'static, Output>>>>,
    feed: Option<Arc<Feed>>,
}

/// The chunks of a Python file object, which the operation asks for one at a time.
#[derive(Default)]
pub(crate) struct Feed(Mutex<FeedState>);

#[derive(Default)]
enum FeedState {
    #[default]
    Idle,
    Wanted,
    Given(Bytes),
}

impl Operation {
    pub(crate) fn new<T>(
        process: &'static Process,
        work: impl Future<Output = Result<T, Failure>> + Send + 'static,
    ) -> Self
    where
        T: for<'py> IntoPyObject<'py> + Send + 'static,
    {
        let convert = |result: Result<T, Failure>| -> Output { Box::new(|py| result?.into_py_any(py)) };
        Self { future: process.keep(Mutex::new(maybe_done(work.map(convert).boxed()))), feed: None }
    }

    pub(crate) fn fed_by(self, feed: Option<Arc<Feed>>) -> Self {
        Self { feed, ..self }
    }

    /// Ready once there is a result, or a chunk is wanted.
    fn poll_step(&self, future: &Mutex<MaybeDone<BoxFuture<'static, Output>>>, cx: &mut Context<'_>) -> Poll<()> {
        let mut future = future.lock();
        let is_done = matches!(*future, MaybeDone::Gone) || Pin::new(&mut *future).poll(cx).is_ready();
        if is_done || self.wants_chunk() { Poll::Ready(()) } else { Poll::Pending }
    }
}

#[pymethods]
impl Operation {
    fn wait(&self, py: Python<'_>) -> PyResult<()> {
        let future = self.future.get()?;
        block_on(py, self.future.process, None, std::future::poll_fn(|cx| self.poll_step(future, cx))).map(drop)
    }

    fn poll(&self, py: Python<'_>, notifier: &Notifier, token: u64) -> PyResult<bool> {
        let (future, waker, _within) = (self.future.get()?, notifier.waker(token), self.future.process.runtime.enter());
        Ok(py.detach(|| self.poll_step(future, &mut Context::from_waker(&waker)).is_ready()))
    }

    fn wants_chunk(&self) -> bool {
        self.feed.as_ref().is_some_and(|feed| matches!(*feed.0.lock(), FeedState::Wanted))
    }

    fn feed(&self, chunk: PyBackedBytes) {
        if let Some(feed) = &self.feed {
            *feed.0.lock() = FeedState::Given(Bytes::copy_from_slice(&chunk));
        }
    }

    fn result(&self, py: Python<'_>) -> PyResult<Py<PyAny>> {
        let output = Pin::new(&mut *self.future.get()?.lock()).take_output();
        output.ok_or_else(|| errors::invalid("the operation has no result"))?(py)
    }

    fn cancel(&self) {
        if let Ok(future) = self.future.get() {
            let _within = self.future.process.runtime.enter();
            *future.lock() = MaybeDone::Gone;
        }
    }
}

impl Feed {
    /// It needs no waker: Python polls again once it has fed the operation.
    pub(crate) fn reader(self: Arc<Self>) -> impl AsyncRead + Send {
        let chunks = stream::poll_fn(move |_| {
            let mut state = self.0.lock();
            match std::mem::take(&mut *state) {
                FeedState::Given(chunk) => Poll::Ready((!chunk.is_empty()).then_some(io::Result::Ok(chunk))),
                FeedState::Idle | FeedState::Wanted => {
                    *state = FeedState::Wanted;
                    Poll::Pending
                }
            }
        });
        StreamReader::new(futures::StreamExt::fuse(chunks))
    }
}

/// Waits without holding the GIL. Returns `None` on a timeout, and an error on Ctrl-C.
///
/// tokio's `block_on` cannot be nested, and a rebalance callback that calls the consumer would nest it.
pub(crate) fn block_on<T: Send>(
    py: Python<'_>,
    process: &Process,
    timeout: Option<Duration>,
    work: impl Future<Output = T> + Send,
) -> PyResult<Option<T>> {
    thread_local! {
        static WAKER: Waker = Arc::new(Unpark(thread::current())).into();
    }
    let (mut work, _within, mut started) = (pin!(work), process.runtime.enter(), None);
    loop {
        if let Poll::Ready(output) =
            py.detach(|| WAKER.with(|waker| work.as_mut().poll(&mut Context::from_waker(waker))))
        {
            return Ok(Some(output));
        }
        let left = timeout.map(|timeout| timeout.saturating_sub(started.get_or_insert_with(Instant::now).elapsed()));
        if left == Some(Duration::ZERO) {
            return Ok(None);
        }
        py.detach(|| thread::park_timeout(left.map_or(TICK, |left| left.min(TICK))));
        py.check_signals()?;
    }
}

struct Unpark(Thread);

impl Wake for Unpark {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}

/// Tells an event loop, through a socket, which operations to poll again.
#[pyclass(frozen, module = "kafka_claim_check._native")]
pub(crate) struct Notifier {
    ready: Arc<ReadyTokens>,
    receiver: UnixStream,
}

struct ReadyTokens {
    tokens: Mutex<Vec<u64>>,
    socket: UnixStream,
}

struct TokenWaker(Arc<ReadyTokens>, u64);

impl Notifier {
    pub(crate) fn waker(&self, token: u64) -> Waker {
        Arc::new(TokenWaker(self.ready.clone(), token)).into()
    }
}

#[pymethods]
impl Notifier {
    #[new]
    fn new() -> PyResult<Self> {
        let (socket, receiver) = UnixStream::pair()?;
        receiver.set_nonblocking(true)?;
        Ok(Self { ready: Arc::new(ReadyTokens { tokens: Mutex::default(), socket }), receiver })
    }

    fn fileno(&self) -> i32 {
        self.receiver.as_raw_fd()
    }

    fn notify(&self, token: u64) {
        self.waker(token).wake();
    }

    fn take(&self) -> Vec<u64> {
        let mut tokens = self.ready.tokens.lock();
        _ = (&self.receiver).read(&mut [0]);
        std::mem::take(&mut tokens)
    }
}

impl Wake for TokenWaker {
    /// The socket holds one byte while there are tokens.
    fn wake(self: Arc<Self>) {
        let mut tokens = self.0.tokens.lock();
        if tokens.is_empty() {
            _ = (&self.0.socket).write(&[0]);
        }
        tokens.push(self.1);
    }
}
