//! Claim checks without the wrappers, and references that have lost their header.

use bytes::Bytes;
use futures::{FutureExt, StreamExt, TryStreamExt};
use kafka_claim_check::cleanup::Verify;
use kafka_claim_check::{Cluster, ErrorKind, PayloadStore, RecordBody, Reference};
use rdkafka::Message;
use rdkafka::util::Timeout::Never;

use crate::support::faulty::{Faulty, Op};
use crate::support::kafka::Topic;
use crate::support::{KIB, deadline, idle, payload};

const NEWER: &str = r#"{"v":2,"type":"claim-check","parts":[]}"#;

fn header(name: &str) -> (String, Option<Bytes>) {
    (name.into(), Some("1".into()))
}

fn body(value: impl Into<Bytes>) -> RecordBody {
    RecordBody::new(Some(value.into()), vec![header("trace")])
}

fn marked(mut record: RecordBody) -> RecordBody {
    record.headers.push(header("claim-check"));
    record
}

#[tokio::test]
async fn a_record_that_fits_is_unchanged_and_any_other_comes_back_as_it_was() {
    deadline(async {
        let store = PayloadStore::in_memory();
        for small in [body(payload(0, 989_992)), body(""), RecordBody::default()] {
            assert_eq!(store.check_in("t", small.clone()).await.unwrap(), small);
            assert_eq!(store.check_in("t", marked(small.clone())).await.unwrap(), small, "the marker was stale");
        }
        let large = body(payload(0, 989_993));
        let reference = store.check_in("t", large.clone()).await.unwrap();
        assert_eq!(reference.headers, marked(large.clone()).headers);
        assert_eq!(store.check_in("other", reference.clone()).await.unwrap(), reference, "it is being forwarded");
        let newer = marked(body(NEWER));
        assert_eq!(store.check_in("other", newer.clone()).await.unwrap(), newer);
        assert_eq!(store.check_out(reference).await.unwrap(), large);
        assert_eq!(store.check_out(marked(RecordBody::default())).await.unwrap(), RecordBody::default());
        assert_eq!(store.check_out(marked(body("data"))).await.unwrap_err().kind(), ErrorKind::Malformed);
    })
    .await;
}

#[tokio::test]
async fn a_permanent_check_in_never_returns_a_reference_that_cleanup_could_delete() {
    deadline(async {
        let (store, large) = (PayloadStore::in_memory(), body(payload(0, 1_000_000)));
        let collectable = store.check_in("t", large.clone()).await.unwrap();
        assert_eq!(store.check_in_permanently("t", collectable).await.unwrap_err().kind(), ErrorKind::InvalidInput);
        let newer = marked(body(NEWER));
        assert_eq!(store.check_in_permanently("t", newer).await.unwrap_err().kind(), ErrorKind::Unsupported);

        for kept in [store.check_in_permanently("t", large).await.unwrap(), body("small")] {
            assert_eq!(store.check_in_permanently("other", kept.clone()).await.unwrap(), kept);
        }
    })
    .await;
}

#[tokio::test]
async fn a_value_without_the_header_is_a_reference_if_it_says_so() {
    deadline(async {
        let faulty = Faulty::default();
        let typed = faulty.store().offload("t", vec![7]).await.unwrap().to_json();
        let untyped = typed.replace(r#","type":"claim-check""#, "");
        let (elsewhere, event) = (typed.replace("test://", "s3://"), r#"{"v":2,"uri":"/checkout","user":7}"#);
        let topic = Topic::embedded(1);
        for value in [&typed, &untyped, event] {
            topic.send_plain(Some(value.as_bytes()), None).await;
        }
        let cluster = Cluster::connect(&topic.config(&[])).await.unwrap();

        for (store, resolved) in [
            (faulty.builder().resolve_unmarked(false), 0),
            (faulty.builder(), 1),
            (faulty.builder().resolve_unmarked(true), 2),
        ] {
            let store = store.build().unwrap();
            let consumer = topic.assigned(&store, &[("enable.auto.commit", "false")]);
            for (index, value) in [&typed, &untyped, event].into_iter().enumerate() {
                let expected = if index < resolved { &[7] } else { value.as_bytes() };
                assert_eq!(consumer.recv().await.unwrap().payload(), Some(expected));
                assert_eq!(store.check_out(body(value.to_owned())).await.unwrap(), body(expected.to_vec()));
            }
            for (value, kind) in [(&*elsewhere, ErrorKind::OutsideStore), (NEWER, ErrorKind::Unsupported)] {
                let outcome = store.check_out(body(value.to_owned())).await.map_err(|error| error.kind());
                assert_eq!(outcome, if resolved == 0 { Ok(body(value.to_owned())) } else { Err(kind) });
            }
            let verified = Verify::new(&topic.name).run(&cluster, &store).await.unwrap();
            assert_eq!((verified.unmarked, verified.references), (2, resolved as u64));
        }
    })
    .await;
}

#[tokio::test]
async fn the_text_of_a_reference_is_offloaded_or_else_refused() {
    deadline(async {
        let (topic, store) = (Topic::embedded(1), PayloadStore::in_memory());
        let text = store.offload("t", vec![7]).await.unwrap().to_json();
        let record = || topic.record().payload(text.as_bytes());
        let never = topic.producer(&store, &[]).never_offload(&topic.name).build().unwrap();
        assert_eq!(never.send(record(), Never).await.unwrap_err().kind(), ErrorKind::InvalidInput);
        topic.producer(&store, &[]).build().unwrap().send(record(), Never).await.unwrap();
        assert_eq!(topic.sizes().await, [Some(text.len())]);
        assert_eq!(topic.assigned(&store, &[]).recv().await.unwrap().payload(), Some(text.as_bytes()));
    })
    .await;
}

#[tokio::test]
async fn batches_share_one_budget_and_an_abandoned_one_stops_no_other() {
    deadline(async {
        let faulty = Faulty::default();
        let store = faulty.builder().check_in_threshold(0).batch_memory_budget(1_050 * KIB).build().unwrap();
        let records = vec![store.check_in("t", body(payload(0, 100 * KIB))).await.unwrap(); 30];
        let mut abandoned = Vec::from_iter((0..3).map(|_| store.check_out_all(records.clone())));
        for batch in &mut abandoned {
            batch.next().await.unwrap().unwrap();
        }
        idle().await;
        assert!(faulty.count(Op::Get) <= 10 + abandoned.len(), "{} downloads", faulty.count(Op::Get));
        assert_eq!(store.check_out_all(records).try_collect::<Vec<_>>().await.unwrap().len(), 30);
    })
    .await;
}

#[tokio::test]
async fn a_batch_overlaps_within_its_budget_and_has_a_result_for_each_record_in_order() {
    deadline(async {
        let faulty = Faulty::default();
        let store = faulty.builder().check_in_threshold(KIB).batch_memory_budget(1_050 * KIB).build().unwrap();
        let size = |index: usize| if index.is_multiple_of(2) { 100 * KIB - index } else { index };
        let records = Vec::from_iter((0..60).map(|index| body(payload(0, size(index)))));
        let held = |request: crate::support::faulty::Request| request.size == 100 * KIB;

        let gate = faulty.hold(held);
        let checked_in = store.check_in_all(records.iter().map(|record| ("t", record.clone()))).try_collect::<Vec<_>>();
        let (carried, ()) = tokio::join!(checked_in, async {
            faulty.reaches(Op::Put, 10).then(|()| idle()).await;
            assert_eq!(faulty.count(Op::Put), 10);
            gate.open();
        });
        let mut carried = carried.unwrap();
        assert!(Reference::resembles(carried[58].value.as_ref().unwrap()));

        carried[3] = marked(body("no reference"));
        let gate = faulty.hold(held);
        let (results, ()) = tokio::join!(store.check_out_all(carried).collect::<Vec<_>>(), async {
            faulty.reaches(Op::Get, 10).then(|()| idle()).await;
            assert_eq!(faulty.count(Op::Get), 10);
            gate.open();
        });
        let mut expected = Vec::from_iter(records.into_iter().map(Ok));
        expected[3] = Err(ErrorKind::Malformed);
        assert_eq!(Vec::from_iter(results.into_iter().map(|it| it.map_err(|error| error.kind()))), expected);
    })
    .await;
}
