//! The commands that need references, given a gateway's address by mistake.

use super::Shell;
use super::manual::DELETE;
use crate::support::deadline;
use crate::support::gateway::Process;
use crate::support::kafka::{BROKER, Topic};

#[tokio::test]
#[ignore = "needs Kafka"]
async fn they_still_see_references_so_gc_keeps_what_is_live() {
    deadline(async {
        let topic = Topic::real(1, &[]).await;
        let direct = Shell::new(&topic);
        let (files, store) = (direct.files(&[100, 200]), direct.path("store").display().to_string());
        direct.run("produce --threshold 0 0 1").await.succeeds();
        let gateway = Process::start(&format!("-b {BROKER} --store {store}")).await;
        let through = Shell { store, ..Shell::new(&topic.through(gateway.address)) };

        for properties in ["", "-X client.id=ours -X client.software.name=ours -X api.version.request=false"] {
            let report = through.run(&format!("{DELETE} {properties}")).await.succeeds().json().remove(0);
            assert_eq!([&report["referenced"]["count"], &report["garbage"]["count"]], [2, 0], "{properties}");
        }
        assert_eq!(through.object(1).await, direct.object(1).await);
        through.run("erase --at 0:1 --delete").await.succeeds();
        assert!(through.run("consume -c 1").await.succeeds().stdout == files[0]);
    })
    .await;
}
