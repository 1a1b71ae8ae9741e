//! Measuring two sides against each other, and showing the result.

use std::fmt::{self, Write};
use std::time::Instant;

use tokio::process::Command;

pub const ROUNDS: usize = 5;
/// One round can be off by a quarter, so five cannot tell a ratio of 0.95 from one of 1.
pub const MANY_ROUNDS: usize = 15;
/// One sample is too noisy to choose a baseline's concurrency, and a poor choice flatters this crate.
const SAMPLES_PER_LEVEL: usize = 3;

/// Sorted samples, in MiB/s, and the sorted ratios of the rounds.
pub struct Comparison {
    ours: Vec<f64>,
    theirs: Vec<f64>,
    ratios: Vec<f64>,
    their_concurrency: Option<usize>,
}

pub struct Row {
    work: String,
    beside: String,
    /// For producing and for consuming. Zero is none.
    targets: [f64; 2],
}

pub struct Table {
    filters: Vec<String>,
    /// To be printed below the table.
    pub remarks: Vec<String>,
    /// The name, the comparison and its target.
    bars: Vec<(String, Comparison, f64)>,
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
    let sorted = |value: fn(&(f64, f64)) -> f64| {
        let mut values: Vec<f64> = rounds[1..].iter().map(value).collect();
        values.sort_by(f64::total_cmp);
        values
    };
    Comparison {
        ours: sorted(|round| round.0),
        theirs: sorted(|round| round.1),
        ratios: sorted(|round| round.0 / round.1),
        their_concurrency: None,
    }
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

fn median(sorted: &[f64]) -> f64 {
    sorted[sorted.len() / 2]
}

/// Otherwise the kernel writes one side's pages out on the other side's time.
async fn on_a_quiet_disk(measure: impl Future<Output = f64>) -> f64 {
    assert!(Command::new("sync").status().await.unwrap().success());
    measure.await
}

impl Comparison {
    pub fn at(self, their_concurrency: usize) -> Self {
        Self { their_concurrency: Some(their_concurrency), ..self }
    }

    fn ratio(&self) -> f64 {
        median(&self.ratios)
    }
}

impl fmt::Display for Comparison {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (ours, theirs) = (median(&self.ours), median(&self.theirs));
        write!(
            f,
            "**{:.2}x** ({:.2}-{:.2}); {ours:.0} to {theirs:.0}",
            self.ratio(),
            self.ratios[0],
            self.ratios[self.ratios.len() - 1]
        )?;
        self.their_concurrency.map_or(Ok(()), |at_once| write!(f, " at {at_once}"))
    }
}

impl Table {
    pub fn new(filters: Vec<String>) -> Self {
        println!(
            "Median ratio (lowest-highest) of the rounds; our MiB/s to the baseline's, at its best concurrency.\n"
        );
        println!("| Work | Beside | Produce | Consume |\n| --- | --- | --- | --- |");
        Self { filters, remarks: Vec::new(), bars: Vec::new() }
    }

    /// `None` for a row that was not asked for.
    pub fn row(&self, work: &str, beside: &str, targets: [f64; 2]) -> Option<Row> {
        self.wants(&format!("{work} {beside}")).then(|| Row { work: work.into(), beside: beside.into(), targets })
    }

    pub fn wants(&self, name: &str) -> bool {
        self.filters.is_empty() || self.filters.iter().any(|word| name.contains(word))
    }

    pub fn add(
        &mut self,
        Row { work, beside, targets }: Row,
        produce: Option<Comparison>,
        consume: Option<Comparison>,
    ) {
        print!("| {work} | {beside} |");
        for ((verb, comparison), target) in [("produce", produce), ("consume", consume)].into_iter().zip(targets) {
            let Some(comparison) = comparison else {
                print!(" - |");
                continue;
            };
            let verdict = if comparison.ratio() < target { format!("; **misses {target}x**") } else { String::new() };
            print!(" {comparison}{verdict} |");
            self.bars.push((format!("{work}, beside {beside}: {verb}"), comparison, target));
        }
        println!();
    }

    /// An SVG with a bar for each ratio, on a logarithmic scale, and a mark at its target.
    pub fn chart(&self) -> String {
        let (x, bottom) = (|ratio: f64| 470.0 + (ratio * 4.0).max(1.0).log2() * 56.0, 36 + self.bars.len() * 22);
        let mut svg = format!(
            r#"<svg xmlns="http://www.w3.org/2000/svg" viewBox="-40 0 920 {0}" width="920" height="{0}" font-family="sans-serif" font-size="12">"#,
            bottom + 26
        );
        svg += r#"<rect x="-40" width="100%" height="100%" fill="white"/><text x="10" y="20" font-weight="bold">Throughput as a multiple of the baseline's. The black mark is the target.</text>"#;
        for tick in [0.25, 0.5, 1.0, 2.0, 4.0, 8.0, 16.0] {
            _ = writeln!(
                svg,
                r#"<path d="M{0} 32V{bottom}" stroke="lightgray"/><text x="{0}" y="{1}" text-anchor="middle">{tick}x</text>"#,
                x(tick),
                bottom + 16
            );
        }
        for (index, (name, comparison, target)) in self.bars.iter().enumerate() {
            let (y, ratio) = (44 + index * 22, comparison.ratio());
            _ = write!(svg, r#"<text x="462" y="{}" text-anchor="end">{name}</text>"#, y + 4);
            _ = write!(svg, r#"<path d="M470 {y}H{:.0}" stroke="steelblue" stroke-width="14"/>"#, x(ratio));
            if *target > 0.0 {
                _ = write!(svg, r#"<path d="M{:.0} {}v18" stroke="black" stroke-width="2"/>"#, x(*target), y - 9);
            }
            _ = writeln!(svg, r#"<text x="{:.0}" y="{}">{ratio:.2}x</text>"#, x(ratio.max(*target)) + 6.0, y + 4);
        }
        svg + "</svg>\n"
    }
}
