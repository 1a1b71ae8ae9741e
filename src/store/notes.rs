//! The notes that record which cluster and topic a folder belongs to. `docs/format.md` specifies them.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use object_store::path::Path;
use object_store::{ObjectStoreExt, PutPayload};
use parking_lot::Mutex;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use tokio::sync::OnceCell;

use crate::telemetry::Direction;
use crate::wire::names::{Day, topic_folder};
use crate::{ErrorKind, PayloadStore, Result};

const CLUSTER_NOTE: &str = "_cluster-id";
const WRITER_NOTE: &str = "_writer.";
/// It has no second dot, so a release that does not know it ignores it.
const UNKNOWN: &str = "unknown";

/// The characters to escape in a note's name. The cluster ids that Kafka generates contain none of them.
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_');

/// Who wrote a day's objects, according to a note.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Writer {
    Topic(TopicIdentity),
    /// It had no Kafka client, so it may have written for any cluster.
    Unknown,
}

/// The days in which this store has left the note of an unknown writer, or is doing so.
#[derive(Default)]
pub(super) struct NotedDays(Mutex<BTreeMap<(Day, String), Noted>>);

type Noted = Arc<OnceCell<()>>;

/// Identifies the topic that a day's objects were sent to. Two clusters can share a cluster id and a topic name, so it
/// includes the topic id, which is random.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct TopicIdentity {
    pub(crate) cluster_id: String,
    /// The topic id. It is zero if the brokers report none, or the topic does not exist.
    pub(crate) topic_id: u128,
}

impl Writer {
    pub(crate) fn from_note(path: &Path) -> Option<(Day, Self)> {
        let [_, day, name] = path.as_ref().split('/').collect::<Vec<_>>()[..] else { return None };
        let writer = match name.strip_prefix(WRITER_NOTE)?.split_once('.') {
            None => Self::Unknown,
            Some((cluster_id, topic_id)) => Self::Topic(TopicIdentity {
                cluster_id: percent_decode_str(cluster_id).decode_utf8().ok()?.into(),
                topic_id: u128::from_be_bytes(BASE64_URL_SAFE_NO_PAD.decode(topic_id).ok()?.try_into().ok()?),
            }),
        };
        (writer.note_name() == name).then_some((Day::parse(day)?, writer))
    }

    pub(crate) fn note(&self, folder: &Path, day: Day) -> Path {
        // `join` would escape the name a second time.
        Path::parse(format!("{folder}/{day}/{}", self.note_name())).expect("each part is a legal segment")
    }

    fn note_name(&self) -> String {
        match self {
            Self::Topic(it) => {
                format!("{WRITER_NOTE}{}.{}", utf8_percent_encode(&it.cluster_id, ESCAPED), it.topic_id_text())
            }
            Self::Unknown => format!("{WRITER_NOTE}{UNKNOWN}"),
        }
    }
}

impl TopicIdentity {
    /// Formats the topic id as Kafka's tools print it.
    fn topic_id_text(&self) -> String {
        BASE64_URL_SAFE_NO_PAD.encode(self.topic_id.to_be_bytes())
    }
}

impl fmt::Display for TopicIdentity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "topic id {} of cluster {:?}", self.topic_id_text(), self.cluster_id)
    }
}

impl PayloadStore {
    pub(crate) async fn write_writer_note(&self, topic: &str, day: Day, writer: &Writer) -> Result<()> {
        self.put_note(&writer.note(&topic_folder(topic)?, day), PutPayload::new()).await
    }

    /// Says, once a day for each topic, that someone without a Kafka client writes there. Without this note, another
    /// cluster's note could vouch for the day, so no reference may be handed out before it is stored.
    pub(crate) async fn note_unknown_writer(&self, topic: &str, day: Day) -> Result<()> {
        let noted = {
            let mut days = self.0.noted_days.0.lock();
            while days.first_key_value().is_some_and(|((first, _), _)| *first < day) {
                days.pop_first();
            }
            days.entry((day, topic.to_owned())).or_default().clone()
        };
        let write = || self.write_writer_note(topic, day, &Writer::Unknown);
        let write = async || match self.timeouts().retrying(Direction::Produce, write).await {
            // A role that may create objects and not replace them, as is usual at Google, meets another writer's note.
            Err(error) if error.kind() == ErrorKind::Denied => {
                tracing::info!(%error, topic, "the day's note is there already, or may not be written");
                Ok(())
            }
            written => written,
        };
        noted.get_or_try_init(write).await.map(drop)
    }

    /// Reads the id of the cluster that owns a topic's folder from `_cluster-id`, if that note exists.
    pub(crate) async fn cluster_note(&self, topic: &str) -> Result<Option<String>> {
        let timeouts = self.timeouts();
        let note = self.home().found_at.join(&topic_folder(topic)?.join(CLUSTER_NOTE));
        let action = format!("cannot read {note}");
        let read = || timeouts.response(&action, async { self.home().client.get(note.path()).await?.bytes().await });
        match timeouts.retrying(Direction::Consume, read).await {
            Ok(note) => Ok(Some(String::from_utf8_lossy(&note).trim().to_owned())),
            Err(error) if error.kind() == ErrorKind::Missing => Ok(None),
            Err(error) => Err(error),
        }
    }

    pub(crate) async fn write_cluster_note(&self, topic: &str, cluster_id: &str) -> Result<()> {
        self.put_note(&topic_folder(topic)?.join(CLUSTER_NOTE), format!("{cluster_id}\n").into()).await
    }

    /// Writes a note without retrying. On a full disk, retries would delay the deletes that make room for it.
    async fn put_note(&self, path: &Path, content: PutPayload) -> Result<()> {
        let note = self.home().found_at.join(path);
        let put = self.home().client.put(note.path(), content);
        self.timeouts().response(&format!("cannot write {note}"), put).await.map(drop)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// These names are stored, so every later version must be able to read them.
    #[test]
    fn a_note_is_named_for_its_writer_whatever_the_cluster_id_holds() {
        let day = Day::parse("2026-12-25").unwrap();
        for (cluster_id, spelt) in
            [("5L6g3nShT-eMCtK_-X86sw", "5L6g3nShT-eMCtK_-X86sw"), ("a.b/../#1", "a%2Eb%2F%2E%2E%2F%231")]
        {
            let writer = Writer::Topic(TopicIdentity { cluster_id: cluster_id.into(), topic_id: 0xab });
            let note = writer.note(&"videos".into(), day);
            assert_eq!(note.as_ref(), format!("videos/2026-12-25/_writer.{spelt}.AAAAAAAAAAAAAAAAAAAAqw"));
            assert_eq!(Writer::from_note(&note), Some((day, writer)));
            assert_eq!(Writer::from_note(&Path::parse(format!("{note}.bak")).unwrap()), None);
        }
    }
}
