//! Measuring two sides against each other, and printing the result as a row of `docs/performance.md`.

use std::time::Instant;

use tokio::process::Command;

pub const ROUNDS: usize = 5;
/// For a ratio near 1, since one round can be off by a quarter.
pub const MANY_ROUNDS: usize = 11;
/// One sample is too noisy to choose a baseline's concurrency, and a poor choice flatters this crate.
const SAMPLES_PER_LEVEL: usize = 3;

/// Our rate and the other side's in each round, in MiB/s.
pub struct Comparison(Vec<(f64, f64)>);

pub struct Row {
    work: String,
    beside: String,
}

pub struct Table {
    pub filters: Vec<String>,
}

/// The MiB/s of work that returns how many bytes it moved.
pub async fn rate(work: impl Future<Output = usize>) -> f64 {
    let started = Instant::now();
    work.await as f64 / f64::from(1 << 20) / started.elapsed().as_secs_f64()
}

pub async fn compare(ours: impl AsyncFnMut() -> f64, theirs: impl AsyncFnMut() -> f64) -> Comparison {
    compare_over(ROUNDS, ours, theirs).await
}

/// After a round to warm up, the sides alternate, and take turns to go first.
pub async fn compare_over(
    count: usize,
    mut ours: impl AsyncFnMut() -> f64,
    mut theirs: impl AsyncFnMut() -> f64,
) -> Comparison {
    let (mut ours, mut theirs) = (async || on_a_quiet_disk(ours()).await, async || on_a_quiet_disk(theirs()).await);
    let mut rounds: Vec<(f64, f64)> = Vec::new();
    for round in 0..=count {
        let first = if round % 2 == 0 { Some(theirs().await) } else { None };
        rounds.push((ours().await, if let Some(rate) = first { rate } else { theirs().await }));
    }
    Comparison(rounds.split_off(1))
}

/// The concurrency at which a baseline is fastest.
pub async fn best(levels: &[usize], baseline: impl AsyncFn(usize) -> f64) -> usize {
    baseline(levels[levels.len() - 1]).await;
    let mut totals: Vec<(usize, f64)> = levels.iter().map(|level| (*level, 0.0)).collect();
    for _ in 0..SAMPLES_PER_LEVEL {
        for (level, total) in &mut totals {
            *total += on_a_quiet_disk(baseline(*level)).await;
        }
    }
    totals.into_iter().max_by(|a, b| a.1.total_cmp(&b.1)).unwrap().0
}

/// Otherwise the kernel writes one side's pages out on the other side's time.
async fn on_a_quiet_disk(measure: impl Future<Output = f64>) -> f64 {
    assert!(Command::new("sync").status().await.unwrap().success());
    measure.await
}

impl Table {
    /// `None` for a row that was not asked for.
    pub fn row(&self, work: &str, beside: &str) -> Option<Row> {
        self.wants(&format!("{work} {beside}")).then(|| Row { work: work.into(), beside: beside.into() })
    }

    pub fn wants(&self, name: &str) -> bool {
        self.filters.is_empty() || self.filters.iter().any(|word| name.contains(word))
    }
}

impl Row {
    /// Prints the medians. The spread of the rounds goes to standard error.
    pub fn print(&self, verb: &str, Comparison(rounds): Comparison) {
        let sorted = |value: fn(&(f64, f64)) -> f64| {
            let mut values = Vec::from_iter(rounds.iter().map(value));
            values.sort_by(f64::total_cmp);
            values
        };
        let (Self { work, beside }, middle) = (self, rounds.len() / 2);
        let (ours, theirs, ratios) = (sorted(|it| it.0)[middle], sorted(|it| it.1)[middle], sorted(|it| it.0 / it.1));
        println!("| {work}: {verb} | {beside} | {ours:.0} | {theirs:.0} | {:.2}x |", ratios[middle]);
        eprintln!("{work}: {verb}, beside {beside}: rounds of {ratios:.2?}");
    }
}
