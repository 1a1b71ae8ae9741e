//! Remote S3 that holds every hundredth response for two seconds more.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use crate::relay::{self, Fate};
use crate::support::payload;
use crate::support::stores::Place;
use crate::table::compare;
use crate::{Lab, READS, empty, ours};

/// One relay serves both sides, so that they share a client and its timings.
#[derive(Default)]
struct Weather {
    is_late: AtomicBool,
    requests: AtomicUsize,
}

impl Weather {
    fn fate(&self) -> Fate {
        let is_late = self.is_late.load(Relaxed) && self.requests.fetch_add(1, Relaxed) % 100 == 50;
        Fate::Delayed(Duration::from_millis(if is_late { 2_030 } else { 30 }))
    }

    async fn with_and_without(&self, work: impl AsyncFn() -> f64) -> crate::table::Comparison {
        let run = async |is_late| {
            self.is_late.store(is_late, Relaxed);
            work().await
        };
        compare(async || run(true).await, async || run(false).await).await
    }
}

impl Lab {
    pub async fn tail_latency(&mut self) {
        const BESIDE: &str = "this crate, without it";
        let weather = Arc::<Weather>::default();
        let of_relay = weather.clone();
        let relay: &str = relay::start("127.0.0.1:8333".parse().unwrap(), move || of_relay.fate()).leak();

        if let Some(row) = self.table.row("2 MiB, tail latency", BESIDE, [0.85, 0.7]) {
            let (place, sink, source) = (Place::s3_at(relay), self.topic().await, self.topic().await);
            let store = place.store();
            let produce = weather
                .with_and_without(async || {
                    (ours::produce(&sink, &store, &self.bytes, READS).await, empty(&place).await).0
                })
                .await;
            ours::produce(&source, &store, &self.bytes, READS).await;
            let consume = weather.with_and_without(async || ours::consume(&source, &store, READS).await).await;

            weather.is_late.store(true, Relaxed);
            let before = weather.requests.load(Relaxed);
            ours::consume(&source, &store, READS).await;
            let hedges = weather.requests.load(Relaxed) - before - READS;
            self.table.add(row, Some(produce), Some(consume));
            self.table.remarks.push(format!("With tail latency, {READS} reads took {hedges} requests more."));
            empty(&place).await;
        }
        if let Some(row) = self.table.row("One 1 GiB file, tail latency", BESIDE, [0.85, 0.7]) {
            let (place, topic, file) =
                (Place::s3_at(relay), self.topic().await, tempfile::NamedTempFile::new().unwrap());
            let store = place.store();
            std::fs::write(&file, payload(1, 1 << 30)).unwrap();
            let produce =
                weather.with_and_without(async || ours::produce_file(&topic, &store, file.path()).await).await;
            let consume = weather.with_and_without(async || ours::stream(&topic, &store).await).await;
            self.table.add(row, Some(produce), Some(consume));
            empty(&place).await;
        }
        weather.is_late.store(true, Relaxed);
        self.beside_peer("2 MiB, tail latency", || Place::s3_at(relay), 1, [0.0, 0.0]).await;
    }
}
