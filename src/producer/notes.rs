//! Writes the notes that tell cleanup which cluster and topic a day's objects were sent to.

use std::time::Duration;

use rdkafka::ClientContext;
use rdkafka::producer::{FutureProducer, Producer};
use tokio::time::sleep;

use super::{ClaimCheckProducer, Shared};
use crate::kafka::topics;
use crate::store::TopicIdentity;
use crate::store::note_schedule::{DueNote, TIME_LIMIT};
use crate::wire::names::Day;
use crate::{Result, task};

/// A new topic takes a moment to reach every broker.
const RETRY_PAUSE: Duration = Duration::from_millis(100);

impl<C: ClientContext + 'static> ClaimCheckProducer<C> {
    /// Writes the day's note if it is due, for an object that the caller has uploaded itself.
    pub(crate) async fn write_note(&self, topic: &str, day: Day) {
        if let Some(note) = self.0.notes.due(topic, day) {
            self.0.write_due_note(note).await;
        }
    }
}

impl<C: ClientContext + 'static> Shared<C> {
    pub(super) async fn write_due_note(&self, note: DueNote) {
        let topic = note.topic().to_owned();
        self.notes.write(note, &self.store, identify(&self.client, &topic)).await;
    }
}

async fn identify<C: ClientContext + 'static>(client: &FutureProducer<C>, topic: &str) -> Result<TopicIdentity> {
    loop {
        let client = client.clone();
        let topic = topic.to_owned();
        let ask = move || {
            let topic_id = topics::describe(client.client(), &[topic]).ok()?.pop()?.ok()?.id;
            Some(TopicIdentity { cluster_id: client.client().fetch_cluster_id(Duration::ZERO)?, topic_id })
        };
        match task::abandonable(TIME_LIMIT.into(), ask).await?.flatten() {
            Some(writer) => return Ok(writer),
            None => sleep(RETRY_PAUSE).await,
        }
    }
}
