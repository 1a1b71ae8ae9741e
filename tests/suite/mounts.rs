//! A store on a share that is not mounted.

use std::fs;
use std::path::Path;

use kafka_claim_check::{ErrorKind, PayloadStore};
use tokio::process::Command;

use crate::support::{MIB, deadline, is_child, output_of, payload, this_test_again};

fn store_at(base: &Path) -> PayloadStore {
    PayloadStore::from_url(base.to_str().unwrap()).unwrap()
}

/// For one request, and for an upload in parts.
async fn assert_refuses_uploads(store: &PayloadStore) {
    for size in [10, 20 * MIB] {
        let error = store.offload("t", payload(0, size)).await.unwrap_err();
        assert!(error.kind() == ErrorKind::InvalidInput && error.to_string().contains("mount it"), "{error}");
    }
}

#[tokio::test]
async fn a_base_is_not_created_in_an_empty_folder() {
    deadline(async {
        let mount_point = tempfile::tempdir().unwrap();
        let store = store_at(&mount_point.path().join("kafka/payloads"));
        assert_refuses_uploads(&store).await;
        assert_eq!(fs::read_dir(&mount_point).unwrap().count(), 0);

        fs::create_dir(mount_point.path().join("lost+found")).unwrap();
        futures::future::try_join_all((0..20).map(|_| store.offload("t", vec![7]))).await.unwrap();
    })
    .await;
}

#[tokio::test]
async fn a_base_that_has_disappeared_is_not_created_again_and_its_objects_do_not_count_as_missing() {
    deadline(async {
        let folder = tempfile::tempdir().unwrap();
        let (base, away) = (folder.path().join("payloads"), folder.path().join("away"));
        fs::create_dir(&base).unwrap();
        let store = store_at(&base);
        let reference = store.offload("t", vec![7]).await.unwrap();
        fs::rename(&base, &away).unwrap();
        assert_refuses_uploads(&store).await;
        assert_eq!(store.fetch(&reference).await.unwrap_err().kind(), ErrorKind::InvalidInput);

        fs::rename(&away, &base).unwrap();
        assert_eq!(store.fetch(&reference).await.unwrap(), vec![7]);
    })
    .await;
}

#[tokio::test]
#[ignore = "needs Linux with user namespaces"]
async fn a_base_that_is_the_mount_point_takes_no_uploads_while_its_share_is_away() {
    deadline(async {
        if !is_child() {
            let report = output_of(&mut this_test_again(&["unshare", "--map-root-user", "--mount"])).await;
            return assert!(String::from_utf8(report).unwrap().contains(" 1 passed"));
        }
        let base = tempfile::tempdir().unwrap();
        let mount = async || output_of(Command::new("mount").args(["-t", "tmpfs", "share"]).arg(base.path())).await;
        mount().await;
        let store = store_at(base.path());
        store.offload("t", vec![7]).await.unwrap();
        output_of(Command::new("umount").arg(base.path())).await;
        assert_refuses_uploads(&store).await;
        mount().await;
        store.offload("t", vec![7]).await.unwrap();
    })
    .await;
}
