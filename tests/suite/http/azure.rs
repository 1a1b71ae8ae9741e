//! Failures that only Azure has.

use kafka_claim_check::Cluster;
use kafka_claim_check::operator::Erase;

use super::*;

fn store_with_sas(mock: &MockS3) -> PayloadStore {
    let builder = PayloadStore::builder("az://bucket/prefix").option("endpoint", &mock.endpoint).retry_for(SECOND);
    builder.option("account_name", "account").option("sas_key", format!("sv=1&sig={SECRET}")).build().unwrap()
}

#[tokio::test]
async fn a_denial_inside_a_batch_is_a_denial() {
    deadline(async {
        // A part without an id answers for the whole batch.
        for id in ["Content-ID: 0\r\n", ""] {
            let mock = MockS3::start(move |request| {
                let part = format!("Content-Type: application/http\r\n{id}\r\nHTTP/1.1 403 No right to delete\r\n\r\n");
                let kind = "content-type: multipart/mixed; boundary=b\r\n";
                let refusal = Behaviour::Answer(202, kind, format!("--b\r\n{part}--b--\r\n"));
                if request.method == "POST" { refusal } else { Behaviour::Serve }
            })
            .await;
            let (store, topic) = (store_with_sas(&mock), Topic::embedded(1));
            let named = topic.sibling("videos".into()).await;
            named.fill(&store, 0, [MIB]).await;
            let cluster = Cluster::connect(&topic.config(&[])).await.unwrap();
            let error = Erase::at("videos", 0, 0).delete(true).run(&cluster, &store).await.unwrap_err();
            assert!(error.kind() == ErrorKind::Denied && error.to_string().contains("No right to delete"), "{error:?}");
            assert_eq!(mock.count("POST"), 1);
        }
    })
    .await;
}

#[tokio::test]
async fn a_sas_cannot_sign_a_link() {
    deadline(async {
        let store = store_with_sas(&MockS3::start(|_| Behaviour::Serve).await);
        let error = store.link(&store.offload("videos", vec![1]).await.unwrap(), SECOND).await.unwrap_err();
        let shown = error.to_string();
        assert!(
            error.kind() == ErrorKind::Unsupported && shown.contains("SAS") && !shown.contains(SECRET),
            "{error:?}"
        );
    })
    .await;
}

#[tokio::test]
async fn an_erasure_says_whether_the_delete_can_be_undone() {
    deadline(async {
        for is_permanent in [true, false] {
            let mock = MockS3::start(move |request| {
                let response = format!("HTTP/1.1 202 Accepted\r\nx-ms-delete-type-permanent: {is_permanent}\r\n");
                let part =
                    format!("--b\r\nContent-Type: application/http\r\nContent-ID: 0\r\n\r\n{response}\r\n--b--\r\n");
                let kind = "content-type: multipart/mixed; boundary=b\r\n";
                if request.method == "POST" { Behaviour::Answer(202, kind, part) } else { Behaviour::Serve }
            });
            assert_eq!(may_keep_what_is_erased(&store_with_sas(&mock.await)).await, !is_permanent);
        }
    })
    .await;
}
