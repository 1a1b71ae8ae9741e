//! Names the records at which partitions stand still. A Fetch response has no field for a message.

use std::collections::HashMap;
use std::fmt::Display;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use crate::{Error, ErrorKind, telemetry};

const LOG_EVERY: Duration = Duration::from_secs(60);
/// A record that no client has met for this long blocks nobody.
const FORGOTTEN_AFTER: Duration = Duration::from_secs(30);

#[derive(Default)]
pub(crate) struct Blocked(Mutex<HashMap<Position, Block>>);

/// A topic, a partition and an offset.
type Position = (Arc<str>, i32, i64);

struct Block {
    since: Instant,
    last_met: Instant,
    /// When it was last logged, and whether as unreadable.
    logged: Option<(Instant, bool)>,
}

impl Blocked {
    pub(super) fn note_unreadable(&self, topic: &Arc<str>, partition: i32, offset: i64, error: &Error) {
        if self.note(topic, partition, offset, true) {
            // The broker has named the topic, so it has no character that a shell would read.
            let remedy = match error.kind() {
                ErrorKind::Missing | ErrorKind::Corrupt => {
                    format!(
                        ". If it is lost for good, see `claim-check erase -t {topic} --at {partition}:{offset} --help`"
                    )
                }
                ErrorKind::TooLarge => ". See --max-record-size".into(),
                ErrorKind::OutsideStore => ". See --also-read and --known-as".into(),
                _ => String::new(),
            };
            tracing::error!(?topic, partition, offset, %error, "a record cannot be resolved{remedy}");
        }
    }

    pub(super) fn note_delayed(&self, topic: &Arc<str>, partition: i32, offset: i64, cause: &dyn Display) {
        if self.note(topic, partition, offset, false) {
            tracing::warn!(?topic, partition, offset, %cause, "a partition waits for a payload");
        }
    }

    pub(crate) fn forget_the_old(&self) {
        let mut blocks = self.0.lock();
        for ((topic, partition, _), _) in blocks.extract_if(|_, block| block.last_met.elapsed() > FORGOTTEN_AFTER) {
            telemetry::blocked(&topic, partition, None);
        }
    }

    /// Returns whether it is time to log it.
    fn note(&self, topic: &Arc<str>, partition: i32, offset: i64, is_unreadable: bool) -> bool {
        let now = Instant::now();
        let mut blocks = self.0.lock();
        let new = Block { since: now, last_met: now, logged: None };
        let block = blocks.entry((topic.clone(), partition, offset)).or_insert(new);
        block.last_met = now;
        telemetry::blocked(topic, partition, Some((offset, now - block.since)));
        block.logged.take_if(|(when, was_unreadable)| now - *when > LOG_EVERY || *was_unreadable != is_unreadable);
        let is_due = block.logged.is_none();
        block.logged.get_or_insert((now, is_unreadable));
        is_due
    }
}
