//! Claim checks without the wrappers, and references that have lost their header.

use bytes::Bytes;
use futures::{FutureExt, StreamExt, TryStreamExt};
use kafka_claim_check::cleanup::Verify;
use kafka_claim_check::{Cluster, ErrorKind, PayloadStore, RecordBody, Reference};
use rdkafka::Message;

use crate::support::faulty::{Faulty, Op};
use crate::support::kafka::Topic;
use crate::support::{KIB, deadline, idle, payload};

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
        let newer = marked(body(r#"{"v":2,"parts":[]}"#));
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
        let newer = marked(body(r#"{"v":2,"parts":[]}"#));
        assert_eq!(store.check_in_permanently("t", newer).await.unwrap_err().kind(), ErrorKind::Unsupported);

        for kept in [store.check_in_permanently("t", large).await.unwrap(), body("small")] {
            assert_eq!(store.check_in_permanently("other", kept.clone()).await.unwrap(), kept);
        }
    })
    .await;
}

#[tokio::test]
async fn an_unmarked_reference_is_resolved_only_on_request_and_is_then_never_data() {
    deadline(async {
        let faulty = Faulty::default();
        let (strict, lenient) = (faulty.store(), faulty.builder().resolve_unmarked(true).build().unwrap());
        let json = strict.offload("t", vec![7]).await.unwrap().to_json();
        assert_eq!(strict.check_out(body(json.clone())).await.unwrap(), body(json.clone()));
        assert_eq!(lenient.check_out(body(json.clone())).await.unwrap(), body(vec![7]));
        let (elsewhere, newer) = (json.replace("test://", "s3://"), json.replace(r#""v":1"#, r#""v":2"#));
        for (value, kind) in [(&elsewhere, ErrorKind::OutsideStore), (&newer, ErrorKind::Unsupported)] {
            assert_eq!(lenient.check_out(body(value.clone())).await.unwrap_err().kind(), kind);
        }
        for data in [&json, &elsewhere, &newer, r#"{"v":2,"name":"data"}"#, r#"{"uri":"s3://b/data"}"#] {
            let mut carried = lenient.check_in("t", body(data.to_owned())).await.unwrap();
            carried.headers.truncate(1);
            assert_eq!(lenient.check_out(carried).await.unwrap(), body(data.to_owned()));
        }

        let topic = Topic::embedded(1);
        topic.send_plain(Some(json.as_bytes()), None).await;
        let cluster = Cluster::connect(&topic.config(&[])).await.unwrap();
        for (store, value, checked) in [(&strict, json.as_bytes(), 0), (&lenient, &[7], 1)] {
            assert_eq!(topic.assigned(store, &[]).recv().await.unwrap().payload(), Some(value));
            let verified = Verify::new(&topic.name).run(&cluster, store).await.unwrap();
            assert_eq!((verified.unmarked, verified.references), (1, checked));
        }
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
