//! Log lines that wait for a binding's own thread. No native thread calls into a JVM or an interpreter, so none can
//! keep one from exiting, or meet one that is shutting down.

use std::io::{self, Write};

use parking_lot::Mutex;
use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::prelude::*;

/// Lines past this are dropped until the reader has caught up.
const MAX_BYTES: usize = 1 << 20;

#[derive(Debug, Default)]
pub struct LogQueue(Mutex<Vec<u8>>);

struct Lines(fn(&[u8]));

/// Passes each log line to `push`, unless the process has a subscriber already. A line begins with its level.
pub fn send_log_to(push: fn(&[u8]), is_verbose: bool) {
    // The debug lines of other crates can hold a signed request.
    let level = if is_verbose { LevelFilter::DEBUG } else { LevelFilter::INFO };
    let ours = ["kafka_claim_check", "librdkafka"].map(|target| (target, level));
    let filter = Targets::new().with_default(LevelFilter::WARN).with_targets(ours);
    let lines = tracing_subscriber::fmt::layer().without_time().with_ansi(false).with_writer(move || Lines(push));
    _ = tracing_subscriber::registry().with(lines).with(filter).try_init();
}

impl LogQueue {
    pub const fn new() -> Self {
        Self(Mutex::new(Vec::new()))
    }

    pub fn push(&self, line: &[u8]) {
        let mut lines = self.0.lock();
        if lines.len() < MAX_BYTES {
            lines.extend(line);
        }
    }

    pub fn take(&self) -> String {
        String::from_utf8_lossy(&std::mem::take(&mut *self.0.lock())).into_owned()
    }
}

impl Write for Lines {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        (self.0)(line);
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
