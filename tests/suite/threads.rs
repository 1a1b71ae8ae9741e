//! What the listing of the public API cannot show: that every future can move to another thread.

use kafka_claim_check::cleanup::{Gc, Verify};
use kafka_claim_check::limits::{self, Check, Raise};
use kafka_claim_check::{ClaimCheckProducer, Cluster, Payload};
use rdkafka::Offset;
use rdkafka::util::Timeout::Never;

use crate::support::deadline;
use crate::support::kafka::Topic;

/// The compiler makes this check, so none of the futures needs to run.
macro_rules! assert_send {
    ($($future:expr),* $(,)?) => { $( drop(Box::new($future) as Box<dyn Send + '_>); )* };
}

#[tokio::test]
async fn every_future_can_be_spawned() {
    deadline(async {
        let (topic, store) = (Topic::embedded(1), kafka_claim_check::PayloadStore::in_memory());
        let (config, name) = (topic.config(&[]), &topic.name);
        let (cluster, reference) =
            (Cluster::connect(&config).await.unwrap(), store.offload(name, vec![1]).await.unwrap());
        let producer: ClaimCheckProducer = topic.producer(&store, &[]).build().unwrap();
        let (eager, lazy) = (topic.assigned(&store, &[]), topic.consumer(&store, &[]).build_lazy().unwrap());
        let (gc, verify, check, raise) = (Gc::new(name), Verify::new(name), Check::new(name, 1), Raise::new(name, 1));
        producer.send(topic.record(), Never).await.unwrap();
        let (message, offsets) = (eager.recv().await.unwrap(), topic.all_partitions(Offset::End));
        assert_send![
            producer.send(topic.record(), Never),
            producer.enqueue(topic.record()),
            producer.send_payload(topic.envelope(), Payload::reader(tokio::io::empty()), Never),
            producer.enqueue_payload(topic.envelope(), vec![]),
            producer.flush(Never),
            producer.init_transactions(Never),
            producer.send_offsets_to_transaction(&offsets, eager.group_metadata().unwrap(), Never),
            producer.commit_transaction(Never),
            producer.abort_transaction(Never),
            eager.recv(),
            eager.close(),
            lazy.recv(),
            store.offload(name, vec![]),
            store.resolve(&message),
            store.fetch(&reference),
            store.open(&reference).unwrap().save("file"),
            store.check(),
            store.check_read_only(),
            Cluster::connect(&config),
            cluster.partitions(name),
            cluster.check_leaders(name),
            gc.run(&cluster, &store),
            verify.run(&cluster, &store),
            check.run(&cluster),
            raise.run(&cluster),
            limits::largest_threshold(&cluster, name, 0),
        ];
    })
    .await;
}
