//! A consumer in a new process, on remote S3 that holds every hundredth response for two seconds more.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use kafka_claim_check::PayloadStore;
use tokio::process::Command;

use crate::relay::{self, Fate};
use crate::support::kafka::{BROKER, Topic};
use crate::support::output_of;
use crate::support::stores::{Place, S3_OPTIONS};
use crate::table::{MANY_ROUNDS, compare_over};
use crate::{Lab, empty, ours};

pub const CHILD: &str = "--read";
const READS: usize = 400;

#[derive(Default)]
struct Weather {
    is_late: AtomicBool,
    requests: AtomicUsize,
    /// Which request of each hundred is late.
    phase: AtomicUsize,
}

impl Weather {
    fn fate(&self) -> Fate {
        let is_late =
            self.is_late.load(Relaxed) && self.requests.fetch_add(1, Relaxed) % 100 == self.phase.load(Relaxed);
        Fate::Delayed(Duration::from_millis(if is_late { 2_030 } else { 30 }))
    }
}

impl Lab {
    pub async fn tail_latency(&self) {
        let Some(row) = self.table.row("Rust, 2 MiB, a new process, tail latency", "itself, without it") else {
            return;
        };
        let weather = Arc::<Weather>::default();
        let of_relay = weather.clone();
        let relay: &str = relay::start("127.0.0.1:8333".parse().unwrap(), move || of_relay.fate()).leak();
        let (place, topic) = (Place::s3_at(relay), self.topic().await);
        ours::produce(&topic, &place.store(), &self.bytes, READS).await;

        let read = async |is_late| {
            weather.is_late.store(is_late, Relaxed);
            let mut child = Command::new(std::env::current_exe().unwrap());
            serde_json::from_slice(&output_of(child.args([CHILD, &topic.name, &place.url, relay])).await).unwrap()
        };
        let (mut rounds, mut requests) = (0, 0);
        let late = async || {
            // The rounds spread over the hundred, so some meet a late response among their very first.
            weather.phase.store(rounds * 37 % 100, Relaxed);
            let rate = read(true).await;
            (rounds, requests) = (rounds + 1, requests + weather.requests.swap(0, Relaxed));
            rate
        };
        row.print("consume", compare_over(MANY_ROUNDS, late, async || read(false).await).await);
        let added = 100.0 * (requests as f64 / (rounds * READS) as f64 - 1.0);
        println!("| Requests that hedging adds under that tail latency | {added:.1}% |");
        empty(&place).await;
    }
}

/// The new process. It prints its rate.
pub async fn child(topic: &str, url: &str, endpoint: &str) {
    let topic = Topic { name: topic.into(), brokers: BROKER.into(), partitions: 1, mock: None };
    let store = S3_OPTIONS.iter().fold(PayloadStore::builder(url), |store, (name, value)| {
        store.option(*name, if *name == "endpoint" { endpoint } else { value })
    });
    println!("{}", ours::consume(&topic, &store.build().unwrap(), READS).await);
}
