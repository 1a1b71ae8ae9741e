//! Log lines, which Java's own threads fetch. No native thread calls into the JVM, so none can keep it from exiting.

use std::io::{self, Write};

use parking_lot::Mutex;
use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::prelude::*;

/// Lines past this are dropped until Java has caught up.
const MAX_BYTES: usize = 1 << 20;

static LINES: Mutex<Vec<u8>> = Mutex::new(Vec::new());

struct Queue;

/// Starts collecting log lines. Each line begins with its level.
pub(crate) fn start(is_verbose: bool) {
    // The debug lines of other crates can hold a signed request.
    let ours = if is_verbose { LevelFilter::DEBUG } else { LevelFilter::INFO };
    let filter = Targets::new().with_default(LevelFilter::WARN).with_target("kafka_claim_check", ours);
    let lines = tracing_subscriber::fmt::layer().without_time().with_ansi(false).with_writer(|| Queue);
    _ = tracing_subscriber::registry().with(lines).with(filter).try_init();
}

pub(crate) fn take() -> Option<String> {
    let lines = std::mem::take(&mut *LINES.lock());
    (!lines.is_empty()).then(|| String::from_utf8_lossy(&lines).into_owned())
}

impl Write for Queue {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        let mut lines = LINES.lock();
        if lines.len() < MAX_BYTES {
            lines.extend(line);
        }
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
