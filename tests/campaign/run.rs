//! One seed: the faults, the recovery, and the verdict.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use crate::checker;
use crate::history::{At, Entry, Event, GROUPS, Group, History, Recorder, read_entries};
use crate::roles::{Role, Spec};
use crate::schedule::{Fault, Outage, schedule};
use crate::servers::{LOG, S3, Servers, Weather};
use crate::survey::{self, Offsets};
use crate::workers::Workers;

const TICK: Duration = Duration::from_millis(100);

/// A group that has not reached the end this long after the last fault never will.
const RECOVERY: Duration = Duration::from_secs(120);

type Latest = Arc<Mutex<BTreeMap<(Group, i32), i64>>>;

#[derive(Default)]
pub struct Totals {
    records: usize,
    offloaded: usize,
    not_sent: usize,
    aborted: usize,
    collected: u64,
    faults: usize,
    memory_growth_mib: u64,
    pub anomalies: usize,
}

pub async fn run(servers: &mut Servers, seed: u64, duration: Duration) -> Totals {
    let (folder, name) = (tempfile::tempdir().unwrap(), format!("seed-{seed}-{}", uuid::Uuid::new_v4().simple()));
    let spec = Spec {
        seed,
        name,
        endpoint: servers.endpoint.clone(),
        folder: folder.path().into(),
        role: Role::Collector,
        slot: 0,
        process: 0,
    };
    survey::create_topics(&spec).await;
    let recorder = Recorder::open(&spec.folder, 0);
    let (mut workers, outages) = (Workers::new(spec.clone(), recorder.clone()), schedule(seed, duration));
    let committed = watch_commits(&spec, recorder);

    inflict(&outages, servers, &mut workers).await;
    servers.await_health().await;
    // The collector makes a last run, beside the groups that are still catching up.
    workers.supervise();
    for leaving in [Role::Producer, Role::Collector] {
        while !workers.retire(|role| role == leaving) {
            sleep(TICK).await;
        }
    }
    let mut history = drain(&spec, &mut workers, &committed).await;
    drop((workers, committed));

    // The store can finish an upload long after its client gave up. Cleanup answers only for what was there before it.
    let before = survey::stored(&spec).await;
    // No producer is left, so no object is about to be named.
    while let Err(error) = (Spec { endpoint: format!("http://{S3}"), ..spec.clone() }).collect(Duration::ZERO).await {
        assert!(error.is_retriable(), "{error}");
    }
    history.referenced = survey::scan(&spec.topic(Group::Pipeline), "read_uncommitted").await.1;
    let offloaded = history.referenced.len();
    history.referenced.extend(survey::scan(&spec.topic(Group::Audit), "read_uncommitted").await.1);
    (history.stored, history.entries) = (&before & &survey::stored(&spec).await, read_entries(&spec.folder));

    let anomalies = report(&history);
    if anomalies > 0 {
        std::fs::copy(servers.log(), spec.folder.join(LOG)).unwrap();
        println!("  the history is in {}, and the faults were {outages:?}", folder.keep().display());
    }
    let count = |which: fn(&Event) -> bool| history.entries.iter().filter(|entry| which(&entry.event)).count();
    let growth =
        checker::memory_floors(&history).into_iter().map(|(_, [early, late])| late.saturating_sub(early) >> 10);
    // A run in which little happens finds nothing, and shows nothing.
    assert!(offloaded as u64 >= 10 * duration.as_secs(), "only {offloaded} offloaded records got through");
    assert!(count(|event| matches!(event, Event::Collected(_))) > 0, "gc never finished a run");
    let deleted = |entry: &Entry| if let Event::Collected(objects) = entry.event { objects } else { 0 };
    Totals {
        collected: history.entries.iter().map(deleted).sum(),
        records: history.input.len(),
        offloaded,
        not_sent: count(|event| matches!(event, Event::NotSent(_))),
        aborted: count(|event| matches!(event, Event::Aborted(_))),
        faults: outages.len(),
        memory_growth_mib: growth.max().unwrap_or(0),
        anomalies,
    }
}

async fn inflict(outages: &[Outage], servers: &mut Servers, workers: &mut Workers) {
    let mut steps: Vec<_> = outages
        .iter()
        .flat_map(|outage| [(outage.from, outage.fault, true), (outage.until, outage.fault, false)])
        .collect();
    steps.sort_by_key(|(time, ..)| *time);
    let (started, mut ticks) = (Instant::now(), 0);
    for (time, fault, begins) in steps {
        while started.elapsed() < time {
            workers.supervise();
            if ticks % 10 == 0 {
                workers.sample_memory();
            }
            ticks += 1;
            sleep(TICK).await;
        }
        match (fault, begins) {
            (Fault::KillWorker(slot), true) => workers.kill(slot).await,
            (Fault::FreezeWorker(slot), true) => workers.freeze(slot).await,
            (Fault::RemoveWorker(slot), true) => workers.dismiss(slot),
            (Fault::KillWorker(slot) | Fault::FreezeWorker(slot) | Fault::RemoveWorker(slot), false) => {
                workers.restore(slot).await
            }
            (Fault::KillServer(server), true) => servers.kill(server).await,
            (Fault::KillServer(server), false) => servers.revive(server),
            (Fault::Store(weather), _) => *servers.weather.lock() = if begins { weather } else { Weather::Fair },
        }
    }
}

/// Records each change of a group's offsets, for as long as the result is held.
fn watch_commits(spec: &Spec, recorder: Recorder) -> Latest {
    let (latest, offsets) = (Latest::default(), Offsets::new(spec));
    let watched = Arc::downgrade(&latest);
    std::thread::spawn(move || {
        while let Some(latest) = watched.upgrade() {
            for (group, at) in offsets.committed() {
                let mut latest = latest.lock();
                if latest.insert((group, at.0), at.1) != Some(at.1) {
                    recorder.record(Event::Committed(group, at));
                }
            }
            std::thread::sleep(TICK * 2);
        }
    });
    latest
}

/// Waits until the pipeline has copied everything and every group has committed the end. Gives the two logs.
async fn drain(spec: &Spec, workers: &mut Workers, committed: &Latest) -> History {
    let (deadline, mut history) = (Instant::now() + RECOVERY, History::default());
    let has_finished = |group: Group, history: &History| {
        let committed = committed.lock();
        history
            .log(group)
            .keys()
            .all(|At(partition, offset)| committed.get(&(group, *partition)).is_some_and(|next| next > offset))
    };
    loop {
        history.input = survey::scan(&spec.topic(Group::Pipeline), "read_committed").await.0;
        history.output = survey::scan(&spec.topic(Group::Audit), "read_committed").await.0;
        let is_copied = history.output.len() >= history.input.len();
        if Instant::now() > deadline || (is_copied && GROUPS.into_iter().all(|group| has_finished(group, &history))) {
            return history;
        }
        for _ in 0..10 {
            workers.supervise();
            sleep(TICK).await;
        }
    }
}

/// Prints each kind of anomaly with an example, and counts them.
fn report(history: &History) -> usize {
    let anomalies: Vec<_> = checker::check(history).into_iter().collect();
    for kind in anomalies.chunk_by(|a, b| std::mem::discriminant(a) == std::mem::discriminant(b)) {
        println!("  {} like {:?}", kind.len(), kind[0]);
    }
    anomalies.len()
}

impl Totals {
    pub fn add(&mut self, other: &Self) {
        self.records += other.records;
        self.offloaded += other.offloaded;
        self.not_sent += other.not_sent;
        self.aborted += other.aborted;
        self.collected += other.collected;
        self.faults += other.faults;
        self.memory_growth_mib = self.memory_growth_mib.max(other.memory_growth_mib);
        self.anomalies += other.anomalies;
    }
}

impl fmt::Display for Totals {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { records, offloaded, not_sent, aborted, collected, faults, memory_growth_mib, anomalies } = self;
        write!(
            f,
            "{records} records ({offloaded} offloaded), {not_sent} more not sent, {aborted} aborted transactions, "
        )?;
        write!(
            f,
            "{collected} orphans deleted meanwhile, {faults} faults, memory up by at most {memory_growth_mib} MiB, {anomalies} anomalies"
        )
    }
}
