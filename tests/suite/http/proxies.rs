//! Responses that a proxy in front of the store has changed.

use super::*;

#[tokio::test]
async fn a_response_in_chunks_is_read() {
    deadline(async {
        let mock = MockS3::start(on_get(|| Behaviour::Chunked)).await;
        let store = mock.builder().part_size(5 * MIB).retry_for(Duration::ZERO).build().unwrap();
        for size in [0, MIB, 6 * MIB] {
            let bytes = payload(0, size);
            let reference = store.offload("videos", bytes.clone()).await.unwrap();
            assert!(store.fetch(&reference).await.unwrap() == bytes);

            mock.state.lock().objects.values_mut().for_each(|object| object.push(0));
            assert_eq!(store.fetch(&reference).await.unwrap_err().kind(), ErrorKind::Corrupt);
        }
    })
    .await;
}

#[tokio::test]
async fn a_response_in_chunks_is_not_collected_without_limit() {
    deadline(async {
        let mock = MockS3::start(on_get(|| Behaviour::Chunked)).await;
        let store = mock.builder().retry_for(SECOND).build().unwrap();
        let reference = store.offload("videos", vec![1]).await.unwrap();
        mock.state.lock().objects.values_mut().for_each(|object| *object = vec![0; 65 * MIB]);
        let error = store.fetch(&reference).await.unwrap_err();
        assert!(error.kind() == ErrorKind::Unsupported && error.to_string().contains("Content-Length"), "{error:?}");
        assert_eq!(mock.count("GET"), 1);
    })
    .await;
}

#[tokio::test]
async fn a_response_that_cannot_be_used_is_refused_at_once() {
    deadline(async {
        for (status, cause) in [(200, "non-partial response"), (206, "Content-Range")] {
            let mock = MockS3::start(move |request| match request.headers.get("range") {
                Some(_) => Behaviour::Answer(status, "", "x".into()),
                None => Behaviour::Serve,
            })
            .await;
            let store = mock.builder().part_size(5 * MIB).parts_in_flight(1).retry_for(SECOND).build().unwrap();
            let reference = store.offload("videos", payload(0, 6 * MIB)).await.unwrap();
            let error = store.fetch(&reference).await.unwrap_err();
            assert!(error.kind() == ErrorKind::Unsupported && error.to_string().contains(cause), "{error:?}");
            assert_eq!(mock.count("GET"), 1);
        }
    })
    .await;
}
