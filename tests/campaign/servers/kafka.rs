//! Three brokers. The workers and the other brokers reach each through a link, and the checker reaches it directly.

use std::fs::File;
use std::path::Path;
use std::time::Duration;

use rdkafka::ClientConfig;
use rdkafka::consumer::{BaseConsumer, Consumer};

use super::process::{java, run_to_end};
use super::{Link, Server};

const DIRECT: &str = "127.0.0.1:7192,127.0.0.1:7292,127.0.0.1:7392";
pub const LINKS: &str = "127.0.0.1:7195,127.0.0.1:7295,127.0.0.1:7395";
pub const SLOW_LINKS: &str = "127.0.0.1:7199,127.0.0.1:7299,127.0.0.1:7399";
const SLOW_LINK_DELAY: Duration = Duration::from_millis(120);

pub struct Broker {
    pub server: Server,
    pub from_clients: Link,
    pub from_brokers: Link,
    _from_slow_clients: Link,
}

impl Broker {
    pub async fn start(node: usize, folder: &Path, log: &File) -> Self {
        let jars = crate::from_script("KAFKA_CLASSPATH");
        let file = folder.join(format!("{node}.properties"));
        std::fs::write(&file, settings(node, folder)).unwrap();
        let format = ["kafka.tools.StorageTool", "format", "-t", "Y2FtcGFpZ24tY2x1c3Rlcg", "-c"];
        run_to_end(java(&jars).args(format).arg(&file)).await;
        let mut command = java(&jars);
        command.arg("kafka.Kafka").arg(file);
        let port = |last: u8| format!("127.0.0.1:7{node}9{last}");
        Self {
            server: Server::start(command, log),
            from_clients: Link::open(&port(5), &port(4)).await,
            from_brokers: Link::open(&port(7), &port(6)).await,
            _from_slow_clients: Link::with_delay(&port(9), &port(8), SLOW_LINK_DELAY).await,
        }
    }
}

pub fn direct() -> ClientConfig {
    config(DIRECT)
}

pub fn through_links() -> ClientConfig {
    config(LINKS)
}

pub async fn is_in_sync() -> bool {
    let look = || {
        let metadata = direct().create::<BaseConsumer>().unwrap().fetch_metadata(None, Duration::from_secs(2));
        metadata.is_ok_and(|all| {
            let mut partitions = all.topics().iter().flat_map(|topic| topic.partitions());
            all.brokers().len() == 3 && partitions.all(|partition| partition.isr().len() == partition.replicas().len())
        })
    };
    tokio::task::spawn_blocking(look).await.unwrap()
}

fn config(brokers: &str) -> ClientConfig {
    let mut config = ClientConfig::new();
    config.set("bootstrap.servers", brokers).set("reconnect.backoff.max.ms", "500");
    config
}

fn settings(node: usize, folder: &Path) -> String {
    let host = format!("127.0.0.1:7{node}9");
    format!(
        "process.roles=broker,controller
        node.id={node}
        controller.quorum.voters=1@127.0.0.1:7193,2@127.0.0.1:7293,3@127.0.0.1:7393
        listeners=DIRECT://{host}2,CONTROLLER://{host}3,CLIENTS://{host}4,BROKERS://{host}6,SLOW://{host}8
        advertised.listeners=DIRECT://{host}2,CLIENTS://{host}5,BROKERS://{host}7,SLOW://{host}9
        listener.security.protocol.map=DIRECT:PLAINTEXT,CONTROLLER:PLAINTEXT,CLIENTS:PLAINTEXT,BROKERS:PLAINTEXT,SLOW:PLAINTEXT
        controller.listener.names=CONTROLLER
        inter.broker.listener.name=BROKERS
        num.network.threads=1
        log.dirs={}/broker-{node}
        auto.create.topics.enable=false
        min.insync.replicas=2
        offsets.topic.num.partitions=3
        transaction.state.log.num.partitions=3
        log.cleaner.backoff.ms=500
        log.cleaner.dedupe.buffer.size=4194304
        log.index.size.max.bytes=1048576
        log.initial.task.delay.ms=1000
        log.retention.check.interval.ms=1000
        log.segment.delete.delay.ms=2000
        unclean.leader.election.interval.ms=1000
        broker.session.timeout.ms=3000
        broker.heartbeat.interval.ms=500
        group.initial.rebalance.delay.ms=0
        group.consumer.min.session.timeout.ms=6000
        group.consumer.session.timeout.ms=6000
        group.consumer.min.heartbeat.interval.ms=500
        group.consumer.heartbeat.interval.ms=500
        transaction.abort.timed.out.transaction.cleanup.interval.ms=1000",
        folder.display()
    )
}
