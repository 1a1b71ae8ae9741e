//! The plain producers, and the worker that sends to `Input` with one.

use rdkafka::config::RDKafkaLogLevel;
use rdkafka::error::{KafkaResult, RDKafkaErrorCode};
use rdkafka::message::{Header, OwnedHeaders};
use rdkafka::producer::{BaseRecord, DeliveryResult, Producer, ProducerContext, ThreadedProducer};
use rdkafka::{ClientContext, Message};

use crate::gateway;
use crate::history::{At, Event, Id, Recorder};
use crate::spec::{Spec, TIMEOUT, threshold};
use crate::topics::Topic;
use crate::workers::producer::INPUT_PACE;
use crate::workers::told_to_stop;

const CODECS: [&str; 5] = ["none", "lz4", "snappy", "zstd", "gzip"];

/// librdkafka gives a request only the time that its oldest record has left. After an outage longer than the delivery
/// timeout, that is too little for any upload. And all the uploads of a batch must fit in `MAX_UPLOAD_AGE`.
const PATIENT: [(&str, &str); 2] = [("message.timeout.ms", "60000"), ("batch.num.messages", "20")];

/// Records what comes of each send to `Input`. What a transaction sends counts only once it commits.
pub struct Deliveries(Option<Recorder>);

impl ClientContext for Deliveries {
    fn log(&self, _: RDKafkaLogLevel, facility: &str, line: &str) {
        eprintln!("{facility}: {line}");
    }
}

impl ProducerContext for Deliveries {
    type DeliveryOpaque = ();

    fn delivery(&self, result: &DeliveryResult<'_>, (): ()) {
        let event = match result {
            Ok(message) => {
                let id = serde_json::from_slice(message.key().unwrap()).unwrap();
                let at = At(message.partition(), message.offset());
                Event::Acknowledged(Topic::Input, at, id)
            }
            Err((error, _)) => {
                assert!(!error.rdkafka_error_code().is_some_and(is_refusal), "a valid record was refused: {error}");
                Event::OutcomeUnknown(Topic::Input)
            }
        };
        if let Some(recorder) = &self.0 {
            recorder.record(event);
        }
    }
}

/// Each process takes the next codec.
pub fn connect(
    spec: &Spec,
    topic: Topic,
    settings: &[(&str, &str)],
    recorder: &Recorder,
) -> ThreadedProducer<Deliveries> {
    let mut config = spec.producer_config(topic, settings);
    config.set("bootstrap.servers", gateway::ADDRESS).set("message.max.bytes", "10000000");
    config.set("compression.type", CODECS[(spec.seed as usize + spec.process as usize) % CODECS.len()]);
    config.set_log_level(RDKafkaLogLevel::Warning);
    config.create_with_context(Deliveries((topic == Topic::Input).then(|| recorder.clone()))).unwrap()
}

pub async fn run(spec: &Spec, recorder: &Recorder) -> KafkaResult<()> {
    let producer = connect(spec, Topic::Input, &PATIENT, recorder);
    tokio::select! {
        outcome = send_for_ever(spec, &producer) => outcome?,
        () = told_to_stop() => {}
    }
    producer.flush(4 * TIMEOUT).expect("the producer is stuck");
    Ok(())
}

/// It ends only if the client has had a fatal error. The delivery timeout keeps its queue from filling.
async fn send_for_ever(spec: &Spec, producer: &ThreadedProducer<Deliveries>) -> KafkaResult<()> {
    let topic = spec.topic(Topic::Input);
    let mut pace = tokio::time::interval(3 * INPUT_PACE);
    let mut ids = (0..).map(|count| Id(spec.process, count));
    for sent in 0.. {
        pace.tick().await;
        // It sends fewer records than the library's producer, and more of them are large.
        let id = ids.find(|id| sent % 7 > 0 || id.payload().len() > threshold(Topic::Input)).unwrap();
        let (key, payload) = (id.to_json(), id.payload());
        let headers = OwnedHeaders::new().insert(Header { key: "id", value: Some(&key) });
        let record = BaseRecord::to(&topic).partition(sent % Topic::Input.partitions());
        producer.send(record.key(&key).headers(headers).payload(&payload)).map_err(|(error, _)| error)?;
    }
    Ok(())
}

/// No fault excuses these.
fn is_refusal(code: RDKafkaErrorCode) -> bool {
    use RDKafkaErrorCode::*;
    matches!(code, InvalidRecord | InvalidMessage | MessageSizeTooLarge | TopicAuthorizationFailed)
}
