//! A consumer that still holds records which Kafka has dropped, and whose objects have been collected.

use kafka_claim_check::{Error, ErrorKind, LazyMessage};
use rdkafka::consumer::CommitMode;
use tokio::io::AsyncReadExt;

use super::*;
use crate::support::clients::{offsets, silent_until};
use crate::support::deadline;
use crate::support::faulty::{Faulty, Op};

macro_rules! suite {
    ($name:ident: $loss:expr) => {
        mod $name {
            use super::*;
            suite!(@each $loss, an_eager_consumer_counts_them_and_carries_on);
            suite!(@each $loss, a_full_consumer_misses_none_of_the_records_behind_them);
            suite!(@each $loss, a_lazy_read_says_that_they_have_expired);
        }
    };
    (@each $loss:expr, $test:ident) => {
        #[tokio::test]
        #[ignore = "needs Kafka"]
        async fn $test() {
            deadline(super::$test($loss)).await;
        }
    };
}

suite!(compaction: Loss::Compaction);
suite!(retention: Loss::Retention);
suite!(delete_records: Loss::DeleteRecords);

/// A consumer that meets a gap would by default jump to the end. That must not be what carries it on.
const JUMPS_TO_THE_END: Settings = &[("auto.offset.reset", "latest")];

async fn lose_and_collect(topic: &Topic, store: &PayloadStore, loss: Loss) {
    lose(topic, loss).await;
    assert_eq!(gc(topic).run(&cluster(topic, &[]).await, store).await.unwrap().garbage.count, 4);
}

async fn read(message: &LazyMessage) -> Result<usize, ErrorKind> {
    let read = message.reader().unwrap().read_to_end(&mut Vec::new()).await;
    read.map_err(|error| error.downcast::<Error>().unwrap().kind())
}

async fn an_eager_consumer_counts_them_and_carries_on(loss: Loss) {
    let faulty = Faulty::default();
    let (topic, store) = (history(&faulty.store()).await, faulty.store());
    let really_lost = path_of(references(&topic).await[6].uri());
    let gate = faulty.hold(|request| DROPPED.contains(&request.size) || KEPT.contains(&request.size));
    let consumer = topic.consumer(&store, JUMPS_TO_THE_END).build().unwrap();
    consumer.assign(&topic.all_partitions(Offset::Beginning)).unwrap();
    silent_until(&consumer, faulty.reaches(Op::Get, 8)).await;

    lose_and_collect(&topic, &store, loss).await;
    faulty.memory.delete(&really_lost).await.unwrap();
    gate.open();

    assert_eq!(offsets(&consumer, 2).await, [4, 5]);
    let error = consumer.recv().await.unwrap_err();
    assert!(error.kind() == ErrorKind::Missing && consumer.skip(&error), "{error:?}");
    assert_eq!((offsets(&consumer, 2).await, consumer.expired_records()), (vec![7, 8], 4));
    consumer.commit_consumer_state(CommitMode::Sync).unwrap();
    assert_eq!(topic.committed(0), Some(8));
}

/// With room for one record, it pauses the partition, and the client throws away what it had fetched.
async fn a_full_consumer_misses_none_of_the_records_behind_them(loss: Loss) {
    let faulty = Faulty::default();
    let (topic, store) = (history(&faulty.store()).await, faulty.store());
    let gate = faulty.hold(|request| DROPPED.contains(&request.size));
    let consumer = topic.watched(&store, JUMPS_TO_THE_END).memory_budget(1).build().unwrap();
    consumer.assign(&topic.all_partitions(Offset::Beginning)).unwrap();
    silent_until(&consumer, async {
        faulty.reaches(Op::Get, 1).await;
        until(async || consumer.context().pauses() > 0).await;
        lose_and_collect(&topic, &store, loss).await;
    })
    .await;
    gate.open();

    assert_eq!(offsets(&consumer, 5).await, [4, 5, 6, 7, 8]);
    assert_eq!(consumer.expired_records(), 1, "it held one record, and the client must have dropped the rest");
}

async fn a_lazy_read_says_that_they_have_expired(loss: Loss) {
    let place = Place::filesystem();
    let (topic, store) = (history(&place.store()).await, place.store());
    let really_lost = path_of(references(&topic).await[6].uri());
    let consumer = topic.consumer(&store, JUMPS_TO_THE_END).build_lazy().unwrap();
    consumer.assign(&topic.all_partitions(Offset::Beginning)).unwrap();
    let mut held = Vec::new();
    for _ in DROPPED {
        held.push(consumer.recv().await.unwrap());
    }

    lose_and_collect(&topic, &store, loss).await;
    place.client.delete(&really_lost).await.unwrap();
    for message in held {
        assert_eq!(read(&message).await, Err(ErrorKind::Expired));
    }
    for expected in [Ok(300), Ok(301), Err(ErrorKind::Missing), Ok(303), Ok(10)] {
        assert_eq!(read(&consumer.recv().await.unwrap()).await, expected);
    }
    assert_eq!(consumer.expired_records(), 4);
    consumer.commit_consumer_state(CommitMode::Sync).unwrap();
    assert_eq!(topic.committed(0), Some(6), "only the record that is really lost holds the group back");
}
