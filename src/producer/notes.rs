//! Telling cleanup which cluster's topic a day's objects were sent to.

use std::collections::HashMap;
use std::time::Duration;

use parking_lot::Mutex;
use rdkafka::ClientContext;
use rdkafka::producer::{FutureProducer, Producer};
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::task::TaskTracker;

use crate::kafka::topics;
use crate::store::Writer;
use crate::store::name::Day;
use crate::{Error, ErrorKind, PayloadStore, Result, task};

/// A note is written again after this long: the client may have failed over, or the topic been made anew.
const REFRESH: Duration = Duration::from_secs(5 * 60);
/// The most that a note adds to the wait for one delivery.
const TIME_LIMIT: Duration = Duration::from_secs(10);
/// A topic that the first record creates takes a moment to appear.
const RETRY_PAUSE: Duration = Duration::from_millis(100);

pub(super) struct Notes {
    begun: Mutex<HashMap<(String, Day), Instant>>,
    tasks: TaskTracker,
}

impl Notes {
    pub(super) fn new() -> Self {
        // Closed from the start, so that waiting means "until none is running". It still takes new tasks.
        let tasks = TaskTracker::new();
        tasks.close();
        Self { begun: Mutex::default(), tasks }
    }

    /// Starts to write the day's note, unless that was done a short while ago. A failure is only logged.
    pub(super) fn refresh<C: ClientContext + 'static>(
        &self,
        client: &FutureProducer<C>,
        store: &PayloadStore,
        topic: &str,
        day: Day,
    ) -> Option<JoinHandle<()>> {
        let (mut begun, key) = (self.begun.lock(), (topic.to_owned(), day));
        if begun.get(&key).is_some_and(|at| at.elapsed() < REFRESH) {
            return None;
        }
        begun.retain(|_, at| at.elapsed() < REFRESH);
        begun.insert(key, Instant::now());

        let (client, store, topic) = (client.clone(), store.clone(), topic.to_owned());
        Some(self.tasks.spawn(async move {
            let write = async { store.write_writer_note(&topic, day, &identify(client, &topic).await?).await };
            let too_slow = |_| Err(Error::new(ErrorKind::Unavailable, format!("no answer within {TIME_LIMIT:?}")));
            if let Err(error) = timeout(TIME_LIMIT, write).await.unwrap_or_else(too_slow) {
                tracing::warn!(%error, topic, "cannot leave the note that tells cleanup whose objects these are");
            }
        }))
    }

    pub(super) async fn written(&self) {
        self.tasks.wait().await;
    }
}

async fn identify<C: ClientContext + 'static>(client: FutureProducer<C>, topic: &str) -> Result<Writer> {
    loop {
        let (client, topic) = (client.clone(), topic.to_owned());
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
