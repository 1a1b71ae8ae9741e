//! The topics of a run, and its result for each.

use std::collections::{BTreeMap, BTreeSet};

use futures::{StreamExt, stream};

use super::folder::Folder;
use crate::scan::Scanner;
use crate::wire::names::check_topic_name;
use crate::{Cluster, Error, PayloadStore, Result, task};

/// How many folders are opened, listed or probed at once.
const FOLDERS_AT_ONCE: usize = 16;

/// What [`Gc::run_each`](super::Gc::run_each) or [`Verify::run_each`](super::Verify::run_each) found.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Report<T> {
    /// Each topic's result, or the error that stopped it.
    pub topics: BTreeMap<String, Result<T>>,
    /// The folders whose topics do not exist, sorted by name. They were not changed.
    pub gone: Vec<String>,
    /// The topics that were scanned completely, sorted by name. A reference in any other topic was not seen. Those of
    /// [another cluster](super::Gc::also_cluster) come last, as `topic@brokers`.
    pub scanned: Vec<String>,
    /// The total number of records that were read.
    pub records: u64,
    /// Why a dry run may have missed references: a denied topic, or a mirror. A run that deletes would be refused for that.
    pub left_out: Option<Error>,
}

#[derive(Debug, Clone, Default)]
pub(super) struct TopicSelection {
    pub(super) named: BTreeSet<String>,
    /// Whether to include every topic that has a folder.
    pub(super) all: bool,
}

impl<T> Report<T> {
    pub(super) fn new(topics: BTreeMap<String, Result<T>>, gone: Vec<String>, scanner: &Scanner<impl Sized>) -> Self {
        let mut report = Self { topics, gone, scanned: Vec::new(), records: 0, left_out: None };
        report.add_scan(scanner, "");
        report
    }

    pub(super) fn add_scan(&mut self, scanner: &Scanner<impl Sized>, suffix: &str) {
        let scanned = scanner.topics.keys().filter(|topic| !scanner.failures.contains_key(*topic));
        self.scanned.extend(scanned.map(|topic| format!("{topic}{suffix}")));
        self.records += scanner.topics.values().map(|topic| topic.records).sum::<u64>();
    }
}

impl TopicSelection {
    /// Returns the topics that are selected only because they have a folder. Some of them may not exist.
    pub(super) async fn discover(&self, cluster: &Cluster, store: &PayloadStore) -> Result<BTreeSet<String>> {
        self.named.iter().try_for_each(|topic| check_topic_name(topic))?;
        if !self.all {
            return Ok(BTreeSet::new());
        }
        let listed = listed_topics(cluster).await?;
        let folders = Folder::names_in(store).await?.into_iter().filter(|name| !self.named.contains(name));
        // Users may keep their own folders under the base. One that cannot be listed is assumed to be a topic's.
        let is_topics = for_each_topic(folders, async |name| {
            listed.contains(&name) || async { Folder::open(store, &name).await?.has_days().await }.await.unwrap_or(true)
        });
        Ok(is_topics.await.into_iter().filter_map(|(name, is_topics)| is_topics.then_some(name)).collect())
    }
}

/// Runs `work` for each topic, several at once.
pub(super) fn for_each_topic<T, F: Future<Output = T>>(
    topics: impl IntoIterator<Item = String>,
    mut work: impl FnMut(String) -> F,
) -> impl Future<Output = BTreeMap<String, T>> {
    let with_name = |topic: String| futures::future::join(std::future::ready(topic.clone()), work(topic));
    let all: Vec<_> = topics.into_iter().map(with_name).collect();
    stream::iter(all).buffer_unordered(FOLDERS_AT_ONCE).collect()
}

/// Returns the topics that exist and have a folder under the store's base.
pub(crate) async fn topics_with_folders(cluster: &Cluster, store: &PayloadStore) -> Result<Vec<String>> {
    let listed = listed_topics(cluster).await?;
    Ok(BTreeSet::from_iter(Folder::names_in(store).await?).intersection(&listed).cloned().collect())
}

pub(super) async fn listed_topics(cluster: &Cluster) -> Result<BTreeSet<String>> {
    let cluster = cluster.clone();
    Ok(BTreeSet::from_iter(task::blocking(move || cluster.topic_names()).await??))
}
