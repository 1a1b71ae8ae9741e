//! The consumer, eager or lazy.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use kafka_claim_check::{ClaimCheckConsumer, ErrorKind, LazyConsumer, PartitionState, RecvError, internal};
use parking_lot::Mutex;
use pyo3::prelude::*;
use pyo3::types::PyList;
use rdkafka::consumer::{CommitMode, ConsumerGroupMetadata};
use rdkafka::error::RDKafkaErrorCode as Code;
use rdkafka::util::Timeout;
use rdkafka::{ClientConfig, Offset, TopicPartitionList};

use crate::callbacks::{Callbacks, Token, split};
use crate::convert::{Partitions, duration, from_list, rejected, to_list};
use crate::errors::{Failure, Unresolved, raise};
use crate::message::{Message, Received, Record};
use crate::operation::{Operation, block_on};
use crate::process::Local;
use crate::questions::{self, Questions};
use crate::store::Store;

const AUTO_STORE: &str = "enable.auto.offset.store";
const BLOCKING: &str = "kafka_claim_check._blocking";
const ASYNC: &str = "kafka_claim_check._awaiting";

#[pyclass(frozen, module = "kafka_claim_check._native")]
pub(crate) struct Consumer {
    client: Local<Arc<Client>>,
    callbacks: Callbacks,
    questions: Questions,
    /// Whether `poll` marks its thread's previous record done, as it does in the default offset mode.
    finishes_previous: bool,
    /// Whether a record is done as soon as the crate has handed it over.
    #[pyo3(get)]
    is_done_on_receipt: bool,
}

#[pyclass(frozen, module = "kafka_claim_check._native")]
pub(crate) struct GroupMetadata(pub(crate) Mutex<Option<ConsumerGroupMetadata>>);

enum Client {
    Eager(ClaimCheckConsumer<Callbacks>),
    Lazy(LazyConsumer<Callbacks>),
}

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
        callbacks: Bound<'_, PyAny>,
    ) -> PyResult<Self> {
        let callbacks = Callbacks::new(callbacks)?;
        let (mut config, process) = (ClientConfig::from_iter(config), store.0.process);
        let parsed = config.create_native_config().map_err(rejected)?;
        let is_on = |name| parsed.get(name).is_ok_and(|value| value.starts_with("true"));
        // In Rust, dropping a record marks it done. Python also drops records during an exception or a garbage
        // collection, so here records are acknowledged explicitly.
        let is_default_mode = is_on(AUTO_STORE) && is_on("enable.auto.commit");
        let is_done_on_receipt = is_on(AUTO_STORE) && !is_default_mode;
        if is_default_mode {
            config.set(AUTO_STORE, "false");
        }
        let _within = process.runtime.enter();
        let mut builder = ClaimCheckConsumer::builder_with_context(&config, callbacks.clone(), store.0.get()?.clone());
        if let Some(bytes) = memory_budget {
            builder = builder.memory_budget(bytes);
        }
        let client = if lazy { builder.build_lazy().map(Client::Lazy) } else { builder.build().map(Client::Eager) };
        Ok(Self {
            client: process.keep(Arc::new(client.map_err(raise)?)),
            callbacks,
            questions: Questions::new(process),
            finishes_previous: is_default_mode,
            is_done_on_receipt,
        })
    }

    /// Replaces the message in `last` with the next. Python can find it there even if a signal's exception comes first.
    fn poll(&self, py: Python<'_>, seconds: Option<f64>, last: &Bound<'_, PyList>) -> PyResult<()> {
        let (client, process) = (self.client.get()?, self.client.process);
        self.finish_previous(last)?;
        if let Some(Some(record)) =
            block_on(py, process, duration(seconds), unless_raised(&self.callbacks, client.recv()))?
        {
            last.append(Message::new(process, record.map_err(raise)?, BLOCKING))?;
        }
        self.callbacks.raise()
    }

    fn finish_previous(&self, last: &Bound<'_, PyList>) -> PyResult<()> {
        let Ok(message) = last.get_item(0) else { return Ok(()) };
        last.del_item(0)?;
        let received = message.cast::<Message>()?.get().received.get()?;
        if self.finishes_previous && !received.read_failed.load(Ordering::Relaxed) {
            received.ack();
        }
        Ok(())
    }

    /// Adds the messages to `into` in the step that receives them, so that ending the operation loses none.
    fn recv_many(&self, limit: usize, seconds: Option<f64>, is_async: bool, into: Py<PyList>) -> PyResult<Operation> {
        let readers = if is_async { ASYNC } else { BLOCKING };
        let (client, process, callbacks) = (self.client.get()?.clone(), self.client.process, self.callbacks.clone());
        Ok(Operation::new(process, async move {
            let batch = unless_raised(&callbacks, client.recv_many(limit));
            let records = tokio::time::timeout(duration(seconds).unwrap_or(Duration::MAX), batch).await;
            let mut records = records.ok().flatten().transpose()?.into_iter().flatten();
            Python::attach(|py| {
                records.try_for_each(|record| into.bind(py).append(Message::new(process, record, readers)))
            })
            .map_err(|error| Failure::new(ErrorKind::Io, &error.to_string()))
        }))
    }

    fn raise_callback_error(&self) -> PyResult<()> {
        self.callbacks.raise()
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
                "seek" => partitions.iter().try_for_each(|(topic, number, offset, _)| it.seek(topic, *number, Offset::from_raw(*offset), Timeout::Never)),
                _ => unreachable!("{call} takes no list"),
            })
        };
        py.detach(apply).map_err(raise)
    }

    fn assignment(&self, py: Python<'_>) -> PyResult<Partitions> {
        let client = self.client.get()?;
        py.detach(|| either!(client, it => it.assignment()).map(|list| from_list(&list))).map_err(raise)
    }

    fn position(&self, py: Python<'_>) -> PyResult<Partitions> {
        let client = self.client.get()?;
        py.detach(|| either!(client, it => it.position()).map(|list| from_list(&list))).map_err(raise)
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
        // A commit has no timeout, and is made once. The result is whether there was anything to commit.
        Ok(self.questions.once(move || {
            let committed = match (&*client, message.as_ref().map(|message| &message.record), &offsets) {
                (Client::Eager(client), Some(Record::Eager(message)), _) => client.commit_message(message, mode),
                (Client::Lazy(client), Some(Record::Lazy(message)), _) => client.commit_message(message, mode),
                (_, Some(_), _) => return Err(wrong_consumer()),
                (_, None, Some(offsets)) => either!(&client, it => it.commit(offsets, mode)),
                (_, None, None) => either!(&client, it => it.commit_consumer_state(mode)),
            };
            match committed {
                Err(error) if error.kafka_error().and_then(|it| it.rdkafka_error_code()) == Some(Code::NoOffset) => {
                    Ok(false)
                }
                committed => Ok(committed.map(|()| true)?),
            }
        }))
    }

    fn committed(&self, partitions: Partitions, seconds: Option<f64>) -> PyResult<Operation> {
        self.look_up(
            &partitions,
            seconds,
            |client, list, limit| either!(client, it => it.committed_offsets(list, limit)),
        )
    }

    fn offsets_for_times(&self, partitions: Partitions, seconds: Option<f64>) -> PyResult<Operation> {
        self.look_up(
            &partitions,
            seconds,
            |client, list, limit| either!(client, it => it.offsets_for_times(list, limit)),
        )
    }

    fn watermarks(&self, topic: String, partition: i32, seconds: Option<f64>) -> PyResult<Operation> {
        let client = self.client.get()?.clone();
        Ok(self
            .questions
            .ask(seconds, move |limit| Ok(either!(&client, it => it.fetch_watermarks(&topic, partition, limit))?)))
    }

    fn list_topics(&self, topic: Option<String>, seconds: Option<f64>) -> PyResult<Operation> {
        let client = self.client.get()?.clone();
        Ok(self.questions.ask(seconds, move |limit| client.lend(|it| questions::metadata(it, topic.as_deref(), limit))))
    }

    fn cluster_id(&self, seconds: Option<f64>) -> PyResult<Operation> {
        let client = self.client.get()?.clone();
        Ok(self.questions.ask(seconds, move |limit| client.lend(|it| questions::cluster_id(it, limit))))
    }

    fn member_id(&self, py: Python<'_>) -> PyResult<Option<String>> {
        let client = self.client.get()?;
        Ok(py.detach(|| client.lend(|it| Ok(internal::member_id(it))))?)
    }

    fn set_sasl_credentials(&self, user: &str, password: &str) -> PyResult<()> {
        Ok(self.client.get()?.lend(|it| questions::set_credentials(it, user, password))?)
    }

    fn set_token(&self, token: Token) -> PyResult<()> {
        let (token, extensions) = split(token);
        Ok(self.client.get()?.lend(|it| Ok(internal::set_token(it, token, extensions)?))?)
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

    fn expired_records(&self) -> PyResult<u64> {
        Ok(either!(self.client.get()?, it => it.expired_records()))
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
    fn look_up(
        &self,
        partitions: &Partitions,
        seconds: Option<f64>,
        ask: fn(&Arc<Client>, TopicPartitionList, Duration) -> kafka_claim_check::Result<TopicPartitionList>,
    ) -> PyResult<Operation> {
        let (client, list) = (self.client.get()?.clone(), to_list(partitions)?);
        Ok(self.questions.ask(seconds, move |limit| Ok(from_list(&ask(&client, list.clone(), limit)?))))
    }
}

impl Drop for Consumer {
    fn drop(&mut self) {
        self.client.drop_in_background();
    }
}

impl Client {
    fn lend<T>(
        self: &Arc<Self>,
        ask: impl FnOnce(&rdkafka::client::Client<Callbacks>) -> Result<T, Failure>,
    ) -> Result<T, Failure> {
        either!(self, it => internal::with_client(it, ask))?
    }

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

/// Returns `None` as soon as a callback has raised an exception.
async fn unless_raised<T>(callbacks: &Callbacks, receive: impl Future<Output = T>) -> Option<T> {
    tokio::select! {
        biased;
        received = receive => Some(received),
        () = callbacks.raised() => None,
    }
}
