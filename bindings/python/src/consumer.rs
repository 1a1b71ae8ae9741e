//! The consumer, eager or lazy.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::thread::{self, ThreadId};

use kafka_claim_check::{ClaimCheckConsumer, ConsumerBuilder, ErrorKind, LazyConsumer, PartitionState, RecvError};
use parking_lot::Mutex;
use pyo3::prelude::*;
use rdkafka::consumer::{BaseConsumer, CommitMode, ConsumerContext, ConsumerGroupMetadata, Rebalance};
use rdkafka::error::RDKafkaErrorCode as Code;
use rdkafka::util::Timeout;
use rdkafka::{ClientConfig, ClientContext, Offset, TopicPartitionList};

use crate::convert::{Partitions, duration, from_list, rejected, timeout, to_list};
use crate::errors::{Failure, Unresolved, raise};
use crate::message::{Message, Received, Record};
use crate::operation::{Operation, block_on};
use crate::process::{Local, Process};
use crate::store::Store;

const AUTO_STORE: &str = "enable.auto.offset.store";
const BLOCKING: &str = "kafka_claim_check._blocking";
const ASYNC: &str = "kafka_claim_check._awaiting";

#[pyclass(frozen, module = "kafka_claim_check._native")]
pub(crate) struct Consumer {
    client: Local<Arc<Client>>,
    /// The record that each thread's last `poll` returned. It is tracked only in the default offset mode.
    previous: Option<Mutex<Vec<Polled>>>,
}

#[pyclass(frozen, module = "kafka_claim_check._native")]
pub(crate) struct GroupMetadata(pub(crate) Mutex<Option<ConsumerGroupMetadata>>);

type Polled = (ThreadId, Py<Message>);

enum Client {
    Eager(ClaimCheckConsumer<Callbacks>),
    Lazy(LazyConsumer<Callbacks>),
}

/// A Python function that takes a rebalance event's name and its partitions. It never raises.
struct Callbacks(Py<PyAny>);

/// A partition's topic, number, state, offset, seconds in that state, lag and error.
type Health = (String, i32, &'static str, Option<i64>, f64, Option<u64>, Option<Py<PyAny>>);

/// Evaluates one expression for either kind of consumer.
macro_rules! either {
    ($client:expr, $consumer:ident => $body:expr) => {
        match &**$client {
            Client::Eager($consumer) => $body,
            Client::Lazy($consumer) => $body,
        }
    };
}

#[pymethods]
impl Consumer {
    #[new]
    fn new(
        config: HashMap<String, String>,
        store: &Store,
        lazy: bool,
        memory_budget: Option<usize>,
        on_rebalance: Py<PyAny>,
    ) -> PyResult<Self> {
        let (mut config, process) = (ClientConfig::from_iter(config), store.0.process);
        let parsed = config.create_native_config().map_err(rejected)?;
        let is_on = |name| parsed.get(name).is_ok_and(|value| value.starts_with("true"));
        // In Rust, dropping a record marks it done. Python also drops records during an exception or a garbage
        // collection, so here records are acknowledged explicitly.
        let is_default_mode = is_on(AUTO_STORE) && is_on("enable.auto.commit");
        if is_default_mode {
            config.set(AUTO_STORE, "false");
        }
        let _within = process.runtime.enter();
        let builder =
            ClaimCheckConsumer::builder_with_context(&config, Callbacks(on_rebalance), store.0.get()?.clone());
        let builder = memory_budget.into_iter().fold(builder, ConsumerBuilder::memory_budget);
        let client = if lazy { builder.build_lazy().map(Client::Lazy) } else { builder.build().map(Client::Eager) };
        Ok(Self {
            client: process.keep(Arc::new(client.map_err(raise)?)),
            previous: is_default_mode.then(Mutex::default),
        })
    }

    fn poll(&self, py: Python<'_>, seconds: Option<f64>) -> PyResult<Option<Py<Message>>> {
        let (client, process) = (self.client.get()?, self.client.process);
        self.finish_previous()?;
        let Some(record) = block_on(py, process, duration(seconds), client.recv())? else { return Ok(None) };
        let message = Py::new(py, Message::new(process, record.map_err(raise)?, BLOCKING))?;
        if let Some(previous) = &self.previous {
            previous.lock().push((thread::current().id(), message.clone_ref(py)));
        }
        Ok(Some(message))
    }

    fn recv_many(&self, limit: usize, seconds: Option<f64>, is_async: bool) -> PyResult<Operation> {
        let readers = if is_async { ASYNC } else { BLOCKING };
        let (client, process) = (self.client.get()?.clone(), self.client.process);
        self.finish_previous()?;
        Ok(Operation::new(process, async move {
            let batch = client.recv_many(limit);
            let records = match duration(seconds) {
                Some(limit) => tokio::time::timeout(limit, batch).await.unwrap_or(Ok(Vec::new())),
                None => batch.await,
            };
            Ok(Vec::from_iter(records?.into_iter().map(|record| Message::new(process, record, readers))))
        }))
    }

    fn subscribe(&self, py: Python<'_>, topics: Vec<String>) -> PyResult<()> {
        let (client, topics) = (self.client.get()?, Vec::from_iter(topics.iter().map(String::as_str)));
        py.detach(|| either!(client, it => if topics.is_empty() { it.unsubscribe() } else { it.subscribe(&topics) }))
            .map_err(raise)
    }

    /// `call` is the name of one of the Rust consumer's calls that take a list.
    fn apply(&self, py: Python<'_>, call: &str, partitions: Partitions) -> PyResult<()> {
        let (client, list) = (self.client.get()?, to_list(&partitions)?);
        let apply = || {
            either!(client, it => match call {
                "assign" => it.assign(&list),
                "unassign" => it.unassign(),
                "incremental_assign" => it.incremental_assign(&list),
                "incremental_unassign" => it.incremental_unassign(&list),
                "pause" => it.pause(&list),
                "resume" => it.resume(&list),
                "store_offsets" => it.store_offsets(&list),
                "seek" => partitions.iter().try_for_each(|(topic, number, offset)| it.seek(topic, *number, Offset::from_raw(*offset), Timeout::Never)),
                _ => unreachable!("{call} takes no list"),
            })
        };
        py.detach(apply).map_err(raise)
    }

    fn assignment(&self, py: Python<'_>) -> PyResult<Partitions> {
        let client = self.client.get()?;
        py.detach(|| either!(client, it => it.assignment()).map(from_list)).map_err(raise)
    }

    fn position(&self, py: Python<'_>) -> PyResult<Partitions> {
        let client = self.client.get()?;
        py.detach(|| either!(client, it => it.position()).map(from_list)).map_err(raise)
    }

    fn store_offset(&self, message: &Message) -> PyResult<()> {
        match (&**self.client.get()?, &message.received.get()?.record) {
            (Client::Eager(client), Record::Eager(message)) => client.store_offset_from_message(message).map_err(raise),
            (Client::Lazy(client), Record::Lazy(message)) => client.store_offset_from_message(message).map_err(raise),
            _ => Err(wrong_consumer().into()),
        }
    }

    fn commit(
        &self,
        message: Option<&Message>,
        offsets: Option<Partitions>,
        asynchronous: bool,
    ) -> PyResult<Operation> {
        let (client, offsets) = (self.client.get()?.clone(), offsets.as_ref().map(to_list).transpose()?);
        let message: Option<Arc<Received>> = message.map(|message| message.received.get().cloned()).transpose()?;
        let mode = if asynchronous { CommitMode::Async } else { CommitMode::Sync };
        Ok(Operation::blocking(self.client.process, move || {
            let committed = match (&*client, message.as_ref().map(|message| &message.record), offsets) {
                (Client::Eager(client), Some(Record::Eager(message)), _) => client.commit_message(message, mode),
                (Client::Lazy(client), Some(Record::Lazy(message)), _) => client.commit_message(message, mode),
                (_, Some(_), _) => return Err(wrong_consumer()),
                (_, None, Some(offsets)) => either!(&client, it => it.commit(&offsets, mode)),
                (_, None, None) => either!(&client, it => it.commit_consumer_state(mode)),
            };
            match committed {
                Err(error) if error.kafka_error().and_then(|it| it.rdkafka_error_code()) == Some(Code::NoOffset) => {
                    Ok(())
                }
                committed => Ok(committed?),
            }
        }))
    }

    fn committed(&self, partitions: Partitions, seconds: Option<f64>) -> PyResult<Operation> {
        self.look_up(
            &partitions,
            move |client, list| either!(client, it => it.committed_offsets(list, timeout(seconds))),
        )
    }

    fn offsets_for_times(&self, partitions: Partitions, seconds: Option<f64>) -> PyResult<Operation> {
        self.look_up(
            &partitions,
            move |client, list| either!(client, it => it.offsets_for_times(list, timeout(seconds))),
        )
    }

    fn watermarks(&self, topic: String, partition: i32, seconds: Option<f64>) -> PyResult<Operation> {
        let client = self.client.get()?.clone();
        let fetch = move || Ok(either!(&client, it => it.fetch_watermarks(&topic, partition, timeout(seconds)))?);
        Ok(Operation::blocking(self.client.process, fetch))
    }

    fn group_metadata(&self, py: Python<'_>) -> PyResult<GroupMetadata> {
        let client = self.client.get()?;
        Ok(GroupMetadata(Some(py.detach(|| either!(client, it => it.group_metadata())).map_err(raise)?).into()))
    }

    fn skip(&self, record: &Unresolved) -> PyResult<bool> {
        Ok(either!(self.client.get()?, it => it.skip(&record.0)))
    }

    fn erased_records(&self) -> PyResult<u64> {
        Ok(either!(self.client.get()?, it => it.erased_records()))
    }

    fn health(&self, py: Python<'_>) -> PyResult<Vec<Health>> {
        let describe = |health: kafka_claim_check::PartitionHealth| {
            let seconds = health.state.stuck_for().as_secs_f64();
            let (state, offset, error) = match health.state {
                PartitionState::Blocked { offset, error, .. } => {
                    ("blocked", Some(offset), Some(Failure::from(error).into_exception(py)?.unbind()))
                }
                PartitionState::Held { offset, .. } => ("held", Some(offset), None),
                PartitionState::Downloading { offset, .. } => ("downloading", Some(offset), None),
                PartitionState::Paused => ("paused", None, None),
                _ => ("flowing", None, None),
            };
            Ok((health.topic, health.partition, state, offset, seconds, health.lag, error))
        };
        either!(self.client.get()?, it => it.health()).map_err(raise)?.into_iter().map(describe).collect()
    }

    fn close(&self) -> PyResult<Operation> {
        let client = self.client.get()?.clone();
        Ok(Operation::new(self.client.process, async move { Ok(either!(&client, it => it.close().await)?) }))
    }
}

impl Consumer {
    fn finish_previous(&self) -> PyResult<()> {
        let Some(previous) = &self.previous else { return Ok(()) };
        let thread = thread::current().id();
        let mine = previous.lock().extract_if(.., |(of, _)| *of == thread).next();
        if let Some((_, message)) = mine
            && let received = message.get().received.get()?
            && !received.read_failed.load(Ordering::Relaxed)
        {
            received.ack();
        }
        Ok(())
    }

    fn look_up(
        &self,
        partitions: &Partitions,
        ask: impl FnOnce(&Arc<Client>, TopicPartitionList) -> kafka_claim_check::Result<TopicPartitionList> + Send + 'static,
    ) -> PyResult<Operation> {
        let (client, list, process): (_, _, &Process) =
            (self.client.get()?.clone(), to_list(partitions)?, self.client.process);
        Ok(Operation::blocking(process, move || Ok(from_list(ask(&client, list)?))))
    }
}

impl Drop for Consumer {
    fn drop(&mut self) {
        self.client.drop_in_background();
    }
}

impl Client {
    async fn recv(&self) -> Result<Record, RecvError> {
        loop {
            let next = match self {
                Self::Eager(client) => client.recv().await.map(Record::Eager),
                Self::Lazy(client) => client.recv().await.map(Record::Lazy),
            };
            if !next.as_ref().is_err_and(is_connection_error) {
                return next;
            }
        }
    }

    async fn recv_many(&self, limit: usize) -> Result<Vec<Record>, RecvError> {
        let (mut eager, mut lazy) = (Vec::new(), Vec::new());
        loop {
            let received = match self {
                Self::Eager(client) => client.recv_many(&mut eager, limit).await,
                Self::Lazy(client) => client.recv_many(&mut lazy, limit).await,
            };
            if !received.as_ref().is_err_and(is_connection_error) {
                return received
                    .map(|_| eager.into_iter().map(Record::Eager).chain(lazy.into_iter().map(Record::Lazy)).collect());
            }
        }
    }
}

/// The client logs these errors and reconnects. confluent-kafka's `poll` does not return them either.
fn is_connection_error(error: &RecvError) -> bool {
    let code = error.kafka_error().and_then(|error| error.rdkafka_error_code());
    matches!(code, Some(Code::BrokerTransportFailure | Code::AllBrokersDown | Code::Resolve | Code::OperationTimedOut))
}

fn wrong_consumer() -> Failure {
    Failure::new(ErrorKind::InvalidInput, "the message is another consumer's")
}

impl Callbacks {
    fn call(&self, event: &str, partitions: &TopicPartitionList) {
        Python::try_attach(|py| _ = self.0.call1(py, (event, from_list(partitions.clone()))));
    }
}

impl ClientContext for Callbacks {}

impl ConsumerContext for Callbacks {
    fn pre_rebalance(&self, client: &BaseConsumer<Self>, rebalance: &Rebalance<'_>) {
        if let Rebalance::Revoke(partitions) = rebalance {
            self.call(if rdkafka::consumer::Consumer::assignment_lost(client) { "lost" } else { "revoke" }, partitions);
        }
    }

    fn post_rebalance(&self, _: &BaseConsumer<Self>, rebalance: &Rebalance<'_>) {
        if let Rebalance::Assign(partitions) = rebalance {
            self.call("assign", partitions);
        }
    }
}
