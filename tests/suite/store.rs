//! Setting stores up, and using them without the wrappers.

use std::time::Duration;

use kafka_claim_check::{ErrorKind, PayloadStore, Reference};
use rdkafka::Message;
use rdkafka::util::Timeout::Never;

use crate::support::faulty::{Faulty, Op};
use crate::support::kafka::Topic;
use crate::support::stores::Place;
use crate::support::{deadline, is_child, output_of, payload, this_test_again};

#[tokio::test]
async fn ones_own_consumer_can_resolve_just_the_record_it_wants() {
    deadline(async {
        let (topic, faulty) = (Topic::embedded(1), Faulty::default());
        topic.fill(&faulty.store(), 0, 200..300).await;
        let records = topic.raw_records().await;
        let wanted =
            records.iter().find(|record| Reference::from_message(*record).unwrap().unwrap().size() == 250).unwrap();
        let resolved = faulty.store().resolve(wanted).await.unwrap();
        assert_eq!(
            (resolved.payload().unwrap(), resolved.offset(), resolved.headers().is_none()),
            (&payload(250, 250)[..], 50, true)
        );
        assert_eq!(faulty.count(Op::Get), 1);
    })
    .await;
}

#[tokio::test]
async fn a_base_can_be_added_or_found_elsewhere() {
    deadline(async {
        let (old, new) = (Place::filesystem(), Place::filesystem());
        let written = PayloadStore::builder(&old.url).known_as("/mnt/nas").build().unwrap();
        let reference = written.offload("videos", payload(0, 10)).await.unwrap();
        assert!(reference.uri().starts_with("file:///mnt/nas/videos/"));
        assert_eq!(new.store().fetch(&reference).await.unwrap_err().kind(), ErrorKind::OutsideStore);

        let both = new.builder().also_read(written).build().unwrap();
        assert_eq!(both.fetch(&reference).await.unwrap(), payload(0, 10));
        both.offload("videos", payload(0, 10)).await.unwrap();
        assert_eq!((old.objects().await.len(), new.objects().await.len()), (1, 1));
    })
    .await;
}

#[tokio::test]
async fn a_folder_with_an_awkward_name_is_found_from_its_reference() {
    deadline(async {
        let folder = tempfile::tempdir().unwrap();
        std::fs::create_dir(folder.path().join("é 100%20 #1?")).unwrap();
        let store = PayloadStore::from_url(folder.path().join("é 100%20 #1?").to_str().unwrap()).unwrap();
        let reference = store.offload("videos", payload(0, 10)).await.unwrap();
        let file = url::Url::parse(reference.uri()).unwrap().to_file_path().unwrap();
        assert!(file.starts_with(folder.path().join("é 100%20 #1?")));
        assert_eq!(std::fs::read(file).unwrap(), store.fetch(&reference).await.unwrap());
    })
    .await;
}

#[tokio::test]
async fn a_bad_set_up_is_found_at_start() {
    deadline(async {
        for (builder, cause) in [
            (PayloadStore::builder("https://s3.example/bucket"), "AWS_ENDPOINT"),
            (PayloadStore::builder("file://relative/path"), "three slashes"),
            (PayloadStore::builder("s3:///prefix"), "no bucket"),
            (PayloadStore::builder("/tmp").option("region", "x"), "\"region\""),
            (PayloadStore::builder("/tmp").part_size(1), "5 MiB"),
        ] {
            let error = builder.build().unwrap_err();
            assert!(error.kind() == ErrorKind::InvalidInput && error.to_string().contains(cause), "{error:?}");
        }
        #[cfg(not(feature = "hdfs"))]
        assert!(PayloadStore::from_url("hdfs://127.0.0.1:1/x").unwrap_err().to_string().contains("feature `hdfs`"));

        let file = tempfile::NamedTempFile::new().unwrap();
        let under_a_file = PayloadStore::from_url(file.path().join("x").to_str().unwrap()).unwrap();
        assert_eq!(under_a_file.check().await.unwrap_err().kind(), ErrorKind::InvalidInput);
        let unmounted = PayloadStore::from_url(format!("{}-unmounted", file.path().display())).unwrap();
        assert_eq!(unmounted.check_read_only().await.unwrap_err().kind(), ErrorKind::InvalidInput);
    })
    .await;
}

#[tokio::test]
#[ignore = "needs strace"]
async fn a_file_and_its_folder_are_synced_before_the_reference_is_sent() {
    deadline(async {
        if is_child() {
            let (topic, place) = (Topic::embedded(1), Place::filesystem());
            let producer = topic.producer(&place.store(), &[]).threshold(0).build().unwrap();
            producer.send(topic.record().payload(b"durable"), Never).await.unwrap();
            return;
        }
        let strace = [
            "strace",
            "-f",
            "-y",
            "-s",
            "999",
            "-e",
            "trace=fsync,rename,renameat,renameat2,sendmsg",
            "-o",
            "/dev/stdout",
        ];
        let trace = String::from_utf8_lossy(&output_of(&mut this_test_again(&strace)).await).into_owned();
        let (before_send, _) = trace.split_once("blake3:").expect("the reference was not sent");
        let (before_rename, after_rename) = before_send.split_once("rename").expect("the file was not in place");
        let synced = |calls: &str, name: &str| calls.lines().any(|line| line.contains("fsync(") && line.contains(name));
        let folder = after_rename.split('"').nth(1).unwrap().rsplit_once('/').unwrap().0;
        assert!(synced(before_rename, "#1>") && synced(after_rename, &format!("{folder}>")), "{before_send}");
    })
    .await;
}

/// A NameNode that accepts connections and never answers.
#[cfg(feature = "hdfs")]
#[tokio::test]
async fn a_stalled_hdfs_fails_in_bounded_time() {
    deadline(async {
        let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let (url, brief) =
            (format!("hdfs://{}/base", silent.local_addr().unwrap()), std::time::Duration::from_millis(200));
        let store = PayloadStore::builder(&url).retry_for(brief).stall_timeout(brief).build().unwrap();
        for size in [10, 9 << 20] {
            assert_eq!(store.offload("videos", payload(0, size)).await.unwrap_err().kind(), ErrorKind::Unavailable);
        }
        let reference = format!(r#"{{"v":1,"uri":"{url}/x","size":1,"checksum":"blake3:{:064}"}}"#, 0);
        assert_eq!(
            store.fetch(&Reference::parse(reference.as_bytes()).unwrap()).await.unwrap_err().kind(),
            ErrorKind::Unavailable
        );
    })
    .await;
}

#[tokio::test]
async fn a_name_that_no_file_can_have_is_not_worth_retrying() {
    deadline(async {
        let place = Place::filesystem();
        for name in ["a".repeat(300), "x%231".into()] {
            let uri = format!("{}/{name}", place.store().base_url());
            let json = format!(r#"{{"v":1,"uri":"{uri}","size":5,"checksum":"blake3:{:064}"}}"#, 0);
            let error = place.store().fetch(&Reference::parse(json.as_bytes()).unwrap()).await.unwrap_err();
            assert_eq!(error.kind(), ErrorKind::Missing, "{error}");
        }
    })
    .await;
}

#[tokio::test]
async fn offload_gives_no_reference_once_its_upload_is_too_old() {
    deadline(async {
        let (faulty, limit) = (Faulty::default(), Duration::from_millis(100));
        faulty.on(move |_| async move {
            crate::support::outlast(limit).await;
            Ok(())
        });
        let offload = async |age| faulty.builder().max_upload_age(age).build()?.offload("t", payload(7, 7)).await;
        let error = offload(limit).await.unwrap_err();
        assert!(error.kind() == ErrorKind::Unavailable && error.to_string().contains("max_upload_age"), "{error:?}");
        offload(Duration::MAX).await.unwrap();
    })
    .await;
}
