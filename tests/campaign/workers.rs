//! The client processes, kept running the way an init system would.

use std::fs::File;
use std::process::Stdio;

use tokio::process::{Child, Command};

use crate::history::{Event, Group, Recorder};
use crate::resident;
use crate::roles::{GAVE_UP, Role, Spec};

/// The first `STEADY` are never killed or removed, so that a leak has time to show.
const ROLES: [Role; 10] = [
    Role::Producer,
    Role::Member(Group::Concurrent),
    Role::Producer,
    Role::Member(Group::Sequential),
    Role::Member(Group::Sequential),
    Role::Member(Group::Concurrent),
    Role::Member(Group::Pipeline),
    Role::Member(Group::Pipeline),
    Role::Member(Group::Audit),
    Role::Collector,
];
pub const STEADY: usize = 2;
pub const SLOTS: usize = ROLES.len();

pub struct Workers {
    /// The latest one started.
    spec: Spec,
    slots: Vec<Slot>,
    recorder: Recorder,
}

struct Slot {
    running: Option<(u32, Child)>,
    is_wanted: bool,
}

impl Workers {
    pub fn new(spec: Spec, recorder: Recorder) -> Self {
        Self { spec, recorder, slots: (0..SLOTS).map(|_| Slot { running: None, is_wanted: true }).collect() }
    }

    /// Notes the processes that have ended, and starts those that are wanted.
    pub fn supervise(&mut self) {
        for (index, slot) in self.slots.iter_mut().enumerate() {
            if let Some((process, child)) = &mut slot.running
                && let Some(status) = child.try_wait().unwrap()
            {
                if ![Some(0), Some(GAVE_UP.into())].contains(&status.code()) {
                    self.recorder.record_for(*process, Event::Crashed(status.to_string()));
                }
                slot.running = None;
            }
            if slot.running.is_none() && slot.is_wanted {
                self.spec =
                    Spec { role: ROLES[index], slot: index, process: self.spec.process + 1, ..self.spec.clone() };
                let log =
                    File::create(self.spec.folder.join(format!("{}-{:?}.log", self.spec.process, self.spec.role)))
                        .unwrap();
                let mut command = Command::new(std::env::current_exe().unwrap());
                command.args(["worker", &serde_json::to_string(&self.spec).unwrap()]).stdin(Stdio::piped()).stderr(log);
                // Otherwise glibc keeps the room of freed payloads, and resident memory shows the last peak.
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

    /// Undoes any of the three.
    pub async fn restore(&mut self, slot: usize) {
        self.slots[slot].is_wanted = true;
        self.signal(slot, "CONT").await;
    }

    /// Dismisses these roles. Whether they have all left.
    pub fn retire(&mut self, which: impl Fn(Role) -> bool) -> bool {
        let slots = (0..SLOTS).filter(|slot| which(ROLES[*slot]));
        slots.clone().for_each(|slot| self.dismiss(slot));
        self.supervise();
        slots.into_iter().all(|slot| self.slots[slot].running.is_none())
    }

    pub fn sample_memory(&self) {
        for (process, child) in self.slots.iter().filter_map(|slot| slot.running.as_ref()) {
            if let Some(kib) = child.id().and_then(|pid| resident::kib(pid, "VmRSS")) {
                self.recorder.record_for(*process, Event::ResidentKib(kib));
            }
        }
    }

    async fn signal(&self, slot: usize, signal: &str) {
        // The child has not been reaped, so the id is still its own.
        if let Some(pid) = self.slots[slot].running.as_ref().and_then(|(_, child)| child.id()) {
            assert!(Command::new("kill").args(["-s", signal, &pid.to_string()]).status().await.unwrap().success());
        }
    }
}
