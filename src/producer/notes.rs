//! Writes the notes that tell cleanup which cluster and topic a day's objects were sent to.

use std::collections::HashMap;
use std::time::Duration;

use parking_lot::Mutex;
use rdkafka::ClientContext;
use rdkafka::producer::{FutureProducer, Producer};
use tokio::time::{Instant, sleep, timeout};
use tokio_util::task::TaskTracker;
use tokio_util::task::task_tracker::TaskTrackerToken;

use super::ClaimCheckProducer;
use crate::kafka::topics;
use crate::store::Writer;
use crate::store::name::Day;
use crate::{Error, ErrorKind, PayloadStore, Result, task};

/// A note is written again after this long, because the client may have failed over or the topic may have been
/// recreated.
const REFRESH: Duration = Duration::from_secs(5 * 60);
const RETRY_AFTER_FAILURE: Duration = Duration::from_secs(30);
/// The most that a note adds to the wait for one delivery.
const TIME_LIMIT: Duration = Duration::from_secs(10);
/// A new topic takes a moment to reach every broker.
const RETRY_PAUSE: Duration = Duration::from_millis(100);

pub(super) struct Notes {
    next_due: Mutex<HashMap<(String, Day), Instant>>,
    pending: TaskTracker,
}

/// A note to write if its record is delivered. A flush waits for it.
pub(super) struct DueNote {
    key: (String, Day),
    _pending: TaskTrackerToken,
}

impl Notes {
    pub(super) fn new() -> Self {
        // A closed tracker's `wait` returns whenever no note is pending, and the tracker still accepts new ones.
        let pending = TaskTracker::new();
        pending.close();
        Self { next_due: Mutex::default(), pending }
    }

    pub(super) fn due(&self, topic: &str, day: Day) -> Option<DueNote> {
        let key = (topic.to_owned(), day);
        let is_due = self.next_due.lock().get(&key).is_none_or(|due| *due <= Instant::now());
        is_due.then(|| DueNote { key, _pending: self.pending.token() })
    }

    /// Writes the note, unless another record's task has already done so. A failure is only logged.
    pub(super) async fn write<C: ClientContext>(
        &self,
        note: DueNote,
        client: &FutureProducer<C>,
        store: &PayloadStore,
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
        let write = async { store.write_writer_note(topic, *day, &identify(client, topic).await?).await };
        let too_slow = |_| Err(Error::new(ErrorKind::Unavailable, format!("no answer within {TIME_LIMIT:?}")));
        if let Err(error) = timeout(TIME_LIMIT, write).await.unwrap_or_else(too_slow) {
            tracing::warn!(%error, topic, "cannot leave the note that tells cleanup whose objects these are");
            self.next_due.lock().insert(note.key.clone(), Instant::now() + RETRY_AFTER_FAILURE);
        }
    }

    pub(super) async fn written(&self) {
        self.pending.wait().await;
    }
}

impl<C: ClientContext + 'static> ClaimCheckProducer<C> {
    /// Writes the day's note if it is due, for an object that the caller has uploaded itself.
    pub(crate) async fn write_note(&self, topic: &str, day: Day) {
        if let Some(note) = self.0.notes.due(topic, day) {
            self.0.notes.write(note, &self.0.client, &self.0.store).await;
        }
    }
}

async fn identify<C: ClientContext + 'static>(client: &FutureProducer<C>, topic: &str) -> Result<Writer> {
    loop {
        let client = client.clone();
        let topic = topic.to_owned();
        let ask = move || {
            let topic_id = topics::describe(client.client(), &[topic]).ok()?.pop()?.ok()?.id;
            Some(Writer { cluster_id: client.client().fetch_cluster_id(Duration::ZERO)?, topic_id })
        };
        match task::abandonable(TIME_LIMIT.into(), ask).await?.flatten() {
            Some(writer) => return Ok(writer),
            None => sleep(RETRY_PAUSE).await,
        }
    }
}
