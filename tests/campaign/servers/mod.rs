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
use tokio::time::{Instant, sleep};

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
        Self { brokers, s3, hdfs, folder }
    }

    /// Starts any server that is not running.
    pub fn revive(&mut self) {
        self.brokers.iter_mut().for_each(|broker| broker.server.revive());
        self.s3.server.revive();
    }

    pub async fn await_health(&mut self) {
        let deadline = Instant::now() + Duration::from_secs(120);
        loop {
            self.revive();
            let (kafka, s3, hdfs) = tokio::join!(kafka::is_in_sync(), s3::has_bucket(), hdfs::takes_writes());
            if kafka && s3 && hdfs {
                return;
            }
            if Instant::now() > deadline {
                self.folder.disable_cleanup(true);
                panic!(
                    "not all servers are ready (Kafka: {kafka}, S3: {s3}, HDFS: {hdfs}): see {}",
                    self.log().display()
                );
            }
            sleep(Duration::from_millis(500)).await;
        }
    }

    pub fn log(&self) -> PathBuf {
        self.folder.path().join(LOG)
    }
}
