//! The blocking calls of a Kafka client. They cannot be cancelled, so each is made in short attempts, a few at a time.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use kafka_claim_check::ErrorKind;
use pyo3::prelude::*;
use rdkafka::ClientContext;
use rdkafka::client::Client;
use tokio::sync::Semaphore;

use crate::convert::duration;
use crate::errors::Failure;
use crate::operation::Operation;
use crate::process::Process;

const AT_ONCE: usize = 4;
/// Each further attempt gets twice as long, so that a slow broker is heard in the end.
const FIRST_ATTEMPT: Duration = Duration::from_secs(2);

/// The brokers by id, and each topic's error and partitions. A partition has its leader, replicas and in-sync replicas.
type Metadata = (BTreeMap<i32, (String, i32)>, BTreeMap<String, (Option<String>, BTreeMap<i32, Replicas>)>);
type Replicas = (i32, Vec<i32>, Vec<i32>);

/// The threads that one client may block.
pub(crate) struct Questions {
    process: &'static Process,
    threads: Arc<Semaphore>,
}

impl Questions {
    pub(crate) fn new(process: &'static Process) -> Self {
        Self { process, threads: Arc::new(Semaphore::new(AT_ONCE)) }
    }

    /// Makes a call that takes no time limit.
    pub(crate) fn once<T>(&self, call: impl FnOnce() -> Result<T, Failure> + Send + 'static) -> Operation
    where
        T: for<'py> IntoPyObject<'py> + Send + 'static,
    {
        let thread = self.threads.clone().acquire_owned();
        Operation::new(self.process, async move {
            let thread = thread.await;
            tokio::task::spawn_blocking(move || (call(), thread).0).await.map_err(io::Error::from)?
        })
    }

    /// Calls `attempt` with a time limit, and again for as long as it uses that up and the timeout allows.
    pub(crate) fn ask<T>(
        &self,
        seconds: Option<f64>,
        attempt: impl Fn(Duration) -> Result<T, Failure> + Send + Sync + 'static,
    ) -> Operation
    where
        T: for<'py> IntoPyObject<'py> + Send + 'static,
    {
        let (threads, attempt) = (self.threads.clone(), Arc::new(attempt));
        let timeout = duration(seconds).unwrap_or(Duration::MAX);
        Operation::new(self.process, async move {
            let (started, mut limit) = (Instant::now(), FIRST_ATTEMPT);
            loop {
                let free =
                    tokio::time::timeout(timeout.saturating_sub(started.elapsed()), threads.clone().acquire_owned());
                let thread =
                    free.await.map_err(|_| Failure::new(ErrorKind::Unavailable, "Kafka did not answer in time"))?;
                let (attempt, began, left) =
                    (attempt.clone(), Instant::now(), timeout.saturating_sub(started.elapsed()));
                let answer = tokio::task::spawn_blocking(move || (attempt(limit.min(left)), thread).0);
                match answer.await.map_err(io::Error::from)? {
                    Err(error) if left > limit && began.elapsed() >= limit.mul_f32(0.9) && error.is_timeout() => {
                        limit *= 2
                    }
                    answer => return answer,
                }
            }
        })
    }
}

pub(crate) fn metadata(
    client: &Client<impl ClientContext>,
    topic: Option<&str>,
    limit: Duration,
) -> Result<Metadata, Failure> {
    let found = client.fetch_metadata(topic, limit).map_err(|error| Failure::of_client("cannot list topics", error))?;
    let brokers = found.brokers().iter().map(|it| (it.id(), (it.host().to_owned(), it.port())));
    let topics = found.topics().iter().map(|topic| {
        let error = topic.error().map(|code| rdkafka::error::RDKafkaErrorCode::from(code).to_string());
        let partitions =
            topic.partitions().iter().map(|it| (it.id(), (it.leader(), it.replicas().into(), it.isr().into())));
        (topic.name().to_owned(), (error, partitions.collect()))
    });
    Ok((brokers.collect(), topics.collect()))
}

pub(crate) fn cluster_id(client: &Client<impl ClientContext>, limit: Duration) -> Result<String, Failure> {
    client
        .fetch_cluster_id(limit)
        .ok_or_else(|| Failure::new(ErrorKind::Unavailable, "the cluster has not told its id"))
}

pub(crate) fn set_credentials(client: &Client<impl ClientContext>, user: &str, password: &str) -> Result<(), Failure> {
    client.sasl_set_credentials(user, password).map_err(|error| Failure::of_client("cannot set the credentials", error))
}
