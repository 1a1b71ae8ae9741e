//! When a writer that knows its cluster leaves its note for cleanup.

use std::collections::HashMap;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::{Instant, timeout};
use tokio_util::task::TaskTracker;
use tokio_util::task::task_tracker::TaskTrackerToken;

use super::{TopicIdentity, Writer};
use crate::wire::names::Day;
use crate::{Error, ErrorKind, PayloadStore, Result};

/// A note is written again after this long, because the client may have failed over or the topic may have been
/// recreated.
const REFRESH: Duration = Duration::from_secs(5 * 60);
const RETRY_AFTER_FAILURE: Duration = Duration::from_secs(30);
/// The most that a note adds to the wait for one delivery.
pub(crate) const TIME_LIMIT: Duration = Duration::from_secs(10);

pub(crate) struct NoteSchedule {
    next_due: Mutex<HashMap<(String, Day), Instant>>,
    pending: TaskTracker,
}

/// A note to write if its record is delivered. A flush waits for it.
pub(crate) struct DueNote {
    key: (String, Day),
    _pending: TaskTrackerToken,
}

impl DueNote {
    pub(crate) fn topic(&self) -> &str {
        &self.key.0
    }
}

impl NoteSchedule {
    pub(crate) fn new() -> Self {
        // A closed tracker's `wait` returns whenever no note is pending, and the tracker still accepts new ones.
        let pending = TaskTracker::new();
        pending.close();
        Self { next_due: Mutex::default(), pending }
    }

    pub(crate) fn due(&self, topic: &str, day: Day) -> Option<DueNote> {
        let key = (topic.to_owned(), day);
        let is_due = self.next_due.lock().get(&key).is_none_or(|due| *due <= Instant::now());
        is_due.then(|| DueNote { key, _pending: self.pending.token() })
    }

    /// Writes the note, unless another record's task has already done so. A failure is only logged.
    pub(crate) async fn write(
        &self,
        note: DueNote,
        store: &PayloadStore,
        identity: impl Future<Output = Result<TopicIdentity>>,
    ) {
        {
            let mut next_due = self.next_due.lock();
            let now = Instant::now();
            next_due.retain(|_, due| *due > now);
            if next_due.contains_key(&note.key) {
                return;
            }
            next_due.insert(note.key.clone(), now + REFRESH);
        }
        let (topic, day) = &note.key;
        let write = async { store.write_writer_note(topic, *day, &Writer::Topic(identity.await?)).await };
        let too_slow = |_| Err(Error::new(ErrorKind::Unavailable, format!("no answer within {TIME_LIMIT:?}")));
        if let Err(error) = timeout(TIME_LIMIT, write).await.unwrap_or_else(too_slow) {
            tracing::warn!(%error, topic, "cannot leave the note that tells cleanup whose objects these are");
            self.next_due.lock().insert(note.key.clone(), Instant::now() + RETRY_AFTER_FAILURE);
        }
    }

    pub(crate) async fn written(&self) {
        self.pending.wait().await;
    }
}
