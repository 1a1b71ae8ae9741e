//! The notes that record which cluster and topic a folder belongs to. `docs/format.md` specifies them.

use std::fmt;

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use object_store::path::Path;
use object_store::{ObjectStoreExt, PutPayload};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};

use super::Folder;
use crate::store::name::{Day, topic_folder};
use crate::telemetry::Direction;
use crate::{ErrorKind, PayloadStore, Result};

const CLUSTER_NOTE: &str = "_cluster-id";
const WRITER_NOTE: &str = "_writer.";

/// The characters to escape in a note's name. The cluster ids that Kafka generates contain none of them.
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_');

/// Identifies the topic that a day's objects were sent to. Two clusters can share a cluster id and a topic name, so it
/// includes the topic id, which is random.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Writer {
    pub(crate) cluster_id: String,
    /// The topic id. It is zero if the brokers report none, or the topic does not exist.
    pub(crate) topic_id: u128,
}

impl Writer {
    pub(super) fn from_note(path: &Path) -> Option<(Day, Self)> {
        let [_, day, name] = path.as_ref().split('/').collect::<Vec<_>>()[..] else { return None };
        let (cluster_id, topic_id) = name.strip_prefix(WRITER_NOTE)?.split_once('.')?;
        let writer = Self {
            cluster_id: percent_decode_str(cluster_id).decode_utf8().ok()?.into(),
            topic_id: u128::from_be_bytes(BASE64_URL_SAFE_NO_PAD.decode(topic_id).ok()?.try_into().ok()?),
        };
        (writer.note_name() == name).then_some((Day::parse(day)?, writer))
    }

    fn note(&self, folder: &Path, day: Day) -> Path {
        // `join` would escape the name a second time.
        Path::parse(format!("{folder}/{day}/{}", self.note_name())).expect("each part is a legal segment")
    }

    fn note_name(&self) -> String {
        format!("{WRITER_NOTE}{}.{}", utf8_percent_encode(&self.cluster_id, ESCAPED), self.topic_id_text())
    }

    /// Formats the topic id as Kafka's tools print it.
    fn topic_id_text(&self) -> String {
        BASE64_URL_SAFE_NO_PAD.encode(self.topic_id.to_be_bytes())
    }
}

impl fmt::Display for Writer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "topic id {} of cluster {:?}", self.topic_id_text(), self.cluster_id)
    }
}

impl PayloadStore {
    pub(crate) async fn write_writer_note(&self, topic: &str, day: Day, writer: &Writer) -> Result<()> {
        self.put_note(&writer.note(&topic_folder(topic)?, day), PutPayload::new()).await
    }

    /// Writes a note without retrying. On a full disk, retries would delay the deletes that make room for it.
    async fn put_note(&self, path: &Path, content: PutPayload) -> Result<()> {
        let note = self.home().found_at.join(path);
        let put = self.home().client.put(note.path(), content);
        self.settings().timeouts.answer(&format!("cannot write {note}"), put).await.map(drop)
    }
}

impl Folder {
    /// Reads the id of the cluster that owns the folder from `_cluster-id`, if that note exists.
    pub(crate) async fn cluster_note(&self) -> Result<Option<String>> {
        let timeouts = &self.store.settings().timeouts;
        let action = format!("cannot read {self}/{CLUSTER_NOTE}");
        let note = self.in_client(&self.path).join(CLUSTER_NOTE);
        let read = || timeouts.answer(&action, async { self.store.home().client.get(&note).await?.bytes().await });
        match timeouts.retrying(Direction::Consume, read).await {
            Ok(note) => Ok(Some(String::from_utf8_lossy(&note).trim().to_owned())),
            Err(error) if error.kind() == ErrorKind::Missing => Ok(None),
            Err(error) => Err(error),
        }
    }

    pub(crate) async fn write_cluster_note(&self, cluster_id: &str) -> Result<()> {
        self.store.put_note(&self.path.clone().join(CLUSTER_NOTE), format!("{cluster_id}\n").into()).await
    }

    pub(crate) async fn write_writer_note(&self, day: Day, writer: &Writer) -> Result<()> {
        self.store.write_writer_note(self.path.as_ref(), day, writer).await
    }

    pub(crate) fn path_of_note(&self, day: Day, writer: &Writer) -> Path {
        writer.note(&self.path, day)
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
            let writer = Writer { cluster_id: cluster_id.into(), topic_id: 0xab };
            let note = writer.note(&"videos".into(), day);
            assert_eq!(note.as_ref(), format!("videos/2026-12-25/_writer.{spelt}.AAAAAAAAAAAAAAAAAAAAqw"));
            assert_eq!(Writer::from_note(&note), Some((day, writer)));
            assert_eq!(Writer::from_note(&Path::parse(format!("{note}.bak")).unwrap()), None);
        }
    }
}
