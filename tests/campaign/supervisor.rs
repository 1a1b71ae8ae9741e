//! Keeps the workers' processes and the gateway running, the way an init system would.

use std::fs::File;
use std::process::Stdio;

use tokio::process::Child;

use crate::gateway;
use crate::history::{Entry, Event, Recorder, file_of, now};
use crate::resident;
use crate::schedule::Strike;
use crate::servers::signal;
use crate::spec::{Spec, log_of};
use crate::topics::{Group, Topic};
use crate::workers::{self, GAVE_UP, Plain, Role, Style};

const ROLES: [Role; 25] = [
    Role::Producer(Topic::Input),
    Role::Member(Group::Concurrent, Style::Eager),
    Role::Member(Group::Of(Topic::Mixed), Style::Eager),
    Role::Member(Group::Of(Topic::Recreated), Style::Eager),
    Role::Member(Group::Of(Topic::Unclean), Style::Eager),
    Role::Plain(Plain::Member(Group::Plain)),
    Role::Plain(Plain::Producer),
    Role::SideProducer,
    Role::Member(Group::Sequential, Style::Eager),
    Role::PythonMember,
    Role::JavaMember,
    Role::JavaProducer,
    Role::Member(Group::Concurrent, Style::Batches),
    Role::Member(Group::Concurrent, Style::Lazy),
    Role::Pipeline,
    Role::Plain(Plain::Pipeline),
    Role::Member(Group::Of(Topic::Output), Style::Batches),
    Role::Member(Group::Of(Topic::Copy), Style::Eager),
    Role::Member(Group::Resuming, Style::Eager),
    Role::Member(Group::Of(Topic::Compacted), Style::Eager),
    Role::Member(Group::Of(Topic::Expiring), Style::Lazy),
    Role::Copier,
    Role::Collector,
    Role::Plain(Plain::Member(Group::Sequential)),
    Role::Gateway,
];
/// The first few are never killed or removed. A restart would hide a leak, a starved partition or a skip.
pub const STEADY: usize = 7;
const SLOTS: usize = ROLES.len();
/// The gateway comes after the workers, and has faults of its own.
pub const WORKERS: usize = SLOTS - 1;
pub const GATEWAY: usize = WORKERS;

pub struct Supervisor {
    /// That of the latest process.
    spec: Spec,
    slots: Vec<Slot>,
    recorder: Recorder,
    /// The gateways that were sent SIGTERM. One may drain for 25 s, so the next starts beside it, as in a rollout.
    draining: Vec<(u32, Child)>,
}

struct Slot {
    running: Option<(u32, Child)>,
    is_wanted: bool,
}

impl Supervisor {
    pub fn new(spec: Spec, recorder: Recorder) -> Self {
        let slots = (0..SLOTS).map(|_| Slot { running: None, is_wanted: true }).collect();
        Self { spec, recorder, slots, draining: Vec::new() }
    }

    /// Notes the processes that have ended, and starts those that are wanted.
    pub fn supervise(&mut self) {
        self.draining.retain_mut(|(process, child)| {
            let Some(status) = child.try_wait().unwrap() else { return true };
            let event = if status.success() { Event::Drained } else { Event::Crashed(status.to_string()) };
            self.recorder.write(&Entry { micros: now(), process: *process, event });
            false
        });
        for (index, slot) in self.slots.iter_mut().enumerate() {
            if let Some((process, child)) = &mut slot.running
                && let Some(status) = child.try_wait().unwrap()
            {
                let is_orderly = match index {
                    // It gives up at its start if it cannot reach the store or the brokers.
                    GATEWAY => status.code() == Some(1) && !gateway::has_started(&self.spec.folder, *process),
                    _ => [Some(0), Some(GAVE_UP)].contains(&status.code()),
                };
                if !is_orderly {
                    let event = Event::Crashed(status.to_string());
                    self.recorder.write(&Entry { micros: now(), process: *process, event });
                }
                slot.running = None;
            }
            if slot.running.is_none() && slot.is_wanted {
                self.spec =
                    Spec { role: ROLES[index], slot: index, process: self.spec.process + 1, ..self.spec.clone() };
                let log = log_of(&self.spec.folder, self.spec.process, self.spec.role);
                if index == GATEWAY {
                    self.recorder.write(&Entry { micros: now(), process: self.spec.process, event: Event::IsGateway });
                }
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

    pub fn gateway_serves(&self) -> bool {
        let running = self.slots[GATEWAY].running.as_ref();
        running.is_some_and(|(process, _)| gateway::has_started(&self.spec.folder, *process))
    }

    pub async fn strike_gateway(&mut self, strike: Strike) {
        let Some((process, _)) = self.slots[GATEWAY].running else { return };
        self.recorder.write(&Entry { micros: now(), process, event: Event::Struck(strike) });
        match strike {
            Strike::Kill => self.kill(GATEWAY).await,
            Strike::Freeze => self.freeze(GATEWAY).await,
            Strike::Stop => {
                self.signal(GATEWAY, "TERM").await;
                self.slots[GATEWAY].is_wanted = false;
                self.draining.extend(self.slots[GATEWAY].running.take());
            }
        }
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

    pub fn sample_memory(&self, which: impl Fn(Role) -> bool) {
        for (slot, role) in self.slots.iter().zip(ROLES).filter(|(_, role)| which(*role)) {
            let Some((process, child)) = &slot.running else { continue };
            // On a busy machine a JVM takes long to start, and grows until its first records have gone through.
            let is_starting = matches!(role, Role::JavaMember | Role::JavaProducer)
                && file_of(&self.spec.folder, *process).metadata().map_or(true, |history| history.len() == 0);
            let is_idle = role == Role::Gateway && !self.gateway_serves();
            if !is_starting
                && !is_idle
                && let Some(kib) = child.id().and_then(|pid| resident::kib(pid, "VmRSS"))
            {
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
