//! Asks Kafka for the topic ids that the buffer needs, to notice a topic that is recreated during a pause.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};
use std::thread;
use std::time::Duration;

use rdkafka::Offset;
use rdkafka::consumer::{Consumer, ConsumerContext};
use rdkafka::util::Timeout;

use super::shared::{Shared, State};
use crate::consumer::buffer::throttle::TopicIdQuery;
use crate::kafka::topics;

/// A topic that has been deleted has no id until it is created again.
const RETRY_PAUSE: Duration = Duration::from_millis(500);

impl<C: ConsumerContext + 'static> Shared<C> {
    /// Starts a thread that answers the buffer's queries until there are none, unless one is running.
    pub(super) fn fetch_topic_ids(self: &Arc<Self>, state: &mut State<C>) {
        if !state.is_fetching_topic_ids {
            let shared = Arc::downgrade(self);
            state.is_fetching_topic_ids = true;
            // The requests block, and tokio's shutdown would wait for a thread of its own pool.
            thread::Builder::new()
                .name("claim-check".into())
                .spawn(move || serve(&shared))
                .expect("a thread can start");
        }
    }

    /// Returns whether every query has been answered.
    fn answer(self: &Arc<Self>, queries: Vec<TopicIdQuery>) -> bool {
        let mut names = Vec::from_iter(queries.iter().map(|query| query.topic.to_string()));
        names.sort();
        names.dedup();
        let described = self.client().ok().and_then(|client| topics::describe(client.client(), &names).ok());
        let ids = names.iter().zip(described.unwrap_or_default());
        let ids = BTreeMap::from_iter(ids.filter_map(|(name, described)| Some((name.clone(), described.ok()?.id))));
        let is_complete = ids.len() == names.len();

        let (applied, is_applied) = std::sync::mpsc::channel::<()>();
        self.request(Box::new(move |shared| {
            let Ok(client) = shared.client() else { return };
            for query in queries {
                let Some(&topic_id) = ids.get(&*query.topic) else { continue };
                let Some(id) = shared.state.lock().buffer.learn_topic_id(&query, topic_id) else { continue };
                tracing::warn!(?id, "the topic has been recreated, and is read from its start");
                if let Err(error) = client.seek(&id.topic, id.number, Offset::Offset(0), Timeout::Never) {
                    tracing::warn!(%error, ?id, "cannot move to the start of the log");
                }
            }
            shared.update_pauses(&client);
            drop(applied);
        }));
        // An answer that waited behind a later query's could end a later pause.
        _ = is_applied.recv();
        is_complete
    }
}

fn serve<C: ConsumerContext + 'static>(shared: &Weak<Shared<C>>) {
    while let Some(shared) = shared.upgrade() {
        let mut state = shared.state.lock();
        let queries = state.buffer.topic_id_queries();
        state.is_fetching_topic_ids = !queries.is_empty();
        drop(state);
        if queries.is_empty() {
            return;
        }
        if !shared.answer(queries) {
            drop(shared);
            thread::sleep(RETRY_PAUSE);
        }
    }
}
