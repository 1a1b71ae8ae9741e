//! What one client may do. The gateway asks the broker, on that client's own connection.

use std::collections::{HashMap, HashSet};
use std::mem;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, timeout};

use super::protocol::metadata::{self, Metadata, TopicKey, TopicMetadata};
use super::protocol::{Rope, malformed};
use crate::{Error, ErrorKind, Result};

/// A revoked right goes unnoticed for at most this long.
const BELIEVED_FOR: Duration = Duration::from_secs(60);
/// The question waits behind the client's earlier requests, and those time out after this long.
const ANSWER_WITHIN: Duration = Duration::from_secs(30);

pub(super) struct Access {
    questions: mpsc::Sender<Question>,
    /// Many batches want the same answer at once, and only the first should ask.
    asking: tokio::sync::Mutex<()>,
    is_signed_in: AtomicBool,
    known: Mutex<Known>,
}

/// A Metadata request of the gateway's own.
pub(super) struct Question {
    pub(super) request: Rope,
    pub(super) answer: oneshot::Sender<Metadata>,
}

/// What the broker has said about a topic and this client.
#[derive(Clone)]
pub(super) struct Rights {
    pub(super) topic: TopicMetadata,
    pub(super) cluster_id: String,
    learnt: Instant,
}

#[derive(Default)]
struct Known {
    names: HashMap<u128, Arc<str>>,
    rights: HashMap<String, Rights>,
    /// The topics to ask about ahead of the next fetch.
    wanted: HashSet<String>,
}

impl Access {
    pub(super) fn new() -> (Self, mpsc::Receiver<Question>) {
        let (questions, receiver) = mpsc::channel(1);
        (Self { questions, asking: <_>::default(), is_signed_in: <_>::default(), known: <_>::default() }, receiver)
    }

    /// Notes that the broker has answered a request that needs a sign-in, if it wants one at all.
    pub(super) fn note_signed_in(&self) {
        self.is_signed_in.store(true, Ordering::Relaxed);
    }

    /// A broker closes the connection of a client that has not signed in, so this returns only for one that has.
    pub(super) async fn require_signed_in(&self) -> Result<()> {
        if !self.is_signed_in.load(Ordering::Relaxed) {
            self.ask(&[]).await?;
        }
        Ok(())
    }

    pub(super) fn forget_rights(&self) {
        self.known.lock().rights.clear();
    }

    /// Only a yes is remembered, so a new right counts at once.
    pub(super) async fn rights_to_write(&self, topic: &str) -> Result<Rights> {
        let _asking = self.asking.lock().await;
        let known = self.known.lock().fresh(topic).filter(|it| it.topic.may_write() && it.topic.id != 0).cloned();
        match known {
            Some(rights) => Ok(rights),
            None => {
                self.learn_rights([topic.to_owned()]).await?;
                let rights = self.known.lock().rights.get(topic).cloned();
                rights.ok_or_else(|| malformed(format!("the broker has said nothing about {topic:?}")))
            }
        }
    }

    /// Returns `None` if the answer has to wait for the [next fetch](Self::prepare_fetch). The caller is reading the
    /// broker's responses, so it cannot wait for one.
    pub(super) fn may_read(&self, topic: &str) -> Option<bool> {
        let mut known = self.known.lock();
        let may_read = known.fresh(topic).map(|rights| rights.topic.may_read());
        if may_read.is_none() {
            known.wanted.insert(topic.to_owned());
        }
        may_read
    }

    pub(super) fn has_questions(&self) -> bool {
        !self.known.lock().wanted.is_empty()
    }

    pub(super) fn name_of(&self, topic: &TopicKey) -> Option<Arc<str>> {
        match topic {
            TopicKey::Name(name) => Some(name.as_str().into()),
            TopicKey::Id(id) => self.known.lock().names.get(id).cloned(),
        }
    }

    /// Learns the names of a fetch's topics, and the rights that the last fetch needed.
    pub(super) async fn prepare_fetch(&self, topics: impl Iterator<Item = &TopicKey>) -> Result<()> {
        let (nameless, wanted) = {
            let mut known = self.known.lock();
            let is_nameless = |topic: &&TopicKey| matches!(topic, TopicKey::Id(id) if !known.names.contains_key(id));
            (Vec::from_iter(topics.filter(is_nameless).cloned()), mem::take(&mut known.wanted))
        };
        if !nameless.is_empty() {
            let named = self.ask(&nameless).await?.topics.into_iter().filter(|topic| !topic.name.is_empty());
            self.known.lock().names.extend(named.map(|topic| (topic.id, topic.name.into())));
        }
        if !wanted.is_empty() {
            self.learn_rights(wanted).await?;
        }
        Ok(())
    }

    pub(super) async fn ask(&self, topics: &[TopicKey]) -> Result<Metadata> {
        let (answer, answered) = oneshot::channel();
        let ask = async {
            self.questions.send(Question { request: metadata::request(topics), answer }).await.ok()?;
            answered.await.ok()
        };
        let answer = timeout(ANSWER_WITHIN, ask).await.ok().flatten();
        answer.ok_or_else(|| Error::new(ErrorKind::Unavailable, "the broker has not said what the client may do"))
    }

    async fn learn_rights(&self, topics: impl IntoIterator<Item = String>) -> Result<()> {
        let topics = Vec::from_iter(topics.into_iter().map(TopicKey::Name));
        let Metadata { cluster_id, topics, .. } = self.ask(&topics).await?;
        let learnt = Instant::now();
        let mut known = self.known.lock();
        known.rights.retain(|_, rights| rights.is_fresh());
        for topic in topics {
            known.rights.insert(topic.name.clone(), Rights { topic, cluster_id: cluster_id.clone(), learnt });
        }
        Ok(())
    }
}

impl Known {
    fn fresh(&self, topic: &str) -> Option<&Rights> {
        self.rights.get(topic).filter(|rights| rights.is_fresh())
    }
}

impl Rights {
    fn is_fresh(&self) -> bool {
        self.learnt.elapsed() < BELIEVED_FOR
    }
}
