//! Three brokers of a test's own, which it may freeze and kill. The first is also the controller.

use std::process::Stdio;
use std::time::Duration;

use futures::future::join_all;
use rdkafka::admin::{AdminOptions, NewTopic, TopicReplication};
use tempfile::TempDir;
use tokio::process::{Child, Command};

use super::kafka::{Topic, WAIT};
use super::ports::free_ports;
use super::{classpath, output_of, unique, until};

pub struct Brokers {
    /// By id.
    pub processes: Vec<Child>,
    /// It has one partition, led by broker 1 and followed by broker 2.
    pub topic: Topic,
    _folder: TempDir,
}

impl Brokers {
    pub async fn start() -> Self {
        let (folder, jars) = (tempfile::tempdir().unwrap(), classpath("kafka").await);
        let controller = free_ports().port();
        let ports = [1, 2, 3].map(|step| controller + step);
        let java = || {
            let mut java = Command::new("java");
            java.args(["-Xmx256m", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-cp", &jars]).kill_on_drop(true);
            java
        };
        let start = async |node: usize| {
            let file = folder.path().join(format!("{node}.properties"));
            std::fs::write(&file, settings(node, ports[node], controller, &folder)).unwrap();
            let format = ["kafka.tools.StorageTool", "format", "-t", "dGhyZWUtYnJva2Vycy10ZQ", "-c"];
            output_of(java().args(format).arg(&file)).await;
            java().arg("kafka.Kafka").arg(file).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap()
        };
        let processes = join_all((0..3).map(start)).await;

        let topic =
            Topic { name: unique("topic"), brokers: format!("127.0.0.1:{}", ports[0]), partitions: 1, mock: None };
        let (admin, options) = (topic.admin(), AdminOptions::new().request_timeout(Some(WAIT)));
        // Kafka accepts a replica on a broker that is still fenced, and then makes the other replica the leader.
        // Metadata lists only the unfenced brokers.
        let listed = || admin.inner().fetch_metadata(None, Duration::from_secs(1)).map(|it| it.brokers().len());
        until(async || listed() == Ok(ports.len())).await;
        let new = NewTopic::new(&topic.name, 1, TopicReplication::Variable(&[&[1, 2]]));
        until(async || admin.create_topics([&new], &options).await.is_ok_and(|created| created[0].is_ok())).await;
        let brokers = Self { processes, topic, _folder: folder };
        brokers.await_in_sync(&[1, 2]).await;
        brokers
    }

    /// Waits until just these replicas are in sync, and the first of them leads.
    pub async fn await_in_sync(&self, replicas: &[i32]) {
        until(async || {
            let metadata = self.topic.admin().inner().fetch_metadata(Some(&self.topic.name), Duration::from_secs(1));
            let Ok(metadata) = metadata else { return false };
            metadata.topics()[0].partitions().iter().any(|it| it.leader() == replicas[0] && it.isr() == replicas)
        })
        .await;
    }
}

fn settings(node: usize, port: u16, controller: u16, folder: &TempDir) -> String {
    let (role, listener) =
        if node == 0 { (",controller", format!(",CONTROLLER://127.0.0.1:{controller}")) } else { ("", String::new()) };
    format!(
        "process.roles=broker{role}
        node.id={node}
        controller.quorum.voters=0@127.0.0.1:{controller}
        listeners=PLAINTEXT://127.0.0.1:{port}{listener}
        listener.security.protocol.map=PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT
        controller.listener.names=CONTROLLER
        log.dirs={}/broker-{node}
        log.cleaner.enable=false
        offsets.topic.num.partitions=1
        unclean.leader.election.enable=true
        unclean.leader.election.interval.ms=1000
        broker.session.timeout.ms=5000
        broker.heartbeat.interval.ms=500",
        folder.path().display()
    )
}
