//! Reads small records that librdkafka has fetched already, for `scripts/count-instructions` to count.
//!
//! Usage: `instructions fill|plain|detach|recv|recv_many TOPIC RECORDS`

use std::hint::black_box;
use std::time::Duration;

use kafka_claim_check::{ClaimCheckConsumer, PayloadStore};
use rdkafka::consumer::{Consumer, StreamConsumer};
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};
use rdkafka::{ClientConfig, Message, Offset, TopicPartitionList};
use tokio::runtime::Runtime;

/// Long enough to fetch all the records under callgrind, so that no side counts the work of waiting.
const FETCHED_WITHIN: Duration = Duration::from_secs(6);

fn main() {
    let [_, side, topic, records, ..] = &Vec::from_iter(std::env::args())[..] else { return };
    let (records, runtime): (usize, _) = (records.parse().unwrap(), Runtime::new().unwrap());
    let _within = runtime.enter();
    let mut config = ClientConfig::new();
    config.set("bootstrap.servers", "127.0.0.1:9092");
    if side == "fill" {
        return fill(&config.create().unwrap(), topic, records);
    }
    config.set("group.id", topic).set("fetch.queue.backoff.ms", "5");
    let mut start = TopicPartitionList::new();
    start.add_partition(topic, 0).set_offset(Offset::Offset(0)).unwrap();

    if let "plain" | "detach" = side.as_str() {
        let (consumer, detaches): (StreamConsumer, _) = (config.create().unwrap(), side == "detach");
        consumer.assign(&start).unwrap();
        return measure(&runtime, async {
            for _ in 0..records {
                let message = consumer.recv().await.unwrap();
                if detaches { read(message.detach()) } else { read(message) }
            }
        });
    }
    let (consumer, is_batch) =
        (ClaimCheckConsumer::from_config(&config, PayloadStore::in_memory()).unwrap(), side != "recv");
    consumer.assign(&start).unwrap();
    measure(&runtime, async {
        let (mut batch, mut left) = (Vec::new(), records);
        while left > 0 {
            if is_batch {
                left -= consumer.recv_many(&mut batch, left.min(500)).await.unwrap();
                batch.drain(..).for_each(read);
            } else {
                read(consumer.recv().await.unwrap());
                left -= 1;
            }
        }
    });
}

fn fill(producer: &BaseProducer, topic: &str, records: usize) {
    for _ in 0..records {
        producer.send(BaseRecord::<(), _>::to(topic).partition(0).payload(&[7; 1024])).map_err(|it| it.0).unwrap();
    }
    producer.flush(Duration::from_secs(60)).unwrap();
}

fn read(message: impl Message) {
    black_box(message.payload().unwrap());
}

fn measure(runtime: &Runtime, work: impl Future<Output = ()>) {
    std::thread::sleep(FETCHED_WITHIN);
    counted(runtime, work);
}

/// callgrind finds this function by its name.
#[inline(never)]
fn counted(runtime: &Runtime, work: impl Future<Output = ()>) {
    runtime.block_on(work);
}
