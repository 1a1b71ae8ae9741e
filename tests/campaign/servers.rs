//! Three brokers and an S3 server of the campaign's own, on loopback, which it may kill.

use std::fs::File;
use std::path::PathBuf;
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use rdkafka::ClientConfig;
use rdkafka::consumer::{BaseConsumer, Consumer};
use tempfile::TempDir;
use tokio::process::{Child, Command};
use tokio::time::sleep;

use crate::relay::{self, Fate};

const BROKERS: &str = "127.0.0.1:7192,127.0.0.1:7292,127.0.0.1:7392";
pub const LOG: &str = "servers.log";
pub const S3: &str = "127.0.0.1:7334";
pub const S3_KEY: &str = "campaign";
pub const S3_SECRET: &str = "campaign-secret";

/// The last of the servers is the store.
pub const STORE: usize = 3;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Weather {
    Fair,
    Slow,
    Refusing,
    Cutting,
}

pub struct Servers {
    commands: Vec<Command>,
    running: Vec<Child>,
    pub weather: Arc<Mutex<Weather>>,
    /// The store as the clients see it, through the weather.
    pub endpoint: String,
    /// Last, so that it is removed after the servers have been killed.
    folder: TempDir,
}

pub fn kafka() -> ClientConfig {
    let mut config = ClientConfig::new();
    config.set("bootstrap.servers", BROKERS).set("reconnect.backoff.max.ms", "500");
    config
}

impl Servers {
    pub async fn start(kafka_jars: &str, weed: &str) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let java = || {
            let mut java = Command::new("java");
            // Quick to start, and light on two cores.
            java.args([
                "-Xmx512m",
                "-XX:TieredStopAtLevel=1",
                "-XX:+UseSerialGC",
                "-Dorg.slf4j.simpleLogger.defaultLogLevel=error",
                "-Dorg.slf4j.simpleLogger.log.org.apache.kafka.coordinator.group=debug",
                "-Dorg.slf4j.simpleLogger.showDateTime=true",
                "-Dorg.slf4j.simpleLogger.dateTimeFormat=HH:mm:ss.SSS",
                "-cp",
                kafka_jars,
            ]);
            java
        };
        let mut commands = Vec::new();
        for node in 1..=3 {
            let settings = folder.path().join(format!("{node}.properties"));
            std::fs::write(&settings, broker_settings(node, &folder)).unwrap();
            let format = ["kafka.tools.StorageTool", "format", "-t", "Y2FtcGFpZ24tY2x1c3Rlcg", "-c"];
            assert!(
                java().args(format).arg(&settings).output().await.unwrap().status.success(),
                "cannot format a broker's log"
            );
            commands.push(java());
            commands[node - 1].arg("kafka.Kafka").arg(settings);
        }
        commands.push(Command::new(weed));
        commands[STORE].args(WEED.split_whitespace()).arg(format!("-dir={}", folder.path().display()));
        commands[STORE].env("AWS_ACCESS_KEY_ID", S3_KEY).env("AWS_SECRET_ACCESS_KEY", S3_SECRET);

        let log = File::create(folder.path().join(LOG)).unwrap();
        for command in &mut commands {
            command
                .stdin(Stdio::null())
                .stdout(log.try_clone().unwrap())
                .stderr(log.try_clone().unwrap())
                .kill_on_drop(true);
        }
        let (running, weather) = (
            commands.iter_mut().map(|command| command.spawn().unwrap()).collect(),
            Arc::new(Mutex::new(Weather::Fair)),
        );
        let now = weather.clone();
        let endpoint = relay::start(S3.parse().unwrap(), move || fate(*now.lock()));
        let mut servers = Self { commands, running, weather, endpoint, folder };
        servers.await_health().await;
        servers
    }

    pub async fn kill(&mut self, server: usize) {
        self.running[server].kill().await.unwrap();
    }

    /// Starts the server if it is not running.
    pub fn revive(&mut self, server: usize) {
        if self.running[server].try_wait().unwrap().is_some() {
            self.running[server] = self.commands[server].spawn().unwrap();
        }
    }

    pub async fn await_health(&mut self) {
        *self.weather.lock() = Weather::Fair;
        for _ in 0..120 {
            (0..=STORE).for_each(|server| self.revive(server));
            if brokers_are_in_sync().await && has_bucket().await {
                return;
            }
            sleep(Duration::from_secs(1)).await;
        }
        panic!("the servers did not come up: {}", std::fs::read_to_string(self.log()).unwrap());
    }

    /// Their errors, and how the brokers came to assign each partition.
    pub fn log(&self) -> PathBuf {
        self.folder.path().join(LOG)
    }
}

async fn brokers_are_in_sync() -> bool {
    let look = || {
        let metadata = kafka().create::<BaseConsumer>().unwrap().fetch_metadata(None, Duration::from_secs(2));
        metadata.is_ok_and(|all| {
            all.brokers().len() == 3
                && all.topics().iter().flat_map(|topic| topic.partitions()).all(|partition| partition.isr().len() == 3)
        })
    };
    tokio::task::spawn_blocking(look).await.unwrap()
}

async fn has_bucket() -> bool {
    let put = async |path: &str| {
        let (user, url) = (format!("{S3_KEY}:{S3_SECRET}"), format!("http://{S3}/{path}"));
        let curl = ["-fs", "--max-time", "10", "--aws-sigv4", "aws:amz:us-east-1:s3", "-u", &user, "-X", "PUT", &url];
        Command::new("curl").args(curl).output().await.unwrap().status.success()
    };
    put("campaign").await | put("campaign/ready").await
}

fn fate(weather: Weather) -> Fate {
    match weather {
        Weather::Slow => Fate::Delayed(Duration::from_millis(fastrand::u64(..1_500))),
        Weather::Refusing if fastrand::bool() => Fate::TurnedAway,
        Weather::Refusing if fastrand::bool() => Fate::Refused,
        Weather::Cutting if fastrand::bool() => Fate::CutShort,
        _ => Fate::Delayed(Duration::ZERO),
    }
}

const WEED: &str = "server -ip=127.0.0.1 -ip.bind=127.0.0.1 -master.port=7333 -volume.port=7080 -filer.port=7888 -s3 \
    -s3.port=7334 -s3.port.iceberg=0 -master.telemetry=false -master.volumeSizeLimitMB=1024 -volume.max=0";

fn broker_settings(node: usize, folder: &TempDir) -> String {
    format!(
        "process.roles=broker,controller
        node.id={node}
        controller.quorum.voters=1@127.0.0.1:7193,2@127.0.0.1:7293,3@127.0.0.1:7393
        listeners=PLAINTEXT://127.0.0.1:7{node}92,CONTROLLER://127.0.0.1:7{node}93
        controller.listener.names=CONTROLLER
        log.dirs={}/broker-{node}
        auto.create.topics.enable=false
        min.insync.replicas=2
        offsets.topic.num.partitions=3
        transaction.state.log.num.partitions=3
        log.cleaner.enable=false
        broker.session.timeout.ms=3000
        broker.heartbeat.interval.ms=500
        group.initial.rebalance.delay.ms=0
        group.consumer.min.session.timeout.ms=6000
        group.consumer.session.timeout.ms=6000
        group.consumer.min.heartbeat.interval.ms=500
        group.consumer.heartbeat.interval.ms=500
        transaction.abort.timed.out.transaction.cleanup.interval.ms=1000",
        folder.path().display()
    )
}
