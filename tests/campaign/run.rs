//! One seed: the faults, the recovery, and the verdict.

use std::time::{Duration, SystemTime};

use futures::future::join_all;
use kafka_claim_check::cleanup::Gc;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};

use crate::checker::{self, Anomaly};
use crate::gateway;
use crate::history::{History, Recorder, read_entries};
use crate::observers::{Commits, take_snapshots};
use crate::schedule::{Fault, Outage, schedule};
use crate::servers::s3::Responses;
use crate::servers::{LOG, Servers, disk};
use crate::spec::Spec;
use crate::strikes::Strikes;
use crate::supervisor::{GATEWAY, Supervisor};
use crate::survey;
use crate::topics::{Group, Store, Topic};
use crate::totals::Totals;
use crate::workers::{
    Plain, Role, collect_all, collect_slowly, fill_before_recreation, resend_one_reference, send_lasting_records,
};

const TICK: Duration = Duration::from_millis(100);

/// A group that has not reached the end this long after the last fault never will.
const RECOVERY: Duration = Duration::from_secs(120);

pub async fn run(servers: &mut Servers, seed: u64, duration: Duration) -> Totals {
    servers.await_health().await;
    let folder = tempfile::tempdir().unwrap();
    let spec = Spec {
        seed,
        name: format!("seed-{seed}-{}", uuid::Uuid::new_v4().simple()),
        folder: folder.path().into(),
        faults_end: SystemTime::now() + duration,
        role: Role::Collector,
        slot: 0,
        process: 0,
    };
    join_all(Topic::ALL.map(|topic| survey::create_topic(&spec, topic))).await;
    std::fs::create_dir(disk::folder().join(&spec.name)).unwrap();
    fill_before_recreation(&spec).await;
    let recorder = Recorder::open(&spec.folder, spec.process);
    let commits = Commits::watch(&spec, &recorder);
    let mut background = JoinSet::new();
    background.spawn(resend_one_reference(&spec).await);
    background.spawn(collect_slowly(spec.clone()));
    background.spawn(take_snapshots(spec.clone(), recorder.clone()));
    let mut supervisor = Supervisor::new(spec.clone(), recorder);

    let outages = schedule(seed, duration);
    servers.s3.hanging_link.set_cut(true);
    inflict(&outages, &spec, servers, &mut supervisor).await;
    servers.s3.hanging_link.set_cut(false);
    servers.revive();
    background.shutdown().await;
    // The collector makes its last runs beside the groups that are still catching up.
    supervisor.supervise();
    let writes = |role| {
        matches!(role, Role::Producer(_) | Role::JavaProducer | Role::SideProducer | Role::Plain(Plain::Producer))
    };
    while !supervisor.retire(|role| writes(role) || role == Role::Collector) {
        sleep(TICK).await;
    }
    send_lasting_records(&spec).await;
    let mut history = drain(&spec, &mut supervisor, &commits).await;
    drop((supervisor, commits));
    history.entries.extend(gateway::panics(&spec.folder));

    history.before_cleanup = survey::objects(&spec).await;
    clean_up(&spec).await;
    history.after_cleanup = survey::objects(&spec).await;
    join_all(Topic::ALL.map(|topic| survey::delete_topic(&spec, topic))).await;
    std::fs::remove_dir_all(disk::folder().join(&spec.name)).unwrap();

    let anomalies = Vec::from_iter(checker::check(&history));
    let totals = Totals::of(&history, duration, outages.len(), anomalies.len());
    if !anomalies.is_empty() || !totals.shortfalls.is_empty() || std::env::var_os("KEEP_HISTORY").is_some() {
        report(&anomalies);
        std::fs::copy(servers.log(), spec.folder.join(LOG)).unwrap();
        std::fs::write(
            spec.folder.join("findings.txt"),
            format!("{outages:#?}\n{anomalies:#?}\n{:?}\n{:?}", history.before_cleanup, history.after_cleanup),
        )
        .unwrap();
        println!("  the faults, the anomalies and the history are in {}", folder.keep().display());
    }
    totals
}

async fn inflict(outages: &[Outage], spec: &Spec, servers: &mut Servers, supervisor: &mut Supervisor) {
    let ends = |outage: &Outage| [(outage.during.start, outage.fault, true), (outage.during.end, outage.fault, false)];
    let mut steps: Vec<_> = outages.iter().flat_map(ends).collect();
    steps.sort_by_key(|(time, ..)| *time);
    let mut strikes = Strikes::among(outages);
    let started = Instant::now();
    let mut ticks = 0;
    // The topic can be created only while all brokers are up, and the schedule must not wait for that.
    let mut recreating = JoinSet::new();
    for (time, fault, begins) in steps {
        while started.elapsed() < time {
            supervisor.supervise();
            strikes.advance(started.elapsed(), supervisor).await;
            // The gateway's lives are shorter, so it is sampled more often.
            if ticks % 2 == 0 {
                supervisor.sample_memory(|role| ticks % 10 == 0 || role == Role::Gateway);
            }
            ticks += 1;
            sleep(TICK).await;
        }
        match fault {
            Fault::KillWorker(slot) if begins => supervisor.kill(slot).await,
            Fault::FreezeWorker(slot) if begins => supervisor.freeze(slot).await,
            Fault::RemoveWorker(slot) if begins => supervisor.dismiss(slot),
            Fault::KillWorker(slot) | Fault::FreezeWorker(slot) | Fault::RemoveWorker(slot) => {
                supervisor.restore(slot).await
            }
            Fault::KillBroker(index) if begins => servers.brokers[index].server.kill().await,
            Fault::KillBroker(index) => servers.brokers[index].server.revive(),
            Fault::FreezeBroker(index) => servers.brokers[index].server.set_frozen(begins).await,
            Fault::CutClientsFromBroker(index) => servers.brokers[index].from_clients.set_cut(begins),
            Fault::CutBrokersFromBroker(index) => servers.brokers[index].from_brokers.set_cut(begins),
            Fault::RecreateTopic if begins => _ = recreating.spawn(recreate_topic(spec.clone())),
            Fault::RecreateTopic => {}
            Fault::KillS3 if begins => servers.s3.server.kill().await,
            Fault::KillS3 => servers.s3.server.revive(),
            Fault::CutS3 => servers.s3.link.set_cut(begins),
            Fault::SpoilS3(how) => *servers.s3.responses.lock() = if begins { how } else { Responses::Normal },
            Fault::FreezeDataNode(index) => servers.hdfs.data_nodes[index].set_frozen(begins).await,
            Fault::FillDisk => disk::set_full(begins),
            // `strikes` times these.
            Fault::Gateway(_) => {}
        }
    }
    supervisor.restore(GATEWAY).await;
    recreating.join_all().await;
}

async fn recreate_topic(spec: Spec) {
    survey::delete_topic(&spec, Topic::Recreated).await;
    survey::create_topic(&spec, Topic::Recreated).await;
}

/// Waits until everything has been copied and every group has read to the end.
async fn drain(spec: &Spec, supervisor: &mut Supervisor, commits: &Commits) -> History {
    let deadline = Instant::now() + RECOVERY;
    let input = survey::logs(spec).await.remove(&Topic::Input).unwrap();
    let mut pause = async || {
        for _ in 0..10 {
            supervisor.supervise();
            sleep(TICK).await;
        }
    };
    // The whole history is slow to read, so it first waits for the group that usually ends last.
    while !commits.covers(Group::Pipeline, &input) && Instant::now() < deadline - RECOVERY / 2 {
        pause().await;
    }
    loop {
        pause().await;
        let history =
            History { entries: read_entries(&spec.folder), logs: survey::logs(spec).await, ..Default::default() };
        if Instant::now() > deadline || checker::is_finished(&history) {
            return history;
        }
    }
}

/// No producer is left, so no grace period is needed.
async fn clean_up(spec: &Spec) {
    for store in Store::ALL {
        let mut gc = Gc::all_topics().grace(Duration::ZERO);
        if store == Topic::Recreated.store() {
            gc = gc.topic(spec.topic(Topic::Recreated));
        }
        while let Err(error) = collect_all(spec, store, gc.clone()).await {
            assert!(error.is_retriable(), "{error}");
        }
    }
}

/// Prints each kind of anomaly with an example.
fn report(anomalies: &[Anomaly]) {
    for kind in anomalies.chunk_by(|a, b| std::mem::discriminant(a) == std::mem::discriminant(b)) {
        println!("  {} like {:?}", kind.len(), kind[0]);
    }
}
