//! The campaign's own servers, on loopback, which it may kill, freeze and cut off.

pub mod disk;
pub mod hdfs;
pub mod kafka;
mod link;
mod process;
pub mod s3;

use std::fs::File;
use std::path::PathBuf;
use std::time::Duration;

use tempfile::TempDir;
use tokio::time::sleep;

pub use link::Link;
pub use process::{Server, java, signal};

pub const LOG: &str = "servers.log";

pub struct Servers {
    pub brokers: Vec<kafka::Broker>,
    pub s3: s3::S3,
    pub hdfs: hdfs::Hdfs,
    /// Last, so that it is removed after the servers have been killed.
    folder: TempDir,
}

impl Servers {
    pub async fn start() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let log = File::create(folder.path().join(LOG)).unwrap();
        let brokers = futures::future::join_all((1..=3).map(|node| kafka::Broker::start(node, folder.path(), &log)));
        let (brokers, s3, hdfs) =
            tokio::join!(brokers, s3::S3::start(folder.path(), &log), hdfs::Hdfs::start(folder.path(), &log));
        let mut servers = Self { brokers, s3, hdfs, folder };
        servers.await_health().await;
        servers
    }

    pub async fn await_health(&mut self) {
        for _ in 0..120 {
            self.brokers.iter_mut().for_each(|broker| broker.server.revive());
            self.s3.server.revive();
            if kafka::is_in_sync().await && s3::has_bucket().await && hdfs::takes_writes().await {
                return;
            }
            sleep(Duration::from_secs(1)).await;
        }
        panic!("the servers did not come up: {}", std::fs::read_to_string(self.log()).unwrap());
    }

    pub fn log(&self) -> PathBuf {
        self.folder.path().join(LOG)
    }
}
