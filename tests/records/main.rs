//! Rust's writers and readers for the table of records. `clients.py` describes the arguments, input and output.

use std::error::Error;

use bytes::Bytes;
use futures::TryStreamExt;
use kafka_claim_check::{ClaimCheckConsumer, ClaimCheckProducer, Payload, PayloadStore, RecordBody};
use rdkafka::consumer::{Consumer, StreamConsumer};
use rdkafka::message::{Header, OwnedHeaders, OwnedMessage};
use rdkafka::producer::{FutureProducer, FutureRecord};
use rdkafka::util::Timeout::Never;
use rdkafka::{ClientConfig, Message, Offset, TopicPartitionList};
use sha2::{Digest, Sha256};
use tokio::io::AsyncReadExt;

type Result<T = ()> = std::result::Result<T, Box<dyn Error>>;

struct Place {
    topic: String,
    store: PayloadStore,
    config: ClientConfig,
}

#[tokio::main]
async fn main() -> Result {
    let arguments = Vec::from_iter(std::env::args().skip(1));
    let [call, brokers, topic, store, count @ ..] = &arguments[..] else { panic!("too few arguments") };
    let mut config = ClientConfig::new();
    config.set("bootstrap.servers", brokers);
    let mut place = Place { topic: topic.clone(), store: PayloadStore::from_url(store)?, config };
    if let [count] = count {
        place.config.set("group.id", "records").set("enable.auto.commit", "false");
        return place.read(call, count.parse()?).await;
    }
    place.write(call).await
}

impl Place {
    async fn write(&self, call: &str) -> Result {
        let plain: FutureProducer = self.config.create()?;
        let producer = ClaimCheckProducer::new(plain.clone(), self.store.clone())?;
        for line in std::io::stdin().lines() {
            let line = line?;
            let (header, path) = line.split_once('\t').expect("a tab");
            let value = if path.is_empty() { None } else { Some(Bytes::from(std::fs::read(path)?)) };
            let headers = Vec::from_iter((!header.is_empty()).then(|| (header.to_owned(), Some("1".into()))));
            let body = RecordBody::new(value, headers);
            let payload = match (call, &body.value) {
                ("check_in", _) => {
                    let body = self.store.check_in(&self.topic, body).await?;
                    plain.send(self.record(&body, body.value.as_deref()), Never).await.map_err(|(error, _)| error)?;
                    continue;
                }
                ("send", _) | (_, None) => {
                    producer.send(self.record(&body, body.value.as_deref()), Never).await?;
                    continue;
                }
                ("bytes", Some(value)) => value.clone().into(),
                ("file", _) => Payload::file(path),
                ("reader", _) => Payload::reader(tokio::fs::File::open(path).await?),
                _ => panic!("no writer is called {call}"),
            };
            producer.send_payload(self.record(&body, None), payload, Never).await?;
        }
        Ok(())
    }

    fn record<'a, P: rdkafka::message::ToBytes + ?Sized>(
        &'a self,
        body: &RecordBody,
        payload: Option<&'a P>,
    ) -> FutureRecord<'a, (), P> {
        let headers = body.headers.iter().map(|(key, value)| Header { key, value: value.as_deref() });
        let headers = headers.fold(OwnedHeaders::new(), OwnedHeaders::insert);
        FutureRecord { payload, ..FutureRecord::to(&self.topic).headers(headers) }
    }

    async fn read(&self, call: &str, count: usize) -> Result {
        let mut start = TopicPartitionList::new();
        start.add_partition_offset(&self.topic, 0, Offset::Beginning)?;
        let builder = ClaimCheckConsumer::builder(&self.config, self.store.clone());
        match call {
            "eager" => {
                let consumer = builder.build()?;
                consumer.assign(&start)?;
                for _ in 0..count {
                    print(consumer.recv().await?.payload());
                }
            }
            "lazy" => {
                let consumer = builder.build_lazy()?;
                consumer.assign(&start)?;
                for _ in 0..count {
                    let (message, mut bytes) = (consumer.recv().await?, Vec::new());
                    match message.reader() {
                        Some(mut reader) => reader.read_to_end(&mut bytes).await.map(|_| print(Some(&bytes)))?,
                        None => print(None),
                    }
                }
            }
            "resolve" => {
                for message in self.plain_records(&start, count).await? {
                    print(self.store.resolve(&message).await?.payload());
                }
            }
            "check_out_all" => {
                let bodies = self.plain_records(&start, count).await?.into_iter().map(|message| {
                    let headers = message.headers().map(RecordBody::headers_from).unwrap_or_default();
                    RecordBody::new(message.payload().map(Bytes::copy_from_slice), headers)
                });
                let mut bodies = self.store.check_out_all(bodies);
                while let Some(body) = bodies.try_next().await? {
                    print(body.value.as_deref());
                }
            }
            _ => panic!("no reader is called {call}"),
        }
        Ok(())
    }

    async fn plain_records(&self, start: &TopicPartitionList, count: usize) -> Result<Vec<OwnedMessage>> {
        let (consumer, mut records): (StreamConsumer, _) = (self.config.create()?, Vec::new());
        consumer.assign(start)?;
        while records.len() < count {
            records.push(consumer.recv().await?.detach());
        }
        Ok(records)
    }
}

fn print(payload: Option<&[u8]>) {
    println!("{}", payload.map_or("null".into(), |payload| hex::encode(Sha256::digest(payload))));
}
