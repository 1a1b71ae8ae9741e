//! Two gateways in front of three brokers.

use std::collections::BTreeSet;
use std::mem::ManuallyDrop;
use std::sync::Arc;

use parking_lot::Mutex;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::consumer::{Consumer, ConsumerContext, StreamConsumer};
use rdkafka::producer::FutureProducer;
use rdkafka::util::Timeout::Never;
use rdkafka::{ClientContext, Message};

use super::value;
use crate::support::brokers::Brokers;
use crate::support::gateway::Process;
use crate::support::kafka::{Settings, Topic};
use crate::support::{in_own_process, signal, until};

/// The ports that clients have dialled.
#[derive(Clone, Default)]
struct Dialled(Arc<Mutex<BTreeSet<u16>>>);

impl ClientContext for Dialled {
    fn log(&self, _: RDKafkaLogLevel, _: &str, message: &str) {
        if let Some((_, rest)) = message.split_once("Connecting to ipv4#127.0.0.1:") {
            self.0.lock().insert(rest.split(' ').next().unwrap().parse().unwrap());
        }
    }
}

impl ConsumerContext for Dialled {}

fn logging(topic: &Topic, settings: Settings<'_>) -> rdkafka::ClientConfig {
    let mut config = topic.group_config(&[&[("debug", "broker")], settings].concat());
    config.set_log_level(RDKafkaLogLevel::Debug);
    config
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs Java and Maven, and starts three brokers"]
async fn a_group_outlives_a_leader_and_a_gateway_and_no_client_dials_a_broker() {
    in_own_process(async {
        let (brokers, store, dialled) = (Brokers::start().await, tempfile::tempdir().unwrap(), Dialled::default());
        let arguments = format!("-b {} --threshold 100 --store {}", brokers.topic.brokers, store.path().display());
        let mut gateways = [Process::start(&arguments).await, Process::start(&arguments).await];
        let views = gateways.each_ref().map(|gateway| brokers.topic.through(gateway.address));

        // Each member notes the sizes that it gets. The topic has one partition, so one of them is idle.
        let got = Arc::new(Mutex::new([Vec::new(), Vec::new()]));
        let mut members = tokio::task::JoinSet::new();
        for (index, view) in views.iter().enumerate() {
            let settings =
                [("session.timeout.ms", "6000"), ("heartbeat.interval.ms", "500"), ("auto.commit.interval.ms", "100")];
            let member: StreamConsumer<_> = logging(view, &settings).create_with_context(dialled.clone()).unwrap();
            member.subscribe(&[&view.name]).unwrap();
            // Closing a consumer whose gateway is dead would never end. The process is about to.
            let (member, got) = (ManuallyDrop::new(member), got.clone());
            members.spawn(async move {
                loop {
                    let Ok(record) = member.recv().await else { continue };
                    let bytes = record.payload().unwrap();
                    got.lock()[index].push(if bytes == value(bytes.len()) { bytes.len() } else { 0 });
                }
            });
        }
        let producers = views.each_ref().map(|view| -> FutureProducer<_> {
            logging(view, &[("enable.idempotence", "true")]).create_with_context(dialled.clone()).unwrap()
        });
        let mut next_size = 500;
        let mut send = async |side: usize| {
            producers[side].send(views[side].record().payload(&value(next_size)[..]), Never).await.unwrap();
            next_size += 1;
            next_size - 1
        };
        let reader_of = async |size| {
            let find = || got.lock().iter().position(|sizes| sizes.contains(&size));
            until(async || find().is_some()).await;
            find().unwrap()
        };
        reader_of(send(0).await).await;

        // A broker that shuts down hands its partitions over first, and names the new leader in its answers.
        signal(&brokers.processes[1], "-TERM").await;
        tokio::select! {
            () = brokers.await_in_sync(&[2]) => {}
            _ = async { loop { send(0).await; } } => {}
        }
        let active = reader_of(send(1).await).await;
        gateways[active].child.kill().await.unwrap();
        let last = send(1 - active).await;
        assert_eq!(reader_of(last).await, 1 - active);

        let stored = Vec::from_iter(brokers.topic.sizes().await.into_iter().flatten());
        until(async || BTreeSet::from_iter(got.lock().concat()) == BTreeSet::from_iter(stored.clone())).await;
        assert_eq!(BTreeSet::from_iter(stored), BTreeSet::from_iter(500..=last));
        let ports = gateways.map(|gateway| gateway.address.port());
        let dialled = dialled.0.lock().clone();
        assert!(dialled.iter().all(|port| ports.iter().any(|first| (*first..first + 4).contains(port))), "{dialled:?}");
        assert!([2, 3].iter().all(|leader| dialled.contains(&(ports[0] + leader))), "{dialled:?}");
    })
    .await;
}
