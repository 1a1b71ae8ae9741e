//! A gateway of a test's own: on a thread with any store, or as the command.

use std::net::SocketAddr;
use std::process::Stdio;
use std::sync::Arc;

use kafka_claim_check::PayloadStore;
use kafka_claim_check::internal::{Gateway, GatewayOptions};
use parking_lot::Mutex;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{Child, Command};
use tokio::runtime::Runtime;

use super::kafka::Topic;
use super::ports::free_ports;
use super::until;

/// It has a runtime of its own, because rdkafka's blocking calls would stop the test's.
pub struct Embedded {
    pub address: SocketAddr,
    runtime: Option<Runtime>,
}

pub struct Process {
    pub address: SocketAddr,
    pub child: Child,
    /// What it has printed at its start.
    pub announcement: serde_json::Value,
    log: Arc<Mutex<String>>,
}

impl Embedded {
    pub async fn start(brokers: &str, store: PayloadStore, adjust: impl FnOnce(&mut GatewayOptions)) -> Self {
        let mut options = GatewayOptions::new(vec![brokers.parse().unwrap()], free_ports());
        adjust(&mut options);
        let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        let embedded = Self { address: options.listen, runtime: Some(runtime) };
        let runtime = embedded.runtime.as_ref().unwrap();
        let gateway = runtime.spawn(Gateway::start(options, store)).await.unwrap().unwrap();
        runtime.spawn(gateway.serve(std::future::pending()));
        embedded
    }
}

impl Drop for Embedded {
    fn drop(&mut self) {
        self.runtime.take().unwrap().shutdown_background();
    }
}

impl Process {
    pub fn command(address: SocketAddr, arguments: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_claim-check"));
        command.args(["gateway", "--json", "--listen", &address.to_string()]).args(shlex::split(arguments).unwrap());
        command.env_clear().stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true);
        command
    }

    pub async fn start(arguments: &str) -> Self {
        let address = free_ports();
        Self::spawn(address, &mut Self::command(address, arguments)).await
    }

    pub async fn spawn(address: SocketAddr, command: &mut Command) -> Self {
        let (mut child, log) = (command.spawn().unwrap(), Arc::<Mutex<String>>::default());
        let (mut lines, collected) = (BufReader::new(child.stderr.take().unwrap()).lines(), log.clone());
        let collect = tokio::spawn(async move {
            while let Ok(Some(line)) = lines.next_line().await {
                *collected.lock() += &(line + "\n");
            }
        });
        let Some(line) = BufReader::new(child.stdout.take().unwrap()).lines().next_line().await.unwrap() else {
            collect.await.unwrap();
            panic!("the gateway did not start: {}", log.lock());
        };
        Self { address, child, announcement: serde_json::from_str(&line).unwrap(), log }
    }

    /// Waits for a line with this text, and returns it.
    pub async fn logs(&self, text: &str) -> String {
        let find = || self.log.lock().lines().find(|line| line.contains(text)).map(str::to_owned);
        until(async || find().is_some()).await;
        find().unwrap()
    }
}

impl Topic {
    /// The same topic, for clients that reach it through a gateway.
    pub fn through(&self, gateway: SocketAddr) -> Self {
        Self { name: self.name.clone(), brokers: gateway.to_string(), partitions: self.partitions, mock: None }
    }
}
