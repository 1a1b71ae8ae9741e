//! What must hold on real Kafka with every store.

use std::cell::Cell;

use kafka_claim_check::ErrorKind;
use kafka_claim_check::cleanup::Verify;
use rdkafka::util::Timeout;

use super::*;
use crate::support::clients::assert_whole;
use crate::support::deadline;

macro_rules! suite {
    ($(#[cfg($feature:meta)])? $name:ident: $place:expr, $needs:literal) => {
        $(#[cfg($feature)])?
        mod $name {
            use super::*;
            suite!(@each $needs, compaction_frees_exactly_what_it_dropped, after($place, Loss::Compaction));
            suite!(@each $needs, retention_frees_exactly_what_it_dropped, after($place, Loss::Retention));
            suite!(@each $needs, delete_records_frees_exactly_what_it_dropped, after($place, Loss::DeleteRecords));
            suite!(@each $needs, a_scan_resumes_where_the_log_start_overtook_it, overtaken($place));
            suite!(@each $needs, a_loop_beside_live_clients_takes_nothing_they_need, beside_live_clients($place));
            suite!(@each $needs, foreign_files_are_left_alone, foreign_files($place));
            suite!(@each $needs, all_topics_are_found_by_their_folders, many::all_topics($place));
            suite!(@each $needs, anothers_days_are_kept_until_they_are_adopted, owners::shared_folder($place));
            suite!(@each $needs, verify_lists_each_damaged_record, damaged($place));
        }
    };
    (@each $needs:literal, $name:ident, $test:expr) => {
        #[tokio::test]
        #[ignore = $needs]
        async fn $name() {
            deadline($test).await;
        }
    };
}

suite!(filesystem: Place::filesystem(), "needs Kafka");
suite!(#[cfg(feature = "s3")] s3: Place::s3(), "needs Kafka and S3");
suite!(#[cfg(feature = "hdfs")] hdfs: Place::hdfs(), "needs Kafka and HDFS");

async fn after(place: Place, loss: Loss) {
    let store = place.store();
    let topic = history(&store).await;
    orphan(&topic, &place).await;
    lose(&topic, loss).await;

    let before = place.objects().await.len();
    let forecast = run(gc(&topic).delete(false), &topic, &place).await.unwrap();
    assert_eq!(place.objects().await.len(), before, "a dry run neither deletes nor writes");

    let collected = run(gc(&topic), &topic, &place).await.unwrap();
    assert_eq!(collected, forecast);
    assert_eq!((collected.garbage.count, collected.garbage.bytes), (5, 806 + 7));
    assert_eq!((collected.referenced.count, collected.referenced.bytes), (4, 1206));
    assert_eq!(stored(&place).await, referenced(&topic).await);

    let consumer = topic.consumer(&store, &[]).build().unwrap();
    consumer.subscribe(&[&topic.name]).unwrap();
    for size in KEPT {
        let message = consumer.recv().await.unwrap();
        assert_whole(&message);
        assert_eq!(size_of(&message), size);
    }
}

async fn overtaken(place: Place) {
    let (topic, store) = (Topic::real(2, &[]).await, place.store());
    let producer = topic.producer(&store, &[("batch.num.messages", "1")]).threshold(THRESHOLD).build().unwrap();
    let send = |n| producer.send_payload(topic.envelope().partition(n % 2), payload(200, 200), Timeout::Never);
    try_join_all((0..60).map(send)).await.unwrap();

    // The client fetches a record at a time, and its owner's policy is to jump to the end.
    let settings = [
        ("max.partition.fetch.bytes", "1"),
        ("queued.min.messages", "1"),
        ("auto.offset.reset", "latest"),
        ("topic.auto.offset.reset", "latest"),
    ];
    let trim = async {
        delete_records(&topic, 0, Offset::Offset(25)).await;
        delete_records(&topic, 1, Offset::Offset(25)).await;
    };
    let first_record = |progress| progress == Progress::Scanned(1);
    let collected =
        run_paused(gc(&topic), (cluster(&topic, &settings).await, store), first_record, trim).await.unwrap();

    assert!(collected.records < 30 && collected.garbage.count == 60 - collected.records, "{collected:?}");
    let (stored, referenced) = (stored(&place).await, referenced(&topic).await);
    assert!(referenced.len() == 10 && stored.is_superset(&referenced));
}

/// Partition 0 keeps its records. Partition 1 is emptied again and again, under the scans and the consumer.
async fn beside_live_clients(place: Place) {
    const GRACE: Duration = Duration::from_secs(6);
    let (topic, store, done) = (Topic::real(2, &[]).await, place.store(), Cell::new(false));
    let cluster = cluster(&topic, &[]).await;

    let produce = async {
        let hurried = place.builder().max_upload_age(GRACE / 2).build().unwrap();
        let producer = topic.producer(&hurried, &[]).threshold(THRESHOLD).build().unwrap();
        let send = |partition, size| {
            producer.send_payload(topic.envelope().partition(partition), payload(size as u64, size), Timeout::Never)
        };
        let mut kept = 0;
        while !done.get() {
            // An upload that outlasts its limit is not sent, and leaves an orphan.
            let (keep, _, ()) = tokio::join!(send(0, 200), send(1, 201), tokio::time::sleep(Duration::from_millis(50)));
            kept += usize::from(keep.is_ok());
        }
        send(0, 1).await.unwrap();
        kept
    };
    let trim = async {
        while !done.get() {
            delete_records(&topic, 1, Offset::End).await;
            tokio::time::sleep(Duration::from_millis(300)).await;
        }
    };
    let collect = async {
        let mut fruitful_runs = 0;
        while fruitful_runs < 5 {
            let (gc, cluster, store) = (gc(&topic).grace(GRACE), cluster.clone(), store.clone());
            let verify = Verify::new(&topic.name);
            let both = async move { (gc.run(&cluster, &store).await, verify.run(&cluster, &store).await) };
            let (collected, verified) = tokio::spawn(both).await.unwrap();
            assert!(verified.as_ref().unwrap().faults.is_empty(), "{verified:?}");
            fruitful_runs += usize::from(collected.unwrap().garbage.count > 0);
        }
        done.set(true);
    };
    let consume = async |pause| {
        let consumer = topic.assign(topic.consumer(&store, &[]).memory_budget(4_000).build().unwrap());
        let mut kept = 0;
        loop {
            let message = consumer.recv().await.unwrap();
            assert_whole(&message);
            match size_of(&message) {
                1 => break kept,
                size => kept += usize::from(size == 200),
            }
            if !done.get() {
                tokio::time::sleep(pause).await;
            }
        }
    };
    let (sent, (), (), fast, slow) = tokio::join!(produce, trim, collect, consume(Duration::ZERO), consume(GRACE / 6));
    assert_eq!((fast, slow), (sent, sent));

    run(gc(&topic), &topic, &place).await.unwrap();
    assert_eq!(stored(&place).await, referenced(&topic).await);
}

async fn foreign_files(place: Place) {
    let topic = Topic::real(1, &[]).await;
    topic.fill(&place.store(), 0, [200]).await;
    let (ours, folder) = (name(&topic, 9 * DAY), &topic.name);
    let near_misses = [
        format!("{folder}/README"),
        format!("{ours}.bak"),
        ours.replace(folder, &format!("{folder}-2")),
        ours.replace(folder, &format!("{folder}/archive")),
        format!("{folder}/2001-01-01/{}", &ours[ours.len() - 39..]),
    ];
    let mut expected = referenced(&topic).await;
    expected.extend(futures::future::join_all(near_misses.iter().map(|name| plant(&place, name))).await);
    plant(&place, &ours).await;

    assert_eq!(run(gc(&topic).adopt(true), &topic, &place).await.unwrap().garbage.count, 1);
    assert_eq!(stored(&place).await, expected);
}

async fn damaged(place: Place) {
    let (topic, store) = (Topic::real(1, &[]).await, place.store());
    topic.fill(&store, 0, [200, 201, 202, 203, 10]).await;
    let (cluster, verify) = (cluster(&topic, &[]).await, Verify::new(&topic.name));
    let faults = async |deep| {
        let verified = verify.clone().deep(deep).run(&cluster, &store).await.unwrap();
        assert_eq!(verified.references, 4);
        verified.faults.iter().map(|fault| (fault.partition, fault.offset, fault.error.kind())).collect::<Vec<_>>()
    };
    assert_eq!(faults(true).await, []);

    let paths: Vec<_> = references(&topic).await.iter().map(|reference| path_of(reference.uri())).collect();
    place.client.delete(&paths[1]).await.unwrap();
    place.client.put(&paths[2], "short".into()).await.unwrap();
    place.client.put(&paths[3], vec![0; 203].into()).await.unwrap();
    let all = [(0, 1, ErrorKind::Missing), (0, 2, ErrorKind::Corrupt), (0, 3, ErrorKind::Corrupt)];
    assert_eq!(faults(false).await, all[..2]);
    assert_eq!(faults(true).await, all);
}
