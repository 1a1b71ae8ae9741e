//! One run of `gc`: the order of its steps.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::SystemTime;

use parking_lot::Mutex;
use tokio::time::{Instant, sleep};
use tokio_util::sync::DropGuard;

use super::cluster_scan::{ClusterScan, ScanScope};
use super::collected::Collected;
use super::gc::Gc;
use super::mark::MarkPhase;
use super::owner::Adoption;
use super::progress::Progress;
use super::rule::Rule;
use super::sweep::{BATCH, Sweep};
use super::topics::{Report, for_each_topic, listed_topics};
use crate::scan::Client;
use crate::{Cluster, Error, PayloadStore, Result, task};

/// The start of `mm2-offset-syncs.<the other cluster>.internal`, whose separator can be configured.
const OFFSET_SYNCS: &str = "mm2-offset-syncs";

pub(super) struct Run<'a> {
    gc: &'a Gc,
    /// A blocking thread holds the lock while it scans.
    mark_phase: Arc<Mutex<MarkPhase<Client>>>,
    rule: Rule,
    scanned_at: Instant,
    sweeps: BTreeMap<String, Result<Sweep>>,
    gone: Vec<String>,
    deleted: u64,
    /// How many more objects may be deleted before Kafka is read again.
    allowance: usize,
    /// A failure of the Kafka cluster, which stops the sweep of every folder.
    failure: Option<Error>,
    _cancel_the_scans: Vec<DropGuard>,
}

impl<'a> Run<'a> {
    /// Scans the topics and lists each folder. It does not change the store.
    pub(super) async fn prepare(gc: &'a Gc, cluster: &Cluster, store: &PayloadStore) -> Result<Self> {
        let mut scope = gc.scope()?;
        let is_mirror_covered = !gc.other_clusters.is_empty() || gc.grace.is_some();
        let unseen_mirror = if is_mirror_covered { None } else { sign_of_a_mirror(cluster).await? };
        if let Some(error) = &unseen_mirror
            && gc.delete
        {
            return Err(error.clone());
        }
        let discovered = gc.topics.discover(cluster, store).await?;
        scope.topics.extend(discovered.iter().cloned());
        scope.may_be_absent.extend(discovered.iter().cloned());
        let sweeps = for_each_topic(scope.topics.clone(), async |topic| {
            let adoption = match (gc.adopt, discovered.contains(&topic)) {
                (false, _) => Adoption::None,
                (true, true) => Adoption::Unclaimed,
                (true, false) => Adoption::Everything,
            };
            Sweep::open(store, &topic, cluster.id(), adoption).await
        });
        let sweeps = sweeps.await;

        let mut guards = Vec::new();
        let mut scan = |cluster: &Cluster, scope| {
            let (client, guard) = Client::new(cluster)?;
            guards.push(guard);
            Ok::<_, Error>(ClusterScan::new(client, scope))
        };
        let mut home = scan(cluster, scope)?;
        home.left_out = unseen_mirror;
        let others = gc.other_clusters.iter().map(|it| Ok((it.brokers().to_owned(), scan(it, ScanScope::default())?)));
        let others = others.collect::<Result<_>>()?;
        let mut run = Self {
            gc,
            mark_phase: Arc::new(Mutex::new(MarkPhase::new(home, others, gc.on_progress.clone()))),
            rule: Rule::new(SystemTime::now(), gc.grace.unwrap_or(Gc::DEFAULT_GRACE)),
            scanned_at: Instant::now(),
            sweeps,
            gone: Vec::new(),
            deleted: 0,
            allowance: 0,
            failure: None,
            _cancel_the_scans: guards,
        };
        // If every folder was refused, a scan is needed only to find which discovered topics no longer exist.
        if run.sweeps.values().any(Result::is_ok) || !discovered.is_empty() {
            run.catch_up().await?;
            run.scanned_at = Instant::now();
            run.gone =
                discovered.into_iter().filter(|topic| run.mark_phase.lock().home.scanner.is_absent(topic)).collect();
        }
        run.plan().await;
        Ok(run)
    }

    pub(super) async fn delete(&mut self) {
        let mut sweeps = std::mem::take(&mut self.sweeps);
        for outcome in sweeps.values_mut() {
            if let Ok(sweep) = outcome
                && let Err(error) = sweep.try_to_claim().await
            {
                *outcome = Err(nothing_deleted(error));
            }
        }
        if sweeps.values().flatten().any(Sweep::has_garbage) {
            let left = self.gc.settle.saturating_sub(self.scanned_at.elapsed());
            self.gc.on_progress.report(Progress::Settling(left));
            sleep(left).await;
        }
        for (topic, outcome) in &mut sweeps {
            if let Ok(sweep) = outcome
                && let Err(error) = self.sweep(topic, sweep).await
            {
                *outcome = Err(match sweep.deleted {
                    0 => error.context("no object was deleted"),
                    count => error.context(format!("stopped after deleting up to {count} objects that were garbage")),
                });
            }
        }
        self.sweeps = sweeps;
    }

    pub(super) fn report(self) -> Report<Collected> {
        let MarkPhase { home, others, .. } = &*self.mark_phase.lock();
        let scanner = &home.scanner;
        let topics = self.sweeps.into_iter().map(|(name, outcome)| {
            let (topics, records) =
                scanner.topics.get(&name).map(|it| (vec![name.clone()], it.records)).unwrap_or_default();
            (name, outcome.map(|sweep| Collected { topics, records, ..sweep.report }))
        });
        // A topic that is scanned only for copies appears in the report only if its scan failed.
        let failures = home.failures().map(|(name, error)| (name.clone(), Err(error.clone())));
        let mut outcomes: BTreeMap<_, _> = failures.collect();
        outcomes.extend(topics);
        let mut report = Report::new(outcomes, self.gone, scanner);
        report.left_out = home.left_out.clone();
        for (brokers, other) in others {
            report.add_scan(&other.scanner, &format!("@{brokers}"));
        }
        report
    }

    async fn plan(&mut self) {
        let mut sweeps = std::mem::take(&mut self.sweeps);
        let listed = AtomicU64::default();
        sweeps.retain(|topic, _| self.gone.binary_search(topic).is_err());
        let run = &*self;
        let listed = &listed;
        let planned = for_each_topic(Vec::from_iter(sweeps.keys().cloned()), |topic| {
            let sweep = sweeps.remove(&topic).expect("each topic comes once");
            async move { run.plan_one(&topic, sweep, listed).await.map_err(nothing_deleted) }
        });
        self.sweeps = planned.await;
    }

    async fn plan_one(&self, topic: &str, sweep: Result<Sweep>, listed: &AtomicU64) -> Result<Sweep> {
        let mut sweep = sweep?;
        self.require_complete_scan(topic)?;
        let topic_id = self.mark_phase.lock().home.scanner.topics.get(topic).map(|topic| topic.id);
        sweep.plan(&self.rule, topic_id, || self.gc.on_progress.count(listed, Progress::Listed)).await?;
        Ok(sweep)
    }

    async fn sweep(&mut self, topic: &str, sweep: &mut Sweep) -> Result<()> {
        self.require_complete_scan(topic)?;
        sweep.confirm_ownership().await?;
        while let batch @ 1.. = sweep.next_batch_len() {
            self.allow_deleting(batch, topic).await?;
            let before = sweep.deleted;
            sweep.delete_batch(&self.rule).await?;
            self.deleted += sweep.deleted - before;
            self.gc.on_progress.report(Progress::Deleted(self.deleted));
        }
        self.allow_deleting(sweep.marker_count().min(BATCH), topic).await?;
        sweep.tidy(&self.rule).await
    }

    /// Reads Kafka again if the last scan does not cover this many more deletions.
    async fn allow_deleting(&mut self, files: usize, topic: &str) -> Result<()> {
        // Since the last scan, a consumer may have forwarded the reference of a record that is now deleted.
        if files > self.allowance {
            self.failure = self.catch_up().await.err();
            self.allowance = BATCH;
            self.require_complete_scan(topic)?;
        }
        self.allowance -= files;
        Ok(())
    }

    async fn catch_up(&mut self) -> Result<()> {
        let mark_phase = self.mark_phase.clone();
        self.rule.keep(task::blocking(move || mark_phase.lock().catch_up()).await??);
        Ok(())
    }

    fn require_complete_scan(&self, topic: &str) -> Result<()> {
        self.failure.clone().or_else(|| self.mark_phase.lock().scan_error_for(topic)).map_or(Ok(()), Err)
    }
}

/// A mirror's records refer to the source's objects, and may outlive the originals.
async fn sign_of_a_mirror(cluster: &Cluster) -> Result<Option<Error>> {
    let topics = listed_topics(cluster).await?;
    let Some(topic) = topics.iter().find(|topic| topic.starts_with(OFFSET_SYNCS)) else { return Ok(None) };
    Ok(Some(Error::invalid(format!(
        "topic {topic} shows that MirrorMaker copies records, and the copies need their objects: scan the other cluster \
         with `also_cluster`, or give a `grace` that outlasts them"
    ))))
}

pub(super) fn nothing_deleted(error: Error) -> Error {
    error.context("nothing was deleted")
}
