//! What the clients saw, and what the servers held in the end.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::Write;
use std::path::Path;
use std::sync::Arc;
use std::time::UNIX_EPOCH;

use serde::{Deserialize, Serialize};

pub const PARTITIONS: i32 = 4;

/// The process that made a record or a transaction, and its count there.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Id(pub u32, pub u64);

/// A partition and an offset.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct At(pub i32, pub i64);

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Group {
    Sequential,
    Concurrent,
    /// Copies the input to the output in transactions.
    Pipeline,
    /// Reads the output.
    Audit,
}

pub const GROUPS: [Group; 4] = [Group::Sequential, Group::Concurrent, Group::Pipeline, Group::Audit];

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Event {
    Acknowledged(Id, At),
    NotSent(Id),
    OutcomeUnknown,
    /// The partition has been assigned or seeked, so its next record may be any.
    Restarted(i32),
    Handed {
        group: Group,
        at: At,
        id: Id,
        whole: bool,
        transaction: Option<Id>,
    },
    Done(Group, At),
    /// The error was one that waiting does not mend.
    Unresolved {
        at: At,
        kind: String,
    },
    Aborted(Id),
    /// Seen on the broker.
    Committed(Group, At),
    /// A run of `gc` beside the others has ended, and deleted this many objects.
    Collected(u64),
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
    /// The records that a `read_committed` consumer sees.
    pub input: BTreeMap<At, Id>,
    pub output: BTreeMap<At, Id>,
    /// The objects that any record names, aborted ones too, and those in the store both before and after a last cleanup.
    pub referenced: BTreeSet<String>,
    pub stored: BTreeSet<String>,
}

/// Each entry is one unbuffered write, so a kill loses none.
#[derive(Clone)]
pub struct Recorder(Arc<File>, u32);

impl Recorder {
    pub fn open(folder: &Path, process: u32) -> Self {
        Self(
            Arc::new(File::options().create(true).append(true).open(folder.join(format!("{process}.jsonl"))).unwrap()),
            process,
        )
    }

    pub fn record(&self, event: Event) {
        self.record_for(self.1, event);
    }

    pub fn record_for(&self, process: u32, event: Event) {
        let entry = Entry { micros: UNIX_EPOCH.elapsed().unwrap().as_micros() as u64, process, event };
        (&*self.0).write_all((serde_json::to_string(&entry).unwrap() + "\n").as_bytes()).unwrap();
    }
}

pub fn read_entries(folder: &Path) -> Vec<Entry> {
    let files = folder.read_dir().unwrap().map(|file| file.unwrap().path());
    let texts = files
        .filter(|path| path.extension() == Some("jsonl".as_ref()))
        .map(|path| std::fs::read_to_string(path).unwrap());
    // A kill can cut a process's last write short.
    let parse = |text: String| -> Vec<Entry> {
        text.split_inclusive('\n')
            .filter(|line| line.ends_with('\n'))
            .map(|line| serde_json::from_str(line).unwrap())
            .collect()
    };
    texts.flat_map(parse).collect()
}

impl History {
    pub fn log(&self, group: Group) -> &BTreeMap<At, Id> {
        if group == Group::Audit { &self.output } else { &self.input }
    }
}
