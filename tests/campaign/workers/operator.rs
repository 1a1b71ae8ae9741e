//! The workers that run `gc`, `erase` and `copy`.

use std::time::Duration;

use futures::future::join_all;
use futures::stream::{FuturesUnordered, StreamExt};
use kafka_claim_check::cleanup::Gc;
use kafka_claim_check::operator::{CopyTopic, Erase};
use kafka_claim_check::{Cluster, Result};
use tokio::sync::mpsc;
use tokio::time::{interval, sleep, timeout};

use super::told_to_stop;
use crate::history::{At, Event, Id, Recorder, object_name};
use crate::servers::kafka;
use crate::spec::{GRACE, Spec};
use crate::topics::{Store, Topic};

/// Runs `gc` again and again. Before it stops, it sees one run through on each store.
pub async fn collect(spec: &Spec, recorder: &Recorder) -> Result<()> {
    let finishes = async |store: Store| {
        let deleted = collect_all(spec, store, Gc::all_topics().no_copies(true).grace(GRACE)).await;
        deleted
            .map(|deleted| recorder.record(Event::Collected(deleted)))
            .inspect_err(|error| eprintln!("{error}"))
            .is_ok()
    };
    let each_store = join_all(Store::ALL.map(async |store| {
        loop {
            finishes(store).await;
            sleep(Duration::from_secs(3)).await;
        }
    }));
    tokio::select! { _ = each_store => {} () = told_to_stop() => {} }
    for store in Store::ALL {
        while !finishes(store).await {
            sleep(Duration::from_secs(1)).await;
        }
    }
    Ok(())
}

/// Deletes a store's garbage, and counts it.
pub async fn collect_all(spec: &Spec, store: Store, gc: Gc) -> Result<u64> {
    let cluster = Cluster::connect(&spec.kafka()).await?;
    // A listing needs longer than the other workers' requests.
    let store = spec.store(store).retry_for(Duration::from_secs(15)).build()?;
    // Not every writer knows its cluster.
    let report = gc.adopt(true).settle(Duration::ZERO).delete(true).run_each(&cluster, &store).await?;
    let recreated = spec.topic(Topic::Recreated);
    // That folder is rightly refused while it has only the old topic's notes.
    let is_expected = |topic: &String, outcome: &Result<_>| {
        *topic == recreated && outcome.as_ref().is_err_and(|error| error.to_string().contains("use `adopt`"))
    };
    let outcomes = report.topics.into_iter().filter(|(topic, outcome)| !is_expected(topic, outcome));
    outcomes.map(|(_, outcome)| Ok(outcome?.garbage.count)).sum()
}

/// Runs `gc` over a link so slow that the compacted topic's records move past the end of the scan before it reaches them.
///
/// The runs overlap, and most are cancelled before they can finish.
pub async fn collect_slowly(spec: Spec) {
    let mut config = spec.kafka();
    config.set("bootstrap.servers", kafka::SLOW_LINKS).set("max.partition.fetch.bytes", "1");
    let store = spec.store(Store::Disk).build().unwrap();
    let gc = Gc::new(spec.topic(Topic::Compacted)).no_copies(true).grace(GRACE).settle(Duration::ZERO).delete(true);
    let run = async || gc.run(&Cluster::connect(&config).await?, &store).await;
    let mut runs = FuturesUnordered::new();
    let mut starts = interval(Duration::from_secs(3));
    loop {
        tokio::select! {
            _ = starts.tick() => runs.push(timeout(Duration::from_secs(20), run())),
            Some(_) = runs.next() => {}
        }
    }
}

/// Copies `Mixed` from S3 to HDFS, and resumes where its last run ended.
pub async fn copy(spec: &Spec) -> Result<()> {
    let mut config = spec.kafka();
    config.set("session.timeout.ms", "6000").set("heartbeat.interval.ms", "500").set("auto.commit.interval.ms", "500");
    let cluster = Cluster::connect(&config).await?;
    let [from, to] = [Topic::Mixed, Topic::Copy].map(|topic| spec.store(topic.store()).build().unwrap());
    let copy = CopyTopic::new(spec.topic(Topic::Mixed), spec.topic(Topic::Copy)).group(format!("{}-copy", spec.name));
    tokio::select! {
        outcome = copy.run((&cluster, &from), (&cluster, &to)) => outcome.map(drop),
        () = told_to_stop() => Ok(()),
    }
}

/// Erases one record at a time, in the background.
#[derive(Clone)]
pub struct Eraser(mpsc::Sender<(Topic, At, Id)>);

impl Eraser {
    pub fn start(spec: &Spec, recorder: &Recorder) -> Self {
        let (requests, mut queue) = mpsc::channel(1);
        let (spec, recorder) = (spec.clone(), recorder.clone());
        tokio::spawn(async move {
            while let Some((topic, at, id)) = queue.recv().await {
                recorder.record(Event::Erasing(topic, id));
                match erase(&spec, topic, at, id).await {
                    Ok(objects) => objects.into_iter().for_each(|object| recorder.record(Event::Erased(object))),
                    Err(error) => eprintln!("{error}"),
                }
            }
        });
        Self(requests)
    }

    /// A request is dropped if another is waiting already.
    pub fn request(&self, topic: Topic, at: At, id: Id) {
        _ = self.0.try_send((topic, at, id));
    }
}

/// The objects that it reports as erased.
async fn erase(spec: &Spec, topic: Topic, At(partition, offset): At, id: Id) -> Result<Vec<String>> {
    let name = spec.topic(topic);
    // Finding a key takes a scan of the whole topic.
    let erase = if topic == Topic::Input { Erase::at(name, partition, offset) } else { Erase::key(name, id.to_json()) };
    let cluster = Cluster::connect(&spec.kafka()).await?;
    let report = erase.delete(true).run(&cluster, &spec.store(topic.store()).build()?).await?;
    let erased = report.records.into_iter().filter(|record| record.refusal.is_none());
    Ok(erased.filter_map(|record| Some(object_name(&record.uri?))).collect())
}
