//! A plain member of one of the consumer groups.

use rdkafka::consumer::{Consumer, StreamConsumer};
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode};
use rdkafka::message::{BorrowedMessage, Headers};
use rdkafka::{Message, Offset};

use crate::gateway;
use crate::history::{At, Event, Id, Recorder};
use crate::spec::Spec;
use crate::survey::partitions;
use crate::topics::Group;
use crate::workers::group::{Watcher, config, joins_no_group};
use crate::workers::told_to_stop;

/// rdkafka's errors do not name their record. The gateway's log does.
const UNKNOWN: At = At(-1, -1);

pub struct Member {
    group: Group,
    pub consumer: StreamConsumer<Watcher>,
    pub recorder: Recorder,
}

impl Member {
    pub fn join(spec: &Spec, group: Group, recorder: Recorder) -> Self {
        let mut config = config(spec, group);
        config.set("bootstrap.servers", gateway::ADDRESS).set("check.crcs", "true");
        // librdkafka would store an offset before its record is done.
        config.set("enable.auto.offset.store", "false");
        let consumer: StreamConsumer<_> = config.create_with_context(Watcher::new(spec, group, &recorder)).unwrap();
        if joins_no_group(group) {
            consumer.assign(&partitions(spec, group.topic(), Offset::Beginning)).unwrap();
        } else {
            consumer.subscribe(&[&spec.topic(group.topic())]).unwrap();
        }
        Self { group, consumer, recorder }
    }

    pub async fn until_stopped(&self, work: impl Future<Output = KafkaResult<()>>) -> KafkaResult<()> {
        tokio::select! {
            outcome = work => outcome,
            () = self.consumer.context().must_rejoin() => Ok(()),
            () = told_to_stop() => Ok(()),
        }
    }

    pub async fn consume(&self) -> KafkaResult<()> {
        loop {
            let message = self.next().await?;
            _ = self.consumer.store_offset_from_message(&message).inspect_err(|error| eprintln!("{error}"));
        }
    }

    /// The next record, which it has recorded as done. It is cancel safe, as `recv` is.
    pub async fn next(&self) -> KafkaResult<BorrowedMessage<'_>> {
        loop {
            match self.consumer.recv().await {
                Ok(message) => {
                    self.handle(&message);
                    return Ok(message);
                }
                Err(error @ KafkaError::MessageConsumptionFatal(_)) => return Err(error),
                Err(KafkaError::MessageConsumption(code) | KafkaError::Global(code)) if is_unreadable(code) => {
                    self.recorder.record(Event::Unresolved(self.group, UNKNOWN, format!("{code:?}")));
                }
                Err(error) => eprintln!("{error}"),
            }
        }
    }

    fn handle(&self, message: &BorrowedMessage<'_>) {
        let (at, headers) = (At(message.partition(), message.offset()), message.headers());
        let id = Id::in_header(headers, "id").unwrap();
        self.recorder.record(Event::Handed(self.group, at, id));
        if let Some(transaction) = Id::in_header(headers, "transaction") {
            self.recorder.record(Event::InTransaction(at, transaction));
        }
        if headers.unwrap().iter().any(|header| header.key == "claim-check") {
            self.recorder.record(Event::Unresolved(self.group, at, "MarkedAsReference".into()));
        }
        self.recorder.record(Event::Done(self.group, at, id, crc32fast::hash(message.payload().unwrap())));
    }
}

/// The gateway has given up on a record, or has written a batch that librdkafka cannot read.
fn is_unreadable(code: RDKafkaErrorCode) -> bool {
    use RDKafkaErrorCode::*;
    matches!(code, ResourceNotFound | InvalidMessage | BadMessage | BadCompression | NotImplemented)
}
