//! What the clients saw, and what the servers held.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::UNIX_EPOCH;

use rdkafka::message::Headers;
use serde::{Deserialize, Serialize};

use crate::schedule::Strike;
use crate::topics::{Group, Topic};

/// The process that made a record or a transaction, and its count there.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Id(pub u32, pub u64);

/// A partition and an offset.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct At(pub i32, pub i64);

pub type Log = BTreeMap<At, Id>;

/// The members in Python and Java write `Restarted`, `Handed` and `Done` too, and Java's producer the first three.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Event {
    Acknowledged(Topic, At, Id),
    NotSent(Topic, Id),
    OutcomeUnknown(Topic),
    /// The partition has been assigned or seeked, so its next record may be any.
    Restarted(i32),
    Handed(Group, At, Id),
    /// The record just handed over was written in this transaction.
    InTransaction(At, Id),
    /// With the CRC-32 of the payload.
    Done(Group, At, Id, u32),
    /// The error was one that waiting does not mend.
    Unresolved(Group, At, String),
    Aborted(Id),
    /// Seen on the broker.
    Committed(Group, At),
    /// `erase` is about to be run on this record.
    Erasing(Topic, Id),
    /// `erase` has reported this object as erased.
    Erased(String),
    /// A run of `gc` beside the others has ended, and deleted this many objects.
    Collected(u64),
    /// What a plain consumer read, in a scan that began at the entry's time.
    Snapshot(Topic, Vec<(At, Id)>),
    /// This process is a plain client of the gateway.
    BehindGateway,
    IsGateway,
    /// The gateway was serving until now.
    Struck(Strike),
    /// The gateway has exited with 0 after SIGTERM.
    Drained,
    Crashed(String),
    ResidentKib(u64),
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Entry {
    pub micros: u64,
    pub process: u32,
    pub event: Event,
}

#[derive(Debug, Default)]
pub struct History {
    /// Each process's entries are in the order that it wrote them.
    pub entries: Vec<Entry>,
    /// The records that a `read_committed` consumer saw, after the last entry.
    pub logs: BTreeMap<Topic, Log>,
    pub before_cleanup: Objects,
    pub after_cleanup: Objects,
}

/// Objects by their file name.
#[derive(Debug, Default, Clone)]
pub struct Objects {
    /// With a record that names each. Aborted records count.
    pub referenced: BTreeMap<String, (Topic, Id)>,
    pub stored: BTreeSet<String>,
    /// Those that have an erasure marker.
    pub erased: BTreeSet<String>,
}

/// Each entry is one unbuffered write, so a kill loses none.
#[derive(Clone)]
pub struct Recorder {
    file: Arc<File>,
    process: u32,
}

impl Recorder {
    pub fn open(folder: &Path, process: u32) -> Self {
        let file = File::options().create(true).append(true).open(file_of(folder, process)).unwrap();
        Self { file: Arc::new(file), process }
    }

    pub fn record(&self, event: Event) {
        self.write(&Entry { micros: now(), process: self.process, event });
    }

    pub fn write(&self, entry: &Entry) {
        (&*self.file).write_all((serde_json::to_string(entry).unwrap() + "\n").as_bytes()).unwrap();
    }
}

impl Id {
    /// Mostly small, one in twelve over 1,000 bytes, and a few large enough for several parts.
    pub fn payload(self) -> Vec<u8> {
        let mut random = fastrand::Rng::with_seed(u64::from(self.0) << 32 | self.1);
        let size = match random.u32(..10_000) {
            0..3 => random.usize(5 << 20..7 << 20),
            3..800 => random.usize(1_001..32 << 10),
            _ => random.usize(..=1_000),
        };
        let mut bytes = vec![0; size];
        blake3::Hasher::new().update(&random.u64(..).to_le_bytes()).finalize_xof().fill(&mut bytes);
        bytes
    }

    pub fn to_json(self) -> String {
        serde_json::to_string(&self).unwrap()
    }

    pub fn in_header(headers: Option<&impl Headers>, name: &str) -> Option<Self> {
        let header = headers?.iter().find(|header| header.key == name)?;
        Some(serde_json::from_slice(header.value?).unwrap())
    }
}

pub fn now() -> u64 {
    UNIX_EPOCH.elapsed().unwrap().as_micros() as u64
}

pub fn file_of(folder: &Path, process: u32) -> PathBuf {
    folder.join(format!("{process}.jsonl"))
}

pub fn object_name(uri: &str) -> String {
    uri.rsplit('/').next().unwrap().to_owned()
}

/// All processes' entries up to one moment, although some may still be writing.
pub fn read_entries(folder: &Path) -> Vec<Entry> {
    let began = now();
    let mut entries = Vec::new();
    for path in folder.read_dir().unwrap().map(|file| file.unwrap().path()) {
        if path.extension() == Some("jsonl".as_ref()) {
            let text = std::fs::read_to_string(path).unwrap();
            // A kill can cut a process's last write short.
            let lines = text.split_inclusive('\n').filter(|line| line.ends_with('\n'));
            entries.extend(lines.map(|line| serde_json::from_str::<Entry>(line).unwrap()));
        }
    }
    entries.retain(|entry| entry.micros < began);
    entries
}
