//! Keeps the workers' processes running, the way an init system would.

use std::fs::File;
use std::process::Stdio;

use tokio::process::Child;

use crate::history::{Entry, Event, Recorder, now};
use crate::resident;
use crate::servers::signal;
use crate::spec::Spec;
use crate::topics::{Group, Topic};
use crate::workers::{self, GAVE_UP, Role, Style};

const ROLES: [Role; 21] = [
    Role::Producer(Topic::Input),
    Role::Member(Group::Concurrent, Style::Eager),
    Role::Member(Group::Of(Topic::Mixed), Style::Eager),
    Role::Member(Group::Of(Topic::Recreated), Style::Eager),
    Role::Member(Group::Of(Topic::Unclean), Style::Eager),
    Role::Producer(Topic::Input),
    Role::SideProducer,
    Role::Member(Group::Sequential, Style::Eager),
    Role::PythonMember,
    Role::JavaMember,
    Role::Member(Group::Concurrent, Style::Batches),
    Role::Member(Group::Concurrent, Style::Lazy),
    Role::Pipeline,
    Role::Pipeline,
    Role::Member(Group::Of(Topic::Output), Style::Batches),
    Role::Member(Group::Of(Topic::Copy), Style::Eager),
    Role::Member(Group::Resuming, Style::Eager),
    Role::Member(Group::Of(Topic::Compacted), Style::Eager),
    Role::Member(Group::Of(Topic::Expiring), Style::Lazy),
    Role::Copier,
    Role::Collector,
];
/// The first few are never killed or removed. A restart would hide a leak, a starved partition or a skip.
pub const STEADY: usize = 5;
pub const SLOTS: usize = ROLES.len();

pub struct Supervisor {
    /// That of the latest process.
    spec: Spec,
    slots: Vec<Slot>,
    recorder: Recorder,
}

struct Slot {
    running: Option<(u32, Child)>,
    is_wanted: bool,
}

impl Supervisor {
    pub fn new(spec: Spec, recorder: Recorder) -> Self {
        Self { spec, recorder, slots: (0..SLOTS).map(|_| Slot { running: None, is_wanted: true }).collect() }
    }

    /// Notes the processes that have ended, and starts those that are wanted.
    pub fn supervise(&mut self) {
        for (index, slot) in self.slots.iter_mut().enumerate() {
            if let Some((process, child)) = &mut slot.running
                && let Some(status) = child.try_wait().unwrap()
            {
                if ![Some(0), Some(GAVE_UP)].contains(&status.code()) {
                    let event = Event::Crashed(status.to_string());
                    self.recorder.write(&Entry { micros: now(), process: *process, event });
                }
                slot.running = None;
            }
            if slot.running.is_none() && slot.is_wanted {
                self.spec =
                    Spec { role: ROLES[index], slot: index, process: self.spec.process + 1, ..self.spec.clone() };
                let log = self.spec.folder.join(format!("{}-{:?}.log", self.spec.process, self.spec.role));
                let mut command = workers::command(&self.spec);
                command.stdin(Stdio::piped()).stderr(File::create(log).unwrap());
                // Otherwise glibc keeps the memory of freed payloads, and resident memory shows the last peak.
                command.env("MALLOC_MMAP_THRESHOLD_", "65536");
                slot.running = Some((self.spec.process, command.kill_on_drop(true).spawn().unwrap()));
            }
        }
    }

    pub async fn kill(&mut self, slot: usize) {
        self.slots[slot].is_wanted = false;
        if let Some((_, mut child)) = self.slots[slot].running.take() {
            child.kill().await.unwrap();
        }
    }

    /// Asks the process to finish and leave.
    pub fn dismiss(&mut self, slot: usize) {
        self.slots[slot].is_wanted = false;
        self.slots[slot].running.iter_mut().for_each(|(_, child)| drop(child.stdin.take()));
    }

    pub async fn freeze(&self, slot: usize) {
        self.signal(slot, "STOP").await;
    }

    /// Undoes a kill, a dismissal or a freeze.
    pub async fn restore(&mut self, slot: usize) {
        self.slots[slot].is_wanted = true;
        self.signal(slot, "CONT").await;
    }

    /// Dismisses these roles, and tells whether they have all left.
    pub fn retire(&mut self, which: impl Fn(Role) -> bool) -> bool {
        let slots = (0..SLOTS).filter(|slot| which(ROLES[*slot]));
        slots.clone().for_each(|slot| self.dismiss(slot));
        self.supervise();
        slots.into_iter().all(|slot| self.slots[slot].running.is_none())
    }

    pub fn sample_memory(&self) {
        for (process, child) in self.slots.iter().filter_map(|slot| slot.running.as_ref()) {
            if let Some(kib) = child.id().and_then(|pid| resident::kib(pid, "VmRSS")) {
                self.recorder.write(&Entry { micros: now(), process: *process, event: Event::ResidentKib(kib) });
            }
        }
    }

    async fn signal(&self, slot: usize, name: &str) {
        if let Some((_, child)) = &self.slots[slot].running {
            signal(child, name).await;
        }
    }
}
